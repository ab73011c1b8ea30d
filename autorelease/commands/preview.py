"""`dry-run`: the plan, and what its rows do not show: what could not be seen, and what could help."""

from collections import Counter

from autorelease.condor import attributes
from autorelease.condor.ad_probe import AdProbe
from autorelease.condor.constraints import IS_HELD, IS_IDLE, all_of, belonging_to, in_groups
from autorelease.condor.queue import Queue
from autorelease.condor.reader import Progress, Reader
from autorelease.condor.selection import Scope
from autorelease.core.decision import Decision
from autorelease.core.plan import decide
from autorelease.core.policy import Policy
from autorelease.core.probe import Context
from autorelease.core.resource import DISK, MEMORY
from autorelease.plan_summary import Summary, about_plan, about_selection, about_unseen_slots, summarize
from autorelease.survey import Survey
from autorelease.units import plural, printable

SEVERAL_KILLS = 3
CURABLE_DISK = "for disk, which raise_disk would cure"
CAUSES = {
    **dict.fromkeys(["1", "15"], "by a person"),
    **dict.fromkeys(["3", "5"], "by their own policy"),
    **dict.fromkeys(["6", "7", "8", "9", "14"], "for failing to start"),
    **dict.fromkeys(["12", "13", "16", "32", "33", "36"], "for file transfer"),
    **dict.fromkeys(["21", "26", "27"], "by a site policy"),
    **dict.fromkeys(["21/104", "34/104"], "for disk"),
    **dict.fromkeys(["46", "47"], "for run time"),
    "34": "for disk or another resource",
    "0": "with no code",
}


def preview(queue: Queue, policy: Policy, scope: Scope, progress: Progress = lambda _done, _total: None) -> Summary:
    with_disk = policy.with_values(raise_disk=True)

    def cause_of_hold(probe: AdProbe) -> str:
        ((job, _),) = views = probe.views([DISK])
        decision = decide(views, Context(with_disk, probe.pool.site, queue.now))
        if decision and decision.new_mb:
            return CURABLE_DISK
        return CAUSES.get(f"{job.code}/{job.subcode}") or CAUSES.get(str(job.code), f"with code {job.code}")

    reader = Reader(queue, policy, attributes.of_a_job(DISK))
    plan = Survey(reader, scope, progress, label_other_hold=cause_of_hold).make_plan()
    summary = summarize(queue, policy, scope, plan)
    summary.notes = [*about_selection(queue, scope), *about_plan(plan), *about_idle_siblings(queue, plan.decisions)]
    summary.notes += [f"Job {job} was left out: {why}." for job, why in queue.left_out.items()]
    summary.plan, summary.other_holds = plan, Counter(plan.other_hold_labels)
    if helped := summary.other_holds.pop(CURABLE_DISK, 0):
        summary.other_holds["for disk"] += helped
        summary.notes.append(f"raise_disk = true in the policy would help {plural(helped, 'job')} held for disk.")
    summary.notes += about_access(queue, scope, plan.decisions) + (queue.caveats or about_unseen_slots(plan))
    return summary


def about_access(queue: Queue, scope: Scope, decisions: list[Decision]) -> list[str]:
    if queue.access.obstacle:
        return [f"A preview only. {queue.access.obstacle}"]
    if scope.others:
        return [f"A preview only: {printable(str(scope.me))} may not change other owners' jobs."]
    if not scope.user or decisions:
        return []
    held = queue.count(all_of(IS_HELD, f"!({belonging_to(scope.user)})", scope.any_owner)).total()
    return [f"Other owners have {plural(held, 'held job')}; dry-run -allusers shows them."] if held else []


def about_idle_siblings(queue: Queue, decisions: list[Decision]) -> list[str]:
    """Point out clusters and DAGs with several kills, where raise_siblings is off."""
    kills = Counter[int]()
    for decision in decisions:
        job, rule = decision.job, decision.rule
        if decision.kill and job.resource == MEMORY and rule.enabled and not rule.raise_siblings:
            kills[job.submission] += job.this_retry
    clusters = [cluster for cluster, number in kills.items() if number >= SEVERAL_KILLS]
    if not clusters or not (idle := queue.count(all_of(IS_IDLE, in_groups(clusters))).total()):
        return []
    jobs = plural(idle, "idle job")
    return [f"Clusters with several kills still have {jobs}; raise_siblings = true could help them."]
