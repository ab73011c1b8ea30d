"""Runs a pool's daemons until its standard input closes, then removes every trace of them.

    keeper.py HOME [CGROUP...] -- COMMAND...

The pipe closes however the pool's user dies, so Ctrl-C and kill -9 clean up as a normal exit does.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def descendants(pid: int) -> Iterator[tuple[int, str]]:
    """The id and name of every process below this one, parents first."""
    children: dict[int, list[tuple[int, str]]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            head, _, tail = stat.read_text(errors="replace").rpartition(")")
            children.setdefault(int(tail.split()[1]), []).append((int(stat.parent.name), head.partition("(")[2]))
    family = list(children.get(pid, []))
    for child, name in family:
        family += children.get(child, [])
        yield child, name


def kill_descendants() -> None:
    while family := list(descendants(os.getpid())):
        for pid, _ in family:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        time.sleep(0.05)


def main(home: str, *rest: str) -> None:
    cgroups, command = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # orphans stay ours to find
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        for cgroup in cgroups:
            os.mkdir(cgroup)
        with open(f"{home}/boot.log", "w") as log:
            print(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log).pid, flush=True)
        sys.stdin.read()
    finally:
        kill_descendants()
        shutil.rmtree(home, ignore_errors=True)
        for cgroup in cgroups:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
