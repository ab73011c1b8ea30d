"""A schedd's history, read from its files, as condor_history reads it on the access point.

Through the schedd, a history comes all at once or not at all: it has no offset, so every further page would scan
again what came before.
"""

import contextlib
import glob
import itertools
import os
import re
from collections.abc import Iterator

from autorelease.condor.classads import Ad
from autorelease.condor.files.ad_files import CHUNK, Attributes, Damaged, from_lines, literal, long_ads, projected

ROTATED = re.compile(r"\.\d{8}T\d{6}")


def files_of(path: str, newest_id: str) -> list[str]:
    """Oldest first. Empty unless they can all be read, and have the schedd's newest record: it may be another host."""
    rotated = sorted(name for name in glob.glob(f"{glob.escape(path)}.*") if ROTATED.fullmatch(name, len(path)))
    files = [*rotated, path]
    if not newest_id or not all(os.path.isfile(name) and os.access(name, os.R_OK) for name in files):
        return []
    return files if any(newest_id.encode() in tail_of(name) for name in files[-2:]) else []


def tail_of(path: str) -> bytes:
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - 4 * CHUNK))
        return file.read()


def records_in(path: str) -> Iterator[Attributes | Damaged]:
    with contextlib.suppress(FileNotFoundError), open(path, errors="replace", newline="\n", encoding="utf-8") as file:
        yield from long_ads(iter(lambda: file.read(CHUNK), ""))


def begins(files: list[str]) -> int | None:
    """When the oldest record's job left the queue."""
    records = (record for path in files for record in records_in(path) if not isinstance(record, Damaged))
    times = (literal(record, "enteredcurrentstatus") for record in records)
    return next((time for time in times if time > 0), None)


def ads_since(files: list[str], names: list[str], since: int, damaged: list[str]) -> Iterator[Ad]:
    wanted = [name.lower() for name in names]
    for record in itertools.chain.from_iterable(records_in(path) for path in files if os.path.getmtime(path) >= since):
        if isinstance(record, Damaged):
            damaged.append(record.why)
        elif literal(record, "enteredcurrentstatus") >= since:
            try:
                yield from_lines(projected(record, wanted))
            except ValueError as error:
                damaged.append(str(error))
