"""A plan as a table, or as JSON."""

import json
import sys
from collections import Counter

from autorelease.cli import screen
from autorelease.core import table_rows
from autorelease.core.decision import Decision
from autorelease.core.job import HELD
from autorelease.core.resource import MEMORY, RESOURCES
from autorelease.plan_summary import ACTIONS_IN_ORDER, Summary
from autorelease.units import plural

COLUMNS = ("JOBS", "COUNT", "OWNER", "KILLED AT", "NEW", "ACTION", "WHY")


def print_json(summary: Summary) -> None:
    """Print one object, a job at a time: there may be 100,000."""
    sys.stdout.write('{"jobs": [')
    for index, decision in enumerate(summary.decisions):
        sys.stdout.write(f"{',' if index else ''}\n  {json.dumps(decision.fields())}")
    rest = json.dumps({**summary.figures, "notes": summary.notes, "problems": summary.problems})
    print(f'],\n "summary": {rest}}}', flush=True)


def print_table(summary: Summary) -> None:
    rows = table_rows.fold(summary.decisions)
    if rows:
        print(*screen.table([COLUMNS, *map(cells, rows)], COLUMNS.index("ACTION")), "", sep="\n")
    lines = [" ".join([*totals(summary.decisions), "Nothing was changed."])]
    if other_holds := summary.other_holds:
        commonest_first = sorted(other_holds, key=lambda cause: (-other_holds[cause], cause))
        causes = ", ".join(f"{other_holds[cause]:,} {cause}" for cause in commonest_first)
        lines.append(f"{other_holds.total():,} held for other reasons: {causes}.")
    if not all(map(table_rows.is_one_cluster, rows)):
        lines.append("A row that spans clusters shows its first job. Name an owner or a cluster to see more.")
    print(*map(screen.wrapped, [*lines, *summary.notes]), sep="\n")


def cells(row: list[Decision]) -> tuple[str, ...]:
    killed_at = table_rows.sizes(decision.kill.limit_mb for decision in row if decision.kill)
    new = table_rows.sizes(decision.new_mb for decision in row)
    return (
        table_rows.ids(row),
        f"{len(row):,}",
        table_rows.owners(row),
        killed_at,
        new,
        row[0].action,
        table_rows.why(row),
    )


def totals(decisions: list[Decision]) -> list[str]:
    sentences = []
    for resource in RESOURCES:
        held = [one for one in decisions if one.job.status == HELD and one.job.resource == resource]
        if held or resource == MEMORY:
            sentences.append(f"{plural(len(held), 'job')} held for {resource.name}{by_action(held)}.")
    if idle := [decision for decision in decisions if decision.job.status != HELD]:
        sentences.append(f"{plural(len(idle), 'idle job')}{by_action(idle)}.")
    return sentences


def by_action(decisions: list[Decision]) -> str:
    actions = Counter(decision.action for decision in decisions)
    parts = ", ".join(f"{actions[action]:,} to {action}" for action in ACTIONS_IN_ORDER if actions[action])
    return f": {parts}" if parts else ""
