"""Evaluates job ads in a child process, where a job that crashes, stalls or bloats its reader harms only itself.

An owner's expression is a program. `countMatches` of itself overflows the stack, a backtracking `regexp` runs for
minutes, and 2 KB of chained `join` takes a gigabyte. The child notes in shared memory which job it is on. If it dies,
that job is skipped, and a new child does the rest.
"""

import contextlib
import ctypes
import gc
import math
import mmap
import os
import pickle
import re
import resource
import select
import signal
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

from autorelease.condor import classads
from autorelease.condor.classads import Ad
from autorelease.condor.expressions import STRING
from autorelease.core.decision import Reason
from autorelease.core.turns import grouped
from autorelease.errors import DEBUG, CondorError, describe_bug
from autorelease.units import divide_up

T = TypeVar("T")
Lines = deque[deque[int]]  # of indexes of ads
MOST_CHILDREN, JOBS_FOR_A_CHILD = 2, 500
TURN_SECONDS = 0.05
SPARE_BYTES = 100 * 2**20  # beyond what the process has when it forks
STRIKES = 3  # after which an owner's other jobs with the same expressions are not tried
HARMS = {signal.SIGPROF: "takes too long", signal.SIGABRT: "takes too much memory"}
NO_JOB = -1
PR_SET_PDEATHSIG = 1


class Skip(NamedTuple):
    reason: Reason
    why: str
    bug: str = ""  # the traceback, if the fault is ours


OUT_OF_TIME = Skip(Reason.OUT_OF_TIME, "the pass ran short of time before it came to this job")
LIKE_OTHERS = Skip(Reason.UNREADABLE, "it has the same expressions as other jobs that cannot be evaluated")


def evaluate_each(
    ads: Sequence[Ad], work: Callable[[Ad], T], *, seconds_each: float = 1, until: float = math.inf
) -> list[T | Skip]:
    """`work` of each ad. Owners take turns, so one whose jobs are slow delays only those.

    `seconds_each` is processor time, so a busy machine makes no job unreadable. `until` is by time.monotonic().
    """
    if DEBUG.get():
        return [caught(lambda index: work(ads[index]), index) for index in range(len(ads))]
    results: list[T | Skip] = [OUT_OF_TIME] * len(ads)
    strikes: Counter[str] = Counter()

    def attempt(index: int) -> T | Skip:
        if strikes and strikes[shape_of(ads[index])] >= STRIKES:
            return LIKE_OTHERS
        signal.setitimer(signal.ITIMER_PROF, seconds_each)  # whose signal ends the process
        return work(ads[index])

    children = [Child(attempt, lines, until) for lines in shared_out(ads)]
    while children:
        child = select.select(children, [], [])[0][0]
        children.remove(child)
        harm, lines = child.wait(), child.lines
        for turn in child.turns():  # repeat here what each turn did to the child's copy of the lines
            for result in turn:
                results[lines[0].popleft()] = result
            next_owner(lines)
        if harm:
            results[child.index] = Skip(Reason.UNREADABLE, f"evaluating its expressions {harm}")
            strikes[shape_of(ads[child.index])] += 1
            lines[0].remove(child.index)
            next_owner(lines)
            children.append(Child(attempt, lines, until))
    return results


def shared_out(ads: Sequence[Ad]) -> Iterator[Lines]:
    """For each child, a line of jobs for each owner."""
    children = min(MOST_CHILDREN, len(os.sched_getaffinity(0)), divide_up(len(ads), JOBS_FOR_A_CHILD))
    for child in range(children):
        share = range(child, len(ads), children)
        yield deque(
            map(deque, grouped(share, lambda index: classads.raw_string(ads[index], "unparse(Owner)")).values())
        )


def next_owner(lines: Lines) -> None:
    if line := lines.popleft():
        lines.append(line)


def shape_of(ad: Ad) -> str:
    """Its owner and its expressions, without their strings and numbers."""
    bare = re.sub(rf"{STRING}|\d+", "", repr(ad).strip("[ ]"))
    return classads.source(ad, "Owner") + "".join(sorted(bare.split("; ")))


class Child:
    """A process that works through the lines of jobs, and writes down the results of each owner's turn."""

    def __init__(self, work: Callable[[int], Any], lines: Lines, until: float) -> None:
        self.current = memoryview(mmap.mmap(-1, 8)).cast("q")
        self.current[0] = NO_JOB
        self.lines = lines
        self.output = tempfile.TemporaryFile()  # noqa: SIM115  Unlike a pipe, it is never full.
        self.ended, alive = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            self.serve(work, lines, until)
        os.close(alive)

    def fileno(self) -> int:
        """For select(): a pipe that closes when the child ends."""
        return self.ended

    @property
    def index(self) -> int:
        return self.current[0]

    def serve(self, work: Callable[[int], Any], lines: Lines, until: float) -> NoReturn:
        try:
            confine()
            pickler = pickle.Pickler(self.output)  # one for all turns, so that what they share is sent and kept once
            while lines and (now := time.monotonic()) < until:
                turn: list[Any] = []
                while lines[0] and (not turn or time.monotonic() < now + TURN_SECONDS):
                    self.current[0] = lines[0].popleft()
                    turn.append(caught(work, self.index))
                signal.setitimer(signal.ITIMER_PROF, 0)
                self.current[0] = NO_JOB
                pickler.dump(turn)
                self.output.flush()
                next_owner(lines)
            os._exit(0)
        finally:
            os._exit(1)

    def turns(self) -> Iterator[list[Any]]:
        with self.output, contextlib.suppress(EOFError):
            self.output.seek(0)
            unpickler = pickle.Unpickler(self.output)
            while True:
                yield unpickler.load()

    def wait(self) -> str | None:
        """What the job that it died on did to it. None if it finished."""
        os.close(self.ended)
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        if status and self.index == NO_JOB:
            raise CondorError(f"The process that evaluates jobs ended with status {status}. Is memory short?")
        return HARMS.get(-status, "crashes HTCondor's library") if status else None  # type: ignore[call-overload]


def caught(work: Callable[[int], T], index: int) -> T | Skip:
    try:
        return work(index)
    except (MemoryError, RecursionError):
        return Skip(Reason.UNREADABLE, "evaluating its expressions takes too much memory")
    except Exception as error:
        return Skip(Reason.INTERNAL_ERROR, "autorelease has a bug that this job brings out", describe_bug(error))


def first_bug(results: Iterable[object]) -> str:
    """The traceback of the first result that a bug of ours caused; empty if none did."""
    return next((result.bug for result in results if isinstance(result, Skip) and result.bug), "")


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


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
