"""Finds the groups that have had a memory hold, and what their finished jobs show.

The history is costly, so it is not read at all until some group has both idle and departed jobs. The killed
jobs may all have left the queue by then, so the newest records are searched for them. Only the groups that
turn out to have had a memory hold are then looked up in full, and within bounds.
"""

from collections.abc import Iterable

from autorelease.condor import classads, jobs, pasts
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import all_of, maybe_killed, one_of
from autorelease.condor.contain import evaluate_each
from autorelease.condor.queue import Queue
from autorelease.core.job import COMPLETED, IDLE, Group
from autorelease.core.learn import ENOUGH, Lesson, learn
from autorelease.core.past import Past, last_kill
from autorelease.core.policy import Policy
from autorelease.core.resource import MEMORY
from autorelease.core.turns import grouped
from autorelease.units import WEEK

NEWEST_RECORDS = 1000
MAX_RECORDS = 5000
SUBMITTED = "(JobMaterializeNextProcId ?: TotalSubmitProcs)"
NAMES = [*jobs.attributes(MEMORY), *pasts.ATTRIBUTES]


def find_lessons(queue: Queue, policy: Policy, scope: str) -> dict[Group, Lesson]:
    """`scope` is a constraint that whole groups meet or fail."""
    started = under_way(queue, scope)
    if not started:
        return {}
    hit = all_of(f"Autorelease.Retry > 0 || {maybe_killed(policy)}", scope, members(started))
    seen = read_pasts(queue.query(hit, NAMES, MAX_RECORDS) + queue.history("true", NAMES, NEWEST_RECORDS))
    groups = {
        past.job.group
        for past in seen
        if past.job.group.cluster in started and (past.job.record.to_mb or last_kill(past, policy.memory_holds))
    }
    if not groups:
        return {}
    done = all_of(f"JobStatus == {COMPLETED}", scope, members({group.cluster for group in groups}))
    until = f"EnteredCurrentStatus < {min(started[group.cluster] for group in groups)}"
    finished = read_pasts(queue.query(done, NAMES, MAX_RECORDS) + queue.history(done, NAMES, MAX_RECORDS, until))
    by_group = grouped({past.job.id: past for past in finished}.values(), lambda past: past.job.group)
    return {group: lesson for group in groups if (lesson := learn(by_group.get(group, [])))}


def read_pasts(ads: list[Ad]) -> list[Past]:
    results = evaluate_each(ads, lambda ad: pasts.read_past(ad, jobs.read_job(ad)))
    return [result for result in results if isinstance(result, Past)]


def under_way(queue: Queue, scope: str) -> dict[int, int]:
    """Clusters and DAGs that have idle jobs and may have finished ones, and when each was submitted."""
    idle_nodes = all_of(f"DAGManJobId > 0 && JobStatus == {IDLE}", scope)
    dags = {int(text) for text in queue.tally(idle_nodes, "DAGManJobId") if text.isdigit()}
    started = dict.fromkeys(dags, queue.now - WEEK)
    large = all_of(f"{SUBMITTED} > {ENOUGH} && DAGManJobId is undefined", scope)
    names = classads.NAME.findall(f"ClusterId QDate JobsIdle JobsRunning JobsHeld {SUBMITTED}")
    has_departed = f"JobsIdle > 0 && {SUBMITTED} - JobsIdle - JobsRunning - JobsHeld >= {ENOUGH}"
    for ad in queue.clusters(f"{large} || {one_of('ClusterId', dags)}", names):
        cluster = classads.integer(ad, "ClusterId")
        if cluster in dags or classads.is_true(ad, has_departed):
            started[cluster] = max(classads.integer(ad, "QDate"), queue.now - WEEK)
    return started


def members(clusters: Iterable[int]) -> str:
    return one_of("DAGManJobId ?: ClusterId", sorted(clusters))
