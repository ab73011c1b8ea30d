"""A queue that condor_q saved to a file. It answers the same queries as a schedd, and takes no writes."""

import json
import os
import re
import sys
import time
from collections.abc import Iterator

from autorelease.condor import classads as ads
from autorelease.condor.classads import Ad
from autorelease.core.job import Site
from autorelease.errors import BadInput
from autorelease.units import plain

MAX_BYTES = 500 * 2**20
BANNER = re.compile(r"^[ \t]*(-- |#|Total for |\d+ jobs; ).*", re.MULTILINE)
BETWEEN_JSON = re.compile(r"[\s,]*")
ADVICE = "Save the queue with: condor_q -allusers -held -long > FILE"


class SavedQueue:
    def __init__(self, path: str) -> None:
        self.name = "standard input" if path == "-" else plain(path)
        self.title = f"Saved queue {self.name}"
        try:
            self.ads = parse(read(path))
        except OSError as error:
            raise BadInput(f"Cannot read {self.name}: {error.strerror}.") from None
        except (ValueError, OverflowError, RecursionError) as error:
            raise BadInput(f"Cannot read job ads from {self.name}: {plain(str(error))}. {ADVICE}") from None
        # Holds are as old as they were when the queue was saved.
        self.now = max((ads.integer(ad, "ServerTime") for ad in self.ads), default=0) or int(time.time())

    def site(self) -> Site:
        return Site()

    def slots(self, names: list[str]) -> list[Ad]:
        return []

    def query(self, constraint: str, names: list[str], limit: int = -1) -> list[Ad]:
        return [ad for ad in self.ads if ads.is_true(ad, constraint)]

    def count(self, constraint: str) -> int:
        return len(self.query(constraint, []))

    def pages(self, constraint: str, names: list[str], total: int) -> Iterator[list[Ad]]:
        yield self.query(constraint, names)


def read(path: str) -> str:
    with open(sys.stdin.fileno() if path == "-" else path, "rb") as file:
        too_large = os.fstat(file.fileno()).st_size > MAX_BYTES
        data = b"" if too_large else file.read(MAX_BYTES + 1)
    if too_large or len(data) > MAX_BYTES:
        raise ValueError("it is over the limit of 500 MB")
    return data.decode("utf-8-sig", errors="replace")


def parse(text: str) -> list[Ad]:
    if "\0" in text:
        raise ValueError("it is not UTF-8 text; it may be UTF-16 or compressed")
    text = BANNER.sub("", text.replace("\r\n" if "\n" in text else "\r", "\n"))
    if not text.strip():
        raise ValueError("it is empty, as when no job is held")
    found = list(json_ads(text) if text.lstrip()[0] in "[{" else long_ads(text))
    for index, ad in enumerate(found, 1):
        for name in ("ClusterId", "ProcId", "JobStatus"):
            if ads.integer(ad, name, -1) < 0:
                kind = ads.string(ad, "MyType") or "Job"
                raise ValueError(f"ad {index} has no {name}" if kind == "Job" else f"ad {index} is a {kind} ad")
    return found


def json_ads(text: str) -> Iterator[Ad]:
    """An array of ads, an ad a line, or an array for each schedd."""
    decoder, at = json.JSONDecoder(strict=False), 0
    while (gap := BETWEEN_JSON.match(text, at)) and gap.end() < len(text):
        try:
            found, at = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise ValueError(f"its JSON is broken or cut short at line {error.lineno}: {error.msg}") from None
        for item in found if isinstance(found, list) else [found]:
            if not isinstance(item, dict):
                raise ValueError(f"its JSON holds {str(item)[:40]!r} where an ad should be")
            yield ads.from_json(item)


def long_ads(text: str) -> Iterator[Ad]:
    lines: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        name, equals, _ = (line := line.strip()).partition("=")
        if equals and ads.NAME.fullmatch(name.strip()):
            lines.append(line)
        elif line:
            raise ValueError(f"line {number} is not `Name = value`: {line[:60]!r}")
        elif lines:
            ad = ads.parse_old("\n".join(lines) + "\n")
            if len(ad) < len(lines):
                raise ValueError(fault_in(lines, number - len(lines)))
            yield ad
            lines = []


def fault_in(lines: list[str], first: int) -> str:
    for number, line in enumerate(lines, first):
        if not ads.parse_old(f"{line}\n"):
            return f"line {number} is broken or cut short: {line[:60]!r}"
    return f"the ad at line {first} sets an attribute twice; a blank line must part one ad from the next"
