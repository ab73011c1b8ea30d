"""One pass of the agent: survey the queue, and apply the plan while there is time."""

import time
from collections.abc import Callable
from dataclasses import replace

from autorelease.agent.apply import apply
from autorelease.condor.live.schedd import Schedd
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Scope
from autorelease.core.decision import Decision, Reason
from autorelease.errors import CondorError
from autorelease.survey import Survey, survey
from autorelease.units import plural

SECONDS_TO_TELL_OF_A_JOB = 2e-5  # in the summary, JSON and metrics

PassProgress = Callable[[str, int, int], None]  # what is being done, to how many jobs so far, of how many


class Budget:
    """A pass stops writing early enough to finish its batch and tell what it did, before it is killed."""

    def __init__(self, began: float, timeout: float) -> None:
        self.killed_at, self.reserve = began + timeout, timeout / 5
        self.last_asked, self.longest_step = 0.0, 0.0

    def has_time(self, jobs: int) -> bool:
        """The first write is always allowed, or a short timeout would let nothing be done."""
        now, is_first = time.monotonic(), not self.last_asked
        self.longest_step = 0 if is_first else max(self.longest_step, now - self.last_asked)
        self.last_asked = now
        needed = max(self.reserve, 2 * self.longest_step) + jobs * SECONDS_TO_TELL_OF_A_JOB
        return is_first or now + needed < self.killed_at


def run_pass(
    schedd: Schedd,
    reader: Reader,
    scope: Scope,
    budget: Budget,
    progress: PassProgress,
    tell: Callable[[list[Decision]], None],
) -> Survey:
    """The plan as it turned out. `tell` hears of each batch as soon as it is written."""
    planned = survey(
        reader, scope, lambda done, total: progress("Reading", done, total), budget.killed_at - budget.reserve
    )
    to_write = sum(1 for decision in planned.decisions if decision.change)
    outcomes: dict[tuple[int, int], Decision] = {}
    failure: CondorError | None = None
    try:
        for batch in apply(schedd, planned.decisions, lambda: budget.has_time(len(planned.decisions))):
            outcomes.update((id_of(decision), decision) for decision in batch)
            tell(batch)
            progress("Writing", len(outcomes), to_write)
    except CondorError as error:  # what was done before it must still be told
        failure = error
    decisions = [outcomes.get(id_of(decision)) or not_written(decision) for decision in planned.decisions]
    problems = planned.problems + ([str(failure)] if failure else refusals(schedd, decisions))
    return replace(planned, decisions=decisions, problems=problems, cut_short_by=failure)


def id_of(decision: Decision) -> tuple[int, int]:
    return decision.job.cluster, decision.job.proc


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
