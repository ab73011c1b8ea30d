"""Finds the groups that have had a memory kill and have jobs to size, and reads what their jobs have shown.

The history is costly, so it is not read at all until there may be such a group, and then only its newest records.
"""

from collections import Counter
from collections.abc import Iterable

from autorelease.condor import classads, job_runs, jobs
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import all_of, any_of, maybe_killed
from autorelease.condor.queue import Queue
from autorelease.condor.sandbox import evaluate_each, first_bug
from autorelease.core.job import COMPLETED, HELD, IDLE, RUNNING, Group
from autorelease.core.policy import Policy
from autorelease.core.resource import MEMORY
from autorelease.core.runs import JobRuns, kills_of, last_kill
from autorelease.core.turns import grouped
from autorelease.errors import Bug
from autorelease.siblings.evidence import GroupEstimate, learn_from
from autorelease.units import WEEK

SEARCHED_FOR_KILLS = 1000  # records, where the killed jobs may all have left the queue
MOST_RECORDS = 10_000
MOST_QUEUED = 5000
SUBMITTED = "(JobMaterializeNextProcId ?: TotalSubmitProcs)"
NAMES = [*jobs.attributes(MEMORY), *job_runs.ATTRIBUTES]
ATTRIBUTES = [*NAMES, *classads.NAME.findall(SUBMITTED)]  # of jobs, that finding lessons reads


def fetch_estimates(queue: Queue, policy: Policy, scope: str) -> dict[Group, GroupEstimate]:
    """`scope` is a constraint that whole groups meet or fail."""
    hit = all_of(
        # This is false for most jobs, which ends the evaluation. The rest would be undefined, which does not.
        "(Autorelease ?: NumVacatesByReason ?: HoldReasonCode ?: LastHoldReasonCode) isnt undefined",
        f"Autorelease.Retry > 0 || NumVacatesByReason.JobOutOfResources > 0 || {maybe_killed(policy)}",
    )
    groups = groups_to_size(queue, policy, all_of(hit, scope), scope)
    if not groups:
        return {}
    theirs = all_of(members({group.cluster for group in groups}), scope)
    ads = queue.query(all_of(hit, theirs), NAMES, MOST_QUEUED)
    ads += queue.query(all_of(f"JobStatus == {RUNNING} || JobStatus == {COMPLETED}", theirs), NAMES, MOST_QUEUED)
    owners = {group.owner for group in groups}
    records = queue.history("true", NAMES, MOST_RECORDS, f"EnteredCurrentStatus < {queue.now - WEEK}")
    ads += [ad for ad in records if jobs.identify(ad).owner in owners]
    known = sorted({runs.job.id: runs for runs in read_all_runs(ads)}.values(), key=lambda runs: -runs.job.since)

    groups_jobs = grouped(known, lambda runs: runs.job.group)
    by_program = grouped((runs for runs in known if runs.has_left), lambda runs: (runs.job.owner, runs.job.executable))
    estimates = {}
    for group in groups & groups_jobs.keys():
        executable = Counter(runs.job.executable for runs in groups_jobs[group]).most_common(1)[0][0]
        earlier = [
            runs for runs in by_program.get((group.owner, executable), []) if runs.job.group.cluster < group.cluster
        ]
        estimates[group] = learn_from(groups_jobs[group], earlier, policy, queue.now)
    return estimates


def groups_to_size(queue: Queue, policy: Policy, hit: str, scope: str) -> set[Group]:
    """Those that have had a kill, and have idle jobs to raise or a fresh hold to answer."""
    for_idle = [rule for rule in policy.enabled_rules if rule.raise_siblings]
    for_retries = [rule for rule in policy.enabled_rules if rule.learn_retries]
    waiting = with_idle_jobs(queue, scope) if for_idle else {}
    wanted = [all_of(members(waiting), any_of(*(rule.match for rule in for_idle)))] if waiting else []
    for rule in for_retries:
        fresh = f"JobStatus == {HELD} && EnteredCurrentStatus >= {int(queue.now - rule.max_hold_age_s)}"
        wanted.append(all_of(fresh, "Autorelease.GaveUp =!= (NumHolds ?: 0)", jobs.WANTED, rule.match))
    killed = read_all_runs(queue.query(all_of(hit, any_of(*wanted)), NAMES, MOST_QUEUED)) if wanted else []
    if {cluster for cluster, some_left in waiting.items() if some_left} - {runs.job.group.cluster for runs in killed}:
        newest = read_all_runs(queue.history("true", NAMES, SEARCHED_FOR_KILLS))
        killed += [runs for runs in newest if runs.job.group.cluster in waiting]
    return {
        runs.job.group
        for runs in killed
        if runs.job.record.to_mb or kills_of(runs, last_kill(runs, policy.memory_holds))
    }


def with_idle_jobs(queue: Queue, scope: str) -> dict[int, bool]:
    """Clusters and DAGs that have idle jobs, and whether any of their jobs may have left the queue."""
    idle_nodes = all_of(f"DAGManJobId isnt undefined && JobStatus == {IDLE}", scope)
    waiting = {int(text): True for text in queue.tally(idle_nodes, "DAGManJobId") if text.isdigit() and int(text)}
    names = classads.NAME.findall(f"ClusterId JobsIdle JobsRunning JobsHeld {SUBMITTED}")
    for ad in queue.clusters(all_of(f"{SUBMITTED} > 1 && DAGManJobId is undefined", scope), names):
        if classads.is_true(ad, "JobsIdle > 0"):
            some_left = classads.is_true(ad, f"{SUBMITTED} > JobsIdle + JobsRunning + JobsHeld")
            waiting[classads.integer(ad, "ClusterId")] = some_left
    return waiting


def read_all_runs(ads: list[Ad]) -> list[JobRuns]:
    results = evaluate_each(ads, lambda ad: job_runs.read_runs(ad, jobs.read_job(ad)))
    if bug := first_bug(results):
        raise Bug(bug)
    return [result for result in results if isinstance(result, JobRuns)]


def members(clusters: Iterable[int]) -> str:
    return f"{by_group(dict.fromkeys(clusters, 1))} =?= 1"


def by_group(values: dict[int, int]) -> str:
    """The value for a job's cluster or DAG. A table costs the schedd one look-up at each job, however large it is."""
    table = ";".join(f"g{cluster}={value}" for cluster, value in values.items())
    return f'[{table}][strcat("g", DAGManJobId ?: ClusterId)]'
