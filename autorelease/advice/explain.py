"""One job: what happened, what happens next, and what to type."""

import json
import math
import shlex
import textwrap
from dataclasses import dataclass, field
from fractions import Fraction

from autorelease.advice import pitfalls as findings
from autorelease.cli import output as render
from autorelease.condor import jobs as jobads
from autorelease.condor.constraints import JOB_ID, owned_by, select
from autorelease.condor.history import find_lessons
from autorelease.condor.queue import Reader
from autorelease.condor.whatif import AdProbe
from autorelease.core.decision import Reason
from autorelease.core.holds import (
    BY_A_PERSON,
    OUT_OF_RESOURCES,
    STARTD,
    SYSTEM_POLICY,
    find_kill,
    host_of,
    low_sample_mb,
    says,
    suspect_hosts,
)
from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED, RUNNING, Job
from autorelease.core.learn import HEADROOM, decide_idle
from autorelease.core.plan import CAP_NAMES, Decision, decide
from autorelease.core.sizing import grow
from autorelease.errors import BadInput
from autorelease.units import count, duration, size

STATES = {IDLE: "idle", RUNNING: "running", REMOVED: "removed", COMPLETED: "completed", HELD: "held"}
# Reasons to leave a job that its owner may overrule by hand without harm.
BY_HAND = {
    Reason.OPTED_OUT, Reason.NOT_VANILLA, Reason.RULE_DISABLED, Reason.MAX_HOLD_AGE,
    Reason.MAX_RETRIES, Reason.MAX_MEMORY, Reason.OWNER_CAP,
}  # fmt: skip


@dataclass
class Explanation:
    job: Job
    where: dict[str, str]  # the options that named the schedd and the policy, for the commands we suggest
    decision: Decision | None = None
    lines: list[tuple[str, str]] = field(default_factory=list)
    command: str | None = None

    def add(self, label: str, *texts: str) -> None:
        self.lines += [(label, text) for text in texts]

    def condor(self, tool: str, *words: object) -> str:
        keys = ["pool"] if tool == "condor_status" else ["pool", "name"]
        options = [word for key in keys if key in self.where for word in (f"-{key}", self.where[key])]
        return shlex.join([tool, *options, *map(str, words)])

    def autorelease(self, command: str, *words: str) -> str:
        options = [word for key, value in self.where.items() for word in (f"--{key}", value)]
        return shlex.join(["autorelease", command, *options, *words])


def explain(reader: Reader, word: str, where: dict[str, str]) -> Explanation:
    job, probe = find_job(reader, word)
    if job.status in (IDLE, HELD) and not reader.slots.slot_names:  # the policy does without them
        reader.slots.load()
        job, probe = find_job(reader, word)  # again, with the attributes that matching reads
    story = Explanation(job, where)
    largest_mb = (probe.largest_slot_mb() or 0) if job.status in (IDLE, HELD) else 0
    tell_past(story, reader)
    story.decision = decide(job, probe, reader.policy, reader.site, reader.now) or as_sibling(story, reader, probe)
    if story.decision:
        tell_decision(story, story.decision, probe, largest_mb)
    else:
        tell_state(story, largest_mb)
    story.add("Note", *findings.findings(job, probe, largest_mb))
    if low_sample_mb(job):
        kills = f"(HoldReasonCode ?: LastHoldReasonCode) == {OUT_OF_RESOURCES}"
        pages = reader.queue.pages(kills, jobads.ATTRIBUTES, reader.queue.count(kills))
        if advice := suspect_hosts(jobads.read_job(ad) for page in pages for ad in page).get(host_of(job)):
            story.add("Note", advice)
    if story.decision and reader.owner not in (None, job.owner):
        story.add("Note", f"Only a pass by {job.owner} or by a queue superuser acts on this job.")
    if reader.schedd is None:
        story.add("Note", render.UNCHECKED)
    return story


