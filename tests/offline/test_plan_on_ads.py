"""The planner on real ads: what their expressions mean, and properties that hold for any ad and any policy."""

import itertools
import re

import pytest
from builders import NOW, as_the_schedd_stores, decide_job, held_ad, with_probe
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from strategies import rules, sizes

from autorelease.condor import classads
from autorelease.condor.record import record_text
from autorelease.core.decision import ACTIONS
from autorelease.core.job import Record
from autorelease.core.policy import NamedHold, Policy, Rule
from autorelease.core.probe import Site
from autorelease.core.sizing import ladder
from autorelease.units import round_up
from testpool.pool import kernel_message


def decision_for(attrs, rule=Rule(), slot_mb=0, holds=(), site=Site()):  # noqa: B008
    slots, policy = [f"Memory = {slot_mb}\n"] if slot_mb else [], Policy(rule, (), holds)
    return with_probe(held_ad(**attrs), lambda probe: decide_job(probe.job(), probe, policy, site, NOW), slots, site)


def quoting(text, code=26, **attrs):
    """A hold at 4000 MB, an hour into its run and a day ago, whose message quotes the site's expression."""
    message = f"The system macro SYSTEM_PERIODIC_HOLD expression '{text}' evaluated to TRUE"
    if code == 21:
        message = (
            f"The startd put this job on hold.  (At preemption time, WANT_HOLD evaluated to true: WANT_HOLD = {text})"
        )
    hold = {"HoldReasonCode": code, "HoldReasonSubCode": 0, "HoldReason": f'"{message}"', "LastJobStatus": 2}
    run = {"EnteredCurrentStatus": NOW - 86400, "JobCurrentStartDate": NOW - 90000, "MemoryProvisioned": 4096}
    return {"RequestMemory": 4000, **hold, **run, **attrs}


