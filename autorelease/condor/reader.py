"""Takes the jobs of a queue through a function, a page at a time, with all that a decision about them needs."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from autorelease.condor import attributes, classads, jobs
from autorelease.condor.ad_probe import AdProbe, NotRead, PoolState
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import all_of, between_each, with_ids
from autorelease.condor.queue import PAGE, WHOLE_PAGE, Queue
from autorelease.condor.sandbox import OUT_OF_TIME, Skip, evaluate_each, first_bug
from autorelease.condor.slots import Slots
from autorelease.core.decision import Reason
from autorelease.core.job import Job
from autorelease.core.policy import Policy
from autorelease.core.resource import MEMORY
from autorelease.core.turns import in_turns
from autorelease.units import divide_up

T = TypeVar("T")
Progress = Callable[[int, int], None]  # jobs done, of how many
SLOTS_A_SECOND = 2000  # that a job may take to be tried against, beyond its first second
SLOT_PAGE = 3000
LEAST_SECONDS = 0.25  # for a page that has been fetched
AWAITS_OTHER_POOLS = Skip(Reason.SLOTS_UNKNOWN, "the pools to which it may flock have yet to be asked")


@dataclass
class Examined(Generic[T]):
    results: list[T] = field(default_factory=list)
    skipped: list[tuple[Job, Skip]] = field(default_factory=list)
    skipped_ads: dict[str, Ad] = field(default_factory=dict)  # of those that are unreadable, by id
    unread: int = 0  # jobs that there was no time even to fetch

    def add(self, ads: list[Ad], outcomes: list[T | NotRead | Skip | None]) -> list[tuple[Ad, NotRead]]:
        """Keep the results. Return the ads for which too little was read, each with what it lacked."""
        not_read = []
        for ad, outcome in zip(ads, outcomes, strict=True):
            if isinstance(outcome, NotRead):
                not_read.append((ad, outcome))
            elif isinstance(outcome, Skip):
                self.skipped.append((job := jobs.identify(ad), outcome))
                if outcome.reason == Reason.UNREADABLE:
                    self.skipped_ads[job.id] = ad
            elif outcome is not None:
                self.results.append(outcome)
        return not_read


class Reader:
    """A queue, with its site's settings and its slots. Both are read at most once, and only if some job needs them."""

    def __init__(self, queue: Queue, policy: Policy, extra_names: Iterable[str] = ()) -> None:
        self.queue, self.policy, self.extra_names = queue, policy, list(extra_names)
        self.slots = Slots(self.query_slots)
        self.slot_sample = ""  # a constraint, to read only some of the slots
        self.may_ask_other_pools = True  # or else the jobs that need them are skipped as AWAITS_OTHER_POOLS
        self.has_other_pools = False
        self.last_page: list[Ad] = []  # kept, since freeing it takes a tenth of a second that a pass can do without
        self.bug = ""  # the first of ours that a job brought out

    @property
    def problems(self) -> list[str]:
        """What could not be read. The jobs that depend on it wait."""
        return [problem for problem in (self.queue.site().problem, self.slots.problem, self.bug) if problem]

    def query_slots(self, constraint: str, names: list[str]) -> Iterator[Ad]:
        """In pages, since an ad takes many times more memory as it arrives than once it has been described."""
        every = [] if self.slot_sample else self.slots_in_all_pools(constraint, ["Name"])
        in_order = sorted(classads.source(ad, "Name").lower() for ad in every)
        every.clear()
        for page in between_each(in_order[SLOT_PAGE::SLOT_PAGE]):
            yield from self.slots_in_all_pools(all_of(page, constraint), names)

    def slots_in_all_pools(self, constraint: str, names: list[str]) -> list[Ad]:
        ads = self.queue.slots(all_of(self.slot_sample, constraint), names)
        return ads + self.queue.slots_of_other_pools(constraint, names) if self.has_other_pools else ads

    def load_slots(self) -> None:
        if not self.slots.names:
            self.slots.load()

    def names(self) -> list[str]:
        """The job attributes to ask for."""
        site = self.queue.site()
        texts = [*site.release, *site.hold, *site.remove, *(text for _, text in site.submit_requirements)]
        texts += [rule.match for rule in self.policy.rules]
        names = {*attributes.of_a_job(*self.policy.resources), *attributes.PLANNING, *self.slots.job_names}
        names.update(self.extra_names, classads.NAME.findall(" ".join(texts)))
        if self.policy.learns:
            names.update(attributes.PROGRAM)
        if site.hold:
            names.update(attributes.AT_THE_HOLD)
        return sorted(names)

    def examine(
        self,
        constraint: str,
        total: int,
        work: Callable[[AdProbe], T | None],
        progress: Progress = lambda done, total: None,
        until: float = math.inf,
    ) -> Examined[T]:
        """`total` is about how many jobs there are. The pages share half of the time that is left `until`."""
        examined, done = Examined[T](), 0
        if not total:
            return examined
        if self.policy.checks_slots:
            self.load_slots()
        names, pages_left = self.names(), divide_up(total, PAGE)
        until = (time.monotonic() + until) / 2
        self.last_page.clear()
        for page in self.queue.pages(constraint, names, total):
            share = (until - time.monotonic()) / max(1, pages_left)
            self.examine_page(page, names, work, time.monotonic() + max(share, LEAST_SECONDS), examined)
            done, pages_left = done + len(page), pages_left - 1
            self.last_page = page
            if pages_left > 0:
                page.clear()
            progress(done if pages_left > 0 else total, total)
            if pages_left > 0 and time.monotonic() > until:
                examined.unread = max(0, total - done)
                break
        return examined

    def examine_some(self, constraint: str, limit: int, work: Callable[[AdProbe], T | None]) -> Examined[T]:
        """In one query, with no count before it. If there are more than `limit`, none is examined."""
        self.load_slots()
        examined, names = Examined[T](), self.names()
        ads = self.queue.query(constraint, names, limit + 1)
        if len(ads) > limit:
            examined.unread = len(ads)
        else:
            self.examine_page(ads, names, work, math.inf, examined)
        return examined

    def examine_ads(self, ads: list[Ad], work: Callable[[AdProbe], T | None]) -> Examined[T]:
        """For ads of which no more can be had: whole ones, or those of jobs that have left the queue."""
        examined = Examined[T]()
        self.examine_page(ads, [], work, math.inf, examined)
        return examined

    def examine_page(
        self, ads: list[Ad], names: list[str], work: Callable[[AdProbe], T | None], until: float, examined: Examined[T]
    ) -> None:
        """Jobs for which too little was read are tried again with more. With no `names`, the ads are whole."""
        need_whole: list[Ad] = []
        while ads:
            job_names = set(self.slots.job_names)
            not_read = examined.add(ads, self.evaluate(ads, not names, work, until))
            need_whole += [ad for ad, lacked in not_read if not lacked.is_about_slots]
            if ads := [ad for ad, lacked in not_read if lacked.is_about_slots]:
                self.load_more_slots([lacked for _, lacked in not_read])
                until = max(until, time.monotonic() + LEAST_SECONDS)
            if names and self.slots.job_names != job_names:  # the slots turn out to read more of the jobs
                ads, need_whole = [], need_whole + ads
        self.examine_whole(map(jobs.identify, need_whole), work, until, examined)

    def load_more_slots(self, lacked: list[NotRead]) -> None:
        self.has_other_pools |= any(one.other_pools for one in lacked)
        self.slots.load(name for one in lacked for name in one.slot_names)

    def examine_whole(
        self, which: Iterable[Job], work: Callable[[AdProbe], T | None], until: float, examined: Examined[T]
    ) -> None:
        wanted = list(in_turns(which, lambda job: job.owner))
        for start in range(0, len(wanted), WHOLE_PAGE):
            some = wanted[start : start + WHOLE_PAGE]
            if start and time.monotonic() > until:
                examined.skipped += [(job, OUT_OF_TIME) for job in some]
                continue
            ads = self.queue.query(with_ids(some), [])
            self.examine_page(ads, [], work, max(until, time.monotonic() + LEAST_SECONDS), examined)

    def evaluate(
        self, ads: list[Ad], are_whole: bool, work: Callable[[AdProbe], T | None], until: float = math.inf
    ) -> list[T | NotRead | Skip | None]:
        now = int(time.time())  # which is what time() gives, in a saved queue too
        pool = PoolState(self.queue.site(), self.slots, now, self.has_other_pools)

        def attempt(ad: Ad) -> T | NotRead | Skip | None:
            try:
                return work(AdProbe(ad, MEMORY, pool, are_whole))
            except NotRead as not_read:
                return AWAITS_OTHER_POOLS if not_read.other_pools and not self.may_ask_other_pools else not_read

        results = evaluate_each(ads, attempt, seconds_each=1 + len(self.slots.slots) / SLOTS_A_SECOND, until=until)
        self.bug = self.bug or first_bug(results)
        return results
