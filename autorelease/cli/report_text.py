"""`report`, as text or JSON."""

import dataclasses
import json
import time
from collections.abc import Iterator

from autorelease.cli import screen
from autorelease.commands.report.figures import OverRequest, Report, Row, Totals
from autorelease.commands.report.job_summaries import JobSummary
from autorelease.units import divide_up, plural, size

IN_FULL, IN_BRIEF, OVER_REQUESTS, REASONS = 3, 10, 8, 6  # how many of each the text shows
BAR = 30
MAX_FILE_MB = 4096


def as_json(report: Report, jobs: list[JobSummary] | None) -> str:
    listed = {} if jobs is None else {"jobs": list(map(job_fields, jobs))}
    return json.dumps({**dataclasses.asdict(report), **listed}, indent=2)


def job_fields(job: JobSummary) -> dict[str, object]:
    return {
        "job": job.job,
        "owner": job.owner,
        "executable": job.executable,
        "program": job.program,
        "resource": job.resource.name,
        "first_request_mb": job.first_mb or None,
        "last_request_mb": job.request_mb or None,
        "kills": job.kills,
        "peak_mb": job.peak_mb or None,
        "outcome": job.outcome,
        "time": job.since,
        "recorded_at": job.recorded_at or None,
    }


def day(when: int, form: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(form, time.localtime(min(max(when, 0), 2**35)))


def as_text(report: Report, jobs: list[JobSummary] | None) -> Iterator[str]:
    yield screen.wrapped(coverage(report))
    if report.unreadable:
        yield screen.wrapped(f"Skipped as unreadable: {' '.join(report.unreadable[:200])}.")
    yield ""
    if not report.rows:
        yield "No job was killed for memory, or raised."
    else:
        yield from screen.labelled(list(totals_lines(report.totals)), margin=15)
    if jobs is None:
        yield from programs_lines(report.rows)
        yield from over_request_lines(report.over_requests)
    elif jobs:
        yield ""
        yield from screen.table(
            [("JOB", "OWNER", "FIRST", "LAST", "KILLS", "PEAK", "TIME", "OUTCOME"), *map(job_cells, jobs)]
        )


def coverage(report: Report) -> str:
    since = f" since {day(report.since)}" if report.since else ""
    sentences = [f"{plural(report.history_records, 'job')} that left the queue{since}, and any still in it."]
    if report.history_reached is None:
        sentences.append("There is no history to read.")
    elif report.history_reached > report.since:
        sentences.append(f"The history reaches back only to {day(report.history_reached)}.")
    return " ".join([*sentences, *report.notes])


def hours(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:,.1f}"


def totals_lines(totals: Totals) -> Iterator[tuple[str, str]]:
    lost = f"which lost {hours(totals.core_hours_lost)} core-hours"
    yield "Kills", f"{totals.kills:,} in {plural(totals.jobs_killed, 'job')}, {lost}"
    yield "Outcomes", (
        f"{totals.succeeded:,} succeeded, {totals.failed:,} failed, {totals.still_held:,} still held, "
        f"{totals.removed_while_held:,} removed while held"
    )  # fmt: skip
    yield "Raised", f"{plural(totals.raised, 'job')}, by autorelease"
    if stopped := totals.still_held + totals.removed_while_held:
        yield (
            "This policy",
            f"would have retried {totals.would_have_retried:,} of the {stopped:,} held or removed, slots allowing",
        )
    for left in totals.would_have_left[:REASONS]:
        yield (
            "",
            f"and left {left['jobs']:,} held, for {left['reason']}"
            + (f", under rule {left['rule']}" if left["rule"] else ""),
        )
    if len(totals.would_have_left) > REASONS:
        yield "", "and more, which --json lists"


def programs_lines(rows: list[Row]) -> Iterator[str]:
    for row in rows[:IN_FULL]:
        yield ""
        yield from row_lines(row)
    if brief := rows[IN_FULL : IN_FULL + IN_BRIEF]:
        yield ""
        yield from screen.table(
            [("OWNER", "KILLS", "CORE-HOURS", "HELD", "NEXT TIME", "PROGRAM"), *map(row_cells, brief)]
        )
    if (more := len(rows) - IN_FULL - IN_BRIEF) > 0:
        yield screen.wrapped(f"And {plural(more, 'other program')}. Name an owner to see theirs; --json has them all.")


def row_cells(row: Row) -> tuple[str, ...]:
    program = row.program + ("" if row.resource == "memory" else f" ({row.resource})")
    return (
        row.owner,
        f"{row.kills:,}",
        hours(row.core_hours_lost),
        f"{row.still_held:,}",
        size(row.request_memory_mb),
        program,
    )


def line(text: str) -> str:
    return screen.wrapped(text, "  ", "  ")


def row_lines(row: Row) -> Iterator[str]:
    yield screen.wrapped(f"{row.owner}  {row.program}")
    fates = [f"{row.raised:,} raised", f"{row.finished:,} succeeded", f"{row.still_held:,} still held"]
    fates += [
        f"{jobs:,} {fate}" for jobs, fate in ((row.failed, "failed"), (row.removed_while_held, "removed")) if jobs
    ]
    first = f", from a first request of about {size(row.first_request_mb)}" if row.first_request_mb else ""
    yield line(f"{', '.join(fates)}; {plural(row.kills, 'kill')} for {row.resource}{first}")
    yield from need_lines(row)
    if row.held_at_mb:
        yield line(f"Those that stayed held need more than they had, which was up to {size(row.held_at_mb)}.")


def need_lines(row: Row) -> Iterator[str]:
    if row.histogram:
        needs = f"up to {size(row.max_need_mb)}, half of them {size(row.median_need_mb)} or less"
        others = f"; {row.not_measured:,} more not measured" if row.not_measured else ""
        yield line(f"{plural(row.succeeded - row.not_measured, 'successful job')} needed {needs}{others}")
        most = max(part["jobs"] for part in row.histogram)
        for part in row.histogram:
            yield f"    up to {size(part['up_to_mb']):>7}  {'#' * divide_up(BAR * part['jobs'], most)} {part['jobs']:,}"
        yield line(f"Next time: request_{row.resource} = {size(row.request_memory_mb)}")
        if row.ladder_mb:
            yield line(f"Or, to reserve {row.ladder_saves_percent}% less, with HTCondor 25.2.1 or later:")
            yield f"    request_memory = {size(row.ladder_mb[0])}"
            yield f"    retry_request_memory = {', '.join(map(size, row.ladder_mb[1:]))}"
    elif row.succeeded:
        yield line(f"{plural(row.succeeded, 'job')} succeeded, but what they need was not measured.")
    else:
        yield line("None has succeeded yet, so what they need is not known.")


def over_request_lines(over_requests: list[OverRequest]) -> Iterator[str]:
    if not over_requests:
        return
    yield ""
    yield screen.wrapped("Never killed, and asking for far more memory than they use:")
    cells = [
        (
            one.owner,
            f"{one.jobs:,}",
            size(one.request_mb),
            size(one.request_memory_mb),
            hours(one.gb_hours),
            one.program,
        )
        for one in over_requests[:OVER_REQUESTS]
    ]
    yield from screen.table([("OWNER", "JOBS", "ASKS FOR", "ENOUGH", "GB-HOURS", "PROGRAM"), *cells])
    if (more := len(over_requests) - OVER_REQUESTS) > 0:
        yield f"And {plural(more, 'other program')}."


def job_cells(job: JobSummary) -> tuple[str, ...]:
    sizes = size(job.first_mb), size(job.request_mb), str(job.kills), size(job.peak_mb)
    outcome = job.outcome.replace("_while_", " while ").replace("_", " ")
    resource = "" if job.resource.name == "memory" else f" ({job.resource.name})"
    return job.job, job.owner, *sizes, day(job.since, "%m-%d %H:%M"), outcome + resource
