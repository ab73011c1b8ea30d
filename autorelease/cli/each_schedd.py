"""Runs a command on each of its schedds. With several, they run side by side, and one that fails stops no other."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from autorelease.agent.one_pass import Pass, PassResult
from autorelease.cli.logs import Log
from autorelease.cli.options import Setup
from autorelease.deadline import side_by_side
from autorelease.errors import BadInput, UserError
from autorelease.plan_summary import Summary
from autorelease.units import printable

T = TypeVar("T")


def on_each_schedd(setup: Setup, work: Callable[[Setup], T], seconds: float = math.inf) -> tuple[list[T], list[str]]:
    """The results, and what went wrong on the schedds that gave none."""
    if not setup.has_several and seconds == math.inf:
        return [work(setup)], []
    each = setup.for_each_schedd()
    results, problems = [], []
    for one, result in zip(each, side_by_side(seconds, [partial(work, one) for one in each]), strict=True):
        if not isinstance(result, UserError):
            results.append(result)
        elif setup.has_several:
            problems.append(about(one, str(result)))
        else:
            raise result
    return results, problems


def about(one: Setup, text: str) -> str:
    return f"On {printable(one.name or '')}: {text}"


def log_for(one: Setup, setup: Setup, log: Log) -> Log:
    return log.naming(one.name) if setup.has_several else log


def result_of(under_way: Pass, setup: Setup) -> PassResult:
    """A selection that one schedd refuses may suit the others."""
    try:
        return under_way.result()
    except BadInput as error:
        if not setup.has_several:
            raise
        return PassResult(Summary(problems=[str(error)]), cannot_write=True)
