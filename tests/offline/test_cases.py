"""The hold cases, one test each, through the ClassAd library and the planner."""

import json

import pytest
from builders import NOW, as_the_schedd_stores, held_ad, with_probe
from helpers import ROOT

from autorelease.core.plan import decide_held
from autorelease.core.policy import Policy
from autorelease.core.probe import Site

CASES = [json.loads(line) for line in (ROOT / "tests/data/holds.jsonl").read_text().splitlines()]


def ad_of(case):
    attrs = {"EnteredCurrentStatus": "NOW-600", **case["attrs"]}
    attrs["EnteredCurrentStatus"] = NOW + int(attrs["EnteredCurrentStatus"].removeprefix("NOW"))
    hold = {
        "HoldReasonCode": case["code"],
        "HoldReasonSubCode": case["subcode"],
        "HoldReason": json.dumps(case["reason"]),
    }
    return as_the_schedd_stores(held_ad(**{**hold, **attrs}))


def decided(attrs, policy=Policy(), site=Site(), slots=()):  # noqa: B008
    return with_probe(attrs, lambda probe: decide_held(probe.job(), probe, policy, site, NOW), slots, site)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_memory_case(case):
    decision = decided(ad_of(case))
    if decision and decision.new_mb:
        least, most = case["release_at"] or (1, 0)
        assert least <= decision.new_mb <= most
    else:
        assert case["may_stay_held"]
