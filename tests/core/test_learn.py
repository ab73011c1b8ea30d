"""What is learned from siblings, and what the planner does with it."""

import itertools

import pytest
from builders import NOW, World, decide_job, killed
from hypothesis import given
from hypothesis import strategies as st
from strategies import rules

from autorelease.core.job import COMPLETED, HELD, IDLE, RUNNING, Job, Record, SlotEvidence
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Site
from autorelease.core.runs import JobRuns, Need
from autorelease.core.sizing import ladder
from autorelease.siblings.estimate import Estimate, Sibling, learn
from autorelease.siblings.evidence import GroupEstimate, Learner
from autorelease.units import round_up
from testpool.pool import kernel_message

BOTH = Policy(Rule(learn_retries=True, raise_siblings=True))


def learn_from(group, earlier, policy, now):
    return Learner(earlier, policy, now).learn_about(group, before=2)


def done(peak_mb, killed_mb=0, slot_mb=0):
    return Sibling(Need(killed_mb, slot_mb or round_up(peak_mb), peak_mb, True), 600, 600 if killed_mb else None)


def held(mb):
    return Sibling(Need(mb), None, 600)


def spread(least_mb, most_mb, jobs=8):
    return [done(least_mb + (most_mb - least_mb) * n // (jobs - 1), 4096, 32768) for n in range(jobs)]


@pytest.mark.parametrize(("least_mb", "most_mb"), [(4300, 4710), (19456, 20480)])
def test_a_killed_job_gets_just_above_what_its_siblings_needed_in_one_step(least_mb, most_mb):
    assert (
        most_mb <= learn([*spread(least_mb, most_mb), held(4096)], [], 4096, 65536).after_kill(4096) <= 1.15 * most_mb
    )


def test_three_siblings_are_enough_to_jump_a_gap_and_one_is_not():
    after = [learn([*spread(19456, 20480)[:jobs], held(4096)], [], 4096, 65536).after_kill(4096) for jobs in (1, 3)]
    assert after[0] < 19456 < after[1]


def test_the_worked_example_in_the_docs():
    estimate = learn([done(900)] * 80 + [done(7000, 1024)] * 20, [], 1024, 65536)
    assert (estimate.first_mb, estimate.ladder()) == (1024, [1024, 7296])
    assert learn([done(900)] * 20 + [done(1900, 1024)] * 80, [], 1024, 65536).ladder() == [1920]


def test_it_never_picks_a_size_that_would_kill_most_jobs_though_kills_are_cheap():
    quick_kills = [done(60000, 1024)._replace(killed_run_s=1)] * 800
    assert learn([done(900)] * 200 + quick_kills, [], 1024, 65536).first_mb >= 60000


def test_nothing_is_known_above_the_largest_sibling():
    estimate = learn([done(1500, 1024)] * 9, [], 1024, 65536)
    assert [estimate.after_kill(mb) for mb in (1024, 1536, 4096)] == [1664, 0, 0]


def test_idle_jobs_are_left_alone_until_three_have_been_killed():
    assert [bool(learn([held(1024)] * kills, [], 1024, 65536).first_mb) for kills in (1, 2, 3)] == [False, False, True]


def test_the_lesson_outlasts_the_kills_that_taught_it():
    assert (
        learn([done(1900)._replace(was_raised=True)] * 2000 + [done(1900, 1024)] * 9, [], 1024, 65536).first_mb == 1920
    )


def test_samples_are_not_believed_where_kills_show_that_they_miss():
    halved = [done(900, 1024, 2048)] * 10 + [done(900, 0, 2048)] * 90
    assert learn(halved, [], 1024, 65536).first_mb > 1024


def test_one_giant_does_not_size_the_rest():
    assert learn([done(20000, 1024), *[done(1200, 1024)] * 30], [], 1024, 65536).ladder()[0] == 1280


def test_an_earlier_submission_counts_if_it_had_a_kill_and_gives_way_to_this_one():
    earlier = [done(3000, 1024)] * 500
    assert learn([held(1024)], earlier, 1024, 65536).first_mb in range(3000, 3400)
    assert learn([held(1024)], [done(3000)] * 500, 1024, 65536).first_mb == 0
    assert learn([done(1200, 1024)] * 400, earlier, 1024, 65536).first_mb == 1280


def test_what_few_earlier_jobs_needed_is_still_known_for_a_retry():
    earlier = [done(900)] * 9980 + [done(3000, 1024)] * 20
    assert learn([held(1024)], earlier, 1024, 65536).ladder() == [1024, 3072]


@pytest.mark.parametrize(
    ("large_mb", "finished", "first_mb"), [(2000, 500, 2048), (4000, 500, 1920), (2000, 1000, 1920)]
)
def test_the_large_jobs_of_an_earlier_submission_are_allowed_for_while_that_costs_little(large_mb, finished, first_mb):
    earlier = [done(1900, 1024)] * 3000 + [done(large_mb, 1024)] * 3000  # none of them is among its newest
    assert learn([done(1900, 1024)] * finished, earlier, 1024, 65536).first_mb == first_mb


def test_both_kinds_of_earlier_job_count_though_they_took_turns():
    for pair in itertools.permutations([done(1200, 1024), done(9000, 1024)]):
        first_mb, retry_mb = learn([held(1024)], pair * 1000, 1024, 65536).ladder()
        assert first_mb == 1280
        assert 9000 <= retry_mb <= 9400


needs = st.tuples(st.integers(0, 9000), st.integers(0, 90000), st.integers(0, 90000)).map(lambda sizes: Need(*sizes))
seconds = st.none() | st.floats(0, 1e6)
groups = st.lists(st.builds(Sibling, needs, seconds, seconds), max_size=12)


@given(groups, groups, st.integers(1, 9000), st.integers(128, 70000))
def test_any_siblings_give_a_ladder_that_climbs_and_keeps_within_bounds(siblings, earlier, first_mb, cap_mb):
    rungs = learn(siblings, earlier, first_mb, cap_mb).ladder()
    assert all(lower < higher for lower, higher in itertools.pairwise(rungs))
    assert first_mb <= rungs[0] <= rungs[-1] <= max(cap_mb, round_up(first_mb))


def teaching(first_mb):
    return GroupEstimate(Estimate((first_mb,), (first_mb,), first_mb, first_mb, "why"), {})


def idle(request_mb, **record):
    return Job(1, 0, "a", IDLE, request_mb=request_mb, record=Record(**record))


OURS = {"first_mb": 1024, "basis": SlotEvidence.CHECKED}
IDLE_JOBS = {
    "too small": (idle(1000), 2048, "siblings", 2048),
    "its slot would be the same": (idle(2000), 2048, None, None),
    "its owner's larger request": (idle(9000), 2048, None, None),
    "our own larger guess": (idle(9000, to_mb=9000, **OURS), 2048, "taken_back", 2048),
    "never below its owner's": (idle(9000, to_mb=9000, **OURS), 512, "taken_back", 1024),
    "hardly larger": (idle(4224, to_mb=4224, **OURS), 4096, None, None),
    "edited since": (idle(9001, to_mb=9000, **OURS), 2048, None, None),
    "raised after a kill": (idle(9000, to_mb=9000, retry=1, **OURS), 2048, None, None),
    "raised by the first release": (idle(9000, to_mb=9000, first_mb=896), 2048, None, None),
    "opted out": (idle(1000)._replace(opted_out=True), 2048, None, None),
    "its owner's cap": (idle(1000)._replace(owner_cap_mb=1500), 2048, "siblings", 1500),
}


@pytest.mark.parametrize(("job", "first_mb", "reason", "new_mb"), IDLE_JOBS.values(), ids=IDLE_JOBS)
def test_idle_jobs(job, first_mb, reason, new_mb):
    decision = decide_job(job, World(), BOTH, Site(), NOW, teaching(first_mb))
    assert ((decision.reason, decision.new_mb) if decision else (None, None)) == (reason, new_mb)


def test_a_guess_can_be_taken_back_to_its_owners_request_and_no_further():
    raised = decide_job(idle(1000), World(), BOTH, Site(), NOW, teaching(4096)).change.record
    assert decide_job(idle(4096, **raised._asdict()), World(), BOTH, Site(), NOW, teaching(128)).new_mb == 1024


def test_each_key_does_only_its_own_part():
    for rule, expected in [(Rule(learn_retries=True), (2304, None)), (Rule(raise_siblings=True), (4096, 2304))]:
        given = World(), Policy(rule), Site(), NOW, teaching(2304)
        for_idle = decide_job(idle(1024), *given)
        assert (decide_job(killed(), *given).new_mb, for_idle and for_idle.new_mb) == expected


@given(st.integers(1, 64), rules)
def test_small_learned_steps_never_leave_a_job_held_that_plain_raises_would_have_rescued(steps, rule):
    first_mb, policy = 128 * steps, Policy(rule).with_values(learn_retries=True)
    job = killed(first_mb)
    for _ in range(rule.max_retries + 700):
        decision = decide_job(job, World(), policy, Site(), NOW, teaching(job.request_mb + 128))
        if not decision.new_mb:
            break
        job = killed(decision.new_mb, record=decision.change.record, num_holds=job.num_holds + 1)
    assert decision.reason in ("max_retries", "max_memory")
    assert job.request_mb >= ladder(first_mb, rule)[-1]


def test_a_node_that_is_tried_again_starts_where_it_got_to():
    failed = killed(
        4096,
        status=COMPLETED,
        provisioned_mb=8192,
        node="A",
        record=Record(hold=2, retry=3, first_mb=1024, from_mb=4096, to_mb=8192),
    )
    learned = learn_from([JobRuns(failed, exit_code=1)], [], BOTH, NOW)
    again, other = (idle(1024)._replace(node=name) for name in "AB")
    assert decide_job(again, World(), BOTH, Site(), NOW, learned).new_mb == 8192
    assert decide_job(other, World(), BOTH, Site(), NOW, learned) is None
    assert decide_job(killed(1024, node="A"), World(), BOTH, Site(), NOW, learned).new_mb == 8192


def test_running_jobs_count_once_they_have_outlasted_the_killed_ones():
    kills = [
        JobRuns(killed(1024, message=kernel_message(1024), status=HELD), starts=1, last_run_s=100, all_runs_s=100)
    ] * 3

    def first_mb(age, earlier=()):
        running = JobRuns(Job(1, 0, "a", RUNNING, request_mb=1024, since=NOW - age))
        return learn_from([*kills, *[running] * 200], earlier, BOTH, NOW).estimate.first_mb

    assert first_mb(101) == 1024 < first_mb(99)
    later_kills = [kill._replace(last_run_s=900, all_runs_s=900) for kill in kills]
    assert first_mb(901, later_kills) == 1024 < first_mb(899, later_kills)  # the first to be killed are the quickest
    quick_kills = [kill._replace(last_run_s=1, all_runs_s=1) for kill in kills] * 100
    assert first_mb(99, quick_kills) > 1024


def succeeded(request_mb, peak_mb, **more):
    job = Job(1, 0, "a", COMPLETED, request_mb=request_mb, provisioned_mb=request_mb, usage_mb=peak_mb)
    return JobRuns(job._replace(**more), exit_code=0, starts=1, last_run_s=600, all_runs_s=600)


@pytest.mark.parametrize(("record", "sizes_idle_jobs"), [(Record(), False), (Record(first_mb=1024, to_mb=4096), True)])
def test_our_raises_count_as_kills_and_an_owners_larger_requests_do_not(record, sizes_idle_jobs):
    learned = learn_from([JobRuns(killed(1024), starts=1), *[succeeded(4096, 3000, record=record)] * 9], [], BOTH, NOW)
    assert bool(decide_job(idle(1024), World(), BOTH, Site(), NOW, learned)) == sizes_idle_jobs
    assert decide_job(killed(1024), World(), BOTH, Site(), NOW, learned).new_mb in range(3000, 3400)


def test_a_node_inherits_its_request_and_not_its_slot_until_it_has_done_without():
    record = Record(hold=1, retry=2, first_mb=1024, from_mb=1024, to_mb=2048)
    failed = JobRuns(killed(1024, status=COMPLETED, request_mb=2048, provisioned_mb=65536, node="A", record=record), 1)

    def next_try_mb(*newest_first):
        return learn_from(newest_first, [], BOTH, NOW).as_last_time(idle(1024)._replace(node="A"), BOTH.default)[0]

    assert next_try_mb(failed) == 2048
    assert next_try_mb(succeeded(2048, 1500, node="A", record=Record(first_mb=1024, to_mb=2048)), failed) == 2048
    assert next_try_mb(succeeded(1024, 500, node="A"), failed) == 0
