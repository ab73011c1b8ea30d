"""`watch`: passes until interrupted or done. A person at a terminal gets short lines in place of the log."""

import multiprocessing
import signal
import sys
import time
from collections import Counter

from autorelease.agent.watch import Remaining
from autorelease.cli import screen
from autorelease.cli.passes import Passes, PassResult
from autorelease.core import folding
from autorelease.core.decision import NEEDS_A_PERSON, TRANSIENT, Decision
from autorelease.core.policy import Policy
from autorelease.errors import BadInput
from autorelease.policy_file import reload_policy
from autorelease.units import DAY, duration, plural

ALL_DONE, NEED_A_PERSON = 0, 3
DAG_PATIENCE_SECONDS = 20  # DAGMan looks at its nodes every 5 s, and may then submit more
VERBS = {"raise": "raised", "lower": "lowered", "wait": "waits", "leave": "stays held"}


class TerminalView:
    """Tells someone at a terminal of each change, once."""

    def __init__(self, passes: Passes) -> None:
        self.passes, self.began = passes, time.monotonic()
        self.welcomed = False
        self.said: set[object] = set()
        self.changes = Counter[str]()
        self.stopped: list[str] = []

    def say(self, text: str, action: str = "", stamped: bool = True) -> None:
        stamp = time.strftime("%H:%M:%S  ") if stamped else ""
        lines = screen.wrapped(text, stamp, " " * len(stamp), screen.width(sys.stderr))
        verb = VERBS.get(action)
        self.passes.log.stderr.write(
            (lines.replace(verb, screen.coloured(verb, action, sys.stderr), 1) if verb else lines) + "\n"
        )

    def show(self, told: PassResult) -> None:
        if told.title and not self.welcomed:
            until = "until its jobs are done" if self.passes.count_remaining else "until Ctrl-C"
            self.say(f"Watching {until}. {told.title}.", stamped=False)
            self.welcomed = True
        self.stopped = [decision.job.id for decision in told.decisions if decision.reason in NEEDS_A_PERSON]
        lasting = {
            (one.job.id, one.job.num_holds, one.reason): one for one in told.decisions if one.reason not in TRANSIENT
        }
        for row in folding.fold([decision for key, decision in lasting.items() if key not in self.said]):
            self.changes[row[0].action] += len(row)
            self.say(line_for(row), row[0].action)
        texts = [*told.notes, *told.problems]
        for text in texts:
            if text not in self.said:
                self.say(text)
        self.said = {*texts, *lasting, *(self.said if told.problems else ())}

    def sum_up(self, left: Remaining | None) -> None:
        raises = plural(self.changes["raise"], "raise")
        text = f"Watched for {duration(time.monotonic() - self.began)}, and made {raises}."
        if stuck := sorted(left.stuck) if left else self.stopped:
            text += f" {plural(len(stuck), 'job')} {'needs' if len(stuck) == 1 else 'need'} a person:"
        elif left and not left.jobs:
            text += " The jobs have all left the queue."
        self.say(text, stamped=False)
        if stuck:  # on one line, to be copied
            self.passes.log.stderr.write(f"  {self.passes.setup.commands.autorelease('explain', stuck[0])}\n")


def line_for(row: list[Decision]) -> str:
    first = row[0]
    jobs = folding.ids(row) + (f" ({len(row):,} jobs)" if len(row) > 1 else "")
    change = ""
    if first.new_mb:
        before = folding.sizes(one.kill.limit_mb if one.kill else one.job.request_mb for one in row)
        change = f" from {before} to {folding.sizes(decision.new_mb for decision in row)}"
    return f"{jobs} {VERBS[first.action]}{change}: {folding.why(row)}"


class Watch:
    def __init__(self, passes: Passes, policy: Policy, pause: float) -> None:
        self.passes, self.policy, self.pause = passes, policy, min(pause, DAY)
        self.person = TerminalView(passes) if passes.for_a_person else None
        self.complaint = ""  # about the policy file
        self.left: Remaining | None = None
        self.left_since = 0.0

    def run(self) -> int:
        """The exit status, with --until-done."""
        try:
            return self.loop() if self.person is None else self.loop_for(self.person)
        finally:
            for notifying in multiprocessing.active_children():
                notifying.join()

    def loop_for(self, person: TerminalView) -> int:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # only the child ever blocks in the bindings
        try:
            return self.loop()
        except KeyboardInterrupt:
            self.passes.log.stderr.write("\n")
            return 128 + signal.SIGINT
        finally:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            if person.welcomed:
                person.sum_up(self.left)

    def loop(self) -> int:
        is_first = True
        while True:
            told = self.passes.make_one(self.passes.setup.with_values(self.policy), is_first)
            is_first = is_first and not told.title
            if self.person:
                self.person.show(told)
            elif told.problems:
                self.passes.log.events.error("pass_failed", error=" ".join(told.problems))
            if self.policy.notify and told.given_up:  # beside the next pass
                multiprocessing.get_context("fork").Process(target=self.notify, args=[told]).start()
            if told.cannot_write and self.passes.count_remaining:
                return NEED_A_PERSON
            if told.remaining and (status := self.verdict(told.remaining)) is not None:
                return status
            time.sleep(self.pause)
            self.reread_policy()

    def notify(self, told: PassResult) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for problem in self.passes.notify(self.policy, told):
            self.complain("notify_failed", problem)

    def verdict(self, left: Remaining) -> int | None:
        """Jobs count as stuck once two passes in a row have found them so."""
        is_unchanged = left == self.left
        if not is_unchanged:
            self.left, self.left_since = left, time.monotonic()
        if not left.jobs:
            return ALL_DONE
        dags_had_time = not left.dags or time.monotonic() - self.left_since >= DAG_PATIENCE_SECONDS
        return NEED_A_PERSON if left.all_stuck and is_unchanged and dags_had_time else None

    def reread_policy(self) -> None:
        try:
            self.policy, self.complaint = reload_policy(self.policy), ""
        except BadInput as error:
            if str(error) != self.complaint:
                self.complain("policy_rejected", str(error), keeping="the last good policy")
            self.complaint = str(error)

    def complain(self, event: str, error: str, **more: str) -> None:
        if self.person:
            self.person.say(" ".join([error, *(f"{key.capitalize()} {value}." for key, value in more.items())]))
        else:
            self.passes.log.events.error(event, error=error, **more)
