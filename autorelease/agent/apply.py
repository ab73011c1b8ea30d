"""The writing half of a pass: record, raise, release, in batches. All writes to the queue start here.

Each write is guarded, inside the schedd, by the state in which each job was read. A job that has changed
since drops out, and the rest go on. So a stale or racing copy can write nothing, and a copy that dies
leaves a record from which the next pass carries on.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from autorelease.condor import classads as ads
from autorelease.condor.constraints import all_of, one_of
from autorelease.condor.jobs import STAMP, raised_stamp, record_text, stamped_request
from autorelease.condor.schedd import Schedd
from autorelease.core.decision import Reason
from autorelease.core.plan import Decision
from autorelease.errors import Refused

K = TypeVar("K", bound=Hashable)
BATCH = 6500  # each write scans the whole queue, and the schedd serves nobody else meanwhile


def apply(schedd: Schedd, decisions: Iterable[Decision]) -> Iterator[list[Decision]]:
    """Yield each batch once it is done, as it turned out: a job may have changed, or been refused."""
    writes = (decision for decision in decisions if decision.record)
    for alike in group(writes, lambda one: (one.new_mb, release_reason(one))).values():
        for start in range(0, len(alike), BATCH):
            yield apply_batch(schedd, alike[start : start + BATCH])


def apply_batch(schedd: Schedd, batch: list[Decision]) -> list[Decision]:
    try:
        return write(schedd, batch)
    except Refused as refusal:
        by_owner = group(batch, lambda one: one.job.owner)
        if len(by_owner) == 1:
            return [one.instead(Reason.REFUSED, str(refusal)) for one in batch]
        # One refused job fails the whole edit, and must not stop other people's.
        return [one for part in by_owner.values() for one in apply_batch(schedd, part)]


def write(schedd: Schedd, batch: list[Decision]) -> list[Decision]:
    new_mb, reason, token = batch[0].new_mb, release_reason(batch[0]), secrets.token_hex(4)
    done = 0
    for record, alike in group(batch, lambda one: one.record).items():
        assert record
        done += schedd.edit(guard(*as_read(alike)), "Autorelease", record_text(record, token))
    # The later steps need this batch's own record: that proves it arrived, and settles who does the work.
    ours = f'.Autorelease.Pass =?= "{token}"'
    outcome, refused = ours, set()
    if new_mb:
        done = schedd.edit(guard(ours, *as_read(batch)), "RequestMemory", str(new_mb))
        outcome = all_of(f"RequestMemory =?= {new_mb}", ours)
    if new_mb and reason:
        raised = guard(f"RequestMemory =?= {new_mb}", ours, *same_hold(batch, new_mb))
        done = schedd.release(raised, reason)
        outcome = all_of(ours, f'substr(ReleaseReason ?: LastReleaseReason, 0, {len(reason)}) =?= "{reason}"')
        if done < len(batch):
            refused = ids(schedd, raised)
    if done == len(batch):
        return batch
    finished = ids(schedd, outcome)
    return [
        one.instead(Reason.REFUSED, "the schedd refused to release it")
        if one.job.id in refused
        else one
        if one.job.id in finished
        else one.instead(Reason.CHANGED, "it changed while this pass was under way")
        for one in batch
    ]


def guard(first: str, *rest: str) -> str:
    """All of them. At every job in the queue the schedd walks the whole expression, but not into a record.

    In there the job's attributes need a dot before them, or a query finds them undefined.
    """
    return f"{first} && [rest = {all_of(*rest)}].rest"


def as_read(batch: list[Decision]) -> Iterator[str]:
    """True of these jobs alone, while each is as it was read.

    The ranges spare most of the queue the table, which is one hash lookup however large the batch.
    """
    jobs = [decision.job for decision in batch]
    yield around(".RequestMemory", set(map(stamped_request, {job.stamp for job in jobs})))
    yield around(".JobStatus", {job.status for job in jobs})
    yield around(".ClusterId", {job.cluster for job in jobs})
    table = ";".join(f'j{job.cluster}_{job.proc}="{job.stamp}"' for job in jobs)
    yield f'([{table}][strcat("j", .ClusterId, "_", .ProcId)] == {STAMP}) =?= true'


def around(name: str, values: set[int]) -> str:
    """False only of a number well outside these. A request that is no size is stamped as anything under 1."""
    below = f" || {name} < {min(values) - 1}" if min(values) > 0 else ""
    return f"({name} > {max(1, *values)}{below}) =!= true"


def same_hold(batch: list[Decision], new_mb: int) -> Iterator[str]:
    """Of jobs with this batch's record, true of those that are raised and still in the hold that it names.

    It has no table: for a release, the schedd compares the constraint's whole text anew at every job in the queue.
    """
    yield one_of(STAMP, sorted({f'"{raised_stamp(decision.job, new_mb)}"' for decision in batch}))
    yield "ifThenElse(isInteger(.NumHolds), .NumHolds, 0) =?= .Autorelease.Hold"
    yield ".ProcId isnt undefined"  # not a cluster ad, whose factory a release would resume


def release_reason(decision: Decision) -> str | None:
    """What the owner reads in the job's log. None if the job is not to be released."""
    if not (decision.kill and decision.record and decision.new_mb):
        return None
    retries = f"retry {decision.record.retry} of {decision.rule.max_retries}"
    return f"autorelease: RequestMemory is now {decision.new_mb} MB, {retries}"


def ids(schedd: Schedd, constraint: str) -> set[str]:
    found = schedd.query(constraint, ["ClusterId", "ProcId"])
    return {ads.string(ad, 'strcat(ClusterId, ".", ProcId)') for ad in found}


def group(decisions: Iterable[Decision], key: Callable[[Decision], K]) -> dict[K, list[Decision]]:
    groups = defaultdict(list)
    for decision in decisions:
        groups[key(decision)].append(decision)
    return groups
