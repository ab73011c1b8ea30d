"""The request that a killed job should get, and the ladder of requests that this makes."""

from bisect import bisect_right
from fractions import Fraction

from autorelease.core.decision import Sizing
from autorelease.core.holds import Kill
from autorelease.core.job import Job
from autorelease.core.policy import Rule
from autorelease.core.resource import MEMORY, Resource
from autorelease.units import divide_up, round_up, size_at_or_above


def times(mb: int, factor: Fraction) -> int:
    return divide_up(mb * factor.numerator, factor.denominator)  # Fraction's own arithmetic is slow


def grow(base_mb: int, rule: Rule, resource: Resource = MEMORY) -> int:
    """The next size by the rule's list, or else by its factor and its step. Past the list, the cap stops the job."""
    if resource == MEMORY and rule.sizes_mb and base_mb < rule.sizes_mb[-1]:
        return rule.sizes_mb[bisect_right(rule.sizes_mb, base_mb)]
    return size_at_or_above(max(times(base_mb, rule.factor), base_mb + rule.step_mb))


def next_request(too_small_mb: int, rule: Rule, resource: Resource = MEMORY) -> int:
    """What the policy asks for after a size has proved too small, before any cap."""
    return max(grow(too_small_mb, rule, resource), rule.min_mb(resource))


def size_retry(job: Job, kill: Kill, rule: Rule, sibling_mb: int = 0, evidence: str = "") -> Sizing:
    """Work out a retry before any cap. A size learned from siblings stands in for both the factor and min_memory."""
    if not kill.base_mb:
        return Sizing()
    grown_mb = sibling_mb or grow(kill.base_mb, rule, job.resource)
    if job.raise_written:  # by a pass that died before the release. The job must not grow twice for one hold.
        return Sizing(grown_mb, job.request_mb, "the raise already made", least_mb=job.request_mb, evidence=evidence)
    # A site may set the limit below the slot. The request that the job ran with is then no cure, though it is larger.
    ran_with_mb = min(job.request_mb, job.provisioned_mb)
    past_that_mb = grow(ran_with_mb, rule, job.resource) if ran_with_mb >= grown_mb else 0
    least_mb = max(kill.base_mb + 1, ran_with_mb + 1, kill.judged_at_mb, job.request_mb)
    wanted_mb, lifted_by = grown_mb, ""
    for floor_mb, name in (
        (sibling_mb or next_request(kill.base_mb, rule, job.resource), f"min_{job.resource.name}"),
        (round_up(kill.judged_at_mb), "its usage as the schedd rounds it"),
        (next_native_rung(job, kill), "its own next retry size"),
        (past_that_mb, "growing from the request that it ran with"),
        (job.request_mb, "its present request"),
    ):
        if floor_mb > wanted_mb:
            wanted_mb, lifted_by = floor_mb, name
    return Sizing(grown_mb, wanted_mb, lifted_by, least_mb=least_mb, evidence=evidence)


def next_native_rung(job: Job, kill: Kill) -> int:
    """The size that HTCondor's own retry would have tried next. The last rung is only a ceiling."""
    for rung_mb in job.native_rungs[:-1]:
        if rung_mb > kill.base_mb:
            return rung_mb
    return 0


def ladder(first_mb: int, rule: Rule, cpus: int = 1) -> list[int]:
    """Every request of a job that the kernel kills at any size, starting with its own."""
    rungs, (cap_mb, _) = [first_mb], rule.cap(cpus=cpus)
    while len(rungs) <= rule.max_retries and round_up(rungs[-1]) < cap_mb:
        rungs.append(min(cap_mb, next_request(round_up(rungs[-1]), rule)))
    return rungs


def has_a_retry_left(job: Job, kill: Kill, rule: Rule) -> bool:
    """Learned steps can be small. So with them, a job goes on until it has had what plain raises would have given."""
    if job.this_retry <= rule.max_retries:
        return True
    may_have_learned = rule.learn_retries and job.resource == MEMORY and job.record.retry > 0
    return may_have_learned and kill.base_mb < ladder(job.record.first_mb or 1, rule, job.cpus)[-1]
