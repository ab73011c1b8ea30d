"""What to ask for, judging by a job's siblings. This is the one estimator; docs/siblings.md has a worked example.

Every sibling tells something. One that finished tells its peak, one that was killed that it needs more than its
limit, and one that ran unmeasured that it fits its slot. From these, estimate the share of jobs that need each size.
Then choose the first request, and the retry after each kill, that reserve the least memory in all.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from autorelease.core.runs import Need
from autorelease.units import plural, round_up, size

SIZES_PER_DOUBLING = 16
NEWEST = 1000  # of the siblings that succeeded, how many count
EARLIER_WEIGHT = 10  # at each size, the jobs of earlier submissions count as at most this many siblings
A_LITTLE_MORE = 1.1  # what may be paid to count them in full
SEVERAL = 3  # siblings, before any job that has not failed is changed, or a gap is jumped
DOUBT = 1  # made-up jobs at every size, so that a few siblings are not believed in full
TAIL = 5  # of the made-up jobs, the share that needs more than x falls as x ** -TAIL
KILL_PRICE = 4  # a killed run costs this many times the memory that it held, for the delay and the lost work
LEAST_KILL_PRICE = 0.5  # and at least this part of a whole run
MOST_KILLED = 0.6  # of the jobs that try a size. To kill more on purpose may save memory, but no owner would want it.
ROUNDS = 3  # of spreading the jobs whose need is known only to lie in a range

Ranges = Counter[tuple[int, int]]  # jobs, by the indexes of the first and the last size that they may need


class Sibling(NamedTuple):
    need: Need
    run_s: float | None = None  # of its successful run; None if it has had none
    killed_run_s: float | None = None  # the mean of its killed runs; None if it has had none
    was_raised: bool = False  # by us


class Observed(NamedTuple):
    """Jobs, sorted into the sizes."""

    jobs: int
    ranges: Ranges
    open_ended: Counter[int]  # the others, by the index of the size that they need at least


class Tally(NamedTuple):
    """The jobs at one size."""

    reached: float  # need this size or more
    fitted: float  # need exactly this size

    def at_most(self, jobs: float) -> "Tally":
        return self if self.reached <= jobs else Tally(jobs, jobs * self.fitted / self.reached)


class Estimate(NamedTuple):
    sizes: tuple[int, ...]  # that were weighed, ascending
    best: tuple[int, ...]  # for each, what to ask for a job that is known to need at least that much
    largest_mb: int  # that a sibling which succeeded needed
    first_mb: int  # what to ask for a job that has not been killed; 0 if it is too early to say
    evidence: str

    def after_kill(self, limit_mb: int) -> int:
        """What to ask for a job that was killed at this limit. 0 if no sibling has shown what lies above it."""
        index = bisect_right(self.sizes, limit_mb)
        return self.best[index] if limit_mb < self.largest_mb and index < len(self.sizes) else 0

    def ladder(self) -> list[int]:
        """The requests of a job that needs as much as the largest sibling."""
        rungs = [self.best[0]]
        while next_mb := self.after_kill(rungs[-1]):
            rungs.append(next_mb)
        return rungs


def learn(siblings: Sequence[Sibling], earlier: Sequence[Sibling], asked_mb: int, cap_mb: int) -> Estimate:
    """`earlier` are jobs of earlier submissions. `siblings` are newest first. `asked_mb` is the owner's request."""
    siblings, earlier = those_that_count(siblings, earlier)
    everyone = [*siblings, *earlier]
    needs = believable([sibling.need for sibling in everyone])
    succeeded = [need for need, sibling in zip(needs, everyone, strict=True) if sibling.run_s is not None]
    largest_mb = max((need.at_most_mb for need in succeeded), default=0)
    sizes = sizes_to_weigh(needs, asked_mb, cap_mb)

    own, before = sort_into(sizes, needs[: len(siblings)]), sort_into(sizes, needs[len(siblings) :])
    by_cost = weigh(sizes, own, before, price_of_a_kill(everyone))
    ranges = own.ranges + before.ranges
    best = [by_cost[past_any_gap(index, ranges)] for index in range(len(sizes))]
    first_mb = best[0] if is_time_to_size_idle_jobs(siblings, earlier) else 0
    return Estimate(tuple(sizes), tuple(best), largest_mb, first_mb, in_words(siblings, earlier, largest_mb))


