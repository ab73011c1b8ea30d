"""Runs a pass in a child process, so that it can be ended on time.

Against a frozen daemon the bindings block with the GIL held, where no thread or signal handler runs.
"""

import ctypes
import mmap
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable

from autorelease.errors import CondorError
from autorelease.units import duration

PR_SET_PDEATHSIG = 1
NOTE_BYTES = 512
MAX_WAIT_SECONDS = 2_000_000  # poll() counts milliseconds in 32 bits


def within(seconds: float, work: Callable[[Callable[[str], None]], int]) -> int:
    """The exit status that `work` returns. It is given a function by which to say what it is waiting on."""
    with mmap.mmap(-1, NOTE_BYTES) as note:

        def waiting_on(daemon: str) -> None:
            note[:] = daemon.encode()[:NOTE_BYTES].ljust(NOTE_BYTES)

        def child(parent: int) -> None:
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # a client stopped in mid-edit blocks the schedd
            sys.exit(work(waiting_on) if os.getppid() == parent else 1)

        waiting_on("HTCondor's configuration")
        process = multiprocessing.get_context("fork").Process(target=child, args=[os.getpid()])
        process.start()
        process.join(min(seconds, MAX_WAIT_SECONDS))
        status = process.exitcode
        process.kill()
        process.join()
        process.close()
        daemon = note[:].decode(errors="replace").strip()
    if status is None:
        raise CondorError(
            f"Timed out after {duration(seconds)}, waiting on {daemon}. "
            "Finished batches stay done, and the next pass does the rest."
        )
    if status < 0:
        raise CondorError(f"The pass was killed by signal {-status}. The next pass does the rest.")
    return status
