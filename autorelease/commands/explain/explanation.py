"""What `explain` has to say, before it is laid out."""

from dataclasses import dataclass, field

from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED, RUNNING
from autorelease.core.suggest import CommandBuilder
from autorelease.plan_summary import Summary

STATES = {IDLE: "idle", RUNNING: "running", REMOVED: "removed", COMPLETED: "completed", HELD: "held"}


@dataclass
class Explanation:
    commands: CommandBuilder
    now: int
    lines: list[tuple[str, str]] = field(default_factory=list)  # each is a label and its text
    command: str | None = None  # what to type
    fields: dict[str, object] = field(default_factory=dict)  # for JSON
    plan: Summary | None = None  # for a cluster or a DAG
    problems: list[str] = field(default_factory=list)

    def add(self, label: str, *texts: str) -> None:
        self.lines += [(label, text) for text in texts]

    def conclude(self, text: str, command: str | None = None) -> None:
        self.add("Next", text)
        self.command = command
