"""Times whole processes side by side on a real schedd: python -m benchmarks.speed [CASE...]

Each trial starts from the same saved queue. Figures are medians, and limits are ratios within the run.
"""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from testpool import boot, daemons
from testpool.pool import AUTORELEASE, Pool, become, held, slot_ad, wait

TRIALS = 3
CLIENT = (sys.executable, str(Path(__file__).with_name("clients.py")))
REAL_INTERVALS = "PERIODIC_EXPR_INTERVAL = 60\nSCHEDD_INTERVAL = 300\nSCHEDD_MIN_INTERVAL = 5\nCLASSAD_LIFETIME = 9999"
ROOM = "MAX_JOBS_PER_OWNER = 1000000\nMAX_JOBS_PER_SUBMISSION = 1000000"
RULES = "".join(f"[[rule]]\nmatch = 'AcctGroup == \"group{n}\"'\nmax_memory = '{n + 8} GB'\n" for n in range(20))
SHELL_SAMPLE = 50
SHELL_LOOP = f"""
condor_q -allusers -held -limit {SHELL_SAMPLE} -af:j RequestMemory | while read job mb; do
    condor_qedit $job RequestMemory $((2 * mb)) && condor_release $job
done
"""


@dataclass(frozen=True)
class Case:
    title: str
    limit: float  # times the floor
    held: int = 10_000
    idle: int = 0
    cluster_size: int = 100
    distinct: bool = False
    slots: int = 0
    policy: str = ""


CASES = {
    "plain": Case("10,000 held, 8 distinct requests", 4),
    "idle": Case("the same among 100,000 idle", 6, idle=100_000),
    "clusters": Case("the same, one job a cluster", 6, cluster_size=1),
    "slots": Case("the same, 20 rules and 10,000 slot ads", 6, slots=10_000, policy=RULES),
    "distinct": Case("10,000 held, every request different", 25, distinct=True),
    "large": Case("100,000 held", 0, held=100_000, policy="max_releases = 100000"),
    "quiet": Case("nothing to do among 100,000 idle", 4, held=0, idle=100_000),
    "siblings": Case("the same, with raise_siblings", 4, held=0, idle=100_000, policy="raise_siblings = true"),
}


@dataclass(frozen=True)
class Trial:
    seconds: float
    megabytes: float
    longest_wait: float


