"""Job ads from a file, one at a time: what condor_q or condor_history printed, or a schedd's own history file."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import IO, Any, NamedTuple

from autorelease.condor import classads
from autorelease.condor.classads import NAME, Ad
from autorelease.units import plural, printable

CHUNK = 2**20
THE_END = "\n\n"
MAX_AD = 32 * 2**20
BANNER = r"(?:\*\*\* |-- |#|Total for |\d+ jobs; )"
BETWEEN_LONG_ADS = re.compile(rf"\n(?:[ \t\r]*(?:{BANNER}.*)?\n)+")
LINE = re.compile(r"^[ \t]*([A-Za-z_]\w*)[ \t]*=(.*)", re.MULTILINE | re.ASCII)
BETWEEN_JSON_ADS = re.compile(rf"(?:[\s,\[\]]|{BANNER}.*\n)*")
OTHER_FORMS = {
    r"(\{\s*)?\[\s*[A-Za-z_]\w*\s*=": "it is in the form that -long:new writes",
    r"<\?xml|<classads|<c>": "it is XML",
    r"(OWNER|ID)\s+(BATCH_NAME|OWNER)\s": "it is the table that condor_q or condor_history prints, with no -long",
    r"\d{3} \(\d+\.\d+\.\d+\) ": "it is a job event log, which report and explain read with --userlog",
}

Attributes = dict[str, Any]  # by lower-case name: the text of a line's value, or a JSON value


class Damaged(NamedTuple):
    """A record that is half-written, or otherwise not an ad."""

    why: str


class AdFile:
    """Raises ValueError, with the cause, on a file that is not job ads."""

    def __init__(self, file: IO[str]) -> None:
        head = file.read(CHUNK)
        if "\0" in head:
            raise ValueError("it is not UTF-8 text; it may be UTF-16, or compressed and not named *.gz")
        rest = itertools.chain([head], iter(lambda: file.read(CHUNK), ""))
        # Old Macs end lines with a carriage return. In any other file, one may be inside an owner's string.
        self.chunks: Iterator[str] = rest if "\n" in head else (chunk.replace("\r", "\n") for chunk in rest)
        start = re.sub(rf"(?m)^[ \t]*{BANNER}.*", "", head[:10_000].replace("\r", "\n")).lstrip()
        for pattern, form in OTHER_FORMS.items():
            if re.match(pattern, start):
                raise ValueError(form)
        self.is_json = start.startswith(("[", "{"))

    def __iter__(self) -> Iterator[Attributes | Damaged]:
        return json_ads(self.chunks) if self.is_json else long_ads(self.chunks)


def long_ads(chunks: Iterator[str]) -> Iterator[Attributes | Damaged]:
    """In a history file a banner ends each record, so a last one without it is still being written."""
    pending, line_number, has_banners = "\n", 0, False
    for chunk in itertools.chain(chunks, [THE_END]):
        text, start = pending + chunk, 0
        for gap in BETWEEN_LONG_ADS.finditer(text):
            has_banners, lacks_its_banner = "***" in gap[0], has_banners and "***" not in gap[0]
            if (block := text[start + 1 : gap.start()]) and lacks_its_banner and chunk is THE_END:
                yield Damaged(f"the record at line {line_number + 1} is cut short")
            elif block:
                yield from_block(block, line_number + 1)
            line_number += text.count("\n", start, gap.end() - 1)
            start = gap.end() - 1
        pending = text[start:]
        if len(pending) > MAX_AD:
            raise ValueError(f"the ad at line {line_number + 1} is over the limit of 32 MB")


def from_block(block: str, first_line: int) -> Attributes | Damaged:
    """A later line overrides an earlier one, as in a history file, where a job's own follow its cluster's."""
    pairs = LINE.findall(block)
    attributes = {name.lower(): text for name, text in pairs}
    if len(pairs) <= block.count("\n"):
        number, line = next(pair for pair in enumerate(block.split("\n"), first_line) if not LINE.match(pair[1]))
        return Damaged(f"line {number} is not `Name = value`: {line.strip()[:60]!r}")
    if not classads.parse_old(f"a = {pairs[-1][1].strip()}\n"):
        return Damaged(f"line {first_line + len(pairs) - 1} is broken or cut short: {'='.join(pairs[-1])[:60]!r}")
    if len(attributes) < len(pairs) and has_two_ids(pairs):
        return Damaged(f"the ad at line {first_line} has two job ids; a blank line must part one ad from the next")
    return attributes


def has_two_ids(pairs: list[tuple[str, str]]) -> bool:
    ids = {(name.lower(), text.strip()) for name, text in pairs if name.lower() in ("clusterid", "procid")}
    return len(ids - {("procid", "-1")}) > 2


def from_lines(attributes: Attributes) -> Ad:
    lines = [f"{name} = {str(text).strip()}\n" for name, text in attributes.items()]
    if len(ad := classads.parse_old("".join(lines))) < len(lines):
        broken = next((line for line in lines if not classads.parse_old(line)), "")
        raise ValueError(f"a line is broken or cut short: {broken.strip()[:60]!r}")
    return ad


def json_ads(chunks: Iterator[str]) -> Iterator[Attributes | Damaged]:
    """An array of ads, an ad a line, or an array for each schedd."""
    decoder = json.JSONDecoder(strict=False)
    text, at, lines_before, open_arrays = "", 0, 0, 0
    for chunk in itertools.chain(chunks, [""]):
        lines_before += text.count("\n", 0, at)
        text, at = text[at:] + (chunk or "\n"), 0
        while (gap := BETWEEN_JSON_ADS.match(text, at)) and gap.end() < len(text):
            try:
                item, at = decoder.raw_decode(text, gap.end())
            except json.JSONDecodeError as error:
                if chunk and len(text) - at < MAX_AD:
                    break  # the rest of it may be in the next chunk
                yield cut_short(error, gap.end(), lines_before)
                return
            open_arrays += arrays_opened(gap[0])
            yield from_object(item)
    if open_arrays + arrays_opened(text[at:]):
        yield Damaged("its JSON is broken or cut short: an array is not closed")


def cut_short(error: json.JSONDecodeError, ad_starts_at: int, lines_before: int) -> Damaged:
    """There is no telling where the next ad begins, so JSON that is broken before its last ad cannot be used."""
    why = f"its JSON is broken or cut short at line {lines_before + error.lineno}: {error.msg}"
    if "\n" in error.doc[error.pos :].strip() or "\n{" in error.doc[ad_starts_at:]:
        raise ValueError(why)
    return Damaged(why)


def arrays_opened(between_ads: str) -> int:
    brackets = re.sub(rf"{BANNER}.*", "", between_ads)
    return brackets.count("[") - brackets.count("]")


def from_object(item: object) -> Attributes:
    if not isinstance(item, dict):
        raise ValueError(f"its JSON holds {str(item)[:40]!r} where an ad should be")
    attributes = {name.lower(): value for name, value in item.items()}
    if isinstance(attributes.get("clusterid"), str):
        raise ValueError("its JSON has numbers in quotes, as after a conversion from a table")
    return attributes


def projected(attributes: Attributes, names: Iterable[str]) -> Attributes:
    """These attributes, and all that they may refer to. Any word counts, so that eval("X") finds X."""
    kept, wanted = {}, list(names)
    for name in wanted:
        if name in attributes and name not in kept:
            kept[name] = value = attributes[name]
            if not isinstance(value, int | float):
                wanted += words_in(str(value))
    return attributes if "eval" in wanted else kept


@lru_cache(maxsize=512)
def words_in(text: str) -> list[str]:
    return NAME.findall(text.lower())


def literal(attributes: Attributes, name: str) -> int:
    """A plain whole number, without evaluating anything; else -1."""
    text = str(attributes.get(name, "")).strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else -1


def about_the_damaged(whys: list[str]) -> list[str]:
    if not whys:
        return []
    return [f"Skipped {plural(len(whys), 'damaged or half-written record')}. The first: {printable(whys[0])}."]
