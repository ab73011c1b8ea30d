"""What `check` found, as text or JSON."""

import dataclasses
import json

from autorelease.cli import screen
from autorelease.commands.check import Findings
from autorelease.units import plural


def print_json(each: list[Findings], has_several: bool, problems: list[str]) -> None:
    objects = []
    for findings in each:
        lists = dataclasses.asdict(findings)
        objects.append({"ok": not findings.problems, **lists.pop("topics"), **lists})
    whole = {"ok": not problems, "problems": problems, "schedds": objects} if has_several else objects[0]
    print(json.dumps(whole, indent=2))


def print_text(each: list[Findings]) -> None:
    print("\n\n".join("\n".join(screen.labelled(lines_of(findings))) for findings in each))


def lines_of(findings: Findings) -> list[tuple[str, str]]:
    lines = [(topic.capitalize(), text) for topic, text in findings.topics.items()]
    for taken in findings.rules:
        left_alone = "" if taken.enabled else ", left alone"
        lines.append(("Rule", f"{taken.rule or 'matched by no rule'}: {plural(taken.jobs, 'queued job')}{left_alone}"))
    lines += [("Sizes", ladder.in_words()) for ladder in findings.ladders]
    return lines + [("Warning", warning) for warning in findings.warnings]
