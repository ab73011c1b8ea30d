"""What a pass does about one job, and why."""

from enum import StrEnum, auto
from typing import NamedTuple

from autorelease.core.holds import Kill
from autorelease.core.job import HELD, Job, Record, SlotEvidence
from autorelease.core.policy import Rule
from autorelease.core.resource import Resource


class Reason(StrEnum):
    """The codes are public and stable; docs/reasons.md says what to do about each."""

    RETRY = auto()
    ALREADY_RAISED = auto()
    SIBLINGS = auto()
    RESTORED = auto()
    TAKEN_BACK = auto()
    UNDONE = auto()
    HAS_A_SLOT = auto()
    LARGEST_SLOT = auto()
    MAX_RELEASES = auto()
    OUT_OF_TIME = auto()
    SLOTS_UNKNOWN = auto()
    SITE_UNKNOWN = auto()
    CHANGED = auto()  # or is still changing, as while its shadow exits
    REFUSED = auto()
    INTERNAL_ERROR = auto()
    OPTED_OUT = auto()
    NOT_VANILLA = auto()
    OTHER_MANAGER = auto()
    RULE_DISABLED = auto()
    NEWER_RECORD = auto()
    UNREADABLE = auto()
    MAX_HOLD_AGE = auto()
    OWN_RECIPE = auto()
    SYSTEM_MAX_RELEASES = auto()
    SIZE_UNKNOWN = auto()
    LIMIT_NOT_LIFTED = auto()
    MAX_RETRIES = auto()
    MAX_MEMORY = auto()  # also max_disk, and a site's submit requirement
    OWNER_CAP = auto()
    WOULD_BE_REMOVED = auto()
    WOULD_BE_HELD = auto()
    CANNOT_FORESEE = auto()


RAISES = frozenset({Reason.RETRY, Reason.ALREADY_RAISED, Reason.SIBLINGS, Reason.RESTORED})
# A later pass may find otherwise, with nobody's help.
TRANSIENT = frozenset({
    Reason.MAX_RELEASES, Reason.OUT_OF_TIME, Reason.SLOTS_UNKNOWN, Reason.SITE_UNKNOWN, Reason.CHANGED,
    Reason.HAS_A_SLOT,
})  # fmt: skip
# Every later pass tries again, and fails again until an admin steps in.
FAILURES = frozenset({Reason.REFUSED, Reason.INTERNAL_ERROR})
# autorelease gives up on the job, notes that in its record, and tells its owner.
NEEDS_A_PERSON = frozenset({
    Reason.LARGEST_SLOT, Reason.MAX_MEMORY, Reason.OWNER_CAP, Reason.MAX_RETRIES, Reason.SYSTEM_MAX_RELEASES,
    Reason.SIZE_UNKNOWN, Reason.LIMIT_NOT_LIFTED, Reason.WOULD_BE_REMOVED, Reason.WOULD_BE_HELD, Reason.CANNOT_FORESEE,
    Reason.UNREADABLE,
})  # fmt: skip
ACTIONS = {
    **dict.fromkeys(Reason, "leave"),
    **dict.fromkeys(RAISES, "raise"),
    **dict.fromkeys([*TRANSIENT, *FAILURES, Reason.LARGEST_SLOT], "wait"),
    **dict.fromkeys([Reason.TAKEN_BACK, Reason.UNDONE], "lower"),
}


class Outcome(NamedTuple):
    """All that the figures of a pass need to know about a job."""

    resource: Resource
    reason: Reason
    given_up_for: str | None = None  # None unless it needs a person
    is_held: bool = True


class Cap(NamedTuple):
    mb: int
    name: str
    reason: Reason  # for a job that it stops


class Sizing(NamedTuple):
    """How a request is worked out. The cap wins over all the rest."""

    grown_mb: int = 0  # by the policy's factor, or from what the job's siblings needed
    wanted_mb: int = 0  # that, or a larger figure that `lifted_by` names
    lifted_by: str = ""
    least_mb: int = 0  # anything smaller would be of no use to the job
    evidence: str = ""  # what its siblings have shown, if that gave `grown_mb`
    cap: Cap | None = None
    allowed_mb: int = 0  # what it would get but for the slots
    basis: SlotEvidence = SlotEvidence.CHECKED


