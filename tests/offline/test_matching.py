"""The slot search, against the plain way of doing it."""

import pytest
from builders import held_ad, long_form, with_probe
from hypothesis import given, settings
from hypothesis import strategies as st

from autorelease.condor import classads, expressions
from autorelease.condor.matching import Matcher
from autorelease.condor.slots import Slots
from autorelease.core.resource import MEMORY

SMALL = "Memory = 3000\nStart = true\n"
CARDS = "GPUs = 0\nTotalSlotGPUs = 1\nAvailableGPUs = {}\nGPUs_GPU_a1 = [Capability = 8]\nStart = true\n"
PICKY = {"RequestGPUs": 1, "Requirements": "countMatches(Capability > 7, TARGET.AvailableGPUs) >= RequestGPUs"}
# What is special about a slot of 9000 MB, what about the job, and the most that the job can have.
KINDS = {
    "plain": ("Start = true\n", {}, 9000),
    "busy": ("Memory = 10\nTotalSlotMemory = 9000\nStart = true\n", {}, 9000),
    "START undefined": ("Start = TARGET.RequestGPUs > 0\n", {}, 3000),
    "another owner's, by day": (
        'Start = Owner == "bob" && time() > 0 && State != "Owner"\nState = "Owner"\n',
        {},
        3000,
    ),
    "this owner's, and claimed": ('Start = Owner == "alice" && State == "Unclaimed"\nState = "Claimed"\n', {}, 9000),
    "someone at the keyboard": ("Start = KeyboardIdle > 900\nKeyboardIdle = 1\nRequirements = false\n", {}, 9000),
    "retiring": ("Start = time() < Retire\nRetire = 5\n", {}, 3000),
    "START needs the negotiator": ("Start = SubmitterUserPrio < 5\n", {}, 9000),
    "and refuses for a reason that we can see": ("Start = SubmitterUserPrio < 5 && RequestGPUs > 0\n", {}, 3000),
    "defrag": ("Start = false\nDraining = true\n", {}, 9000),
    "too little disk": ("Start = true\nDisk = 5\n", {"RequestDisk": 9}, 3000),
    "rounds requests up": (
        "Start = true\nWithinResourceLimits = quantize(TARGET.RequestMemory, 128) <= Memory\n",
        {},
        8960,
    ),
    "only for larger jobs": ("Start = TARGET.RequestMemory > 9500\nMemory = 20000\n", {}, 3000),
    "only for smaller jobs": ("Start = TARGET.RequestMemory <= 4000\n", {}, 4000),
    "a busy licence": ("Start = true\nLic = 0\nTotalSlotLic = 1\n", {"Requirements": "(TARGET.Lic ?: 1) >= 1"}, 9000),
    "busy cards": (CARDS, PICKY, 9000),
    "an offline card": (CARDS + 'OfflineGPUs = "GPU-a1"\n', PICKY, 0),
}


@pytest.mark.parametrize(("large", "job", "most_mb"), KINDS.values(), ids=KINDS)
def test_kinds_of_slot(large, job, most_mb):
    fit = with_probe(
        held_ad(**job),
        lambda probe: probe.fit(2048, 9400 if most_mb != 9000 else 9000),
        [SMALL, "Memory = 9000\n" + large],
    )
    assert fit.mb == most_mb


@pytest.mark.parametrize(
    ("slot", "job", "basis"),
    [
        ("Start = false", {}, "checked"),
        ("Start = true\nDisk = 1", {"RequestDisk": 9, "Requirements": "TARGET.Disk >= RequestDisk"}, "checked"),
        ("Start = true", {"Requirements": 'TARGET.Site == "far"'}, "elsewhere"),
        ("Start = true\nMemory = 2000", {}, "elsewhere"),
    ],
)
def test_whether_the_machines_that_it_runs_on_are_in_sight(slot, job, basis):
    assert with_probe(held_ad(**job), lambda probe: probe.fit(2048, 4096), [f"Memory = 9000\n{slot}\n"]).basis == basis


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ('(A && (B || C)) && f(D && E) && S == ") && ("', ["A", "B || C", "f(D && E)", 'S == ") && ("']),
        ("A && B || C", ["A && B || C"]),
        ("A ? B : C && D", ["A ? B : C && D"]),
        ("(A) && (B =?= C)", ["A", "B =?= C"]),
        ("Both && Z", ["X", "Y", "Z"]),
    ],
)
def test_clauses(text, parts):
    assert list(expressions.parts(classads.parse_old("Both = X && Y\n"), text, "&&")) == parts


def all_of(clauses):
    return st.lists(st.sampled_from(clauses), min_size=1, max_size=3).map(" && ".join)


small = st.integers(0, 3)
STARTS = [
    "true",
    "TARGET.Lab != Kind",
    "TARGET.RequestMemory <= 5 * Kind",
    "TARGET.RequestMemory > 3 * TARGET.Lab",
    "Echo",
]
REQUIREMENTS = [
    "true",
    "TARGET.Kind >= Lab",
    "Memory >= RequestMemory + 2 * Gap",
    "TARGET.Echo",
    "(Gap > 1 || TARGET.Kind == 2)",
]
slot_ads = st.fixed_dictionaries(
    {"Memory": st.integers(1, 24), "Kind": small, "Start": all_of(STARTS), "Echo": st.just("TARGET.Gap != Kind")}
)
job_ads = st.fixed_dictionaries({"Lab": small, "Gap": small, "Requirements": all_of(REQUIREMENTS)})


@settings(max_examples=150)
@given(st.lists(slot_ads, max_size=6), st.lists(st.tuples(job_ads, st.integers(1, 30)), min_size=4, max_size=12))
def test_what_is_remembered_from_other_jobs_never_changes_the_answer(machines, questions):
    ads = [classads.parse_old(long_form(machine)) for machine in machines]
    slots = Slots(lambda *_: [classads.parse_old(long_form(machine)) for machine in machines])
    slots.load(["kind", "echo"])
    matcher = Matcher(slots, MEMORY)
    for attrs, wanted_mb in questions:

        def matches(mb, slot):
            job = classads.parse_old(long_form({**attrs, "RequestMemory": mb}))  # noqa: B023
            return (
                mb <= slot["Memory"]
                and classads.is_true(job, "Requirements", slot)
                and classads.is_true(slot, "Start", job)
            )

        most_mb = next((mb for mb in range(wanted_mb, 0, -1) if any(matches(mb, slot) for slot in ads)), 0)
        assert matcher.fit(classads.parse_old(long_form(attrs)), 1, wanted_mb).mb == most_mb
