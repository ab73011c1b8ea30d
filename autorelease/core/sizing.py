"""The next request, and the ladder that it makes."""

from fractions import Fraction

from autorelease.core.policy import Rule
from autorelease.units import round_up


def grow(base_mb: int, factor: Fraction) -> int:
    """1931 MB x 2 is 3862, which a startd would round up to 3968 anyway."""
    return round_up(-(-base_mb * factor.numerator // factor.denominator))  # Fraction's own arithmetic is slow


def next_request(base_mb: int, rule: Rule, cap_mb: int) -> int:
    """The cap wins over min_memory. The result is no raise unless it is above the base."""
    return min(cap_mb, max(rule.min_memory_mb, grow(base_mb, rule.factor)))


def ladder(first_mb: int, rule: Rule) -> list[int]:
    """Every request of a job that never fits, starting with its own."""
    rungs = [first_mb]
    while len(rungs) <= rule.max_retries:
        base_mb = round_up(rungs[-1])
        next_mb = next_request(base_mb, rule, rule.max_memory_mb)
        if next_mb <= base_mb:
            break
        rungs.append(next_mb)
    return rungs