def find_job(reader: Reader, word: str) -> tuple[Job, AdProbe]:
    if not (found := JOB_ID.fullmatch(word)):
        raise BadInput(f"{word!r} is not a job id, such as 12.0.")
    job_id = f"{found[1]}.{found[2] or 0}"
    for queued in reader.jobs(select([job_id]), *findings.ATTRIBUTES):
        return queued
    for ad in reader.schedd.history(select([job_id]), jobads.ATTRIBUTES, 1) if reader.schedd else []:
        return jobads.read_job(ad), AdProbe(ad, [ad], reader.site, reader.slots, reader.now)
    place = f"the queue or the history of {reader.queue.name}" if reader.schedd else reader.queue.name
    raise BadInput(f"There is no job {job_id} in {place}.")


def tell_past(story: Explanation, reader: Reader) -> None:
    job, record = story.job, story.job.record
    state = STATES.get(job.status, "leaving or pausing on its machine")
    if job.since:
        age = duration(reader.now - job.since)
        state += f" {age} ago" if job.status in (COMPLETED, REMOVED) else f" for {age}"
    story.add("Job", f"{job.id} of {job.owner}, {state}")
    if job.code:
        kind = "for memory" if find_kill(job, reader.policy.memory_holds) else "not for memory"
        story.add(
            "Hold" if job.status == HELD else "Last hold", f"{kind} (code {job.code}/{job.subcode}): {job.message}"
        )
    usage = f"; last measured usage {size(job.usage_mb)}" if job.usage_mb else ""
    story.add("Request", (size(job.request_mb) if job.request_mb else "no number") + usage)
    so_far = f"{record.retry or 'none'} so far"
    if record.to_mb:
        so_far += f"; autorelease last set {size(record.to_mb)}"
    if record.first_mb:
        so_far += f", and the job began with about {size(record.first_mb)}"
    story.add("Retries", so_far)


def as_sibling(story: Explanation, reader: Reader, probe: AdProbe) -> Decision | None:
    job, policy = story.job, reader.policy
    if job.status != IDLE or not reader.schedd or not any(rule.raise_siblings for rule in policy.enabled_rules):
        return None
    if not (lesson := find_lessons(reader.schedd, policy, owned_by(job.owner), reader.now).get(job.group)):
        return None
    sum_up = product(lesson.typical_mb, HEADROOM)
    story.add("Siblings", f"its group has had a memory hold; {lesson.evidence}", sum_up)
    return decide_idle(job, probe, lesson, policy, reader.site)


def tell_decision(story: Explanation, decision: Decision, probe: AdProbe, largest_mb: int) -> None:
    job, rule, kill, cap = decision.job, decision.rule, decision.kill, decision.cap
    story.add(
        "Rule",
        f"{rule.name or 'the top-level values'}: factor {float(rule.factor):g}, min_memory {size(rule.min_memory_mb)}, "
        f"max_memory {size(rule.max_memory_mb)}, max_retries {rule.max_retries}",
    )
    grown_mb = grow(kill.base_mb, rule.factor) if kill else 0
    if kill and kill.base_mb:
        story.add("Steps", f"stopped at {size(kill.limit_mb)}, going by {kill.source}")
        if kill.usage_mb > kill.limit_mb:
            story.add("Steps", f"it used more than that, so grow from {size(kill.usage_mb)}")
        story.add("Steps", product(kill.base_mb, rule.factor))
        if grown_mb < rule.min_memory_mb:
            story.add("Steps", f"min_memory lifts that to {size(rule.min_memory_mb)}")
    if cap:
        story.add("Steps", f"the cap is {size(cap.mb)}: {CAP_NAMES[cap.reason]}")
    if decision.reason == Reason.ALREADY_RAISED:
        story.add("Steps", f"it now requests {size(job.request_mb)}, and a request is never lowered")

    verb = {
        "raise": f"the next pass sets {size(decision.new_mb)}{' and releases it' if kill else ''}",
        "wait": "it waits for " + ("a larger machine" if decision.reason == Reason.LARGEST_SLOT else "a later pass"),
        "leave": "autorelease leaves it alone",
    }[decision.action]
    story.add("Next", f"{verb}: {decision.why} [{decision.reason}]")

    # Suggest no size that cannot run, or that would get the job removed.
    by_hand_mb = max(grown_mb, job.request_mb)
    if kill and largest_mb >= kill.limit_mb:
        by_hand_mb = min(by_hand_mb, largest_mb)
    if decision.action == "raise":
        story.command = story.autorelease("run", job.id)
    elif decision.reason in (Reason.SITE_UNKNOWN, Reason.SLOTS_UNKNOWN):
        story.command = story.autorelease("check")
    elif decision.reason == Reason.LARGEST_SLOT or (kill and 0 < by_hand_mb <= kill.base_mb):
        story.command = story.condor("condor_status", "-compact")
    elif (
        kill and by_hand_mb and decision.reason in BY_HAND and not probe.backlash(job.record._replace(to_mb=by_hand_mb))
    ):
        edit = story.condor("condor_qedit", job.id, "RequestMemory", by_hand_mb)
        story.command = f"{edit} && {story.condor('condor_release', job.id)}"
    else:
        story.command = story.condor("condor_q", job.id, "-long")


