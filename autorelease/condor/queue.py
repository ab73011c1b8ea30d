"""Reads jobs from a schedd or a saved queue, with all that a decision about them needs."""

import time
from collections.abc import Iterator
from functools import cached_property

from autorelease.cli.logs import progress
from autorelease.condor import classads as ads
from autorelease.condor import jobs as jobads
from autorelease.condor import whatif as probe
from autorelease.condor.saved import SavedQueue
from autorelease.condor.schedd import Schedd
from autorelease.condor.slots import Slots
from autorelease.core.job import Job, Site
from autorelease.core.policy import Policy
from autorelease.errors import CondorError


class Reader:
    def __init__(self, queue: Schedd | SavedQueue, policy: Policy) -> None:
        self.queue, self.policy = queue, policy
        self.schedd = None if isinstance(queue, SavedQueue) else queue
        self.now = queue.now if isinstance(queue, SavedQueue) else int(time.time())
        self.slots = Slots(queue.slots)
        self.errors: list[str] = []

    @property
    def problems(self) -> list[str]:
        """What could not be read. Jobs that depend on it wait, and the command exits 1."""
        return self.errors + ([str(self.slots.error)] if self.slots.error else [])

    @cached_property
    def site(self) -> Site:
        try:
            return self.queue.site()
        except CondorError as error:
            self.errors.append(f"The schedd's settings could not be read. {error}")
            return Site(known=False)

    @cached_property
    def owner(self) -> str | None:
        """Whose jobs we may change: None for everyone's."""
        if self.schedd is None:
            return None
        user = self.schedd.user()
        name = user.partition("@")[0]
        return None if {user, name} & set(self.site.superusers) else name

    def jobs(self, constraint: str, *extra: str) -> Iterator[tuple[Job, probe.AdProbe]]:
        """A page at a time: keep the job, but drop its probe, which holds the page."""
        if not (total := self.queue.count(constraint)):
            return
        if not self.slots.slot_names and any(rule.check_slots for rule in self.policy.enabled_rules):
            self.slots.load()
        site, done, clock = self.site, 0, int(time.time())  # expressions call time(), in a saved queue too
        texts = [*site.release, *site.hold, *site.remove, *(rule.match for rule in self.policy.rules)]
        # The schedd adds whatever these attributes refer to.
        names = {*jobads.ATTRIBUTES, *probe.ATTRIBUTES, *ads.NAME.findall(" ".join([*texts, *self.slots.job_names]))}
        for page in self.queue.pages(constraint, [*names, *extra], total):
            for ad in page:
                yield jobads.read_job(ad), probe.AdProbe(ad, page, site, self.slots, clock)
            done += len(page)
            progress("Reading", done, total)
            page.clear()
