"""The planner, as case tables."""

from fractions import Fraction

import pytest
from builders import NOW, World, decide_job, killed

from autorelease.core.decision import Reason
from autorelease.core.giving_up import size_by_hand
from autorelease.core.job import IDLE, RUNNING, Notice, NoticeState, Record, SlotEvidence
from autorelease.core.plan import within_max_releases
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Limit, Site
from autorelease.core.sizing import ladder
from autorelease.units import DAY
from testpool.pool import kernel_message


def decide(job, world=None, site=Site(), **rule):  # noqa: B008
    return decide_job(job, world or World(), Policy(Rule(**rule)), site, NOW)


@pytest.mark.parametrize(
    ("first", "settings", "rungs"),
    [
        (2048, {}, [2048, 4096, 8192, 16384, 32768]),
        (6, {"max_retries": 2}, [6, 1024, 2048]),
        (40000, {}, [40000, 65536]),
        (1280, {"factor": Fraction(11, 10), "max_retries": 1}, [1280, 1408]),
        (128, {"max_memory_mb": 500}, [128, 500]),
        (900, {"max_memory_mb": 1000}, [900]),
    ],
)
def test_ladders(first, settings, rungs):
    assert ladder(first, Rule(**settings)) == rungs


STOCK = {"code": 21, "message": "memory usage exceeded request_memory", "usage_mb": 1030, "rounded_usage_mb": 1221}
GENTLY = {"factor": Fraction(11, 10)}
THREE_RELEASES = {"site": Site(system_max_releases=3)}
HELD_JOBS = {
    "plain": (killed(), {}, "retry", 4096),
    "min_memory": (killed(128), {}, "retry", 1024),
    "one try at the cap": (killed(40960), {}, "retry", 65536),
    "at the cap": (killed(65536), {}, "max_memory", None),
    "used more than the cap": (killed(usage_mb=70000), {}, "max_memory", None),
    "raised a little by hand": (killed(request_mb=3000), {}, "retry", 4096),
    "raised enough by hand": (killed(request_mb=9000), {}, "already_raised", 9000),
    "raised past the cap by hand": (killed(request_mb=90000), {}, "max_memory", None),
    "a limit just under its slot": (killed(message=kernel_message(1900)), {}, "retry", 3840),
    "a limit far under its slot": (killed(message=kernel_message(1024)), {}, "retry", 4096),
    "a limit under its slot, at the cap": (killed(65536, message=kernel_message(61800)), {}, "max_memory", None),
    "no size anywhere": (killed(0, message=""), {}, "size_unknown", None),
    "opted out": (killed(opted_out=True), {}, "opted_out", None),
    "local universe": (killed(universe=12), {}, "not_vanilla", None),
    "another manager": (killed(manager="a router"), {}, "other_manager", None),
    "disabled": (killed(), {"enabled": False}, "rule_disabled", None),
    "a newer record": (killed(newer_record=True), {}, "newer_record", None),
    "an unsteady request": (killed(), {"world": World(steady=False)}, "unreadable", None),
    "owner's cap": (killed(owner_cap_mb=3000), {}, "retry", 3000),
    "owner's cap, reached": (killed(owner_cap_mb=2048), {}, "owner_cap", None),
    "owner's cap, no size": (killed(owner_cap_mb=0), {}, "owner_cap", None),
    "owner's cap, too high": (killed(40960, owner_cap_mb=10**6), {}, "retry", 65536),
    "a week old": (killed(since=NOW - 7 * DAY), {}, "retry", 4096),
    "over a week old": (killed(since=NOW - 7 * DAY - 1), {}, "max_hold_age", None),
    "last retry": (killed(record=Record(hold=0, retry=3)), {}, "retry", 4096),
    "no retries left": (killed(record=Record(hold=0, retry=4)), {}, "max_retries", None),
    "the site's retries count": (killed(record=Record(hold=0, retry=2), native_retries=2), {}, "max_retries", None),
    "recorded, not yet raised": (
        killed(record=Record(hold=1, retry=4, first_mb=128, from_mb=2048, to_mb=4096)),
        {},
        "retry",
        4096,
    ),
    "raised, not yet released": (
        killed(request_mb=2560, record=Record(hold=1, retry=1, first_mb=128, from_mb=2048, to_mb=2560)),
        {},
        "already_raised",
        2560,
    ),
    "killed at the old limit": (
        killed(request_mb=4096, record=Record(hold=0, retry=1, first_mb=2048, from_mb=2048, to_mb=4096)),
        {},
        "limit_not_lifted",
        None,
    ),
    "a forged raise": (killed(record=Record(hold=1, retry=1, to_mb=2048)), {}, "limit_not_lifted", None),
    "at SYSTEM_MAX_RELEASES": (killed(num_holds=3), THREE_RELEASES, "retry", 4096),
    "past SYSTEM_MAX_RELEASES": (killed(num_holds=4), THREE_RELEASES, "system_max_releases", None),
    "own recipe": (killed(num_holds=2), {"world": World(recipe=3000), **THREE_RELEASES}, "own_recipe", None),
    "own recipe, which the schedd has stopped": (
        killed(num_holds=3),
        {"world": World(recipe=3000), **THREE_RELEASES},
        "retry",
        4096,
    ),
    "own recipe that does not grow": (killed(), {"world": World(recipe=2048)}, "retry", 4096),
    "native retry, spent": (killed(native_rungs=(1024, 2048)), {}, "other_manager", None),
    "native retry, up to its top": (killed(native_rungs=(3000,)), {}, "retry", 3000),
    "native retry, its next rung": (killed(native_rungs=(6000, 9000)), {}, "retry", 6000),
    "native retry, a ceiling alone": (killed(native_rungs=(9000,)), {}, "retry", 4096),
    "must clear rounded usage": (killed(1024, **STOCK), GENTLY, "retry", 1280),
    "cannot clear rounded usage": (killed(1024, **STOCK), {"max_memory_mb": 1200}, "max_memory", None),
    "the kernel does not round": (killed(1024, rounded_usage_mb=1221), GENTLY, "retry", 1152),
    "site unknown": (killed(), {"site": Site(problem="x")}, "site_unknown", None),
    "its shadow has not exited": (killed(has_shadow=True), {}, "changed", None),
    "and never will": (killed(has_shadow=True, since=NOW - 3600), {}, "retry", 4096),
    "collector silent": (killed(), {"world": World(None)}, "slots_unknown", None),
    "collector not needed": (killed(), {"world": World(None), "check_slots": False}, "retry", 4096),
    "capped by a slot": (killed(), {"world": World(3000)}, "retry", 3000),
    "at the largest slot": (killed(), {"world": World(2048)}, "largest_slot", None),
    "refused by every slot": (killed(), {"world": World(9000, takes_it=False)}, "largest_slot", None),
    "at the largest pilot": (killed(), {"world": World(2048, pilots=True)}, "retry", 4096),
    "its pilots have gone": (killed(ran_on_a_pilot=True), {"world": World(9000, takes_it=False)}, "retry", 4096),
    "capped by a draining machine": (killed(), {"world": World(3000, draining=True)}, "retry", 3000),
    "ran out of sight": (killed(), {"world": World(2047)}, "retry", 4096),
    "ran in another pool": (killed(flocked=True), {"world": World(3000)}, "retry", 4096),
    "its machine is rebooting": (killed(3000, record=Record(hold=0, retry=1, slot_mb=3000)), {}, "largest_slot", None),
    "a larger machine has come": (
        killed(3000, record=Record(hold=0, retry=1, slot_mb=3000)),
        {"world": World(5000)},
        "retry",
        5000,
    ),
    "a submit requirement": (killed(), {"world": World(limit=Limit(3000, "A"))}, "retry", 3000),
    "at a submit requirement": (killed(), {"world": World(limit=Limit(2048, "A"))}, "max_memory", None),
    "an opaque submit requirement": (killed(), {"world": World(limit=Limit(None, "A"))}, "cannot_foresee", None),
    "would be removed": (killed(), {"world": World(effect=Reason.WOULD_BE_REMOVED)}, "would_be_removed", None),
}


