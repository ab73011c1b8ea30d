"""What finished jobs show about the idle jobs of their group."""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from autorelease.core.past import Past, last_kill, need_of
from autorelease.core.sizing import grow
from autorelease.units import divide_up, plural, size

ENOUGH = 3  # measurements
HEADROOM = Fraction(105, 100)  # rounding up to 128 MB adds more


class Lesson(NamedTuple):
    measured: int
    typical_mb: int  # three in four of them peaked at or under this
    request_mb: int

    @property
    def evidence(self) -> str:
        return f"{plural(self.measured, 'sibling')} finished, three in four within {size(self.typical_mb)}"


def learn(finished: Iterable[Past]) -> Lesson | None:
    peaks = sorted(filter(None, (need_of(past, last_kill(past)).peak_mb for past in finished)))
    if len(peaks) < ENOUGH:
        return None
    typical_mb = percentile(peaks, 75)
    return Lesson(len(peaks), typical_mb, grow(typical_mb, HEADROOM))


def percentile(ascending: list[int], percent: int) -> int:
    return ascending[divide_up(len(ascending) * percent, 100) - 1]
