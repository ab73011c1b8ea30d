"""What a job can be held for and given more of. Every step of a pass is written once, for any resource."""

from typing import NamedTuple


class Resource(NamedTuple):
    """The names under which HTCondor keeps one resource. Inside autorelease, every size is in MB."""

    name: str
    per_mb: int  # how many of HTCondor's units for it make one MB
    subcode: int  # of a hold for it, by the starter or the stock startd policy
    words: str  # a pattern: what a site's hold message calls it
    starter_words: str  # a pattern: what the starter says when it enforces the limit itself
    in_slot: str  # the slot's attribute; the rest are the job's
    request: str
    provisioned: str
    usage: str  # rounded up by the schedd
    usage_kb: str  # exact
    record: str
    owner_cap: str


MEMORY = Resource(
    name="memory",
    per_mb=1,
    subcode=102,
    words="memory|resident ?set|(^|[^a-z])(mem|ram|rss|oom)([^a-z]|$)",
    starter_words="over (cgroup )?memory limit|out-of-memory event",
    in_slot="Memory",
    request="RequestMemory",
    provisioned="MemoryProvisioned",
    usage="MemoryUsage",
    usage_kb="ResidentSetSize_RAW",
    record="Autorelease",
    owner_cap="AutoreleaseMaxMemory",
)
DISK = Resource(
    name="disk",
    per_mb=1024,
    subcode=104,
    words="disk|scratch",
    starter_words="exceeded (allocated |request_)disk|KB of space, over the limit",
    in_slot="Disk",
    request="RequestDisk",
    provisioned="DiskProvisioned",
    usage="DiskUsage",
    usage_kb="DiskUsage_RAW",
    record="AutoreleaseDisk",
    owner_cap="AutoreleaseMaxDisk",
)
RESOURCES = (MEMORY, DISK)
