"""The commands. Each reads its options, calls the layer below, and prints."""

import errno
import gc
import itertools
import os
import signal
import sys
import time
import traceback
from dataclasses import replace
from functools import partial
from typing import Any

import click

from autorelease.agent.metrics import samples_of, write_metrics
from autorelease.agent.one_pass import Agent, scope_for_writing
from autorelease.cli import options, plan_text, screen
from autorelease.cli.each_schedd import log_for, on_each_schedd
from autorelease.cli.logs import Log
from autorelease.cli.options import Moment, Setup, example
from autorelease.cli.run_once import run_once
from autorelease.condor.live.schedd import Schedd
from autorelease.condor.selection import resolve
from autorelease.errors import DEBUG, BadInput, CondorError, UserError, as_user_error
from autorelease.plan_summary import Summary
from autorelease.units import parse_request

# Each command that only reads imports its own modules, which spares a quiet pass a tenth of its time.


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": screen.PROSE_WIDTH},
    epilog=example("autorelease dry-run", "autorelease watch 4211 --until-done"),
)
@click.version_option(package_name="htcondor-autorelease", prog_name="autorelease")
def cli() -> None:
    """Give HTCondor jobs that were killed for memory more of it, and release them.

    It acts on your own jobs, or on everyone's if you are a queue superuser. One round of finding, raising and
    releasing jobs is called a pass. Start with dry-run, which previews one.
    """


def start(shared: dict[str, Any], speaks_on_a_terminal: bool = False) -> tuple[Setup, Log]:
    """Read the options that commands share. The log is left where main() can find it, to tell of an error."""
    log = Log(shared.pop("log_format", "console"), shared.pop("quiet", False), speaks_on_a_terminal)
    click.get_current_context().obj["log"] = log
    return Setup(**shared), log


def fail_on(*lists: list[str]) -> None:
    if problems := [problem for some in lists for problem in some]:
        raise CondorError(" ".join(problems))


@cli.command("dry-run", epilog=example("autorelease dry-run 4211 --max-memory 16GB"))
@options.together(
    options.select, options.saved, options.as_json, options.metrics, options.policy_values, options.schedd
)
def dry_run(as_json: bool, metrics_file: str | None, **shared: Any) -> None:
    """Show what a pass would do, and change nothing."""
    from autorelease.commands.preview import preview

    setup, log = start(shared)
    selection, policy, began = setup.selection, setup.with_values(setup.load_policy()), time.monotonic()

    def preview_on(one: Setup) -> Summary:
        queue = one.open_queue(policy)
        return preview(queue, policy, resolve(selection, queue), partial(log_for(one, setup, log).progress, "Reading"))

    summaries, problems = on_each_schedd(setup, preview_on)
    for summary in summaries:
        if metrics_file and summary.plan:
            schedd, seconds = str(summary.figures["schedd"]), round(time.monotonic() - began, 3)
            samples = samples_of(schedd, summary.plan, policy, seconds, is_preview=True)
            summary.problems += write_metrics(metrics_file, samples)
    if as_json:
        plan_text.print_json(summaries, setup.has_several, problems)
    else:
        plan_text.print_tables(summaries, plan_text.as_a_preview)
    fail_on(problems, *(summary.problems for summary in summaries))


@cli.command(epilog=example("autorelease run --metrics-file /var/lib/autorelease/autorelease.prom"))
@options.together(options.select, options.passes, options.as_json, options.policy_values, options.schedd)
def run(timeout: float, metrics_file: str | None, as_json: bool, **shared: Any) -> None:
    """Make one pass: raise and release the jobs held for memory."""
    setup, log = start(shared, speaks_on_a_terminal=True)
    shows_jobs = as_json or log.for_a_person
    agent = Agent(setup.name, setup.pool, setup.selection, log, timeout, metrics_file, returns_decisions=shows_jobs)
    sys.exit(run_once(agent, setup, log, as_json))


@cli.command(epilog=example("autorelease watch 4211 --until-done --max-memory 16GB"))
@click.option("--every", default="10s", **options.seconds, help="The pause between passes.")
@click.option(
    "--until-done", is_flag=True, help="Exit 0 once the jobs have left the queue, or 3 if they need a person."
)
@options.together(options.select, options.passes, options.policy_values, options.schedd)
def watch(every: float, until_done: bool, timeout: float, metrics_file: str | None, **shared: Any) -> None:
    """Make a pass every few seconds, until interrupted or done."""
    from autorelease.cli.watch_loop import Watch

    setup, log = start(shared, speaks_on_a_terminal=True)
    agent = Agent(
        setup.name,
        setup.pool,
        setup.selection,
        log,
        timeout,
        metrics_file,
        returns_decisions=log.for_a_person,
        until_done=until_done,
    )
    sys.exit(Watch(agent, setup, log, every).run())


