"""A job as the planner needs it. Its owner can write nearly all of it, so none of it is trusted."""

import re
from enum import StrEnum
from typing import NamedTuple

from autorelease.core.alike import Kind, size_class
from autorelease.core.resource import MEMORY, Resource
from autorelease.units import round_up

IDLE, RUNNING, REMOVED, COMPLETED, HELD = 1, 2, 3, 4, 5
VANILLA, SCHEDULER_UNIVERSE = 5, 7
LIMIT = re.compile(r"over (?:cgroup )?memory limit of (\d{1,9}) (?:megabytes|Mb)")  # in a hold's message


class SlotEvidence(StrEnum):
    """What the request in a record rests on. Only a request that autorelease chose may be taken back."""

    NOT_OURS = ""  # someone else chose it
    CHECKED = "checked"  # a slot could take it
    UNCHECKED = "unchecked"  # the policy does without slots, or the job runs in a pool that cannot be asked
    NO_SLOTS = "no_slots"  # the collector listed none
    ELSEWHERE = "elsewhere"  # the job had run on a machine that was out of sight


class NoticeState(StrEnum):
    DUE = "due"
    TRIED = "tried"
    SENT = "sent"


class Notice(NamedTuple):
    state: NoticeState
    time: int = 0  # of the try


class Record(NamedTuple):
    """The job's `Autorelease` attribute: the only state there is. docs/record.md has the format.

    first_mb and from_mb are rounded down, so that many jobs share one record and one write.
    """

    hold: int = -1  # NumHolds of the hold that was last answered with a raise
    retry: int = 0  # raises so far
    first_mb: int = 0  # what the job had before any raise
    from_mb: int = 0  # the limit in that last hold
    to_mb: int = 0  # the request that was last written
    slot_mb: int = 0  # the largest slot, once slots have capped or stopped the job
    basis: SlotEvidence = SlotEvidence.NOT_OURS
    gave_up: int = -1  # NumHolds of the hold for which a person was last called
    wanted_mb: int = 0  # what the policy wanted, while slots keep the request below that
    no_slot_since: int = 0  # when a pass first found no slot for the job
    next_mb: int = 0  # the request that a pass is about to give the idle job
    asked_mb: int = 0  # the size class of its first request, where `first_mb` has another
    gave_up_for: str = ""  # the reason
    site_notice: Notice | None = None  # of the giving up, by a superuser's copy
    own_notice: Notice | None = None  # the same, by the owner's own copy

    def without_notes(self) -> "Record":
        return self.not_given_up()._replace(no_slot_since=0, next_mb=0)

    def not_given_up(self) -> "Record":
        return self._replace(gave_up=-1, gave_up_for="", site_notice=None, own_notice=None)


class Group(NamedTuple):
    """Siblings: the alike jobs of one cluster, or of one DAG."""

    cluster: int  # Job.submission
    kind: Kind


class Job(NamedTuple):
    """Sizes are of one resource, and 0 where the ad has none. Text is printable."""

    cluster: int
    proc: int
    owner: str
    status: int
    resource: Resource = MEMORY
    universe: int = VANILLA
    since: int = 0  # when it entered that status
    executable: str = ""
    program: str = ""  # as its owner would name it
    dag: int = 0
    node: str = ""  # its name in that DAG

    cpus: int = 1
    request_mb: int = 0  # what its request evaluates to in the queue
    request_seen: int = -1  # the same in HTCondor's units, as a guard sees it; -1 if it is no number
    request_is_plain: bool = False  # it is written as a whole number
    request_moves: bool = False  # it is a formula that each run changes, so it does not say what the job had
    provisioned_mb: int = 0  # the size of its last slot
    usage_mb: int = 0  # the last sample
    rounded_usage_mb: int = 0  # the same as the schedd rounds it, which is what policy expressions read
    image_mb: int = 0  # ImageSize, which is sampled more often
    host: str = ""  # of its last run
    flocked: bool = False  # that run was in another pool
    ran_on_a_pilot: bool = False
    has_shadow: bool = False  # that run has not yet been cleaned up

    num_holds: int = 0
    code: int = 0  # this and the next three describe its hold, or its last one if it is not held now
    subcode: int = 0
    message: str = ""
    more_would_cure: bool | None = None  # of the policy expression that held it; None if that is not known

    opted_out: bool = False
    owner_cap_mb: int | None = None  # 0 if the owner set one that is not a size
    manager: str = ""  # whoever else retries this job
    native_rungs: tuple[int, ...] = ()  # the sizes in its own retry_request_memory
    first_by_a_snippet_mb: int = 0  # its first request, if a snippet has kept that
    native_retries: int = 0  # raises that the site-native snippet has made
    record: Record = Record()
    record_token: str = ""  # names the write that made its record
    newer_record: bool = False

    @property
    def id(self) -> str:
        return f"{self.cluster}.{self.proc}"

    @property
    def submission(self) -> int:
        """Its cluster, or for a node the cluster of DAGMan itself."""
        return self.dag or self.cluster

    @property
    def group(self) -> Group:
        return Group(self.submission, self.kind)

    @property
    def kind(self) -> Kind:
        return Kind(self.owner, self.program, self.size_class_mb)

    @property
    def size_class_mb(self) -> int:
        """Of its first request, as far as its ad still tells. A formula that moves with each run has no size."""
        if kept_mb := self.first_by_a_snippet_mb or self.record.asked_mb or self.record.first_mb:
            return size_class(kept_mb)
        if self.native_rungs:  # which have replaced the first request, but are the same for the whole submission
            return size_class(self.native_rungs[0] // 2)
        if self.request_moves:
            return size_class(0)
        limit = LIMIT.search(self.message)  # someone may have raised it by hand since
        return size_class(min(self.request_mb, int(limit[1])) if limit else self.request_mb)

    @property
    def raise_recorded(self) -> bool:
        """Whether some pass has already recorded a raise for this hold."""
        return self.record.hold == self.num_holds and self.record.retry > 0

    @property
    def raise_written(self) -> bool:
        """Whether that pass also wrote the request."""
        return self.raise_recorded and 0 < self.record.to_mb <= self.request_mb

    @property
    def still_as_raised(self) -> bool:
        """Whether its request is the one that autorelease last wrote. constraints.py has the same as ClassAd text."""
        return 0 < self.record.to_mb == self.request_mb

    @property
    def was_given_up(self) -> bool:
        """Whether a pass has given up on it since its last hold. constraints.py has the same as ClassAd text."""
        return self.record.gave_up == self.num_holds

    @property
    def no_slot_since(self) -> int:
        """The time in its record, unless the job has run or been released since then; else 0."""
        return self.record.no_slot_since if self.record.no_slot_since >= self.since else 0

    @property
    def retries(self) -> int:
        """Raises after a kill so far."""
        return self.record.retry + self.native_retries

    @property
    def this_retry(self) -> int:
        """The number of the retry that answers its hold, given that the hold is for this resource."""
        return self.retries if self.raise_recorded else self.retries + 1

    @property
    def slot_mb(self) -> int:
        """The size of its last slot, or else of the one that its request would get."""
        return self.provisioned_mb or round_up(self.request_mb)

    @property
    def had_mb(self) -> int:
        """What it requested for its last run. The request may have been edited or have moved since."""
        if self.raise_written:
            return max(self.record.from_mb, 1)
        if self.still_as_raised or not self.provisioned_mb:
            return self.request_mb
        if self.request_moves or self.request_mb <= 1:  # 1 MB asks for the machine's default
            return self.provisioned_mb
        return min(self.request_mb, self.provisioned_mb)  # no slot is smaller than the request that it was made for
