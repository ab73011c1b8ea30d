"""What is left of a selection after a pass, for `watch --until-done`."""

from typing import NamedTuple

from autorelease.condor.ad_probe import AdProbe
from autorelease.condor.constraints import all_of
from autorelease.condor.reader import Reader
from autorelease.condor.selection import SCHEDULER_UNIVERSE, Scope
from autorelease.core.decision import TRANSIENT, Decision, Reason
from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED

SPOOLING = 16  # a hold that ends once the job's input has arrived
QUEUED = f"JobStatus != {COMPLETED} && JobStatus != {REMOVED}"
WAITING_DAG = (
    f"JobUniverse == {SCHEDULER_UNIVERSE} && JobStatus != {HELD} && ((DAG_NodesPrerun + DAG_NodesPostrun) ?: 0) == 0"
)


class Remaining(NamedTuple):
    jobs: int
    stuck: frozenset[str]  # the ids of those that only a person can move
    dags: int  # DAGMan jobs, which only wait for their nodes

    @property
    def all_stuck(self) -> bool:
        return bool(self.stuck) and self.jobs <= len(self.stuck) + self.dags


def remaining(reader: Reader, scope: Scope, decisions: list[Decision]) -> Remaining:
    queue = reader.queue
    counts = queue.count(all_of(QUEUED, scope.constraint))
    decided = {decision.job.id: decision for decision in decisions}

    def stuck_id(probe: AdProbe) -> str | None:
        job = probe.job()
        if decision := decided.get(job.id):
            return None if will_move(decision) else job.id
        is_new = job.since >= queue.now  # too new for this pass to have seen
        return None if is_new or job.code == SPOOLING or probe.releases_itself() else job.id

    held = reader.examine(all_of(f"JobStatus == {HELD}", scope.constraint), counts[HELD], stuck_id)
    stranded = [decision.job.id for decision in decisions if stays_stranded(decision)]
    stuck = frozenset([*held.results, *(job.id for job, _ in held.skipped), *stranded])
    return Remaining(counts.total(), stuck, queue.count(all_of(WAITING_DAG, QUEUED, scope.constraint)).total())


def stays_stranded(decision: Decision) -> bool:
    """Idle above every slot, and not lowered. A job that merely could not be sized from its siblings can still run."""
    is_stranded = decision.job.status == IDLE and not decision.sizing.evidence
    return is_stranded and decision.reason in (Reason.LARGEST_SLOT, Reason.REFUSED)


def will_move(decision: Decision) -> bool:
    if decision.reason in (Reason.REFUSED, Reason.INTERNAL_ERROR):  # a later pass will try again, to the same end
        return False
    return bool(decision.new_mb) or decision.reason in (*TRANSIENT, Reason.OWN_RECIPE)
