"""The one decision about a job. Every command that plans, previews or explains starts at decide()."""

from collections.abc import Iterable, Sequence

from autorelease.core.change_checks import approve, which_retry
from autorelease.core.decision import Decision, Reason
from autorelease.core.eligibility import Refusal, not_ours, rule_for
from autorelease.core.giving_up import record_giving_up
from autorelease.core.holds import Kill, find_kill, outgrown_slot
from autorelease.core.idle import decide_idle
from autorelease.core.job import HELD, IDLE, Job
from autorelease.core.policy import Rule
from autorelease.core.probe import Context, Probe, Site, View
from autorelease.core.resource import MEMORY
from autorelease.core.sizing import has_a_retry_left, size_retry
from autorelease.core.turns import in_turns
from autorelease.units import MINUTE, duration, size, size_at_or_below

Killed = tuple[Job, Probe, Kill]


def decide(views: Sequence[View], context: Context) -> Decision | None:
    """Decide about a job, given a view of it for each resource. None if there is nothing to do, or to say."""
    status = views[0][0].status
    if status != HELD:
        return decide_idle(views, context) if status == IDLE else None
    for job, probe in views:
        if kill := find_kill(job, context.policy.named_holds):
            others = [view for view in views if view[0].resource != job.resource]
            decision = decide_both((job, probe, kill), others, context) or decide_kill(job, probe, kill, context)
            if decision:
                return decision
    return None


def decide_both(held_for: Killed, others: list[View], context: Context) -> Decision | None:
    """Raise the resource of the hold together with another that the job has outgrown too. None if that cannot be.

    A job over two limits gets one hold. Raised for that one alone, it would at once be held for the other. But if the
    other cannot be raised, the job is released all the same: many sites do not enforce that limit.
    """
    for job, probe in others:
        kill = find_kill(job, context.policy.named_holds) or outgrown_slot(job)
        other = kill and decide_kill(job, probe, kill, context)
        if kill and other and other.new_mb:
            return in_one_slot(held_for, (job, probe, kill), other, context)
    return None


def in_one_slot(held_for: Killed, outgrown: Killed, other: Decision, context: Context) -> Decision | None:
    """One slot must take both. If none does with the other at its full raise, the other gets what is left."""
    with outgrown[1].requesting(other.new_mb or 0):
        decision = decide_kill(*held_for, context)
    if decision and decision.reason == Reason.LARGEST_SLOT:
        with outgrown[1].requesting(other.sizing.least_mb):
            decision = decide_kill(*held_for, context)
        if decision and decision.new_mb:
            with held_for[1].requesting(decision.new_mb):
                other = decide_kill(*outgrown, context) or other
    return together(decision, other)


def together(decision: Decision | None, other: Decision) -> Decision | None:
    if not (decision and decision.new_mb and other.change and other.new_mb):
        return decision
    why = f"{decision.why}; it outgrew its {other.job.resource.name} too, which becomes {size(other.new_mb)}"
    without_release = other._replace(change=other.change._replace(release_as=None))
    return decision._replace(why=why, other_resource=without_release)


def decide_kill(job: Job, probe: Probe, kill: Kill, context: Context) -> Decision | None:
    """Decide about one resource of a held job. None if its rule does not raise that resource."""
    rule, site, now = rule_for(probe, context.policy), context.site, context.now
    if not rule.raises(job.resource):
        return None
    draft = draft_retry(job, kill, rule, context)
    refusal = (
        not_ours(job, rule)
        or left_to_others(job, probe, kill, rule, site, now)
        or still_leaving(job, now)
        or cannot_be_guarded(probe)
        or raise_is_pointless(job, kill, rule, site)
    )
    decision = draft.instead(*refusal) if refusal else approve(draft, probe, site)
    return record_giving_up(decision, context.now)


def draft_retry(job: Job, kill: Kill, rule: Rule, context: Context) -> Decision:
    sibling_mb, evidence = 0, ""
    if context.siblings and rule.learn_retries and job.resource == MEMORY and job.this_retry <= rule.max_retries:
        sibling_mb, evidence = context.siblings.after_kill(job, rule, kill.base_mb)
    why = which_retry(job, rule) + (", sized from its siblings" if sibling_mb else "")
    return Decision(job, rule, kill, Reason.RETRY, why, size_retry(job, kill, rule, sibling_mb, evidence))


