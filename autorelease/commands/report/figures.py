"""What memory holds cost, what the policy would have done, and what to request next time."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fractions import Fraction
from statistics import fmean

from autorelease.commands.report.summaries import Accounts, JobSummary, Trouble
from autorelease.condor.queue import Queue
from autorelease.core.decision import RAISES, Reason
from autorelease.core.policy import Policy
from autorelease.core.resource import MEMORY
from autorelease.core.runs import Need
from autorelease.core.sizing import grow
from autorelease.errors import CondorError
from autorelease.siblings.estimate import NEWEST, Sibling, learn, part_lost_to_a_kill
from autorelease.units import HOUR, LARGEST_MB, STEP_MB, divide_up

COVERED = 95  # percent of jobs that the suggested request would have fitted
HEADROOM = Fraction(11, 10)
FAR_UNDER = 0.75  # of its request, for a program to count as asking too much
WORTH_A_LADDER = 10  # percent saved
FINISHED = ("succeeded", "failed", "removed", "removed_while_held")


@dataclass
class Totals:
    """The outcomes are of the jobs that were killed or raised."""

    kills: int = 0
    jobs_killed: int = 0
    raised: int = 0
    succeeded: int = 0
    failed: int = 0
    still_held: int = 0
    removed_while_held: int = 0
    would_have_retried: int = 0  # of those still held or removed while held
    would_have_left: list[dict[str, object]] = field(default_factory=list)  # the rest, by reason and rule
    core_hours_lost: float = 0


@dataclass
class Row:
    """One owner's program that has had a kill or a raise."""

    owner: str
    executable: str
    resource: str
    raised: int = 0
    finished: int = 0  # this and the next three are of the jobs that were killed or raised
    failed: int = 0
    still_held: int = 0
    removed_while_held: int = 0
    kills: int = 0
    core_hours_lost: float = 0
    first_request_mb: int | None = None  # the smallest that proved too small
    held_at_mb: int | None = None  # the largest that has not been enough
    succeeded: int = 0  # of all its jobs, killed or not; the rest is about these
    not_measured: int = 0
    median_need_mb: int | None = None
    max_need_mb: int | None = None
    histogram: list[dict[str, int]] = field(default_factory=list)
    request_memory_mb: int | None = None  # the one size that suits nearly all; of disk, in a row for disk
    ladder_mb: list[int] = field(default_factory=list)  # a first request and its retries, where that reserves less
    ladder_saves_percent: int | None = None  # of what the one size would reserve


@dataclass
class OverRequest:
    owner: str
    executable: str
    jobs: int  # that were measured
    request_mb: int  # the commonest
    max_need_mb: int
    request_memory_mb: int
    gb_hours: float  # that the suggested request would have freed


@dataclass
class Report:
    totals: Totals
    rows: list[Row]
    over_requests: list[OverRequest]
    since: int
    history_records: int
    history_reached: int | None  # `since`, unless the history ends sooner
    unreadable: list[str]
    notes: list[str]
    problems: list[str]


@dataclass
class Program:
    """What is kept of one owner's jobs of one executable."""

    troubled: list[tuple[JobSummary, Trouble]] = field(default_factory=list)
    needs: Counter[Need] = field(default_factory=Counter)  # of those that succeeded
    successful_s: float = 0
    hours: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # of the measured, by request

    def add(self, account: JobSummary) -> None:
        if account.trouble:
            self.troubled.append((account, account.trouble))
        if account.outcome == "succeeded":
            self.needs[account.need] += 1
            self.successful_s += account.run_s
        if account.need.peak_mb:
            self.hours[account.request_mb] += account.run_s / HOUR


def make_report(queue: Queue, policy: Policy, selection: str, since: int) -> tuple[Report, list[JobSummary]]:
    """The report, and the jobs that were killed or raised."""
    programs: dict[tuple[str, str, str], Program] = defaultdict(Program)
    accounts, records, problems = Accounts(queue, policy, selection, since), 0, []
    queue.count("false")  # a schedd that is down is an error; one that keeps its history to itself is not
    try:
        for account in accounts:
            programs[account.owner, account.executable, account.resource.name].add(account)
            records += account.outcome in FINISHED and account.resource == MEMORY
    except CondorError as error:
        problems.append(f"The report is incomplete. {error}")
    problems += filter(None, [accounts.bug])
    cap_mb = max(rule.max_memory_mb for rule in (*policy.rules, policy.default))
    troubled = [pair for program in programs.values() for pair in program.troubled]
    rows = [row_of(Row(*key), program, cap_mb) for key, program in programs.items() if program.troubled]
    spare = (over_request(*key[:2], program) for key, program in programs.items() if key[2] == MEMORY.name)
    history = accounts.history
    report = Report(
        totals=totals_of(troubled),
        rows=sorted(rows, key=lambda row: (-row.core_hours_lost, -row.kills, row.owner, row.executable)),
        over_requests=sorted(filter(None, spare), key=lambda one: (-one.gb_hours, one.owner, one.executable)),
        since=since,
        history_records=records,
        history_reached=None if history.begins is None else max(since, history.begins),
        unreadable=sorted([*accounts.unreadable, *queue.left_out]),
        notes=[history.limit] if history.limit else [],
        problems=problems,
    )
    return report, sorted((account for account, _ in troubled), key=lambda one: tuple(map(int, one.job.split("."))))


