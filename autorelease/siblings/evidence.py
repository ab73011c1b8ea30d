"""What a group of jobs has shown, and what that means for one of them."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from autorelease.core.job import RUNNING, Job
from autorelease.core.policy import MemoryHold, Policy, Rule
from autorelease.core.runs import JobRuns, kills_of, last_kill, need_of, seconds_lost
from autorelease.core.sizing import grow
from autorelease.siblings.estimate import Estimate, Sibling, learn
from autorelease.units import LARGEST_MB, round_up, size


class Try(NamedTuple):
    """An earlier job of the same DAG node."""

    killed_mb: int
    last_mb: int  # its last request


class GroupEstimate(NamedTuple):
    """Each answer is a size, or 0 for none, and the evidence for it."""

    estimate: Estimate
    tries: dict[str, Try]  # by node

    def for_idle(self, job: Job, rule: Rule) -> tuple[int, str]:
        return max((self.estimate.first_mb, self.estimate.evidence), self.as_last_time(job, rule))

    def after_kill(self, job: Job, rule: Rule, limit_mb: int) -> tuple[int, str]:
        mb, evidence = max((self.estimate.after_kill(limit_mb), self.estimate.evidence), self.as_last_time(job, rule))
        return (mb, evidence) if mb > limit_mb else (0, "")

    def as_last_time(self, job: Job, rule: Rule) -> tuple[int, str]:
        """A node that is retried or resubmitted starts where it got to."""
        if not (before := self.tries.get(job.node)):
            return 0, ""
        mb = before.last_mb if before.last_mb > before.killed_mb else grow(before.killed_mb, rule.factor)
        return mb, f"an earlier try of this node was killed at {size(before.killed_mb)}"


def learn_from(group: Sequence[JobRuns], earlier: Sequence[JobRuns], policy: Policy, now: float) -> GroupEstimate:
    """Both are newest first. `earlier` are the same owner's finished jobs of the same program."""
    holds = policy.memory_holds
    first_mb = min(had_at_first(runs, holds) for runs in group)
    before = as_siblings(earlier, holds, now)
    siblings = as_siblings(group, holds, now, earlier_killed_run_s=mean_killed_run(before))
    estimate = learn(siblings, before, max(first_mb, 1), LARGEST_MB)  # with no cap, every copy learns the same
    return GroupEstimate(estimate, earlier_tries([*earlier[::-1], *group[::-1]], holds))


def had_at_first(runs: JobRuns, holds: Sequence[MemoryHold]) -> int:
    if runs.job.record.first_mb:
        return runs.job.record.first_mb
    kill = last_kill(runs, holds)
    return kill.limit_mb if kill and kill.limit_mb else runs.job.request_mb


def as_sibling(runs: JobRuns, holds: Sequence[MemoryHold] = ()) -> Sibling:
    kill = last_kill(runs, holds)
    kills = kills_of(runs, kill)
    killed_run_s = seconds_lost(runs, kill) / kills if kills else None
    run_s, record = (runs.last_run_s or 0) if runs.succeeded else None, runs.job.record
    return Sibling(need_of(runs, kill), run_s, killed_run_s, was_raised=record.to_mb > record.first_mb)


def mean_killed_run(siblings: Iterable[Sibling]) -> float | None:
    killed_runs = [sibling.killed_run_s for sibling in siblings if sibling.killed_run_s is not None]
    return fmean(killed_runs) if killed_runs else None


def as_siblings(
    all_runs: Sequence[JobRuns],
    holds: Sequence[MemoryHold],
    now: float,
    others: Iterable[Sibling] = (),
    earlier_killed_run_s: float | None = None,
) -> list[Sibling]:
    """A running job is taken to fit its slot once it has outlasted the average killed run, here and among `others`.

    A group's first kills are its quickest, so the job must outlast the average of earlier submissions too.
    """
    siblings = [as_sibling(runs, holds) for runs in all_runs]
    killed_run_s = mean_killed_run([*siblings, *others])
    started_before = 0 if killed_run_s is None else now - max(killed_run_s, earlier_killed_run_s or 0)
    for index, (runs, sibling) in enumerate(zip(all_runs, siblings, strict=True)):
        if runs.job.status == RUNNING and runs.job.since < started_before:
            slot_mb = max(runs.job.provisioned_mb, round_up(runs.job.request_mb))
            siblings[index] = sibling._replace(need=sibling.need._replace(fits_mb=slot_mb))
    return [sibling for sibling in siblings if sibling.need.above_mb or sibling.need.fits_mb]


def earlier_tries(oldest_first: Iterable[JobRuns], holds: Sequence[MemoryHold]) -> dict[str, Try]:
    tries: dict[str, Try] = {}
    for runs in oldest_first:
        job = runs.job
        if not (job.node and runs.has_left):
            continue
        if killed_mb := need_of(runs, last_kill(runs, holds)).above_mb:
            tries[job.node] = Try(killed_mb, min(round_up(job.request_mb), job.provisioned_mb or job.request_mb))
        elif runs.succeeded and not job.record.to_mb:  # it has since done with what its owner asks
            tries.pop(job.node, None)
    return tries
