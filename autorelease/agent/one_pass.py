"""One pass of the agent: in a child process with a deadline, survey the queue and apply the plan."""

import time
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from autorelease.agent.apply import apply
from autorelease.agent.metrics import Samples, samples_of, write_metrics
from autorelease.agent.time_budget import Budget
from autorelease.agent.watch import Remaining, find_remaining
from autorelease.condor.live.schedd import Schedd
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Scope, Selection, refuse_others, refuse_unknown, resolve
from autorelease.core import notices
from autorelease.core.decision import Decision, Reason
from autorelease.core.job import Job
from autorelease.core.policy import Policy
from autorelease.deadline import Timesheet, Worker
from autorelease.errors import Bug, CannotWrite, CondorError, TimedOut
from autorelease.plan_summary import Summary, about_plan, about_selection, about_unseen_slots, summarize
from autorelease.survey import Plan, Survey
from autorelease.units import duration, plural


class Observer(Protocol):
    """Hears of a pass while it is under way, in the pass's own process."""

    def progress(self, doing: str, done: int, total: int) -> None: ...

    def batch_written(self, batch: list[Decision]) -> None: ...

    def pass_done(self, plan: Plan, summary: Summary, seconds: float) -> list[str]:
        """Returns what went wrong in telling of the pass."""


@dataclass
class PassResult:
    summary: Summary
    notices_due: list[Job] = field(default_factory=list)
    samples: Samples = field(default_factory=dict)
    remaining: Remaining | None = None
    cannot_write: bool = False  # the schedd lets this user do no part of a pass


class Pass:
    """One that is under way."""

    def __init__(self, agent: "Agent", policy: Policy, is_first: bool = True) -> None:
        self.agent, self.sheet = agent, Timesheet()
        self.worker = Worker(agent.timeout, lambda: agent.in_the_child(policy, self.sheet, is_first))

    def result(self) -> PassResult:
        """Raises BadInput if no later pass could do better. Any other failure is among the result's problems."""
        try:
            result = self.worker.result()
        except TimedOut:
            self.sheet.catch_up()
            timed_out = f"Timed out after {duration(self.agent.timeout)}, {self.sheet.activity}."
            problem = f"{timed_out} The time went: {self.sheet.account()}. What was written stays done."
            return PassResult(Summary(problems=[problem]))
        except (CondorError, Bug) as error:
            return PassResult(Summary(problems=[str(error)]), cannot_write=isinstance(error, CannotWrite))
        if self.agent.metrics_file:  # here, since the passes of several schedds share the file
            result.summary.problems += write_metrics(self.agent.metrics_file, result.samples)
        return result


