"""What the present policy would have given a job that an earlier one raised. The rules of taking back all hold."""

from autorelease.core.caps import policy_cap
from autorelease.core.change_checks import with_change
from autorelease.core.decision import Decision, Reason
from autorelease.core.eligibility import not_ours, rule_for
from autorelease.core.holds import BY_REQUEST, Kill, find_kill
from autorelease.core.job import IDLE, Job
from autorelease.core.plan import draft_retry
from autorelease.core.policy import Rule
from autorelease.core.probe import Context, Probe
from autorelease.core.resource import MEMORY
from autorelease.core.sizing import has_a_retry_left
from autorelease.core.slots_over_time import least_to_take_back_to
from autorelease.units import size, step_at


def decide_undo(job: Job, probe: Probe, context: Context) -> Decision | str:
    """A lowering, or why there is none."""
    rule = rule_for(probe, context.policy)
    if why_not := is_out_of_reach(job, probe, rule):
        return why_not
    new_mb = would_have_given(job, rule, context)
    if new_mb >= job.request_mb:
        return "the present policy gives as much; if that is a mistake, correct it first"
    if new_mb < least_to_take_back_to(job, context.policy):
        return "the present policy would not have retried it, so lower or remove it by hand"
    why = f"the present policy gives {size(new_mb)}, and not {size(job.request_mb)}"
    record = job.record.without_notes()._replace(to_mb=new_mb, slot_mb=0, wanted_mb=0)  # so that no pass restores it
    decision = with_change(Decision(job, rule, None, Reason.UNDONE, why), record, probe)
    return decision if decision.change else decision.why


def is_out_of_reach(job: Job, probe: Probe, rule: Rule) -> str:
    if job.status != IDLE:
        return "only an idle job is changed"
    if not (job.still_as_raised and job.record.basis and probe.request_is_steady()):
        return "someone else has set the request"
    refusal = not_ours(job, rule)
    return refusal[1] if refusal and refusal[0] != Reason.RULE_DISABLED else ""


def would_have_given(job: Job, rule: Rule, context: Context) -> int:
    """0 if it would have left the job held."""
    learns = context.siblings if rule.enabled and rule.raise_siblings and job.resource == MEMORY else None
    sibling_mb, cap_mb = learns.for_idle(job, rule)[0] if learns else 0, policy_cap(job, rule).mb
    if not job.record.retry:
        return max(job.record.first_mb, min(sibling_mb, cap_mb))
    retry_mb = would_have_retried_with(job, rule, context)
    return min(max(retry_mb, sibling_mb), cap_mb) if retry_mb else 0


def would_have_retried_with(job: Job, rule: Rule, context: Context) -> int:
    kill = its_last_kill(job, context)
    as_held = job._replace(request_mb=kill.limit_mb, record=job.record._replace(to_mb=0, hold=job.num_holds))
    if not (rule.enabled and rule.raises(job.resource) and has_a_retry_left(as_held, kill, rule)):
        return 0
    return draft_retry(as_held, kill, rule, context).sizing.wanted_mb


def its_last_kill(job: Job, context: Context) -> Kill:
    """Unless the hold's message has the limit, only the record's rounded figure is left. In doubt, this errs high."""
    kill = find_kill(job, context.policy.named_holds)
    if kill and kill.source not in (BY_REQUEST, job.resource.provisioned):
        return kill
    limit_mb = job.record.from_mb + step_at(job.record.from_mb)
    if job.record.from_mb <= job.provisioned_mb < limit_mb:
        limit_mb = job.provisioned_mb
    return Kill(max(limit_mb, 1), "its record", job.usage_mb, kill.judged_at_mb if kill else 0)
