"""`report`, as text."""

import time
from collections.abc import Iterator

from autorelease.cli import screen
from autorelease.commands.report.figures import OverRequest, Part, Report, Row, Totals
from autorelease.commands.report.job_summaries import JobSummary
from autorelease.units import divide_up, plural, size

IN_FULL, IN_BRIEF, OVER_REQUESTS, REASONS = 3, 10, 8, 6  # how many of each the text shows
BAR = 30
LEFT_BECAUSE = {
    "max_memory": "at the policy's cap",
    "owner_cap": "at their owners' own limit",
    "max_retries": "no retries left",
    "rule_disabled": "the policy has enabled = false for them",
    "opted_out": "their owners opted out",
}


def day(when: int, form: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(form, time.localtime(min(max(when, 0), 2**35)))


def as_text(report: Report, jobs: list[JobSummary] | None, by_group: bool) -> Iterator[str]:
    yield screen.wrapped(coverage(report))
    yield ""
    if not report.rows:
        yield "No job was killed for memory, or raised."
    else:
        yield from screen.labelled(list(totals_lines(report.totals)), margin=15)
    if jobs:
        yield ""
        yield from screen.table(
            [("JOB", "OWNER", "FIRST", "LAST", "KILLS", "PEAK", "TIME", "OUTCOME"), *map(job_cells, jobs)]
        )
    elif by_group and report.groups:
        yield ""
        headings = ("JOBS KILLED", "KILLS", "STILL HELD", "CORE-HOURS", "HOURS HELD", report.by.upper())
        yield from screen.table([headings, *map(group_cells, report.groups)])
    elif jobs is None:
        yield from programs_lines(report.rows)
        yield from over_request_lines(report.over_requests)


def group_cells(part: Part) -> tuple[str, ...]:
    counts = (f"{number:,}" for number in (part.jobs_killed, part.kills, part.still_held))
    return *counts, hours(part.core_hours_lost), hours(part.hours_held), part.name or "(none)"


def coverage(report: Report) -> str:
    sentences = [f"This covers {plural(report.history_records, 'finished job')}, and those that are still queued."]
    if report.history_reached is None:
        sentences.append("There is no history to read.")
    elif report.history_reached > report.since:
        sentences.append(f"The finished ones go back only to {day(report.history_reached)}.")
    else:
        sentences.append(f"It goes back to {day(report.since)}.")
    if report.until:
        sentences.append(f"It ends at {day(report.until)}.")
    if report.unreadable:
        sentences.append(f"Skipped as unreadable: {' '.join(report.unreadable[:200])}.")
    return " ".join([*sentences, *report.notes])


def hours(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:,.1f}"


def totals_lines(totals: Totals) -> Iterator[tuple[str, str]]:
    lost = f"which lost {hours(totals.core_hours_lost)} core-hours"
    yield "Kills", f"{totals.kills:,} in {plural(totals.jobs_killed, 'job')}, {lost}"
    if totals.jobs_timed:
        some = f" (known for {totals.jobs_timed:,} of the jobs)" if totals.jobs_timed < totals.jobs_killed else ""
        yield "Time held", f"{hours(totals.hours_held)} hours{some}"
    yield "Outcomes", outcomes(totals.succeeded, totals)
    yield "Raised", f"{plural(totals.raised, 'job')}, by autorelease"
    if stopped := totals.still_held + totals.removed_while_held:
        retried = f"would have retried {totals.would_have_retried:,} of the {stopped:,} that stayed held"
        yield "This policy", f"{retried}."
    for left in totals.would_have_left[:REASONS]:
        rule = f", under rule {left['rule']}" if left["rule"] else ""
        why = LEFT_BECAUSE.get(str(left["reason"]), "explain says why")
        yield "", f"It would have left {left['jobs']:,} held{rule}: {why} [{left['reason']}]."
    if len(totals.would_have_left) > REASONS:
        yield "", "--json lists more reasons."


def outcomes(succeeded: int, of: Totals | Row) -> str:
    counts = {
        "succeeded": succeeded,
        "failed": of.failed,
        "still held": of.still_held,
        "removed while held": of.removed_while_held,
        "removed later": of.removed,
        "not finished": of.unfinished,
    }
    return ", ".join(f"{jobs:,} {outcome}" for outcome, jobs in counts.items() if jobs)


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
    yield line(what_happened(row))
    yield line(what_they_need(row))
    most = max((part["jobs"] for part in row.histogram), default=0)
    for part in row.histogram:
        yield f"    up to {size(part['up_to_mb']):>7}  {'#' * divide_up(BAR * part['jobs'], most)} {part['jobs']:,}"
    if row.request_memory_mb:
        yield line(f"Next time: request_{row.resource} = {size(row.request_memory_mb)}")
    if row.would_not_fit:
        yield line(would_not_fit(row))
    if row.ladder_mb:
        yield line(f"Or, to reserve {row.ladder_saves_percent}% less, with HTCondor 25.2.1 or later:")
        yield f"    request_memory = {size(row.ladder_mb[0])}"
        yield f"    retry_request_memory = {', '.join(map(size, row.ladder_mb[1:]))}"


def what_happened(row: Row) -> str:
    first = f", from a first request of about {size(row.first_request_mb)}" if row.first_request_mb else ""
    kills = f"{plural(row.kills, 'kill')} for {row.resource} in {plural(row.jobs_killed, 'job')}{first}."
    raised = f" autorelease raised {plural(row.raised, 'job')}." if row.raised else ""
    return f"{kills} Afterwards: {outcomes(row.finished, row)}.{raised}"


def what_they_need(row: Row) -> str:
    held = f" A job that stayed held needs more than {size(row.held_at_mb)}." if row.held_at_mb else ""
    if row.unfinished and row.request_memory_mb:
        held += " The advice allows for the jobs that have yet to finish."
    if not row.succeeded:
        return f"No job has succeeded yet, so there is no advice.{held}"
    succeeded = f"{plural(row.succeeded, 'job')} succeeded"
    if row.succeeded > row.finished:
        succeeded = f"With those that were never killed, {succeeded}"
    if not row.histogram:
        enough = f", but {size(row.enough_mb)} was enough" if row.enough_mb else ""
        return f"{succeeded}. Usage was not measured{enough}.{held}"
    unmeasured = f" {row.not_measured:,} of them were not measured." if row.not_measured else ""
    needs = f". Half needed {size(row.median_need_mb)} or less, and the largest {size(row.max_need_mb)}."
    if row.median_need_mb == row.max_need_mb:
        needs = f", and needed up to {size(row.max_need_mb)}."
    return f"{succeeded}{needs}{unmeasured}{held}"


def would_not_fit(advice: Row | OverRequest) -> str:
    largest = advice.max_need_mb or 0
    needs = f"The largest needed {size(largest)}. " if largest > (advice.request_memory_mb or 0) else ""
    return (
        f"{plural(advice.would_not_fit, 'job')} would not fit in that. {needs}Retry those with {size(advice.retry_mb)}."
    )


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
    yield from screen.table([("OWNER", "JOBS", "ASKS FOR", "ENOUGH FOR 95%", "GB-HOURS", "PROGRAM"), *cells])
    for one in over_requests[:OVER_REQUESTS]:
        if one.would_not_fit:
            yield screen.wrapped(
                f"For {one.program}, {size(one.request_memory_mb)} suits most, but {would_not_fit(one)}"
            )
    if (more := len(over_requests) - OVER_REQUESTS) > 0:
        yield f"And {plural(more, 'other program')}."


def job_cells(job: JobSummary) -> tuple[str, ...]:
    sizes = size(job.first_mb), size(job.request_mb), str(job.kills), size(job.peak_mb)
    outcome = job.outcome.replace("_", " ")
    resource = "" if job.resource.name == "memory" else f" ({job.resource.name})"
    return job.job, job.owner, *sizes, day(job.since, "%m-%d %H:%M"), outcome + resource
