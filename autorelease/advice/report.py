"""What was rescued, what it cost, and what to request next time, by owner and executable."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from fractions import Fraction

from autorelease.condor.constraints import all_of, maybe_killed, owned_by
from autorelease.condor.jobs import ATTRIBUTES, read_job
from autorelease.condor.queue import Reader
from autorelease.core.holds import find_kill
from autorelease.core.job import COMPLETED, HELD, Job
from autorelease.core.learn import percentile
from autorelease.core.policy import Policy
from autorelease.units import STEP_MB, count, round_up, size

COVERED = 95  # percent of jobs that the suggested request would have fitted
HEADROOM = Fraction(11, 10)
BAR = 30


@dataclass(slots=True)
class Row:
    owner: str
    executable: str
    raised: int = 0
    finished: int = 0  # of those that were killed or raised
    still_held: int = 0
    kills: int = 0
    first_request_mb: int | None = None  # the smallest that proved too small
    held_at_mb: int | None = None  # the largest that has not been enough
    succeeded: int = 0  # of all its jobs, killed or not; the rest is about these
    median_need_mb: int | None = None
    max_need_mb: int | None = None
    histogram: list[dict[str, int]] = field(default_factory=list)
    request_memory_mb: int | None = None


@dataclass(frozen=True)
class Report:
    rows: list[Row]
    since: int
    history_records: int
    history_reached: int | None  # `since`, unless the history ends sooner


def report(reader: Reader, selection: str, seconds: float) -> Report:
    schedd, since = reader.schedd, max(0, int(reader.now - seconds))
    assert schedd
    schedd.count("false")  # so that a dead schedd is named as such
    selection = all_of(owned_by(reader.owner), selection)
    queued = all_of(
        f"Autorelease isnt undefined || JobStatus == {COMPLETED} || {maybe_killed(reader.policy)}", selection
    )
    recent = all_of(f"EnteredCurrentStatus >= {since}", selection)
    records, oldest = 0, reader.now

    def jobs() -> Iterator[Job]:
        nonlocal records, oldest
        seen = set()  # a job may leave the queue between the two readings
        for page in schedd.pages(queued, ATTRIBUTES, schedd.count(queued)):
            for job in map(read_job, page):
                seen.add(job.id)
                yield job
        for page in schedd.history_pages(recent, ATTRIBUTES):
            while page:
                job = read_job(page.pop())
                records, oldest = records + 1, min(oldest, job.since)
                if job.id not in seen:
                    yield job

    rows = tabulate(jobs(), reader.policy)
    reaches = schedd.history(f"EnteredCurrentStatus < {since}", ["ClusterId"], 1)
    return Report(rows, since, records, since if reaches else oldest if records else None)


def tabulate(jobs: Iterable[Job], policy: Policy) -> list[Row]:
    """A row for each owner and executable that has had a kill or a raise, costliest first."""
    rows: dict[tuple[str, str], Row] = {}
    needs: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
    for job in jobs:
        key = job.owner, job.executable
        kill = find_kill(job, policy.memory_holds)
        if job.succeeded and (needed := need(job, kill.limit_mb if kill else job.record.from_mb)):
            needs[key].append(needed)
        if not (kill or job.record.to_mb):
            continue
        row = rows.setdefault(key, Row(*key))
        row.raised += bool(job.record.to_mb)
        row.finished += job.status == COMPLETED
        row.kills += job.kills if kill else job.record.retry
        if first_mb := job.record.first_mb or (kill.limit_mb if kill else 0):
            row.first_request_mb = min(first_mb, row.first_request_mb or first_mb)
        if kill and job.status == HELD:
            row.still_held += 1
            row.held_at_mb = max(kill.limit_mb, row.held_at_mb or 0)
    for key, row in rows.items():
        if needs[key]:
            add_needs(row, needs[key])
    return sorted(rows.values(), key=lambda row: (-row.kills, row.owner, row.executable))


def need(job: Job, killed_at_mb: int) -> tuple[int, int] | None:
    """What a job that succeeded needed, and the request to suggest for it.

    With no sample, or one that missed the spike that killed it, all we know is that its last slot was enough.
    """
    if job.peak_mb > killed_at_mb:
        return job.peak_mb, round_up(job.peak_mb * HEADROOM)
    enough_mb = job.provisioned_mb or job.request_mb
    return (enough_mb, enough_mb) if enough_mb else None


def add_needs(row: Row, needs: list[tuple[int, int]]) -> None:
    needed = sorted(mb for mb, _ in needs)
    row.succeeded, row.median_need_mb, row.max_need_mb = len(needed), percentile(needed, 50), needed[-1]
    row.request_memory_mb = percentile(sorted(mb for _, mb in needs), COVERED)
    bins = Counter(max(STEP_MB, 1 << (mb - 1).bit_length()) for mb in needed)
    row.histogram = [{"up_to_mb": mb, "jobs": bins[mb]} for mb in sorted(bins)]


def as_json(found: Report) -> str:
    return json.dumps(asdict(found), indent=2)


def as_text(found: Report) -> str:
    def day(when: int) -> str:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(when))

    out = [f"The queue, and {count(found.history_records, 'job')} that left it since {day(found.since)}."]
    if found.history_reached is None:
        out.append("The history has no record of these jobs.")
    elif found.history_reached > found.since:
        out.append(f"Their history reaches back only to {day(found.history_reached)}.")
    else:
        out.append("The history reaches back that far.")
    if not found.rows:
        out += ["", "No job was held for memory."]
    for row in found.rows:
        out += ["", *row_lines(row)]
    return "\n".join(out)


def row_lines(row: Row) -> Iterator[str]:
    yield f"{row.owner}  {row.executable}"
    first = f", from a first request of about {size(row.first_request_mb)}" if row.first_request_mb else ""
    fates = f"{row.raised:,} raised, {row.finished:,} finished, {row.still_held:,} still held"
    yield f"  {fates}; {count(row.kills, 'kill')}{first}"
    if row.succeeded:
        needs = f"up to {size(row.max_need_mb)}, half of them {size(row.median_need_mb)} or less"
        yield f"  {count(row.succeeded, 'successful job')} needed {needs}"
        most = max(part["jobs"] for part in row.histogram)
        for part in row.histogram:
            yield f"    up to {size(part['up_to_mb']):>7}  {'#' * -(-BAR * part['jobs'] // most)} {part['jobs']:,}"
        yield f"  Next time: request_memory = {size(row.request_memory_mb)}"
    else:
        yield "  None has succeeded yet, so what they need is not known."
    if row.held_at_mb:
        yield f"  Those still held need more than they had, which was up to {size(row.held_at_mb)}."
