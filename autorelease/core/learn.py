"""What finished jobs show about the idle jobs of their group. Pure, like plan.py."""

from collections.abc import Iterable
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from autorelease.core.decision import Reason
from autorelease.core.job import IDLE, Job, Probe, Site
from autorelease.core.plan import (
    CAP_NAMES,
    SITE_UNKNOWN,
    SLOTS_UNKNOWN,
    Decision,
    backlash,
    raise_to,
    rule_for,
    slot_cap,
    spared,
)
from autorelease.core.policy import Policy
from autorelease.units import count, round_up, size

ENOUGH = 3  # measurements
HEADROOM = Fraction(105, 100)  # rounding up to 128 MB adds more


class Lesson(NamedTuple):
    measured: int
    typical_mb: int  # three in four of them peaked at or under this
    request_mb: int

    @property
    def evidence(self) -> str:
        return f"{count(self.measured, 'sibling')} finished, three in four within {size(self.typical_mb)}"


def learn(finished: Iterable[Job]) -> Lesson | None:
    """A job that failed may have stopped before its peak, so only those that succeeded count."""
    peaks = sorted(job.peak_mb for job in finished if job.succeeded and job.peak_mb)
    if len(peaks) < ENOUGH:
        return None
    typical_mb = percentile(peaks, 75)
    return Lesson(len(peaks), typical_mb, round_up(typical_mb * HEADROOM))


def percentile(ascending: list[int], percent: int) -> int:
    return ascending[-(-len(ascending) * percent // 100) - 1]


def decide_idle(job: Job, probe: Probe, lesson: Lesson, policy: Policy, site: Site) -> Decision | None:
    """None if the lesson is nothing to this job. A request that we cannot evaluate might be lowered."""
    if job.status != IDLE or not 0 < job.request_mb < lesson.request_mb:
        return None
    if job.request_mb == 1 and probe.matches('unparse(RequestMemory) == "1"'):
        return None  # it gets the machine's default, which may be more
    rule = rule_for(probe, policy)
    if not rule.raise_siblings or lesson.typical_mb <= (job.record.first_mb or job.request_mb):
        return None
    decision = partial(Decision, job, rule, None)
    if verdict := spared(job, rule):
        return decision(*verdict)
    if not site.known:
        return decision(*SITE_UNKNOWN)
    if probe.has_formula():
        return decision(Reason.OWN_RECIPE, "its request is a formula, and it has a periodic release")
    if (cap := slot_cap(job, probe, rule, job.request_mb)) is None:
        return decision(*SLOTS_UNKNOWN)
    if cap.mb <= job.request_mb:
        return decision(cap.reason, f"already at {CAP_NAMES[cap.reason]}", cap)
    record = raise_to(job, min(cap.mb, lesson.request_mb), cap, None)
    if verdict := backlash(probe, record):
        return decision(*verdict, cap)
    return decision(Reason.SIBLINGS, f"idle; {lesson.evidence}", cap, record)
