"""The one decision about a job, whichever resources the policy raises."""

from collections.abc import Sequence

from autorelease.core.decision import Decision
from autorelease.core.holds import Kill, find_kill, outgrown_slot
from autorelease.core.idle import decide_idle
from autorelease.core.job import HELD, Job
from autorelease.core.plan import decide_kill
from autorelease.core.policy import Policy
from autorelease.core.probe import Probe, Site
from autorelease.core.resource import MEMORY
from autorelease.siblings.evidence import GroupEstimate
from autorelease.units import size

View = tuple[Job, Probe]  # of one job, for one resource


def decide(
    views: Sequence[View], policy: Policy, site: Site, now: float, learned: GroupEstimate | None = None
) -> Decision | None:
    """None if a pass has nothing to do with the job, or to say of it."""
    for job, probe in views:
        estimate = learned if job.resource == MEMORY else None
        decision = None
        if job.status != HELD:
            decision = decide_idle(job, probe, policy, site, now, estimate)
        elif kill := find_kill(job, policy.memory_holds):
            others = [view for view in views if view[0].resource != job.resource]
            decision = decide_both((job, probe), kill, others, policy, site, now, estimate)
        if decision:
            return decision
    return None


def decide_both(
    view: View, kill: Kill, others: list[View], policy: Policy, site: Site, now: float, learned: GroupEstimate | None
) -> Decision | None:
    """A job over two limits gets one hold. Raised for that one alone, it would at once be held for the other.

    If the other cannot be raised, the job is released all the same: many sites do not enforce that limit.
    """
    for other, other_probe in others:
        other_kill = find_kill(other, policy.memory_holds) or outgrown_slot(other)
        other_resource = other_kill and decide_kill(other, other_probe, other_kill, policy, site, now)
        if not (other_resource and other_resource.change and other_resource.new_mb):
            continue
        with other_probe.requesting(other_resource.new_mb):  # one slot must take both
            decision = decide_kill(*view, kill, policy, site, now, learned)
        if not (decision and decision.new_mb):
            return decision
        why = f"{decision.why}; it outgrew its {other.resource.name} too, which becomes {size(other_resource.new_mb)}"
        return decision._replace(
            why=why, other_resource=other_resource._replace(change=other_resource.change._replace(release_reason=None))
        )
    return decide_kill(*view, kill, policy, site, now, learned)
