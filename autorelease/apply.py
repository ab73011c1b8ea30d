"""The writing half of a pass: record, raise, release, in batches. All writes to the queue start here.

Each write is guarded, inside the schedd, by a table of the batch's jobs and the state in which each was
read. A job that has changed since drops out, and the rest go on. So a stale or racing copy can write
nothing, and a copy that dies leaves a record from which the next pass carries on.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from autorelease import ads
from autorelease.errors import Refused
from autorelease.jobads import STAMP, raised_stamp, record_text, stamped_request
from autorelease.plan import Decision
from autorelease.pool import Schedd
from autorelease.reasons import Reason
from autorelease.selection import all_of

K = TypeVar("K", bound=Hashable)
BATCH = 3200  # the schedd serves nobody else during a write


def apply(schedd: Schedd, decisions: Iterable[Decision]) -> Iterator[list[Decision]]:
    """Yield each batch once it is done, as it turned out: a job may have changed, or been refused."""
    pass_id = secrets.token_hex(4)
    writes = (decision for decision in decisions if decision.record)
    for alike in group(writes, lambda one: (one.new_mb, release_reason(one))).values():
        for start in range(0, len(alike), BATCH):
            yield apply_batch(schedd, alike[start : start + BATCH], pass_id)


def apply_batch(schedd: Schedd, batch: list[Decision], pass_id: str) -> list[Decision]:
    try:
        return write(schedd, batch, pass_id)
    except Refused as refusal:
        by_owner = group(batch, lambda one: one.job.owner)
        if len(by_owner) == 1:
            return [one.instead(Reason.REFUSED, str(refusal)) for one in batch]
        # One refused job fails the whole edit, and must not stop other people's.
        return [one for part in by_owner.values() for one in apply_batch(schedd, part, pass_id)]


def write(schedd: Schedd, batch: list[Decision], pass_id: str) -> list[Decision]:
    new_mb, reason = batch[0].new_mb, release_reason(batch[0])
    done = 0
    for record, alike in group(batch, lambda one: one.record).items():
        assert record
        done += schedd.edit(guard(alike), "Autorelease", record_text(record, pass_id))
    # The later steps need this pass's own record: that proves it arrived, and settles who does the work.
    ours = f'Autorelease.Pass =?= "{pass_id}"'
    outcome, refused = ours, set()
    if new_mb:
        done = schedd.edit(all_of(f"Autorelease.To =?= {new_mb}", ours, guard(batch)), "RequestMemory", str(new_mb))
        outcome = all_of(f"RequestMemory =?= {new_mb}", ours)
    if reason:
        raised = all_of(outcome, guard(batch, new_mb))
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


def guard(batch: list[Decision], new_mb: int | None = None) -> str:
    """True of these jobs alone, while each is as it was read, or differs only by its new request.

    The schedd tries it on every job in the queue. The ranges spare most of them the rest, and the table is one
    hash lookup however large the batch. It is never true of a cluster ad, whose factory a release would resume.
    """
    jobs = [decision.job for decision in batch]
    stamps = [raised_stamp(job, new_mb) if new_mb else job.stamp for job in jobs]
    clusters, requests = {job.cluster for job in jobs}, set(map(stamped_request, set(stamps)))
    # A request that is no size is stamped as anything under 1, perhaps the least integer that there is.
    below = f"RequestMemory < {min(requests) - 1}" if min(requests) > 0 else "false"
    outside = (
        f"RequestMemory > {max(1, *requests)} || {below} || ClusterId < {min(clusters)} || ClusterId > {max(clusters)}"
    )
    table = ";".join(f'j{job.cluster}_{job.proc}="{stamp}"' for job, stamp in zip(jobs, stamps, strict=True))
    return f'({outside}) =!= true && ([{table}][strcat("j", ClusterId, "_", ProcId)] == {STAMP}) =?= true'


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
