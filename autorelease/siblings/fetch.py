"""Finds the groups that have had a memory kill and have jobs to size, and reads what their jobs have shown.

The history is costly, so it is not read at all until there may be such a group, and then only its newest records.
"""

import time
from dataclasses import dataclass, field

from autorelease.condor import classads, jobs
from autorelease.condor.attributes import CLUSTER, OF_RUNS
from autorelease.condor.constraints import (
    IS_HELD,
    IS_IDLE,
    all_of,
    any_of,
    belonging_to,
    by_group,
    history_older_than,
    in_groups,
    maybe_killed,
    still_as_raised,
    was_given_up,
)
from autorelease.condor.job_runs import read_all_runs
from autorelease.condor.managers import WANTED
from autorelease.condor.queue import Queue
from autorelease.core.idle import WORTH_LOWERING
from autorelease.core.job import COMPLETED, RUNNING, Group, Job
from autorelease.core.policy import Policy
from autorelease.core.resource import MEMORY
from autorelease.core.runs import JobRuns, kills_of, last_kill
from autorelease.core.turns import grouped, in_turns
from autorelease.deadline import run_with_deadline
from autorelease.errors import Bug, CondorError, TimedOut
from autorelease.siblings.evidence import GroupEstimate, Learner
from autorelease.units import WEEK, duration

MOST_SECONDS = 10
SEARCHED_FOR_KILLS = 1000  # records, where the killed jobs may all have left the queue
MOST_RECORDS = 10_000
MOST_QUEUED = 5000
SUBMITTED = "(JobMaterializeNextProcId ?: TotalSubmitProcs)"


@dataclass
class Estimates:
    """All that the rest of autorelease sees of the learner."""

    by_group: dict[Group, GroupEstimate] = field(default_factory=dict)
    problem: str = ""  # why nothing was learned

    def of(self, job: Job) -> GroupEstimate | None:
        return self.by_group.get(job.group) if self.by_group else None

    def idle_candidates(self, policy: Policy) -> list[str]:
        """A constraint, if any, for the idle jobs that an estimate may change. The rest are not read at every pass."""
        if not (self.by_group and any(rule.raise_siblings for rule in policy.enabled_rules)):
            return []
        firsts: dict[int, list[int]] = {}
        for group, learned in self.by_group.items():
            firsts.setdefault(group.cluster, []).append(learned.estimate.first_mb)
        least = by_group({cluster: min(sizes) for cluster, sizes in firsts.items()})
        most = by_group({cluster: max(sizes) for cluster, sizes in firsts.items()})
        too_large = f"RequestMemory > {WORTH_LOWERING} * max({{Autorelease.First, {least}}})"
        our_guess = f"{still_as_raised(MEMORY)} && Autorelease.Retry == 0"
        retried = in_groups({group.cluster for group, learned in self.by_group.items() if learned.tries})
        return [all_of(in_groups(firsts), any_of(f"RequestMemory < {most}", all_of(our_guess, too_large), retried))]


def fetch_estimates(queue: Queue, policy: Policy, user: str | None, seconds: float) -> Estimates:
    """Learn from one user's jobs, or everyone's. A history that fails, or hangs, only turns learning off."""
    seconds = min(seconds, MOST_SECONDS)
    until = time.monotonic() + 0.8 * seconds  # which leaves time to send back what has been learned
    try:
        return Estimates(run_with_deadline(seconds, lambda: estimate_groups(queue, policy, belonging_to(user), until)))
    except TimedOut:
        return Estimates(problem=f"Nothing was learned from siblings: reading them took over {duration(seconds)}.")
    except (CondorError, Bug) as error:
        return Estimates(problem=f"Nothing was learned from siblings. {error}")


def estimate_groups(queue: Queue, policy: Policy, scope: str, until: float) -> dict[Group, GroupEstimate]:
    """`scope` is a constraint that whole groups meet or fail."""
    was_killed = all_of(
        # This is false for most jobs, which ends the evaluation. The rest would be undefined, which does not.
        "(Autorelease ?: NumVacatesByReason ?: HoldReasonCode ?: LastHoldReasonCode) isnt undefined",
        f"Autorelease.Retry > 0 || NumVacatesByReason.JobOutOfResources > 0 || {maybe_killed(policy)}",
        scope,
    )
    groups = groups_to_size(queue, policy, was_killed, scope)
    if not groups:
        return {}
    known = read_siblings(queue, groups, was_killed, scope)
    members = grouped(known, lambda runs: runs.job.group)
    finished = grouped((runs for runs in known if runs.has_left), lambda runs: runs.job.kind)
    learners = {kind: Learner(finished.get(kind, []), policy, queue.now) for kind in {group.kind for group in groups}}
    estimates = {}
    # Owners take turns, so one who has more groups than there is time for keeps nobody else from learning.
    for group in in_turns(sorted(groups & members.keys()), lambda group: group.kind.owner, time.monotonic):
        if time.monotonic() > until:
            break
        estimates[group] = learners[group.kind].learn_about(members[group], before=group.cluster)
    return estimates


