"""Finds the groups that have had a memory hold, and what their finished jobs show.

The history is costly, so it is not read at all until some group has both idle and departed jobs. The killed
jobs may all have left the queue by then, so the newest records are searched for them. Only the groups that
turn out to have had a memory hold are then looked up in full, and within bounds.
"""

from collections import defaultdict
from collections.abc import Iterable

from autorelease.condor import classads as ads
from autorelease.condor.constraints import all_of, maybe_killed, one_of
from autorelease.condor.jobs import ATTRIBUTES, read_job
from autorelease.condor.schedd import Schedd
from autorelease.core.holds import find_kill
from autorelease.core.job import COMPLETED, IDLE, Group, Job
from autorelease.core.learn import ENOUGH, Lesson, learn
from autorelease.core.policy import Policy

NEWEST_RECORDS = 1000
MAX_RECORDS = 5000
MAX_AGE_SECONDS = 7 * 86400
SUBMITTED = "(JobMaterializeNextProcId ?: TotalSubmitProcs)"


def find_lessons(schedd: Schedd, policy: Policy, scope: str, now: int) -> dict[Group, Lesson]:
    """`scope` is a constraint that whole groups meet or fail."""
    started = under_way(schedd, scope, now)
    if not started:
        return {}
    among = all_of(scope, members(started))
    hit = f"Autorelease.Retry > 0 || {maybe_killed(policy)}"
    seen = schedd.query(all_of(hit, among), ATTRIBUTES, MAX_RECORDS) + schedd.history(
        "true", ATTRIBUTES, NEWEST_RECORDS
    )
    groups = {
        job.group
        for job in map(read_job, seen)
        if job.group.cluster in started and (job.record.to_mb or find_kill(job, policy.memory_holds))
    }
    if not groups:
        return {}
    done = all_of(f"JobStatus == {COMPLETED}", scope, members({group.cluster for group in groups}))
    until = f"EnteredCurrentStatus < {min(started[group.cluster] for group in groups)}"
    finished: dict[Group, dict[str, Job]] = defaultdict(dict)
    for job in map(
        read_job, schedd.query(done, ATTRIBUTES, MAX_RECORDS) + schedd.history(done, ATTRIBUTES, MAX_RECORDS, until)
    ):
        finished[job.group][job.id] = job
    return {group: lesson for group in groups if (lesson := learn(finished[group].values()))}


def under_way(schedd: Schedd, scope: str, now: int) -> dict[int, int]:
    """Clusters and DAGs that have idle jobs and may have finished ones, and when each was submitted."""
    idle_nodes = all_of(f"DAGManJobId > 0 && JobStatus == {IDLE}", scope)
    # GroupBy answers with an ad for each DAG, and its constraint sees only the attributes that it groups by.
    by_dag = schedd.count(idle_nodes) and schedd.query(idle_nodes, ["DAGManJobId", "JobStatus", "Owner"], -1, "GroupBy")
    dags = {ads.integer(ad, "DAGManJobId") for ad in by_dag or []}
    started = dict.fromkeys(dags, now - MAX_AGE_SECONDS)
    large = all_of(f"{SUBMITTED} > {ENOUGH} && DAGManJobId is undefined", scope)
    clusters = all_of("ProcId is undefined", f"{large} || {one_of('ClusterId', dags)}")
    names = ads.NAME.findall(f"ClusterId QDate JobsIdle JobsRunning JobsHeld {SUBMITTED}")
    for ad in schedd.query(clusters, names, option="IncludeClusterAd"):
        cluster = ads.integer(ad, "ClusterId")
        if cluster in dags or ads.is_true(
            ad, f"JobsIdle > 0 && {SUBMITTED} - JobsIdle - JobsRunning - JobsHeld >= {ENOUGH}"
        ):
            started[cluster] = max(ads.integer(ad, "QDate"), now - MAX_AGE_SECONDS)
    return started


def members(clusters: Iterable[int]) -> str:
    return one_of("DAGManJobId ?: ClusterId", sorted(clusters))
