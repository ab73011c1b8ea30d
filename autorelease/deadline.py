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
from collections.abc import Callable, Iterator
from typing import IO, NoReturn, TypeVar

from autorelease.errors import DEBUG, CondorError, TimedOut, as_user_error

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


def run_with_deadline(seconds: float, work: Callable[[], T]) -> T:
    """What `work` returns or raises, or else TimedOut."""
    if DEBUG.get():
        return work()
    reading, writing = os.pipe()
    parent, child = os.getpid(), os.fork()
    if not child:
        os.close(reading)
        serve(parent, work, os.fdopen(writing, "wb"))
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        try:
            if not select.select([pipe], [], [], min(seconds, MAX_WAIT_SECONDS))[0]:
                raise TimedOut
            answer = pipe.read()
        finally:
            os.kill(child, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if not answer:
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        raise CondorError(f"The pass was ended by {ending}. What it had written stays done.")
    result, error = pickle.loads(answer)
    if error:
        raise error
    return result  # type: ignore[no-any-return]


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