def read_siblings(queue: Queue, groups: set[Group], was_killed: str, scope: str) -> list[JobRuns]:
    """The jobs of these groups that have shown something, and their owners' finished jobs, newest first."""
    in_these = all_of(in_groups({group.cluster for group in groups}), scope)
    ads = queue.query(all_of(was_killed, in_these), OF_RUNS, MOST_QUEUED)
    ads += queue.query(all_of(f"JobStatus == {RUNNING} || JobStatus == {COMPLETED}", in_these), OF_RUNS, MOST_QUEUED)
    owners = {group.kind.owner for group in groups}
    records = queue.history("true", OF_RUNS, MOST_RECORDS, history_older_than(queue.now - WEEK))
    ads += [ad for ad in records if jobs.identify(ad).owner in owners]
    each_once = {runs.job.id: runs for runs in read_all_runs(ads)}
    return sorted(each_once.values(), key=lambda runs: -runs.job.since)


def groups_to_size(queue: Queue, policy: Policy, was_killed: str, scope: str) -> set[Group]:
    """Those that have had a kill, and have idle jobs to raise or a fresh hold to answer."""
    waiting = with_idle_jobs(queue, scope) if any(rule.raise_siblings for rule in policy.enabled_rules) else {}
    wanted = have_jobs_to_size(policy, waiting, queue.now)
    killed = read_all_runs(queue.query(all_of(was_killed, any_of(*wanted)), OF_RUNS, MOST_QUEUED)) if wanted else []
    killed += killed_and_gone(queue, waiting, killed)
    return {runs.job.group for runs in killed if was_outgrown(runs, policy)}


def was_outgrown(runs: JobRuns, policy: Policy) -> bool:
    return bool(runs.job.record.to_mb or kills_of(runs, last_kill(runs, policy.named_holds)))


def have_jobs_to_size(policy: Policy, waiting: dict[int, bool], now: int) -> list[str]:
    constraints = []
    if waiting:
        rules = (rule.match for rule in policy.enabled_rules if rule.raise_siblings)
        constraints.append(all_of(in_groups(waiting), any_of(*rules)))
    for rule in policy.enabled_rules:
        if rule.learn_retries:
            fresh = f"EnteredCurrentStatus >= {int(now - rule.max_hold_age_s)}"
            constraints.append(all_of(IS_HELD, fresh, f"!({was_given_up(MEMORY)})", WANTED, rule.match))
    return constraints


def killed_and_gone(queue: Queue, waiting: dict[int, bool], killed: list[JobRuns]) -> list[JobRuns]:
    """Search the history if a group with idle jobs has no kill in the queue, but has jobs that have left it."""
    explained = {runs.job.submission for runs in killed}
    if not any(some_left and cluster not in explained for cluster, some_left in waiting.items()):
        return []
    newest = read_all_runs(queue.history("true", OF_RUNS, SEARCHED_FOR_KILLS))
    return [runs for runs in newest if runs.job.submission in waiting]


def with_idle_jobs(queue: Queue, scope: str) -> dict[int, bool]:
    """Clusters and DAGs that have idle jobs, and whether any of their jobs may have left the queue."""
    idle_nodes = all_of(f"DAGManJobId isnt undefined && {IS_IDLE}", scope)
    waiting = {int(text): True for text in queue.tally(idle_nodes, "DAGManJobId") if text.isdigit() and int(text)}
    for ad in queue.clusters(all_of(f"{SUBMITTED} > 1 && DAGManJobId is undefined", scope), CLUSTER):
        if classads.is_true(ad, "JobsIdle > 0"):
            some_left = classads.is_true(ad, f"{SUBMITTED} > JobsIdle + JobsRunning + JobsHeld")
            waiting[classads.integer(ad, "ClusterId")] = some_left
    return waiting
