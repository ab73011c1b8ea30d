"""`run`: one pass on each schedd, side by side."""

import io
import math
import sys
from dataclasses import replace
from functools import partial

from autorelease.agent.notify import send_notices
from autorelease.agent.one_pass import Agent, Pass, PassResult
from autorelease.cli import plan_text
from autorelease.cli.each_schedd import about, log_for, result_of
from autorelease.cli.logs import Log
from autorelease.cli.options import Setup
from autorelease.cli.terminal_view import TerminalView
from autorelease.core.policy import Policy
from autorelease.deadline import Worker
from autorelease.plan_summary import Summary


def run_once(agent: Agent, setup: Setup, log: Log, as_json: bool) -> int:
    """Returns the exit status."""
    policy = setup.with_values(setup.load_policy())
    each = setup.for_each_schedd()
    passes = [Pass(replace(agent, name=one.name, observer=log_for(one, setup, log)), policy) for one in each]
    results = [result_of(under_way, setup) for under_way in passes]
    if as_json:
        print_json(setup, each, [result.summary for result in results])
    notifying = start_notices(each, results, policy)
    for one, result in zip(each, results, strict=True):
        result.summary.problems += notifying[one].result() if one in notifying else []
        tell(result.summary, one, setup, log)
    return int(any(result.summary.problems for result in results))


def start_notices(each: list[Setup], results: list[PassResult], policy: Policy) -> dict[Setup, Worker[list[str]]]:
    return {
        one: Worker(math.inf, partial(send_notices, one.name, one.pool, policy, result.notices_due))
        for one, result in zip(each, results, strict=True)
        if result.notices_due
    }


def tell(summary: Summary, one: Setup, setup: Setup, log: Log) -> None:
    if log.for_a_person:
        TerminalView(log, one.name if setup.has_several else None).show_one_pass(summary, one)
    elif summary.problems:
        log_for(one, setup, log).events.error("pass_failed", error=" ".join(summary.problems))


def print_json(setup: Setup, each: list[Setup], summaries: list[Summary]) -> None:
    done = [summary for summary in summaries if summary.figures]
    failed = [about(one, " ".join(its.problems)) for one, its in zip(each, summaries, strict=True) if not its.figures]
    try:
        if done or setup.has_several:
            plan_text.print_json(done, setup.has_several, failed)
    except OSError as error:
        sys.stdout = io.StringIO()  # or the flush at the end would fail in turn
        problem = f"The pass is done, but its JSON could not be written to standard output: {error.strerror}."
        summaries[0].problems.append(problem)
