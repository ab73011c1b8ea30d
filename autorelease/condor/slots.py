"""The largest request with which a job could match some slot, however busy that slot is now."""

import bisect
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from autorelease.condor import classads as ads
from autorelease.condor.classads import Ad
from autorelease.errors import CondorError

RESOURCES = ("Memory", "Cpus", "Disk", "GPUs")
# What condor_submit's own Requirements read. The slots are read again if a job reads more.
USUAL = "start arch opsys condorversion filesystemdomain hasfiletransfer memory cpus disk gpus"
# A slot enforces its size even where the job's Requirements say nothing of it.
FITS = "Requirements && (RequestCpus > TARGET.Cpus) =!= true"
MOMENTARY = re.compile(
    r"\b(state|activity|entered\w+|\w+idle|\w*loadavg|cpu\w*busy\w*|clock\w+|\w*currenttime|time|remote\w+)\b",
    re.IGNORECASE,
)


class Slot(NamedTuple):
    mb: int
    ad: Ad
    choosy: bool  # its START picks jobs by what they are, and not by the time or the load


class Slots:
    def __init__(self, query: Callable[[list[str]], list[Ad]]) -> None:
        self.query = query
        self.slots: list[Slot] = []
        self.slot_names: set[str] = set()  # the slot attributes read so far
        self.job_names: set[str] = set()  # the job attributes that matching against them reads
        self.error: CondorError | None = None
        self.answers: dict[tuple[str, ...], int] = {}

    def load(self, names: Iterable[str] = ()) -> None:
        self.slot_names |= {*USUAL.split(), *names}
        totals = [f"TotalSlot{name}" for name in RESOURCES]
        try:
            found = self.query([*filter(ads.NAME.fullmatch, self.slot_names), *totals])
        except CondorError as error:
            self.error = error
            return
        distinct = {}
        for ad in found:
            for name, total in zip(RESOURCES, totals, strict=True):
                if (whole := ads.number(ad, total)) is not None:  # or a busy machine would look small
                    ad[name] = whole
            distinct[repr(ad)] = ad
        self.slots = sorted(map(self.describe, distinct.values()), key=lambda slot: -slot.mb)

    def describe(self, ad: Ad) -> Slot:
        reads = ads.references(ad, "Start", own=False)
        parts = (f"{name} {ads.source(ad, name)}" for name in ads.references(ad, "Start", own=True))
        choosy = bool(reads) and not any(map(MOMENTARY.search, parts))
        self.job_names |= {"requirements", "requestcpus", *(reads if choosy else ())}
        return Slot(int(ads.number(ad, "Memory") or 0), ad, choosy)

    def largest_mb(self, job: Ad, page: list[Ad]) -> int | None:
        """`page` is the jobs read with this one: a second reading of the slots serves them all."""
        if self.error or not self.slots:
            return None if self.error else 0
        with ads.changed(job, {"RequestMemory": 1}):
            reads = ads.references(job, f"{{{', '.join(sorted(self.job_names))}}}", own=True)
            kind = tuple(f"{name}={ads.source(job, name)}" for name in sorted(reads))
            if kind not in self.answers:
                if ads.references(job, FITS, own=False) - self.slot_names:
                    self.load(name for other in page for name in ads.references(other, FITS, own=False))
                    if self.error:
                        return None
                self.answers[kind] = self.search(job)
        return self.answers[kind]

    def search(self, job: Ad) -> int:
        best_mb = 0
        for slot in self.slots:
            if slot.mb <= best_mb:
                break
            best_mb = most_in(slot, job, best_mb)
        return best_mb


def most_in(slot: Slot, job: Ad, best_mb: int) -> int:
    """The most that the job could request in this slot, if that is above `best_mb`."""

    def refused(request_mb: int) -> bool:
        job["RequestMemory"] = request_mb
        return not ads.is_true(job, FITS, slot.ad) or (slot.choosy and ads.value(slot.ad, "Start", job) is False)

    if not refused(slot.mb):
        return slot.mb
    if refused(best_mb + 1):
        return best_mb
    # It matches, but not at the slot's full size: Memory > RequestMemory + 500, say.
    return bisect.bisect_left(range(slot.mb), True, lo=best_mb + 1, key=refused) - 1
