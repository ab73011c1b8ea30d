"""A pass as `run` and `watch` make it: in a child process with a deadline, and told to the log, stdout and metrics."""

import time
from dataclasses import dataclass, field

from autorelease import survey
from autorelease.agent.one_pass import Budget, run_pass
from autorelease.agent.watch import Remaining, remaining
from autorelease.cli import plan_text
from autorelease.cli.logs import Log
from autorelease.cli.options import Setup
from autorelease.commands import preview
from autorelease.condor.live.schedd import Schedd
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Selection, refuse_others, refuse_unknown, resolve
from autorelease.core.decision import Decision, Reason
from autorelease.core.folding import exact_ids
from autorelease.core.holds import host_of
from autorelease.core.policy import Policy
from autorelease.deadline import Timesheet, run_with_deadline
from autorelease.errors import DEBUG, Bug, CannotWrite, CondorError, TimedOut
from autorelease.units import duration, plural


@dataclass
class PassResult:
    """What the child sends back."""

    schedd: str = ""
    title: str = ""
    problems: list[str] = field(default_factory=list)
    given_up: list[Decision] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)  # only for a person who is watching
    notes: list[str] = field(default_factory=list)
    remaining: Remaining | None = None
    cannot_write: bool = False  # the schedd lets this user do no part of a pass


@dataclass(frozen=True)
class Passes:
    setup: Setup
    selection: Selection
    log: Log
    timeout: float
    metrics_file: str | None
    as_json: bool = False
    for_a_person: bool = False  # who is told by the parent, in place of the log
    count_remaining: bool = False

    def make_one(self, policy: Policy, is_first: bool = True) -> PassResult:
        """Raises BadInput if no later pass could do better."""
        sheet = Timesheet()
        try:
            return run_with_deadline(self.timeout, lambda: self.in_the_child(policy, sheet, is_first))
        except TimedOut:
            sheet.catch_up()
            timed_out = f"Timed out after {duration(self.timeout)}, {sheet.activity}."
            return PassResult(problems=[f"{timed_out} The time went: {sheet.account()}. What was written stays done."])
        except (CondorError, Bug) as error:
            if DEBUG.get():
                raise
            return PassResult(problems=[str(error)], cannot_write=isinstance(error, CannotWrite))

    def in_the_child(self, policy: Policy, sheet: Timesheet, is_first: bool) -> PassResult:
        schedd = Schedd(self.setup.name, self.setup.pool, sheet.doing)
        if schedd.access.obstacle:
            raise CannotWrite(schedd.access.obstacle)
        scope, reader = resolve(self.selection, schedd), Reader(schedd, policy, survey.ATTRIBUTES)
        refuse_others(scope)
        if is_first and self.count_remaining:
            refuse_unknown(scope, schedd)
        tell = (lambda batch: None) if self.for_a_person else self.log.outcomes
        done = run_pass(schedd, reader, scope, Budget(sheet.began, self.timeout), self.log.progress, tell)
        seconds = round(time.monotonic() - sheet.began, 3)

        told = PassResult(schedd.name, plan_text.heading(schedd, policy, scope), done.problems + done.side_problems)
        told.given_up = [decision for decision in done.decisions if decision.gives_up]
        told.notes = preview.about_selection(schedd, scope) if is_first else []  # later, its jobs have simply ended
        told.notes += [*self.shortage(done, sheet), *preview.about_unseen_slots(done.decisions)]
        if self.metrics_file and not done.problems:
            from autorelease.agent.metrics import write_metrics

            told.problems += write_metrics(self.metrics_file, done.decisions, seconds)
        summary = plan_text.summary(reader, scope, done)
        if self.for_a_person:
            told.decisions = done.decisions
        elif not done.cut_short_by:
            self.log_pass(done, {**summary, "notes": told.notes or None, "seconds": seconds})
        told.problems += filter(None, [self.log.stderr.failure])
        if self.as_json:
            told.problems += print_json(done, summary, [*preview.about_plan(done), *told.notes], told.problems)
        if self.count_remaining and not done.cut_short_by:
            try:
                told.remaining = remaining(reader, scope, done.decisions)
            except CondorError as error:  # the news of what was done must still get out
                told.problems.append(str(error))
        return told

    def shortage(self, done: survey.Survey, sheet: Timesheet) -> list[str]:
        waiting = done.unread + sum(1 for decision in done.decisions if decision.reason == Reason.OUT_OF_TIME)
        if not waiting:
            return []
        return [
            f"The pass ran out of time, and left {plural(waiting, 'job')} for the next. "
            f"Of its {duration(self.timeout)}, the time went: {sheet.account()}."
        ]

    def log_pass(self, done: survey.Survey, summary: dict[str, object]) -> None:
        events = self.log.events
        if done.suspects:  # the summary names them at every pass
            for host in done.suspects.keys() & {host_of(one.job) for one in done.decisions if one.new_mb}:
                events.warning("host_out_of_memory", host=host, advice=done.suspects[host])
        if unreadable := [decision.job for decision in done.decisions if decision.reason == Reason.UNREADABLE]:
            events.warning("jobs_unreadable", count=len(unreadable), jobs=exact_ids(unreadable))
        events.info("pass_done", **summary)

    def notify(self, policy: Policy, told: PassResult) -> list[str]:
        """What went wrong, if anything."""
        if not (policy.notify and told.given_up):
            return []
        from autorelease.agent.notify import notify

        return notify(policy.notify, told.schedd, told.given_up, self.setup.commands._replace(policy_options=()))


def print_json(done: survey.Survey, summary: dict[str, object], notes: list[str], problems: list[str]) -> list[str]:
    try:
        plan_text.print_json(done.decisions, summary, notes, problems)
    except OSError as error:
        return [f"The pass is done, but its JSON could not be written to standard output: {error.strerror}."]
    return []
