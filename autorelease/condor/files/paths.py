"""The files that --ads and --userlog name: one, a folder, standard input, or any of them compressed."""

import fnmatch
import gzip
import os
import sys
from collections.abc import Iterable
from typing import IO

from autorelease.errors import BadInput
from autorelease.units import printable

STDIN = "-"


def files_in(paths: Iterable[str], usual_name: str) -> list[str]:
    """A folder stands for its files of the usual name, such as a spool's `history*`, or if it has none, for all."""
    files = []
    for path in paths:
        if not os.path.isdir(path):
            files.append(path)
            continue
        inside = sorted(entry.name for entry in os.scandir(path) if entry.is_file() and entry.name[0] != ".")
        if not inside:
            raise BadInput(f"The folder {printable(path)} has no files.")
        files += [os.path.join(path, name) for name in fnmatch.filter(inside, usual_name) or inside]
    return list(dict.fromkeys(files))


def open_text(path: str, newline: str | None = None) -> IO[str]:
    if path.lower().endswith(".gz"):
        return gzip.open(path, "rt", encoding="utf-8-sig", errors="replace", newline=newline)
    return open(sys.stdin.fileno() if path == STDIN else path, encoding="utf-8-sig", errors="replace", newline=newline)


def name_of(path: str) -> str:
    return "standard input" if path == STDIN else printable(path)