class Change(NamedTuple):
    """All that is written to a job."""

    record: Record
    request_mb: int | None = None  # None to write the record alone
    release_as: str | None = None  # such as "retry 1 of 4", for the job's log; None not to release
    intent: Record | None = None  # for an idle job, the record that goes before its request


class Decision(NamedTuple):
    job: Job
    rule: Rule
    kill: Kill | None  # None for a job that is idle, or was not read
    reason: Reason
    why: str = ""
    sizing: Sizing = Sizing()
    change: Change | None = None  # None if the job is not to be touched
    by_hand_mb: int = 0  # a request that a person could safely set; worked out only for those who are told
    notify_user: str = ""  # likewise
    has_no_slot: bool = False  # it is idle, and no slot can take it
    is_patient: bool = False  # it has no slot, but has not been without one for slot_patience
    culprit: str = ""  # the periodic expression that stops it
    other_resource: "Decision | None" = None  # a raise of its other resource, to be written first

    @property
    def action(self) -> str:
        return ACTIONS[self.reason]

    @property
    def new_mb(self) -> int | None:
        return self.change.request_mb if self.change else None

    @property
    def needs_a_person(self) -> bool:
        """A job that was given up on still does once its hold is too old to be answered."""
        if self.reason == Reason.MAX_HOLD_AGE:
            return self.job.was_given_up
        return self.reason in NEEDS_A_PERSON and not self.is_patient

    @property
    def outcome(self) -> Outcome:
        cause = self.job.record.gave_up_for if self.reason == Reason.MAX_HOLD_AGE else self.reason
        return Outcome(self.job.resource, self.reason, cause if self.needs_a_person else None, self.job.status == HELD)

    @property
    def gives_up(self) -> bool:
        """Whether this is the pass that first notes, for this hold, that the job needs a person."""
        return self.needs_a_person and self.change is not None and not self.was_announced

    @property
    def was_announced(self) -> bool:
        """A note from before the job last ran is about another time that it was stranded."""
        is_stale = self.job.record.no_slot_since != self.job.no_slot_since and self.job.status != HELD
        return self.job.was_given_up and not is_stale

    @property
    def begins_to_wait(self) -> bool:
        """Whether this is the pass that first notes that the job has no slot."""
        return bool(self.change and self.change.record.no_slot_since and not self.job.no_slot_since)

    @property
    def is_stuck(self) -> bool:
        """Whether the job cannot run until someone does something."""
        if self.new_mb or self.is_patient or self.reason in TRANSIENT or self.reason == Reason.OWN_RECIPE:
            return False
        return self.job.status == HELD or self.has_no_slot  # any other idle job can still run as it is

    def as_written(self) -> "Decision":
        """The decision for the job as it is once a note has been written to it."""
        assert self.change
        return self._replace(job=self.job._replace(record=self.change.record), change=None)

    def instead(self, reason: Reason, why: str) -> "Decision":
        """The same job and sizing, with nothing to write."""
        return self._replace(reason=reason, why=why, change=None, other_resource=None)

    def unwritten(self, reason: Reason, why: str) -> "Decision":
        """The decision once its change has failed. If that was only a note, the reason stands."""
        return self.instead(reason, why) if self.new_mb else self._replace(change=None)

    def fields(self) -> dict[str, object]:
        """The job in JSON and in logged events. These names are public."""
        job = self.job
        return {
            "job": job.id,
            "owner": job.owner,
            "resource": job.resource.name,
            "action": self.action,
            "reason": self.reason.value,
            "rule": self.rule.name,
            "killed_at_mb": (self.kill.limit_mb or None) if self.kill else None,
            "request_mb": job.request_mb or None,
            "new_request_mb": self.new_mb,
            "why": self.why,
        }
