"""The queues that the speed benchmark times."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from autorelease.units import DAY
from testpool import bigqueue
from testpool.bigqueue import Attributes, clusters
from testpool.pool import Pool, become, held, slot_ad

CLIENT = (sys.executable, str(Path(__file__).with_name("clients.py")))
RULES = "".join(f"[[rule]]\nmatch = 'AcctGroup == \"group{n}\"'\nmax_memory = '{n + 8} GB'\n" for n in range(20))
SITE = """
SYSTEM_PERIODIC_HOLD_NAMES = Memory Starts Time
SYSTEM_PERIODIC_HOLD_Memory = JobStatus == 2 && ResidentSetSize > 1100 * RequestMemory
SYSTEM_PERIODIC_HOLD_Starts = JobStatus == 1 && NumJobStarts > 20
SYSTEM_PERIODIC_HOLD_Time = JobStatus == 2 && time() - JobCurrentStartDate > (MaxRuntime ?: 86400)
SYSTEM_PERIODIC_REMOVE = JobStatus == 5 && time() - EnteredCurrentStatus > 30 * 86400
SYSTEM_PERIODIC_RELEASE = member(HoldReasonCode, {12, 13}) && NumHolds < 3
"""


@dataclass(frozen=True)
class Case:
    title: str
    fill: Callable[[Pool], None]
    limit: float = 0  # times the floor; 0 for none
    policy: str = ""
    settings: str = ""
    passes: int = 1  # that it may take to release every job; 0 where there is nothing to do
    trials: int = 3
    most_mb: int = 0  # of memory that a pass may take; 0 for no limit


def submitted(
    held_jobs: int = 10_000, idle: int = 0, cluster_size: int = 100, distinct: bool = False, slots: int = 0
) -> Callable[[Pool], None]:
    """Bare jobs of one owner. Requests that are all different run from 1 to 21 GB, in no order."""

    def fill(pool: Pool) -> None:
        texts = [
            held("$(mb)", MemoryProvisioned="$(mb)")
            + ("mb = $INT(each)\n" if distinct else f"mb = {1024 * (1 + n % 8)}\n")
            + f"each = 1000 + ({n * cluster_size} + $(ProcId)) * 7919 % 20000\n"  # a prime, to scatter them
            for n in range(held_jobs // cluster_size)
        ]
        work = [(lines, cluster_size) for lines in texts] + [("executable = /bin/true", 100)] * (idle // 100)
        for start in range(0, len(work), 500):  # thousands of submissions crash one process
            batch = json.dumps(work[start : start + 500]).encode()
            command = [*become(pool.users[0]), *CLIENT, "submit"]
            subprocess.run(command, input=batch, env=pool.env, cwd=pool.work, check=True)
        if slots:
            bigqueue.advertise(pool, [slot_ad(f"ep{n}", 64_000 + n * 7, f"Disk = {10**8 + n}") for n in range(slots)])

    return fill


def site_like(
    held_jobs: int, make: Callable[[random.Random], Attributes], idle: int = 0, slots: int = 0, owner: str | None = None
) -> Callable[[Pool], None]:
    def fill(pool: Pool) -> None:
        bigqueue.load(
            pool, clusters(1, held_jobs, make, owner=owner), clusters(10_000, idle, lambda _: bigqueue.idle())
        )
        if slots:
            bigqueue.advertise_machines(pool, slots)

    return fill


def eight_sizes(chance: random.Random) -> Attributes:
    return bigqueue.killed(1024 * chance.randint(1, 8))


def many_records(chance: random.Random) -> Attributes:
    return bigqueue.killed(chance.randrange(32768, 65000), NumHolds=chance.randint(1, 15))


def own_request(chance: random.Random) -> Attributes:
    return bigqueue.killed(chance.randrange(2048, 32768))


def beside_old_holds(pool: Pool) -> None:
    long_ago = int(time.time()) - 30 * DAY
    old = clusters(1, 300_000, lambda _: bigqueue.killed(EnteredCurrentStatus=long_ago), owner="games")
    bigqueue.load(pool, old, clusters(10_000, 40, eight_sizes, size=1))


def among_pilots(pool: Pool) -> None:
    bigqueue.load(pool, clusters(1, 1, lambda _: bigqueue.killed(Requirements="TARGET.Custom > 50")))
    bigqueue.advertise_pilots(pool, 26_000)


def own_disk(chance: random.Random) -> Attributes:
    return {**eight_sizes(chance), "RequestDisk": chance.randrange(10**6, 10**8)}


def raised_and_waiting(chance: random.Random) -> Attributes:
    record = '[ Version = 1; Hold = 1; Retry = 1; First = 2048; From = 2048; To = 4096; Basis = "checked" ]'
    return bigqueue.idle(4096, NumHolds=1, Autorelease=record)


NOTHING_HELD = submitted(0, idle=100_000)
CASES = {
    "plain": Case("10,000 held, 8 distinct requests", submitted(), 2.5, trials=9),
    "idle": Case("the same among 100,000 idle", submitted(idle=100_000), 6),
    "clusters": Case("the same, one job a cluster", submitted(cluster_size=1), 6),
    "slots": Case("the same, 20 rules and 10,000 slot ads", submitted(slots=10_000), 6, RULES),
    "distinct": Case("10,000 held, every request different", submitted(distinct=True), 8),
    "large": Case(
        "100,000 held, in one pass", submitted(100_000), policy="max_releases = 100000", trials=1, most_mb=200
    ),
    "quiet": Case("nothing to do among 100,000 idle", NOTHING_HELD, 4, passes=0),
    "siblings": Case("the same, with raise_siblings", NOTHING_HELD, 4, "raise_siblings = true", passes=0),
    "waiting": Case(
        "10,000 raised and idle, 3,000 slots", site_like(10_000, raised_and_waiting, 50_000, 3000), 4, passes=0
    ),
    "full": Case("10,000 held, full-size ads, 300 owners", site_like(10_000, eight_sizes), 4),
    "site": Case(
        "the same, 5 site expressions, 3,000 slots", site_like(10_000, eight_sizes, slots=3000), 8, settings=SITE
    ),
    "disks": Case("10,000 held, own disks, 3,000 slots", site_like(10_000, own_disk, slots=3000), 8),
    "own": Case("1,000 own requests among 100,000 idle", site_like(1000, own_request, 100_000), 30),
    "records": Case("6,000 held 1 to 15 times, 50,000 idle", site_like(6000, many_records, 50_000, owner="games"), 50),
    "huge": Case(
        "100,000 held, 3,000 slots, default passes",
        site_like(100_000, eight_sizes, slots=3000),
        8,
        passes=10,
        most_mb=200,
    ),
    "old": Case("40 fresh holds beside 300,000 old ones", beside_old_holds, trials=1, most_mb=200),
    "pilots": Case("26,000 full-size slots, read twice", among_pilots, trials=1, most_mb=500),
}
