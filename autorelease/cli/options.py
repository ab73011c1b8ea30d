"""The options that several commands share."""

import os
from collections.abc import Callable
from typing import Any

import click

from autorelease.units import parse_duration

Command = Callable[..., Any]


def parsed_by(parse: Callable[[str], object], metavar: str) -> dict[str, Any]:
    """Keywords for an option whose text is read by one of our own parsers."""

    def callback(_context: click.Context, _option: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            raise click.BadParameter(f"{error}.") from None

    return {"callback": callback, "metavar": metavar, "show_default": True}


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def not_empty(text: str) -> str:
    """An unset shell variable must not quietly mean the local schedd."""
    if not text.strip():
        raise ValueError("it is empty")
    return text


def writable_place(path: str) -> str:
    if os.path.isdir(path) or not os.access(os.path.dirname(not_empty(path)) or ".", os.W_OK):
        raise ValueError(f"{path!r} is not a file in a folder that this user can write to")
    return path


seconds = parsed_by(lambda text: parse_duration(text, "s"), "TIME")

policy = click.option(
    "--policy",
    metavar="FILE",
    help="The policy. Else $AUTORELEASE_POLICY, ~/.config/autorelease/policy.toml, "
    "/etc/autorelease/policy.toml, or the built-in one.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
saved = click.option(
    "--ads", metavar="FILE", help="Read what condor_q -long or -json saved (- for stdin), not a live queue."
)
# There is no -n, -p or -c: click would read -const as -c onst.
schedd = together(
    policy,
    click.option("--name", "-name", **parsed_by(not_empty, "SCHEDD"), help="A schedd other than the local one."),
    click.option("--pool", "-pool", **parsed_by(not_empty, "HOST"), help="A collector other than the configured one."),
    click.option(
        "--log-format",
        type=click.Choice(["console", "json"]),
        default="console",
        show_default=True,
        help="The form of events and errors on stderr.",
    ),
)
select = together(
    click.argument("words", nargs=-1, metavar="[CLUSTER | JOB | OWNER]..."),
    click.option(
        "--constraint", "-constraint", metavar="EXPR", multiple=True, help="Only jobs for which this is true."
    ),
)
passes = together(
    click.option("--timeout", default="50s", **seconds, help="Give up on a pass after this long."),
    click.option(
        "--metrics-file", **parsed_by(writable_place, "PATH"), help="Write Prometheus metrics after each good pass."
    ),
    click.option("--quiet", is_flag=True, help="Log nothing unless something failed."),
)