@dataclass(frozen=True)
class Agent:
    name: str | None
    pool: str | None
    selection: Selection
    observer: Observer
    timeout: float
    metrics_file: str | None = None
    returns_decisions: bool = False  # there may be 100,000, which take a while to send back
    until_done: bool = False

    def in_the_child(self, policy: Policy, sheet: Timesheet, is_first: bool) -> PassResult:
        budget, schedd = Budget(self.timeout), Schedd(self.name, self.pool, sheet.doing)
        reader, scope = Reader(schedd, policy), self.scope_in(schedd, is_first)
        plan = self.survey_and_write(schedd, reader, scope, budget)

        summary, seconds = summarize(schedd, policy, scope, plan), round(time.monotonic() - sheet.began, 3)
        summary.notes = about_selection(schedd, scope) if is_first else []  # later, its jobs have simply ended
        summary.notes += self.about_time(plan, sheet) + about_unseen_slots(plan) + schedd.caveats
        summary.problems += self.observer.pass_done(plan, summary, seconds)
        summary.notes[:0] = about_plan(plan)  # the log has events of its own for these
        result = PassResult(summary)
        if self.metrics_file:
            result.samples = samples_of(schedd.name, plan, policy, seconds)
        if policy.notify and not plan.cut_short_by:
            due = notices.due_now(plan.decisions, schedd.access.is_superuser, time.time())
            result.notices_due = [decision.job for decision in due]
        self.add_remaining(result, reader, scope, plan)
        if not self.returns_decisions:
            summary.decisions = []
        return result

    def survey_and_write(self, schedd: Schedd, reader: Reader, scope: Scope, budget: Budget) -> Plan:
        reader.may_ask_other_pools = False
        reading = partial(self.observer.progress, "Reading")
        survey = Survey(reader, scope, reading, until=budget.killed_at - budget.reserve, takes_samples=True)
        survey.may_count = not (self.returns_decisions or self.until_done)
        plan = survey.make_plan()
        plan.decisions = self.carry_out(schedd, plan, plan.decisions, budget)
        # Only now are other pools asked, so that a silent one has kept nobody else waiting.
        if not plan.cut_short_by and (later := survey.decide_with_other_pools()):
            plan.update(self.carry_out(schedd, plan, later, budget))
        if plan.cut_short_by:
            plan.problems.append(str(plan.cut_short_by))
        elif refused := refusals(schedd, plan.decisions):
            # A pass is good though some jobs are refused, unless every write of this user's may be.
            problems = plan.side_problems if schedd.may_surely_write() else plan.problems
            problems += refused
        return plan

    def scope_in(self, schedd: Schedd, is_first: bool) -> Scope:
        scope = scope_for_writing(schedd, self.selection)
        if is_first and self.until_done:
            refuse_unknown(scope, schedd)
        return scope

    def carry_out(self, schedd: Schedd, plan: Plan, decisions: list[Decision], budget: Budget) -> list[Decision]:
        """Write these decisions while there is time, and return them as they turned out."""
        to_write = sum(1 for decision in decisions if decision.change)
        outcomes: dict[str, Decision] = {}
        self.observer.progress("Writing", 0, to_write)
        try:
            for batch in apply(schedd, decisions, lambda: budget.has_time(len(plan.decisions))):
                outcomes.update((decision.job.id, decision) for decision in batch)
                self.observer.batch_written(batch)
                self.observer.progress("Writing", len(outcomes), to_write)
        except CondorError as error:  # what was done before it must still be told
            plan.cut_short_by = error
        return [outcomes.get(decision.job.id) or not_written(decision) for decision in decisions]

    def about_time(self, plan: Plan, sheet: Timesheet) -> list[str]:
        waiting = plan.unread + sum(1 for decision in plan.decisions if decision.reason == Reason.OUT_OF_TIME)
        if not waiting:
            return []
        return [
            f"The pass ran out of time, and left {plural(waiting, 'job')} for the next. "
            f"Of its {duration(self.timeout)}, the time went: {sheet.account()}."
        ]

    def add_remaining(self, result: PassResult, reader: Reader, scope: Scope, plan: Plan) -> None:
        try:
            if self.until_done and not plan.cut_short_by:
                result.remaining = find_remaining(reader, scope, plan.decisions)
        except CondorError as error:  # the news of what was done must still get out
            result.summary.problems.append(str(error))


def scope_for_writing(schedd: Schedd, selection: Selection) -> Scope:
    if schedd.access.obstacle:
        raise CannotWrite(schedd.access.obstacle)
    scope = resolve(selection, schedd)
    refuse_others(scope)
    return scope


def not_written(decision: Decision) -> Decision:
    if decision.change is None:
        return decision
    return decision.unwritten(Reason.REFUSED, "the schedd could not be written to")


def refusals(schedd: Schedd, decisions: list[Decision]) -> list[str]:
    refused = [decision for decision in decisions if decision.reason == Reason.REFUSED]
    if not refused:
        return []
    return [
        f"{plural(len(refused), 'job')} on {schedd.name} could not be changed, starting with {refused[0].job.id}: "
        f"{refused[0].why}. Check its PROTECTED_JOB_ATTRS and IMMUTABLE_JOB_ATTRS. To change other owners' jobs, a "
        "user must be in QUEUE_SUPER_USERS, and must have submitted a job at some time."
    ]
