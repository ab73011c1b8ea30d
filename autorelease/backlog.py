"""Keeps a pass cheap when very many jobs are held: which of them to read, and which only to count.

Holds that are too old, and jobs that were given up on a while ago, are "dormant". They can outnumber the fresh holds a
thousand times, and a pass would decide about them what the last one did.
"""

import sys
from collections import Counter
from typing import NamedTuple

from autorelease.condor import classads
from autorelease.condor.constraints import all_of, any_of, has_a_record, held_before, was_given_up
from autorelease.condor.queue import Queue
from autorelease.core.decision import NEEDS_A_PERSON, Outcome, Reason
from autorelease.core.holds import OUT_OF_RESOURCES, STARTD
from autorelease.core.notices import PAUSE_AFTER
from autorelease.core.policy import Policy
from autorelease.core.resource import MEMORY, Resource
from autorelease.core.turns import in_turns
from autorelease.units import divide_up

NAMES = ["ClusterId", "ProcId", "EnteredCurrentStatus", "Owner"]
AS_TEXT = f'join("\\n", {", ".join(f"unparse({name})" for name in NAMES)})'  # which evaluates none, so needs no sandbox
IDS_TO_A_PAGE = 12  # times as many as whole jobs

Line = list[tuple[int, int]]  # of clusters and procs


class Dormant(NamedTuple):
    """Constraints."""

    too_old: str
    given_up: str  # and not too old
    either: str


def dormant_jobs(policy: Policy, now: int, as_the_site: bool) -> Dormant:
    oldest_s = max(rule.max_hold_age_s for rule in (*policy.rules, policy.default))
    too_old = held_before(now - oldest_s)
    settled = any_of(*(is_settled(resource, policy, now, as_the_site) for resource in policy.resources))
    return Dormant(too_old, given_up=all_of(f"!({too_old})", settled), either=any_of(too_old, settled))


def is_settled(resource: Resource, policy: Policy, now: int, as_the_site: bool) -> str:
    """Given up on, with no notice to send, and none so recent that it holds back the owner's next."""
    record, longest_pause = resource.record, max(PAUSE_AFTER.values())
    notice = f"{record}.{'SiteNotice' if as_the_site else 'OwnNotice'}"
    tests = all_of(
        was_given_up(resource),
        f"{record}.GaveUpFor isnt undefined && {record}.Time < {now - longest_pause}",
        f'substr({notice}, 0, 4) =?= "sent"' if policy.notify else "",
    )
    return all_of(has_a_record(resource), f"[tests = {tests}].tests =?= true")  # a nested ad costs nothing until read


def count_too_old(queue: Queue, policy: Policy, too_old: str) -> Counter[Outcome]:
    """By their codes alone. One that only its words show to be for memory counts as held for another reason."""
    counted = Counter[Outcome]()
    for resource in policy.resources:
        for cause, jobs in by_cause(queue, resource, too_old).items():
            counted[Outcome(resource, Reason.MAX_HOLD_AGE, cause)] = jobs
        subcodes = f"{{{resource.subcode}, 0}}" if resource == MEMORY else f"{{{resource.subcode}}}"
        by_its_codes = (
            f"HoldReasonCode == {OUT_OF_RESOURCES} && member(HoldReasonSubCode, {subcodes})"
            f" || HoldReasonCode == {STARTD} && HoldReasonSubCode == {resource.subcode}"
        )
        others = all_of(too_old, f"!({was_given_up(resource)})", by_its_codes)
        counted[Outcome(resource, Reason.MAX_HOLD_AGE)] = queue.count(others).total()
    return counted


def count_given_up(queue: Queue, policy: Policy, given_up: str) -> Counter[Outcome]:
    counted = Counter[Outcome]()
    for resource in policy.resources:
        for cause, jobs in by_cause(queue, resource, given_up).items():
            if cause:
                counted[Outcome(resource, Reason(cause), cause)] = jobs
    return counted


def by_cause(queue: Queue, resource: Resource, which: str) -> dict[str, int]:
    """Count the jobs that were given up on, by the reason in their records. Each count scans the queue."""
    which = all_of(was_given_up(resource), which)
    left, counts = queue.count(which).total(), {}
    for cause in sorted(NEEDS_A_PERSON, key=lambda reason: not reason.startswith("max_")):  # the commonest first
        if left > 0:
            counts[cause.value] = queue.count(all_of(f'{resource.record}.GaveUpFor =?= "{cause}"', which)).total()
            left -= counts[cause.value]
    return {**counts, "": max(0, left)}  # release 0.2.0 did not note the reason


def in_line(queue: Queue, held: str, at_most: int) -> Line:
    """The ids of these jobs: every owner's longest-held, then every owner's second, and so on."""
    places = []
    for page in queue.pages(held, NAMES, divide_up(at_most, IDS_TO_A_PAGE)):
        while page:
            cluster, proc, since, owner = classads.raw_string(page.pop(), AS_TEXT).split("\n", 3)
            places.append((int(since) if since.isdigit() else 0, int(cluster), int(proc), sys.intern(owner)))
    return [place[1:3] for place in in_turns(sorted(places), lambda place: place[3])]
