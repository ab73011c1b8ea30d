"""The checks that every change to a request passes, whether the job is held or idle, and the record of it."""

from autorelease.core.caps import NO_SLOT, policy_cap, within_caps
from autorelease.core.decision import Cap, Change, Decision, Reason
from autorelease.core.job import VANILLA, Job, Record, SlotEvidence
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Probe, Site
from autorelease.units import round_down, round_up, size

Refusal = tuple[Reason, str]  # and the same in words

EFFECTS = {
    Reason.WOULD_BE_REMOVED: "a periodic expression would remove it at {}",
    Reason.WOULD_BE_HELD: "a periodic expression would hold it again at {}",
    Reason.CANNOT_FORESEE: "a periodic expression that cannot be evaluated here might remove or hold it at {}",
}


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
    if cap.mb < had_mb:
        return f"already above {cap.name}, {size(cap.mb)}"
    return f"it used as much as {cap.name}, {size(cap.mb)}"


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
    first_mb = last.first_mb if last.retry or job.still_as_raised else round_up(job.request_mb)
    return last._replace(first_mb=first_mb, to_mb=new_mb, slot_mb=slot_mb, basis=basis, gave_up=-1)


def which_retry(job: Job, rule: Rule) -> str:
    if job.this_retry > rule.max_retries:
        return f"retry {job.this_retry}, an extra one since small steps used up its {rule.max_retries}"
    return f"retry {job.this_retry} of {rule.max_retries}"


def release_reason(draft: Decision, new_mb: int) -> str | None:
    if draft.kill is None:
        return None
    job = draft.job
    return f"autorelease: {job.resource.request} is now {new_mb} MB, {which_retry(job, draft.rule)}"


def record_giving_up(decision: Decision, probe: Probe) -> Decision:
    """If the job needs a person, have its record say so, so that they are told once for each hold."""
    if not decision.needs_a_person:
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
