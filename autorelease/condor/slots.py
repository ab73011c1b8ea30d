"""The pool's slots, each as it would be if its machine were empty and unclaimed."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from autorelease.condor import classads, expressions
from autorelease.condor.classads import Ad, as_list
from autorelease.core.resource import Resource
from autorelease.errors import CondorError

# A dynamic slot is a piece of a partitionable one, which is counted whole.
WHOLE = "DynamicSlot =!= true"
HAS_GPUS = "(TotalSlotGPUs > 0 || AssignedGPUs isnt undefined) =?= true"
SLOT_SIDE = ("start", "requirements", "withinresourcelimits")
SIZES = ("memory", "cpus", "disk", "gpus")
# What condor_submit's own Requirements read. The slots are read again if a job reads more.
FOR_REQUIREMENTS = ("arch", "opsys", "condorversion", "filesystemdomain", "hasfiletransfer")
FOR_ITS_KIND = ("draining", "partitionableslot", "glidein_site", "is_glidein", "isannex")
USUAL = (*SLOT_SIDE, *SIZES, *FOR_REQUIREMENTS, *FOR_ITS_KIND)
KIND = classads.Integers(
    {
        "draining": 'int(Draining =?= true || unparse(Requirements) == "false" && unparse(Start) == "")',
        "pilot": "int(GLIDEIN_Site isnt undefined || IS_GLIDEIN =?= true || IsAnnex =?= true)",
        "empty": "int(PartitionableSlot =?= true && Memory =?= TotalSlotMemory)",
    }
)
UNCLAIMED = {
    "state": "Unclaimed",
    "activity": "Idle",
    **dict.fromkeys(["enteredcurrentstate", "enteredcurrentactivity", "numdynamicslots", "cpubusytime"], 0),
    **dict.fromkeys(["loadavg", "condorloadavg", "totalloadavg", "totalcondorloadavg"], 0.0),
    **dict.fromkeys(["keyboardidle", "consoleidle"], 10**9),
    "cpuisbusy": False,
}
# The negotiator adds Submitter* attributes to the job, and a daemon has user maps of its own.
HIDDEN_FROM_US = re.compile(r"\bsubmitter(user|group|neg|auto)|\busermap\(", re.IGNORECASE)

NAMES_THE_SLOT_SIDE = re.compile(rf"\b({'|'.join(SLOT_SIDE)})\b")

Query = Callable[[str, list[str]], Iterable[Ad]]


@dataclass(eq=False)
class Slot:
    ad: Ad
    test: str  # its side of a match
    sizes: dict[str, float]  # by attribute, in HTCondor's units
    is_draining: bool  # it then hides its START, and is taken to accept any job that fits
    is_pilot: bool
    stands_empty: bool
    likeness: bytes  # equal for slots that no job could tell apart

    @cached_property
    def clauses(self) -> list[str]:
        return list(dict.fromkeys(expressions.parts(self.ad, self.test, "&&")))

    def can_judge(self, clause: str) -> bool:
        """Whether a refusal that we work out is one that the negotiator would give."""
        return not HIDDEN_FROM_US.search(clause + classads.sources_read(self.ad, clause))


class Slots:
    """Read on demand, with only the attributes that the jobs so far have needed."""

    def __init__(self, query: Query) -> None:
        self.query = query
        self.slots: list[Slot] = []
        self.names: set[str] = set()  # the slot attributes read so far
        self.job_names: set[str] = set()  # the job attributes that the slots read
        self.read_back_names: set[str] = set()  # those that a job can read back, through some attribute of a slot
        self.problem = ""  # why they could not be read

    def load(self, names: Iterable[str] = ()) -> None:
        self.names |= {*USUAL, *names}
        self.slots = []  # or both sets would be in memory at once
        try:
            self.slots = list({slot.likeness: slot for slot in map(describe, self.ads())}.values())
        except CondorError as error:
            self.problem = str(error)
            return
        read_by_jobs = as_list(self.names.difference(SLOT_SIDE))
        for slot in self.slots:
            self.job_names |= classads.references(slot.ad, slot.test, own=False)
            self.read_back_names |= classads.references(slot.ad, read_by_jobs, own=False) - self.names
        if self.slots:  # or there is nothing to match, and Requirements is slow to fetch
            self.job_names |= {"requirements", "requestcpus", "requestdisk", "requestmemory", *self.read_back_names}

    def ads(self) -> Iterator[Ad]:
        projection = [*self.names, *(f"totalslot{name}" for name in self.names)]
        if "availablegpus" in self.names:  # each card's properties are in an attribute named after it
            yield from self.query(f"{WHOLE} && !({HAS_GPUS})", projection)
            yield from self.query(f"{WHOLE} && {HAS_GPUS}", [])
        else:
            yield from self.query(WHOLE, projection)

    def largest_read(self, resource: Resource) -> int:
        """In HTCondor's units."""
        return int(min(max((slot.sizes[resource.in_slot] for slot in self.slots), default=0), 2**62))

    def sizes(self, attribute: str) -> list[float]:
        """The size of each slot in sight, without reading the rest about any."""
        total = f"TotalSlot{attribute}"
        try:
            sizes = [classads.number(ad, f"{total} ?: {attribute}") for ad in self.query(WHOLE, [attribute, total])]
        except CondorError as error:
            self.problem = str(error)
            return []
        return list(filter(None, sizes))


