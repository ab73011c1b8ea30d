"""Owners take turns, so that no one's jobs can keep another's waiting."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from autorelease.core.decision import Decision, Reason

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The groups are in the order of their first items."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def in_turns(lines: Iterable[list[T]]) -> list[T]:
    """The first of every line, then the second of every line, and so on."""
    places = [(place, item) for line in lines for place, item in enumerate(line)]
    places.sort(key=lambda pair: pair[0])
    return [item for _, item in places]


def longest_waiting_first(decisions: Iterable[Decision]) -> list[Decision]:
    return sorted(decisions, key=lambda decision: (decision.job.since, decision.job.cluster, decision.job.proc))


def within_max_releases(decisions: list[Decision], limit: int) -> list[Decision]:
    """Allow `limit` new requests: every owner's longest-held job, then every owner's second, and so on."""
    changing = [decision for decision in decisions if decision.new_mb]
    if len(changing) <= limit:
        return decisions
    by_owner = grouped(longest_waiting_first(changing), lambda decision: decision.job.owner)
    too_late = {id(decision) for decision in in_turns(by_owner.values())[limit:]}
    why = f"over max_releases, {limit:,} in one pass"
    return [
        decision.instead(Reason.MAX_RELEASES, why) if id(decision) in too_late else decision for decision in decisions
    ]
