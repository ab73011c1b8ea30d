"""Hands the jobs on which a pass gave up to the policy's `notify` command."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence

from autorelease.core.decision import Decision
from autorelease.core.suggest import CommandBuilder, command_for
from autorelease.units import duration, printable

SECONDS = 20


def notify(command: Sequence[str], schedd: str, given_up: list[Decision], commands: CommandBuilder) -> list[str]:
    """What went wrong, if anything. Files stand in for pipes, which a command's own children could hold open."""
    jobs = [
        {**decision.fields(), "notify_user": decision.notify_user or None, "command": command_for(decision, commands)}
        for decision in given_up
    ]
    try:
        with tempfile.TemporaryFile("w+") as news, tempfile.TemporaryFile("w+", errors="replace") as output:
            json.dump({"schedd": schedd, "jobs": jobs}, news)
            news.seek(0)
            process = subprocess.Popen(command, stdin=news, stdout=output, stderr=output, process_group=0)
            failure = outcome_of(process)
            output.seek(0)
            said = printable(" ".join(output.read(500).split()))
    except OSError as error:
        failure, said = "could not be started", error.strerror or ""
    if not failure:
        return []
    return [f"The notify command {printable(command[0])} {failure}{': ' if said else ''}{said.rstrip('.')}."]


def outcome_of(process: "subprocess.Popen[bytes]") -> str:
    try:
        status = process.wait(SECONDS)
    except subprocess.TimeoutExpired:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return f"was ended after {duration(SECONDS)}"
    return f"exited with {status}" if status else ""
