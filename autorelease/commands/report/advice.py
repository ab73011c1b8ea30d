"""What to request next time, for jobs that are alike. Every kill counts as a lower bound on what its job needs."""

from collections import Counter
from fractions import Fraction
from typing import NamedTuple

from autorelease.core.runs import Need
from autorelease.core.sizing import times
from autorelease.siblings.estimate import NEWEST, Sibling, learn, part_lost_to_a_kill
from autorelease.units import LARGEST_MB, divide_up, round_up

COVERED = 95  # percent of jobs that the suggested request would have fitted
HEADROOM = Fraction(11, 10)
WORTH_A_LADDER = 10  # percent saved


class Advice(NamedTuple):
    measured: Counter[int]  # how many successful jobs needed each size
    guessed: Counter[int]  # the same for killed jobs that have not succeeded
    request_mb: int | None = None  # None while no job's need is known
    would_not_fit: int = 0
    retry_mb: int | None = None  # for those


def advise(succeeded: Counter[Need], killed_at: Counter[int]) -> Advice:
    """`killed_at` counts the jobs that have not succeeded, by the largest size that has killed them.

    They are the large ones, so advice from the successes alone would be too low. Each is taken to need twice that size.
    """
    measured, requests = needs_of_the_successful(succeeded)
    guessed = Counter(round_up(2 * mb) for mb in killed_at.elements())
    if not measured:
        return Advice(measured, guessed)
    request_mb = percentile(requests + guessed, COVERED)
    too_large = [jobs for need, jobs in succeeded.items() if max(need.peak_mb, need.above_mb + 1) > request_mb]
    would_not_fit = sum(too_large) + sum(jobs for mb, jobs in killed_at.items() if mb >= request_mb)
    retry_mb = largest_of(requests + guessed, succeeded) if would_not_fit else None
    return Advice(measured, guessed, request_mb, would_not_fit, retry_mb)


def largest_of(requests: Counter[int], succeeded: Counter[Need]) -> int:
    """A job may have been killed above them all, if nothing says what it then succeeded with."""
    killed_at_mb = max(need.above_mb for need in succeeded)
    return max(requests) if max(requests) > killed_at_mb else round_up(2 * killed_at_mb)


def needs_of_the_successful(needs: Counter[Need]) -> tuple[Counter[int], Counter[int]]:
    """How many jobs needed each size, and how many would be safe with each request.

    A run that was not measured says only that its slot was enough, which any large slot is. So its slot counts only
    where a kill shows that the job needs more than the samples say.
    """
    known, requests = Counter[int](), Counter[int]()
    measured = Counter({need: jobs for need, jobs in needs.items() if need.peak_mb})
    for need, jobs in measured.items():
        known[need.peak_mb] += jobs
        requests[round_up(times(need.peak_mb, HEADROOM))] += jobs
    by_the_samples_mb = percentile(requests, COVERED) if requests else LARGEST_MB
    for need, jobs in (needs - measured).items():
        if need.fits_mb and need.above_mb and (need.was_sampled or need.above_mb >= by_the_samples_mb):
            known[need.fits_mb] += jobs
            requests[safe_without_a_sample(need)] += jobs
    return known, requests


def safe_without_a_sample(need: Need) -> int:
    """The slot in which it succeeded, unless it was also killed in one of that size."""
    return need.fits_mb if need.fits_mb > need.above_mb else round_up(2 * need.above_mb)


def percentile(jobs_by_size: Counter[int], percent: int) -> int:
    """The smallest size that covers this share of the jobs."""
    wanted = divide_up(jobs_by_size.total() * percent, 100)
    for mb in sorted(jobs_by_size):
        if (wanted := wanted - jobs_by_size[mb]) <= 0:
            return mb
    raise ValueError("there are no jobs")


def ladder_for(
    advice: Advice, succeeded: Counter[Need], run_s: float, killed_run_s: float | None, cap_mb: int
) -> tuple[list[int], int | None]:
    """The learner's ladder, and the percentage that it saves, if it would have reserved clearly less than one size."""
    informative = [need for need in sorted(succeeded.elements()) if need.peak_mb or need.above_mb]
    sample = informative[:: divide_up(len(informative), NEWEST)]  # the learner takes only so many
    siblings = [Sibling(need, run_s, killed_run_s) for need in sample]
    needs = advice.measured + advice.guessed
    rungs = learn(siblings, [], min(advice.measured), max(cap_mb, *needs)).ladder()
    if max(rungs, default=0) < max(needs):
        rungs.append(round_up(max(needs)))
    reserved_mb = reserved_by(rungs, needs, part_lost_to_a_kill(siblings))
    percent = round(100 * (1 - reserved_mb / ((advice.request_mb or 1) * needs.total())))
    return (rungs, percent) if len(rungs) > 1 and percent >= WORTH_A_LADDER else ([], None)


def reserved_by(rungs: list[int], needs: Counter[int], part_lost: float) -> float:
    """In all, killed runs too."""
    reserved_mb = 0.0
    for mb, jobs in needs.items():
        tried = [rung for rung in rungs if rung < mb]
        reserved_mb += jobs * (part_lost * sum(tried) + rungs[len(tried)])
    return reserved_mb
