"""One job: what happened, what happens next, and what to type."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from autorelease.commands.explain import pitfalls
from autorelease.condor import classads, job_runs
from autorelease.condor.ad_probe import AdProbe
from autorelease.core.decision import Decision, Reason
from autorelease.core.holds import (
    BY_A_PERSON,
    NEARLY_FULL,
    OUT_OF_RESOURCES,
    STARTD,
    SYSTEM_POLICY,
    Kill,
    find_kill,
    names_resource,
)
from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED, RUNNING, Job, SlotEvidence
from autorelease.core.plan import rule_for, size_by_hand
from autorelease.core.policy import Policy, Rule
from autorelease.core.resource import DISK, MEMORY, RESOURCES, Resource
from autorelease.core.runs import JobRuns, kills_of, last_kill, need_of, peak_of
from autorelease.core.sizing import grow, times
from autorelease.core.suggest import CommandBuilder, command_for
from autorelease.core.verdict import decide
from autorelease.units import LARGEST_MB, MINUTE, duration, plural, size

ATTRIBUTES = [
    *job_runs.ATTRIBUTES,
    *pitfalls.ATTRIBUTES,
    "RemoveReason",
    "VacateReasonCode",
    "VacateReasonSubCode",
    "QDate",
]
STATES = {IDLE: "idle", RUNNING: "running", REMOVED: "removed", COMPLETED: "completed", HELD: "held"}
NO_AGENT_AFTER = 4 * MINUTE
SIGKILL, KILLED_IN_A_SHELL = 9, 137
NEAR_ITS_LIMIT = 0.8


class Facts(NamedTuple):
    """What is evaluated from the ad."""

    runs: JobRuns
    kill: Kill | None
    rule: Rule
    largest_mb: int  # of the slots that it matches; 0 if none does, or that is not known
    by_hand_mb: int
    remove_reason: str
    was_requeued: bool  # its last run was killed for memory, and it went back to idle at the same size
    notes: list[str]
    if_disk_were_raised: Decision | None  # for a disk hold that the policy leaves out


def gather(first_probe: AdProbe, policy: Policy, decision: Decision | None, now: int) -> Facts:
    ad, (for_memory, for_disk) = first_probe.ad, first_probe.views(RESOURCES)
    is_about_disk = (
        not find_kill(for_memory[0], policy.memory_holds) and find_kill(for_disk[0]) and for_disk[0].status != COMPLETED
    )
    job, probe = for_disk if (decision.job.resource == DISK if decision else is_about_disk) else for_memory
    would_be = None
    if job.resource == DISK and job.status == HELD and not decision:
        would_be = decide([for_disk], policy.with_values(raise_disk=True), probe.pool.site, now)
    runs = job_runs.read_runs(ad, job)
    kill = last_kill(runs, policy.memory_holds)
    fit = probe.fit(1, LARGEST_MB) if job.status in (IDLE, HELD) else None
    largest_mb = fit.mb if fit else 0
    vacated = f"VacateReasonCode =?= {OUT_OF_RESOURCES} && VacateReasonSubCode =!= {DISK.subcode}"
    has_its_old_size = job.status == IDLE and not runs.was_held_last and job.request_mb <= job.provisioned_mb
    notes = list(pitfalls.periodic_expressions(decision.reason, ad, probe.pool.site)) if decision else []
    notes += pitfalls.pitfalls(job, ad, largest_mb, kill is not None) if job.resource == MEMORY else []
    return Facts(
        runs=runs,
        kill=kill,
        rule=rule_for(probe, policy),
        largest_mb=largest_mb,
        by_hand_mb=size_by_hand(one, probe) if (one := decision or would_be) else 0,
        remove_reason=classads.string(ad, "RemoveReason"),
        was_requeued=has_its_old_size and classads.is_true(ad, vacated),
        notes=notes,
        if_disk_were_raised=would_be,
    )


@dataclass
class Explanation:
    commands: CommandBuilder
    now: int
    lines: list[tuple[str, str]] = field(default_factory=list)
    command: str | None = None

    def add(self, label: str, *texts: str) -> None:
        self.lines += [(label, text) for text in texts]

    def conclude(self, text: str, command: str | None = None) -> None:
        self.add("Next", text)
        self.command = command


def explain(facts: Facts, decision: Decision | None, explanation: Explanation) -> None:
    describe_runs(explanation, facts)
    status = facts.runs.job.status
    if decision:
        describe_decision(explanation, decision._replace(by_hand_mb=facts.by_hand_mb))
    elif facts.if_disk_were_raised:
        describe_disk_hold(explanation, facts.if_disk_were_raised._replace(by_hand_mb=facts.by_hand_mb))
    elif status == HELD:
        describe_other_hold(explanation, facts.runs.job)
    elif status == IDLE:
        describe_idle(explanation, facts)
    elif status in (COMPLETED, REMOVED):
        describe_ending(explanation, facts)
    else:
        explanation.conclude("nothing, unless it is held for memory")
    explanation.add("Note", *facts.notes)


def describe_runs(explanation: Explanation, facts: Facts) -> None:
    runs, job = facts.runs, facts.runs.job
    explanation.add("Job", f"{job.id} of {job.owner}, {state_of(runs, explanation.now)}")
    if job.code:
        for_disk = find_kill(job._replace(resource=DISK))
        kind = f"for {job.resource.name}" if facts.kill else "for disk" if for_disk else "not for memory"
        explanation.add(
            "Hold" if job.status == HELD else "Last hold", f"{kind} (code {job.code}/{job.subcode}): {job.message}"
        )
    peak_mb, has_exited = peak_of(runs, facts.kill), job.status == COMPLETED
    usage = f"; measured peak {size(peak_mb)}" if peak_mb else "; its peak was not measured" if has_exited else ""
    of_disk = " of disk" if job.resource == DISK else ""
    explanation.add("Request", (size(job.request_mb) if job.request_mb else "no number") + of_disk + usage)
    if kills := kills_of(runs, facts.kill):
        explanation.add("Kills", f"{kills} for {job.resource.name}, whoever retried it")
    retries = f"{job.retries} so far" if job.retries else "none by autorelease"
    if job.native_retries:
        retries += f", {job.native_retries} of them by the site's own retry, with no hold"
    if job.record.to_mb:
        retries += f"; autorelease last set {size(job.record.to_mb)}"
    if first_mb := runs.first_request_mb or job.record.first_mb:
        retries += f"; the job began with about {size(first_mb)}"
    explanation.add("Retries", retries)


def state_of(runs: JobRuns, now: int) -> str:
    job = runs.job
    state = STATES.get(job.status, "leaving or pausing on its machine")
    age = duration(now - job.since) if job.since else ""
    if job.status not in (COMPLETED, REMOVED):
        return f"{state} for {age}" if age else state
    ago = f" {age} ago" if age else ""
    if job.status == REMOVED:
        return f"removed{ago}"
    ending = f"with exit code {runs.exit_code}" if runs.exit_signal is None else f"by signal {runs.exit_signal}"
    return f"{'completed' if runs.succeeded else 'failed'}{ago}, {ending}"


def describe_decision(explanation: Explanation, decision: Decision) -> None:
    job, rule = decision.job, decision.rule
    if decision.reason != Reason.UNREADABLE:
        explanation.add("Rule", f"{rule.name or 'the top-level values'}: {values_of(rule, job.resource)}")
    explanation.add("Steps", *steps(decision))
    verbs = {
        "raise": f"the next pass sets {size(decision.new_mb)}{' and releases it' if decision.kill else ''}",
        "lower": f"the next pass lowers it to {size(decision.new_mb)}",
        "wait": "it waits for " + ("a larger machine" if decision.reason == Reason.LARGEST_SLOT else "a later pass"),
        "leave": "autorelease leaves it alone",
    }
    explanation.conclude(
        f"{verbs[decision.action]}: {decision.why} [{decision.reason}]", command_for(decision, explanation.commands)
    )
    if decision.kill and decision.new_mb and job.since and explanation.now - job.since >= NO_AGENT_AFTER:
        explanation.add(
            "Note",
            f"It has been held for {duration(explanation.now - job.since)} and can be raised, so no agent seems to be "
            f"running for it. To keep one running yourself: {explanation.commands.autorelease('watch')}",
        )


def values_of(rule: Rule, resource: Resource) -> str:
    return (
        f"factor {float(rule.factor):g}, min_{resource.name} {size(rule.min_mb(resource))}, "
        f"max_{resource.name} {size(rule.max_mb(resource))}, max_retries {rule.max_retries}"
    )


def steps(decision: Decision) -> list[str]:
    """The planner's own sum, in words."""
    kill, sizing = decision.kill, decision.sizing
    lines = []
    if kill and kill.base_mb:
        lines.append(f"stopped at {size(kill.limit_mb)}, going by {kill.source}")
        if kill.usage_mb:
            lines.append(f"it used more than that, so grow from {size(kill.usage_mb)}")
        if not sizing.evidence:
            lines.append(product(kill.base_mb, decision.rule.factor, sizing.grown_mb))
    if sizing.evidence:
        lines.append(f"{sizing.evidence}, so {size(sizing.grown_mb)} is the best size to try")
    if sizing.lifted_by:
        lines.append(f"{sizing.lifted_by} brings that to {size(sizing.wanted_mb)}")
    if sizing.cap and sizing.cap.mb:
        lines.append(f"the cap is {size(sizing.cap.mb)}: {sizing.cap.name}")
    if decision.new_mb and sizing.basis != SlotEvidence.CHECKED:
        lines.append("its slots are not in sight, so the policy alone decides")
    return lines