def left_to_others(job: Job, probe: Probe, kill: Kill, rule: Rule, site: Site, now: float) -> Refusal | None:
    """Held jobs that their owners have abandoned, or have provided for."""
    if job.since and now - job.since > rule.max_hold_age_s:
        return Reason.MAX_HOLD_AGE, f"held for more than {duration(rule.max_hold_age_s)}"
    if job.native_rungs and job.native_rungs[-1] <= kill.base_mb:
        return Reason.OTHER_MANAGER, f"it has used up its own retry_request_{job.resource.name}"
    # The schedd stops periodic releases at SYSTEM_MAX_RELEASES holds, which is one sooner than it stops a person's.
    releases_itself = site.system_max_releases is None or job.num_holds < site.system_max_releases
    if releases_itself and kill.base_mb and (recipe_mb := probe.recipe_mb(kill.base_mb)):
        return Reason.OWN_RECIPE, f"a periodic release will retry it with {size(recipe_mb)}"
    return None


def still_leaving(job: Job, now: float) -> Refusal | None:
    """A schedd overlooks a job that is released before its shadow has exited. A reschedule does not cure that."""
    if job.has_shadow and now - job.since < 15 * MINUTE:
        return Reason.CHANGED, "it is still leaving its machine"
    return None


def cannot_be_guarded(probe: Probe) -> Refusal | None:
    if probe.request_is_steady():
        return None
    return Reason.UNREADABLE, "its request changes at every reading, so no write to it can be guarded"


def decide_unreadable(job: Job, probe: Probe, why: str, context: Context) -> Decision:
    """For a job whose expressions cannot be evaluated. `job` and `probe` know only its plain values."""
    rule, kill = rule_for(probe, context.policy), find_kill(job, context.policy.named_holds)
    decision = Decision(job, rule, None, Reason.UNREADABLE, why)
    is_too_old = job.since and context.now - job.since > rule.max_hold_age_s
    if job.status != HELD or not kill or not_ours(job, rule) or is_too_old:
        return decision
    return record_giving_up(decision, context.now)


def raise_is_pointless(job: Job, kill: Kill, rule: Rule, site: Site) -> Refusal | None:
    if site.system_max_releases is not None and job.num_holds > site.system_max_releases:
        return Reason.SYSTEM_MAX_RELEASES, f"past the site's SYSTEM_MAX_RELEASES of {site.system_max_releases}"
    if not kill.base_mb:
        return Reason.SIZE_UNKNOWN, f"nothing in its ad says how much {job.resource.name} it had"
    if last_raise_had_no_effect(job, kill):
        return Reason.LIMIT_NOT_LIFTED, f"asking for {size(job.record.to_mb)} did not increase its limit"
    if not has_a_retry_left(job, kill, rule):
        return Reason.MAX_RETRIES, f"no retries left; max_retries is {rule.max_retries}"
    return None


def last_raise_had_no_effect(job: Job, kill: Kill) -> bool:
    """Raised from 2 GB to 4 GB, it was killed at 2 GB again: something other than the request sets its limit."""
    last = job.record
    if job.raise_recorded:  # for this very hold. Only a copied or forged record can then claim so little.
        return job.raise_written and job.request_mb <= kill.limit_mb
    return kill.limit_mb < last.to_mb <= job.request_mb and 0 < size_at_or_below(kill.limit_mb) <= last.from_mb


def longest_waiting_first(decisions: Iterable[Decision]) -> list[Decision]:
    return sorted(decisions, key=lambda decision: (decision.job.since, decision.job.cluster, decision.job.proc))


def within_max_releases(decisions: list[Decision], limit: int) -> list[Decision]:
    """Allow `limit` new requests: every owner's longest-held job, then every owner's second, and so on."""
    changing = [decision for decision in decisions if decision.new_mb]
    if len(changing) <= limit:
        return decisions
    in_order = list(in_turns(longest_waiting_first(changing), lambda decision: decision.job.owner))
    why = f"over max_releases, {limit:,} in one pass"
    too_late = {id(decision) for decision in in_order[limit:]}
    return [one.instead(Reason.MAX_RELEASES, why) if id(one) in too_late else one for one in decisions]
