"""Made-up queues, slots and histories of a real site's size and shape: about 160 attributes a job, and many owners.

A queue is written as the schedd's own job_queue.log, which it loads in seconds. Submitting could give neither
hundreds of owners nor the attributes that a run leaves behind.
"""

import itertools
import random
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from testpool.pool import Pool, kernel_message, slot_ad, wait

Attributes = dict[str, object]  # values are ClassAd text
# A schedd as it runs at a site, where the test pool's would look over its queue every few seconds.
UNHURRIED = """
PERIODIC_EXPR_INTERVAL = 60
SCHEDD_INTERVAL = 300
SCHEDD_MIN_INTERVAL = 5
CLASSAD_LIFETIME = 9999
MAX_JOBS_PER_OWNER = 1000000
MAX_JOBS_PER_SUBMISSION = 1000000
MAX_HISTORY_LOG = 2000000000
"""
REQUIREMENTS = " && ".join(
    [
        '(TARGET.OpSys == "LINUX")',
        "(TARGET.Disk >= RequestDisk)",
        "(TARGET.Memory >= RequestMemory)",
        "(TARGET.Cpus >= RequestCpus)",
        "((TARGET.FileSystemDomain == MY.FileSystemDomain) || (TARGET.HasFileTransfer))",
    ]
)


class Cluster(NamedTuple):
    shared: Attributes
    jobs: list[Attributes]


def idle(mb: int = 2048, **more: object) -> Attributes:
    return {"JobStatus": 1, "RequestMemory": mb, "EnteredCurrentStatus": int(time.time()) - 600, **more}


def has_run(mb: int) -> Attributes:
    usage = {"ResidentSetSize": mb * 900, "ResidentSetSize_RAW": mb * 900, "ImageSize_RAW": mb * 950}
    run = {"RemoteWallClockTime": 1800.0, "LastRemoteWallClockTime": 1800.0, "NumJobStarts": 1, "LastJobStatus": 2}
    slot = {"MemoryProvisioned": mb, "LastRemoteHost": f'"slot1_1@ep{mb % 977}.example.org"'}
    statistics = {f"RunStatistic{n}": mb + n for n in range(60)}
    return {**idle(mb), **usage, "MemoryUsage": "((ResidentSetSize + 1023) / 1024)", **run, **slot, **statistics}


def killed(mb: int = 2048, **more: object) -> Attributes:
    hold = {"JobStatus": 5, "HoldReasonCode": 34, "HoldReasonSubCode": 102, "HoldReason": f'"{kernel_message(mb)}"'}
    return {**has_run(mb), **hold, "NumHolds": 1, "NumHoldsByReason": "[ JobOutOfResources = 1 ]", **more}


