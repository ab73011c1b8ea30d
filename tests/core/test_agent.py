"""The parts of the agent that need no schedd: batches, turns, the time budget, and when a watch ends."""

import pytest
from builders import NOW, World, decide_job, killed
from hypothesis import given
from hypothesis import strategies as st

from autorelease.agent import batches
from autorelease.agent.time_budget import Budget
from autorelease.agent.watch import ALL_DONE, NEED_A_PERSON, Dag, Ending, Member, Remaining, any_can_move
from autorelease.core import notices
from autorelease.core.job import Notice, NoticeState, Record
from autorelease.core.policy import Policy
from autorelease.core.probe import Site
from autorelease.core.turns import in_turns

DUE, TRIED, SENT = NoticeState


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
    return [ending.exit_status(left._replace(seen_at=now)) for now, left in passes]


STUCK = Remaining(jobs=1, stuck=frozenset({"1.0"}))


def test_a_watch_ends_when_nothing_is_left_or_two_passes_find_it_all_stuck():
    assert statuses((0, Remaining(jobs=1)), (1, Remaining(jobs=1)), (2, Remaining(jobs=0))) == [None, None, ALL_DONE]
    assert statuses((0, STUCK), (1, STUCK)) == [None, NEED_A_PERSON]
    busy = STUCK._replace(jobs=2, can_move=True)
    assert statuses((0, busy), (1, busy), (2, STUCK)) == [None] * 3


def test_what_a_dag_says_counts_only_if_it_is_newer_than_the_last_change():
    reports = [(now, STUCK._replace(jobs=2, quiet_at=at)) for now, at in ((100, 90), (200, 119), (240, 239))]
    assert statuses(*reports) == [None, None, NEED_A_PERSON]


DAGMAN, HELD_NODE, OTHER_NODE = Member("1.0", 1, 0), Member("2.0", 2, 1), Member("3.0", 3, 1)
DAGS = {
    "its only node is stuck": ([HELD_NODE], Dag(0, scripts=0, nodes_queued=1), False),
    "a script runs": ([HELD_NODE], Dag(0, scripts=1, nodes_queued=1), True),
    "another node runs": ([HELD_NODE, OTHER_NODE], Dag(0, scripts=0, nodes_queued=2), True),
    "another has just ended": ([HELD_NODE], Dag(0, scripts=0, nodes_queued=2), True),
    "the other is a SERVICE node": ([HELD_NODE, OTHER_NODE], Dag(0, scripts=0, nodes_queued=1), False),
    "the node has another job": ([HELD_NODE, Member("2.1", 2, 1)], Dag(0, scripts=0, nodes_queued=1), True),
    "DAGMan has crashed": ([HELD_NODE], None, True),
}


@pytest.mark.parametrize(("nodes", "dag", "can_move"), DAGS.values(), ids=DAGS)
def test_whether_a_dag_can_move(nodes, dag, can_move):
    assert any_can_move([DAGMAN, *nodes], {1: dag} if dag else {}, frozenset({"2.0"})) == can_move


def due_among(*notices_and_owners):
    def given_up(notice, owner):
        return killed(65536, owner=owner, record=Record(gave_up=1, site_notice=notice, own_notice=Notice(SENT, NOW)))

    decisions = planned(*(given_up(*pair) for pair in notices_and_owners))
    return [decision.job.proc for decision in notices.due_now(decisions, True, NOW)]


def test_an_owner_gets_the_first_notice_at_once_and_then_one_an_hour_and_a_failed_one_after_a_pause():
    due = Notice(DUE)
    assert due_among((due, "a"), (None, "a"), (Notice(SENT, NOW - 3600), "a")) == [0]
    assert due_among((due, "a"), (Notice(SENT, NOW - 3599), "a"), (due, "b")) == [2]
    assert due_among((due, "a"), (Notice(TRIED, NOW - 599), "a"), (Notice(TRIED, NOW - 600), "b")) == [2]


def test_many_sizes_share_one_release_and_few_have_their_own():
    assert len(shapes(planned(*(killed(1024 * gb) for gb in range(1, 11))))) == 10
    assert len(shapes(planned(*(killed(1024 * gb) for gb in range(1, 12))))) == 1
