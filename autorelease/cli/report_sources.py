"""Opens what `report` reads: one schedd, several, or files."""

from autorelease.cli.each_schedd import about
from autorelease.cli.options import Moment, Setup, parse_moment
from autorelease.commands.report.figures import Report, make_report
from autorelease.commands.report.job_summaries import JobSummary, Query
from autorelease.condor.selection import resolve
from autorelease.errors import BadInput, CondorError
from autorelease.plan_summary import about_selection, heading

MAX_FILE_MB = 4096


def read_report(
    setup: Setup, since: Moment | None, until: Moment | None, by: str
) -> tuple[str, Report, list[JobSummary]]:
    """Return a title, the report, and the jobs that were killed or raised."""
    selection, policy = setup.selection, setup.with_values(setup.load_policy())
    since = since or ((lambda _now: 0) if setup.reads_files else parse_moment("7d"))
    titles, queries, notes, problems = [], [], list[str](), []
    for one in setup.for_each_schedd():
        try:
            queue = one.open_queue(policy, MAX_FILE_MB, also_read=by)
            scope = resolve(selection, queue)
        except CondorError as error:
            problems.append(about(one, str(error)) if setup.has_several else str(error))
            continue
        titles.append(heading(queue, policy, scope))
        queries.append(Query(queue, scope.constraint, *period(since, until, queue.now), by))
        notes += about_selection(queue, scope) if setup.reads_files else []
    if not queries:
        raise CondorError(" ".join(problems))
    report, jobs = make_report(queries, policy)
    report.notes, report.problems = report.notes + notes, problems + report.problems
    return ". ".join(titles), report, jobs


def period(since: Moment, until: Moment | None, now: int) -> tuple[int, int | None]:
    if until and until(now) <= since(now):
        raise BadInput("--until is not after --since, which is 7d unless you give it. No job could be in between.")
    return since(now), until(now) if until else None