def empty(ad: Ad) -> None:
    """Make a slot's ad say what it would with no job on it. A busy machine would else look small, and unwilling."""
    names = [name.lower() for name in ad]
    for name in names:
        if name in UNCLAIMED:
            ad[name] = UNCLAIMED[name]
        elif name.startswith("totalslot") and (total := classads.number(ad, name)) is not None:
            ad[name.removeprefix("totalslot")] = total
        elif name.startswith("child"):
            ad[name] = []
        elif name.startswith("remote"):
            del ad[name]
    free_the_gpus(ad, names)


def free_the_gpus(ad: Ad, names: list[str]) -> None:
    """AvailableGPUs lists only the free cards, but every card has an attribute of its own."""
    if cards := [name for name in names if name.startswith("gpus_") and classads.is_true(ad, f"isClassAd({name})")]:
        offline = re.sub(r"[^\w,]", "_", classads.string(ad, "OfflineGPUs").lower()).split(",")
        online = [card for card in cards if card.removeprefix("gpus_") not in offline]
        ad["AvailableGPUs"] = classads.expression(as_list(online))


def describe(ad: Ad) -> Slot:
    kind = KIND.of(ad)
    empty(ad)
    sizes = {name: classads.number(ad, name) for name in ("Memory", "Cpus", "Disk")}
    unknown = {"Memory": 0, "Cpus": float("inf"), "Disk": float("inf")}
    test, rest = take_out_its_side(ad, its_side_of_a_match(ad, bool(kind["draining"])))
    return Slot(
        ad,
        test=test,
        likeness=hashlib.sha1(f"{kind}{test}{rest}".encode(errors="replace")).digest(),
        sizes={name: unknown[name] if size is None else size for name, size in sizes.items()},
        is_draining=bool(kind["draining"]),
        is_pilot=bool(kind["pilot"]),
        stands_empty=bool(kind["empty"]),
    )


def take_out_its_side(ad: Ad, test: str) -> tuple[str, str]:
    """Return the test as a text that stands alone, and the text of the rest of the ad.

    Parsed, a pilot's START takes some 30 KB. Thousands of slots have the same one, and can share it as text.
    """
    sources = tuple((name, text) for name in SLOT_SIDE if (text := classads.source(ad, name)))
    for name, _ in sources:
        del ad[name]
    rest = repr(ad)
    if NAMES_THE_SLOT_SIDE.search(rest.lower()):  # another attribute may read them
        ad.update({name: classads.expression(text) for name, text in sources})
    return spelt_out(test, sources), rest


@lru_cache(maxsize=256)
def spelt_out(test: str, sources: tuple[tuple[str, str], ...]) -> str:
    for _ in sources:
        test = expressions.with_values(test, {name: f"({text})" for name, text in sources})
    return test


def its_side_of_a_match(ad: Ad, is_draining: bool) -> str:
    """A slot that its owner is using advertises Requirements = false for the time being."""
    requirements = "" if is_draining else classads.raw_string(ad, "unparse(Requirements)").lower()
    tests = ["Requirements"] if requirements not in ("", "false") else []
    parts = ["WithinResourceLimits"] if is_draining else ["Start", "WithinResourceLimits"]
    tests += [name for name in parts if name in ad and name.lower() not in requirements]
    return " && ".join(tests) or "true"
