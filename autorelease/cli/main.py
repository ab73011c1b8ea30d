"""The commands. A quiet pass is mostly start-up, so what only one command needs is imported there."""

import gc
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import click
import structlog

from autorelease.agent.deadline import within
from autorelease.agent.run import run_pass
from autorelease.agent.survey import survey, unhelped_siblings
from autorelease.cli import options
from autorelease.cli import output as render
from autorelease.cli.logs import configure_logs, logs_are_json
from autorelease.cli.policyfile import factor, load_policy, reload_policy
from autorelease.condor.constraints import select
from autorelease.condor.queue import Reader
from autorelease.condor.saved import SavedQueue
from autorelease.condor.schedd import Schedd, import_bindings
from autorelease.core.policy import Policy
from autorelease.errors import BadInput, CondorError, UserError
from autorelease.units import count, parse_cap, parse_duration, parse_size, plain

log = structlog.get_logger()


@dataclass(frozen=True)
class Setup:
    """The options that say which queue and which policy, and how to log."""

    policy: str | None
    name: str | None
    pool: str | None
    log_format: str
    quiet: bool = False
    ads: str | None = None

    def start(self) -> Policy:
        configure_logs(self.log_format, self.quiet)
        if self.ads is not None and (self.name or self.pool):
            raise BadInput("--ads reads a file, so it does not go with --name or --pool.")
        import_bindings(configured=self.ads is None)
        return load_policy(self.policy)

    def reader(self, policy: Policy, waiting_on: Callable[[str], None] = lambda _: None) -> Reader:
        return Reader(Schedd(self.name, self.pool, waiting_on) if self.ads is None else SavedQueue(self.ads), policy)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="htcondor-autorelease", prog_name="autorelease")
def cli() -> None:
    """Give HTCondor jobs that were killed for memory more of it, and release them.

    A queue superuser acts on everyone's jobs, anyone else on their own. Start with dry-run.
    """


@cli.command("dry-run")
@options.together(options.select, options.saved, options.as_json, options.schedd)
def dry_run(words: tuple[str, ...], constraint: tuple[str, ...], as_json: bool, **shared: Any) -> None:
    """Show what a pass would do, and change nothing."""
    setup = Setup(**shared)
    policy, selection = setup.start(), select(words, constraint)
    reader = setup.reader(policy)
    planned = survey(reader, selection)
    notes = [] if reader.schedd else [render.UNCHECKED]
    if idle := unhelped_siblings(reader, planned.decisions):
        notes.append(
            f"Clusters with several kills still have {count(idle, 'idle job')}; raise_siblings = true could help them."
        )
    if as_json:
        render.print_json(reader, planned, reader.problems, notes)
    else:
        render.print_table(reader, planned, notes)
    fail_on_problems(reader)


@cli.command()
@options.together(options.select, options.passes, options.as_json, options.schedd)
def run(
    words: tuple[str, ...],
    constraint: tuple[str, ...],
    timeout: float,
    metrics_file: str | None,
    as_json: bool,
    **shared: Any,
) -> None:
    """Make one pass: raise and release the jobs held for memory."""
    setup = Setup(**shared)
    policy, selection = setup.start(), select(words, constraint)
    sys.exit(
        timed_pass(
            setup, policy, timeout, partial(run_pass, selection=selection, as_json=as_json, metrics_file=metrics_file)
        )
    )


@cli.command()
@click.option("--every", default="10s", **options.seconds, help="The pause between passes.")
@options.together(options.select, options.passes, options.schedd)
def watch(
    words: tuple[str, ...],
    constraint: tuple[str, ...],
    every: float,
    timeout: float,
    metrics_file: str | None,
    **shared: Any,
) -> None:
    """Make passes until interrupted, rereading the policy each time."""
    setup = Setup(**shared)
    policy, selection = setup.start(), select(words, constraint)
    complaint = ""
    while True:
        timed_pass(
            setup, policy, timeout, partial(run_pass, selection=selection, as_json=False, metrics_file=metrics_file)
        )
        time.sleep(min(every, 86400))
        try:
            policy, complaint = reload_policy(policy), ""
        except BadInput as error:
            if complaint != (complaint := str(error)):
                log.error("policy_rejected", error=complaint, keeping="the last good policy")


@cli.command()
@click.argument("job")
@options.together(options.saved, options.as_json, options.schedd)
def explain(job: str, as_json: bool, **shared: Any) -> None:
    """Tell one job's story, what comes next, and what to type."""
    from autorelease.advice import explain

    setup = Setup(**shared)
    reader = setup.reader(setup.start())
    story = explain.explain(reader, job, {key: plain(shared[key]) for key in ("policy", "pool", "name") if shared[key]})
    print(explain.as_json(story) if as_json else explain.as_text(story))
    fail_on_problems(reader)


