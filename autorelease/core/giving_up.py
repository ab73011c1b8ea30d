"""Notes that a job needs a person, and works out what that person could safely request."""

from autorelease.core.caps import within_caps
from autorelease.core.decision import Cap, Change, Decision, Reason
from autorelease.core.job import Job, Notice, NoticeState, Record
from autorelease.core.policy import Rule
from autorelease.core.probe import Probe, Site
from autorelease.units import duration


def has_waited_enough(job: Job, rule: Rule, now: float) -> bool:
    """Whether it has had no slot for slot_patience. Release 0.2.0 gave up without noting a time."""
    if job.was_given_up and not job.record.no_slot_since:
        return True
    return max(0, now - (job.no_slot_since or now)) >= rule.slot_patience_s


def record_giving_up(decision: Decision, now: float) -> Decision:
    """If the job needs a person, have its record say so. If only slots stop it, first note the time, and wait."""
    if not decision.needs_a_person:
        return decision
    job, cap, note = decision.job, decision.sizing.cap, decision.job.record
    if cap and cap.reason == Reason.LARGEST_SLOT:
        note = note._replace(slot_mb=cap.mb)
    if not decision.was_announced:
        decision, note = give_up_or_wait(decision, note, now)
    return decision._replace(change=Change(note)) if note != job.record else decision


def give_up_or_wait(decision: Decision, note: Record, now: float) -> tuple[Decision, Record]:
    job, due = decision.job, Notice(NoticeState.DUE)
    if decision.reason == Reason.LARGEST_SLOT:
        note = note._replace(no_slot_since=job.no_slot_since or max(int(now), job.since))
        if not has_waited_enough(job, decision.rule, now):
            why = f"{decision.why}; machines get {duration(decision.rule.slot_patience_s)} to appear"
            return decision._replace(is_patient=True, why=why), note.not_given_up()
    return decision, note._replace(gave_up=job.num_holds, gave_up_for=decision.reason, site_notice=due, own_notice=due)


def size_by_hand(decision: Decision, probe: Probe, site: Site) -> int:
    """What a person who overrules the policy could request: enough to help, able to run, and safe. Else 0."""
    if not decision.kill or not decision.sizing.wanted_mb or decision.reason == Reason.UNREADABLE:
        return 0
    unlimited = Cap(decision.sizing.wanted_mb, "", Reason.MAX_MEMORY)
    sizing = within_caps(decision, probe, site, unlimited)
    mb = sizing.cap.mb if sizing and sizing.cap else unlimited.mb
    if mb < decision.sizing.least_mb:
        return 0
    return 0 if probe.periodic_effect(decision.job.record._replace(to_mb=mb), decision.kill.base_mb) else mb
