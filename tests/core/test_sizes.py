"""The sizes that raises ask for."""

from hypothesis import given
from hypothesis import strategies as st

from autorelease.units import size_at_or_above, size_at_or_below, step_at


@given(st.integers(1, 2**24))
def test_sizes_are_few_and_never_far_from_what_was_wanted(mb):
    above, below = size_at_or_above(mb), size_at_or_below(mb)
    assert mb <= above < max(mb + 128, mb * 1.0626)
    assert below <= mb < below + step_at(below)
    assert size_at_or_above(below) == below
    assert size_at_or_below(above) == above


def test_doubling_leaves_whole_gigabytes_whole():
    assert all(size_at_or_above(2048 * gb) == 2048 * gb for gb in range(1, 33))