def is_time_to_size_idle_jobs(siblings: Sequence[Sibling], earlier: Sequence[Sibling]) -> bool:
    """Once idle jobs are raised in time, the newest siblings have had no kills. So a raise counts as one."""
    outgrown = sum(1 for sibling in siblings if sibling.need.above_mb or sibling.was_raised)
    return outgrown >= (1 if earlier else SEVERAL)


def those_that_count(siblings: Sequence[Sibling], earlier: Sequence[Sibling]) -> tuple[list[Sibling], list[Sibling]]:
    """The newest siblings, but all of the earlier jobs, whose newest may be of one kind."""
    succeeded = [sibling for sibling in siblings if sibling.run_s is not None]
    recent = succeeded[:NEWEST] + [sibling for sibling in siblings if sibling.run_s is None]
    return recent, list(earlier) if len(succeeded) < NEWEST and kills_among(earlier) else []


def weigh(sizes: list[int], own: Observed, earlier: Observed, kill_price: float) -> list[int]:
    """For each size, the best request for a job that needs at least that much.

    This submission may differ from the earlier ones, so those count for little. But they may have met large jobs that
    it has yet to meet, so where counting them in full costs only a little more, it is done.
    """

    def best_given(expected: list[Tally]) -> list[int]:
        return best_requests(sizes, shares_needing(tally_up(own, expected)), kill_price)

    if not earlier.jobs:
        return best_given(made_up_jobs(sizes))
    expected = tally_up(earlier, made_up_jobs(sizes))
    lightly, in_full = best_given([tally.at_most(EARLIER_WEIGHT) for tally in expected]), best_given(expected)
    return [
        full if light < full <= A_LITTLE_MORE * light else light for light, full in zip(lightly, in_full, strict=True)
    ]


def kills_among(siblings: Sequence[Sibling]) -> int:
    return sum(1 for sibling in siblings if sibling.need.above_mb)


def believable(needs: list[Need]) -> list[Need]:
    """A sample under a limit that killed the job missed its peak. If one in five did, the others are no better."""
    checkable = [need for need in needs if need.above_mb and need.sample_mb]
    missed = sum(1 for need in checkable if need.sample_mb < 0.9 * need.above_mb)
    return [need._replace(sample_mb=0) for need in needs] if missed > len(checkable) / 5 else needs


def sizes_to_weigh(needs: list[Need], asked_mb: int, cap_mb: int) -> list[int]:
    """Steps of 4.4%, in multiples of 128 MB: 1024, 1152, 1280 ... 4096, 4352, 4480 ..."""
    highest_mb = max([asked_mb, *(max(need.above_mb, need.at_most_mb, need.fits_mb) for need in needs)])
    least_mb, most_mb = round_up(asked_mb), min(cap_mb, 4 * highest_mb)
    sizes, step = [least_mb], 0
    while sizes[-1] < most_mb:
        step += 1
        next_mb = min(most_mb, round_up(int(least_mb * 2 ** (step / SIZES_PER_DOUBLING))))
        if next_mb > sizes[-1]:
            sizes.append(next_mb)
    return sizes


def made_up_jobs(sizes: list[int]) -> list[Tally]:
    """What is expected before any job has run. Half fit the owner's request."""
    parts = [0.5, *(1 - (smaller / larger) ** TAIL for smaller, larger in pairwise(sizes))]
    return [Tally(DOUBT, DOUBT * part) for part in parts]


def sort_into(sizes: list[int], needs: list[Need]) -> Observed:
    last = len(sizes) - 1
    observed = Observed(len(needs), Counter(), Counter())
    for need in needs:
        lowest = min(last, bisect_right(sizes, need.peak_mb - 1 if need.peak_mb else need.above_mb))
        if need.at_most_mb:
            highest = min(last, bisect_left(sizes, need.at_most_mb))
            observed.ranges[min(lowest, highest), highest] += 1
        else:
            observed.open_ended[lowest] += 1
    return observed