def totals_of(troubled: list[tuple[JobSummary, Trouble]]) -> Totals:
    def jobs_with(outcome: str) -> int:
        return len({account.job for account, _ in troubled if account.outcome == outcome})

    verdicts = Counter(trouble.verdict for _, trouble in troubled if trouble.verdict)
    left: list[tuple[Reason, str | None, int]] = [
        (*key, jobs) for key, jobs in verdicts.items() if key[0] not in RAISES
    ]
    left.sort(key=lambda one: (-one[2], one[0], one[1] or ""))
    return Totals(
        kills=sum(trouble.kills for _, trouble in troubled),
        jobs_killed=len({account.job for account, trouble in troubled if trouble.kills}),
        raised=len({account.job for account, trouble in troubled if trouble.raised}),
        succeeded=jobs_with("succeeded"),
        failed=jobs_with("failed"),
        still_held=jobs_with("still_held"),
        removed_while_held=jobs_with("removed_while_held"),
        would_have_retried=verdicts.total() - sum(jobs for *_, jobs in left),
        would_have_left=[{"reason": reason.value, "rule": rule, "jobs": jobs} for reason, rule, jobs in left],
        core_hours_lost=hours_lost(troubled),
    )


def hours_lost(troubled: list[tuple[JobSummary, Trouble]]) -> float:
    return round(math.fsum(trouble.core_hours_lost for _, trouble in troubled), 4)


def row_of(row: Row, program: Program, cap_mb: int) -> Row:
    outcomes = Counter(account.outcome for account, _ in program.troubled)
    troubles = [trouble for _, trouble in program.troubled]
    row.raised, row.kills = sum(one.raised for one in troubles), sum(one.kills for one in troubles)
    row.finished, row.failed = outcomes["succeeded"], outcomes["failed"]
    row.still_held, row.removed_while_held = outcomes["still_held"], outcomes["removed_while_held"]
    row.core_hours_lost = hours_lost(program.troubled)
    row.first_request_mb = min(filter(None, (one.first_mb for one in troubles)), default=None)
    row.held_at_mb = max((one.limit_mb for one in troubles if one.verdict), default=0) or None
    known, row.request_memory_mb = known_needs(program.needs)
    row.succeeded, row.not_measured = program.needs.total(), program.needs.total() - known.total()
    if known:
        row.median_need_mb, row.max_need_mb = percentile(known, 50), max(known)
        bins = Counter[int]()
        for mb, jobs in known.items():
            bins[max(STEP_MB, 1 << (mb - 1).bit_length())] += jobs
        if row.resource == MEMORY.name and row.request_memory_mb:
            row.ladder_mb, row.ladder_saves_percent = ladder_for(program, known, row.request_memory_mb, cap_mb)
        row.histogram = [{"up_to_mb": mb, "jobs": bins[mb]} for mb in sorted(bins)]
    return row


def ladder_for(program: Program, known: Counter[int], one_size_mb: int, cap_mb: int) -> tuple[list[int], int | None]:
    """The learner's ladder, if it would have reserved clearly less for these jobs, killed runs and all."""
    run_s = program.successful_s / program.needs.total()
    killed_runs = [trouble.killed_run_s for _, trouble in program.troubled if trouble.kills]
    killed_run_s = fmean(killed_runs) if killed_runs else None
    # The learner takes only so many, so it gets an even sample. Runs that say nothing are left out.
    needs = [need for need in sorted(program.needs.elements()) if need.peak_mb or need.above_mb]
    siblings = [Sibling(need, run_s, killed_run_s) for need in needs[:: divide_up(len(needs), NEWEST)]]
    rungs = learn(siblings, [], min(known), max(cap_mb, *known)).ladder()
    part_lost = part_lost_to_a_kill(siblings)
    reserved = 0.0
    for mb, jobs in known.items():
        tried = [rung for rung in rungs if rung < mb]
        reserved += jobs * (part_lost * sum(tried) + min(rungs[len(tried) :], default=mb))
    percent = round(100 * (1 - reserved / (one_size_mb * known.total())))
    return (rungs, percent) if len(rungs) > 1 and percent >= WORTH_A_LADDER else ([], None)


def known_needs(needs: Counter[Need]) -> tuple[Counter[int], int | None]:
    """How many successful jobs needed each size, and the request that suits nearly all of them.

    A run that was not measured says only that its slot was enough, which any large slot is. So its slot counts only
    where a kill shows that the job needs more than the samples say.
    """
    known, requests = Counter[int](), Counter[int]()
    unmeasured = Counter({need: jobs for need, jobs in needs.items() if not need.peak_mb})
    for need, jobs in (needs - unmeasured).items():
        known[need.peak_mb] += jobs
        requests[grow(need.peak_mb, HEADROOM)] += jobs
    by_the_samples_mb = percentile(requests, COVERED) if requests else LARGEST_MB
    for need, jobs in unmeasured.items():
        if need.above_mb and (need.was_sampled or need.above_mb >= by_the_samples_mb):
            known[need.fits_mb] += jobs
            requests[need.fits_mb] += jobs
    return known, percentile(requests, COVERED) if requests else None


def percentile(jobs_by_size: Counter[int], percent: int) -> int:
    """The smallest size that covers this share of the jobs."""
    wanted = divide_up(jobs_by_size.total() * percent, 100)
    for mb in sorted(jobs_by_size):
        if (wanted := wanted - jobs_by_size[mb]) <= 0:
            return mb
    raise ValueError("there are no jobs")


def over_request(owner: str, executable: str, program: Program) -> OverRequest | None:
    known, enough_mb = known_needs(program.needs)
    if enough_mb is None or any(trouble.kills for _, trouble in program.troubled):
        return None
    request_mb = max(program.hours, key=lambda mb: (program.hours[mb], mb), default=0)
    if enough_mb > FAR_UNDER * request_mb:
        return None
    gb_hours = math.fsum(max(0, mb - enough_mb) / 1024 * hours for mb, hours in program.hours.items())
    return OverRequest(owner, executable, known.total(), request_mb, max(known), enough_mb, round(gb_hours, 2))
