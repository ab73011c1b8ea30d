"""What to do about each held job, and why. Pure: no clock, no I/O, no HTCondor."""

import sys
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from autorelease.core.decision import ACTIONS, Reason
from autorelease.core.holds import Kill, find_kill
from autorelease.core.job import HELD, VANILLA, Job, Probe, Record, Site
from autorelease.core.policy import Policy, Rule
from autorelease.core.sizing import next_request
from autorelease.units import duration, round_down, size

Verdict = tuple[Reason, str]

CAP_NAMES = {
    Reason.MAX_MEMORY: "max_memory",
    Reason.OWNER_CAP: "its owner's AutoreleaseMaxMemory",
    Reason.LARGEST_SLOT: "the largest slot it matches",
}
SITE_UNKNOWN = Reason.SITE_UNKNOWN, "the schedd's settings could not be read"
SLOTS_UNKNOWN = Reason.SLOTS_UNKNOWN, "the collector did not answer"


class Cap(NamedTuple):
    mb: int
    reason: Reason
    slot_mb: int = 0  # the largest slot, if slots had a say


class Decision(NamedTuple):
    job: Job
    rule: Rule
    kill: Kill | None  # None for an idle sibling
    reason: Reason
    why: str
    cap: Cap | None = None
    record: Record | None = None  # to be written; None if the job is not to be touched

    @property
    def action(self) -> str:
        return ACTIONS[self.reason]

    @property
    def new_mb(self) -> int | None:
        return self.record.to_mb if self.record and self.action == "raise" else None

    def instead(self, reason: Reason, why: str) -> "Decision":
        return self._replace(reason=reason, why=why, record=None)


def plan(jobs: Iterable[tuple[Job, Probe]], policy: Policy, site: Site, now: float) -> list[Decision]:
    """A decision for each job that is held for memory."""
    decisions = (decide(job, probe, policy, site, now) for job, probe in jobs)
    return take_turns([decision for decision in decisions if decision], policy.max_releases)


def decide(job: Job, probe: Probe, policy: Policy, site: Site, now: float) -> Decision | None:
    kill = find_kill(job, policy.memory_holds) if job.status == HELD else None
    if kill is None:
        return None
    rule = rule_for(probe, policy)
    decision = partial(Decision, job, rule, kill)
    retry = job.kills
    if verdict := spared(job, rule) or past_help(job, probe, kill, rule, site, now):
        return decision(*verdict)
    if retry > rule.max_retries:
        return decision(Reason.MAX_RETRIES, f"no retries left; max_retries is {rule.max_retries}")

    cap = policy_cap(job, rule)
    if why := no_room(job, kill, cap):
        return decision(cap.reason, why, cap)
    if not site.known:
        return decision(*SITE_UNKNOWN)
    had_mb = min(filter(None, [kill.limit_mb, job.provisioned_mb]), default=kill.base_mb)
    if (within_slots := slot_cap(job, probe, rule, had_mb)) is None:
        return decision(*SLOTS_UNKNOWN)
    cap = within_slots
    if why := no_room(job, kill, cap):
        # Remembered, so that the job still waits while that machine is away.
        note = job.record._replace(slot_mb=cap.mb)
        return decision(cap.reason, why, cap, note if note != job.record else None)

    new_mb = job.request_mb if job.raised else max(job.request_mb, next_request(kill.base_mb, rule, cap.mb))
    record = raise_to(job, new_mb, cap, kill)
    if verdict := backlash(probe, record):
        return decision(*verdict, cap)
    why = f"retry {retry} of {rule.max_retries}"
    if new_mb == job.request_mb:
        return decision(Reason.ALREADY_RAISED, f"{why}; already raised, so only released", cap, record)
    if new_mb == cap.mb:
        why += f"; {CAP_NAMES[cap.reason]}"
    return decision(Reason.RETRY, sys.intern(why), cap, record)


def rule_for(probe: Probe, policy: Policy) -> Rule:
    return next((rule for rule in policy.rules if probe.matches(rule.match)), policy.default)


def spared(job: Job, rule: Rule) -> Verdict | None:
    """Jobs that are not ours to change, held or idle."""
    if job.opted_out:
        return Reason.OPTED_OUT, "its owner opted out with WantAutorelease"
    if job.universe != VANILLA:
        return Reason.NOT_VANILLA, "not in the vanilla universe"
    if job.manager:
        return Reason.OTHER_MANAGER, f"managed by {job.manager}"
    if not rule.enabled:
        return (Reason.RULE_DISABLED, f"rule {rule.name} is disabled" if rule.name else "no enabled rule matches")
    if job.owner_cap_mb == 0:
        return Reason.OWNER_CAP, "its owner's AutoreleaseMaxMemory is not a size"
    return None


