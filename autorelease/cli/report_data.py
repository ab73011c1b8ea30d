"""`report`, as JSON or CSV. The names of the fields are public."""

import csv
import dataclasses
import json
import re
import sys
from collections.abc import Mapping, Sequence

from autorelease.commands.report.figures import Part, Report, Row
from autorelease.commands.report.job_summaries import JobSummary

NESTED = ("histogram", "points")
JOB_FIELDS = """
    job schedd owner executable program resource first_request_mb last_request_mb kills peak_mb hours_held outcome time
    recorded_at
""".split()


def print_json(report: Report, jobs: list[JobSummary] | None) -> None:
    fields = dataclasses.asdict(report)
    for row in fields["rows"]:
        del row["points"]
    print(json.dumps(fields if jobs is None else {**fields, "jobs": list(map(job_fields, jobs))}, indent=2))


def job_fields(job: JobSummary) -> dict[str, object]:
    return {
        "job": job.job,
        "schedd": job.global_id.partition("#")[0] or None,
        "owner": job.owner,
        "executable": job.executable,
        "program": job.program,
        "resource": job.resource.name,
        "first_request_mb": job.first_mb or None,
        "last_request_mb": job.request_mb or None,
        "kills": job.kills,
        "peak_mb": job.peak_mb or None,
        "hours_held": None if job.held_s is None else round(job.held_s / 3600, 4),
        "outcome": job.outcome,
        "time": job.since,
        "recorded_at": job.recorded_at or None,
    }


def print_csv(report: Report, jobs: list[JobSummary] | None, by_group: bool) -> None:
    if jobs is not None:
        print_rows(JOB_FIELDS, list(map(job_fields, jobs)))
    elif by_group:
        print_rows([field.name for field in dataclasses.fields(Part)], list(map(vars, report.groups)))
    else:
        names = [field.name for field in dataclasses.fields(Row) if field.name not in NESTED]
        print_rows(names, list(map(vars, report.rows)))


def print_rows(names: list[str], rows: Sequence[Mapping[str, object]]) -> None:
    csv.writer(sys.stdout).writerows([names, *([as_a_cell(row[name]) for name in names] for row in rows)])


def as_a_cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if isinstance(value, list):
        return " ".join(map(str, value))
    if isinstance(value, str) and re.match(r"\s*[-=+@]", value):
        return f"'{value}"
    return value