def tally_up(observed: Observed, expected: list[Tally]) -> list[Tally]:
    """For each size, these jobs added to what was expected.

    A job whose need is known only to lie in a range is spread over that range as the last round's estimate has it.
    """
    tallies = expected
    for _ in range(ROUNDS):
        fitted = spread(observed.ranges, shares_needing(tallies))
        tallies, reached = [], float(observed.jobs)
        for index, before in enumerate(expected):
            reached -= observed.open_ended[index]  # nothing is known of how these would do here
            tallies.append(Tally(before.reached + max(reached, fitted[index]), before.fitted + fitted[index]))
            reached -= fitted[index]
    return tallies


def spread(ranges: Ranges, shares: list[float]) -> list[float]:
    """For each size, the jobs that need exactly that."""
    fitted = [0.0] * (len(shares) - 1)
    for (lowest, highest), jobs in ranges.items():
        in_range = shares[lowest] - shares[highest + 1]
        for index in range(lowest, highest + 1):
            fitted[index] += jobs * (shares[index] - shares[index + 1]) / in_range
    return fitted


def shares_needing(tallies: list[Tally]) -> list[float]:
    """For each size, the share of jobs that need it or more; and then a 0. This is the Kaplan-Meier estimate."""
    shares = [1.0]
    for tally in tallies[:-1]:
        shares.append(shares[-1] * (1 - tally.fitted / tally.reached))
    return [*shares, 0.0]


def part_lost_to_a_kill(siblings: Sequence[Sibling]) -> float:
    """How long a killed run lasts, as a part of a successful one."""
    killed = [sibling.killed_run_s for sibling in siblings if sibling.killed_run_s is not None]
    whole = [sibling.run_s for sibling in siblings if sibling.run_s]
    return min(1, fmean(killed) / fmean(whole)) if killed and whole else 1


def price_of_a_kill(siblings: Sequence[Sibling]) -> float:
    """In whole runs."""
    return max(LEAST_KILL_PRICE, KILL_PRICE * part_lost_to_a_kill(siblings))


def best_requests(sizes: list[int], shares: list[float], kill_price: float) -> list[int]:
    """From the top down, since what a size costs includes the best retry for the jobs that it kills."""
    best = [0] * len(sizes)
    cost = [0.0] * (len(sizes) + 1)  # of seeing through all the jobs that need this size or more
    for least in reversed(range(len(sizes))):
        choices = []
        for index in range(least, len(sizes)):
            killed = shares[index + 1]
            fitted = shares[least] - killed
            if killed > MOST_KILLED * shares[least]:
                continue
            choices.append((sizes[index] * (fitted + kill_price * killed) + cost[index + 1], sizes[index]))
        cost[least], best[least] = min(choices)
    return best


def past_any_gap(index: int, ranges: Ranges) -> int:
    """If several jobs needed this size or more, and all of them far more, a size in between is not worth a try."""
    above = {span: jobs for span, jobs in ranges.items() if span[1] >= index}
    return max(index, min(lowest for lowest, _ in above)) if sum(above.values()) >= SEVERAL else index


def in_words(siblings: Sequence[Sibling], earlier: Sequence[Sibling], largest_mb: int) -> str:
    """Such as "12 of its siblings were killed, and 31 finished within 4608 MB"."""
    kills = kills_among(siblings)
    finished, before = (sum(1 for one in jobs if one.run_s is not None) for jobs in (siblings, earlier))
    who = [f"{finished:,}{' of its own' if before else ''}"] if finished else []
    who += [f"{plural(before, 'job')} of earlier submissions"] if before else []
    outcome = f"{' and '.join(who)} finished within {size(largest_mb)}" if who else "none has finished"
    return f"{kills:,} of the jobs in its group {'was' if kills == 1 else 'were'} killed, and {outcome}"
