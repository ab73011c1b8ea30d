"""What happens to a job next, why, and what to type about it."""

from autorelease.commands.explain.ad_facts import Facts
from autorelease.commands.explain.explanation import Explanation
from autorelease.core.decision import Decision, Reason
from autorelease.core.holds import (
    BY_A_PERSON,
    BY_ITS_OWNER,
    JOB_POLICY,
    NEARLY_FULL,
    STARTD,
    SYSTEM_POLICY,
    find_kill,
    names_resource,
)
from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED, Job, SlotEvidence
from autorelease.core.policy import Rule
from autorelease.core.resource import MEMORY, Resource
from autorelease.core.runs import kills_of, need_of
from autorelease.core.sizing import next_request, times
from autorelease.core.suggest import command_for
from autorelease.units import LARGEST_MB, MINUTE, duration, size

NO_AGENT_AFTER = 4 * MINUTE
SIGKILL, KILLED_IN_A_SHELL = 9, 137
NEAR_ITS_LIMIT = 0.8


def describe_next(explanation: Explanation, facts: Facts, is_planned: bool) -> None:
    job = facts.runs.job
    if facts.remove_reason and facts.runs.has_left:
        explanation.add("Removed", facts.remove_reason)
    if facts.decision and is_planned:
        describe_decision(explanation, facts.decision)
    elif facts.decision:
        describe_disk_hold(explanation, facts.decision)
    elif job.status == HELD:
        describe_other_hold(explanation, job)
    elif job.status == IDLE:
        describe_idle(explanation, facts)
    elif job.status == COMPLETED:
        describe_exit(explanation, facts)
    elif job.status == REMOVED:
        explanation.conclude(about_removal(facts))
    else:
        explanation.conclude("nothing, unless it is held for memory")


def describe_decision(explanation: Explanation, decision: Decision) -> None:
    job, rule, commands = decision.job, decision.rule, explanation.commands
    if decision.reason != Reason.UNREADABLE:
        name = f"rule {rule.name}" if rule.name else "defaults"
        explanation.add("Policy", f"{name}: {rule.in_words(job.resource)}")
    explanation.add("Steps", *steps_from_the_kill(decision), *later_steps(decision))
    explanation.conclude(f"{outcome(decision)}: {decision.why} [{decision.reason}]", command_for(decision, commands))
    if decision.kill and decision.new_mb and job.since and explanation.now - job.since >= NO_AGENT_AFTER:
        explanation.add(
            "Note",
            f"It has been held for {duration(explanation.now - job.since)} and can be raised, so autorelease does not "
            f"seem to be running for it. To run it yourself: {commands.autorelease('watch')}",
        )


def outcome(decision: Decision) -> str:
    return {
        "raise": f"the next pass sets {size(decision.new_mb)}{' and releases it' if decision.kill else ''}",
        "lower": f"the next pass lowers it to {size(decision.new_mb)}",
        "wait": "it waits for " + ("a larger machine" if decision.reason == Reason.LARGEST_SLOT else "a later pass"),
        "leave": "autorelease leaves it alone",
    }[decision.action]


def steps_from_the_kill(decision: Decision) -> list[str]:
    """The start of the planner's own sizing, in words."""
    kill = decision.kill
    if not (kill and kill.base_mb):
        return []
    lines = [f"it was stopped at {size(kill.limit_mb)}, according to {kill.source}"]
    if kill.usage_mb:
        lines.append(f"it used more than that, so grow from {size(kill.usage_mb)}")
    if not decision.sizing.evidence:
        lines.append(growth(kill.base_mb, decision.rule, decision.job.resource, decision.sizing.grown_mb))
    return lines


def later_steps(decision: Decision) -> list[str]:
    sizing, lines = decision.sizing, []
    if sizing.evidence:
        lines.append(f"{sizing.evidence}, so {size(sizing.grown_mb)} is the best size to try")
    if sizing.lifted_by:
        lines.append(f"{sizing.lifted_by} brings that to {size(sizing.wanted_mb)}")
    if sizing.cap and sizing.cap.mb:
        verb = "that is within" if sizing.wanted_mb <= sizing.cap.mb else "that is over"
        lines.append(f"{verb} the cap of {size(sizing.cap.mb)}, set by {sizing.cap.name}")
    if decision.new_mb and sizing.basis in (SlotEvidence.NO_SLOTS, SlotEvidence.ELSEWHERE):
        lines.append("its machines are not in sight, so they set no cap")
    return lines


def growth(mb: int, rule: Rule, resource: Resource, grown_mb: int) -> str:
    if resource == MEMORY and grown_mb in rule.sizes_mb:
        return f"the first of sizes above {size(mb)} is {size(grown_mb)}"
    exact_mb, how = max(
        (times(mb, rule.factor), f"x {float(rule.factor):g}"), (mb + rule.step_mb, f"+ {size(rule.step_mb)}")
    )
    rounding = f", which is rounded up to {size(grown_mb)}" if grown_mb != exact_mb else ""
    return f"{size(mb)} {how} is {size(exact_mb)}{rounding}"


