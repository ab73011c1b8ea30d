"""The writing half of a pass. Every write to a job is made here, under a guard from guards.py.

A raise is three writes: the record, the request and the release. For an idle job, the record is written again
in place of the release. A job that has changed since it was read drops out, and the rest go on.

Of racing copies only one gets past the record, and a copy that dies leaves a record from which the
next pass carries on.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator

from autorelease.agent import guards
from autorelease.agent.batches import Batch, Lot, batches, change_of, changes_of
from autorelease.condor import jobs
from autorelease.condor.constraints import all_of
from autorelease.condor.live import writes
from autorelease.condor.live.schedd import Schedd
from autorelease.condor.record import record_text
from autorelease.core.decision import Decision, Reason
from autorelease.core.job import Job
from autorelease.core.turns import grouped
from autorelease.errors import Refused

HAS_CHANGED = "it changed while this pass was under way"


def apply(schedd: Schedd, decisions: Iterable[Decision], has_time: Callable[[], bool]) -> Iterator[list[Decision]]:
    """Yield each batch as it turned out: a job may have changed or been refused, or time may have run out."""
    for batch in batches(decisions):
        yield apply_batch(schedd, batch, has_time)


def apply_batch(schedd: Schedd, batch: Batch, has_time: Callable[[], bool]) -> list[Decision]:
    token = secrets.token_hex(4)  # marks the records that this very batch has written
    by_request = grouped(batch, lambda lot: change_of(lot[0]).request_mb).values()
    written = flat(write_what_is_allowed(schedd, lots, token, has_time) for lots in by_request)
    to_release = [decision for decision in written if decision.change and decision.change.release_as]
    if not to_release:
        return written
    return release(schedd, to_release, token) + [decision for decision in written if not decision.change]


def write_what_is_allowed(schedd: Schedd, lots: list[Lot], token: str, has_time: Callable[[], bool]) -> list[Decision]:
    """One refused job fails a whole edit, and must not stop other people's. So a refusal splits the lots by owner.

    A note is only left for the next pass. It may be for a job whose attributes change at every reading, and a guard
    that such a job fails by chance cannot be told from a refusal.
    """
    try:
        return write(schedd, lots, token, has_time)
    except Refused as refusal:
        by_owner = grouped(flat(lots), lambda decision: decision.job.owner).values()
        if len(by_owner) == 1:
            return [decision.unwritten(Reason.REFUSED, str(refusal)) for decision in flat(lots)]
        parts = (list(grouped(theirs, changes_of).values()) for theirs in by_owner)
        return flat(write_what_is_allowed(schedd, part, token, has_time) for part in parts)


def write(schedd: Schedd, lots: list[Lot], token: str, has_time: Callable[[], bool]) -> list[Decision]:
    """The record of each lot while there is time, and then the one request that they share."""
    begun, dropped, recorded = list[Decision](), list[Decision](), 0
    for lot in lots:
        if not has_time():
            dropped += [decision.unwritten(Reason.OUT_OF_TIME, "the pass ran short of time") for decision in lot]
            continue
        ready, failed = with_the_other_raised(schedd, lot, token) if lot[0].other_resource else (lot, [])
        recorded += write_record(schedd, ready, token) if ready else 0
        begun, dropped = begun + ready, dropped + failed
    return write_request(schedd, begun, recorded, token) + dropped if begun else dropped


def with_the_other_raised(schedd: Schedd, lot: Lot, token: str) -> tuple[Lot, list[Decision]]:
    """For jobs that outgrew both memory and disk. Returns those whose other raise was written, and the rest."""
    others = write(schedd, [[one.other_resource for one in lot if one.other_resource]], token, lambda: True)
    done = {other.job.id for other in others if other.new_mb}
    failed = [one.instead(Reason.CHANGED, HAS_CHANGED) for one in lot if one.job.id not in done]
    return [decision for decision in lot if decision.job.id in done], failed


def write_request(schedd: Schedd, begun: list[Decision], recorded: int, token: str) -> list[Decision]:
    """For jobs whose records have been written."""
    resource = begun[0].job.resource
    change, ours = change_of(begun[0]), guards.recorded_by(resource, token)
    if change.request_mb is None:
        noted = outcomes(schedd, begun, recorded, done=ours)
        return [one._replace(job=one.job._replace(record_token=token)) if one.change else one for one in noted]

    new_value = str(change.request_mb * resource.per_mb)
    edited = writes.edit(schedd, guards.ready_for_request(jobs_of(begun), token), resource.request, new_value)
    if change.release_as:
        return begun  # the release will show which of them took it
    done = all_of(ours, guards.requesting(resource, change.request_mb))
    actual = outcomes(schedd, begun, edited, done)
    confirm(schedd, [decision for decision in actual if decision.new_mb], done, token)
    return actual


def release(schedd: Schedd, raised: list[Decision], token: str) -> list[Decision]:
    resource, sizes = raised[0].job.resource, {decision.new_mb or 0 for decision in raised}
    news = f"is now {min(sizes)} MB" if len(sizes) == 1 else "has been raised"
    reason = f"autorelease: {resource.request} {news}, {change_of(raised[0]).release_as}"
    ready = guards.ready_for_release(jobs_of(raised), sizes, token)
    released = writes.release(schedd, ready, reason)
    by_us = f'substr(ReleaseReason ?: LastReleaseReason, 0, {len(reason)}) =?= "{reason}"'
    return outcomes(schedd, raised, released, all_of(guards.recorded_by(resource, token), by_us), refused=ready)


def write_record(schedd: Schedd, lot: Lot, token: str) -> int:
    """A new request is recorded first, so that no pass repeats it, or takes it for a person's edit."""
    change, read = change_of(lot[0]), jobs_of(lot)
    guard = guards.as_read(read) if change.request_mb else guards.with_the_record_as_read(read)
    text = record_text(change.intent or change.record, token, int(time.time()))
    return writes.edit(schedd, guard, lot[0].job.resource.record, text)


def confirm(schedd: Schedd, changed: list[Decision], done: str, token: str) -> None:
    """Replace the intent in idle jobs' records with the outcome. They may have started meanwhile."""
    idle = [decision for decision in changed if change_of(decision).intent]
    for record, lot in grouped(idle, lambda decision: change_of(decision).record).items():
        text = record_text(record, token, int(time.time()))
        writes.edit(schedd, guards.among(jobs_of(lot), done), lot[0].job.resource.record, text)


def outcomes(schedd: Schedd, planned: list[Decision], written: int, done: str, refused: str = "") -> list[Decision]:
    """If the last write did not reach them all, ask which are `done`, and which it should have reached."""
    if written == len(planned):
        return planned
    done_ids, refused_ids = ids(schedd, done), ids(schedd, refused) if refused else set()
    actual = []
    for decision in planned:
        if decision.job.id in refused_ids:
            actual.append(decision.instead(Reason.REFUSED, "the schedd refused to release it"))
        elif decision.job.id in done_ids:
            actual.append(decision)
        else:
            actual.append(decision.unwritten(Reason.CHANGED, HAS_CHANGED))
    return actual


def ids(schedd: Schedd, constraint: str) -> set[str]:
    return {jobs.identify(ad).id for ad in schedd.query(constraint, ["ClusterId", "ProcId"])}


def jobs_of(decisions: list[Decision]) -> list[Job]:
    return [decision.job for decision in decisions]


def flat(lots: Iterable[list[Decision]]) -> list[Decision]:
    return [decision for lot in lots for decision in lot]
