"""Sorts a plan into as few writes as it can, and puts them in a fair order.

Each write scans the whole queue, and the schedd serves nobody else meanwhile. So jobs that get the same record share a
write, as a "lot". Lots that share a release are a "batch", and those in it that get the same request share that write.
"""

from collections.abc import Hashable, Iterable, Iterator

from autorelease.core.decision import Change, Decision
from autorelease.core.plan import longest_waiting_first
from autorelease.core.turns import grouped, in_turns

BATCH = 10_000  # jobs
ROUND = 60  # lots that are sorted into batches together
# In a round with no more than this, each size has a release of its own, which names the size in the job's log.
FEW_SIZES, FEW_JOBS = 10, 2000

Lot = list[Decision]
Batch = list[Lot]


def batches(decisions: Iterable[Decision]) -> Iterator[Batch]:
    """New requests come before mere notes. Owners take turns by the write, since that is what takes the time."""
    changing = longest_waiting_first(decision for decision in decisions if decision.change)
    requests = [decision for decision in changing if decision.new_mb]
    notes = [decision for decision in changing if not decision.new_mb]
    for lots in (lots_in_turn(requests), lots_in_turn(notes)):
        for start in range(0, len(lots), ROUND):
            for alike in sharing_a_release(lots[start : start + ROUND]):
                yield from no_larger_than_a_batch(alike)


def sharing_a_release(lots: list[Lot]) -> Iterable[list[Lot]]:
    by_size = grouped(lots, lambda lot: after_the_record(lot[0]))
    if len(by_size) <= FEW_SIZES and sum(map(len, lots)) <= FEW_JOBS:
        return by_size.values()
    return grouped(lots, lambda lot: (lot[0].job.resource, change_of(lot[0]).release_as)).values()


def lots_in_turn(decisions: list[Decision]) -> list[Lot]:
    """The lots that hold every owner's first jobs, then those that hold every owner's next, and so on."""
    lots = [
        same[start : start + BATCH]
        for alike in grouped(decisions, after_the_record).values()
        for same in grouped(alike, changes_of).values()
        for start in range(0, len(same), BATCH)
    ]
    claims = [(owner, lot) for lot in lots for owner in dict.fromkeys(decision.job.owner for decision in lot)]
    each_once = {id(lot): lot for _, lot in in_turns(claims, lambda claim: claim[0])}
    return list(each_once.values())


def after_the_record(decision: Decision) -> Hashable:
    """The request and the release."""
    change = change_of(decision)
    return decision.job.resource, change.request_mb, change.release_as


def no_larger_than_a_batch(lots: list[Lot]) -> Iterator[Batch]:
    batch: Batch = []
    for lot in lots:
        if sum(map(len, batch)) + len(lot) > BATCH:
            yield batch
            batch = []
        batch.append(lot)
    yield batch


def change_of(decision: Decision) -> Change:
    assert decision.change
    return decision.change


def changes_of(decision: Decision) -> tuple[Change | None, Change | None]:
    return decision.change, decision.other_resource.change if decision.other_resource else None
