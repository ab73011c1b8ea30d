"""Hands the jobs on which a pass gave up to the policy's `notify` command."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence

from autorelease.agent.one_pass import PassResult
from autorelease.core.suggest import CommandBuilder, command_for
from autorelease.units import duration, printable

SECONDS = 20


def notify(command: Sequence[str], result: PassResult, commands: CommandBuilder) -> list[str]:
    """Run the command, and return what went wrong. Files stand in for pipes, which its children could hold open."""
    if not (command and result.given_up):
        return []
    schedd, for_owners = result.summary.figures["schedd"], commands._replace(policy_options=())
    jobs = [
        {**decision.fields(), "notify_user": decision.notify_user or None, "command": command_for(decision, for_owners)}
        for decision in result.given_up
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