@cli.command(epilog=example("autorelease undo --since 2h --dry-run"))
@click.option("--since", **options.moment, help="Only jobs that autorelease has written to since then.")
@click.option("--dry-run", "is_preview", is_flag=True, help="Show what would be lowered, and change nothing.")
@options.together(options.select, options.timeout, options.as_json, options.policy_values, options.schedd)
def undo(since: Moment | None, is_preview: bool, timeout: float, as_json: bool, **shared: Any) -> None:
    """Lower idle jobs that a mistaken policy raised too far.

    Correct the policy first. Each job then gets what that policy would have given it. A request that someone
    else has set is left alone.
    """
    from autorelease.agent.undo import Undo

    setup, log = start(shared, speaks_on_a_terminal=True)
    selection, policy = setup.selection, setup.with_values(setup.load_policy())

    def undo_on(one: Setup) -> Summary:
        schedd = Schedd(one.name, one.pool)
        scope = resolve(selection, schedd) if is_preview else scope_for_writing(schedd, selection)
        undoing = Undo(schedd, policy, scope, since(schedd.now) if since else 0)
        return undoing.run(None if is_preview else log_for(one, setup, log).batch_written)

    summaries, problems = on_each_schedd(setup, undo_on, timeout)
    if as_json:
        plan_text.print_json(summaries, setup.has_several, problems)
    else:
        plan_text.print_tables(summaries, plan_text.as_a_preview_of_undo if is_preview else plan_text.as_undone)
    fail_on(problems, *(summary.problems for summary in summaries))


@cli.command(epilog=example("autorelease explain 4211.0"))
@click.argument("words", nargs=-1, required=True, metavar="JOB | CLUSTER | DAG | OWNER...")
@options.together(options.saved, options.userlog, options.as_json, options.policy_values, options.schedd)
def explain(as_json: bool, **shared: Any) -> None:
    """Say what happened to a job, and what happens next."""
    from autorelease.cli import explain_text
    from autorelease.commands.explain import lookup

    setup, _ = start(shared)
    words, policy = list(setup.selection.words), setup.with_values(setup.load_policy())
    if not words:
        raise click.UsageError("Name a job, a cluster, a DAG or an owner.")
    each, problems = on_each_schedd(
        replace(setup, words=tuple(setup.more_files)),  # an id may be on any of the schedds
        lambda one: lookup.explain_all(one.open_queue(policy), policy, words, one.commands, setup.has_several),
    )
    explanations = list(itertools.chain(*each))
    if not explanations and not problems:
        raise BadInput("No such job is in any of these queues or histories.")
    if as_json:
        explain_text.print_json(explanations, as_a_list=setup.has_several or len(words) > 1)
    else:
        explain_text.print_text(explanations)
    fail_on(problems, *(explanation.problems for explanation in explanations))


@cli.command(
    epilog=example(
        "autorelease report --since 30d --html report.html",
        "autorelease report --userlog job.log",
        "condor_history -long | autorelease report --ads - --jobs alice",
    )
)
@click.option("--since", **options.moment, help="How far back to look.  [default: 7d, or all that the files have]")
@click.option("--until", **options.moment, help="Leave out what came after this.")
@click.option("--jobs", "by_job", is_flag=True, help="List each job that was killed or raised.")
@click.option(
    "--by", **options.parsed_by(options.attribute, "ATTRIBUTE"), help="Add up the costs by this, such as AcctGroup."
)
@click.option("--csv", "as_csv", is_flag=True, help="Print the programs, groups or jobs as CSV.")
@click.option("--html", **options.parsed_by(options.not_empty, "FILE"), help="Write a page with plots to this file.")
@options.together(
    options.select, options.saved, options.userlog, options.as_json, options.policy_values, options.schedd
)
def report(
    since: Moment | None,
    until: Moment | None,
    by_job: bool,
    by: str | None,
    as_csv: bool,
    html: str | None,
    as_json: bool,
    **shared: Any,
) -> None:
    """Show what memory holds cost, and what to request next time.

    It also says what the policy would have done about the jobs that stayed held.
    """
    from autorelease.cli import report_data, report_text
    from autorelease.cli.report_sources import read_report

    setup, _ = start(shared)
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, and not both.")
    title, made, jobs = read_report(setup, since, until, by or "Owner")
    listed = jobs if by_job else None
    if html:
        from autorelease.cli.report_page import write_page

        write_page(html, title, made)
    if as_json:
        report_data.print_json(made, listed)
    elif as_csv:
        report_data.print_csv(made, listed, by_group=bool(by))
    elif html:
        print(f"Wrote {html}.")
    else:
        print(screen.wrapped(title), *report_text.as_text(made, listed, by_group=bool(by)), sep="\n")
    fail_on(made.problems)