@pytest.mark.parametrize(("job", "given", "reason", "new_mb"), HELD_JOBS.values(), ids=HELD_JOBS)
def test_held_jobs(job, given, reason, new_mb):
    decision = decide(job, **given)
    assert (decision.reason, decision.new_mb) == (reason, new_mb)


def test_the_first_rule_that_matches_wins():
    policy = Policy(rules=(Rule("a", "A"), Rule("b", "B", factor=Fraction(3)), Rule("c", "C")))
    decision = decide_job(killed(), World(rules=("C", "B")), policy, Site(), NOW)
    assert (decision.rule.name, decision.new_mb) == ("b", 6144)


BOTH_DUE = dict.fromkeys(["site_notice", "own_notice"], Notice(NoticeState.DUE))
RECORDS = {
    "blind": (
        killed(2100),
        World(),
        Record(
            hold=1,
            retry=1,
            first_mb=2048,
            from_mb=2048,
            to_mb=4352,
            slot_mb=0,
            asked_mb=4096,
            basis=SlotEvidence.NO_SLOTS,
        ),
    ),
    "capped": (
        killed(),
        World(3000),
        Record(
            hold=1,
            retry=1,
            first_mb=2048,
            from_mb=2048,
            to_mb=3000,
            slot_mb=3000,
            basis=SlotEvidence.CHECKED,
            wanted_mb=4096,
        ),
    ),
    "just the slot's size": (
        killed(),
        World(4096),
        Record(hold=1, retry=1, first_mb=2048, from_mb=2048, to_mb=4096, slot_mb=4096, basis=SlotEvidence.CHECKED),
    ),
    "a second raise": (
        killed(num_holds=5, record=Record(hold=1, retry=1, first_mb=512, gave_up=1)),
        World(9000),
        Record(hold=5, retry=2, first_mb=512, from_mb=2048, to_mb=4096, slot_mb=0, basis=SlotEvidence.CHECKED),
    ),
    "a person's size": (
        killed(request_mb=5000),
        World(),
        Record(hold=1, retry=1, first_mb=2048, from_mb=2048, to_mb=5000, slot_mb=0, basis=SlotEvidence.NOT_OURS),
    ),
    "no slot": (killed(), World(2048), Record(slot_mb=2048, no_slot_since=NOW)),
    "given up": (
        killed(since=NOW - 1200, record=Record(no_slot_since=NOW - 1200)),
        World(2048),
        Record(slot_mb=2048, no_slot_since=NOW - 1200, gave_up=1, gave_up_for="largest_slot", **BOTH_DUE),
    ),
}


