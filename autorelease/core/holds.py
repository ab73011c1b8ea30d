"""Is a hold for the job's resource, and at what limit was the job stopped? docs/policy.md has this as a table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from autorelease.core.job import LIMIT, Job
from autorelease.core.policy import NamedHold
from autorelease.core.resource import DISK, MEMORY, RESOURCES
from autorelease.units import LARGEST_MB, parse_size, plural

JOB_POLICY, FAILED_TO_START, STARTD, SYSTEM_POLICY, OUT_OF_RESOURCES = 3, 6, 21, 26, 34
CODES = (JOB_POLICY, FAILED_TO_START, STARTD, SYSTEM_POLICY, OUT_OF_RESOURCES)
# With this subcode, an owner says that a hold of their own is for memory. No policy can name a negative one.
BY_ITS_OWNER = NamedHold(JOB_POLICY, subcode=-102)
BY_A_PERSON = (1, 15)  # condor_hold, and hold = true in a submit file

# A host's name, a path, a GPU and a quota may all name a resource in a hold that no larger request cures.
NOISE = "^Error from [^ ]*:|(^|[ '=])/[^ ]*|(gpus?|cuda|video)[ _]?(memory|mem|ram)|disk quota"
# The snippets have these patterns too, so they do without backslashes.
OTHER_CAUSES = "(time|starts|started)([^a-z]|$)|wall|cpu|[|][|]"
NEARLY_FULL = 0.9
BY_REQUEST = "its request"

USAGE = re.compile(r"(?:Peak|Last measured) usage: (\d{1,9}) megabytes")
VOLUME = re.compile(
    r"(?:disk \(|over the limit of )(\d{1,5}(?:\.\d\d)? [KMG]B|\d{1,12}KB)"
)  # 23.9 says 0.00 GB for any small one
HOST = re.compile(r"Error from (?:\S*@)?([\w.-]+):")


class Kill(NamedTuple):
    limit_mb: int  # 0 if nothing in the ad gives a size
    source: str  # where that figure is from
    usage_mb: int  # 0 unless it is above the limit. Lower usage is a stale sample.
    judged_at_mb: int = 0  # the usage by which the policy that held it will judge its next run too

    @property
    def base_mb(self) -> int:
        """What to grow from."""
        return max(self.limit_mb, self.usage_mb)


def find_kill(job: Job, site_holds: Sequence[NamedHold] = ()) -> Kill | None:
    """The kill behind the job's hold, or None if the hold is for anything but the job's resource."""
    if job.code in BY_A_PERSON:
        return None
    if by_the_starter(job):
        return at_starters_limit(job)
    for hold in (BY_ITS_OWNER, *site_holds):
        if hold.resource == job.resource and hold.covers(job.code, job.subcode, job.message):
            return at_policys_limit(job)
    if by_the_stock_policy(job) or by_a_site_policy(job):
        return at_policys_limit(job)
    return None


def by_the_starter(job: Job) -> bool:
    """The kernel's kill, or a full volume. Memory and disk both had subcode 0 before HTCondor 24.0.12."""
    if job.code == FAILED_TO_START:  # from 25.10
        return job.resource == MEMORY and says("OOM killed by cgroup memory limit", job.message)
    if job.code != OUT_OF_RESOURCES:
        return False
    return job.subcode == job.resource.subcode or (job.subcode == 0 and says(job.resource.starter_words, job.message))


def by_the_stock_policy(job: Job) -> bool:
    """HOLD_IF_MEMORY_EXCEEDED and its twin for disk. Sites reuse their subcodes, so the words must agree."""
    if (job.code, job.subcode) != (STARTD, job.resource.subcode) or job.more_would_cure is False:
        return False
    return names_resource(job) and not names_another_cause(job)


def by_a_site_policy(job: Job) -> bool:
    """A site's words alone prove little: "wastes memory" is about memory too."""
    if job.code not in (STARTD, SYSTEM_POLICY):
        return False
    if job.more_would_cure is not None:
        return job.more_would_cure and (names_resource(job) or not names_another_cause(job))
    if not names_resource(job) or not job.had_mb:
        return False
    if names_another_cause(job):
        return job.usage_mb >= job.had_mb
    return job.usage_mb >= NEARLY_FULL * job.had_mb or job.rounded_usage_mb > job.had_mb


