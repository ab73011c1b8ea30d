"""The largest request with which a job could match a slot. As for the negotiator, both sides must be true.

Trying every job on every slot would take minutes. So when a slot refuses a job, the clause that did it is found,
and the refusal is remembered under the values that this clause reads. "START refuses jobs with no RequestGPUs"
then spares the same trial to every other job with none, whatever else differs between them.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from typing import NamedTuple

from autorelease.condor import classads, expressions
from autorelease.condor.classads import Ad, as_list
from autorelease.condor.constraints import all_of
from autorelease.condor.slots import Slot, Slots
from autorelease.core.job import SlotEvidence
from autorelease.core.probe import SlotFit
from autorelease.core.resource import RESOURCES, Resource
from autorelease.units import LARGEST_MB

MAX_REMEMBERED = 200_000  # refusals, at about 100 bytes each
MOST_CLAUSES_TRIED = 20_000  # for one job, in finding which refuses it. That is our own work, and must not time it out.
NEVER = range(0)
REQUESTS = frozenset(resource.request.lower() for resource in RESOURCES)


class Refusals(NamedTuple):
    always: set[Slot]
    except_at: dict[Slot, range]  # the only sizes that are let through


class Clause(NamedTuple):
    text: str
    is_the_jobs: bool  # or else the slot's


class Best(NamedTuple):
    mb: int = 0
    slot: Slot | None = None


class Matcher:
    """For one resource, and the slots as they are now loaded."""

    def __init__(self, slots: Slots, resource: Resource) -> None:
        self.resource = resource
        self.names = slots.names
        self.slot_mb = {
            slot: int(min(slot.sizes[resource.in_slot] / resource.per_mb, LARGEST_MB)) for slot in slots.slots
        }
        self.by_size = sorted(slots.slots, key=lambda slot: (self.slot_mb[slot], slot.stands_empty), reverse=True)
        self.draining = [slot for slot in self.by_size if slot.is_draining]
        self.not_draining = [slot for slot in self.by_size if not slot.is_draining]
        self.pilots = [slot for slot in self.by_size if slot.is_pilot]
        self.matching_reads = as_list(slots.job_names)
        self.read_back = as_list(slots.read_back_names)
        self.answers: dict[tuple[str, int, int], SlotFit] = {}
        self.refusals: dict[Clause, dict[str, Refusals]] = {}  # by the values that the clause reads in the job
        self.slot_cache_keys: list[Clause] = []
        self.remembered = 0

    def kind_of(self, job: Ad) -> str:
        """Jobs of one kind match the same slots."""
        return classads.sources_read(job, self.matching_reads)

    def missing_names(self, job: Ad) -> frozenset[str]:
        """Slot attributes that matching this job needs, and that have not been read."""
        own = classads.references(job, self.matching_reads, own=True)
        custom = {name.removeprefix("request") for name in own if name.startswith("request")}
        return (classads.references(job, "Requirements", own=False) | custom) - self.names

    def fit(self, job: Ad, had_mb: int, wanted_mb: int) -> SlotFit:
        """This overwrites the job's request."""
        if self.remembered > MAX_REMEMBERED:
            self.forget()
        search = Search(self, job)
        judged = search.largest(self.not_draining, wanted_mb, Best())
        best = search.largest(self.draining, wanted_mb, judged)
        in_sight = best.mb >= had_mb or search.asks_for_one_of(self.by_size, had_mb)
        is_all_it_has = best.slot is not None and best.mb == self.slot_mb[best.slot]
        return SlotFit(
            mb=best.mb,
            basis=SlotEvidence.CHECKED if in_sight else SlotEvidence.ELSEWHERE,
            is_largest=is_all_it_has,
            judged_mb=judged.mb,
            stands_empty=is_all_it_has and best.slot is not None and best.slot.stands_empty,
            has_pilots=best.mb < wanted_mb and search.asks_for_one_of(self.pilots, 1),
        )

    def forget(self) -> None:
        self.refusals, self.slot_cache_keys, self.remembered = {}, [], 0


