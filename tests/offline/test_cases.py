"""The hold cases, one test each, through the ClassAd library and the planner."""

import pytest
from builders import NOW, ad_of, held_ad, with_probe
from helpers import cases

from autorelease.core.plan import decide
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Context, Site

MEMORY_CASES, DISK_CASES = cases("holds"), cases("disk")
WITH_DISK = Policy(Rule(raise_disk=True))


def decided(attrs, policy=WITH_DISK, slots=()):
    return with_probe(attrs, lambda probe: decide(probe.views(policy.resources), Context(policy, Site(), NOW)), slots)


def assert_right(case, decision, resource):
    if decision and decision.new_mb and decision.job.resource.name == resource:
        least, most = case["release_at"] or (1, 0)
        assert least <= decision.new_mb * decision.job.resource.per_mb <= most
        assert decision.other_resource is None
    else:
        assert case["may_stay_held"]


@pytest.mark.parametrize("case", MEMORY_CASES, ids=lambda case: case["id"])
def test_memory_case(case):
    assert_right(case, decided(ad_of(case), Policy()), "memory")
    assert_right(case, decided(ad_of(case)), "memory")


@pytest.mark.parametrize("case", DISK_CASES, ids=lambda case: case["id"])
def test_disk_case(case):
    decision = decided(ad_of(case))
    assert_right(case, decision, "disk")
    assert decision is None or decision.job.resource.name == "disk"
    assert decided(ad_of(case), Policy()) is None


GB = 2**20
DISK = {"HoldReasonCode": 21, "HoldReasonSubCode": 104, "HoldReason": '"disk usage exceeded allocated disk"'}
FULL = {"RequestDisk": GB, "DiskProvisioned": GB, "DiskUsage": GB + 9000, "MemoryProvisioned": 2048}
OVER = {"ResidentSetSize_RAW": 2100 * 1024}
LVM = {"HoldReasonSubCode": 104, "HoldReason": '"Job has exceeded allocated disk (8.00 GB)."', "RequestDisk": GB}
SLOTS = [f"Memory = 9000\nDisk = {2 * GB}\n", f"Memory = 3000\nDisk = {9 * GB}\n"]
SMALL_BUT_ROOMY = f"Memory = 2048\nDisk = {9 * GB}\n"
BOTH = {
    "held for disk, over both": ({**DISK, **FULL, **OVER}, (), {"disk": 2176, "memory": 4352}),
    "held for memory, over both": (FULL, (), {"memory": 4096, "disk": 2176}),
    "one slot must take both": (FULL, SLOTS, {"memory": 3000, "disk": 2176}),
    "only a smaller pair fits": (
        FULL,
        [f"Memory = 9000\nDisk = {1500 * 1024}\n", SMALL_BUT_ROOMY],
        {"memory": 4096, "disk": 1500},
    ),
    "the other is at its cap": ({**FULL, "AutoreleaseMaxDisk": GB}, (), {"memory": 4096}),
    "retries are counted apart": ({**DISK, **FULL, "Autorelease": "[Hold = 0; Retry = 4]"}, (), {"disk": 2176}),
    "a cap in quotes": ({**DISK, **FULL, "AutoreleaseMaxDisk": '"1500 MB"'}, (), {"disk": 1500}),
    "stale usage in a vast slot": ({**DISK, **FULL, "DiskUsage": 37, "DiskProvisioned": 40 * GB}, (), {"disk": 81920}),
    "only the message has the size": (LVM, (), {"disk": 16384}),
    "a quota": ({**DISK, **FULL, "HoldReason": '"Disk quota exceeded"'}, (), {}),
}


@pytest.mark.parametrize(("attrs", "slots", "raises"), BOTH.values(), ids=BOTH)
def test_memory_and_disk_together(attrs, slots, raises):
    decision = decided(held_ad(**attrs), slots=slots)
    assert {
        one.job.resource.name: one.new_mb for one in (decision, decision and decision.other_resource) if one
    } == raises
