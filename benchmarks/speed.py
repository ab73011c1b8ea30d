"""Times whole processes side by side on a real schedd: python -m benchmarks.speed [CASE...]

Each trial starts from the same saved queue. Figures are medians, and limits are ratios within the run.
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.cases import CASES, CLIENT, SITE, Case, eight_sizes, site_like
from testpool import bigqueue, boot, daemons
from testpool.pool import AUTORELEASE, Pool, wait

QUIET_TRIALS = 9
COMMANDS = ("snippet --request 2GB", "check", "explain 1.3", "explain 1", "dry-run", "report", "run", "run")
SHELL_SAMPLE = 50
SHELL_LOOP = f"""
condor_q -allusers -held -limit {SHELL_SAMPLE} -af:j RequestMemory | while read job mb; do
    condor_qedit $job RequestMemory $((2 * mb)) && condor_release $job
done
"""


class Trial(NamedTuple):
    seconds: float
    megabytes: float
    schedd_seconds: float  # of processor time
    longest_wait: float = 0  # of another client
    passes: float = 1


@contextlib.contextmanager
def saved_queue(case: Case) -> Iterator[Pool]:
    with boot.start(daemons.versions()[0], bigqueue.UNHURRIED + case.settings, startd=False) as pool:
        case.fill(pool)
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


def processor_seconds(pid: int) -> float:
    """Its own, and that of the children that it has waited for: a schedd forks to answer a query."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def timed(pool: Pool, command: Sequence[str]) -> Trial:
    schedd = pool.daemon_pid("schedd")
    with (pool.home / "output").open("w") as log:
        before, began = processor_seconds(schedd), time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen(command, env=pool.env, stdout=log, stderr=log).pid, 0)
        seconds = time.monotonic() - began
    if status:
        sys.exit(f"{command} failed:\n{(pool.home / 'output').read_text()[-1000:]}")
    return Trial(seconds, usage.ru_maxrss / 1024, processor_seconds(schedd) - before)


def any_held(pool: Pool) -> bool:
    fresh = "JobStatus == 5 && time() - EnteredCurrentStatus < 7 * 86400"
    return bool(pool.condor("condor_q", "-allusers", "-constraint", fresh, "-limit", "1", "-af", "ProcId").strip())