def product(mb: int, factor: Fraction, rounded_mb: int) -> str:
    exact_mb = times(mb, factor)
    rounding = f", and the next multiple of 128 MB is {size(rounded_mb)}" if rounded_mb != exact_mb else ""
    return f"{size(mb)} x {float(factor):g} is {size(exact_mb)}{rounding}"


def describe_disk_hold(explanation: Explanation, would_be: Decision) -> None:
    """A bare release would only fill the same disk again."""
    job, stays = would_be.job, "it stays held, since the policy raises only memory."
    if would_be.new_mb:
        advice = f"{stays} With raise_disk = true, a pass would set {size(would_be.new_mb)} of disk and release it"
        explanation.conclude(advice, explanation.commands.edit_and_release(job, would_be.new_mb))
    else:
        explanation.conclude(
            f"{stays} Nor would raise_disk = true help: {would_be.why}", command_for(would_be, explanation.commands)
        )


def describe_other_hold(explanation: Explanation, job: Job) -> None:
    cause = "a person placed this hold" if job.code in BY_A_PERSON else "this does not count as a memory hold"
    if job.more_would_cure is False:
        cause += ", since more memory would not have made the site's expression false"
    elif job.code in (STARTD, SYSTEM_POLICY) and names_resource(job):
        cause += f", which takes usage of {NEARLY_FULL:.0%} of the request, or a [[memory_hold]] in the policy"
    advice = f"it stays held: {cause}. Once the cause is dealt with, release it"
    explanation.conclude(advice, explanation.commands.condor("condor_release", job.id))


