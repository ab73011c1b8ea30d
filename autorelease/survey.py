"""The reading half of a pass: the queue in, a plan out. dry-run prints it, explain quotes it, and run applies it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

from autorelease.condor import classads
from autorelease.condor.ad_probe import AdProbe
from autorelease.condor.constraints import all_of, any_of, belonging_to, maybe_killed
from autorelease.condor.queue import PAGE
from autorelease.condor.reader import Examined, Progress, Reader
from autorelease.condor.selection import Scope
from autorelease.core.decision import Decision
from autorelease.core.holds import suspect_hosts
from autorelease.core.idle import WORTH_LOWERING
from autorelease.core.job import HELD, IDLE, Group, SlotEvidence
from autorelease.core.policy import Policy
from autorelease.core.resource import MEMORY, Resource
from autorelease.core.turns import grouped, within_max_releases
from autorelease.core.verdict import decide
from autorelease.deadline import run_with_deadline
from autorelease.errors import Bug, CondorError, TimedOut
from autorelease.siblings.evidence import GroupEstimate
from autorelease.siblings.fetch import by_group, fetch_estimates, members
from autorelease.units import DAY, duration

T = TypeVar("T")
ATTRIBUTES = ["NotifyUser"]
LEARNING_SECONDS = 10


@dataclass
class Survey:
    decisions: list[Decision] = field(default_factory=list)  # in the order of their jobs' ids
    other_holds: int = 0
    unread: int = 0  # jobs that there was no time to read
    suspects: dict[str, str] = field(default_factory=dict)  # hosts that seem out of memory, and why
    estimates: dict[Group, GroupEstimate] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # what could not be read, so that some jobs must wait
    cut_short_by: CondorError | None = None  # why the schedd stopped taking writes
    side_problems: list[str] = field(default_factory=list)  # what failed, and keeps no job waiting


def survey(reader: Reader, scope: Scope, progress: Progress = lambda *_: None, until: float = math.inf) -> Survey:
    """`until`, by time.monotonic(), is when the whole pass must be over. Half of the time is kept for writing."""
    queue, policy, result = reader.queue, reader.policy, Survey()
    raised_and_idle = f"({any_of(*map(still_as_raised, policy.resources))}) && JobStatus == {IDLE}"
    of_interest = all_of(f"JobStatus == {HELD} || {raised_and_idle}", scope.constraint)
    counts = queue.count(of_interest)  # all that a quiet pass asks
    learn_from_siblings(reader, scope, result, (until - time.monotonic()) / 5)

    def read(constraint: str, at_most: float) -> list[Decision]:
        total = int(at_most) if at_most <= PAGE else queue.count(constraint).total()
        examined = reader.examine(
            constraint, total, lambda probe: decision_of(probe, reader, result.estimates), progress, until
        )
        result.unread += examined.unread
        return within_max_releases(with_the_skipped(examined, reader), policy.max_releases)

    held = read(all_of(f"JobStatus == {HELD}", maybe_killed(policy), scope.constraint), counts[HELD])
    result.other_holds = max(0, counts[HELD] - len(held) - result.unread)
    result.suspects = suspect_hosts(decision.job for decision in held)
    idle_to_read = may_learn(result.estimates, policy)
    for resource in policy.resources if counts[IDLE] else ():
        idle_to_read += maybe_stranded(reader, resource)
    idle = read(
        all_of(f"JobStatus == {IDLE}", any_of(*idle_to_read), scope.constraint), math.inf if idle_to_read else 0
    )
    result.decisions = sorted(held + idle, key=lambda decision: (decision.job.cluster, decision.job.proc))
    result.problems = reader.problems
    return result


def decision_of(probe: AdProbe, reader: Reader, estimates: dict[Group, GroupEstimate]) -> Decision | None:
    views = probe.views(reader.policy.resources)
    learned = estimates.get(views[0][0].group) if estimates else None
    decision = decide(views, reader.policy, probe.pool.site, reader.queue.now, learned)
    if decision is None:
        return None
    notify_user = classads.string(probe.ad, "NotifyUser") if decision.gives_up else ""
    kill, why, sizing, change = shared((decision.kill, decision.why, decision.sizing, decision.change))
    return decision._replace(kill=kill, why=why, sizing=sizing, change=change, notify_user=notify_user)


@lru_cache(maxsize=4096)
def shared(value: T) -> T:
    """The first of equal values. Like jobs then share it, which halves their memory and the time to send them."""
    return value


def with_the_skipped(examined: Examined[Decision], reader: Reader) -> list[Decision]:
    skipped = [Decision(job, reader.policy.default, None, skip.reason, skip.why) for job, skip in examined.skipped]
    return examined.results + skipped


def still_as_raised(resource: Resource) -> str:
    return f"{resource.record} isnt undefined && {resource.record}.To * {resource.per_mb} == {resource.request}"


def maybe_stranded(reader: Reader, resource: Resource) -> list[str]:
    """A constraint, if any, for our raises that deserve another look. The rest are not read again at every pass."""
    if not any(rule.check_slots for rule in reader.policy.enabled_rules):
        return []
    if (largest := reader.slots.largest(resource.in_slot)) is None:
        return []
    record = resource.record
    doubts = any_of(
        f"{resource.request} > {largest}",
        f'{record}.Basis =?= "{SlotEvidence.NO_SLOTS}" || {record}.Basis =?= "{SlotEvidence.ELSEWHERE}"',
        f"{record}.GaveUp =?= (NumHolds ?: 0)",
        f"EnteredCurrentStatus < {reader.queue.now - DAY}",
    )
    return [all_of(still_as_raised(resource), doubts)]


def learn_from_siblings(reader: Reader, scope: Scope, result: Survey, seconds: float) -> None:
    """A history that fails, or hangs, only turns learning off."""
    if not reader.policy.learns:
        return
    seconds = min(seconds, LEARNING_SECONDS)
    try:
        result.estimates = run_with_deadline(
            seconds, lambda: fetch_estimates(reader.queue, reader.policy, belonging_to(scope.user))
        )
    except TimedOut:
        result.side_problems.append(f"Nothing was learned from siblings: reading them took over {duration(seconds)}.")
    except (CondorError, Bug) as error:
        result.side_problems.append(f"Nothing was learned from siblings. {error}")


def may_learn(estimates: dict[Group, GroupEstimate], policy: Policy) -> list[str]:
    """A constraint, if any, for the idle jobs that a lesson may change. The rest are not read at every pass."""
    if not (estimates and any(rule.raise_siblings for rule in policy.enabled_rules)):
        return []
    by_cluster = grouped(estimates, lambda group: group.cluster)
    firsts = {
        cluster: [estimates[group].estimate.first_mb for group in groups] for cluster, groups in by_cluster.items()
    }

    def first(choose: Callable[[list[int]], int]) -> str:
        return by_group({cluster: choose(sizes) for cluster, sizes in firsts.items()})

    too_large = f"RequestMemory > {WORTH_LOWERING} * max({{Autorelease.First, {first(min)}}})"
    our_guess = f"{still_as_raised(MEMORY)} && Autorelease.Retry == 0"
    retried = members({group.cluster for group, learned in estimates.items() if learned.tries})
    return [all_of(members(firsts), any_of(f"RequestMemory < {first(max)}", all_of(our_guess, too_large), retried))]
