"""What the planner may ask about a job's surroundings. Each answer follows from what a pass has already read."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from autorelease.core.decision import Reason
from autorelease.core.job import Job, Record, SlotEvidence
from autorelease.core.policy import Policy, Rule


@dataclass(frozen=True)
class Site:
    """The schedd's own settings."""

    problem: str = ""  # why they could not be read
    system_max_releases: int | None = None
    release: tuple[str, ...] = ()  # this and the next two are its SYSTEM_PERIODIC_* expressions, named and unnamed
    hold: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    submit_requirements: tuple[tuple[str, str], ...] = ()  # the name of each, and its expression
    has_user_maps: bool = False  # userMap() gives here what it gives in the schedd
    flocks_to: tuple[str, ...] = ()  # the collectors of other pools
    retries_natively: bool = True  # it is from 25.2.1 or later
    mail_domain: str = "localhost"

    def shows_slots_for(self, job: Job, rule: Rule) -> bool:
        """A job may flock to a pool of its owner's choice, which is never asked. Our slots say nothing about that."""
        return rule.check_slots and (bool(self.flocks_to) or not job.flocked)


class SlotFit(NamedTuple):
    """What the slots have for one job."""

    mb: int  # the most that it could request, up to what was wanted, and still match; 0 if nothing matches
    basis: SlotEvidence  # CHECKED if the machines that it runs on are in sight
    is_largest: bool = False  # no slot that it matches has more
    judged_mb: int = 0  # the same as `mb`, without machines that are draining
    stands_empty: bool = False  # the slot that gives `mb` is a whole machine, with no job on it
    has_pilots: bool = False  # it asks for machines that come on demand


class Effect(NamedTuple):
    """What a periodic expression would do to a job."""

    reason: Reason
    whose: str  # such as "its periodic_remove"
    expression: str
    in_the_rerun: bool = False  # or else before the job has run again


class Limit(NamedTuple):
    """A submit requirement that stands in the way."""

    mb: int | None  # the most that it allows; None if it cannot be evaluated here
    name: str


class Probe(Protocol):
    """The questions about one job that only evaluating ClassAds can answer."""

    def matches(self, expression: str) -> bool: ...

    def requesting(self, mb: int) -> AbstractContextManager[None]:
        """Inside, any probe of this job answers as if it had this request."""

    def fit(self, had_mb: int, wanted_mb: int) -> SlotFit | None:
        """None if the collector did not answer."""

    def submit_limit(self, had_mb: int, wanted_mb: int) -> Limit | None:
        """A submit requirement that the job met at `had_mb` and would break at `wanted_mb`."""

    def recipe_mb(self, above_mb: int) -> int:
        """What it would request after a periodic release, now or after a delay, if that is above `above_mb`; else 0."""

    def has_recipe(self) -> bool:
        """Whether its request is a formula that a periodic release may go with."""

    def request_is_steady(self) -> bool:
        """Whether the schedd, asked again, will give its request the value that was read."""

    def periodic_effect(self, record: Record, killed_at_mb: int) -> Effect | None:
        """What periodic expressions would do to it, from this change until it has got as far as when it was killed."""


View = tuple[Job, Probe]  # of one job, for one resource


class SiblingSizes(Protocol):
    """What the optional learner has found for one job's group. Each answer is a size or 0, and the evidence for it."""

    def for_idle(self, job: Job, rule: Rule) -> tuple[int, str]: ...

    def after_kill(self, job: Job, rule: Rule, limit_mb: int) -> tuple[int, str]: ...


class Context(NamedTuple):
    """What a decision rests on, besides the job and its probe."""

    policy: Policy
    site: Site
    now: float
    siblings: SiblingSizes | None = None
