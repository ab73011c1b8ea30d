"""A plan as a table, or as JSON."""

import itertools
import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from autorelease.agent.survey import Survey
from autorelease.condor.queue import Reader
from autorelease.core.plan import Decision
from autorelease.units import count, plain, size

UNCHECKED = "A saved queue: neither the slots nor the site's settings were checked."


def fields(decision: Decision) -> dict[str, object]:
    job, kill = decision.job, decision.kill
    return {
        "job": job.id,
        "owner": job.owner,
        "action": decision.action,
        "reason": decision.reason.value,
        "rule": decision.rule.name,
        "killed_at_mb": (kill.limit_mb or None) if kill else None,
        "request_mb": job.request_mb or None,
        "new_request_mb": decision.new_mb,
        "why": decision.why,
    }


def summary(reader: Reader, survey: Survey) -> dict[str, object]:
    actions = Counter(decision.action for decision in survey.decisions)
    return {
        "schedd": reader.queue.name,
        "owner": reader.owner,
        "policy": reader.policy.source,
        "held_for_memory": sum(1 for decision in survey.decisions if decision.kill),
        "held_for_other_reasons": survey.other_holds,
        **{action: actions[action] for action in ("raise", "wait", "leave")},
        "suspect_hosts": list(survey.suspects),
    }


def print_json(reader: Reader, survey: Survey, problems: list[str], notes: Sequence[str] = ()) -> None:
    """One object, written a job at a time: there may be 100,000."""
    sys.stdout.write('{"jobs": [')
    for index, decision in enumerate(survey.decisions):
        sys.stdout.write(f"{',' if index else ''}\n  {json.dumps(fields(decision))}")
    whole = {**summary(reader, survey), "notes": [*survey.suspects.values(), *notes], "problems": problems}
    print(f'],\n "summary": {json.dumps(whole)}}}', flush=True)


def print_table(reader: Reader, survey: Survey, notes: Sequence[str]) -> None:
    print(heading(reader), end="\n\n")
    if survey.decisions:
        print(*table([("JOBS", "OWNER", "KILLED AT", "NEW", "ACTION", "WHY"), *rows(survey.decisions)]), "", sep="\n")
    held = [decision for decision in survey.decisions if decision.kill]
    idle = [decision for decision in survey.decisions if not decision.kill]
    totals = [tally(held, "job", " held for memory")]
    if idle:
        totals.append(tally(idle, "idle sibling", ""))
    if survey.other_holds:
        totals.append(f"{survey.other_holds:,} held for other reasons.")
    print(*totals, "Nothing was changed.")
    for note in (*survey.suspects.values(), *notes):
        print(note)


def heading(reader: Reader) -> str:
    scope = "all owners" if reader.owner is None else f"jobs of {plain(reader.owner)}"
    return f"{reader.queue.title}, {scope}, policy {reader.policy.source}"


def tally(decisions: list[Decision], noun: str, rest: str) -> str:
    actions = Counter(decision.action for decision in decisions)
    parts = ", ".join(f"{actions[name]:,} to {name}" for name in ("raise", "wait", "leave") if actions[name])
    return f"{count(len(decisions), noun)}{rest}{': ' if parts else ''}{parts}."


def rows(decisions: list[Decision]) -> Iterator[tuple[str, ...]]:
    """Consecutive jobs of a cluster that fare alike share a row, as 4211.0-49."""

    def cells(one: Decision) -> tuple[str, ...]:
        rule = f" (rule {one.rule.name})" if one.rule.name and one.rule.enabled else ""
        return (one.job.owner, size(one.kill.limit_mb if one.kill else 0), size(one.new_mb), one.action, one.why + rule)

    runs = itertools.groupby(enumerate(decisions), lambda at: (at[1].job.cluster, at[1].job.proc - at[0], cells(at[1])))
    for (_, _, shared), run in runs:
        first, *rest = (decision.job for _, decision in run)
        yield (first.id + (f"-{rest[-1].proc}" if rest else ""), *shared)


def table(lines: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [min(40, max(map(len, column))) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
