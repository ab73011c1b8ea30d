"""Is a hold for memory, and at what limit was the job stopped?"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from autorelease.core.job import Job
from autorelease.core.policy import MemoryHold
from autorelease.units import LARGEST_MB, count

STARTD, SYSTEM_POLICY, OUT_OF_RESOURCES = 21, 26, 34
CODES = (STARTD, SYSTEM_POLICY, OUT_OF_RESOURCES)
BY_A_PERSON = (1, 15)  # condor_hold, and hold = true in a submit file
MEMORY_SUBCODE = 102

KERNEL = "over (cgroup )?memory limit|out-of-memory event"
MEMORY = "memory|resident ?set|(^|[^a-z])(mem|ram|rss|oom)([^a-z]|$)"
DISK = "disk|scratch"
# A host's name, a path and a GPU's memory may all say "memory" in a hold that is about something else.
NOISE = "^Error from [^ ]*:|(^|[ '=])/[^ ]*|(gpus?|cuda|video)[ _]?(memory|mem|ram)"

LIMIT = re.compile(r"over (?:cgroup )?memory limit of (\d{1,9}) (?:megabytes|Mb)")
USAGE = re.compile(r"(?:Peak|Last measured) usage: (\d{1,9}) megabytes")
HOST = re.compile(r"Error from (?:\S*@)?([\w.-]+):")


class Kill(NamedTuple):
    limit_mb: int  # 0 if nothing in the ad gives a size
    source: str  # where that figure is from
    usage_mb: int

    @property
    def base_mb(self) -> int:
        """What to grow from. Usage under the limit is a stale sample, so it never lowers this."""
        return max(self.limit_mb, self.usage_mb)


def find_kill(job: Job, site_holds: Sequence[MemoryHold] = ()) -> Kill | None:
    """The memory kill behind the job's hold, or None if the hold is for anything else."""
    if job.code in BY_A_PERSON:
        return None
    # Disk holds are 34 too, and both had subcode 0 before HTCondor 24.0.12.
    if job.code == OUT_OF_RESOURCES and (
        job.subcode == MEMORY_SUBCODE or (job.subcode == 0 and says(KERNEL, job.message))
    ):
        usage_mb = max(job.usage_mb, figure(USAGE, job.message))
        if limit_mb := figure(LIMIT, job.message):
            return Kill(limit_mb, "the hold message", usage_mb)
        return (at_slot(job) if job.provisioned_mb else at_request(job))._replace(usage_mb=usage_mb)

    if job.code in (STARTD, SYSTEM_POLICY):
        words = re.sub(NOISE, " ", job.message, flags=re.IGNORECASE)
        if says(MEMORY, words):
            stock = (job.code, job.subcode) == (STARTD, MEMORY_SUBCODE)
            or_disk = says(DISK, words)
            if stock and not or_disk:
                return at_slot(job) if 0 < job.provisioned_mb < job.usage_mb else at_request(job)
            # A site's words alone prove little: "wastes memory" is about memory too.
            if not stock and 0 < at_request(job).limit_mb * (100 if or_disk else 90) <= job.usage_mb * 100:
                return at_request(job)

    return at_request(job) if any(hold.covers(job.code, job.subcode, job.message) for hold in site_holds) else None


def at_slot(job: Job) -> Kill:
    return Kill(job.provisioned_mb, "MemoryProvisioned", job.usage_mb)


def at_request(job: Job) -> Kill:
    if job.raised:  # the request no longer says what the job was stopped at
        return Kill(max(job.record.from_mb, 1), "its request", job.usage_mb)
    if job.request_mb <= 1 and job.provisioned_mb:  # 1 MB asks for the machine's default
        return at_slot(job)
    return Kill(job.request_mb, "its request", job.usage_mb)


def says(pattern: str, message: str) -> bool:
    return re.search(pattern, message, re.IGNORECASE) is not None


def figure(pattern: re.Pattern[str], message: str) -> int:
    found = pattern.search(message)
    return min(int(found[1]), LARGEST_MB) if found else 0


def host_of(job: Job) -> str:
    found = HOST.match(job.message)
    return found[1] if found else job.host


def low_sample_mb(job: Job) -> int:
    """The measured usage of a kernel kill at under half its limit; else 0."""
    if job.code != OUT_OF_RESOURCES or not (limit_mb := figure(LIMIT, job.message)):
        return 0
    said_mb = figure(USAGE, job.message)
    sample_mb = max(job.peak_mb, 0 if said_mb == limit_mb else said_mb)  # 25.14 repeats the limit as usage
    return sample_mb if 1 < sample_mb < limit_mb / 2 else 0


def suspect_hosts(killed: Iterable[Job]) -> dict[str, str]:
    """Hosts that seem out of memory themselves, with the evidence. One owner's jobs may simply all spike."""
    owners = defaultdict(list)
    for job in killed:
        if low_sample_mb(job) and (host := host_of(job)):
            owners[host].append(job.owner)
    return {
        host: f"{host} killed {count(len(names), 'job')} of {len(set(names))} owners at under half their "
        "limits, so it is probably out of memory itself. Its admin should raise RESERVED_MEMORY there."
        for host, names in sorted(owners.items())
        if len(names) >= 3 and len(set(names)) >= 2
    }
