"""What `undo` gives a job that a pass has raised."""

from dataclasses import replace

import pytest
from builders import NOW, World, decide_job, killed
from hypothesis import given
from hypothesis import strategies as st
from strategies import rules, sizes

from autorelease.core.job import IDLE
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Context, Site
from autorelease.core.undo import decide_undo
from autorelease.units import round_up

MISTAKE = Rule(min_memory_mb=61440)
HOLDS = [{}, {"message": "out-of-memory event"}, {"code": 21, "message": "memory"}, {"code": 3, "subcode": -102}]


def undone(job, raised_by, rule, siblings=None):
    """The new request, or why there is none. None if the job was not raised."""
    change = decide_job(job, World(), Policy(raised_by), Site(), NOW).change
    if not (change and change.request_mb):
        return None
    raised = job._replace(status=IDLE, request_mb=change.request_mb, record=change.record)
    outcome = decide_undo(raised, World(), Context(Policy(rule), Site(), NOW, siblings))
    return outcome if isinstance(outcome, str) else outcome.new_mb


@given(sizes, st.integers(0, 9000), st.sampled_from(HOLDS), rules, st.booleans())
def test_an_unchanged_policy_undoes_nothing(mb, usage_mb, hold, rule, slot_is_known):
    job = killed(mb, usage_mb=usage_mb, provisioned_mb=round_up(mb) if slot_is_known else 0, **hold)
    assert not isinstance(undone(job, rule, rule), int)


@pytest.mark.parametrize("hold", HOLDS)
def test_a_mistake_is_undone_whatever_the_hold(hold):
    assert undone(killed(2048, usage_mb=3500, **hold), MISTAKE, Rule()) == 7168


@pytest.mark.parametrize("rule", [Rule(max_retries=0), Rule(enabled=False), Rule(max_memory_mb=2048)])
def test_a_job_that_the_present_policy_would_have_left_held_is_left(rule):
    assert "would not have retried it" in undone(killed(2048), MISTAKE, rule)


def test_it_stops_at_the_size_to_which_the_next_pass_would_raise_it_again():
    class Siblings:
        def for_idle(self, job, rule):
            return 12288, ""

    assert undone(killed(2048), MISTAKE, replace(Rule(), raise_siblings=True), Siblings()) == 12288