@cli.command()
@click.option("--since", default="7d", **options.parsed_by(parse_duration, "TIME"), help="How far back to look.")
@options.together(options.select, options.as_json, options.schedd)
def report(words: tuple[str, ...], constraint: tuple[str, ...], since: float, as_json: bool, **shared: Any) -> None:
    """Show rescues, their cost, and what to request next time."""
    from autorelease.advice import report

    setup = Setup(**shared)
    policy, selection = setup.start(), select(words, constraint)
    reader = setup.reader(policy)
    found = report.report(reader, selection, since)
    print(report.as_json(found) if as_json else f"{render.heading(reader)}\n{report.as_text(found)}")
    fail_on_problems(reader)


@cli.command()
@options.together(options.as_json, options.schedd)
def check(as_json: bool, **shared: Any) -> None:
    """Validate the policy and the connection, and change nothing."""
    from autorelease.agent.check import check

    setup = Setup(**shared)
    reader = setup.reader(setup.start())
    found = check(reader)
    if as_json:
        print(json.dumps({"ok": not reader.problems, **found, "problems": reader.problems}, indent=2))
    else:
        print(*render.table([(topic.capitalize(), text) for topic, text in found.items()]), sep="\n")
    fail_on_problems(reader)


@cli.command()
@click.option(
    "--form",
    type=click.Choice(["expression", "native", "site", "machine-default"], case_sensitive=False),
    default="expression",
    show_default=True,
    help="expression and native are for a submit file; site and machine-default for a pool's configuration.",
)
@click.option("--request", **options.parsed_by(parse_size, "SIZE"), help="The job's first request, such as 2GB.")
@click.option("--rule", metavar="NAME", help="Use this rule of the policy.")
@click.option("--factor", **options.parsed_by(lambda text: factor(float(text)), "NUMBER"), help="Growth at each retry.")
@click.option(
    "--min-memory", "min_memory_mb", **options.parsed_by(parse_size, "SIZE"), help="The least that a retry asks for."
)
@click.option(
    "--max-memory", "max_memory_mb", **options.parsed_by(parse_cap, "SIZE"), help="The most that a retry asks for."
)
@click.option("--max-retries", type=click.IntRange(0, 2**31 - 1), metavar="N", help="The most retries for one job.")
@click.option(
    "--fraction", type=float, help="For machine-default: the part of a machine's memory to share out.  [default: 0.95]"
)
@options.policy
def snippet(
    form: str, request: int | None, rule: str | None, fraction: float | None, policy: str | None, **values: Any
) -> None:
    """Print lines to paste that do the same without the agent. Needs no pool."""
    from autorelease.advice import snippets

    changes = {key: value for key, value in values.items() if value is not None}
    if form in ("expression", "native") and not request:
        raise click.UsageError(f"--form {form} needs the job's first request, such as --request 2GB.")
    if form in ("site", "machine-default") and request is not None:
        raise click.UsageError(f"--form {form} is for all jobs, so it takes no --request.")
    if form == "machine-default":
        if changes or rule:
            raise click.UsageError("--form machine-default has no ladder. Its only setting is --fraction.")
        print(snippets.machine_default_form(0.95 if fraction is None else fraction))
        return
    if fraction is not None:
        raise click.UsageError("--fraction goes only with --form machine-default.")
    import_bindings(configured=False)
    chosen = snippets.narrowed(load_policy(policy), rule, changes)
    if request is None:
        print(snippets.site_form(chosen))
    else:
        values_of = next(one for one in (*chosen.rules, chosen.default) if one.name == rule)
        print((snippets.native_form if form == "native" else snippets.expression_form)(request, values_of))


def timed_pass(setup: Setup, policy: Policy, timeout: float, work: Callable[[Reader], None]) -> int:
    def in_worker(waiting_on: Callable[[str], None]) -> int:
        return reporting(lambda: work(setup.reader(policy, waiting_on)), in_pass=True)

    return reporting(lambda: within(timeout, in_worker), in_pass=True)


def fail_on_problems(reader: Reader) -> None:
    if reader.problems:
        raise CondorError(" ".join(reader.problems))


def reporting(work: Callable[[], int | None], *, in_pass: bool = False) -> int:
    """Turn whatever goes wrong into one message and an exit status. No traceback reaches a user."""
    try:
        return work() or 0
    except BrokenPipeError:  # piped into head, say
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        known = (
            error if isinstance(error, UserError) else UserError(f"Unexpected {plain(repr(error))}. Please report it.")
        )
        if in_pass or logs_are_json():
            log.error("pass_failed" if in_pass else "failed", error=str(known))
        else:
            click.echo(f"Error: {known}", err=True)
        return known.status


def main() -> None:
    # The default actions need no Python code to run, so they also work while the bindings hold the GIL.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.set_threshold(100_000)  # a pass makes many small values and no cycles
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(reporting(lambda: cli(prog_name="autorelease")))
