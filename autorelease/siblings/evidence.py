"""What a group of jobs has shown, and what that means for one of them."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from autorelease.core.job import RUNNING, Job
from autorelease.core.policy import MemoryHold, Policy, Rule
from autorelease.core.runs import Past, kills_of, last_kill, need_of, seconds_lost
from autorelease.core.sizing import grow
from autorelease.siblings.estimate import Lesson, Sibling, learn
from autorelease.units import round_up, size


class Try(NamedTuple):
    """An earlier job of the same DAG node."""

    killed_mb: int
    last_mb: int  # its last request


class Learned(NamedTuple):
    """Each answer is a size, or 0 for none, and the evidence for it."""

    lesson: Lesson
    tries: dict[str, Try]  # by node

    def for_idle(self, job: Job, rule: Rule) -> tuple[int, str]:
        return max((self.lesson.first_mb, self.lesson.evidence), self.as_last_time(job, rule))

    def after_kill(self, job: Job, rule: Rule, limit_mb: int) -> tuple[int, str]:
        mb, evidence = max((self.lesson.after_kill(limit_mb), self.lesson.evidence), self.as_last_time(job, rule))
        return (mb, evidence) if mb > limit_mb else (0, "")

    def as_last_time(self, job: Job, rule: Rule) -> tuple[int, str]:
        """A node that is retried or resubmitted starts where it got to."""
        if not (before := self.tries.get(job.node)):
            return 0, ""
        mb = before.last_mb if before.last_mb > before.killed_mb else grow(before.killed_mb, rule.factor)
        return mb, f"an earlier try of this node was killed at {size(before.killed_mb)}"


def learn_from(group: Sequence[Past], earlier: Sequence[Past], policy: Policy, now: float) -> Learned:
    """Both are newest first. `earlier` are the same owner's finished jobs of the same program."""
    holds = policy.memory_holds
    first_mb = min(had_at_first(past, holds) for past in group)
    cap_mb = max(rule.max_memory_mb for rule in policy.enabled_rules)
    before = as_siblings(earlier, holds, now)
    siblings = as_siblings(group, holds, now, earlier_killed_run_s=mean_killed_run(before))
    lesson = learn(siblings, before, max(first_mb, 1), cap_mb)
    return Learned(lesson, earlier_tries([*earlier[::-1], *group[::-1]], holds))


def had_at_first(past: Past, holds: Sequence[MemoryHold]) -> int:
    if past.job.record.first_mb:
        return past.job.record.first_mb
    kill = last_kill(past, holds)
    return kill.limit_mb if kill and kill.limit_mb else past.job.request_mb


def as_sibling(past: Past, holds: Sequence[MemoryHold] = ()) -> Sibling:
    kill = last_kill(past, holds)
    kills = kills_of(past, kill)
    killed_run_s = seconds_lost(past, kill) / kills if kills else None
    run_s, record = (past.last_run_s or 0) if past.succeeded else None, past.job.record
    return Sibling(need_of(past, kill), run_s, killed_run_s, was_raised=record.to_mb > record.first_mb)


def mean_killed_run(siblings: Iterable[Sibling]) -> float | None:
    killed_runs = [sibling.killed_run_s for sibling in siblings if sibling.killed_run_s is not None]
    return fmean(killed_runs) if killed_runs else None


def as_siblings(
    pasts: Sequence[Past],
    holds: Sequence[MemoryHold],
    now: float,
    others: Iterable[Sibling] = (),
    earlier_killed_run_s: float | None = None,
) -> list[Sibling]:
    """A running job is taken to fit its slot once it has outlasted the average killed run, here and among `others`.

    A group's first kills are its quickest, so the job must outlast the average of earlier submissions too.
    """
    siblings = [as_sibling(past, holds) for past in pasts]
    killed_run_s = mean_killed_run([*siblings, *others])
    started_before = 0 if killed_run_s is None else now - max(killed_run_s, earlier_killed_run_s or 0)
    for index, (past, sibling) in enumerate(zip(pasts, siblings, strict=True)):
        if past.job.status == RUNNING and past.job.since < started_before:
            slot_mb = max(past.job.provisioned_mb, round_up(past.job.request_mb))
            siblings[index] = sibling._replace(need=sibling.need._replace(fits_mb=slot_mb))
    return [sibling for sibling in siblings if sibling.need.above_mb or sibling.need.fits_mb]


def earlier_tries(oldest_first: Iterable[Past], holds: Sequence[MemoryHold]) -> dict[str, Try]:
    tries: dict[str, Try] = {}
    for past in oldest_first:
        job = past.job
        if not (job.node and past.has_left):
            continue
        if killed_mb := need_of(past, last_kill(past, holds)).above_mb:
            tries[job.node] = Try(killed_mb, min(round_up(job.request_mb), job.provisioned_mb or job.request_mb))
        elif past.succeeded and not job.record.to_mb:  # it has since done with what its owner asks
            tries.pop(job.node, None)
    return tries