def names_resource(job: Job) -> bool:
    return says(job.resource.words, without_noise(job.message))


def names_another_cause(job: Job) -> bool:
    other_resources = (resource.words for resource in RESOURCES if resource != job.resource)
    return says("|".join([OTHER_CAUSES, *other_resources]), without_noise(job.message))


def at_starters_limit(job: Job) -> Kill:
    usage_mb = max(job.usage_mb, figure(USAGE, job.message))
    if limit_mb := figure(LIMIT, job.message):
        source = "the hold message"
    elif limit_mb := job.provisioned_mb:
        source = job.resource.provisioned
    elif (volume := VOLUME.search(job.message)) and parse_size(volume[1]):
        limit_mb, source = parse_size(volume[1]), "the hold message"
    else:
        limit_mb, source = job.had_mb, BY_REQUEST
    return Kill(limit_mb, source, usage_mb if usage_mb > limit_mb else 0)


def at_policys_limit(job: Job) -> Kill:
    """A startd's stock policy compares usage with the slot, but a site's own may compare it with the request."""
    outgrew_its_slot = 0 < job.provisioned_mb < job.usage_mb
    usage_is_stale = job.resource == DISK and job.usage_mb < job.had_mb  # and a slot's disk can be far past the request
    by_its_slot = job.code == STARTD and job.provisioned_mb and (outgrew_its_slot or usage_is_stale)
    limit_mb = job.provisioned_mb if by_its_slot else job.had_mb
    is_its_slots = limit_mb == job.provisioned_mb and limit_mb != job.request_mb
    source = job.resource.provisioned if is_its_slots else BY_REQUEST
    return Kill(limit_mb, source, job.usage_mb if job.usage_mb > limit_mb else 0, job.rounded_usage_mb)


def outgrown_slot(job: Job) -> Kill | None:
    """For a job whose hold is for the other resource."""
    if 0 < job.provisioned_mb < job.usage_mb:
        return Kill(job.provisioned_mb, job.resource.provisioned, job.usage_mb, job.rounded_usage_mb)
    return None


def without_noise(message: str) -> str:
    return re.sub(NOISE, " ", message, flags=re.IGNORECASE)


def says(pattern: str, message: str) -> bool:
    return re.search(pattern, message, re.IGNORECASE) is not None


@lru_cache(maxsize=1024)
def figure(pattern: re.Pattern[str], message: str) -> int:
    match = pattern.search(message)
    return min(int(match[1]), LARGEST_MB) if match else 0


def host_of(job: Job) -> str:
    match = HOST.match(job.message)
    return match[1] if match else job.host


def low_sample_mb(job: Job) -> int:
    """The highest measurement of a job that the kernel killed, if that is under half its limit; else 0.

    ResidentSetSize alone would not do: it is taken 8 s into a run and then every 300 s, so it misses steady growth.
    ImageSize is taken every 5 s.
    """
    if job.code != OUT_OF_RESOURCES or not (limit_mb := figure(LIMIT, job.message)):
        return 0
    said_mb = figure(USAGE, job.message)
    sample_mb = max(job.usage_mb, job.image_mb, 0 if said_mb == limit_mb else said_mb)  # 25.14 repeats the limit
    return sample_mb if 1 < sample_mb < limit_mb / 2 else 0


def suspect_hosts(killed: Iterable[Job]) -> dict[str, str]:
    """Hosts that seem out of memory themselves, with the evidence. One owner's jobs may simply all spike."""
    owners = defaultdict(list)
    for job in killed:
        if low_sample_mb(job) and (host := host_of(job)):
            owners[host].append(job.owner)
    return {
        host: f"{host} killed {plural(len(names), 'job')} of {len(set(names))} owners at under half their "
        "limits, so it is probably out of memory itself. Its admin should raise RESERVED_MEMORY there."
        for host, names in sorted(owners.items())
        if len(names) >= 3 and len(set(names)) >= 2
    }