@cli.command(epilog=example("autorelease check --offline --policy policy.toml"))
@click.option("--offline", is_flag=True, help="Check the policy alone, with no pool.")
@options.together(options.as_json, options.policy, options.schedd)
def check(offline: bool, as_json: bool, **shared: Any) -> None:
    """Validate the policy and the connection, and change nothing."""
    from autorelease.cli import check_text
    from autorelease.commands.check import check_offline, check_pool

    setup, _ = start(shared)
    policy = setup.load_policy(offline)
    if offline:
        each, problems = [check_offline(policy)], list[str]()
    else:
        each, problems = on_each_schedd(setup, lambda one: check_pool(Schedd(one.name, one.pool), policy))
    problems += [problem for findings in each for problem in findings.problems]
    if as_json:
        check_text.print_json(each, setup.has_several, problems)
    else:
        check_text.print_text(each)
    fail_on(problems)


@cli.command(epilog=example("autorelease snippet --request 2GB --max-memory 16GB"))
@click.option(
    "--form",
    type=click.Choice(
        ["expression", "thorough", "native", "site", "site-native", "machine-default"], case_sensitive=False
    ),
    default="expression",
    show_default=True,
    help="The first three are for a submit file, and the others for a pool's configuration.",
)
@click.option("--request", **options.parsed_by(parse_request, "SIZE"), help="The job's first request, such as 2GB.")
@click.option("--cpus", type=click.IntRange(1, 10**6), metavar="N", help="Its request_cpus, for max_memory_per_cpu.")
@click.option("--rule", metavar="NAME", help="Use this rule of the policy.")
@click.option(
    "--fraction", type=float, help="For machine-default: the part of a machine to share out.  [default: 0.95]"
)
@options.policy_values
def snippet(
    form: str, request: int | None, cpus: int | None, rule: str | None, fraction: float | None, **shared: Any
) -> None:
    """Print lines to paste that make HTCondor do the retries itself."""
    from autorelease.commands.snippets import site_forms, submit_forms

    setup, _ = start(shared)
    if form == "machine-default":
        if setup.values or rule or cpus or request is not None:
            raise click.UsageError("--form machine-default has no ladder. Its only setting is --fraction.")
        print(*site_forms.machine_default_form(0.95 if fraction is None else fraction), sep="\n")
    elif fraction is not None:
        raise click.UsageError("--fraction goes only with --form machine-default.")
    else:
        policy = setup.with_values(setup.load_policy(offline=True))
        print(*submit_forms.snippet(form, policy, rule, request, cpus), sep="\n")


def open_closed_streams() -> None:
    """Or a socket would take a closed stream's place. Writing to these fails as it should, since they only read."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDONLY), number)
            setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115


def exit_status_of_command(state: dict[str, Log]) -> int:
    """Turn whatever goes wrong into one message and a status."""
    try:
        try:
            cli(prog_name="autorelease", obj=state)
        finally:
            sys.stdout.flush()
    except SystemExit as leaving:
        return int(leaving.code or 0)
    except BrokenPipeError:  # piped into head, say
        return 1
    except Exception as error:
        return tell_of_error(error, state.get("log") or Log())
    return 0


def tell_of_error(error: Exception, log: Log) -> int:
    is_output = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EBADF)
    known = CondorError(f"Cannot write the output: {error}.") if is_output else as_user_error(error)
    if DEBUG.get() and isinstance(error, UserError):
        log.stderr.write(traceback.format_exc())
    if log.is_json:
        log.events.error("failed", error=str(known))
    else:
        log.stderr.write(f"Error: {known}\n")
    return known.status


def main() -> None:
    # The default actions need no Python code to run, so they also work while the bindings hold the GIL.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it was ignored, how a child ended could not be told
    gc.set_threshold(1_000_000)  # a pass makes many small values and few cycles
    open_closed_streams()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # All is flushed. Python's own exit would retry what could not be written, and take a tenth of a quiet pass.
    os._exit(exit_status_of_command({}))