class Search:
    """One job against the slots."""

    def __init__(self, matcher: Matcher, job: Ad) -> None:
        self.matcher, self.job, self.resource = matcher, job, matcher.resource
        # A slot enforces its size even where neither side's expression says so.
        others = {"Memory", "Cpus", "Disk"} - {self.resource.in_slot}
        self.needs = [(name, classads.number(job, f"Request{name}") or 0) for name in others]
        self.clauses = [Clause(text, True) for text in expressions.parts(job, "Requirements", "&&")]
        self.known: dict[Clause, Refusals] = {}
        self.clauses_tried = 0
        for cache_key in (*self.clauses, *matcher.slot_cache_keys):
            if cache_key in matcher.refusals:
                self.refusals_on(cache_key)

    def largest(self, slots: list[Slot], wanted_mb: int, best: Best) -> Best:
        """The most that it could request in one of these slots, up to `wanted_mb`, if that is more than `best`."""
        for slot in self.worth_trying(slots, self.known.values()):
            limit_mb = min(wanted_mb, self.matcher.slot_mb[slot])
            if limit_mb <= best.mb:
                break
            if most_mb := self.most_in(slot, range(best.mb + 1, limit_mb + 1)):
                best = Best(most_mb, slot)
        return best

    def worth_trying(self, largest_first: list[Slot], known: Iterable[Refusals]) -> Iterator[Slot]:
        """Leave out those that are known to refuse the job at any size."""
        slots = iter(largest_first)
        for refusals in known:
            slots = filterfalse(refusals.always.__contains__, slots)
        return slots

    def most_in(self, slot: Slot, sizes: range) -> int:
        """The largest of `sizes` with which the job matches this slot, or 0."""
        for name, needed in self.needs:
            if slot.sizes[name] < needed:
                return 0
        for refusals in self.known.values():
            if slot in refusals.except_at:
                sizes = overlap(sizes, refusals.except_at[slot])
        while sizes and (clause := self.refusing_clause(slot, sizes[-1])):
            sizes = overlap(sizes[:-1], self.learn(slot, clause, sizes[-1]))
        return sizes[-1] if sizes else 0

    def asks_for_one_of(self, slots: list[Slot], had_mb: int) -> bool:
        """Whether the job's Requirements, sizes apart, accept one of these slots that has at least `had_mb`."""
        choices = list(filterfalse(self.reads_a_request, self.clauses))
        all_choices = Clause(all_of(*(clause.text for clause in choices)), True)
        for slot in self.worth_trying(slots, [self.known[clause] for clause in choices if clause in self.known]):
            if self.matcher.slot_mb[slot] < had_mb:
                break
            if self.accepts(slot, all_choices, had_mb):
                return True
            self.learn(slot, self.first_to_refuse(slot, choices, had_mb) or all_choices, had_mb)
        return False

    def reads_a_request(self, clause: Clause) -> bool:
        return bool(REQUESTS & classads.references(self.job, clause.text, own=True))

    def refusing_clause(self, slot: Slot, request_mb: int) -> Clause | None:
        """A clause of the slot's that cannot be judged here is taken to be true."""
        if not self.accepts(slot, whole := Clause("Requirements", True), request_mb):
            return self.first_to_refuse(slot, self.clauses, request_mb) or whole
        if self.accepts(slot, whole := Clause(slot.test, False), request_mb):
            return None
        refusing = [text for text in slot.clauses if not self.accepts(slot, Clause(text, False), request_mb)]
        if not refusing:
            return whole
        return next((Clause(text, False) for text in refusing if slot.can_judge(text)), None)

    def first_to_refuse(self, slot: Slot, clauses: list[Clause], request_mb: int) -> Clause | None:
        """One clause tends to refuse most slots, so the one that is found moves to the front."""
        for place, clause in enumerate(clauses):
            self.clauses_tried += 1
            if self.clauses_tried > MOST_CLAUSES_TRIED:
                break
            if not self.accepts(slot, clause, request_mb):
                clauses.insert(0, clauses.pop(place))
                return clause
        return None

    def accepts(self, slot: Slot, clause: Clause, request_mb: int) -> bool:
        self.job[self.resource.request] = request_mb * self.resource.per_mb
        if clause.is_the_jobs:
            return classads.is_true(self.job, clause.text, slot.ad)
        return classads.is_true(slot.ad, clause.text, self.job)

    def learn(self, slot: Slot, clause: Clause, refused_mb: int) -> range:
        """Remember which sizes this clause lets through in this slot, and return them."""
        cache_key = clause
        if not clause.is_the_jobs:  # slots word their clauses differently, but read few sets of attributes
            cache_key = Clause(as_list(classads.references(slot.ad, clause.text, own=False)), False)
        allowed = self.sizes_accepted(slot, clause, refused_mb)
        refusals = self.refusals_on(cache_key)
        if allowed:
            refusals.except_at[slot] = overlap(allowed, refusals.except_at.get(slot, allowed))
        else:
            refusals.always.add(slot)
        self.matcher.remembered += 1
        return allowed

    def sizes_accepted(self, slot: Slot, clause: Clause, refused_mb: int) -> range:
        """Those below some threshold, as with `Memory >= RequestMemory + 500`, or above one, as on a big machine."""
        sizes = range(self.matcher.slot_mb[slot] + 1)
        if refused_mb > 1 and self.accepts(slot, clause, 1):
            return sizes[: bisect_left(sizes, True, 1, refused_mb, key=lambda mb: not self.accepts(slot, clause, mb))]
        if refused_mb < sizes[-1] and self.accepts(slot, clause, sizes[-1]):
            return sizes[bisect_left(sizes, True, refused_mb, key=lambda mb: self.accepts(slot, clause, mb)) :]
        return NEVER

    def refusals_on(self, cache_key: Clause) -> Refusals:
        """Those that are known for jobs that are like this one as far as `cache_key` can tell."""
        if cache_key not in self.known:
            matcher = self.matcher
            if cache_key not in matcher.refusals and not cache_key.is_the_jobs:
                matcher.slot_cache_keys.append(cache_key)
            self.job[self.resource.request] = 1
            values = classads.sources_read(self.job, f"{{{cache_key.text}, {matcher.read_back}}}")
            self.known[cache_key] = matcher.refusals.setdefault(cache_key, {}).setdefault(values, Refusals(set(), {}))
        return self.known[cache_key]


def overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))