def trial(pool: Pool, case: Case, command: Sequence[str], watched: bool) -> Trial:
    """As many passes as it takes to release every job."""
    if case.passes:
        restore(pool)
    watcher = [*CLIENT, "bystander"] if watched else ["echo", "0"]
    with subprocess.Popen(watcher, env=pool.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bystander:
        passes = [timed(pool, command)]
        while len(passes) < case.passes and any_held(pool):
            passes.append(timed(pool, command))
        longest_wait = float(bystander.communicate()[0])
    if any_held(pool):
        sys.exit(f"{command} left jobs held after {len(passes)} passes:\n{(pool.home / 'output').read_text()[-1000:]}")
    seconds, megabytes, schedd_seconds, *_ = zip(*passes, strict=True)
    return Trial(sum(seconds), max(megabytes), sum(schedd_seconds), longest_wait, len(passes))


def side_by_side(pool: Pool, case: Case, watched: bool) -> tuple[Trial, Trial]:
    """Ours, and the floor."""
    run = [*AUTORELEASE, "run", "--policy", str(pool.home / "policy.toml")]
    rounds = case.trials if case.passes else QUIET_TRIALS
    trials = [[trial(pool, case, command, watched) for command in (run, [*CLIENT, "floor"])] for _ in range(rounds)]
    ours, floor = (Trial(*map(statistics.median, zip(*some, strict=True))) for some in zip(*trials, strict=True))
    return ours, floor


def loops(pool: Pool, jobs: int, ours: Trial) -> None:
    restore(pool)
    began = time.monotonic()
    pool.condor("sh", "-c", SHELL_LOOP)
    shell = (time.monotonic() - began) / SHELL_SAMPLE
    bindings = float(subprocess.check_output([*CLIENT, "loop"], env=pool.env))
    for name, each in [("shell loop", shell), ("bindings loop", bindings)]:
        print(f"  the {name}, from a sample: {each * jobs:.0f} s, {each * jobs / ours.seconds:.0f} x ours")


def row(title: str, ours: float, other: float, limit: float, unit: str = "s", more: str = "") -> bool:
    met = not limit or ours / other <= limit
    verdict = f"{limit:>7g}  {'ok' if met else 'MISSED'}" if limit else ""
    print(f"{title:46}{ours:7.2f} {unit:2}{other:8.2f} {unit:2}{ours / other:7.2f}{verdict:16}{more}", flush=True)
    return met


def time_case(name: str, results: dict[str, Trial]) -> Iterator[bool]:
    case = CASES[name]
    with saved_queue(case) as pool:
        ours, floor = side_by_side(pool, case, watched=name == "large")
        results[name], passes = ours, f"  in {ours.passes:g} passes" if case.passes > 1 else ""
        schedd = f"{ours.schedd_seconds:6.2f} s {floor.schedd_seconds:5.2f} s{passes}"
        yield row(case.title, ours.seconds, floor.seconds, case.limit, more=schedd)
        if name == "plain":
            loops(pool, 10_000, ours)
    if name == "large" and "plain" in results:
        yield row("  against our time for 10,000", ours.seconds, results["plain"].seconds, 15)
    if case.most_mb:
        yield row("  peak memory", ours.megabytes, case.most_mb, 1, "MB")
    if name == "large":
        yield row("  another client's longest wait", ours.longest_wait, floor.longest_wait, 0.2)


def time_report() -> Iterator[bool]:
    """One job in twenty was killed once."""
    trials = defaultdict(list)
    with boot.start(daemons.versions()[0], bigqueue.UNHURRIED, startd=False) as pool:
        log = pool.home / "job.log"
        forms = {"": [], " --html": ["--html", str(pool.home / "page.html")], " --userlog": ["--userlog", str(log)]}
        for records in (15_000, 150_000):
            jobs = bigqueue.clusters(1, records, lambda chance: bigqueue.finished(4096, chance.random() < 0.05))
            bigqueue.write_history(pool.home / "spool/history", jobs)
            bigqueue.write_event_log(log, records)
            for form, options in forms.items():
                trials[form].append(timed(pool, [*AUTORELEASE, "report", *options]))
    for form, (small, large) in trials.items():
        yield row(f"report{form}, 150,000 jobs against 15,000", large.seconds, small.seconds, 12)
        yield row("  peak memory", large.megabytes, 200, 1, "MB")


def time_undo() -> Iterator[bool]:
    """Against the pass that made the raises."""
    with saved_queue(CASES["plain"]) as pool:
        raising = timed(pool, [*AUTORELEASE, "run", "--min-memory", "60GB"])
        undoing = timed(pool, [*AUTORELEASE, "undo"])
        if pool.jobs("RequestMemory > 16384", "RequestMemory"):
            sys.exit("undo left some jobs as they were.")
    yield row("undo of 10,000 jobs, against their raise", undoing.seconds, raising.seconds, 3)


def time_global() -> Iterator[bool]:
    version = daemons.versions()[0]
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(boot.start(version, startd=False))
        for n in range(4):
            stack.enter_context(boot.start(version, boot.another_schedd(pool, f"s{n}@localhost"), startd=False))
        wait(lambda: len(pool.condor("condor_status", "-schedd", "-af", "Name").split()) == 5, "the schedds")
        five, one = (
            statistics.median(timed(pool, [*AUTORELEASE, "run", *options]).seconds for _ in range(QUIET_TRIALS))
            for options in (["-global"], [])
        )
    yield row("an empty pass on five schedds, against one", five, one, 3)


def time_commands() -> Iterator[bool]:
    """On a large access point, against a small one. The first `run` raises the jobs, and the second finds none."""
    small, large = (seconds_of_commands(*sizes) for sizes in ((20, 30, 100, 5), (9000, 91_000, 25_000, 3000)))
    for command, on_small, on_large in zip(COMMANDS, small, large, strict=True):
        yield row(f"{command}, large against small", on_large, on_small, 0)


def seconds_of_commands(held: int, idle: int, records: int, slots: int) -> list[float]:
    with boot.start(daemons.versions()[0], bigqueue.UNHURRIED + SITE, startd=False) as pool:
        site_like(held, eight_sizes, idle, slots)(pool)
        jobs = bigqueue.clusters(20_000, records, lambda chance: bigqueue.finished(4096, chance.random() < 0.05))
        bigqueue.write_history(pool.home / "spool/history", jobs)
        return [timed(pool, [*AUTORELEASE, *command.split()]).seconds for command in COMMANDS]


def main(names: list[str]) -> int:
    others = {"undo": time_undo, "global": time_global, "report": time_report, "commands": time_commands}
    known = [*CASES, *others]
    if unknown := set(names) - set(known):
        sys.exit(f"No case {', '.join(unknown)}. The cases: {' '.join(known)}")
    print(f"HTCondor {daemons.versions()[0]}, {os.cpu_count()} cores")
    print(f"{'CASE':46}{'OURS':>9}{'AGAINST':>11}{'RATIO':>8}{'LIMIT':>7}{'':10}SCHEDD'S CPU FOR EACH", flush=True)
    met, results = list[bool](), dict[str, Trial]()
    for name in names or known:
        met += others[name]() if name in others else time_case(name, results)
    return 0 if all(met) else 1


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except daemons.NoPool as error:
        sys.exit(str(error))
