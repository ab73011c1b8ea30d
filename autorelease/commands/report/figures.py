"""What memory holds cost, what the policy would have done, and what to request next time."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, timedelta
from statistics import fmean
from typing import NamedTuple

from autorelease.commands.report.advice import advise, ladder_for, percentile
from autorelease.commands.report.job_summaries import JobSummaries, JobSummary, Query, each_job_once
from autorelease.core.alike import size_class
from autorelease.core.decision import RAISES, Reason
from autorelease.core.policy import Policy
from autorelease.core.resource import MEMORY
from autorelease.core.runs import Need
from autorelease.core.turns import grouped
from autorelease.units import HOUR, divide_up

FAR_UNDER = 0.75  # of its request, for a program to count as asking too much
LEAST_GB_HOURS = 1
POINTS_PLOTTED = 60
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
    removed: int = 0  # at any other time
    unfinished: int = 0  # idle, running, or held for another reason
    would_have_retried: int = 0  # of those still held or removed while held
    would_have_left: list[dict[str, object]] = field(default_factory=list)  # the rest, by reason and rule
    core_hours_lost: float = 0
    hours_held: float = 0
    jobs_timed: int = 0  # those for which that is known


@dataclass
class Part:
    """Some of the totals, for one group or one week."""

    name: str
    jobs_killed: int
    kills: int
    still_held: int
    core_hours_lost: float
    hours_held: float


class Point(NamedTuple):
    mb: int
    is_a_lower_bound: bool


@dataclass
class Row:
    """One owner's program that has had a kill or a raise."""

    owner: str
    executable: str
    program: str
    resource: str
    jobs_killed: int = 0
    raised: int = 0
    finished: int = 0  # this and the next five are of the jobs that were killed or raised
    failed: int = 0
    still_held: int = 0
    removed_while_held: int = 0
    removed: int = 0
    unfinished: int = 0
    kills: int = 0
    core_hours_lost: float = 0
    hours_held: float = 0
    first_request_mb: int | None = None  # the smallest that proved too small
    held_at_mb: int | None = None  # the largest that has not been enough
    succeeded: int = 0  # of all its jobs, killed or not; the rest is about these
    not_measured: int = 0
    enough_mb: int | None = None  # the largest slot in which one succeeded
    median_need_mb: int | None = None
    max_need_mb: int | None = None
    histogram: list[dict[str, int]] = field(default_factory=list)
    request_memory_mb: int | None = None  # the one size that suits nearly all; of disk, in a row for disk
    would_not_fit: int = 0
    retry_mb: int | None = None  # for those
    ladder_mb: list[int] = field(default_factory=list)  # a first request and its retries, where that reserves less
    ladder_saves_percent: int | None = None  # of what the one size would reserve
    points: list[Point] = field(default_factory=list)  # an even sample of its jobs' needs, for a plot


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
    would_not_fit: int
    retry_mb: int | None


@dataclass
class Report:
    totals: Totals
    rows: list[Row]
    over_requests: list[OverRequest]
    by: str
    groups: list[Part]
    weeks: list[Part]
    since: int
    until: int | None
    history_records: int
    history_reached: int | None = None  # `since`, unless the history ends sooner
    unreadable: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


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
    killed_at: Counter[int] = field(default_factory=Counter)  # of the rest, the largest size that killed each
    successful_s: float = 0
    hours: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # of the measured, by request

    def add(self, job: JobSummary) -> None:
        self.executable, self.jobs = self.executable or job.executable, self.jobs + 1
        if job.kills or job.raised:
            self.troubled.append(job)
        if job.outcome == "succeeded":
            self.needs[job.need] += 1
            self.successful_s += job.run_s
        elif job.need.above_mb:
            self.killed_at[job.need.above_mb] += 1
        if job.need.peak_mb:
            self.hours[job.request_mb] += job.run_s / HOUR


def make_report(queries: list[Query], policy: Policy) -> tuple[Report, list[JobSummary]]:
    """Return the report, and the jobs that were killed or raised. There is a query for each schedd."""
    programs: dict[Key, Program] = defaultdict(Program)
    sources, records = [JobSummaries(query, policy) for query in queries], 0
    for job in each_job_once(itertools.chain(*sources)):
        programs[Key(job.owner, job.program, job.resource.name, job.size_class_mb)].add(job)
        if job.outcome in FINISHED and job.resource == MEMORY:
            records += 1
    join_lost_firsts(programs)
    troubled = [job for program in programs.values() for job in program.troubled]
    groups = parts_of(troubled, lambda job: job.group)
    report = Report(
        totals=totals_of(troubled),
        rows=rows_of(programs, policy),
        over_requests=over_requests_of(programs),
        by=queries[0].by,
        groups=sorted(groups, key=lambda part: (-part.core_hours_lost, -part.kills)),
        weeks=parts_of(troubled, monday_of),
        since=queries[0].since,
        until=queries[0].until,
        history_records=records,
    )
    for source in sources:
        add_what_was_read(report, source)
    return report, sorted(troubled, key=lambda job: (*map(int, job.job.split(".")), job.global_id))


