"""When a pass must stop writing, so that it can finish its batch and tell what it did before it is killed."""

import time
from collections.abc import Callable

SECONDS_TO_TELL_OF_A_JOB = 2e-5  # in the summary, JSON and metrics


class Budget:
    def __init__(self, timeout: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock, self.killed_at, self.reserve = clock, clock() + timeout, timeout / 5
        self.last_asked: float | None = None
        self.longest_step = 0.0

    def has_time(self, jobs: int) -> bool:
        """Whether to begin another write. The first is always allowed, or a short timeout would let nothing be done."""
        before, self.last_asked = self.last_asked, self.clock()
        if before is None:
            return True
        self.longest_step = max(self.longest_step, self.last_asked - before)
        needed = max(self.reserve, 2 * self.longest_step) + jobs * SECONDS_TO_TELL_OF_A_JOB
        return self.last_asked + needed < self.killed_at
