"""What to do about an idle job: mend a raise of ours that no slot can take, or size it from its siblings."""

from autorelease.core.approval import approve, not_ours, record_giving_up, rule_for
from autorelease.core.caps import slot_fit
from autorelease.core.decision import Decision, Reason, Sizing
from autorelease.core.holds import BY_REQUEST, find_kill
from autorelease.core.job import IDLE, Job, SlotEvidence
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Context, Probe, SiblingSizes, Site, SlotFit
from autorelease.core.resource import MEMORY
from autorelease.units import MINUTE, STEP_MB, round_up, size

# A pool of glideins starts a large machine only once a job waits for one.
TIME_TO_APPEAR = 15 * MINUTE
WORTH_LOWERING = 1.05  # or an estimate that wavers would rewrite thousands of jobs at every pass


def decide_idle(job: Job, probe: Probe, context: Context) -> Decision | None:
    """None if there is nothing to do, and nothing to tell."""
    if job.status != IDLE or not job.request_mb:
        return None
    rule = rule_for(probe, context.policy)
    if not rule.raises(job.resource) or not_ours(job, probe, rule):
        return None
    if lowered := lower_unmatchable(job, probe, rule, context):
        return lowered
    if context.siblings and rule.raise_siblings and job.resource == MEMORY:
        return size_from_siblings(job, probe, rule, context.site, context.siblings)
    return None


def lower_unmatchable(job: Job, probe: Probe, rule: Rule, context: Context) -> Decision | None:
    """Lower a raise of ours that no slot in sight can take, or else give up on the job."""
    if not job.still_as_raised or job.flocked:
        return None
    least_mb = least_to_take_back_to(job, context.policy)
    fit = slot_fit(job, probe, rule, min(least_mb - 1, job.request_mb), job.request_mb)
    if fit is None or may_yet_match(job, fit, context.now):
        return None
    why = f"idle, and no slot in sight can take its {size(job.request_mb)}"
    draft = Decision(job, rule, None, Reason.TAKEN_BACK, why, Sizing(wanted_mb=job.request_mb, least_mb=least_mb))
    if job.record.basis != SlotEvidence.NOT_OURS and fit.mb >= least_mb:
        lowered = approve(draft, probe, context.site)
        if lowered.change or lowered.reason == Reason.SITE_UNKNOWN:
            return lowered
    return record_giving_up(draft.instead(Reason.LARGEST_SLOT, why), probe)


def may_yet_match(job: Job, fit: SlotFit, now: float) -> bool:
    if fit.basis == SlotEvidence.NO_SLOTS or fit.mb >= job.request_mb:
        return True
    return fit.basis == job.record.basis == SlotEvidence.ELSEWHERE and now - job.since < TIME_TO_APPEAR


def least_to_take_back_to(job: Job, policy: Policy) -> int:
    """Never below the owner's first request, and never to a size that has killed it."""
    if not job.record.retry:
        return job.record.first_mb
    kill = find_kill(job, policy.memory_holds)
    above_its_kill_mb = max(kill.base_mb + 1, kill.judged_at_mb) if kill else 0
    if kill and kill.source != BY_REQUEST and kill.limit_mb >= job.record.from_mb:
        return above_its_kill_mb
    return max(above_its_kill_mb, job.record.from_mb + STEP_MB)  # all we have is the record's rounded figure


def size_from_siblings(job: Job, probe: Probe, rule: Rule, site: Site, siblings: SiblingSizes) -> Decision | None:
    best_mb, evidence = siblings.for_idle(job, rule)
    if not best_mb or probe.has_recipe():
        return None
    if job.request_mb == 1 and probe.matches('unparse(RequestMemory) == "1"'):
        return None  # it gets the machine's default, which may be more
    lower_mb = max(best_mb, job.record.first_mb)
    if best_mb > round_up(job.request_mb):
        reason, wanted_mb, least_mb = Reason.SIBLINGS, best_mb, job.request_mb + 1
    elif is_our_guess(job) and job.request_mb > WORTH_LOWERING * lower_mb:
        reason, wanted_mb, least_mb = Reason.TAKEN_BACK, lower_mb, job.record.first_mb
    else:
        return None
    sizing = Sizing(grown_mb=wanted_mb, wanted_mb=wanted_mb, least_mb=least_mb, evidence=evidence)
    decision = approve(Decision(job, rule, None, reason, f"idle; {evidence}", sizing), probe, site)
    return decision if decision.change else None


def is_our_guess(job: Job) -> bool:
    """Whether we chose its request before it had been killed, and nobody has changed that since."""
    return job.record.basis != SlotEvidence.NOT_OURS and job.still_as_raised and not job.retries and not job.code
