"""Constraints that pick jobs. The only text of an owner's in any of them is the owner's name, as a string."""

import re
from collections.abc import Iterable, Sequence

from autorelease.core.holds import CODES
from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED, SCHEDULER_UNIVERSE, Job
from autorelease.core.policy import Policy
from autorelease.core.resource import Resource

IS_HELD, IS_IDLE = f"JobStatus == {HELD}", f"JobStatus == {IDLE}"
IS_FINISHED = f"JobStatus == {COMPLETED} || JobStatus == {REMOVED}"
HAS_JOBS_TO_MAKE = (  # of a job factory's cluster ad. A pause of 2 means that it has run out of items.
    "JobMaterializeDigestFile isnt undefined && JobMaterializePaused =!= 2"
    " && ((JobMaterializeNextProcId ?: 0) >= TotalSubmitProcs) =!= true"
)
IS_DAGMAN = f"JobUniverse == {SCHEDULER_UNIVERSE}"
LOOSER_THAN_AND = re.compile(r"\|\||\?(?!=)")  # || and the conditional operator, but not =?=


def one_of(key: str, items: Iterable[object]) -> str:
    """A list, since on 25.14 a chain of more than 394 || terms silently matches nothing."""
    return f"identicalMember({key}, {{{', '.join(map(str, items))}}})"


def all_of(*constraints: str) -> str:
    return " && ".join(bracketed(constraint) for constraint in constraints if constraint not in ("", "true")) or "true"


def any_of(*constraints: str) -> str:
    return " || ".join(bracketed(constraint) for constraint in constraints if constraint) or "false"


def bracketed(constraint: str) -> str:
    """Only if it may bind more loosely than &&. A pair of brackets costs the schedd as much as an operator does."""
    return f"({constraint})" if LOOSER_THAN_AND.search(constraint) else constraint


def quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', '\\"'))


def maybe_killed(policy: Policy) -> str:
    """Jobs whose hold, or else whose last hold, has a code that memory and disk holds have."""
    codes = {*CODES, *(hold.code for hold in policy.named_holds)}
    return one_of("HoldReasonCode ?: LastHoldReasonCode", sorted(codes))


def belonging_to(user: str | None) -> str:
    """A job belongs to its User, and one Owner can be several of those: alice@here and alice@there."""
    return "" if user is None else f"User =?= {quoted(user)}"


def owned_by(owner: str | None) -> str:
    return "" if owner is None else f"Owner =?= {quoted(owner)}"


def with_ids(jobs: Sequence[Job]) -> str:
    """These jobs, while they have the status that they had."""
    table = ";".join(f"j{job.cluster}_{job.proc}={job.status}" for job in jobs)
    statuses = one_of("JobStatus", {job.status for job in jobs})
    return f'{statuses} && [{table}][strcat("j", ClusterId, "_", ProcId)] =?= JobStatus'


def share_of_jobs(part: int, parts: int) -> str:
    """One of `parts` even shares. Two primes scatter the ids, whether they are one cluster or a cluster each."""
    return f"(ClusterId * 7919 + ProcId) % 100003 % {parts} == {part}" if parts > 1 else ""


def between_each(names: list[str]) -> list[str]:
    """Constraints of which each slot meets exactly one, given some slots' names in order and in quotes."""
    below = [f"(Name < {name}) =?= true" for name in names if re.fullmatch(r'"[\w@.-]*"', name, re.ASCII)]
    not_below = [f"!({test})" for test in below]
    return [all_of(lower, upper) for lower, upper in zip(["", *not_below], [*below, ""], strict=True)]


def still_as_raised(resource: Resource) -> str:
    """Job.still_as_raised. The first clause is false for most jobs, which ends the evaluation; undefined would not."""
    record, request = resource.record, resource.request
    written = f"{record}.To * {resource.per_mb} == {request} || {record}.Next * {resource.per_mb} == {request}"
    return all_of(has_a_record(resource), written)


def has_a_record(*resources: Resource) -> str:
    """For any of these."""
    return any_of(*(f"{resource.record} isnt undefined" for resource in resources))


def has_a_note(resource: Resource) -> str:
    """Whether Record.without_notes would change its record."""
    return " || ".join(f"{resource.record}.{name} isnt undefined" for name in ("GaveUp", "NoSlotSince", "Next"))


def was_given_up(resource: Resource) -> str:
    """Job.was_given_up."""
    return f"{resource.record}.GaveUp =?= (NumHolds ?: 0)"


def held_before(when: float) -> str:
    return f"(EnteredCurrentStatus < {int(when)} && EnteredCurrentStatus > 0) =?= true"


def by_group(values: dict[int, int]) -> str:
    """The value for a job's cluster or DAG. A table costs the schedd one look-up at each job, however large it is."""
    table = ";".join(f"g{cluster}={value}" for cluster, value in values.items())
    return f'[{table}][strcat("g", DAGManJobId ?: ClusterId)]'


def in_groups(clusters: Iterable[int]) -> str:
    """The jobs of these clusters, and the nodes of these DAGs."""
    return f"{by_group(dict.fromkeys(clusters, 1))} =?= 1"


def history_older_than(when: object) -> str:
    """Where a search of the history can end. A job that was left in the queue enters it long after its own time."""
    return f'EnteredCurrentStatus < {when} && (unparse(LeaveJobInQueue) == "" || unparse(LeaveJobInQueue) == "false")'