TIME_OR_MEMORY = "(JobStatus == 2 && time() - JobCurrentStartDate > {}) || MemoryUsage > 1.2 * RequestMemory"
DELAYED = {"RequestMemory": "2048 * (1 + NumHolds)", "MemoryProvisioned": 2048, "EnteredCurrentStatus": NOW}
RAN_3_HOURS = {
    **dict.fromkeys(
        ["RemoteWallClockTime", "LastRemoteWallClockTime", "RemoteUserCpu", "CumulativeRemoteUserCpu"], 10800
    ),
    "QDate": NOW - 11000,
}
NATIVE = {"TransformOnEvict": '"RequestDisk RequestMemory"', "MemoryProvisioned": 2048}
ADS = {
    "a size in quotes": ({"RequestMemory": '"2GB"'}, "retry", 4096),
    "a fraction": ({"RequestMemory": "1520.475"}, "retry", 3072),
    "undefined": ({"RequestMemory": "undefined"}, "size_unknown", None),
    "undefined, with a slot": ({"RequestMemory": "undefined", "MemoryProvisioned": 700}, "retry", 1408),
    "the machine's default": (
        {"RequestMemory": 1, "MemoryProvisioned": 3800, "HoldReasonCode": 21, "HoldReason": '"memory"'},
        "retry",
        7680,
    ),
    "random": ({"RequestMemory": "2048 + random(9)"}, "unreadable", None),
    "random, in a string": ({"RequestMemory": 'eval("2048 + random(9)")'}, "unreadable", None),
    "the clock": ({"RequestMemory": "2048 + Tick", "Tick": "time() % 100"}, "unreadable", None),
    "the clock, but steady": ({"RequestMemory": "time() > 0 ? 2048 : 1"}, "retry", 4096),
    **{
        f"wanted: {no}": ({"WantAutorelease": no}, "opted_out", None)
        for no in ('"False"', "false", "no", "Off", "flase", "0", "1 > 2")
    },
    **{
        f"wanted: {yes}": ({"WantAutorelease": yes}, "retry", 4096)
        for yes in ("true", "yes", "ON", '"True"', "1", "undefined")
    },
    "a cap in quotes": ({"AutoreleaseMaxMemory": '"3 GB"'}, "retry", 3072),
    "a cap that is no size": ({"AutoreleaseMaxMemory": "lots"}, "owner_cap", None),
    "format 2": ({"Autorelease": "[Version = 2; Tries = 4]"}, "newer_record", None),
    "format 1, with more fields": ({"Autorelease": "[Version = 1; Hold = 0; Retry = 4; New = 1]"}, "max_retries", None),
    "quoted, memory": (quoting(TIME_OR_MEMORY.format(7200), MemoryUsage=4900), "retry", 10240),
    "quoted, time": (quoting(TIME_OR_MEMORY.format(3000), MemoryUsage=4300), None, None),
    "quoted, both": (quoting(TIME_OR_MEMORY.format(3000), MemoryUsage=4900), None, None),
    "quoted, raised by hand since": (
        quoting("MemoryUsage > RequestMemory", MemoryUsage=4050, RequestMemory=9000),
        "already_raised",
        9000,
    ),
    "quoted, a fixed ceiling": (quoting("MemoryUsage > 3900", MemoryUsage=4300), None, None),
    "quoted, wasteful": (quoting("RequestMemory > 1.01 * MemoryUsage", MemoryUsage=3900), None, None),
    "quoted, no word of memory": (quoting("Over", Over="Peak > RequestMemory", Peak=4200), "retry", 8192),
    "quoted by a startd": (quoting("TARGET.MemoryUsage > MY.Memory || Hot", 21, MemoryUsage=4200), "retry", 8704),
    "quoted by a startd, another clause": (quoting("MemoryUsage > Memory || Hot", 21, MemoryUsage=3900), None, None),
    "a release in an hour": (
        {**DELAYED, "PeriodicRelease": "time() - EnteredCurrentStatus > 3600"},
        "own_recipe",
        None,
    ),
    "the same, by another name": (
        {**DELAYED, "PeriodicRelease": "Age > 600", "Age": "CurrentTime - EnteredCurrentStatus"},
        "own_recipe",
        None,
    ),
    "a release that never comes": (
        {**DELAYED, "PeriodicRelease": "time() > 0 && NumHolds < 1"},
        "already_raised",
        4096,
    ),
    "native, one size": (
        {**NATIVE, "TransformBody_RequestMemory": '"REQUIREMENTS x\036SET RequestMemory 3000"'},
        "retry",
        3000,
    ),
    "native, spent": ({**NATIVE, "MaxRequestMemory": 2048}, "other_manager", None),
    "native, sizes unknown": (NATIVE, "other_manager", None),
    "a remove that hides what it reads": (
        {"PeriodicRemove": 'RequestMemory > eval("Most")', "Most": 3000},
        "would_be_removed",
        None,
    ),
    "a remove that cannot be evaluated": (
        {"PeriodicRemove": "RequestMemory > 3000 && siteFunction(Owner)"},
        "cannot_foresee",
        None,
    ),
    "the same, about another size": (
        {"PeriodicRemove": "Cpus > 9 || (siteFunction(Owner) && RequestMemory > 5000)"},
        "retry",
        4096,
    ),
    "a function's name in a string": ({"PeriodicRemove": 'Cmd =?= "run(1)"'}, "retry", 4096),
    "a limit on all runs": ({**RAN_3_HOURS, "PeriodicRemove": "RemoteWallClockTime > 14400"}, "would_be_removed", None),
    "the same, with a checkpoint": (
        {**RAN_3_HOURS, "PeriodicRemove": "RemoteWallClockTime > 14400", "SuccessCheckpointExitCode": 85},
        "retry",
        4096,
    ),
    "a limit on all CPU time": (
        {**RAN_3_HOURS, "PeriodicHold": "CumulativeRemoteUserCpu > 14400"},
        "would_be_held",
        None,
    ),
    "a limit since submission": ({**RAN_3_HOURS, "PeriodicRemove": "time() - QDate > 14400"}, "would_be_removed", None),
    "a deadline": ({**RAN_3_HOURS, "PeriodicRemove": f"CurrentTime > {NOW + 60}"}, "would_be_removed", None),
    "a limit on each run, nearly met": (
        {**RAN_3_HOURS, "PeriodicRemove": "JobStatus == 2 && time() - JobCurrentStartDate > 10790"},
        "retry",
        4096,
    ),
    "a ceiling that rises": ({"PeriodicHold": "ResidentSetSize > 1024 * RequestMemory"}, "retry", 4096),
    "a ceiling that does not": ({"PeriodicHold": "MemoryUsage > 2048", "MemoryUsage": 90}, "would_be_held", None),
    "a hold at the next start": (
        {"PeriodicHold": "JobStatus == 2 && NumJobStarts > 1", "NumJobStarts": 1},
        "would_be_held",
        None,
    ),
}


@pytest.mark.parametrize(("attrs", "reason", "new_mb"), ADS.values(), ids=ADS)
def test_decisions(attrs, reason, new_mb):
    decision = decision_for(attrs)
    assert ((decision.reason, decision.new_mb) if decision else (None, None)) == (reason, new_mb)


def test_a_sites_own_expression_decides_whatever_its_reason_says():
    site = Site(hold=(classads.from_old(TIME_OR_MEMORY.format(7200)),))
    by_memory = quoting("", MemoryUsage=4900, HoldReason='"Policy 7"')
    by_time = quoting("", MemoryUsage=4900, HoldReason='"Memory or time"', JobCurrentStartDate=1)
    assert decision_for(by_memory, site=site).reason == "retry"
    assert decision_for(by_time, site=site) is None


