"""`watch`: passes until interrupted or done. A person at a terminal gets short lines in place of the log."""

import multiprocessing
import signal
import sys
import time

from autorelease.agent.notify import send_notices
from autorelease.agent.one_pass import Agent, PassResult
from autorelease.agent.watch import NEED_A_PERSON, Ending, Remaining
from autorelease.cli import screen
from autorelease.cli.logs import Log
from autorelease.cli.options import Setup
from autorelease.core import table_rows
from autorelease.core.decision import FAILURES, TRANSIENT, Decision
from autorelease.core.policy import Policy
from autorelease.errors import BadInput
from autorelease.plan_summary import Summary
from autorelease.policy_file import reload_policy
from autorelease.units import DAY, duration, plural

VERBS = {"raise": "raised", "lower": "lowered", "wait": "waits", "leave": "stays held"}


class TerminalView:
    """Tells someone at a terminal of each change, once."""

    def __init__(self, log: Log, until_done: bool) -> None:
        self.log, self.began = log, time.monotonic()
        self.until = "until its jobs are done" if until_done else "until Ctrl-C"
        self.welcomed = False
        self.said: set[object] = set()
        self.raises = 0
        self.given_up: list[str] = []

    def say(self, text: str, action: str = "", stamped: bool = True) -> None:
        stamp = time.strftime("%H:%M:%S  ") if stamped else ""
        lines = screen.wrapped(text, stamp, " " * len(stamp), screen.width(sys.stderr))
        if action:
            lines = lines.replace(VERBS[action], screen.coloured(VERBS[action], action, sys.stderr), 1)
        self.log.stderr.write(f"{lines}\n")

    def show(self, summary: Summary) -> None:
        if summary.title and not self.welcomed:
            self.say(f"Watching {self.until}. {summary.title}.", stamped=False)
            self.welcomed = True
        self.given_up = [decision.job.id for decision in summary.decisions if decision.needs_a_person]
        said_now = self.show_changes(summary.decisions)
        for text in (*summary.notes, *summary.problems):
            if text not in self.said:
                self.say(text)
            said_now.add(text)
        self.said = self.said | said_now if summary.problems else said_now  # a failed pass has not seen every job

    def show_changes(self, decisions: list[Decision]) -> set[object]:
        passing = TRANSIENT | FAILURES
        lasting = {(one.job.id, one.job.num_holds, one.why): one for one in decisions if one.reason not in passing}
        for row in table_rows.fold([decision for key, decision in lasting.items() if key not in self.said]):
            self.raises += len(row) if row[0].action == "raise" else 0
            self.say(line_for(row), row[0].action)
        return set(lasting)

    def sum_up(self, left: Remaining | None, setup: Setup) -> None:
        text = f"Watched for {duration(time.monotonic() - self.began)}, and made {plural(self.raises, 'raise')}."
        if stuck := sorted(left.stuck) if left else self.given_up:
            text += f" {plural(len(stuck), 'job')} {'needs' if len(stuck) == 1 else 'need'} a person:"
        elif left and not left.jobs:
            text += " The jobs have all left the queue."
        self.say(text, stamped=False)
        if stuck:  # on one line, to be copied
            self.log.stderr.write(f"  {setup.commands.autorelease('explain', stuck[0])}\n")


def line_for(row: list[Decision]) -> str:
    first = row[0]
    jobs = table_rows.ids(row) + (f" ({len(row):,} jobs)" if len(row) > 1 else "")
    change = ""
    if first.new_mb:
        before = table_rows.sizes(one.kill.limit_mb if one.kill else one.job.request_mb for one in row)
        change = f" from {before} to {table_rows.sizes(decision.new_mb for decision in row)}"
    return f"{jobs} {VERBS[first.action]}{change}: {table_rows.why(row)}"


class Watch:
    def __init__(self, agent: Agent, setup: Setup, log: Log, pause: float) -> None:
        self.agent, self.setup, self.log, self.pause = agent, setup, log, min(pause, DAY)
        self.policy: Policy = setup.load_policy()
        self.terminal = TerminalView(log, agent.until_done) if log.for_a_person else None
        self.complaint = ""  # about the policy file
        self.ending = Ending()

    def run(self) -> int:
        """Returns the exit status."""
        if self.terminal:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # only the child ever blocks in the bindings
        try:
            return self.loop()
        except KeyboardInterrupt:
            self.log.stderr.write("\n")
            return 128 + signal.SIGINT
        finally:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            if self.terminal and self.terminal.welcomed:
                self.terminal.sum_up(self.ending.left, self.setup)
            for notifying in multiprocessing.active_children():
                notifying.join()

    def loop(self) -> int:
        is_first = True
        while True:
            result = self.agent.make_pass(self.setup.with_values(self.policy), is_first)
            is_first = is_first and not result.summary.title
            self.tell(result)
            if result.cannot_write and self.agent.until_done:
                return NEED_A_PERSON
            if result.remaining and (status := self.ending.exit_status(result.remaining)) is not None:
                return status
            time.sleep(self.pause)
            self.reread_policy()

    def tell(self, result: PassResult) -> None:
        if self.terminal:
            self.terminal.show(result.summary)
        elif result.summary.problems:
            self.log.events.error("pass_failed", error=" ".join(result.summary.problems))
        if result.notices_due and not multiprocessing.active_children():  # beside the next pass
            multiprocessing.get_context("fork").Process(target=self.notify, args=[result]).start()

    def notify(self, result: PassResult) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        policy = self.setup.with_values(self.policy)
        for problem in send_notices(self.setup.name, self.setup.pool, policy, result.notices_due):
            self.complain("notify_failed", problem)

    def reread_policy(self) -> None:
        try:
            self.policy, self.complaint = reload_policy(self.policy), ""
        except BadInput as error:
            if str(error) != self.complaint:
                self.complain("policy_rejected", str(error), keeping="the last good policy")
            self.complaint = str(error)

    def complain(self, event: str, error: str, **more: str) -> None:
        if self.terminal:
            self.terminal.say(" ".join([error, *(f"{key.capitalize()} {value}." for key, value in more.items())]))
        else:
            self.log.events.error(event, error=error, **more)
