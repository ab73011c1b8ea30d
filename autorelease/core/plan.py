"""What to do about a held job, and the checks that every change to a request passes, held or idle."""

from autorelease.core.caps import NO_SLOT, policy_cap, slot_cap, slot_fit, submit_cap
from autorelease.core.decision import NEEDS_A_PERSON, Cap, Change, Decision, Reason
from autorelease.core.holds import Kill
from autorelease.core.job import VANILLA, Job, Record, SlotEvidence
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Probe, Site
from autorelease.core.sizing import has_a_retry_left, size_retry
from autorelease.siblings.evidence import GroupEstimate
from autorelease.units import MINUTE, duration, round_down, round_up, size

Refusal = tuple[Reason, str]

EFFECTS = {
    Reason.WOULD_BE_REMOVED: "a periodic expression would remove it at {}",
    Reason.WOULD_BE_HELD: "a periodic expression would hold it again at {}",
    Reason.CANNOT_FORESEE: "a periodic expression that cannot be evaluated here might remove or hold it at {}",
}


def decide_kill(
    job: Job, probe: Probe, kill: Kill, policy: Policy, site: Site, now: float, learned: GroupEstimate | None = None
) -> Decision | None:
    """For a held job. None if its rule does not raise this resource."""
    rule = rule_for(probe, policy)
    if not rule.raises(job.resource):
        return None
    may_learn = rule.learn_retries and job.this_retry <= rule.max_retries
    taught = learned.after_kill(job, rule, kill.base_mb) if learned and may_learn else (0, "")
    why = which_retry(job, rule) + (", sized from its siblings" if taught[0] else "")
    draft = Decision(job, rule, kill, Reason.RETRY, why, size_retry(job, kill, rule, *taught))
    verdict = (
        not_ours(job, probe, rule)
        or left_to_others(job, probe, kill, rule, site, now)
        or too_early(job, now)
        or raise_is_pointless(job, kill, rule, site)
    )
    return record_giving_up(draft.instead(*verdict) if verdict else approve(draft, probe, site), probe)


def which_retry(job: Job, rule: Rule) -> str:
    if job.this_retry > rule.max_retries:
        return f"retry {job.this_retry}, an extra one since small steps used up its {rule.max_retries}"
    return f"retry {job.this_retry} of {rule.max_retries}"


def rule_for(probe: Probe, policy: Policy) -> Rule:
    for rule in policy.rules:
        if probe.matches(rule.match):
            return rule
    return policy.default


def not_ours(job: Job, probe: Probe, rule: Rule) -> Refusal | None:
    """Jobs that are never written to, held or idle."""
    if job.opted_out:
        return Reason.OPTED_OUT, "its owner opted out with WantAutorelease"
    if job.universe != VANILLA:
        return Reason.NOT_VANILLA, "not in the vanilla universe"
    if job.manager:
        return Reason.OTHER_MANAGER, f"managed by {job.manager}"
    if not rule.enabled:
        return Reason.RULE_DISABLED, f"rule {rule.name} is disabled" if rule.name else "no enabled rule matches"
    if job.newer_record:
        return Reason.NEWER_RECORD, "a later release of autorelease wrote its record"
    if not probe.request_is_steady():
        return Reason.UNREADABLE, "its request changes at every reading, so no write to it can be guarded"
    return None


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


def too_early(job: Job, now: float) -> Refusal | None:
    """A schedd overlooks a job that is released before its shadow has exited. A reschedule does not cure that."""
    if job.has_shadow and now - job.since < 15 * MINUTE:
        return Reason.CHANGED, "it is still leaving its machine"
    return None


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
    return kill.limit_mb < last.to_mb <= job.request_mb and 0 < round_down(kill.limit_mb) <= last.from_mb


def approve(draft: Decision, probe: Probe, site: Site) -> Decision:
    """Give a draft its change, within every cap, or the reason why there can be none."""
    if site.problem:
        return draft.instead(Reason.SITE_UNKNOWN, "the schedd's settings could not be read")
    capped = within_caps(draft, probe, policy_cap(draft.job, draft.rule))
    if capped is None:
        return draft.instead(Reason.SLOTS_UNKNOWN, "the collector did not answer")
    cap, basis = capped
    draft = draft._replace(sizing=draft.sizing._replace(cap=cap, basis=basis))
    if cap.mb < draft.sizing.least_mb:
        return draft.instead(cap.reason, why_no_room(draft, cap))

    new_mb = min(draft.sizing.wanted_mb, cap.mb)
    record = record_for(draft, new_mb, cap)
    if effect := probe.periodic_effect(record):
        return draft.instead(effect, EFFECTS[effect].format(size(new_mb)))
    change = Change(record, new_mb, release_reason(draft, new_mb))
    if new_mb == draft.job.request_mb:
        why = f"{draft.why}; its request is already that large"
        return draft._replace(reason=Reason.ALREADY_RAISED, why=why, change=change)
    if new_mb < draft.sizing.wanted_mb:
        return draft._replace(why=f"{draft.why}, capped at {size(new_mb)} by {cap.name}", change=change)
    return draft._replace(change=change)


