"""`watch`: passes until interrupted or done. Each schedd keeps its own pace, so a frozen one delays no other."""

import multiprocessing
import signal
import time
from dataclasses import dataclass, field, replace
from multiprocessing.process import BaseProcess

from autorelease.agent.notify import send_notices
from autorelease.agent.one_pass import Agent, Pass, PassResult
from autorelease.agent.watch import NEED_A_PERSON, Ending
from autorelease.cli.each_schedd import log_for, result_of
from autorelease.cli.logs import Log
from autorelease.cli.options import Setup
from autorelease.cli.terminal_view import TerminalView
from autorelease.core.job import Job
from autorelease.core.policy import Policy
from autorelease.deadline import wait_for_any
from autorelease.errors import BadInput
from autorelease.policy_file import reload_policy
from autorelease.units import DAY

FAILED = 1


@dataclass
class Watched:
    """One schedd."""

    setup: Setup
    agent: Agent
    log: Log
    terminal: TerminalView | None
    ending: Ending = field(default_factory=Ending)
    under_way: Pass | None = None
    next_at: float = 0  # when its next pass starts, or the present one must end
    has_had_a_pass: bool = False
    is_failing: bool = False
    status: int | None = None  # once there is nothing more to wait for
    notifier: BaseProcess | None = None

    @property
    def is_worth_waiting_for(self) -> bool:
        return self.status is None and (self.has_had_a_pass or not self.is_failing)

    def take(self, result: PassResult, policy: Policy) -> None:
        self.has_had_a_pass |= bool(result.summary.title)
        self.is_failing = not result.summary.title
        if self.terminal:
            self.terminal.show(result.summary)
        elif result.summary.problems:
            self.log.events.error("pass_failed", error=" ".join(result.summary.problems))
        if result.notices_due and not (self.notifier and self.notifier.is_alive()):  # beside the next pass
            forking = multiprocessing.get_context("fork")
            self.notifier = forking.Process(target=self.notify, args=[policy, result.notices_due])
            self.notifier.start()
        if result.cannot_write and self.agent.until_done:
            self.status = NEED_A_PERSON
        elif result.remaining:
            self.status = self.ending.exit_status(result.remaining)

    def notify(self, policy: Policy, jobs: list[Job]) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for problem in send_notices(self.setup.name, self.setup.pool, policy, jobs):
            self.complain("notify_failed", problem)

    def complain(self, event: str, error: str, **more: str) -> None:
        if self.terminal:
            self.terminal.say(" ".join([error, *(f"{key.capitalize()} {value}." for key, value in more.items())]))
        else:
            self.log.events.error(event, error=error, **more)


class Watch:
    def __init__(self, agent: Agent, setup: Setup, log: Log, pause: float) -> None:
        self.setup, self.log, self.pause = setup, log, min(pause, DAY)
        self.policy: Policy = setup.load_policy()
        self.complaint = ""  # about the policy file
        self.schedds = []
        for one in setup.for_each_schedd():
            its_log = log_for(one, setup, log)
            view = TerminalView(log, one.name if setup.has_several else None, agent.until_done)
            its_agent = replace(agent, name=one.name, observer=its_log)
            self.schedds.append(Watched(one, its_agent, its_log, view if log.for_a_person else None))

    def run(self) -> int:
        """Returns the exit status."""
        if self.log.for_a_person:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # only a child ever blocks in the bindings
        try:
            return self.loop()
        except KeyboardInterrupt:
            self.log.stderr.write("\n")
            return 128 + signal.SIGINT
        finally:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            for one in self.schedds:
                if one.terminal and one.terminal.welcomed:
                    one.terminal.sum_up(one.ending.left, one.setup)
                if one.notifier:
                    one.notifier.join()

    def loop(self) -> int:
        while (status := self.exit_status()) is None:
            going = [one for one in self.schedds if one.status is None]
            workers = [one.under_way.worker for one in going if one.under_way]
            wait_for_any(workers, until=min(one.next_at for one in going))
            for one in going:
                self.move_on(one)
        return status

    def move_on(self, one: Watched) -> None:
        if one.under_way and one.under_way.worker.is_over():
            one.take(result_of(one.under_way, self.setup), self.policy)
            one.under_way, one.next_at = None, time.monotonic() + self.pause
        elif not one.under_way and time.monotonic() >= one.next_at:
            if one.next_at:
                self.reread_policy()
            may_be_a_typo = not (one.has_had_a_pass or self.setup.has_several)  # an owner need not be on every schedd
            one.under_way = Pass(one.agent, self.setup.with_values(self.policy), is_first=may_be_a_typo)
            one.next_at = one.under_way.worker.ends_at

    def exit_status(self) -> int | None:
        """None to go on. A schedd that has never answered is waited for only until all the others are done."""
        statuses = [one.status for one in self.schedds if one.status is not None]
        if not statuses or any(one.is_worth_waiting_for for one in self.schedds):
            return None
        if self.setup.has_several and any(one.is_failing for one in self.schedds):
            return FAILED
        return max(statuses)

    def reread_policy(self) -> None:
        try:
            self.policy, self.complaint = reload_policy(self.policy), ""
        except BadInput as error:
            if str(error) != self.complaint:
                self.schedds[0].complain("policy_rejected", str(error), keeping="the last good policy")
            self.complaint = str(error)
