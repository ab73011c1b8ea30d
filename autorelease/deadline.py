"""Runs work in a child process, so that it can be ended on time, and keeps account of where the time goes.

Against a frozen daemon the bindings block with the GIL held, where no thread or signal handler runs.
"""

import contextlib
import ctypes
import json
import mmap
import os
import pickle
import select
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, Generic, NoReturn, TypeVar

from autorelease.errors import DEBUG, CondorError, TimedOut, UserError, as_user_error
from autorelease.units import duration

T = TypeVar("T")
MAX_WAIT_SECONDS = 2_000_000
SHEET_BYTES = 8192
PR_SET_PDEATHSIG = 1


class Timesheet:
    """What a pass is doing and has done, in memory that its parent can read after killing it."""

    def __init__(self) -> None:
        self.began = self.since = time.monotonic()
        self.activity, self.seconds = "evaluating jobs", Counter[str]()
        self.shared = mmap.mmap(-1, SHEET_BYTES)
        self.switch_to(self.activity)

    @contextlib.contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        before = self.activity
        self.switch_to(activity)
        try:
            yield
        finally:
            self.switch_to(before)

    def switch_to(self, activity: str) -> None:
        now = time.monotonic()
        self.seconds[self.activity] += now - self.since  # type: ignore[assignment]
        self.activity, self.since = activity[:300], now
        self.shared[:] = json.dumps([self.activity, now, self.seconds]).encode()[:SHEET_BYTES].ljust(SHEET_BYTES)

    def catch_up(self) -> None:
        """Take over what a child has written."""
        with contextlib.suppress(ValueError):  # it was killed in mid-write
            self.activity, self.since, seconds = json.loads(self.shared[:])
            self.seconds = Counter(seconds)

    def account(self) -> str:
        """Such as "38.2 s waiting on the schedd ap1 to write, 1.3 s evaluating jobs"."""
        self.switch_to(self.activity)
        most = self.seconds.most_common(4)
        return ", ".join(f"{seconds:.1f} s {activity}" for activity, seconds in most if seconds >= most[0][1] / 50)


class Worker(Generic[T]):
    """Work that is under way in a child process. With --debug, it is done here and at once."""

    def __init__(self, seconds: float, work: Callable[[], T]) -> None:
        self.ends_at, self.pipe = time.monotonic() + min(seconds, MAX_WAIT_SECONDS), None
        if DEBUG.get():
            self.value, self.ends_at = work(), 0
            return
        reading, writing = os.pipe()
        parent, self.child = os.getpid(), os.fork()
        if not self.child:
            os.close(reading)
            serve(parent, work, os.fdopen(writing, "wb"))
        os.close(writing)
        self.pipe = os.fdopen(reading, "rb")

    def is_over(self) -> bool:
        return self.pipe is None or time.monotonic() >= self.ends_at or wait_for_any([self], 0)

    def result(self) -> T:
        """What the work returns or raises, or else TimedOut."""
        if self.pipe is None:
            return self.value
        try:
            if not wait_for_any([self], self.ends_at):
                raise TimedOut
            answer = self.pipe.read()
        finally:
            status = self.end()
        if not answer:
            ending = f"signal {-status}" if status < 0 else f"status {status}"
            raise CondorError(f"The pass was ended by {ending}. What it had written stays done.")
        result, error = pickle.loads(answer)
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def end(self) -> int:
        os.kill(self.child, signal.SIGKILL)
        if self.pipe:
            self.pipe.close()
        return os.waitstatus_to_exitcode(os.waitpid(self.child, 0)[1])


def wait_for_any(workers: Iterable[Worker[Any]], until: float) -> bool:
    """Whether one of them has answered by that time, which is by time.monotonic()."""
    poll = select.poll()
    for worker in workers:
        if worker.pipe:
            poll.register(worker.pipe, select.POLLIN)
    return bool(poll.poll(1000 * max(0, until - time.monotonic())))


def run_with_deadline(seconds: float, work: Callable[[], T]) -> T:
    return Worker(seconds, work).result()


def side_by_side(seconds: float, works: Iterable[Callable[[], T]]) -> list[T | UserError]:
    """What each returns or raises. One that hangs or fails costs the others nothing."""
    results: list[T | UserError] = []
    for worker in [Worker(seconds, work) for work in works]:
        try:
            results.append(worker.result())
        except TimedOut:
            results.append(TimedOut(f"Timed out after {duration(seconds)}."))
        except UserError as error:
            results.append(error)
    return results


def serve(parent: int, work: Callable[[], object], pipe: IO[bytes]) -> NoReturn:
    try:
        die_with_parent()
        signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # a client stopped in mid-edit blocks the schedd
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if os.getppid() == parent:
            try:
                answer = pickle.dumps((work(), None))
            except Exception as error:
                answer = pickle.dumps((None, as_user_error(error)))
            pipe.write(answer)
            pipe.close()
    finally:
        os._exit(0)


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