def finished(mb: int = 2048, was_killed: bool = False, **more: object) -> Attributes:
    last_hold = {f"Last{name}" if "HoldReason" in name else name: value for name, value in killed(mb // 2).items()}
    twice = {"NumJobStarts": 2, "RemoteWallClockTime": 2700.0} if was_killed else {}
    return {**(last_hold if was_killed else {}), **has_run(mb), "JobStatus": 4, "ExitCode": 0, **twice, **more}


def clusters(
    first: int, jobs: int, make: Callable[[random.Random], Attributes], size: int = 100, owner: str | None = None
) -> Iterator[Cluster]:
    """`jobs` jobs in clusters of `size`, numbered from `first`. Without `owner`, 300 owners share them."""
    chance = random.Random(first)
    for cluster, start in enumerate(range(0, jobs, size), first):
        procs = range(min(size, jobs - start))
        shared = {**cluster_ad(cluster, owner or f"user{chance.randrange(300):03}"), "TotalSubmitProcs": len(procs)}
        yield Cluster(shared, [{"ProcId": n, "GlobalJobId": f'"ap#{cluster}.{n}#1"', **make(chance)} for n in procs])


def cluster_ad(cluster: int, owner: str) -> Attributes:
    return {
        "ClusterId": cluster,
        "Owner": f'"{owner}"',
        "User": f'"{owner}@localhost"',
        "MyType": '"Job"',
        "JobUniverse": 5,
        "QDate": int(time.time()) - 7200,
        "Cmd": f'"/home/{owner}/step{cluster % 3}"',
        "Iwd": '"/tmp"',
        "RequestCpus": 1,
        "RequestDisk": 1000000,
        "Requirements": REQUIREMENTS,
        "Environment": '"' + " ".join(f"PACKAGE_{n}=/opt/software/package-{n}/1.0/lib" for n in range(50)) + '"',
        "MinHosts": 1,
        "MaxHosts": 1,
        "CurrentHosts": 0,
        "JobPrio": 0,
        **dict.fromkeys(["PeriodicHold", "PeriodicRelease", "PeriodicRemove", "LeaveJobInQueue"], "false"),
        **{f"SiteSetting{n}": f'"{owner} {n}"' for n in range(65)},
    }


def load(pool: Pool, *parts: Iterable[Cluster]) -> None:
    """Replace the pool's queue."""
    pool.stop("schedd")
    with (pool.home / "spool/job_queue.log").open("w", errors="surrogateescape") as log:
        log.write(
            "107 1 CreationTimestamp 1\n" + log_entry("0.0", {"NextClusterNum": 10**6, "UidDomain": '"localhost"'})
        )
        for shared, jobs in (cluster for part in parts for cluster in part):
            log.write(log_entry(f"0{shared['ClusterId']}.-1", shared))
            log.writelines(log_entry(f"{shared['ClusterId']}.{job['ProcId']}", job) for job in jobs)
    pool.resume("schedd")


def log_entry(key: str, attributes: Attributes) -> str:
    return f"101 {key} Job Machine\n" + "".join([f"103 {key} {name} {text}\n" for name, text in attributes.items()])


def write_history(path: Path, *parts: Iterable[Cluster]) -> None:
    """As the schedd writes it: a job's own attributes after its cluster's, and then a banner."""
    with path.open("w", errors="surrogateescape") as file:
        for shared, jobs in (cluster for part in parts for cluster in part):
            for job in jobs:
                banner = f"*** Offset = {file.tell()} ClusterId = {shared['ClusterId']} ProcId = {job['ProcId']}"
                file.write("".join([f"{name} = {text}\n" for name, text in (*shared.items(), *job.items())]))
                file.write(f"{banner} Owner = {shared['Owner']} CompletionDate = {job['EnteredCurrentStatus']}\n")
    path.chmod(0o666)


def advertise(pool: Pool, ads: Iterable[str]) -> None:
    """A few at a time: a process that this one starts would inherit its peak memory, and spoil a measurement."""
    waiting, sent = iter(ads), 0
    while some := list(itertools.islice(waiting, 1000)):
        pool.condor("condor_advertise", "-multiple", "-tcp", "UPDATE_STARTD_AD", "-", stdin="\n".join(some))
        sent += len(some)
    wait(lambda: len(pool.condor("condor_status", "-af", "Name").split()) == sent, "the slots")


def advertise_pilots(pool: Pool, number: int) -> None:
    """As on a pool of glideins: 150 attributes, and a START of 3 KB that reads the clock and some dozens of them."""
    chance = random.Random(number)
    tests = [
        f"((TARGET.NeedsRepo{n} =!= true) || (HasRepo{n} && RepoRevision{n} >= (TARGET.Revision ?: 0)))"
        for n in range(30)
    ]
    sites = '(isUndefined(TARGET.DESIRED_Sites) || stringListMember(GLIDEIN_Site, TARGET.DESIRED_Sites, ","))'
    start = " && ".join(["(time() < GLIDEIN_ToRetire)", sites, *tests])

    def pilot(n: int) -> str:
        own = {
            "GLIDEIN_Site": f'"site{chance.randrange(60)}"',
            "GLIDEIN_ToRetire": int(time.time()) + chance.randrange(10**4, 10**5),
            "TotalSlotMemory": chance.randrange(8000, 260_000),
            "TotalSlotDisk": chance.randrange(10**7, 10**9),
            "Custom": chance.randrange(100),
            **{f"HasRepo{repo}": "true" for repo in range(30)},
            **{f"RepoRevision{repo}": 1000 + repo for repo in range(30)},
            **{f"Statistic{other}": chance.randrange(10**6) for other in range(75)},
        }
        return slot_ad(f"ep{n}", 2000, f"Start = {start}", *(f"{name} = {text}" for name, text in own.items()))

    advertise(pool, map(pilot, range(number)))


def advertise_machines(pool: Pool, number: int) -> None:
    """No two alike, and partly busy. The largest tenth take only jobs that ask for a GPU."""
    chance, ads = random.Random(number), []
    for n in range(number):
        has_gpus = n % 10 == 0
        mb = chance.randrange(500_000, 10**6) if has_gpus else chance.randrange(60_000, 400_000)
        sizes = f"TotalSlotMemory = {mb}\nTotalSlotDisk = {chance.randrange(10**8, 10**9)}\nTotalSlotCpus = 64"
        start = "Start = Healthy" + (" && TARGET.RequestGPUs > 0" if has_gpus else "")
        ads.append(slot_ad(f"ep{n}", mb // 3, sizes, start, "Healthy = true", f'FileSystemDomain = "ep{n}"'))
    advertise(pool, ads)


def write_event_log(path: Path, jobs: int) -> None:
    """One job in twenty is killed once."""
    with path.open("w") as log:
        for n in range(jobs):
            head = f"({1 + n // 100:03}.{n % 100:03}.000) 2026-12-01"
            start = f"001 {head} 10:00:00 Job executing on host: <127.0.0.1:9>\n\tSlotName: s@ep\n\tMemory = {{}}\n"
            events = [f"000 {head} 09:00:00 Job submitted from host: <127.0.0.1:9>\n", start.format(2048)]
            if n % 20 == 0:
                events.append(f"012 {head} 10:30:00 Job was held.\n\t{kernel_message(2048)}\n\tCode 34 Subcode 102\n")
                events += [f"013 {head} 10:40:00 Job was released.\n\tvia condor_release\n", start.format(4096)]
            events.append(f"006 {head} 11:00:00 Image size of job updated: {10**6 + n}\n")
            usage = "\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Usage\n" * 4
            events.append(f"005 {head} 11:00:00 Job terminated.\n\t(1) Normal termination (return value 0)\n{usage}")
            log.write("".join(f"{event}...\n" for event in events))
