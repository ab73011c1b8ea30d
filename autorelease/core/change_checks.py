"""The checks that every change to a request passes, whether the job is held or idle, and the record of it."""

from autorelease.core.alike import size_class
from autorelease.core.caps import NO_SLOT, policy_cap, within_caps
from autorelease.core.decision import Cap, Change, Decision, Reason
from autorelease.core.holds import Kill
from autorelease.core.job import Job, Record, SlotEvidence
from autorelease.core.policy import Rule
from autorelease.core.probe import Probe, Site
from autorelease.core.resource import MEMORY
from autorelease.units import round_up, size, size_at_or_below

EFFECTS = {
    Reason.WOULD_BE_REMOVED: "would remove it",
    Reason.WOULD_BE_HELD: "would hold it again",
    Reason.CANNOT_FORESEE: "cannot be evaluated here, and might remove or hold it",
}


def approve(draft: Decision, probe: Probe, site: Site, still_wanted_mb: int = 0) -> Decision:
    """Give a draft of a raise its change, within every cap, or the reason why there can be none."""
    if site.problem:
        return draft.instead(Reason.SITE_UNKNOWN, "the schedd's settings could not be read")
    sizing = within_caps(draft, probe, site, policy_cap(draft.job, draft.rule))
    if not (sizing and sizing.cap):
        return draft.instead(Reason.SLOTS_UNKNOWN, "the collector did not answer")
    draft, cap = draft._replace(sizing=sizing), sizing.cap
    if cap.mb < sizing.least_mb:
        return draft.instead(cap.reason, why_no_room(draft, cap))

    new_mb = min(sizing.wanted_mb, cap.mb)
    if new_mb == draft.job.request_mb:
        draft = draft._replace(reason=Reason.ALREADY_RAISED, why=f"{draft.why}; its request is already that large")
    elif new_mb < sizing.wanted_mb:
        draft = draft._replace(why=f"{draft.why}, capped at {size(new_mb)} by {cap.name}")
    return with_change(draft, record_for(draft, new_mb, cap, max(sizing.allowed_mb, still_wanted_mb)), probe)


def with_change(draft: Decision, record: Record, probe: Probe) -> Decision:
    """Give a draft this record and its request, unless a periodic expression would then remove or hold the job."""
    job, new_mb = draft.job, record.to_mb
    if effect := probe.periodic_effect(record, draft.kill.base_mb if draft.kill else 0):
        when = "before it got as far as last time" if effect.in_the_rerun else f"at {size(new_mb)}"
        why = f"{effect.whose} {EFFECTS[effect.reason]} {when}"
        return draft.instead(effect.reason, why)._replace(culprit=effect.expression)
    if draft.kill:
        return draft._replace(change=Change(record, new_mb, release_as=which_retry(job, draft.rule)))
    # Whether a pass dies before or after it sets the request, this shows the next pass that the request is ours.
    last_mb = job.request_mb if job.still_as_raised else 0
    wanted_mb = max(record.wanted_mb, job.record.wanted_mb if last_mb else 0)
    intent = record._replace(to_mb=last_mb, next_mb=new_mb, wanted_mb=wanted_mb, no_slot_since=job.no_slot_since)
    return draft._replace(change=Change(record, new_mb, intent=intent))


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


def record_for(draft: Decision, new_mb: int, cap: Cap, wanted_mb: int) -> Record:
    job, last, basis = draft.job, draft.job.record, draft.sizing.basis
    if new_mb == job.request_mb:  # whoever set it earlier chose it
        basis, wanted_mb = (last.basis, last.wanted_mb) if job.still_as_raised else (SlotEvidence.NOT_OURS, 0)
    record = record_so_far(job, draft.kill)
    if job.resource == MEMORY and size_class(record.first_mb) != job.size_class_mb:  # as in a slot that was larger
        record = record._replace(asked_mb=job.size_class_mb)
    slot_mb = cap.mb if cap.reason == Reason.LARGEST_SLOT else 0
    return record._replace(to_mb=new_mb, slot_mb=slot_mb, basis=basis, wanted_mb=wanted_mb if wanted_mb > new_mb else 0)


def record_so_far(job: Job, kill: Kill | None) -> Record:
    last = job.record
    if kill:
        from_mb, retry = size_at_or_below(kill.limit_mb), job.this_retry - job.native_retries
        return Record(hold=job.num_holds, retry=retry, first_mb=last.first_mb or from_mb, from_mb=from_mb)
    # A change to an idle job answers no hold and costs no retry. `first_mb` is as far as it may be taken back.
    first_mb = last.first_mb if last.retry or job.still_as_raised else round_up(job.request_mb)
    return last.without_notes()._replace(first_mb=first_mb)


def which_retry(job: Job, rule: Rule) -> str:
    if job.this_retry > rule.max_retries:
        return f"retry {job.this_retry}, an extra one since small steps used up its {rule.max_retries}"
    return f"retry {job.this_retry} of {rule.max_retries}"