def describe_idle(explanation: Explanation, facts: Facts) -> None:
    job, largest_mb, commands = facts.runs.job, facts.largest_mb, explanation.commands
    killed_at_mb = job.provisioned_mb if facts.was_requeued else need_of(facts.runs, facts.kill).above_mb
    if facts.was_requeued:
        larger_mb = min(next_size(facts, killed_at_mb), largest_mb or LARGEST_MB)
        explanation.conclude(
            f"it will probably be killed again. Its last run was killed for memory at {size(killed_at_mb)}, and the "
            "site's SYSTEM_ON_VACATE_COOL_DOWN put it back in the queue at the same size. With no hold, autorelease "
            "cannot help, so give it more by hand",
            commands.edit(job, larger_mb) if larger_mb > killed_at_mb else commands.condor("condor_status", "-compact"),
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
            explanation.conclude(f"{stays} {needs}", commands.condor("condor_status", "-compact"))
    else:
        suited = f"; slots of up to {size(largest_mb)} suit it" if largest_mb else ""
        explanation.conclude(f"it waits for a match{suited}", commands.condor("condor_q", job.id, "-better-analyze"))


def describe_ending(explanation: Explanation, facts: Facts) -> None:
    runs, job = facts.runs, facts.runs.job
    slot_mb = job.slot_mb
    used_mb = max(job.usage_mb, job.image_mb if job.image_mb <= slot_mb else 0)
    too_small_mb = max(slot_mb, used_mb, need_of(runs, facts.kill).above_mb)
    resubmit = f"Submit it again with request_{job.resource.name} = {size(next_size(facts, too_small_mb))}"
    was_sigkilled = runs.exit_signal == SIGKILL or (runs.exit_signal is None and runs.exit_code == KILLED_IN_A_SHELL)
    if facts.remove_reason:
        explanation.add("Removed", facts.remove_reason)
    if runs.succeeded:
        took = f"; it took {plural(job.retries, 'raise')}" if job.retries else ""
        explanation.conclude(
            f"nothing{took}", explanation.commands.autorelease("report") if kills_of(runs, facts.kill) else None
        )
    elif runs.removed_while_held and facts.kill:
        explanation.conclude(f"it was removed while held for {job.resource.name}. {resubmit}")
    elif job.status == REMOVED and removed_for_memory(facts, slot_mb):
        explanation.conclude(f"it was probably removed for using too much memory, so it was never held. {resubmit}")
    elif job.status == REMOVED:
        explanation.conclude("nothing; its ad does not show that memory was the cause")
    elif was_sigkilled and slot_mb and used_mb >= NEAR_ITS_LIMIT * slot_mb:
        explanation.conclude(
            f"it probably ran out of memory: it was killed with SIGKILL at {size(used_mb)} of its {size(slot_mb)}. "
            f"HTCondor took that for an exit, so there was no hold. {resubmit}"
        )
    elif was_sigkilled:
        explanation.conclude(
            "something killed it with SIGKILL. No sample was near its limit, but a spike can go unseen"
        )
    else:
        explanation.conclude("nothing. It failed by itself, and was not held for that; its error output may say why")


def removed_for_memory(facts: Facts, slot_mb: int) -> bool:
    """By the rule for a site's hold, which its reason and its usage must meet."""
    job = facts.runs.job._replace(code=SYSTEM_POLICY, subcode=0, message=facts.remove_reason, more_would_cure=None)
    return bool(slot_mb) and find_kill(job) is not None


def next_size(facts: Facts, too_small_mb: int) -> int:
    return max(grow(too_small_mb, facts.rule.factor), facts.rule.min_mb(facts.runs.job.resource))
