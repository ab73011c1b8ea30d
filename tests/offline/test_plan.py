"""The planner: case tables, and properties that hold for any ad and any policy."""

import ast
import itertools
import re
from fractions import Fraction

import pytest
from helpers import HELD, ROOT
from hypothesis import given
from hypothesis import strategies as st
from strategies import rules, sizes

from autorelease.condor import classads as ads
from autorelease.condor.jobs import read_job, read_record, record_text
from autorelease.condor.slots import Slots
from autorelease.condor.whatif import AdProbe
from autorelease.core.decision import ACTIONS
from autorelease.core.job import Record, Site
from autorelease.core.plan import decide
from autorelease.core.policy import MemoryHold, Policy, Rule
from autorelease.core.sizing import ladder
from autorelease.units import round_up
from testpool.pool import kernel_message

NOW = 1_800_000_000


def decision_for(attrs, rule=Rule(), slot_mb=0, holds=()):  # noqa: B008
    base = {"ClusterId": 1, "ProcId": 0, "JobStatus": HELD, "HoldReasonCode": 34, "HoldReasonSubCode": 102}
    lines = {**base, "NumHolds": 1, "Requirements": "TARGET.Memory >= RequestMemory", **attrs}
    ad = ads.parse_old("".join(f"{name} = {value}\n" for name, value in lines.items()))
    slots = Slots(lambda _: [ads.parse_old(f"Memory = {slot_mb}\n")] if slot_mb else [])
    slots.load()
    return decide(read_job(ad), AdProbe(ad, [ad], Site(), slots, NOW), Policy(rule, (), holds), Site(), NOW)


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


@pytest.mark.parametrize(
    ("attrs", "reason", "new_mb"),
    [
        ({"RequestMemory": '"2GB"'}, "retry", 4096),
        ({"RequestMemory": "1520.475"}, "retry", 3072),
        ({"RequestMemory": "undefined"}, "size_unknown", None),
        ({"RequestMemory": "undefined", "MemoryProvisioned": 700}, "retry", 1408),
        ({"RequestMemory": 3000, "MemoryProvisioned": 2048}, "retry", 4096),
        ({"RequestMemory": 9000, "MemoryProvisioned": 2048}, "already_raised", 9000),
        ({"RequestMemory": 90000, "MemoryProvisioned": 2048}, "max_memory", None),
        ({"WantAutorelease": '"False"'}, "opted_out", None),
        *(({"WantAutorelease": no}, "opted_out", None) for no in ("false", "no", "Off", "flase", "0", "1 > 2")),
        *(({"WantAutorelease": yes}, "retry", 4096) for yes in ("true", "yes", '"True"', "1", "undefined")),
        (
            {"RequestMemory": 1, "MemoryProvisioned": 3800, "HoldReasonCode": 21, "HoldReason": '"memory"'},
            "retry",
            7680,
        ),
        ({"Autorelease": "[Hold = 1; Retry = 1; To = 2048]", "MemoryProvisioned": 2048}, "limit_not_lifted", None),
        ({"AutoreleaseMaxMemory": '"3 GB"'}, "retry", 3072),
        ({"AutoreleaseMaxMemory": "lots"}, "owner_cap", None),
        ({"AutoreleaseMaxMemory": 2048}, "owner_cap", None),
        ({"EnteredCurrentStatus": NOW - 8 * 86400}, "max_hold_age", None),
        ({"Autorelease": "[Hold = 0; Retry = 4]"}, "max_retries", None),
        ({"Autorelease": "[Hold = 1; Retry = 4; From = 2048; To = 4096]"}, "retry", 4096),
        ({"Autorelease": "[Hold = 1; Retry = 1; From = 1024; To = 2048]"}, "already_raised", 2048),
    ],
)
def test_decisions(attrs, reason, new_mb):
    decision = decision_for({"RequestMemory": 2048, **attrs})
    assert (decision.reason, decision.new_mb) == (reason, new_mb)


