"""What a group of jobs has shown, and what that means for one of them."""

from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from autorelease.core.job import RUNNING, Job
from autorelease.core.policy import NamedHold, Policy, Rule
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
        mb = before.last_mb if before.last_mb > before.killed_mb else grow(before.killed_mb, rule)
        return mb, f"an earlier try of this node was killed at {size(before.killed_mb)}"


class Learner:
    """Learns about groups of one kind. `finished` are the jobs of that kind that have left the queue, newest first."""

    def __init__(self, finished: Sequence[JobRuns], policy: Policy, now: float) -> None:
        self.holds, self.now = policy.named_holds, now
        self.finished = [(runs.job.submission, as_sibling(runs, self.holds)) for runs in finished]
        self.nodes = [runs for runs in reversed(finished) if runs.job.node]
        self.estimates: dict[Hashable, Estimate] = {}

    def learn_about(self, group: Sequence[JobRuns], before: int) -> GroupEstimate:
        """`group` is newest first, and the submissions that are `before` this cluster count as earlier ones."""
        earlier = [one for submission, one in self.finished if submission < before and says_something(one)]
        first_mb = max(1, min(had_at_first(runs, self.holds) for runs in group))
        siblings = as_siblings(group, self.holds, self.now, earlier_killed_run_s=mean_killed_run(earlier))
        # A tool that submits a cluster for each job makes hundreds of groups that have shown the same.
        shown = first_mb, len(earlier), tuple((one.need, one.was_raised) for one in siblings)
        if shown not in self.estimates:
            self.estimates[shown] = learn(siblings, earlier, first_mb, LARGEST_MB)  # with no cap, all copies agree
        nodes = [runs for runs in self.nodes if runs.job.submission < before]
        return GroupEstimate(self.estimates[shown], earlier_tries([*nodes, *reversed(group)], self.holds))


def says_something(sibling: Sibling) -> bool:
    return bool(sibling.need.above_mb or sibling.need.fits_mb)


def had_at_first(runs: JobRuns, holds: Sequence[NamedHold]) -> int:
    if runs.job.record.first_mb:
        return runs.job.record.first_mb
    kill = last_kill(runs, holds)
    return kill.limit_mb if kill and kill.limit_mb else runs.job.request_mb


def as_sibling(runs: JobRuns, holds: Sequence[NamedHold] = ()) -> Sibling:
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
    holds: Sequence[NamedHold],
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
    return list(filter(says_something, siblings))


def earlier_tries(oldest_first: Iterable[JobRuns], holds: Sequence[NamedHold]) -> dict[str, Try]:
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