def past_help(job: Job, probe: Probe, kill: Kill, rule: Rule, site: Site, now: float) -> Verdict | None:
    """Held jobs for which a raise is unwanted, needless or useless."""
    if job.since and now - job.since > rule.max_hold_age_s:
        return Reason.MAX_HOLD_AGE, f"held for more than {duration(rule.max_hold_age_s)}"
    if site.max_releases is not None and job.num_holds > site.max_releases:
        return Reason.SYSTEM_MAX_RELEASES, f"past the site's SYSTEM_MAX_RELEASES of {site.max_releases}"
    if not kill.base_mb:
        return Reason.SIZE_UNKNOWN, "nothing in its ad says how much memory it had"
    # The schedd stops periodic releases one hold sooner than it stops a person's.
    if job.num_holds != site.max_releases and (recipe_mb := probe.recipe_mb()) > kill.base_mb:
        return Reason.OWN_RECIPE, f"a periodic release will retry it with {size(recipe_mb)}"
    last = job.record
    had_less = not job.answered and 0 < kill.limit_mb < last.to_mb <= job.request_mb
    had_as_much = job.raised and job.request_mb <= kill.limit_mb  # a copied or forged record
    if had_as_much or (had_less and 0 < round_down(kill.limit_mb) <= last.from_mb):
        return Reason.LIMIT_NOT_LIFTED, f"asking for {size(last.to_mb)} did not lift its limit"
    return None


def policy_cap(job: Job, rule: Rule) -> Cap:
    if job.owner_cap_mb is not None and job.owner_cap_mb < rule.max_memory_mb:
        return Cap(job.owner_cap_mb, Reason.OWNER_CAP)
    return Cap(rule.max_memory_mb, Reason.MAX_MEMORY)


def slot_cap(job: Job, probe: Probe, rule: Rule, had_mb: int) -> Cap | None:
    """The policy's cap, lowered to the largest slot. None if the slots cannot be read."""
    cap = policy_cap(job, rule)
    if not rule.check_slots:
        return cap
    if (visible_mb := probe.largest_slot_mb()) is None:
        return None
    # If no visible slot could have given the job what it had, it ran somewhere that we cannot see.
    slot_mb = visible_mb if visible_mb >= had_mb else job.record.slot_mb
    if 0 < slot_mb < cap.mb:
        return Cap(slot_mb, Reason.LARGEST_SLOT, slot_mb)
    return Cap(cap.mb, cap.reason, slot_mb)


def no_room(job: Job, kill: Kill, cap: Cap) -> str | None:
    name = CAP_NAMES[cap.reason]
    if cap.mb == kill.base_mb:
        return f"already at {name}"
    if cap.mb < max(kill.limit_mb, job.request_mb):
        return f"already above {name}, {size(cap.mb)}"
    if cap.mb < kill.usage_mb:
        return f"it used more than {name}, {size(cap.mb)}"
    return None


def raise_to(job: Job, new_mb: int, cap: Cap, kill: Kill | None) -> Record:
    """With no kill it is a sibling's raise, which answers no hold and costs no retry."""
    last = job.record
    had_mb = round_down(kill.limit_mb if kill else job.request_mb)
    hold, retry, from_mb = (job.num_holds, job.kills, had_mb) if kill else (last.hold, last.retry, last.from_mb)
    slot_mb = (cap.slot_mb or last.slot_mb) if last.slot_mb or new_mb == cap.slot_mb else 0
    return Record(hold, retry, last.first_mb or had_mb, from_mb, new_mb, slot_mb)


def backlash(probe: Probe, record: Record) -> Verdict | None:
    match probe.backlash(record):
        case "removed":
            return Reason.WOULD_BE_REMOVED, f"a periodic expression would remove it at {size(record.to_mb)}"
        case "held":
            return Reason.WOULD_BE_HELD, f"a periodic expression would hold it again at {size(record.to_mb)}"
    return None


def take_turns(decisions: list[Decision], limit: int) -> list[Decision]:
    """Allow `limit` raises: every owner's longest-held job, then every owner's second, and so on."""
    decisions.sort(key=lambda decision: (decision.job.cluster, decision.job.proc))
    turns: Counter[str] = Counter()
    line = []
    for index, decision in sorted(enumerate(decisions), key=lambda pair: pair[1].job.since):
        if decision.action == "raise":
            turns[decision.job.owner] += 1
            line.append((turns[decision.job.owner], index))
    why = f"over max_releases, {limit:,} in one pass"
    for _, index in sorted(line, key=lambda turn: turn[0])[limit:]:
        decisions[index] = decisions[index].instead(Reason.MAX_RELEASES, why)
    return decisions