@pytest.mark.parametrize(("job", "world", "record"), RECORDS.values(), ids=RECORDS)
def test_the_record(job, world, record):
    assert decide(job, world).change.record == record


def test_giving_up_is_news_once_for_each_hold_and_only_for_our_own_jobs():
    first = decide(killed(65536))
    assert first.gives_up
    assert decide(killed(65536, record=first.change.record)).change is None
    assert decide(killed(65536, record=first.change.record, num_holds=2)).gives_up
    for fields in ({"opted_out": True}, {"manager": "x"}, {"newer_record": True}, {"since": 1}):
        assert decide(killed(65536, **fields)).change is None


def test_the_size_to_set_by_hand_can_run_and_is_safe():
    def by_hand(job, world):
        return size_by_hand(decide(job, world, max_retries=0), world, Site())

    assert by_hand(killed(128), World()) == 1024
    assert by_hand(killed(65536), World()) == 131072
    assert by_hand(killed(), World(3000)) == 3000
    assert by_hand(killed(), World(2048)) == 0
    assert by_hand(killed(), World(effect=Reason.WOULD_BE_REMOVED)) == 0


def raised(basis=SlotEvidence.NO_SLOTS, waited=20 * 60, to_mb=65536, wanted_mb=0, **fields):
    """Killed at 40,000 MB, raised to 64 GB, released an hour ago, and first found with no slot `waited` ago."""
    record = Record(hold=1, retry=1, first_mb=39936, from_mb=39936, to_mb=to_mb, basis=basis, wanted_mb=wanted_mb)
    record = record._replace(no_slot_since=0 if waited is None else NOW - waited)
    return killed(40000, **{"status": IDLE, "request_mb": to_mb, "record": record, "since": NOW - 3600, **fields})


