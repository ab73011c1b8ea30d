"""The options that several commands share, and what they add up to."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from fractions import Fraction
from typing import Any

import click

from autorelease import policy_file
from autorelease.condor.live.bindings import import_bindings, unreadable_config
from autorelease.condor.live.schedd import Schedd
from autorelease.condor.queue import Queue
from autorelease.condor.selection import JOB_IDS, Selection, parse_selection
from autorelease.core.policy import Policy
from autorelease.core.suggest import CommandBuilder
from autorelease.errors import DEBUG, BadInput, CondorError
from autorelease.units import parse_cap, parse_duration, parse_size, printable, size

Command = Callable[..., Any]
Moment = Callable[[int], int]
MAX_QUEUE_FILE_MB = 500


@dataclass(frozen=True)
class Setup:
    """Which policy, which queue, and which jobs."""

    policy: str | None = None
    factor: Fraction | None = None
    min_memory_mb: int | None = None
    max_memory_mb: int | None = None
    max_retries: int | None = None
    names: tuple[str, ...] = ()
    everywhere: bool = False
    pool: str | None = None
    ads: tuple[str, ...] = ()
    userlogs: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    constraint: tuple[str, ...] = ()
    allusers: bool = False

    def __post_init__(self) -> None:
        if self.ads and self.userlogs:
            raise BadInput("Give --ads or --userlog, and not both: a job that is in both would count twice.")
        if self.reads_files and (self.names or self.pool or self.everywhere):
            raise BadInput("--ads and --userlog read files, so they do not go with --name, --pool or --global.")
        if self.names and self.everywhere:
            raise BadInput("--global is every schedd of the pool, so it does not go with --name.")

    @property
    def reads_files(self) -> bool:
        return bool(self.ads or self.userlogs)

    @property
    def more_files(self) -> list[str]:
        """The shell makes `--ads history*` into one option and some words, which are not owners."""
        words = [word for word in self.words if self.reads_files and not JOB_IDS.fullmatch(word)]
        return [word for word in words if "/" in word or os.path.isfile(word)]

    @property
    def name(self) -> str | None:
        return self.names[0] if self.names else None

    @property
    def has_several(self) -> bool:
        """With --global, the output has the same form however many schedds there are."""
        return self.everywhere or len(set(self.names)) > 1

    def for_each_schedd(self) -> list["Setup"]:
        if not self.has_several:
            return [self]
        if ids := [word.text for word in self.selection.words if word.cluster is not None]:
            raise BadInput(
                f"{ids[0]} would be other jobs on each schedd. Give one --name, or select by owner or by --constraint."
            )
        names = Schedd(None, self.pool).connection.all_schedds() if self.everywhere else dict.fromkeys(self.names)
        if not names:
            raise CondorError("The collector knows no schedd. Check --pool, and that condor_status -schedd lists some.")
        return [replace(self, names=(name,), everywhere=False) for name in names]

    @property
    def selection(self) -> Selection:
        files = set(self.more_files)
        return parse_selection([word for word in self.words if word not in files], self.constraint, self.allusers)

    @property
    def values(self) -> dict[str, Any]:
        """Those that the command line puts in place of the policy's."""
        names = ("factor", "min_memory_mb", "max_memory_mb", "max_retries")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @property
    def commands(self) -> CommandBuilder:
        options = ["--policy", printable(self.policy)] if self.policy else []
        for name, value in self.values.items():
            text = size(value).replace(" ", "") if value and name.endswith("_mb") else f"{float(value):.10g}"
            options += [f"--{name.removesuffix('_mb').replace('_', '-')}", text]
        return CommandBuilder(self.pool and printable(self.pool), self.name and printable(self.name), tuple(options))

    def load_policy(self, offline: bool = False) -> Policy:
        """The file's own values: see `with_values`."""
        is_live = not (self.reads_files or offline)
        unreadable = is_live and unreadable_config()
        import_bindings(configured=is_live and not unreadable)
        policy = policy_file.load_policy(self.policy)
        if unreadable:
            raise CondorError(f"No HTCondor configuration: CONDOR_CONFIG is {unreadable!r}, which cannot be read.")
        return policy

    def with_values(self, policy: Policy) -> Policy:
        if {"factor", "min_memory_mb"} & self.values.keys():  # on which a list of sizes would have no effect
            policy = policy.with_values(sizes_mb=())
        return policy.with_values(**self.values)

    def open_queue(self, policy: Policy, max_mb: int = MAX_QUEUE_FILE_MB, also_read: str = "") -> Queue:
        if not self.reads_files:
            return Schedd(self.name, self.pool)
        from autorelease.condor.files.saved_queue import Files, SavedQueue  # which a pass does without

        files = Files([*self.ads, *self.userlogs, *self.more_files], are_event_logs=bool(self.userlogs))
        return SavedQueue(files, policy, [*self.constraint, also_read], max_mb)