junk = st.sampled_from(["undefined", "error", "true", '"x"', '"8GB"', "-1", "0", "1e18", "2.5", "{}", "TARGET.Memory"])
values = sizes | junk
counts = st.integers(-1, 5)
records = (
    st.tuples(counts, counts, sizes, sizes, sizes, sizes)
    .map(lambda fields: Record(*fields))
    .map(lambda record: record_text(record, "x", 0))
)
messages = st.builds(kernel_message, sizes, sizes) | st.sampled_from(["memory", "out-of-memory event", "disk", ""])
odd_ads = st.fixed_dictionaries(
    {
        "HoldReasonCode": st.sampled_from([34, 34, 1, 3, 21, 26]),
        "HoldReasonSubCode": st.sampled_from([102, 0, 104]),
        "HoldReason": messages.map('"{}"'.format),
        "RequestMemory": values,
        "NumHolds": counts,
    },
    optional={
        **dict.fromkeys(["MemoryProvisioned", "MemoryUsage", "ResidentSetSize_RAW", "AutoreleaseMaxMemory"], values),
        "Autorelease": records | junk,
    },
)


@st.composite
def killed_jobs(draw):
    """A plausible kill, with a cap and a slot that are near enough to its next request to matter."""
    request_mb = draw(st.integers(1, 30000))
    limit_mb = round_up(request_mb)
    above = st.integers(limit_mb + 1, 4 * limit_mb)
    by_policy = {"HoldReasonCode": 21, "HoldReason": '"memory usage exceeded request_memory"'}
    attrs = {
        "RequestMemory": request_mb,
        "MemoryProvisioned": limit_mb,
        "ResidentSetSize": draw(st.integers(1, limit_mb + 9)) * 1024,
        "MemoryUsage": "(ResidentSetSize + 1023) / 1024",
        "AutoreleaseMaxMemory": draw(st.none() | above),
        **draw(st.sampled_from([by_the_kernel(request_mb), by_policy])),
    }
    rule = draw(st.builds(Rule, min_memory_mb=st.integers(0, 4096), max_memory_mb=above))
    return as_the_schedd_stores(attrs), rule, draw(st.just(0) | above)


def assert_within_bounds(decision, rule, slot_mb):
    job = decision.job
    assert job.request_mb <= decision.new_mb <= min(rule.max_memory_mb, job.owner_cap_mb or rule.max_memory_mb)
    assert decision.new_mb > decision.kill.limit_mb
    assert slot_mb < decision.kill.base_mb or decision.new_mb <= slot_mb


def test_no_raise_of_a_plausible_job_lowers_a_request_or_passes_a_cap():
    raises = []

    @given(killed_jobs())
    def check(case):
        decision = decision_for(*case)
        raises.append(bool(decision.new_mb))
        if decision.new_mb:
            assert_within_bounds(decision, *case[1:])

    check()
    assert sum(raises) > len(raises) / 2


@given(odd_ads, rules, st.just(0) | sizes)
def test_nor_does_a_raise_of_an_odd_one_and_a_persons_hold_is_never_touched(attrs, rule, slot_mb):
    decision = decision_for(attrs, rule, slot_mb, holds=(NamedHold(1), NamedHold(3)))
    if attrs["HoldReasonCode"] == 1:
        assert decision is None
    elif decision and decision.new_mb:
        assert_within_bounds(decision, rule, slot_mb)


def requests_until_left(attrs, rule, slot_mb, killed):
    """What a job that never fits is released with. `killed` says what each kill writes in its ad."""
    while (decision := decision_for(attrs, rule, slot_mb)) and decision.new_mb:
        yield decision.new_mb
        attrs = {**attrs, **written(decision), **killed(decision.new_mb), "NumHolds": decision.job.num_holds + 1}


def written(decision):
    return {"RequestMemory": decision.new_mb, "Autorelease": record_text(decision.change.record, "x", NOW)}


def by_the_kernel(request_mb):
    return {"HoldReason": f'"{kernel_message(round_up(request_mb))}"'}


any_case = killed_jobs() | st.tuples(odd_ads, rules, st.just(0) | sizes)


@given(any_case, st.sampled_from([by_the_kernel, lambda _: {}]))
def test_every_job_stops_being_released(case, killed):
    releases = list(itertools.islice(requests_until_left(*case, killed), 99))
    assert len(releases) <= case[1].max_retries


@given(any_case)
def test_a_pass_that_takes_over_a_raise_never_grows_it(case):
    attrs, rule, _ = case
    first = decision_for(attrs, rule)
    if first and first.new_mb:
        second = decision_for({**attrs, **written(first)}, rule)
        assert (second.new_mb, second.change.record.retry) == (first.new_mb, first.change.record.retry)


@given(sizes, rules)
def test_the_agent_climbs_the_ladder(first, rule):
    attrs = {"RequestMemory": first, **by_the_kernel(first)}
    assert [first, *requests_until_left(attrs, rule, 0, by_the_kernel)] == ladder(first, rule)


def test_the_docs_list_each_reason_with_its_action_and_what_to_do():
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \| .+ \| .+ \|$", (ROOT / "docs/reasons.md").read_text(), re.MULTILINE)
    assert dict(rows) == ACTIONS
