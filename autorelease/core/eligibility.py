"""Which rule a job falls under, and whether it may be written to at all."""

from autorelease.core.decision import Reason
from autorelease.core.job import VANILLA, Job
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Probe

Refusal = tuple[Reason, str]  # and the same in words


def rule_for(probe: Probe, policy: Policy) -> Rule:
    for rule in policy.rules:
        if probe.matches(rule.match):
            return rule
    return policy.default


def not_ours(job: Job, rule: Rule) -> Refusal | None:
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
    return None
