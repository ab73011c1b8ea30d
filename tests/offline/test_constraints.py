"""Rules that exist both in Python and as ClassAd text agree."""

import pytest
from builders import held_ad, with_probe
from hypothesis import given
from hypothesis import strategies as st

from autorelease.condor import classads, constraints
from autorelease.condor.record import record_text
from autorelease.core.job import Record
from autorelease.core.resource import RESOURCES

few = st.integers(0, 3)
records = st.none() | st.builds(
    Record,
    to_mb=few,
    next_mb=few,
    no_slot_since=few,
    gave_up_for=st.just(""),
    site_notice=st.none(),
    own_notice=st.none(),
    gave_up=st.integers(-1, 3),
)


@given(st.sampled_from(RESOURCES), records, st.integers(1, 3), st.none() | few)
def test_still_as_raised_was_given_up_and_has_a_note(resource, record, request_mb, holds):
    stored = record and record_text(record, "x", 0)
    attrs = held_ad(**{resource.record: stored, resource.request: request_mb * resource.per_mb, "NumHolds": holds})

    def check(probe):
        has_a_note = probe.job().record != probe.job().record.without_notes()
        assert has_a_note == probe.matches(constraints.has_a_note(resource))
        assert probe.job().still_as_raised == probe.matches(constraints.still_as_raised(resource))
        assert probe.job().was_given_up == probe.matches(constraints.was_given_up(resource))

    with_probe(attrs, check, resource=resource)


PARTS = [
    "A",
    "true",
    "!B",
    "A || B",
    "A && B",
    "A ? B : C",
    "A ?: B",
    "A =?= B",
    "A =!= B",
    'C == "?="',
    "(A || B) && C",
]
values = st.sampled_from([None, "true", "false", "0", "error"])


@given(st.lists(st.sampled_from(PARTS), min_size=1, max_size=3), st.fixed_dictionaries(dict.fromkeys("ABC", values)))
def test_constraints_are_joined_as_if_each_were_in_brackets(parts, attrs):
    ad = classads.parse_old("".join(f"{name} = {value}\n" for name, value in attrs.items() if value))
    for join, operator in ((constraints.all_of, " && "), (constraints.any_of, " || ")):
        in_brackets = operator.join(f"({part})" for part in parts)
        assert classads.is_true(ad, join(*parts)) == classads.is_true(ad, in_brackets)
        assert classads.is_true(ad, f"!({join(*parts)})") == classads.is_true(ad, f"!({in_brackets})")


@pytest.mark.parametrize("place", "ABC")
@pytest.mark.parametrize("text", ["2.5", '"4"', '"4 5"', "true", "{1}", "undefined", "error", "A + B + C"])
def test_of_many_integers_any_other_value_is_0_and_moves_no_other(place, text):
    attrs = {"A": "1", "B": "-2", "C": "3", place: text}
    ad = classads.parse_old("".join(f"{name} = {value}\n" for name, value in attrs.items()))
    assert classads.Integers({name: name for name in attrs}).of(ad) == {"A": 1, "B": -2, "C": 3, place: 0}
