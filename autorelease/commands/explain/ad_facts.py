"""What `explain` evaluates from one job's ad. This runs in the sandbox."""

from typing import NamedTuple

from autorelease.commands.explain import pitfalls
from autorelease.condor import classads, job_runs
from autorelease.condor.ad_probe import AdProbe
from autorelease.core.decision import Decision
from autorelease.core.eligibility import rule_for
from autorelease.core.giving_up import size_by_hand
from autorelease.core.holds import OUT_OF_RESOURCES, Kill, find_kill
from autorelease.core.job import COMPLETED, HELD, IDLE
from autorelease.core.plan import decide
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Context
from autorelease.core.resource import DISK, MEMORY, RESOURCES, Resource
from autorelease.core.runs import JobRuns, last_kill
from autorelease.units import LARGEST_MB

VACATED_FOR_MEMORY = f"VacateReasonCode =?= {OUT_OF_RESOURCES} && VacateReasonSubCode =!= {DISK.subcode}"


class Facts(NamedTuple):
    runs: JobRuns
    kill: Kill | None
    rule: Rule
    decision: Decision | None  # the pass's; or for a disk hold that the policy leaves out, what raise_disk would give
    largest_mb: int  # of the slots that it matches; 0 if none does, or that is not known
    remove_reason: str
    was_requeued: bool  # its last run was killed for memory, and it went back to idle at the same size
    notes: list[str]


def gather(any_probe: AdProbe, policy: Policy, planned: Decision | None, now: int) -> Facts:
    resource = planned.job.resource if planned else resource_of_last_hold(any_probe, policy)
    ((job, probe),) = views = any_probe.views([resource])
    decision = planned
    if not planned and resource == DISK and job.status == HELD:
        decision = decide(views, Context(policy.with_values(raise_disk=True), probe.pool.site, now))
    runs = job_runs.read_runs(probe.ad, job)
    kill, largest_mb = last_kill(runs, policy.named_holds), largest_slot_mb(probe, runs)
    notes = [f"The expression to change is: {planned.culprit}"] if planned and planned.culprit else []
    if resource == MEMORY:
        notes += pitfalls.pitfalls(job, probe.ad, probe.pool.site, largest_mb, kill is not None)
    return Facts(
        runs=runs,
        kill=kill,
        rule=rule_for(probe, policy),
        decision=decision._replace(by_hand_mb=size_by_hand(decision, probe, probe.pool.site)) if decision else None,
        largest_mb=largest_mb,
        remove_reason=classads.string(probe.ad, "RemoveReason"),
        was_requeued=was_requeued(probe, runs),
        notes=notes,
    )


def resource_of_last_hold(probe: AdProbe, policy: Policy) -> Resource:
    (for_memory, _), (for_disk, _) = probe.views(RESOURCES)
    if find_kill(for_memory, policy.named_holds) or for_disk.status == COMPLETED:
        return MEMORY
    return DISK if find_kill(for_disk, policy.named_holds) else MEMORY


def largest_slot_mb(probe: AdProbe, runs: JobRuns) -> int:
    fit = probe.fit(1, LARGEST_MB) if runs.job.status in (IDLE, HELD) else None
    return fit.mb if fit else 0


def was_requeued(probe: AdProbe, runs: JobRuns) -> bool:
    job = runs.job
    if job.status != IDLE or runs.was_held_last or job.request_mb > job.provisioned_mb:
        return False
    return classads.is_true(probe.ad, VACATED_FOR_MEMORY)
