"""When `watch --until-done` ends: what is left of its jobs after each pass, and whether any of that can still move.

Leaving early is the worse fault. So what DAGMan or a job factory may yet do counts as work, until there is evidence,
newer than the last change, that it will do nothing.
"""

from typing import NamedTuple

from autorelease.condor import classads, jobs
from autorelease.condor.ad_probe import AdProbe
from autorelease.condor.attributes import CLUSTER, DAGMAN, IDENTITY
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import HAS_JOBS_TO_MAKE, IS_DAGMAN, IS_FINISHED, IS_HELD, all_of
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Scope
from autorelease.core.decision import Decision
from autorelease.core.holds import BY_A_PERSON
from autorelease.core.job import HELD, RUNNING

ALL_DONE, NEED_A_PERSON = 0, 3
SECONDS_TO_REACT = 20  # DAGMan looks at its nodes every 5 s, and a factory makes jobs as soon as it may
SPOOLING = 16  # a hold that ends once the job's input has arrived


class Remaining(NamedTuple):
    jobs: int  # with a factory that has more to make counted as one
    stuck: frozenset[str] = frozenset()  # the ids of those that only a person can move
    can_move: bool = False  # some job can, or some DAG or factory is plainly at work
    seen_at: float = 0  # this and the next are by the schedd's clock
    quiet_at: float | None = None  # when the DAGs and factories were last known to be doing nothing; None if none


class Member(NamedTuple):
    """A job in the queue."""

    id: str
    cluster: int
    dag: int  # the cluster of the DAGMan whose node it is, or 0


class Dag(NamedTuple):
    """What a running DAGMan last said of itself. It does so only every two minutes."""

    reported_at: int
    scripts: int  # PRE and POST
    nodes_queued: int  # without SERVICE nodes


class Ending:
    """Follows what remains from pass to pass."""

    def __init__(self) -> None:
        self.left: Remaining | None = None
        self.changed_at = 0.0

    def exit_status(self, left: Remaining) -> int | None:
        """None to go on. Jobs count as stuck once two passes in a row have found them so."""
        before, self.left = self.left, left
        if not left.jobs:
            return ALL_DONE
        if before is None or (before.jobs, before.stuck) != (left.jobs, left.stuck):
            self.changed_at = left.seen_at
            return None
        if left.can_move or not left.stuck:
            return None
        is_recent = left.quiet_at is None or left.quiet_at >= self.changed_at + SECONDS_TO_REACT
        return NEED_A_PERSON if is_recent else None


def find_remaining(reader: Reader, scope: Scope, decisions: list[Decision]) -> Remaining:
    # A factory first: by the time that it has no more jobs to make, its last ones are in the queue.
    queue, queued = reader.queue, all_of(f"!({IS_FINISHED})", scope.constraint)
    factories = queue.clusters(all_of(HAS_JOBS_TO_MAKE, scope.constraint), [*CLUSTER, "DAGManJobId"])
    counts = queue.count(queued)
    paused = {
        str(classads.integer(ad, "ClusterId")) for ad in factories if classads.is_true(ad, "JobMaterializePaused")
    }
    stuck = frozenset(stuck_jobs(reader, scope, decisions, counts[HELD]) | paused)
    left = Remaining(counts.total() + len(factories), stuck, can_move=True, seen_at=queue.now)
    if not stuck:
        return left
    ads = queue.query(queued, [*IDENTITY, "DAGManJobId"])
    members = [member_of(ad) for ad in ads] + factories_that_may_move(factories, stuck)
    dags = running_dags(reader, queued)
    times = [dag.reported_at for dag in dags.values()]
    now = max((classads.integer(ad, "ServerTime") for ad in ads[:1]), default=queue.now)
    quiet_at = min([*times, now]) if dags or factories else None
    return left._replace(can_move=any_can_move(members, dags, stuck), seen_at=now, quiet_at=quiet_at)


def stuck_jobs(reader: Reader, scope: Scope, decisions: list[Decision], held: int) -> set[str]:
    decided, most_releases = {decision.job.id for decision in decisions}, reader.queue.site().system_max_releases

    def id_if_stuck(probe: AdProbe) -> str | None:
        job = probe.job()
        if job.id in decided or job.since >= reader.queue.now or job.code == SPOOLING:
            return None  # the second is too new for this pass to have seen
        # No periodic release ends a hold by condor_hold, or one past SYSTEM_MAX_RELEASES.
        is_beyond_release = job.code == BY_A_PERSON[0] or (most_releases is not None and job.num_holds >= most_releases)
        return job.id if is_beyond_release or not probe.releases_itself() else None

    others = reader.examine(all_of(IS_HELD, scope.constraint), held, id_if_stuck)
    return {*others.results, *(job.id for job, _ in others.skipped), *(one.job.id for one in decisions if one.is_stuck)}


def member_of(ad: Ad) -> Member:
    job, dag = jobs.identify(ad), classads.source(ad, "DAGManJobId")
    return Member(job.id, job.cluster, int(dag) if dag.isdigit() else 0)


def factories_that_may_move(factories: list[Ad], stuck: frozenset[str]) -> list[Member]:
    """One that has stuck jobs, and has made no more for a while, is at its own limit. It moves only when they do."""
    clusters = {job.partition(".")[0] for job in stuck if "." in job}
    members = [member_of(ad) for ad in factories]
    return [one._replace(id=str(one.cluster)) for one in members if str(one.cluster) not in clusters]


def running_dags(reader: Reader, queued: str) -> dict[int, Dag]:
    """One that has crashed is idle until the schedd starts it again, and so counts as a job that can move."""
    ads = reader.queue.query(all_of(f"{IS_DAGMAN} && JobStatus == {RUNNING}", queued), [*IDENTITY, *DAGMAN])
    figures = ("DAG_AdUpdateTime", "DAG_NodesPrerun + DAG_NodesPostrun + int(DAG_InRecovery)", "DAG_NodesQueued")
    reporting = [ad for ad in ads if classads.source(ad, "DAG_AdUpdateTime")]
    return {jobs.identify(ad).cluster: Dag(*(classads.integer(ad, text) for text in figures)) for ad in reporting}


def any_can_move(members: list[Member], dags: dict[int, Dag], stuck: frozenset[str]) -> bool:
    """A DAG is stuck when each node that it counts as queued is. Its other jobs are then SERVICE nodes."""

    def can_move(job: Member, depth: int = 0) -> bool:
        if job.cluster not in dags or depth > len(dags):
            return job.id not in stuck
        dag, nodes = dags[job.cluster], [one for one in members if one.dag == job.cluster]
        stuck_nodes = {one.cluster for one in nodes} - {one.cluster for one in nodes if can_move(one, depth + 1)}
        return dag.scripts > 0 or not stuck_nodes or dag.nodes_queued > len(stuck_nodes)

    return any(can_move(job) for job in members if job.dag not in dags)
