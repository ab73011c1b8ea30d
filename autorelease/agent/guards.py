"""The constraints that the schedd checks, atomically, at each write. A job that fails one is not written to.

"As read" means with the same status, count of holds, hold code and request. These are digits only, so no owner's text
reaches a constraint. Other changes during a pass, such as an opt-out, count from the next.
"""

from collections.abc import Callable, Iterator, Sequence

from autorelease.condor.constraints import all_of, one_of
from autorelease.condor.record import token_text
from autorelease.core.job import HELD, Job
from autorelease.core.resource import Resource


def as_read(jobs: Sequence[Job], *more: str) -> str:
    """For the record, which is the first write of any new request.

    So a stale copy writes nothing once another has set the request. Until then, racing copies may both write the
    record, and the last to do so goes on.
    """
    return cheap_unless(*more, *each_as_read(jobs))


def ready_for_request(jobs: Sequence[Job], token: str) -> str:
    """Still as read, with this batch's record. So one hold causes one raise, and a person's edit or hold survives."""
    return as_read(jobs, recorded_by(jobs[0].resource, token))


def with_the_record_as_read(jobs: Sequence[Job]) -> str:
    """For a note, which is a record alone. Of racing copies only one writes it, and so only one tells of it.

    It does not read the request, which for an unreadable job cannot be done.
    """
    tokens = sorted({f'"{job.record_token}"' for job in jobs})
    return cheap_unless(
        within_range(".JobStatus", {job.status for job in jobs}),
        within_range(".ClusterId", {job.cluster for job in jobs}),
        in_table(jobs, hold_of, f"strcat({hold_parts()})"),
        one_of(token_text(f".{jobs[0].resource.record}"), tokens),
    )


def among(jobs: Sequence[Job], guard: str) -> str:
    """Those of these jobs that meet a guard, whatever their status is by now."""
    return cheap_unless(guard, in_table(jobs, lambda _: "", '""'))


def recorded_by(resource: Resource, token: str) -> str:
    """That a job has this batch's record proves that it arrived, and settles which copy does the rest."""
    return f'.{resource.record}.Pass =?= "{token}"'


def requesting(resource: Resource, mb: int) -> str:
    return f".{resource.request} =?= {mb * resource.per_mb}"


def ready_for_release(jobs: Sequence[Job], new_sizes_mb: set[int], token: str) -> str:
    """With this batch's record and the request that it names, and still in the hold that was read.

    So no job runs again at the size that killed it, and no later hold is released. There is no table of ids: for a
    release, the schedd compares the constraint's whole text anew at every job.
    """
    resource = jobs[0].resource
    return cheap_unless(
        recorded_by(resource, token),
        f".{resource.request} =?= .{resource.record}.To * {resource.per_mb}",
        one_of(f".{resource.record}.To", sorted(new_sizes_mb)),
        one_of(f"strcat({hold_parts()})", sorted({f'"{hold_of(job)}"' for job in jobs})),
        f"{integer_or('.NumHolds', 0)} =?= .{resource.record}.Hold",
        ".ProcId isnt undefined",  # not a cluster ad, whose paused factory a release would resume
    )


def cheap_unless(first: str, *rest: str) -> str:
    """`first && rest...`, written so that a long `rest` is cheap for the jobs that fail `first`.

    The schedd visits every node of a constraint once for each job in the queue, but skips nested ads. So `rest` is
    wrapped in one: first && [rest = ...].rest. Inside it, write .RequestMemory, with a dot, to reach the job.
    """
    return f"{first} && [rest = {all_of(*rest)}].rest"


def each_as_read(jobs: Sequence[Job]) -> Iterator[str]:
    """The last clause is the guard: a table of these jobs and their states, which costs one look-up however large.

    The ranges before it only spare most of the queue that look-up.
    """
    resource, requests = jobs[0].resource, {job.request_seen for job in jobs}
    if len(requests) == 1 and all(job.request_is_plain for job in jobs):
        yield f".{resource.request} =?= {jobs[0].request_seen}"  # which makes the scan a fifth quicker
    else:
        yield within_range(f".{resource.request}", requests)
    yield within_range(".JobStatus", {job.status for job in jobs})
    yield within_range(".ClusterId", {job.cluster for job in jobs})
    yield within_range(".ProcId", {job.proc for job in jobs})
    yield in_table(jobs, state_of, state_in_schedd(resource))


def in_table(jobs: Sequence[Job], as_we_read: Callable[[Job], str], as_it_is: str) -> str:
    """Only these jobs, and each only while an expression gives the text that we read."""
    table = ";".join(f'j{job.cluster}_{job.proc}="{as_we_read(job)}"' for job in jobs)
    return f'([{table}][strcat("j", .ClusterId, "_", .ProcId)] == {as_it_is}) =?= true'


def within_range(name: str, values: set[int]) -> str:
    """False only of a number well outside these. A request that is no size was read as something under 1."""
    below = f" || {name} < {min(values) - 1}" if min(values) > 0 else ""
    return f"({name} > {max(1, *values)}{below}) =!= true"


def hold_of(job: Job) -> str:
    """Such as "5/1/34"."""
    return f"{job.status}/{job.num_holds}/{job.code if job.status == HELD else 0}"


def state_of(job: Job) -> str:
    """Such as "5/1/34/2048"."""
    return f"{hold_of(job)}/{job.request_seen}"


def state_in_schedd(resource: Resource) -> str:
    """The expression that gives state_of for a job as it is at the moment of the write."""
    return f'strcat({hold_parts()}, "/", {integer_or(f"ceiling(.{resource.request})", -1)})'


def hold_parts() -> str:
    code = f"(.JobStatus == {HELD} ? {integer_or('.HoldReasonCode', 0)} : 0)"
    return f'.JobStatus, "/", {integer_or(".NumHolds", 0)}, "/", {code}'


def integer_or(text: str, default: int) -> str:
    return f"ifThenElse(isInteger({text}), {text}, {default})"
