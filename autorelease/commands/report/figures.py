"""What memory holds cost, what the policy would have done, and what to request next time."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from statistics import fmean
from typing import NamedTuple

from autorelease.commands.report.job_summaries import JobSummaries, JobSummary
from autorelease.condor.queue import Queue
from autorelease.core.alike import size_class
from autorelease.core.decision import RAISES, Reason
from autorelease.core.policy import Policy
from autorelease.core.resource import MEMORY
from autorelease.core.runs import Need
from autorelease.core.sizing import times
from autorelease.siblings.estimate import NEWEST, Sibling, learn, part_lost_to_a_kill
from autorelease.units import HOUR, LARGEST_MB, divide_up, round_up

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
    program: str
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
    program: str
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


class Key(NamedTuple):
    """Jobs that are alike, for one resource."""

    owner: str
    program: str
    resource: str
    size_class_mb: int


@dataclass
class Program:
    """What is kept of the jobs that have one key."""

    executable: str = ""  # of one of them
    jobs: int = 0
    troubled: list[JobSummary] = field(default_factory=list)
    needs: Counter[Need] = field(default_factory=Counter)  # of those that succeeded
    successful_s: float = 0
    hours: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # of the measured, by request

    def add(self, job: JobSummary) -> None:
        self.executable, self.jobs = self.executable or job.executable, self.jobs + 1
        if job.kills or job.raised:
            self.troubled.append(job)
        if job.outcome == "succeeded":
            self.needs[job.need] += 1
            self.successful_s += job.run_s
        if job.need.peak_mb:
            self.hours[job.request_mb] += job.run_s / HOUR


def make_report(queue: Queue, policy: Policy, selection: str, since: int) -> tuple[Report, list[JobSummary]]:
    """Return the report, and the jobs that were killed or raised."""
    programs: dict[Key, Program] = defaultdict(Program)
    summaries, records = JobSummaries(queue, policy, selection, since), 0
    for job in summaries:
        programs[Key(job.owner, job.program, job.resource.name, job.size_class_mb)].add(job)
        if job.outcome in FINISHED and job.resource == MEMORY:
            records += 1
    join_lost_firsts(programs)
    troubled = [job for program in programs.values() for job in program.troubled]
    history = summaries.history
    report = Report(
        totals=totals_of(troubled),
        rows=rows_of(programs, policy),
        over_requests=over_requests_of(programs),
        since=since,
        history_records=records,
        history_reached=None if history.begins is None else max(since, history.begins),
        unreadable=sorted([*summaries.unreadable, *queue.left_out]),
        notes=[history.limit] if history.limit else [],
        problems=summaries.problems,
    )
    return report, sorted(troubled, key=lambda job: tuple(map(int, job.job.split("."))))


def join_lost_firsts(programs: dict[Key, Program]) -> None:
    """An ad shows only its last kill. So jobs that were raised by hand several times go with the next smaller kind."""
    kept: dict[tuple[str, str, str], Program] = {}
    for key in sorted(programs):
        program, smaller = programs[key], kept.get(key[:3])
        if smaller and sum(1 for job in program.troubled if not job.first_mb) == program.jobs:
            for job in programs.pop(key).troubled:
                smaller.add(job)
        else:
            kept[key[:3]] = program


def totals_of(troubled: list[JobSummary]) -> Totals:
    outcomes = Counter(outcome for _, outcome in {(job.job, job.outcome) for job in troubled})
    would_be = Counter(job.would_be for job in troubled if job.would_be)
    return Totals(
        kills=sum(job.kills for job in troubled),
        jobs_killed=count_jobs(troubled, lambda job: job.kills > 0),
        raised=count_jobs(troubled, lambda job: job.raised),
        succeeded=outcomes["succeeded"],
        failed=outcomes["failed"],
        still_held=outcomes["still_held"],
        removed_while_held=outcomes["removed_while_held"],
        would_have_retried=sum(jobs for (reason, _), jobs in would_be.items() if reason in RAISES),
        would_have_left=left_by_reason(would_be),
        core_hours_lost=round(math.fsum(job.cores * job.lost_s for job in troubled) / HOUR, 4),
    )


def left_by_reason(would_be: Counter[tuple[Reason, str | None]]) -> list[dict[str, object]]:
    left = [(reason, rule, jobs) for (reason, rule), jobs in would_be.items() if reason not in RAISES]
    left.sort(key=lambda one: (-one[2], one[0], one[1] or ""))
    return [{"reason": reason.value, "rule": rule, "jobs": jobs} for reason, rule, jobs in left]


def count_jobs(summaries: list[JobSummary], counts: Callable[[JobSummary], bool]) -> int:
    """A job has a summary for each resource, and counts once."""
    return len({summary.job for summary in summaries if counts(summary)})


def rows_of(programs: dict[Key, Program], policy: Policy) -> list[Row]:
    cap_mb = max(rule.max_memory_mb for rule in (*policy.rules, policy.default))
    rows = [
        row_of(Row(key.owner, program.executable, key.program, key.resource), program, cap_mb)
        for key, program in programs.items()
        if program.troubled
    ]
    return sorted(rows, key=lambda row: (-row.core_hours_lost, -row.kills, row.owner, row.executable))


def row_of(row: Row, program: Program, cap_mb: int) -> Row:
    totals = totals_of(program.troubled)
    row.raised, row.kills, row.core_hours_lost = totals.raised, totals.kills, totals.core_hours_lost
    row.finished, row.failed = totals.succeeded, totals.failed
    row.still_held, row.removed_while_held = totals.still_held, totals.removed_while_held
    row.first_request_mb = min((job.first_mb for job in program.troubled if job.first_mb), default=None)
    row.held_at_mb = max((job.limit_mb for job in program.troubled if job.would_be), default=0) or None
    known, row.request_memory_mb = known_needs(program.needs)
    row.succeeded, row.not_measured = program.needs.total(), program.needs.total() - known.total()
    if known:
        row.median_need_mb, row.max_need_mb, row.histogram = percentile(known, 50), max(known), histogram_of(known)
    if row.resource == MEMORY.name and row.request_memory_mb:
        row.ladder_mb, row.ladder_saves_percent = ladder_for(program, known, row.request_memory_mb, cap_mb)
    return row


def histogram_of(known: Counter[int]) -> list[dict[str, int]]:
    bins = Counter(map(size_class, known.elements()))
    return [{"up_to_mb": mb, "jobs": bins[mb]} for mb in sorted(bins)]


def ladder_for(program: Program, known: Counter[int], one_size_mb: int, cap_mb: int) -> tuple[list[int], int | None]:
    """The learner's ladder, if it would have reserved clearly less for these jobs, killed runs and all."""
    siblings = sample_as_siblings(program)
    rungs = learn(siblings, [], min(known), max(cap_mb, *known)).ladder()
    part_lost = part_lost_to_a_kill(siblings)
    reserved = 0.0
    for mb, jobs in known.items():
        tried = [rung for rung in rungs if rung < mb]
        reserved += jobs * (part_lost * sum(tried) + min(rungs[len(tried) :], default=mb))
    percent = round(100 * (1 - reserved / (one_size_mb * known.total())))
    return (rungs, percent) if len(rungs) > 1 and percent >= WORTH_A_LADDER else ([], None)