def fill(pool: Pool, case: Case) -> None:
    """Requests that are all different run from 1 to 21 GB, in no order."""
    clusters = [
        held("$(mb)", MemoryProvisioned="$(mb)")
        + ("mb = $INT(each)\n" if case.distinct else f"mb = {1024 * (1 + n % 8)}\n")
        + f"each = 1000 + ({n * case.cluster_size} + $(ProcId)) * 7919 % 20000\n"
        for n in range(case.held // case.cluster_size)
    ]
    work = [(lines, case.cluster_size) for lines in clusters] + [("executable = /bin/true", 100)] * (case.idle // 100)
    for start in range(0, len(work), 500):  # thousands of submissions crash one process
        batch = json.dumps(work[start : start + 500]).encode()
        subprocess.run(
            [*become(pool.users[0]), *CLIENT, "submit"], input=batch, env=pool.env, cwd=pool.work, check=True
        )
    if case.slots:
        ads = (slot_ad(f"ep{n}", 64_000 + n * 7, f"Disk = {10**8 + n}") for n in range(case.slots))
        pool.condor("condor_advertise", "-multiple", "-tcp", "UPDATE_STARTD_AD", "-", stdin="\n".join(ads))
        wait(lambda: len(pool.condor("condor_status", "-af", "Name").split()) == case.slots, "the slots")


@contextlib.contextmanager
def saved_queue(case: Case) -> Iterator[Pool]:
    with boot.start(daemons.versions()[0], f"{REAL_INTERVALS}\n{ROOM}", startd=False) as pool:
        fill(pool, case)
        (pool.home / "policy.toml").write_text(case.policy)
        pool.stop("schedd")
        shutil.copyfile(pool.home / "spool/job_queue.log", pool.home / "saved")
        pool.resume("schedd")
        yield pool


def restore(pool: Pool) -> None:
    pool.stop("schedd")
    shutil.copyfile(pool.home / "saved", pool.home / "spool/job_queue.log")
    pool.resume("schedd")
    time.sleep(3)  # for the work that a schedd does at start-up


def trial(pool: Pool, case: Case, command: Sequence[str]) -> Trial:
    if case.held:
        restore(pool)
    watcher = [*CLIENT, "bystander"] if case.held > 10_000 else ["echo", "0"]
    with (
        subprocess.Popen(watcher, env=pool.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bystander,
        (pool.home / "agent.log").open("w") as log,
    ):
        began = time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen(command, env=pool.env, stderr=log).pid, 0)
        seconds = time.monotonic() - began
        longest_wait = float(bystander.communicate()[0])
    if status or pool.jobs("JobStatus == 5", "JobStatus"):
        sys.exit(f"{command} left work undone:\n{(pool.home / 'agent.log').read_text()[-1000:]}")
    return Trial(seconds, usage.ru_maxrss / 1024, longest_wait)


def side_by_side(pool: Pool, case: Case) -> tuple[Trial, Trial]:
    """Ours, and the floor."""
    run = [*AUTORELEASE, "run", "--policy", str(pool.home / "policy.toml")]
    commands = run, [*CLIENT, "floor"]
    rounds = [[trial(pool, case, command) for command in commands] for _ in range(TRIALS if case.held else 9)]
    ours, floor = (
        Trial(*(statistics.median(values) for values in zip(*(vars(one).values() for one in trials), strict=True)))
        for trials in zip(*rounds, strict=True)
    )
    return ours, floor


def loops(pool: Pool, case: Case, ours: Trial) -> None:
    restore(pool)
    began = time.monotonic()
    pool.condor("sh", "-c", SHELL_LOOP)
    shell = (time.monotonic() - began) / SHELL_SAMPLE
    bindings = float(subprocess.check_output([*CLIENT, "loop"], env=pool.env))
    for name, each in [("shell loop", shell), ("bindings loop", bindings)]:
        print(f"  the {name}, from a sample: {each * case.held:.0f} s, {each * case.held / ours.seconds:.0f} x ours")


def row(title: str, ours: float, other: float, limit: float, unit: str = "s") -> bool:
    met = not limit or ours / other <= limit
    verdict = f"{limit:>7g}  {'ok' if met else 'MISSED'}" if limit else ""
    print(f"{title:46}{ours:7.2f} {unit:2}{other:8.2f} {unit:2}{ours / other:7.2f}{verdict}", flush=True)
    return met


def main(names: list[str]) -> int:
    if unknown := set(names) - set(CASES):
        sys.exit(f"No case {', '.join(unknown)}. The cases: {' '.join(CASES)}")
    print(f"HTCondor {daemons.versions()[0]}, {os.cpu_count()} cores")
    print(f"{'CASE':46}{'OURS':>9}{'AGAINST':>11}{'RATIO':>8}{'LIMIT':>7}", flush=True)
    met, plain = [], None
    for name in names or CASES:
        case = CASES[name]
        with saved_queue(case) as pool:
            ours, floor = side_by_side(pool, case)
            met.append(row(case.title, ours.seconds, floor.seconds, case.limit))
            if name == "plain":
                plain = ours
                loops(pool, case, ours)
        if name == "large":
            if plain:
                met.append(row("  against our time for 10,000", ours.seconds, plain.seconds, 15))
            met.append(row("  peak memory", ours.megabytes, 200, 1, "MB"))
            met.append(row("  another client's longest wait", ours.longest_wait, floor.longest_wait, 0.2))
    return 0 if all(met) else 1


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except daemons.NoPool as error:
        sys.exit(str(error))
