"""Rules that exist both in Python and as ClassAd text agree."""

from builders import held_ad, with_probe
from hypothesis import given
from hypothesis import strategies as st

from autorelease.condor import constraints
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