def parsed_by(parse: Callable[[str], object], metavar: str) -> dict[str, Any]:
    """Keywords for an option whose text is read by one of our own parsers."""

    def callback(_context: click.Context, _option: click.Parameter, text: str | tuple[str, ...] | None) -> object:
        try:
            if isinstance(text, tuple):
                return tuple(map(parse, text))
            return None if text is None else parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error) if str(error).endswith("?") else f"{error}.") from None

    return {"callback": callback, "metavar": metavar, "show_default": True}


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def example(*lines: str) -> str:
    """For the end of a --help. Click does not wrap a paragraph that starts with \\b."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


def not_empty(text: str) -> str:
    """An unset shell variable must not quietly mean the local schedd."""
    if not text.strip():
        raise ValueError("it is empty")
    return text


def attribute(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", text.strip(), re.ASCII):
        raise ValueError(f"{text!r} is not the name of a job attribute, such as AcctGroup")
    return text.strip()


def parse_factor(text: str) -> Fraction:
    if float(text) == 1:
        raise ValueError("with 1, a request would never grow. For a fixed step, set factor and step in a policy")
    return policy_file.factor(float(text))


def parse_moment(text: str) -> Moment:
    """A length of time before the present, or a date in local time. Given the present, the result gives the time."""
    try:
        if "-" in text:
            when = max(0, int(datetime.fromisoformat(text.strip()).timestamp()))
            return lambda _now: when
        ago = parse_duration(text)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a length of time (30d) or a date (2026-12-01)") from None
    return lambda now: max(0, int(now - ago))


moment = parsed_by(parse_moment, "TIME | DATE")
seconds = parsed_by(lambda text: parse_duration(text, "s"), "TIME")

policy = together(
    click.option(
        "--policy",
        metavar="FILE",
        help="The policy file. The default is the first that exists of $AUTORELEASE_POLICY, "
        "~/.config/autorelease/policy.toml and /etc/autorelease/policy.toml, or else the built-in policy.",
    ),
    click.option(
        "--debug",
        is_flag=True,
        expose_value=False,
        callback=lambda _context, _option, wanted: DEBUG.set(wanted),
        help="Show the traceback of any error, and work in one process. There is then no timeout.",
    ),
)
policy_values = together(
    policy,
    click.option("--factor", **parsed_by(parse_factor, "NUMBER"), help="Multiply the request by this at each retry."),
    click.option(
        "--min-memory", "min_memory_mb", **parsed_by(parse_size, "SIZE"), help="The least that a retry asks for."
    ),
    click.option(
        "--max-memory", "max_memory_mb", **parsed_by(parse_cap, "SIZE"), help="The most that a retry asks for."
    ),
    click.option("--max-retries", type=click.IntRange(0, 2**31 - 1), metavar="N", help="The most retries for one job."),
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
saved = click.option(
    "--ads",
    metavar="FILE",
    multiple=True,
    help="Read job ads saved with -long or -json, and not a schedd. It takes several files, a folder, or - for stdin.",
)
userlog = click.option(
    "--userlog", "-userlog", "userlogs", metavar="FILE", multiple=True, help="Read job event logs, and not a schedd."
)
# There is no -n, -p or -c: click would read -const as -c onst.
schedd = together(
    click.option(
        "--name",
        "-name",
        "names",
        multiple=True,
        **parsed_by(not_empty, "SCHEDD"),
        help="A schedd other than the local one. Repeat it for several.",
    ),
    click.option("--global", "-global", "everywhere", is_flag=True, help="Every schedd of the pool."),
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
    click.argument("words", nargs=-1, metavar="[CLUSTER | JOB | DAG | OWNER]..."),
    click.option(
        "--constraint", "-constraint", metavar="EXPR", multiple=True, help="Only jobs for which this is true."
    ),
    click.option("--allusers", "-allusers", is_flag=True, help="Everyone's jobs, not only your own."),
)
timeout = click.option("--timeout", default="50s", **seconds, help="The longest that a pass may take.")
metrics = click.option("--metrics-file", **parsed_by(not_empty, "PATH"), help="Write Prometheus metrics to this file.")
passes = together(timeout, metrics, click.option("--quiet", is_flag=True, help="Log nothing unless something failed."))
