"""What a person at a terminal is told of passes, in place of the log."""

import sys
import time

from autorelease.agent.watch import Remaining
from autorelease.cli import screen
from autorelease.cli.logs import Log
from autorelease.cli.options import Setup
from autorelease.core import table_rows
from autorelease.core.decision import FAILURES, TRANSIENT, Decision
from autorelease.core.job import HELD
from autorelease.plan_summary import Summary
from autorelease.units import duration, plural, printable

VERBS = {"raise": "raised", "lower": "lowered", "wait": "waits", "leave": "stays held"}


class TerminalView:
    """Tells someone at a terminal of each change, once."""

    def __init__(self, log: Log, schedd: str | None, until_done: bool = False) -> None:
        """`schedd` is given if it is one of several."""
        self.log, self.began = log, time.monotonic()
        self.prefix = f"{printable(schedd)}: " if schedd else ""
        self.until = "until the jobs are done" if until_done else "until Ctrl-C"
        self.welcomed = False
        self.said: set[object] = set()
        self.passing = TRANSIENT | FAILURES  # reasons that are not worth a line
        self.raises = 0
        self.given_up: list[str] = []

    def say(self, text: str, action: str = "", stamped: bool = True) -> None:
        stamp = time.strftime("%H:%M:%S  ") if stamped else ""
        lines = screen.wrapped(self.prefix + text, stamp, " " * len(stamp), screen.width(sys.stderr))
        if action:
            lines = lines.replace(VERBS[action], screen.coloured(VERBS[action], action, sys.stderr), 1)
        self.log.stderr.write(f"{lines}\n")

    def show(self, summary: Summary) -> None:
        if summary.title and not self.welcomed:
            self.say(f"Watching {self.until}. {summary.title}.", stamped=False)
            self.welcomed = True
        self.show_news(summary)

    def show_one_pass(self, summary: Summary, setup: Setup) -> None:
        """Jobs that wait for a later pass are told of too, since there may be none."""
        self.passing = frozenset()
        self.show_news(summary)
        if summary.title:
            self.conclude(f"{summary.title}. Made {plural(self.raises, 'raise')}.", self.given_up, setup)

    def show_news(self, summary: Summary) -> None:
        self.given_up = [decision.job.id for decision in summary.decisions if decision.needs_a_person]
        said_now = self.show_changes(summary.decisions)
        for text in (*summary.notes, *summary.problems):
            if text not in self.said:
                self.say(text)
            said_now.add(text)
        self.said = self.said | said_now if summary.problems else said_now  # a failed pass has not seen every job

    def show_changes(self, decisions: list[Decision]) -> set[object]:
        lasting = {(one.job.id, one.job.num_holds, one.why): one for one in decisions if one.reason not in self.passing}
        for row in table_rows.fold([decision for key, decision in lasting.items() if key not in self.said]):
            self.raises += len(row) if row[0].action == "raise" else 0
            self.say(line_for(row), row[0].action)
        return set(lasting)

    def sum_up(self, left: Remaining | None, setup: Setup) -> None:
        text = f"Watched for {duration(time.monotonic() - self.began)}, and made {plural(self.raises, 'raise')}."
        if left and not left.jobs:
            text += " The jobs have all left the queue."
        self.conclude(text, sorted(left.stuck) if left else self.given_up, setup)

    def conclude(self, text: str, stuck: list[str], setup: Setup) -> None:
        if stuck:
            text += f" {plural(len(stuck), 'job')} {'needs' if len(stuck) == 1 else 'need'} a person:"
        self.say(text, stamped=False)
        if stuck:  # on one line, to be copied
            self.log.stderr.write(f"  {setup.commands.autorelease('explain', stuck[0])}\n")


def line_for(row: list[Decision]) -> str:
    first = row[0]
    jobs = table_rows.ids(row) + (f" ({len(row):,} jobs)" if len(row) > 1 else "")
    change, verb = "", "stays as it is" if first.action == "leave" and first.job.status != HELD else VERBS[first.action]
    if first.new_mb:
        before = table_rows.sizes(one.kill.limit_mb if one.kill else one.job.request_mb for one in row)
        change = f" from {before} to {table_rows.sizes(decision.new_mb for decision in row)}"
    return f"{jobs} {verb}{change}: {table_rows.why(row)}"
