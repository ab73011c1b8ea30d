"""Owners take turns, so that no one's jobs can keep another's waiting."""

import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Sort items into groups, which are in the order of their first items."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def in_turns(
    items: Iterable[T], owner_of: Callable[[T], Hashable], clock: Callable[[], float] | None = None
) -> Iterator[T]:
    """Yield every owner's first item, then every owner's second, and so on.

    With a clock, turns are by time: the next item is of the owner on whose items the caller has spent the least.
    """
    clock = clock or itertools.count().__next__
    queues = [(0.0, place, deque(theirs)) for place, theirs in enumerate(grouped(items, owner_of).values())]
    while queues:
        spent, place, queue = heapq.heappop(queues)
        began = clock()
        yield queue.popleft()
        if queue:
            heapq.heappush(queues, (spent + clock() - began, place, queue))