def within_caps(draft: Decision, probe: Probe, cap: Cap) -> tuple[Cap, SlotEvidence] | None:
    """The lowest of `cap`, the site's and the slots', and whether the slots were seen. None if they cannot be read."""
    job, had_mb = draft.job, size_it_ran_with(draft)
    if cap.mb >= draft.sizing.least_mb:
        cap = submit_cap(probe, min(had_mb, job.request_mb or had_mb), min(draft.sizing.wanted_mb, cap.mb)) or cap
    if cap.mb < draft.sizing.least_mb:
        return cap, SlotEvidence.CHECKED
    wanted_mb = min(draft.sizing.wanted_mb, cap.mb)
    fit = slot_fit(job, probe, draft.rule, had_mb, wanted_mb)
    if fit is None:
        return None
    return slot_cap(job, fit, had_mb, wanted_mb) or cap, fit.basis


def size_it_ran_with(draft: Decision) -> int:
    """Some slot has given the job this much, or could: a pool with no such slot is not the whole picture."""
    job, kill = draft.job, draft.kill
    if kill is None:
        return min(job.request_mb, draft.sizing.least_mb)
    known = [mb for mb in (kill.limit_mb, job.provisioned_mb) if mb]
    return min(known, default=kill.base_mb)


def why_no_room(draft: Decision, cap: Cap) -> str:
    job, kill = draft.job, draft.kill
    if cap.reason == Reason.CANNOT_FORESEE:
        return f"{cap.name} cannot be evaluated here"
    if cap.name == NO_SLOT:
        return NO_SLOT
    if not cap.mb:
        return f"{cap.name} is not a size"
    had_mb = max(job.request_mb, kill.limit_mb if kill else 0)
    if cap.mb == had_mb:
        return f"already at {cap.name}"
    return f"{'already above' if cap.mb < had_mb else 'it used as much as'} {cap.name}, {size(cap.mb)}"


def record_for(draft: Decision, new_mb: int, cap: Cap) -> Record:
    job, kill, last = draft.job, draft.kill, draft.job.record
    slot_mb = cap.mb if cap.reason == Reason.LARGEST_SLOT else 0
    basis = draft.sizing.basis
    if new_mb == job.request_mb:  # whoever set it earlier chose it
        basis = last.basis if last.to_mb == new_mb else SlotEvidence.NOT_OURS
    if kill:
        from_mb, retry = round_down(kill.limit_mb), job.this_retry - job.native_retries
        return Record(
            hold=job.num_holds,
            retry=retry,
            first_mb=last.first_mb or from_mb,
            from_mb=from_mb,
            to_mb=new_mb,
            slot_mb=slot_mb,
            basis=basis,
        )
    # A change to an idle job answers no hold and costs no retry. `first_mb` is as far as it may be taken back.
    first_mb = last.first_mb if last.retry or last.to_mb == job.request_mb else round_up(job.request_mb)
    return last._replace(first_mb=first_mb, to_mb=new_mb, slot_mb=slot_mb, basis=basis, gave_up=-1)


def release_reason(draft: Decision, new_mb: int) -> str | None:
    if draft.kill is None:
        return None
    job = draft.job
    return f"autorelease: {job.resource.request} is now {new_mb} MB, {which_retry(job, draft.rule)}"


def record_giving_up(decision: Decision, probe: Probe) -> Decision:
    """If the job needs a person, have its record say so, so that they are told once for each hold."""
    if decision.reason not in NEEDS_A_PERSON:
        return decision
    job, cap = decision.job, decision.sizing.cap
    slot_mb = cap.mb if cap and cap.reason == Reason.LARGEST_SLOT else job.record.slot_mb
    note = job.record._replace(gave_up=job.num_holds, slot_mb=slot_mb)
    if note == job.record:
        return decision
    return decision._replace(change=Change(note), by_hand_mb=size_by_hand(decision, probe))


def size_by_hand(decision: Decision, probe: Probe) -> int:
    """What a person who overrules the policy could request: enough to help, able to run, and safe. Else 0."""
    if not decision.kill or not decision.sizing.wanted_mb:
        return 0
    unlimited = Cap(decision.sizing.wanted_mb, "", Reason.MAX_MEMORY)
    cap, _ = within_caps(decision, probe, unlimited) or (unlimited, None)
    if cap.mb < decision.sizing.least_mb or probe.periodic_effect(decision.job.record._replace(to_mb=cap.mb)):
        return 0
    return cap.mb