junk = st.sampled_from(["undefined", "error", "true", '"x"', '"8GB"', "-1", "0", "1e18", "2.5", "{}", "TARGET.Memory"])
values = sizes | junk
counts = st.integers(-1, 5)
records = st.builds(Record, counts, counts, sizes, sizes, sizes, sizes).map(lambda record: record_text(record, "x"))
messages = st.builds(kernel_message, sizes, sizes) | st.sampled_from(["memory", "out-of-memory event", "disk", ""])
any_ad = st.fixed_dictionaries(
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


@given(any_ad, rules, st.just(0) | sizes)
def test_no_raise_lowers_a_request_passes_a_cap_or_touches_a_persons_hold(attrs, rule, slot_mb):
    decision = decision_for(attrs, rule, slot_mb, holds=(MemoryHold(1), MemoryHold(3)))
    if attrs["HoldReasonCode"] == 1:
        assert decision is None
    elif decision and decision.new_mb:
        job = decision.job
        assert job.request_mb <= decision.new_mb <= min(rule.max_memory_mb, job.owner_cap_mb or rule.max_memory_mb)
        assert decision.new_mb > decision.kill.limit_mb
        assert slot_mb < decision.kill.base_mb or decision.new_mb <= slot_mb


def requests_until_left(attrs, rule, slot_mb, killed):
    """What a job that never fits is released with. `killed` says what each kill writes in its ad."""
    while (decision := decision_for(attrs, rule, slot_mb)) and decision.new_mb:
        yield decision.new_mb
        written = {"RequestMemory": decision.new_mb, "Autorelease": record_text(decision.record, "x")}
        attrs = {**attrs, **written, **killed(decision.new_mb), "NumHolds": decision.job.num_holds + 1}


def by_the_kernel(request_mb):
    return {"HoldReason": f'"{kernel_message(round_up(request_mb))}"'}


@given(any_ad, rules, st.just(0) | sizes, st.sampled_from([by_the_kernel, lambda _: {}]))
def test_every_job_stops_being_released(attrs, rule, slot_mb, killed):
    releases = list(itertools.islice(requests_until_left(attrs, rule, slot_mb, killed), 99))
    assert len(releases) <= rule.max_retries


@given(any_ad, rules)
def test_a_pass_that_takes_over_a_raise_never_grows_it(attrs, rule):
    first = decision_for(attrs, rule)
    if first and first.new_mb:
        raised = {**attrs, "Autorelease": record_text(first.record, "x"), "RequestMemory": first.new_mb}
        second = decision_for(raised, rule)
        assert (second.new_mb, second.record.retry) == (first.new_mb, first.record.retry)


@given(sizes, rules)
def test_the_agent_climbs_the_ladder(first, rule):
    attrs = {"RequestMemory": first, **by_the_kernel(first)}
    assert [first, *requests_until_left(attrs, rule, 0, by_the_kernel)] == ladder(first, rule)


def test_the_record_of_format_1_is_read_whole_and_written_the_same():
    stored = (
        '[ Version = 1; Hold = 3; Retry = 2; First = 1024; From = 2048; To = 3000; Slot = 3000; Pass = "9f2c01ab" ]'
    )
    record = read_record(ads.parse_old(f"Autorelease = {stored}\n"))
    assert record == Record(hold=3, retry=2, first_mb=1024, from_mb=2048, to_mb=3000, slot_mb=3000)
    assert record_text(record, "9f2c01ab") == stored


def test_the_docs_list_each_reason_with_its_action_and_what_to_do():
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \| .+ \| .+ \|$", (ROOT / "docs/reasons.md").read_text(), re.MULTILINE)
    assert dict(rows) == ACTIONS


def test_the_core_is_pure():
    core = "errors units core/job core/policy core/holds core/sizing core/decision core/plan core/learn".split()
    allowed = "collections dataclasses enum fractions functools math re sys typing".split()
    for module in core:
        for node in ast.walk(ast.parse((ROOT / f"autorelease/{module}.py").read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                name = getattr(node, "module", node.names[0].name)
                assert name.removeprefix("autorelease.").split(".")[0] in ["core", *core, *allowed], module