def add_what_was_read(report: Report, source: JobSummaries) -> None:
    if source.history.begins is not None:
        report.history_reached = max(report.since, source.history.begins, report.history_reached or 0)
    report.unreadable += sorted([*source.unreadable, *source.queue.left_out])
    report.notes += [note for note in (source.history.limit, *source.queue.gaps) if note not in ("", *report.notes)]
    report.problems += source.problems


def parts_of(troubled: list[JobSummary], name_of: Callable[[JobSummary], str]) -> list[Part]:
    totals = {name: totals_of(jobs) for name, jobs in grouped(troubled, name_of).items()}
    return [
        Part(name, one.jobs_killed, one.kills, one.still_held, one.core_hours_lost, one.hours_held)
        for name, one in sorted(totals.items())
    ]


def monday_of(job: JobSummary) -> str:
    day = date.fromtimestamp(min(max(job.since, 0), 2**35))
    return (day - timedelta(day.weekday())).isoformat()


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
    held_last = sorted(troubled, key=lambda job: job.would_be is not None)  # of a job's two summaries, that one counts
    outcomes = Counter({job.key: job.outcome for job in held_last}.values())
    would_be = Counter(job.would_be for job in troubled if job.would_be)
    return Totals(
        kills=sum(job.kills for job in troubled),
        jobs_killed=count_jobs(troubled, lambda job: job.kills > 0),
        raised=count_jobs(troubled, lambda job: job.raised),
        succeeded=outcomes["succeeded"],
        failed=outcomes["failed"],
        still_held=outcomes["still_held"],
        removed_while_held=outcomes["removed_while_held"],
        removed=outcomes["removed"],
        unfinished=outcomes["idle"] + outcomes["running"] + outcomes["held_for_another_reason"],
        hours_held=round(sum(job.held_s or 0 for job in troubled) / HOUR, 4),
        jobs_timed=count_jobs(troubled, lambda job: job.held_s is not None),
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
    return len({summary.key for summary in summaries if counts(summary)})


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
    row.jobs_killed, row.kills, row.raised = totals.jobs_killed, totals.kills, totals.raised
    row.core_hours_lost, row.hours_held = totals.core_hours_lost, totals.hours_held
    row.finished, row.failed, row.unfinished = totals.succeeded, totals.failed, totals.unfinished
    row.still_held, row.removed_while_held, row.removed = totals.still_held, totals.removed_while_held, totals.removed
    row.first_request_mb = min((job.first_mb for job in program.troubled if job.first_mb), default=None)
    row.held_at_mb = max((job.limit_mb for job in program.troubled if job.would_be), default=0) or None
    add_advice(row, program, cap_mb)
    return row


def add_advice(row: Row, program: Program, cap_mb: int) -> None:
    advice = advise(program.needs, program.killed_at)
    known = advice.measured
    row.request_memory_mb, row.would_not_fit, row.retry_mb = advice.request_mb, advice.would_not_fit, advice.retry_mb
    row.succeeded, row.not_measured = program.needs.total(), program.needs.total() - known.total()
    row.enough_mb = max((need.fits_mb for need in program.needs), default=0) or None
    row.points = points_of(known, program.killed_at)
    if not known:
        return
    row.median_need_mb, row.max_need_mb, row.histogram = percentile(known, 50), max(known), histogram_of(known)
    if row.resource == MEMORY.name:
        killed_runs = [job.lost_s / job.kills for job in program.troubled if job.kills]
        run_s, killed_run_s = program.successful_s / row.succeeded, fmean(killed_runs) if killed_runs else None
        row.ladder_mb, row.ladder_saves_percent = ladder_for(advice, program.needs, run_s, killed_run_s, cap_mb)


def points_of(known: Counter[int], killed_at: Counter[int]) -> list[Point]:
    """An even sample, which has the largest."""
    points = [Point(mb, False) for mb in known.elements()] + [Point(mb, True) for mb in killed_at.elements()]
    largest_first = sorted(points, reverse=True)
    return sorted(largest_first[:: divide_up(len(points), POINTS_PLOTTED) or 1])


def histogram_of(known: Counter[int]) -> list[dict[str, int]]:
    bins = Counter(map(size_class, known.elements()))
    return [{"up_to_mb": mb, "jobs": bins[mb]} for mb in sorted(bins)]


def over_requests_of(programs: dict[Key, Program]) -> list[OverRequest]:
    found = (over_request(key, program) for key, program in programs.items() if key.resource == MEMORY.name)
    return sorted(filter(None, found), key=lambda one: (-one.gb_hours, one.owner, one.executable))


def over_request(key: Key, program: Program) -> OverRequest | None:
    advice = advise(program.needs, program.killed_at)
    if advice.request_mb is None or any(job.kills for job in program.troubled):
        return None
    request_mb = max(program.hours, key=lambda mb: (program.hours[mb], mb), default=0)
    gb_hours = math.fsum(max(0, mb - advice.request_mb) / 1024 * hours for mb, hours in program.hours.items())
    if advice.request_mb > FAR_UNDER * request_mb or gb_hours < LEAST_GB_HOURS:
        return None
    return OverRequest(
        key.owner,
        program.executable,
        key.program,
        jobs=advice.measured.total(),
        request_mb=request_mb,
        max_need_mb=max(advice.measured),
        request_memory_mb=advice.request_mb,
        gb_hours=round(gb_hours, 2),
        would_not_fit=advice.would_not_fit,
        retry_mb=advice.retry_mb,
    )
