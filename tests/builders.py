"""Jobs, and a world to plan them in, for the tests that need no pool."""

import json
import math
from dataclasses import dataclass

from autorelease.condor import classads
from autorelease.condor.ad_probe import AdProbe, NotRead, PoolState
from autorelease.condor.slots import Slots
from autorelease.core.decision import Reason
from autorelease.core.job import HELD, Job, SlotEvidence
from autorelease.core.plan import decide
from autorelease.core.probe import Context, Effect, Limit, Site, SlotFit
from autorelease.core.resource import MEMORY
from testpool.pool import kernel_message

NOW = 1_800_000_000


def killed(mb=2048, **fields):
    """A job that the kernel killed a minute ago, in a slot of the size that it asked for."""
    hold = {"code": 34, "subcode": 102, "message": kernel_message(mb), "num_holds": 1, "since": NOW - 60}
    return Job(1, 0, "alice", HELD)._replace(**{"request_mb": mb, "provisioned_mb": mb, **hold, **fields})


@dataclass
class World:
    """A probe with no ClassAds behind it."""

    slot_mb: int | None = 0  # the one slot; 0 for none, and None for a silent collector
    takes_it: bool = True
    rules: tuple = ()  # the matches that are true
    recipe: int = 0
    limit: Limit | None = None
    effect: Reason | None = None
    effect_above_mb: int = 0
    steady: bool = True
    draining: bool = False
    empty: bool = False
    pilots: bool = False

    def matches(self, expression):
        return expression in self.rules

    def fit(self, had_mb, wanted_mb):
        if not self.slot_mb:
            return None if self.slot_mb is None else SlotFit(0, SlotEvidence.NO_SLOTS)
        basis = SlotEvidence.CHECKED if self.slot_mb >= had_mb else SlotEvidence.ELSEWHERE
        mb = min(wanted_mb, self.slot_mb) if self.takes_it else 0
        judged_mb = 0 if self.draining else mb
        return SlotFit(mb, basis, mb == self.slot_mb, judged_mb, self.empty and mb == self.slot_mb, self.pilots)

    def submit_limit(self, had_mb, wanted_mb):
        return self.limit if self.limit and (self.limit.mb or 0) < wanted_mb else None

    def recipe_mb(self, above_mb):
        return self.recipe if self.recipe > above_mb else 0

    def has_recipe(self):
        return bool(self.recipe)

    def request_is_steady(self):
        return self.steady

    def periodic_effect(self, record, killed_at_mb):
        return Effect(self.effect, "it", "true") if self.effect and record.to_mb > self.effect_above_mb else None


def decide_job(job, probe, *context):
    return decide([(job, probe)], Context(*context))


def long_form(attrs):
    return "".join(f"{name} = {value}\n" for name, value in attrs.items())


def held_ad(**attrs):
    """The attributes of a job held for memory, as ClassAd text. None leaves one out."""
    usual = {"ClusterId": 1, "ProcId": 0, "Owner": '"alice"', "JobStatus": HELD, "RequestMemory": 2048, "NumHolds": 1}
    hold = {"HoldReasonCode": 34, "HoldReasonSubCode": 102, "Requirements": "TARGET.Memory >= RequestMemory"}
    return {name: value for name, value in {**usual, **hold, **attrs}.items() if value is not None}


def as_the_schedd_stores(attrs):
    """It keeps usage in *_RAW, and rounds the attribute itself up by a quarter of its order of magnitude."""
    stored = dict(attrs)
    for name in {"ResidentSetSize", "DiskUsage", "ImageSize"} & attrs.keys():
        step = 10 ** int(math.log10(int(attrs[name]))) // 4 or 1
        stored |= {f"{name}_RAW": attrs[name], name: math.ceil(int(attrs[name]) / step) * step}
    return stored


def with_probe(attrs, work, slots=(), site=Site(), resource=MEMORY):  # noqa: B008
    """`work` of a probe on this ad, among slots that are each a text of `Name = value` lines."""
    loaded = Slots(lambda constraint, names: [] if "!(" in constraint else list(map(classads.parse_old, slots)))
    loaded.load()
    while True:
        try:
            return work(AdProbe(classads.parse_old(long_form(attrs)), resource, PoolState(site, loaded, NOW), True))
        except NotRead as more:
            loaded.load(more.slot_names)


def ad_of(case):
    """For a line of tests/data/holds.jsonl or disk.jsonl."""
    attrs = {"EnteredCurrentStatus": "NOW-600", **case["attrs"]}
    attrs["EnteredCurrentStatus"] = NOW + int(attrs["EnteredCurrentStatus"].removeprefix("NOW"))
    hold = {
        "HoldReasonCode": case["code"],
        "HoldReasonSubCode": case["subcode"],
        "HoldReason": json.dumps(case["reason"]),
    }
    return as_the_schedd_stores(held_ad(**{**hold, **attrs}))
