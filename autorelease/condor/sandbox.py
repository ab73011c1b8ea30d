"""Evaluates job ads in child processes, where a job that crashes, stalls or bloats its reader harms only itself.

An owner's expression is a program. `countMatches` of itself overflows the stack, a backtracking `regexp` runs for
minutes, and 2 KB of chained `join` takes a gigabyte. A child notes in shared memory which job it is on, and writes a
result for each. If it dies, that job is skipped, and a new child does the rest.
"""

import contextlib
import gc
import math
import mmap
import os
import pickle
import re
import resource
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

from autorelease.condor import classads
from autorelease.condor.classads import Ad
from autorelease.condor.expressions import STRING
from autorelease.core.decision import Reason
from autorelease.core.turns import grouped, in_turns
from autorelease.deadline import die_with_parent
from autorelease.errors import DEBUG, CondorError, describe_bug
from autorelease.units import divide_up

T = TypeVar("T")
MOST_CHILDREN, JOBS_FOR_A_CHILD = 2, 500
SPARE_BYTES = 100 * 2**20  # beyond what the process has when it forks
STRIKES = 3  # after which an owner's other jobs with the same expressions are not tried
HARMS: dict[int, str] = {signal.SIGPROF: "takes too long", signal.SIGABRT: "takes too much memory"}
NO_JOB = -1


class Skip(NamedTuple):
    reason: Reason
    why: str
    bug: str = ""  # the traceback, if the fault is ours


OUT_OF_TIME = Skip(Reason.OUT_OF_TIME, "the pass ran short of time before it came to this job")
LIKE_OTHERS = Skip(Reason.UNREADABLE, "it has the same expressions as other jobs that cannot be evaluated")


def evaluate_each(
    ads: Sequence[Ad], work: Callable[[Ad], T], *, seconds_each: float = 1, until: float = math.inf
) -> list[T | Skip]:
    """Return `work` of each ad. Owners take turns, so one whose jobs are slow delays only those.

    `seconds_each` is processor time, so a busy machine makes no job unreadable. `until` is by time.monotonic().
    """
    if DEBUG.get():
        return [caught(work, ad) for ad in ads]
    results: dict[int, T | Skip] = {}
    strikes, harms_by_owner = Counter[str](), Counter[str]()

    def attempt(ad: Ad) -> T | Skip:
        if strikes and strikes[shape_of(ad)] >= STRIKES:
            return LIKE_OTHERS
        signal.setitimer(signal.ITIMER_PROF, seconds_each)  # whose signal ends the process
        return caught(work, ad)

    waiting = list(range(len(ads)))
    while waiting and time.monotonic() < until:
        for child in start_children(ads, of_the_least_harmful_owners(ads, waiting, harms_by_owner), attempt, until):
            harm = child.wait()
            results.update(child.results())
            if harm:
                results[child.current[0]] = Skip(Reason.UNREADABLE, f"evaluating its expressions {harm}")
                strikes[shape_of(ads[child.current[0]])] += 1
                harms_by_owner[owner_of(ads[child.current[0]])] += 1
        waiting = [index for index in waiting if index not in results]
    return [results.get(index, OUT_OF_TIME) for index in range(len(ads))]


def start_children(ads: Sequence[Ad], indexes: list[int], work: Callable[[Ad], Any], until: float) -> list["Child"]:
    shares = min(MOST_CHILDREN, len(os.sched_getaffinity(0)), divide_up(len(indexes), JOBS_FOR_A_CHILD))
    return [Child(ads, indexes[first::shares], work, until) for first in range(shares)]


def of_the_least_harmful_owners(ads: Sequence[Ad], indexes: list[int], harms: Counter[str]) -> list[int]:
    if not harms:
        return indexes
    by_harms = grouped(indexes, lambda index: harms[owner_of(ads[index])])
    return by_harms[min(by_harms)]


def owner_of(ad: Ad) -> str:
    return classads.raw_string(ad, "unparse(Owner)")


def caught(work: Callable[[Ad], T], ad: Ad) -> T | Skip:
    try:
        return work(ad)
    except (MemoryError, RecursionError):
        return Skip(Reason.UNREADABLE, "evaluating its expressions takes too much memory")
    except Exception as error:
        return Skip(Reason.INTERNAL_ERROR, "autorelease has a bug that this job brings out", describe_bug(error))


def first_bug(results: Iterable[object]) -> str:
    """The traceback of the first result that a bug of ours caused; empty if none did."""
    return next((result.bug for result in results if isinstance(result, Skip) and result.bug), "")


def shape_of(ad: Ad) -> str:
    """Its owner and its expressions, without their strings and numbers."""
    bare = re.sub(rf"{STRING}|\d+", "", repr(ad).strip("[ ]"))
    return owner_of(ad) + "".join(sorted(bare.split("; ")))


class Child:
    """A process that works through the ads at some indexes."""

    def __init__(self, ads: Sequence[Ad], indexes: list[int], work: Callable[[Ad], Any], until: float) -> None:
        self.current = memoryview(mmap.mmap(-1, 8)).cast("q")  # the index of the ad that it is on
        self.current[0] = NO_JOB
        self.output = tempfile.TemporaryFile()  # noqa: SIM115  Unlike a pipe, it is never full.
        self.pid = os.fork()
        if not self.pid:
            self.serve(ads, indexes, work, until)

    def serve(self, ads: Sequence[Ad], indexes: list[int], work: Callable[[Ad], Any], until: float) -> NoReturn:
        try:
            confine()
            pickler = pickle.Pickler(self.output)  # one for all results, so that what they share is sent and kept once
            for index in in_turns(indexes, lambda at: owner_of(ads[at]), time.monotonic):
                if time.monotonic() >= until:
                    break
                self.current[0] = index
                pickler.dump((index, work(ads[index])))
                self.output.flush()
            os._exit(0)
        finally:
            os._exit(1)

    def wait(self) -> str | None:
        """Wait for it to end, and return what the job that it died on did to it. None if it finished."""
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        if status > 0 or (status and self.current[0] == NO_JOB):
            raise CondorError(f"The process that evaluates jobs ended with status {status}. Is memory or /tmp full?")
        return HARMS.get(-status, "crashes HTCondor's library") if status else None

    def results(self) -> Iterator[tuple[int, Any]]:
        with self.output, contextlib.suppress(EOFError):
            self.output.seek(0)
            unpickler = pickle.Unpickler(self.output)
            while True:
                yield unpickler.load()


def confine() -> None:
    gc.disable()
    die_with_parent()
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    nowhere = os.open(os.devnull, os.O_WRONLY)  # for the C++ library's last words
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with open("/proc/self/statm") as statm:
        limit = int(statm.read().split()[0]) * mmap.PAGESIZE + SPARE_BYTES
    with contextlib.suppress(ValueError):  # it is lower already
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
