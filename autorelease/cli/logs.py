"""Standard error: log events, and a line of progress when a person is watching."""

import contextlib
import copy
import fcntl
import sys
import time
from collections.abc import Iterator, MutableMapping
from functools import lru_cache, partial
from typing import Any

import structlog

from autorelease.core.decision import Decision, Reason
from autorelease.core.holds import host_of
from autorelease.core.table_rows import exact_ids
from autorelease.plan_summary import Summary
from autorelease.survey import Plan
from autorelease.units import printable

ERASE_LINE = "\r\x1b[K"
LONG = 2000  # jobs; fewer are done before anyone could read a line
INFO, ERROR = 20, 40


@contextlib.contextmanager
def alone_on_stderr() -> Iterator[None]:
    """A pipe would mix long writes from several processes."""
    with contextlib.suppress(OSError):
        fcntl.lockf(sys.stderr, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            fcntl.lockf(sys.stderr, fcntl.LOCK_UN)


class Stderr:
    """A log that cannot be written must not stop a rescue. The failure is kept, for the exit status."""

    def __init__(self) -> None:
        self.failure = ""
        self.is_shared = False  # with the passes of other schedds
        self.held_back: list[str] | None = None

    def write(self, text: str) -> None:
        if self.held_back is not None:
            self.held_back.append(text)
            return
        try:
            with alone_on_stderr() if self.is_shared else contextlib.nullcontext():
                sys.stderr.write(text)
                sys.stderr.flush()
        except OSError as error:
            self.failure = f"The log could not be written to standard error: {error.strerror}."

    def info(self, line: str) -> None:
        self.write(f"{line}\n")

    warning = error = info  # structlog calls the method of the event's level

    @contextlib.contextmanager
    def in_one_write(self) -> Iterator[None]:
        lines = self.held_back = []
        try:
            yield
        finally:
            self.held_back = None
            self.write("".join(lines))


class Log:
    """The Observer of a pass."""

    def __init__(self, style: str = "console", quiet: bool = False, speaks_on_a_terminal: bool = False) -> None:
        self.stderr, self.is_json = Stderr(), style == "json"
        self.on_terminal = sys.stderr.isatty() and not self.is_json and not quiet
        self.for_a_person = speaks_on_a_terminal and self.on_terminal  # who is told in short lines, in place of events
        as_json: list[Any] = [structlog.processors.TimeStamper(fmt="iso"), structlog.processors.JSONRenderer()]
        for_the_console = partial(console_line, ERASE_LINE if self.on_terminal else "")
        self.events = structlog.wrap_logger(
            self.stderr,
            processors=[
                structlog.processors.add_log_level,
                *(as_json if self.is_json else [for_the_console]),
            ],
            wrapper_class=structlog.make_filtering_bound_logger(ERROR if quiet else INFO),
        ).bind()

    def naming(self, schedd: str | None) -> "Log":
        """The log of one schedd among several."""
        log = copy.copy(self)
        log.events, log.on_terminal, log.stderr.is_shared = self.events.bind(schedd=schedd), False, True
        return log

    def progress(self, doing: str, done: int, total: int) -> None:
        """The next event, or the last call, wipes the line."""
        if total >= LONG and self.on_terminal:
            self.stderr.write(ERASE_LINE + (f"{doing}: {done:,} of {total:,} jobs" if done < total else ""))

    def pass_done(self, plan: Plan, summary: Summary, seconds: float) -> list[str]:
        if not (self.for_a_person or plan.cut_short_by):
            self.warnings(plan)
            self.events.info("pass_done", **summary.figures, notes=summary.notes or None, seconds=seconds)
        return [self.stderr.failure] if self.stderr.failure else []

    def warnings(self, plan: Plan) -> None:
        if plan.suspects:  # the summary names them at every pass
            for host in plan.suspects.keys() & {host_of(one.job) for one in plan.decisions if one.new_mb}:
                self.events.warning("host_out_of_memory", host=host, advice=plan.suspects[host])
        if unreadable := [decision.job for decision in plan.decisions if decision.reason == Reason.UNREADABLE]:
            self.events.warning("jobs_unreadable", count=len(unreadable), jobs=exact_ids(unreadable))

    def batch_written(self, batch: list[Decision]) -> None:
        if self.for_a_person:
            return
        with self.stderr.in_one_write():
            for decision in batch:
                self.outcome(decision)

    def outcome(self, decision: Decision) -> None:
        if decision.other_resource:
            self.outcome(decision.other_resource)
        if decision.new_mb:
            self.events.info("job_lowered" if decision.action == "lower" else "job_raised", **decision.fields())
        elif decision.reason == Reason.CHANGED:
            self.events.info("job_changed", job=decision.job.id, owner=decision.job.owner)
        elif decision.begins_to_wait:
            self.events.info("job_waits_for_slot", **decision.fields())
        if decision.gives_up:
            self.events.warning("job_given_up", **decision.fields())


def console_line(erase: str, _logger: object, _method: str, event: MutableMapping[str, Any]) -> str:
    head = f"{erase}{timestamp(int(time.time()))} {event.pop('level'):7} {event.pop('event')}"
    below = ""
    if "error" in event:  # a traceback, or a list of problems, goes below the event
        event["error"], *lines = event["error"].split("\n")
        below = "".join(f"\n    {printable(line)}" for line in lines)
    return head + "".join([f" {key}={value!r}" for key, value in event.items() if value is not None]) + below


@lru_cache(maxsize=1)
def timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))