def describe_disk_hold(explanation: Explanation, would_be: Decision) -> None:
    """Say what raise_disk would do. A bare release would only fill the same disk again."""
    stays, commands = "it stays held, since the policy raises only memory.", explanation.commands
    if would_be.new_mb:
        advice = f"{stays} With raise_disk = true, a pass would set {size(would_be.new_mb)} of disk and release it"
        explanation.conclude(advice, commands.edit_and_release(would_be.job, would_be.new_mb))
    else:
        advice = f"{stays} Nor would raise_disk = true help: {would_be.why}"
        explanation.conclude(advice, command_for(would_be, commands))


def describe_other_hold(explanation: Explanation, job: Job) -> None:
    cause = "a person placed this hold" if job.code in BY_A_PERSON else "this does not count as a memory hold"
    if job.more_would_cure is False:
        cause += ", since more memory would not have made the site's expression false"
    elif job.code in (STARTD, SYSTEM_POLICY) and names_resource(job):
        cause += f", which takes usage of {NEARLY_FULL:.0%} of the request, or a [[memory_hold]] in the policy"
    elif job.code == JOB_POLICY:
        cause += f". To make a hold of your own count as one, give it the subcode {BY_ITS_OWNER.subcode}"
    advice = f"it stays held: {cause}. Once the cause is dealt with, release it"
    explanation.conclude(advice, explanation.commands.condor("condor_release", job.id))


def describe_idle(explanation: Explanation, facts: Facts) -> None:
    job, largest_mb, commands = facts.runs.job, facts.largest_mb, explanation.commands
    list_machines = commands.condor("condor_status", "-compact")
    killed_at_mb = job.provisioned_mb if facts.was_requeued else need_of(facts.runs, facts.kill).above_mb
    if facts.was_requeued:
        larger_mb = min(next_request(killed_at_mb, facts.rule, job.resource), largest_mb or LARGEST_MB)
        explanation.conclude(
            f"it will probably be killed again. Its last run was killed for memory at {size(killed_at_mb)}, and the "
            "site's SYSTEM_ON_VACATE_COOL_DOWN put it back in the queue at the same size. With no hold, autorelease "
            "cannot help, so give it more by hand",
            commands.edit(job, larger_mb) if larger_mb > killed_at_mb else list_machines,
        )
    elif 0 < largest_mb < job.request_mb:
        stays = (
            f"it stays idle: it requests {size(job.request_mb)}, and the largest slot in sight that it could "
            f"otherwise match has {size(largest_mb)}."
        )
        if largest_mb > killed_at_mb:
            explanation.conclude(f"{stays} If it can do with that, lower the request", commands.edit(job, largest_mb))
        else:
            needs = f"It was killed at {size(killed_at_mb)}, so it needs a larger machine"
            explanation.conclude(f"{stays} {needs}", list_machines)
    else:
        suited = f"; slots of up to {size(largest_mb)} suit it" if largest_mb else ""
        explanation.conclude(f"it waits for a match{suited}", commands.condor("condor_q", job.id, "-better-analyze"))


def describe_exit(explanation: Explanation, facts: Facts) -> None:
    runs, job = facts.runs, facts.runs.job
    if runs.succeeded:
        how_often = "once" if job.retries == 1 else f"{job.retries} times"
        took = f"; autorelease raised it {how_often}" if job.retries else ""
        report = explanation.commands.autorelease("report") if kills_of(runs, facts.kill) else None
        explanation.conclude(f"nothing{took}", report)
    elif (runs.exit_signal, runs.exit_code) != (None, KILLED_IN_A_SHELL) and runs.exit_signal != SIGKILL:
        explanation.conclude("nothing. It failed by itself, and was not held for that; its error output may say why")
    elif job.slot_mb and used_mb(job) >= NEAR_ITS_LIMIT * job.slot_mb:
        explanation.conclude(
            f"it probably ran out of memory: it was killed with SIGKILL at {size(used_mb(job))} of its "
            f"{size(job.slot_mb)}. HTCondor took that for an exit, so there was no hold. {resubmit(facts)}"
        )
    else:
        explanation.conclude(
            "something killed it with SIGKILL. No sample was near its limit, but a spike can go unseen"
        )


def about_removal(facts: Facts) -> str:
    job = facts.runs.job
    if facts.runs.removed_while_held and facts.kill:
        return f"it was removed while held for {job.resource.name}. {resubmit(facts)}"
    # A removal is judged as a site's hold would be, by its words and the usage.
    as_a_hold = job._replace(code=SYSTEM_POLICY, subcode=0, message=facts.remove_reason, more_would_cure=None)
    if job.slot_mb and find_kill(as_a_hold):
        return f"it was probably removed for using too much memory, and a removal cannot be undone. {resubmit(facts)}"
    return "nothing; its ad does not show that memory was the cause"


def used_mb(job: Job) -> int:
    return max(job.usage_mb, job.image_mb if job.image_mb <= job.slot_mb else 0)


def resubmit(facts: Facts) -> str:
    job = facts.runs.job
    too_small_mb = max(job.slot_mb, used_mb(job), need_of(facts.runs, facts.kill).above_mb)
    next_mb = next_request(too_small_mb, facts.rule, job.resource)
    return f"Submit it again with request_{job.resource.name} = {size(next_mb)}"
