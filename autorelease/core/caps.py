"""The most that a job may ask for: by the policy, its owner, the site and the slots."""

from autorelease.core.decision import Cap, Decision, Reason, Sizing
from autorelease.core.job import Job, SlotEvidence
from autorelease.core.policy import Rule
from autorelease.core.probe import Probe, Site, SlotFit

LARGEST_SLOT = "the largest slot that it matches"
NO_SLOT = "no slot that is large enough will take it"


def policy_cap(job: Job, rule: Rule) -> Cap:
    """An owner can lower the policy's cap, but not pass it."""
    cap = Cap(*rule.cap(job.resource, job.cpus), Reason.MAX_MEMORY)
    if job.owner_cap_mb is not None and job.owner_cap_mb < cap.mb:
        cap = Cap(job.owner_cap_mb, f"the job's {job.resource.owner_cap}", Reason.OWNER_CAP)
    if job.native_rungs and job.native_rungs[-1] < cap.mb:
        cap = Cap(job.native_rungs[-1], f"the job's retry_request_{job.resource.name}", Reason.OWNER_CAP)
    return cap


def submit_cap(probe: Probe, had_mb: int, wanted_mb: int) -> Cap | None:
    """An edit bypasses the site's SUBMIT_REQUIREMENTS, so they are held to here."""
    limit = probe.submit_limit(had_mb, wanted_mb)
    if limit is None:
        return None
    name = f"the site's SUBMIT_REQUIREMENT_{limit.name}"
    return Cap(0, name, Reason.CANNOT_FORESEE) if limit.mb is None else Cap(limit.mb, name, Reason.MAX_MEMORY)


def slot_cap(job: Job, fit: SlotFit, had_mb: int, wanted_mb: int) -> Cap | None:
    """None if the slots are no limit to this raise.

    A job once capped at a 3000 MB machine must not jump to 6016 MB while that machine reboots. So when its
    machines are out of sight, the size in its record stands in for them.
    """
    if fit.basis != SlotEvidence.CHECKED:
        remembered = 0 < job.record.slot_mb <= wanted_mb
        return Cap(job.record.slot_mb, LARGEST_SLOT, Reason.LARGEST_SLOT) if remembered else None
    if fit.mb < had_mb:
        return Cap(had_mb, NO_SLOT, Reason.LARGEST_SLOT)
    if fit.mb < wanted_mb or fit.is_largest:
        return Cap(fit.mb, LARGEST_SLOT, Reason.LARGEST_SLOT)
    return None


def within_caps(draft: Decision, probe: Probe, site: Site, cap: Cap) -> Sizing | None:
    """The draft's sizing, with the lowest of `cap`, the site's and the slots'. None if the slots cannot be read."""
    job, sizing, had_mb = draft.job, draft.sizing, size_it_ran_with(draft)
    if cap.mb >= sizing.least_mb:
        cap = submit_cap(probe, min(had_mb, job.request_mb or had_mb), min(sizing.wanted_mb, cap.mb)) or cap
    allowed_mb = min(sizing.wanted_mb, cap.mb)
    if cap.mb < sizing.least_mb or not site.shows_slots_for(job, draft.rule):
        return sizing._replace(cap=cap, allowed_mb=allowed_mb, basis=SlotEvidence.UNCHECKED)
    fit = probe.fit(had_mb, allowed_mb)
    return within_slots(draft, fit, sizing._replace(cap=cap, allowed_mb=allowed_mb)) if fit else None


def within_slots(draft: Decision, fit: SlotFit, sizing: Sizing) -> Sizing:
    cap = slot_cap(draft.job, fit, size_it_ran_with(draft), sizing.allowed_mb)
    if cap and cap.mb < sizing.least_mb and would_wait_in_vain(draft, fit):
        return sizing._replace(basis=SlotEvidence.ELSEWHERE)
    return sizing._replace(cap=cap or sizing.cap, basis=fit.basis)


def would_wait_in_vain(draft: Decision, fit: SlotFit) -> bool:
    """Pilots are started for idle jobs, so none comes for a held one."""
    return draft.kill is not None and (fit.has_pilots or draft.job.ran_on_a_pilot)


def size_it_ran_with(draft: Decision) -> int:
    """Some slot has given the job this much, or could: a pool with no such slot is not the whole picture."""
    job, kill = draft.job, draft.kill
    if kill is None:
        return min(job.request_mb, draft.sizing.least_mb)
    known = [mb for mb in (kill.limit_mb, job.provisioned_mb) if mb]
    return min(known, default=kill.base_mb)
