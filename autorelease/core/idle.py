"""What to do about an idle job: follow a raise of ours as the slots change, or size it from its siblings."""

from collections.abc import Sequence

from autorelease.core.change_checks import approve, with_change
from autorelease.core.decision import Decision, Reason, Sizing
from autorelease.core.eligibility import not_ours, rule_for
from autorelease.core.job import Job, SlotEvidence
from autorelease.core.policy import Rule
from autorelease.core.probe import Context, Probe, SiblingSizes, Site, View
from autorelease.core.resource import MEMORY
from autorelease.core.slots_over_time import follow_slots
from autorelease.units import round_up

WORTH_LOWERING = 1.05  # or an estimate that wavers would rewrite thousands of jobs at every pass


def decide_idle(views: Sequence[View], context: Context) -> Decision | None:
    """None if there is nothing to do, and nothing to tell."""
    rule = rule_for(views[0][1], context.policy)
    ours = [(job, probe) for job, probe in views if may_be_changed(job, probe, rule)]
    raised = [(job, probe) for job, probe in ours if is_ours_to_follow(job, rule, context.site)]
    if raised and (decision := follow_slots(raised, rule, context)):
        return decision
    if ours and context.siblings:
        return size_from_siblings(*ours[0], rule, context.site, context.siblings)
    return None


def may_be_changed(job: Job, probe: Probe, rule: Rule) -> bool:
    return job.request_mb > 0 and rule.raises(job.resource) and not not_ours(job, rule) and probe.request_is_steady()


def is_ours_to_follow(job: Job, rule: Rule, site: Site) -> bool:
    """A raise that did without the slots is not judged by them later, whichever copy made it."""
    does_without = job.record.basis == SlotEvidence.UNCHECKED or not site.shows_slots_for(job, rule)
    return job.still_as_raised and not does_without


def size_from_siblings(job: Job, probe: Probe, rule: Rule, site: Site, siblings: SiblingSizes) -> Decision | None:
    best_mb, evidence = siblings.for_idle(job, rule)
    if not best_mb or not may_follow_siblings(job, probe, rule, site):
        return None
    lower_mb, why = max(best_mb, job.record.first_mb), f"idle; {evidence}"
    if best_mb > round_up(job.request_mb) and not (job.still_as_raised and best_mb <= job.record.wanted_mb):
        sizing = Sizing(grown_mb=best_mb, wanted_mb=best_mb, least_mb=job.request_mb + 1, evidence=evidence)
        decision = approve(Decision(job, rule, None, Reason.SIBLINGS, why, sizing), probe, site)
    elif is_our_guess(job) and job.request_mb > WORTH_LOWERING * lower_mb:
        draft = Decision(job, rule, None, Reason.TAKEN_BACK, why, Sizing(lower_mb, lower_mb, evidence=evidence))
        decision = with_change(draft, job.record.without_notes()._replace(to_mb=lower_mb, wanted_mb=0), probe)
    else:
        return None
    return decision if decision.change else None


def may_follow_siblings(job: Job, probe: Probe, rule: Rule, site: Site) -> bool:
    if job.resource != MEMORY or not rule.raise_siblings or site.problem or probe.has_recipe():
        return False
    return not (job.request_mb == 1 and probe.matches('unparse(RequestMemory) == "1"'))  # the machine's default


def is_our_guess(job: Job) -> bool:
    """Whether we chose its request before it had been killed, and nobody has changed that since."""
    return job.record.basis != SlotEvidence.NOT_OURS and job.still_as_raised and not job.retries and not job.code