def sample_as_siblings(program: Program) -> list[Sibling]:
    """The learner takes only so many jobs, so it gets an even sample. Runs that say nothing are left out."""
    run_s = program.successful_s / program.needs.total()
    killed_runs = [job.lost_s / job.kills for job in program.troubled if job.kills]
    killed_run_s = fmean(killed_runs) if killed_runs else None
    needs = [need for need in sorted(program.needs.elements()) if need.peak_mb or need.above_mb]
    return [Sibling(need, run_s, killed_run_s) for need in needs[:: divide_up(len(needs), NEWEST)]]


def known_needs(needs: Counter[Need]) -> tuple[Counter[int], int | None]:
    """How many successful jobs needed each size, and the request that suits nearly all of them.

    A run that was not measured says only that its slot was enough, which any large slot is. So its slot counts only
    where a kill shows that the job needs more than the samples say.
    """
    known, requests = Counter[int](), Counter[int]()
    unmeasured = Counter({need: jobs for need, jobs in needs.items() if not need.peak_mb})
    for need, jobs in (needs - unmeasured).items():
        known[need.peak_mb] += jobs
        requests[round_up(times(need.peak_mb, HEADROOM))] += jobs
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


def over_requests_of(programs: dict[Key, Program]) -> list[OverRequest]:
    found = (over_request(key, program) for key, program in programs.items() if key.resource == MEMORY.name)
    return sorted(filter(None, found), key=lambda one: (-one.gb_hours, one.owner, one.executable))


def over_request(key: Key, program: Program) -> OverRequest | None:
    known, enough_mb = known_needs(program.needs)
    if enough_mb is None or any(job.kills for job in program.troubled):
        return None
    request_mb = max(program.hours, key=lambda mb: (program.hours[mb], mb), default=0)
    if enough_mb > FAR_UNDER * request_mb:
        return None
    gb_hours = math.fsum(max(0, mb - enough_mb) / 1024 * hours for mb, hours in program.hours.items())
    return OverRequest(
        key.owner, program.executable, key.program, known.total(), request_mb, max(known), enough_mb, round(gb_hours, 2)
    )
