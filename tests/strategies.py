"""Random sizes and rules for the property tests."""

from fractions import Fraction

from hypothesis import strategies as st

from autorelease.core.policy import Rule

sizes = st.integers(1, 5000) | st.integers(1, 200_000)
rules = st.builds(
    Rule,
    factor=st.integers(101, 400).map(lambda percent: Fraction(percent, 100)),
    min_memory_mb=st.integers(0, 4096),
    max_memory_mb=st.integers(128, 5000) | st.integers(5000, 500_000),
    max_retries=st.integers(0, 8),
)
