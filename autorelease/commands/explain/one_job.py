"""`explain` of one job: what has happened to it, and what a pass decides. what_next.py has what comes next."""

from autorelease.commands.explain import what_next
from autorelease.commands.explain.ad_facts import Facts, gather
from autorelease.commands.explain.explanation import STATES, Explanation
from autorelease.condor import jobs
from autorelease.condor.access import owner_of
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import IS_HELD, all_of
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Scope
from autorelease.core.decision import Decision, Reason
from autorelease.core.holds import OUT_OF_RESOURCES, find_kill, host_of, low_sample_mb, suspect_hosts
from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED, Job
from autorelease.core.resource import DISK
from autorelease.core.runs import JobRuns, kills_of, peak_of, seconds_held
from autorelease.survey import Survey
from autorelease.units import duration, size

TIMES = {1: "once", 2: "twice"}
NO_DECISION = dict.fromkeys(["action", "reason", "rule", "killed_at_mb", "new_request_mb", "why"])


def explain_job(reader: Reader, scope: Scope, ad: Ad, explanation: Explanation) -> None:
    job, decision = jobs.identify(ad), None
    if is_waiting := job.status in (IDLE, HELD):
        decision = decision_for(job, reader, scope)
        reader.load_slots()
    examined = reader.examine_ads([ad], lambda probe: gather(probe, reader.policy, decision, explanation.now))
    for _, skip in examined.skipped:
        decision = Decision(job, reader.policy.default, None, skip.reason, skip.why)
        explanation.add("Job", f"{job.id} of {job.owner}, {STATES.get(job.status, 'running')}")
        what_next.describe_decision(explanation, decision)
        explanation.fields = fields_of(job, decision)
    for facts in examined.results:
        describe_runs(explanation, facts)
        what_next.describe_next(explanation, facts, is_planned=decision is not None)
        explanation.add("Note", *facts.notes, *about_its_host(reader, facts.runs.job))
        explanation.fields = fields_of(facts.runs.job, decision) | figures_of(facts)
    if decision and decision.needs_a_person and decision.reason != Reason.OWNER_CAP and reader.policy.contact:
        explanation.add("Contact", reader.policy.contact)
    about_who_acts(explanation, scope, decision)
    if is_waiting:
        explanation.add("Note", *reader.queue.caveats)


def about_who_acts(explanation: Explanation, scope: Scope, decision: Decision | None) -> None:
    if decision and scope.me and owner_of(scope.me) != decision.job.owner:
        explanation.add("Note", f"Only a pass by {decision.job.owner} or by a queue superuser acts on this job.")


def decision_for(job: Job, reader: Reader, scope: Scope) -> Decision | None:
    """From the same survey as dry-run's: of the whole queue, if max_releases could matter."""
    whole = Scope(user=scope.me if scope.me and owner_of(scope.me) == job.owner else None)
    held = reader.queue.count(all_of(IS_HELD, whole.constraint)).total() if job.status == HELD else 0
    if held > reader.policy.max_releases:
        scope = whole
    decisions = Survey(reader, scope).make_plan().decisions
    return next((decision for decision in decisions if decision.job.id == job.id), None)


def fields_of(job: Job, decision: Decision | None) -> dict[str, object]:
    known = {"job": job.id, "owner": job.owner, "resource": job.resource.name, "request_mb": job.request_mb or None}
    decided = decision.fields() if decision else NO_DECISION
    return {**known, **decided, "status": STATES.get(job.status, "running"), "retries": job.retries}


def figures_of(facts: Facts) -> dict[str, object]:
    runs, has_exited = facts.runs, facts.runs.job.status == COMPLETED
    return {
        "kills": kills_of(runs, facts.kill),
        "peak_mb": peak_of(runs, facts.kill) or None,
        "exit_code": runs.exit_code if has_exited and runs.exit_signal is None else None,
        "exit_signal": runs.exit_signal if has_exited else None,
    }


def about_its_host(reader: Reader, job: Job) -> list[str]:
    if job.status == COMPLETED or not low_sample_mb(job):
        return []
    kills = f"(HoldReasonCode ?: LastHoldReasonCode) == {OUT_OF_RESOURCES}"
    killed = reader.examine(kills, reader.queue.count(kills).total(), lambda probe: jobs.read_job(probe.ad))
    advice = suspect_hosts(killed.results).get(host_of(job))
    return [advice] if advice else []


def describe_runs(explanation: Explanation, facts: Facts) -> None:
    runs, job = facts.runs, facts.runs.job
    explanation.add("Job", f"{job.id} of {job.owner}, {state_of(runs, explanation.now)}")
    if job.code:
        label = "Hold" if job.status == HELD else "Last hold"
        explanation.add(label, f"{kind_of_hold(facts)} (code {job.code}/{job.subcode}): {job.message}")
    explanation.add("Request", request_and_peak(facts))
    if kills := kills_of(runs, facts.kill):
        explanation.add("Kills", f"killed {TIMES.get(kills, f'{kills} times')} for {job.resource.name}")
    if runs.logged and runs.logged.kills:
        lost, held = duration(runs.logged.lost_s), duration(seconds_held(runs, facts.kill, explanation.now) or 0)
        explanation.add("Cost", f"{lost} of lost running time, and {held} held")
    explanation.add("Retries", retries_of(runs))


def state_of(runs: JobRuns, now: int) -> str:
    job = runs.job
    state = STATES.get(job.status, "leaving or pausing on its machine")
    age = duration(now - job.since) if job.since else ""
    if not runs.has_left:
        return f"{state} for {age}" if age else state
    ago = f" {age} ago" if age else ""
    if job.status == REMOVED:
        return f"removed{ago}"
    ending = f"with exit code {runs.exit_code}" if runs.exit_signal is None else f"by signal {runs.exit_signal}"
    return f"{'completed' if runs.succeeded else 'failed'}{ago}, {ending}"


def kind_of_hold(facts: Facts) -> str:
    job = facts.runs.job
    kills = kills_of(facts.runs, facts.kill)
    if facts.kill or job.raise_recorded:  # a later run may have overwritten what showed that
        return f"for {job.resource.name}"
    if find_kill(job._replace(resource=DISK)):
        return "for disk"
    return "after its last kill, and for another cause" if kills else "not for memory"


def request_and_peak(facts: Facts) -> str:
    job = facts.runs.job
    text = size(job.request_mb) if job.request_mb else "no number"
    if job.resource == DISK:
        text += " of disk"
    if peak_mb := peak_of(facts.runs, facts.kill):
        return f"{text}; measured peak {size(peak_mb)}"
    return f"{text}; its peak was not measured" if job.status == COMPLETED else text


def retries_of(runs: JobRuns) -> str:
    job = runs.job
    text = f"{job.retries or 'none'} by autorelease"
    if job.first_by_a_snippet_mb and not job.native_retries:
        text += f"; a snippet retries it, up to {size(job.owner_cap_mb)}"
    if job.native_retries:
        text += f", {job.native_retries} of them by the site's own retry, with no hold"
    if job.record.to_mb:
        text += f"; autorelease last set {size(job.record.to_mb)}"
    if first_mb := job.first_by_a_snippet_mb or job.record.first_mb:
        text += f"; the job began with about {size(first_mb)}"
    return text
