"""A plan as a table, or as JSON."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from autorelease.cli import screen
from autorelease.core import table_rows
from autorelease.core.decision import Decision
from autorelease.core.job import HELD
from autorelease.core.resource import MEMORY, RESOURCES
from autorelease.plan_summary import ACTIONS_IN_ORDER, Summary
from autorelease.units import plural

COLUMNS = ("JOBS", "COUNT", "OWNER", "KILLED AT", "NEW", "ACTION", "WHY")


def print_json(summaries: list[Summary], has_several: bool, problems: Sequence[str]) -> None:
    """Print one object, a job at a time: there may be 100,000. `problems` are of schedds that have no summary."""
    sys.stdout.write('{"jobs": [')
    separator = ""
    for summary in summaries:
        schedd = {"schedd": summary.figures["schedd"]} if has_several else {}
        for decision in summary.decisions:
            sys.stdout.write(f"{separator}\n  {json.dumps(decision.fields() | schedd)}")
            separator = ","
    each = [{**summary.figures, "notes": summary.notes, "problems": summary.problems} for summary in summaries]
    print(f'],\n "summary": {json.dumps(added_up(each, problems) if has_several else each[0])}}}', flush=True)


def added_up(each: list[dict[str, Any]], problems: Sequence[str]) -> dict[str, Any]:
    total: dict[str, Any] = {"schedd": None, "problems": list(problems)}
    for figures in each:
        for name, value in figures.items():
            if isinstance(value, int | list):
                total[name] = total[name] + value if name in total else value
            else:
                total.setdefault(name, value)
    return total | {"schedds": each}


def print_tables(summaries: list[Summary], ending: Callable[[Summary], str]) -> None:
    for summary in summaries:
        if summary is not summaries[0]:
            print()
        print(screen.wrapped(summary.title), end="\n\n")
        print_table(summary, ending)


def as_a_preview(summary: Summary) -> str:
    return " ".join([*totals(summary.decisions), "Nothing was changed."])


def as_undone(summary: Summary) -> str:
    return f"Lowered {plural(len(summary.decisions), 'request')}."


def as_a_preview_of_undo(summary: Summary) -> str:
    return f"{plural(len(summary.decisions), 'request')} to lower. Nothing was changed."


def print_rows(rows: list[list[Decision]]) -> None:
    """Idle jobs have no kill to show, so a table of those alone has their requests in that column."""
    are_held = any(row[0].kill for row in rows)
    headings = COLUMNS if are_held else [name.replace("KILLED AT", "REQUEST") for name in COLUMNS]
    print(*screen.table([headings, *(cells(row, are_held) for row in rows)], COLUMNS.index("ACTION")), "", sep="\n")


def print_table(summary: Summary, ending: Callable[[Summary], str] = as_a_preview) -> None:
    if rows := table_rows.fold(summary.decisions):
        print_rows(rows)
    lines = [ending(summary)]
    if other_holds := summary.other_holds:
        commonest_first = sorted(other_holds, key=lambda cause: (-other_holds[cause], cause))
        causes = ", ".join(f"{other_holds[cause]:,} {cause}" for cause in commonest_first)
        lines.append(f"{other_holds.total():,} held for other reasons: {causes}.")
    if not all(map(table_rows.is_one_cluster, rows)):
        lines.append("A row that spans clusters shows its first job. Name an owner or a cluster to see more.")
    print(*map(screen.wrapped, [*lines, *summary.notes]), sep="\n")


def cells(row: list[Decision], are_held: bool) -> tuple[str, ...]:
    killed_at = table_rows.sizes(decision.kill.limit_mb for decision in row if decision.kill)
    new = table_rows.sizes(decision.new_mb for decision in row)
    return (
        table_rows.ids(row),
        f"{len(row):,}",
        table_rows.owners(row),
        killed_at if are_held else table_rows.sizes(decision.job.request_mb for decision in row),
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