CUT_SHORT = raised(waited=None, to_mb=48000, wanted_mb=65536)
IDLE_JOBS = {
    "too large": (raised(), World(48000), "taken_back", 48000),
    "its machine has gone": (raised(SlotEvidence.CHECKED), World(48000), "taken_back", 48000),
    "at the first look": (raised(waited=None), World(48000), "waits", None),
    "a second too early": (raised(waited=20 * 60 - 1), World(48000), "waits", None),
    "it has run since the note": (raised(since=NOW - 60), World(48000), "waits", None),
    "fits": (raised(waited=None), World(65536), None, None),
    "fits again": (raised(), World(65536), "has_a_slot", None),
    "a draining machine might take it": (raised(), World(65536, draining=True), None, None),
    "still no slots": (raised(), World(), None, None),
    "collector silent": (raised(), World(None), None, None),
    "edited since": (raised(request_mb=70000), World(48000), None, None),
    "started": (raised(status=RUNNING), World(48000), None, None),
    "opted out since": (raised(opted_out=True), World(48000), None, None),
    "in a pool of its owner's choice": (raised(flocked=True), World(48000), None, None),
    "raised by a policy that does without slots": (raised(SlotEvidence.UNCHECKED), World(48000), None, None),
    "a person's size": (raised(SlotEvidence.NOT_OURS), World(48000), "largest_slot", None),
    "only the size that killed it": (raised(), World(40000), "largest_slot", None),
    "just above that": (raised(), World(40001), "taken_back", 40001),
    "its limit is known only roughly": (raised(message="", provisioned_mb=0), World(40001), "largest_slot", None),
    "it used more than its limit": (raised(message=kernel_message(40000, 50000)), World(48000), "largest_slot", None),
    "lowering would remove it": (raised(), World(48000, effect=Reason.WOULD_BE_REMOVED), "largest_slot", None),
    "a larger machine is back": (CUT_SHORT, World(90000), "restored", 65536),
    "a somewhat larger one": (CUT_SHORT, World(50000), "restored", 50000),
    "which is draining": (CUT_SHORT, World(90000, draining=True), None, None),
    "a forged wish": (raised(to_mb=48000, wanted_mb=10**6), World(10**6), "restored", 65536),
    "its machine stands empty": (raised(to_mb=48010), World(48010, empty=True), "taken_back", 48000),
    "and does not tempt it back": (CUT_SHORT, World(48010, empty=True), None, None),
}


@pytest.mark.parametrize(("job", "world", "outcome", "new_mb"), IDLE_JOBS.values(), ids=IDLE_JOBS)
def test_our_own_raises_as_the_slots_change(job, world, outcome, new_mb):
    decision = decide(job, world)
    if decision is None:
        assert outcome is None
    else:
        assert ("waits" if decision.is_patient else decision.reason, decision.new_mb) == (outcome, new_mb)
        assert decision.gives_up == (outcome == "largest_slot")


def test_a_smaller_cap_lowers_nothing_and_only_limits_a_restoration():
    assert decide(raised(), World(48000), max_memory_mb=44000).new_mb == 48000
    assert decide(CUT_SHORT, World(90000), max_memory_mb=44000) is None
    assert decide(CUT_SHORT, World(90000), max_memory_mb=50000).change.record.wanted_mb == 65536


def test_what_an_earlier_release_gave_up_on_is_not_news_again():
    for job in (raised(waited=None), killed(40000)):
        decision = decide(job._replace(record=job.record._replace(gave_up=1)), World(40000))
        assert (decision.needs_a_person, decision.gives_up) == (True, False)


def test_owners_take_turns_and_each_ones_longest_held_job_goes_first():
    ages = [("a", 10), ("a", 50), ("a", 30), ("b", 5), ("b", 6), ("c", 1)]
    jobs = [killed(owner=owner, proc=proc, since=NOW - age) for proc, (owner, age) in enumerate(ages)]
    decisions = [decide(job) for job in [*jobs, killed(65536, owner="c", proc=9, since=NOW - 99)]]

    def raised_with(limit):
        return [one.job.proc for one in within_max_releases(decisions, limit) if one.new_mb]

    assert [raised_with(limit) for limit in (0, 1, 3, 4, 6)] == [[], [1], [1, 4, 5], [1, 2, 4, 5], [0, 1, 2, 3, 4, 5]]
    assert within_max_releases(decisions, 1)[0].reason == "max_releases"