def product(mb: int, factor: Fraction) -> str:
    exact_mb, rounded_mb = math.ceil(mb * factor), grow(mb, factor)
    rounding = f", and the next multiple of 128 MB is {size(rounded_mb)}" if rounded_mb != exact_mb else ""
    return f"{size(mb)} x {float(factor):g} is {size(exact_mb)}{rounding}"


def tell_state(story: Explanation, largest_mb: int) -> None:
    """For a job about which a pass has nothing to decide."""
    job = story.job
    if job.status == HELD:
        cause = "a person placed this hold" if job.code in BY_A_PERSON else "this does not count as a memory hold"
        if job.code in (STARTD, SYSTEM_POLICY) and says("memory", job.message):
            cause += ", which takes usage of 90% of the request, or a [[memory_hold]] in the policy"
        story.add("Next", f"it stays held: {cause}. Once the cause is dealt with, release it")
        story.command = story.condor("condor_release", job.id)
    elif job.status == IDLE and 0 < largest_mb < job.request_mb:
        story.add(
            "Next",
            f"it stays idle: it requests {size(job.request_mb)}, and the largest slot in sight that it could "
            f"otherwise match has {size(largest_mb)}. If it can do with that, lower the request",
        )
        story.command = story.condor("condor_qedit", job.id, "RequestMemory", largest_mb)
    elif job.status == IDLE:
        story.add(
            "Next", "it waits for a match" + (f"; slots of up to {size(largest_mb)} suit it" if largest_mb else "")
        )
        story.command = story.condor("condor_q", job.id, "-better-analyze")
    elif job.status in (COMPLETED, REMOVED):
        story.add("Next", "nothing" + (f"; it took {count(job.record.retry, 'raise')}" if job.record.retry else ""))
        story.command = story.autorelease("report") if job.record.to_mb else None
    else:
        story.add("Next", "nothing, unless it is held for memory")


def as_text(story: Explanation) -> str:
    out, last = [], ""
    for label, text in story.lines:
        head = f"{'' if label == last != 'Note' else label:11}"
        out.append(textwrap.fill(text, 110, initial_indent=head, subsequent_indent=" " * 11, break_on_hyphens=False))
        last = label
    return "\n".join([*out, *([f"{'Type':11}{story.command}"] if story.command else [])])


def as_json(story: Explanation) -> str:
    job = story.job
    told: dict[str, list[str]] = {}
    for label, text in story.lines:
        told.setdefault(label.lower().replace(" ", "_"), []).append(text)
    no_decision = dict.fromkeys(["action", "reason", "rule", "killed_at_mb", "new_request_mb", "why"])
    known = {"job": job.id, "owner": job.owner, "request_mb": job.request_mb or None, **no_decision}
    decided = render.fields(story.decision) if story.decision else {}
    rest = {"status": STATES.get(job.status, "running"), "retries": job.record.retry}
    return json.dumps({**known, **decided, **rest, "explanation": told, "command": story.command}, indent=2)
