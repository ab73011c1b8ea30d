"""The parts of the agent that need no schedd: batches, turns, the time budget, and when a watch ends."""

from builders import NOW, World, decide_job, killed
from hypothesis import given
from hypothesis import strategies as st

from autorelease.agent import batches
from autorelease.agent.time_budget import Budget
from autorelease.agent.watch import ALL_DONE, NEED_A_PERSON, Ending, Remaining
from autorelease.core.policy import Policy
from autorelease.core.probe import Site
from autorelease.core.turns import in_turns


def planned(*jobs):
    return [decide_job(job._replace(proc=proc), World(), Policy(), Site(), NOW) for proc, job in enumerate(jobs)]


def shapes(decisions):
    return [[[one.job.proc for one in lot] for lot in batch] for batch in batches.batches(decisions)]


def test_jobs_share_what_writes_they_can_and_notes_come_last():
    jobs = [killed(65536), killed(2048), killed(2048), killed(2048, num_holds=2), killed(opted_out=True)]
    assert shapes(planned(*jobs)) == [[[1, 2], [3]], [[0]]]


def test_an_owner_with_one_job_does_not_wait_behind_one_with_hundreds_of_records():
    many = [killed(2048, num_holds=holds, since=NOW - 999) for holds in range(1, 500)]
    written = [proc for batch in shapes(planned(*many, killed(40000, owner="bob"))) for lot in batch for proc in lot]
    assert written.index(499) <= batches.ROUND


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([1024, 2048, 65536]), st.integers(1, 2))))
def test_every_change_is_in_exactly_one_lot_of_equal_changes(jobs):
    decisions = planned(*(killed(mb, owner=owner, num_holds=holds) for owner, mb, holds in jobs))
    lots = [lot for batch in batches.batches(decisions) for lot in batch]
    assert sorted(one.job.proc for lot in lots for one in lot) == list(range(len(jobs)))
    assert all(len({one.change for one in lot}) == 1 for lot in lots)


def test_no_batch_is_larger_than_the_limit(monkeypatch):
    monkeypatch.setattr(batches, "BATCH", 2)
    assert shapes(planned(*[killed()] * 5)) == [[[0, 1]], [[2, 3]], [[4]]]


def test_turns_by_count_and_by_time():
    assert "".join(in_turns("aaAAbBc", str.lower)) == "abcaBAA"
    spent, order = [0], ""
    for item in in_turns("sssqqq", str, clock=lambda: spent[0]):
        spent[0] += 10 if item == "s" else 1
        order += item
    assert order == "sqqqss"


def answers(timeout, *times, jobs=0):
    """Whether there is time at each of these moments."""
    budget = Budget(timeout, clock=iter([0, *times]).__next__)
    return [budget.has_time(jobs) for _ in times]


def test_writing_stops_in_time_to_tell_of_it():
    assert answers(50, 38, 39, 40) == [True, True, False]
    assert answers(50, 49, 49.1) == [True, False]  # the first write is always made
    assert answers(50, 1, 16, 21) == [True, True, False]  # another write of 15 s might not end
    assert answers(50, 38, 39, jobs=100_000) == [True, False]


def statuses(*passes):
    ending = Ending()
    return [ending.exit_status(left, now) for now, left in passes]


STUCK = Remaining(jobs=1, stuck=frozenset({"1.0"}))


def test_a_watch_ends_when_nothing_is_left_or_two_passes_find_it_all_stuck():
    assert statuses((0, Remaining(jobs=1)), (1, Remaining(jobs=1)), (2, Remaining(jobs=0))) == [None, None, ALL_DONE]
    assert statuses((0, STUCK), (1, STUCK)) == [None, NEED_A_PERSON]
    assert statuses((0, STUCK._replace(jobs=2)), (1, STUCK._replace(jobs=2)), (2, STUCK)) == [None] * 3


def test_a_dag_gets_time_to_submit_more():
    left = STUCK._replace(jobs=2, dags=1)
    assert statuses((0, left), (19, left), (20, left)) == [None, None, NEED_A_PERSON]
