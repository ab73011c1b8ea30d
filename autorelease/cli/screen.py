"""Text that fits the terminal. Into a file or a pipe, lines are not broken."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import TextIO

import click

COLOURS = {"raise": "green", "lower": "cyan", "wait": "yellow", "leave": "red"}
PROSE_WIDTH = 110
UNLIMITED = 10**6
LEAST_LAST_COLUMN = 22
MOST_OTHER_COLUMN = 40


def width(stream: TextIO | None = None) -> int:
    if (stream or sys.stdout).isatty():
        return max(40, shutil.get_terminal_size().columns)
    return UNLIMITED


def coloured(text: str, action: str, stream: TextIO | None = None) -> str:
    wanted = (stream or sys.stdout).isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return click.style(text, fg=COLOURS[action]) if wanted and action in COLOURS else text


def wrapped(text: str, first: str = "", rest: str = "", columns: int | None = None) -> str:
    """`first` goes before the first line, and `rest` before the others."""
    lines = textwrap.wrap(
        text, columns or width(), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )
    return "\n".join(lines) or first.rstrip()


def labelled(lines: Sequence[tuple[str, str]], margin: int = 9) -> Iterator[str]:
    """Paragraphs, with their labels in the margin."""
    for label, text in lines:
        yield wrapped(text, label.ljust(margin), " " * margin, min(width(), PROSE_WIDTH))


def table(rows: Sequence[Sequence[str]], action_column: int | None = None) -> Iterator[str]:
    """The last column wraps: beside the others if there is room, and else below them."""
    widths = [min(MOST_OTHER_COLUMN, max(map(len, column))) for column in list(zip(*rows, strict=True))[:-1]]
    margin = sum(widths) + 2 * len(widths)
    usual_last = sorted(len(row[-1]) for row in rows)[len(rows) // 2]
    beside = width() - margin >= min(LEAST_LAST_COLUMN, usual_last)
    for *cells, last in rows:
        padded = [shortened(cell, most).ljust(most) for cell, most in zip(cells, widths, strict=True)]
        if action_column is not None:
            padded[action_column] = coloured(padded[action_column], cells[action_column])
        if beside:
            yield ("  ".join(padded) + "  " + wrapped(last, " " * margin, " " * margin).lstrip()).rstrip()
        else:
            yield "  ".join(padded).rstrip() + "\n" + wrapped(last, "    ", "    ")


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."
