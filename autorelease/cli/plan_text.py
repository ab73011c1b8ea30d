"""A plan as a table, or as JSON."""

import json
import sys
from collections import Counter
from collections.abc import Sequence

from autorelease.cli import screen
from autorelease.condor.queue import Queue
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Scope
from autorelease.core import folding
from autorelease.core.decision import Decision
from autorelease.core.job import HELD
from autorelease.core.policy import Policy
from autorelease.core.resource import DISK, MEMORY, RESOURCES
from autorelease.survey import Survey
from autorelease.units import plural, printable

ACTIONS_IN_ORDER = ("raise", "lower", "wait", "leave")
COLUMNS = ("JOBS", "COUNT", "OWNER", "KILLED AT", "NEW", "ACTION", "WHY")


def summary(reader: Reader, scope: Scope, survey: Survey) -> dict[str, object]:
    actions = Counter(decision.action for decision in survey.decisions)
    held = Counter(decision.job.resource for decision in survey.decisions if decision.job.status == HELD)
    return {
        "schedd": reader.queue.name,
        "owner": scope.owner,
        "policy": reader.policy.source,
        "held_for_memory": held[MEMORY],
        "held_for_disk": held[DISK],
        "held_for_other_reasons": survey.other_holds,
        **{action: actions[action] for action in ACTIONS_IN_ORDER},
        "unread": survey.unread,
        "suspect_hosts": list(survey.suspects),
    }


def print_json(decisions: list[Decision], whole: dict[str, object], notes: list[str], problems: list[str]) -> None:
    """One object, written a job at a time: there may be 100,000."""
    sys.stdout.write('{"jobs": [')
    for index, decision in enumerate(decisions):
        sys.stdout.write(f"{',' if index else ''}\n  {json.dumps(decision.fields())}")
    print(f'],\n "summary": {json.dumps({**whole, "notes": notes, "problems": problems})}}}', flush=True)


def print_table(title: str, survey: Survey, other_holds: Counter[str], notes: Sequence[str]) -> None:
    print(title, end="\n\n")
    rows = folding.fold(survey.decisions)
    if rows:
        print(*screen.table([COLUMNS, *map(cells, rows)], COLUMNS.index("ACTION")), "", sep="\n")
    lines = [" ".join([*totals(survey.decisions), "Nothing was changed."])]
    if other_holds:
        commonest_first = sorted(other_holds, key=lambda cause: (-other_holds[cause], cause))
        causes = ", ".join(f"{other_holds[cause]:,} {cause}" for cause in commonest_first)
        lines.append(f"{other_holds.total():,} held for other reasons: {causes}.")
    if not all(map(folding.is_one_cluster, rows)):
        lines.append("A row that spans clusters shows its first job. Name an owner or a cluster to see more.")
    print(*map(screen.wrapped, [*lines, *notes]), sep="\n")


def cells(row: list[Decision]) -> tuple[str, ...]:
    killed_at = folding.sizes(decision.kill.limit_mb for decision in row if decision.kill)
    new = folding.sizes(decision.new_mb for decision in row)
    return folding.ids(row), f"{len(row):,}", folding.owners(row), killed_at, new, row[0].action, folding.why(row)


def heading(queue: Queue, policy: Policy, scope: Scope) -> str:
    whose = "all owners" if scope.owner is None else f"jobs of {printable(scope.owner)}"
    return f"{queue.title}, {whose}, policy {policy.source}"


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
