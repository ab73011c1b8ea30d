"""An explanation, as text or JSON."""

import json

from autorelease.cli import plan_text, screen
from autorelease.commands.explain.explanation import Explanation
from autorelease.core.turns import grouped


def print_json(explanation: Explanation) -> None:
    by_label = grouped(explanation.lines, lambda line: line[0].lower().replace(" ", "_"))
    texts = {label: [text for _, text in lines] for label, lines in by_label.items()}
    print(json.dumps({**explanation.fields, "explanation": texts, "command": explanation.command}, indent=2))


def print_text(explanation: Explanation) -> None:
    if explanation.plan is None:
        print(*screen.labelled(without_repeated_labels(explanation.lines), margin=11), sep="\n")
        if explanation.command:
            print(f"{'Type':11}{explanation.command}")  # on one line, to be copied
        return
    print(*screen.labelled(explanation.lines), "", sep="\n")
    if explanation.plan.decisions or explanation.plan.other_holds:
        plan_text.print_table(explanation.plan)
        print()
    print(f"Type  {explanation.command}")


def without_repeated_labels(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each note keeps its label, since it is about something else than the one before."""
    shown, last = [], ""
    for label, text in lines:
        shown.append((label if label != last or label == "Note" else "", text))
        last = label
    return shown
