"""Answers the planner's questions by evaluating a job's ad as it is, and as it would become."""

from dataclasses import dataclass
from typing import Literal

from autorelease.condor import classads as ads
from autorelease.condor.classads import Ad
from autorelease.condor.jobs import megabytes, record_text
from autorelease.condor.slots import Slots
from autorelease.core.job import HELD, IDLE, RUNNING, Record, Site

ATTRIBUTES = ["RequestCpus", "PeriodicRelease", "PeriodicHold", "PeriodicRemove"]
HOLD = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
START_COUNTS = ("NumJobStarts", "NumShadowStarts", "JobRunCount", "NumJobMatches")
START_TIMES = ("EnteredCurrentStatus", "JobCurrentStartDate", "JobCurrentStartExecutingDate", "ShadowBday")


@dataclass(slots=True)
class AdProbe:
    ad: Ad
    page: list[Ad]
    site: Site
    slots: Slots
    now: int

    def matches(self, expression: str) -> bool:
        return ads.is_true(self.ad, expression)

    def largest_slot_mb(self) -> int | None:
        return self.slots.largest_mb(self.ad, self.page)

    def recipe_mb(self) -> int:
        if not any(map(self.matches, self.periodic("PeriodicRelease", self.site.release))):
            return 0
        with ads.changed(self.ad, self.released()):
            return megabytes(self.ad, "RequestMemory")

    def has_formula(self) -> bool:
        reads = ads.references(self.ad, "RequestMemory", own=True) - {"requestmemory"}
        return bool(reads and self.periodic("PeriodicRelease", self.site.release))

    def backlash(self, record: Record) -> Literal["removed", "held"] | None:
        remove = self.periodic("PeriodicRemove", self.site.remove)
        hold = self.periodic("PeriodicHold", self.site.hold)
        if not remove and not hold:
            return None
        edit = {"RequestMemory": record.to_mb, "Autorelease": ads.expression(record_text(record, ""))}
        with ads.changed(self.ad, edit):
            removed = any(map(self.matches, remove))
            with ads.changed(self.ad, self.released()):
                held = any(map(self.matches, hold))
                removed = removed or any(map(self.matches, remove))
                if remove and not removed:
                    with ads.changed(self.ad, self.started(record.to_mb)):
                        removed = any(map(self.matches, remove))
        return "removed" if removed else "held" if held else None

    def periodic(self, name: str, sites: tuple[str, ...]) -> tuple[str, ...]:
        return sites if ads.source(self.ad, name) in ("", "false") else (name, *sites)

    def released(self) -> dict[str, object]:
        """What a release changes in the ad."""
        if ads.integer(self.ad, "JobStatus") != HELD:
            return {}
        return {
            "JobStatus": IDLE,
            "LastJobStatus": HELD,
            "EnteredCurrentStatus": self.now,
            **dict.fromkeys(HOLD),
            **{f"Last{name}": ads.lookup(self.ad, name) for name in HOLD},
        }

    def started(self, request_mb: int) -> dict[str, object]:
        """What the next start changes in the ad."""
        return {
            "JobStatus": RUNNING,
            "LastJobStatus": IDLE,
            "MemoryProvisioned": request_mb,
            **dict.fromkeys(START_TIMES, self.now),
            **{name: min(ads.integer(self.ad, name), 2**31) + 1 for name in START_COUNTS},
        }
