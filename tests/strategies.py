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
    step_mb=st.just(0) | st.integers(128, 5000),
    sizes_mb=st.just(()) | st.sets(st.integers(128, 20_000), max_size=5).map(lambda some: tuple(sorted(some))),
    max_memory_per_cpu_mb=st.just(0) | st.integers(128, 20_000),
    max_retries=st.integers(0, 8),
)

# Chains of attributes. Each J joins the last to itself four times, and each S evaluates the last twice.
BLOAT = {
    "J0": '"' + "x" * 200 + '"',
    **{f"J{n + 1}": f"join(J{n}, {{1, 2, 3, 4, 5}})" for n in range(12)},
    "S0": 'int(regexp("^(a+)+$", "' + "a" * 30 + 'b"))',
    **{f"S{n + 1}": f"S{n} + S{n}" for n in range(14)},
}
HARMFUL = {"crash": "countMatches({name}, {{[a = 1]}})", "stall": "S14 > 0", "bloat": "size(J12)"}
ODD = [
    *"1/0 {1,2} [a=1] -5 1e300 9223372036854775807 true absTime(1e18) random(9) error".split(),
    *['"8GB"', 'real("NaN")', '{"caf\udce9"}', '"caf\udce9"', '[a = "\udce9"]', 'eval("J1")', "Loop", "time()"],
]
