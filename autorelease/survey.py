"""The reading half of a pass: the queue in, a plan out. dry-run prints it, explain quotes it, and run applies it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

from autorelease.condor import classads
from autorelease.condor.ad_probe import AdProbe
from autorelease.condor.constraints import IS_HELD, IS_IDLE, all_of, any_of, maybe_killed, still_as_raised, was_given_up
from autorelease.condor.queue import PAGE
from autorelease.condor.reader import Progress, Reader
from autorelease.condor.selection import Scope
from autorelease.core.decision import Decision
from autorelease.core.holds import suspect_hosts
from autorelease.core.job import HELD, IDLE, SlotEvidence
from autorelease.core.plan import decide, within_max_releases
from autorelease.core.probe import Context
from autorelease.core.resource import Resource
from autorelease.errors import CondorError
from autorelease.siblings.fetch import Estimates, fetch_estimates
from autorelease.units import DAY

T = TypeVar("T")


@dataclass
class Plan:
    decisions: list[Decision] = field(default_factory=list)  # in the order of their jobs' ids
    other_holds: int = 0
    other_hold_labels: list[str] = field(default_factory=list)  # one for each, if they were asked for
    unread: int = 0  # jobs that there was no time to read
    suspects: dict[str, str] = field(default_factory=dict)  # hosts that seem out of memory, and why
    problems: list[str] = field(default_factory=list)  # what could not be read, so that some jobs must wait
    cut_short_by: CondorError | None = None  # why the schedd stopped taking writes
    side_problems: list[str] = field(default_factory=list)  # what failed, and keeps no job waiting


@dataclass
class Survey:
    """One reading of the selected jobs. It fetches only those about which there may be something to decide."""

    reader: Reader
    scope: Scope
    progress: Progress = lambda _done, _total: None
    until: float = math.inf  # when the whole pass must be over, by time.monotonic(). Half is kept for writing.
    label_other_hold: Callable[[AdProbe], str] | None = None  # if so, every held job is read
    estimates: Estimates = field(default_factory=Estimates)
    plan: Plan = field(default_factory=Plan)

    def make_plan(self) -> Plan:
        queue, policy, plan = self.reader.queue, self.reader.policy, self.plan
        raised_and_idle = all_of(any_of(*map(still_as_raised, policy.resources)), IS_IDLE)
        counts = queue.count(all_of(any_of(IS_HELD, raised_and_idle), self.scope.constraint))  # all a quiet pass asks
        if policy.learns:
            self.estimates = fetch_estimates(queue, policy, self.scope.user, (self.until - time.monotonic()) / 5)
            plan.side_problems += filter(None, [self.estimates.problem])

        held = self.decide_about(all_of(IS_HELD, "" if self.label_other_hold else maybe_killed(policy)), counts[HELD])
        plan.other_holds = max(0, counts[HELD] - len(held) - plan.unread)
        plan.suspects = suspect_hosts(decision.job for decision in held)

        candidates = self.estimates.idle_candidates(policy)
        if counts[IDLE]:
            candidates += filter(None, map(self.maybe_unmatchable, policy.resources))
        idle = self.decide_about(all_of(IS_IDLE, any_of(*candidates))) if candidates else []
        plan.decisions = sorted(held + idle, key=lambda decision: (decision.job.cluster, decision.job.proc))
        plan.problems = self.reader.problems
        return plan

    def decide_about(self, which: str, at_most: int | None = None) -> list[Decision]:
        """`at_most` is a bound on the number of these jobs, which spares counting them if it is small."""
        reader, constraint = self.reader, all_of(which, self.scope.constraint)
        if at_most is None or at_most > PAGE:
            at_most = reader.queue.count(constraint).total()
        examined = reader.examine(constraint, at_most, self.decide_one, self.progress, self.until)
        self.plan.unread += examined.unread
        self.plan.other_hold_labels += [result for result in examined.results if isinstance(result, str)]
        decisions = [result for result in examined.results if isinstance(result, Decision)]
        decisions += [Decision(job, reader.policy.default, None, *skip[:2]) for job, skip in examined.skipped]
        return within_max_releases(decisions, reader.policy.max_releases)

    def decide_one(self, probe: AdProbe) -> Decision | str | None:
        """This runs in the sandbox."""
        policy = self.reader.policy
        views = probe.views(policy.resources)
        job = views[0][0]
        decision = decide(views, Context(policy, probe.pool.site, self.reader.queue.now, self.estimates.of(job)))
        if decision is None:
            return self.label_other_hold(probe) if self.label_other_hold and job.status == HELD else None
        notify_user = classads.string(probe.ad, "NotifyUser") if decision.gives_up else ""
        kill, why, sizing, change = shared((decision.kill, decision.why, decision.sizing, decision.change))
        return decision._replace(kill=kill, why=why, sizing=sizing, change=change, notify_user=notify_user)

    def maybe_unmatchable(self, resource: Resource) -> str | None:
        """A constraint for our raises that deserve another look. The rest are not read again at every pass."""
        reader, record = self.reader, resource.record
        if not reader.policy.checks_slots or (largest := reader.slots.largest(resource.in_slot)) is None:
            return None
        doubts = any_of(
            f"{resource.request} > {largest}",
            f'{record}.Basis =?= "{SlotEvidence.NO_SLOTS}" || {record}.Basis =?= "{SlotEvidence.ELSEWHERE}"',
            was_given_up(resource),
            f"EnteredCurrentStatus < {reader.queue.now - DAY}",
        )
        return all_of(still_as_raised(resource), doubts)


@lru_cache(maxsize=4096)
def shared(value: T) -> T:
    """Return the first of equal values. Like jobs then share it, which halves their memory and the time to send it."""
    return value
