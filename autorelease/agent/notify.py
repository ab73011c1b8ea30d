"""Hands each owner's given-up jobs to the policy's `notify` command, and notes on the jobs whether that worked."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from autorelease.agent.apply import apply, flat
from autorelease.condor.constraints import with_ids
from autorelease.condor.live.schedd import Schedd
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Scope
from autorelease.core import notices, table_rows
from autorelease.core.decision import Change, Decision
from autorelease.core.job import Job, Notice, NoticeState
from autorelease.core.policy import Policy
from autorelease.core.suggest import CommandBuilder, advice_for, command_for
from autorelease.core.turns import grouped
from autorelease.deadline import run_with_deadline
from autorelease.errors import Bug, CondorError
from autorelease.survey import Survey
from autorelease.units import duration, plural, printable

SECONDS = 20  # for one run of the command, and after which no more are started
OWNERS_AT_ONCE = 16  # a stock exim takes 20 connections
TIMEOUT_SECONDS = 60


def send_notices(name: str | None, pool: str | None, policy: Policy, jobs: list[Job]) -> list[str]:
    """Send the notices that a pass found due, and return what went wrong."""
    try:
        return run_with_deadline(TIMEOUT_SECONDS, lambda: Notifier(Schedd(name, pool), policy).send(jobs))
    except (CondorError, Bug) as error:
        return [f"Notices could not be sent, and will be tried again. {error}".strip()]


@dataclass
class Notifier:
    schedd: Schedd
    policy: Policy

    def send(self, jobs: list[Job]) -> list[str]:
        """The jobs are read again, since the pass has just written to them and another copy may have too."""
        as_the_site, began = self.schedd.access.is_superuser, time.monotonic()
        survey = Survey(Reader(self.schedd, self.policy), Scope(), is_for_notices=True)
        decisions = [decision for decision in survey.decide_about(with_ids(jobs), len(jobs)) if not decision.change]
        owners = list(grouped(notices.due_now(decisions, as_the_site, time.time()), owner_of).values())
        problems: list[str] = []
        while owners and time.monotonic() < began + SECONDS:
            some, owners = owners[:OWNERS_AT_ONCE], owners[OWNERS_AT_ONCE:]
            problems += self.send_side_by_side(flat(some))
        return problems

    def send_side_by_side(self, decisions: list[Decision]) -> list[str]:
        """Of racing copies, only the one that marks a job as tried goes on with it."""
        by_owner = grouped(self.mark(decisions, NoticeState.TRIED), owner_of)
        inputs = [self.input_for(theirs) for theirs in by_owner.values()]
        with ThreadPoolExecutor(OWNERS_AT_ONCE) as threads:
            failures = dict(zip(by_owner, threads.map(self.run_command, inputs), strict=True))
        told = [theirs for owner, theirs in by_owner.items() if not failures[owner]]
        self.mark(flat(told), NoticeState.SENT)
        return [
            f"{owner} was not told of {plural(len(by_owner[owner]), 'job')}, and will be tried again: {failure}."
            for owner, failure in failures.items()
            if failure
        ]

    def mark(self, decisions: list[Decision], state: NoticeState) -> list[Decision]:
        """Write the notice's new state, and return the jobs that took it, as they now are."""
        notice, as_the_site = Notice(state, int(time.time())), self.schedd.access.is_superuser
        notes = [
            one._replace(change=Change(notices.with_notice(one.job.record, as_the_site, notice))) for one in decisions
        ]
        written = flat(apply(self.schedd, notes, lambda: True))
        return [decision.as_written() for decision in written if decision.change]

    def input_for(self, theirs: list[Decision]) -> dict[str, object]:
        """These names are public."""
        connection, site = self.schedd.connection, self.schedd.site()
        commands = CommandBuilder(connection.pool, connection.wanted, binds_owners=self.schedd.access.is_superuser)
        theirs = sorted(theirs, key=lambda decision: (decision.job.cluster, decision.job.proc))
        jobs = [
            {**one.fields(), "notify_user": one.notify_user or None, "command": command_for(one, commands)}
            for one in theirs
        ]
        rows = [
            {
                "jobs": table_rows.ids(row),
                "count": len(row),
                "why": table_rows.why(row),
                "advice": advice_for(row, commands),
                "command": command_for(row[0], commands),
            }
            for row in table_rows.fold(theirs)
        ]
        contact = self.policy.contact or None
        return {"schedd": self.schedd.name, "jobs": jobs, "rows": rows, "contact": contact, "domain": site.mail_domain}

    def run_command(self, news: dict[str, object]) -> str:
        """Returns how it failed, if it did. Files stand in for pipes, which the command's children could hold open."""
        command = self.policy.notify
        try:
            with tempfile.TemporaryFile("w+") as stdin, tempfile.TemporaryFile("w+", errors="replace") as output:
                json.dump(news, stdin)
                stdin.seek(0)
                failure = outcome_of(command, stdin.fileno(), output.fileno())
                output.seek(0)
                said = printable(" ".join(output.read(500).split())).rstrip(".")
        except OSError as error:
            failure, said = "could not be started", error.strerror or ""
        if not failure:
            return ""
        return f"the notify command {printable(command[0])} {failure}" + (f": {said}" if said else "")


def owner_of(decision: Decision) -> str:
    return decision.job.owner


def outcome_of(command: Sequence[str], stdin: int, output: int) -> str:
    process = subprocess.Popen(command, stdin=stdin, stdout=output, stderr=output, process_group=0)
    try:
        status = process.wait(SECONDS)
    except subprocess.TimeoutExpired:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return f"was ended after {duration(SECONDS)}"
    return f"exited with {status}" if status else ""
