"""A job as the planner needs it. Its owner can write nearly all of it, so none of it is trusted."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

IDLE, RUNNING, REMOVED, COMPLETED, HELD = 1, 2, 3, 4, 5
VANILLA = 5
SAMPLED_AFTER_SECONDS = 10  # usage is sampled about every 5 s; shorter runs report 0 or their start-up size


class Record(NamedTuple):
    """The job's `Autorelease` attribute: the only state there is. docs/record.md has the format.

    first_mb and from_mb are rounded down to 128 MB, so that many jobs share one record and one write.
    """

    hold: int = -1  # NumHolds of the hold that was last answered
    retry: int = 0  # raises so far
    first_mb: int = 0  # what the job had before any raise
    from_mb: int = 0  # the limit in that last hold
    to_mb: int = 0  # the request that was last written
    slot_mb: int = 0  # the largest slot, once slots have capped or stopped the job


class Group(NamedTuple):
    """Siblings: a cluster, or one owner's nodes in one DAG that run the same executable."""

    owner: str
    cluster: int  # for nodes, the cluster of DAGMan itself
    executable: str | None  # None unless they are nodes


class Job(NamedTuple):
    """Sizes are 0 where the ad has none. Text is printable."""

    cluster: int
    proc: int
    owner: str
    status: int
    universe: int = VANILLA
    since: int = 0  # when it entered that status
    request_mb: int = 0  # what RequestMemory evaluates to in the queue
    provisioned_mb: int = 0  # the size of its last slot
    usage_mb: int = 0  # the last sample
    run_seconds: int | None = None  # of its last run
    host: str = ""  # of its last run
    num_holds: int = 0
    code: int = 0  # this and the next two describe its hold, or its last one if it is not held now
    subcode: int = 0
    message: str = ""
    opted_out: bool = False
    owner_cap_mb: int | None = None  # 0 if the owner set one that is not a size
    manager: str = ""  # whoever else retries this job
    record: Record = Record()
    executable: str = ""
    dag: int = 0
    succeeded: bool = False
    stamp: str = ""  # its state as read, which a write requires to be unchanged

    @property
    def id(self) -> str:
        return f"{self.cluster}.{self.proc}"

    @property
    def group(self) -> Group:
        return Group(self.owner, self.dag or self.cluster, self.executable if self.dag else None)

    @property
    def answered(self) -> bool:
        """Whether some pass has already recorded a raise for this hold."""
        return self.record.hold == self.num_holds and self.record.retry > 0

    @property
    def raised(self) -> bool:
        """Whether that pass also wrote the request."""
        return self.answered and 0 < self.record.to_mb <= self.request_mb

    @property
    def kills(self) -> int:
        """Memory kills so far, given that its hold, or its last one, was for memory."""
        return self.record.retry + (not self.answered)

    @property
    def peak_mb(self) -> int:
        """Its usage, or 0 if the run was too short to have been sampled."""
        too_short = self.run_seconds is not None and self.run_seconds < SAMPLED_AFTER_SECONDS
        return 0 if too_short or self.usage_mb <= 1 else self.usage_mb


class Probe(Protocol):
    """The planner's questions about one job that only evaluating ClassAds can answer."""

    def matches(self, expression: str) -> bool: ...

    def largest_slot_mb(self) -> int | None:
        """The most it could request and still match: 0 if no slot matches, None if they cannot be read."""

    def recipe_mb(self) -> int:
        """What it would request once released, if a periodic release is true now; else 0."""

    def has_formula(self) -> bool:
        """Whether its request is a formula that a periodic release may go with."""

    def backlash(self, record: Record) -> Literal["removed", "held"] | None:
        """What periodic expressions would do to it if this raise were made."""


@dataclass(frozen=True)
class Site:
    """The schedd's own settings. The expressions are its SYSTEM_PERIODIC_* ones, named and unnamed."""

    known: bool = True
    superusers: tuple[str, ...] = ("root", "condor")
    max_releases: int | None = None
    release: tuple[str, ...] = ()
    hold: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
