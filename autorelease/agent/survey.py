"""The reading half of a pass: the queue in, a plan out. dry-run prints it and run applies it."""

from collections import Counter
from dataclasses import dataclass

from autorelease.condor.constraints import all_of, maybe_killed, owned_by
from autorelease.condor.history import find_lessons, members
from autorelease.condor.queue import Reader
from autorelease.core.holds import suspect_hosts
from autorelease.core.job import HELD, IDLE
from autorelease.core.learn import decide_idle
from autorelease.core.plan import Decision, plan, take_turns

SEVERAL_KILLS = 3


@dataclass(frozen=True)
class Survey:
    decisions: list[Decision]
    other_holds: int
    suspects: dict[str, str]


def survey(reader: Reader, selection: str) -> Survey:
    policy, decisions = reader.policy, []
    # Asked first and of everyone: a quiet pass needs no other scan, and a dead schedd is named as such.
    held = reader.queue.count(all_of(f"JobStatus == {HELD}", selection))
    selection = all_of(owned_by(reader.owner), selection)
    if held and reader.owner:
        held = reader.queue.count(all_of(f"JobStatus == {HELD}", selection))
    if held:
        jobs = reader.jobs(all_of(f"JobStatus == {HELD}", maybe_killed(policy), selection))
        decisions = plan(jobs, policy, reader.site, reader.now)
    suspects = suspect_hosts(decision.job for decision in decisions)
    return Survey(decisions + idle_siblings(reader, selection), max(0, held - len(decisions)), suspects)


def idle_siblings(reader: Reader, selection: str) -> list[Decision]:
    policy = reader.policy
    if reader.schedd is None or not any(rule.raise_siblings for rule in policy.enabled_rules):
        return []
    lessons = find_lessons(reader.schedd, policy, owned_by(reader.owner), reader.now)
    if not lessons:
        return []
    # Left to the schedd, so that jobs which are already large enough are not read again at every pass.
    most: Counter[int] = Counter()
    for group, found in lessons.items():
        most[group.cluster] = max(most[group.cluster], found.request_mb)
    sizes = "; ".join(f"g{cluster} = {mb}" for cluster, mb in most.items())
    small = f'RequestMemory < [{sizes}][strcat("g", DAGManJobId ?: ClusterId)]'
    decisions = (
        decide_idle(job, probe, lessons[job.group], policy, reader.site)
        for job, probe in reader.jobs(all_of(f"JobStatus == {IDLE}", small, selection))
        if job.group in lessons
    )
    return take_turns([one for one in decisions if one and one.action == "raise"], policy.max_releases)


def unhelped_siblings(reader: Reader, decisions: list[Decision]) -> int:
    """The idle jobs of clusters and DAGs with several kills, where raise_siblings is off."""
    kills: Counter[int] = Counter()
    for job, rule, *_ in decisions:
        if rule.enabled and not rule.raise_siblings:
            kills[job.group.cluster] += job.kills
    clusters = [cluster for cluster, number in kills.items() if number >= SEVERAL_KILLS]
    return reader.queue.count(all_of(f"JobStatus == {IDLE}", members(clusters))) if clusters else 0
