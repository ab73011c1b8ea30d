"""Prints the man page, which is made from the commands' own help: python -m autorelease.cli.man_page"""

import inspect
from collections.abc import Iterator
from importlib.metadata import version

import click

from autorelease.cli.main import cli

EXIT_STATUS = {
    0: "The command did its work. Some jobs may have stayed held.",
    1: "HTCondor could not be reached or refused, or something else failed.",
    2: "An option, the policy or an input file cannot be used.",
    3: "With watch --until-done: the jobs that remain need a person.",
}


def roff(text: str) -> str:
    """Text that man shows as it stands."""
    return "\\&" + " ".join(text.split()).replace("\\", "\\e").replace("-", "\\-")


def paragraphs(command: click.Command) -> Iterator[str]:
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        yield from (".PP", roff(paragraph))


def section_for(name: str, command: click.Command) -> Iterator[str]:
    context = click.Context(command)
    yield f".SS {roff(' '.join(['autorelease', name, *command.collect_usage_pieces(context)]))}"
    yield from paragraphs(command)
    options = [param for param in command.params if isinstance(param, click.Option)]
    for option, meaning in filter(None, (option.get_help_record(context) for option in options)):
        yield from (".TP", f".B {roff(option)}", roff(meaning))
    _, heading, *examples = (command.epilog or "").splitlines()
    yield from (".PP", roff(heading), ".RS", ".nf", *map(roff, examples), ".fi", ".RE")


def man_page() -> Iterator[str]:
    yield f'.TH AUTORELEASE 1 "" "autorelease {version("htcondor-autorelease")}"'
    yield from (".nh", ".ad l", ".SH NAME", "autorelease \\- raise and release HTCondor jobs that are held for memory")
    yield from (".SH SYNOPSIS", ".B autorelease", "COMMAND [OPTIONS]", ".SH DESCRIPTION", *paragraphs(cli))
    yield ".SH COMMANDS"
    for name, command in cli.commands.items():
        yield from section_for(name, command)
    yield ".SH EXIT STATUS"
    for status, meaning in EXIT_STATUS.items():
        yield from (".TP", f".B {status}", roff(meaning))
    yield from (".SH SEE ALSO", "condor_q(1), condor_release(1), and the manual in the docs folder of the source.")


if __name__ == "__main__":
    print(*man_page(), sep="\n")
