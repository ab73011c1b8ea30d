"""An explanation, as text or JSON."""

import json

from autorelease.cli import plan_text, screen
from autorelease.commands.explain.explanation import Explanation
from autorelease.core.turns import grouped


def print_json(explanations: list[Explanation], as_a_list: bool) -> None:
    objects = list(map(fields_of, explanations))
    print(json.dumps(objects if as_a_list else objects[0], indent=2))


def fields_of(explanation: Explanation) -> dict[str, object]:
    by_label = grouped(explanation.lines, lambda line: line[0].lower().replace(" ", "_"))
    texts = {label: [text for _, text in lines] for label, lines in by_label.items()}
    return {**explanation.fields, "explanation": texts, "command": explanation.command}


def print_text(explanations: list[Explanation]) -> None:
    for explanation in explanations:
        if explanation is not explanations[0]:
            print()
        print_one(explanation)


def print_one(explanation: Explanation) -> None:
    if explanation.plan is None:
        print(*screen.labelled(without_repeated_labels(explanation.lines), margin=11), sep="\n")
        if explanation.command:
            print(f"{label_for(explanation.command):11}{explanation.command}")  # on one line, to be copied
        return
    print(*screen.labelled(explanation.lines), "", sep="\n")
    if explanation.plan.decisions or explanation.plan.other_holds:
        plan_text.print_table(explanation.plan)
        print()
    print(f"{label_for(explanation.command or '')}  {explanation.command}")


def label_for(command: str) -> str:
    changes_a_job = command.startswith(("condor_qedit", "condor_release", "autorelease run"))
    return "To fix" if changes_a_job else "For more"


def without_repeated_labels(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each note keeps its label, since it is about something else than the one before."""
    shown, last = [], ""
    for label, text in lines:
        shown.append((label if label != last or label == "Note" else "", text))
        last = label
    return shown
