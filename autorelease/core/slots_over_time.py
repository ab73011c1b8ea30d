"""Follows an idle job that we raised while machines come and go. One look at the slots is not evidence.

A job with no slot gets a note of the time, and is lowered or given up on only once that has lasted. A job that slots
kept below what the policy wanted is brought up as soon as a larger one appears. Neither goes by this copy's own caps
to lower a job, so copies with different policies do not undo each other.
"""

from collections.abc import Sequence

from autorelease.core.change_checks import approve, with_change
from autorelease.core.decision import Change, Decision, Reason, Sizing
from autorelease.core.giving_up import has_waited_enough, record_giving_up
from autorelease.core.holds import BY_REQUEST, find_kill
from autorelease.core.job import Job, SlotEvidence
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Context, Probe, SlotFit, View
from autorelease.core.resource import MEMORY
from autorelease.units import round_down, round_up, size, step_at

LEAST_SECONDS_TO_BE_MATCHED = 30


def follow_slots(raised: Sequence[View], rule: Rule, context: Context) -> Decision | None:
    """`raised` has a view for each resource that is still as we raised it. The first one's record takes the note."""
    job, probe = raised[0]
    fit = fit_while_idle(job, probe, rule, context.now)
    if fit is None or fit.basis == SlotEvidence.NO_SLOTS:
        return None
    if fit.mb < job.request_mb:
        return without_a_slot(raised, rule, context)
    if fit.judged_mb < job.request_mb:
        return None  # only a draining machine might take it, so nothing has been shown either way
    changes = [restore(*view, rule, context) for view in raised] + [clear_note(job, rule) for job, _ in raised]
    return next(filter(None, changes), None)


def fit_while_idle(job: Job, probe: Probe, rule: Rule, now: float) -> SlotFit | None:
    """The slots for its present request, less any that has shown that it rounds requests up.

    With MUST_MODIFY_REQUEST_EXPRS, a machine of 1000 MB matches a request of 1000, makes that 1024, and refuses it.
    Its ad does not say so. But it then stands empty while the job waits.
    """
    fit = probe.fit(1, round_up(job.request_mb))
    has_had_its_chance = now - job.since >= max(LEAST_SECONDS_TO_BE_MATCHED, rule.slot_patience_s / 4)
    if fit and fit.stands_empty and job.resource == MEMORY and has_had_its_chance:
        return fit._replace(mb=round_down(fit.mb), judged_mb=round_down(fit.judged_mb))
    return fit


def clear_note(job: Job, rule: Rule) -> Decision | None:
    if job.record == job.record.without_notes():
        return None
    why = "idle, and a slot can take it again"
    return Decision(job, rule, None, Reason.HAS_A_SLOT, why, change=Change(job.record.without_notes()))


def restore(job: Job, probe: Probe, rule: Rule, context: Context) -> Decision | None:
    """Bring a raise that slots cut short up to what was wanted, or as near as they now allow."""
    wanted_mb = job.record.wanted_mb
    if wanted_mb <= job.request_mb or not job.record.basis:
        return None
    fit = probe.fit(1, round_up(wanted_mb))
    if fit is None or round_down(fit.judged_mb) <= job.request_mb:
        return None
    sizing = Sizing(wanted_mb=min(wanted_mb, fit.judged_mb), least_mb=job.request_mb + 1)
    draft = Decision(job, rule, None, Reason.RESTORED, "idle, and a larger slot has appeared", sizing)
    restored = approve(draft, probe, context.site, still_wanted_mb=wanted_mb)
    return restored if restored.change else None


def without_a_slot(raised: Sequence[View], rule: Rule, context: Context) -> Decision:
    job = raised[0][0]
    why = f"idle, and no slot in sight can take its {size(job.request_mb)}"
    waiting = Decision(job, rule, None, Reason.LARGEST_SLOT, why, has_no_slot=True)
    if has_waited_enough(job, rule, context.now):
        if context.site.problem:
            return waiting.instead(Reason.SITE_UNKNOWN, "the schedd's settings could not be read")
        if lowered := lower_any([view for view in raised if view[0].record.basis], rule, context):
            return lowered
    return record_giving_up(waiting, context.now)


def lower_any(ours: list[View], rule: Rule, context: Context) -> Decision | None:
    """Lower one request if that is enough. If it takes both, lower the first; the next pass then does the other."""
    for view in ours:
        if lowered := lower(*view, rule, context):
            return lowered
    if len(ours) < 2:
        return None
    other_job, other_probe = ours[1]
    with other_probe.requesting(least_to_take_back_to(other_job, context.policy)):
        lowered = lower(*ours[0], rule, context)
    if not (lowered and lowered.change):
        return None
    still_noted = lowered.change.record._replace(no_slot_since=lowered.job.record.no_slot_since)
    return lowered._replace(change=lowered.change._replace(record=still_noted))


def lower(job: Job, probe: Probe, rule: Rule, context: Context) -> Decision | None:
    fit, least_mb = fit_while_idle(job, probe, rule, context.now), least_to_take_back_to(job, context.policy)
    if fit is None or not least_mb <= fit.mb < job.request_mb:
        return None
    why = f"idle, and no slot in sight can take its {size(job.request_mb)}; the largest has {size(fit.mb)}"
    wanted_mb = max(job.record.wanted_mb, job.request_mb)
    record = job.record.without_notes()._replace(to_mb=fit.mb, slot_mb=fit.mb, wanted_mb=wanted_mb)
    lowered = with_change(Decision(job, rule, None, Reason.TAKEN_BACK, why, has_no_slot=True), record, probe)
    return lowered if lowered.change else None


def least_to_take_back_to(job: Job, policy: Policy) -> int:
    """Never below the owner's first request, and never to a size that has killed it."""
    if not job.record.retry:
        return max(job.record.first_mb, 1)
    kill = find_kill(job, policy.named_holds)
    above_its_kill_mb = max(kill.base_mb + 1, kill.judged_at_mb) if kill else 0
    if kill and kill.source != BY_REQUEST and kill.limit_mb >= job.record.from_mb:
        return above_its_kill_mb
    return max(above_its_kill_mb, job.record.from_mb + step_at(job.record.from_mb))  # which is rounded down
