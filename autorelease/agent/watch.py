"""When `watch --until-done` ends: what is left of its jobs after each pass, and whether those can still move."""

from typing import NamedTuple

from autorelease.condor.ad_probe import AdProbe
from autorelease.condor.constraints import IS_DAGMAN, IS_FINISHED, IS_HELD, all_of
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Scope
from autorelease.core.decision import Decision
from autorelease.core.job import HELD

ALL_DONE, NEED_A_PERSON = 0, 3
DAG_PATIENCE_SECONDS = 20  # DAGMan looks at its nodes every 5 s, and may then submit more
SPOOLING = 16  # a hold that ends once the job's input has arrived
WAITING_DAG = f"{IS_DAGMAN} && JobStatus != {HELD} && ((DAG_NodesPrerun + DAG_NodesPostrun) ?: 0) == 0"


class Remaining(NamedTuple):
    jobs: int
    stuck: frozenset[str] = frozenset()  # the ids of those that only a person can move
    dags: int = 0  # DAGMan jobs, which only wait for their nodes


class Ending:
    """Follows what remains from pass to pass."""

    def __init__(self) -> None:
        self.left: Remaining | None = None
        self.unchanged_since = 0.0

    def exit_status(self, left: Remaining, now: float) -> int | None:
        """None to go on. Jobs count as stuck once two passes in a row have found them so."""
        if not left.jobs:
            self.left = left
            return ALL_DONE
        if left != self.left:
            self.left, self.unchanged_since = left, now
            return None
        if left.dags and now - self.unchanged_since < DAG_PATIENCE_SECONDS:
            return None
        return NEED_A_PERSON if left.stuck and left.jobs <= len(left.stuck) + left.dags else None


def find_remaining(reader: Reader, scope: Scope, decisions: list[Decision]) -> Remaining:
    queue, queued = reader.queue, all_of(f"!({IS_FINISHED})", scope.constraint)
    counts, decided = queue.count(queued), {decision.job.id for decision in decisions}

    def id_if_stuck(probe: AdProbe) -> str | None:
        job = probe.job()
        is_new = job.since >= queue.now  # too new for this pass to have seen
        return None if job.id in decided or is_new or job.code == SPOOLING or probe.releases_itself() else job.id

    held = reader.examine(all_of(IS_HELD, scope.constraint), counts[HELD], id_if_stuck)
    stuck = [*held.results, *(job.id for job, _ in held.skipped), *(one.job.id for one in decisions if one.is_stuck)]
    return Remaining(counts.total(), frozenset(stuck), queue.count(all_of(WAITING_DAG, queued)).total())
