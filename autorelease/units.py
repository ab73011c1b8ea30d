"""Sizes, durations and text, as people write and read them. A size is a whole number of MB."""

import math
import re
from fractions import Fraction

STEP_MB = 128  # a startd rounds a slot's memory up to a multiple of this
LARGEST_MB = 2**31 - 1  # HTCondor keeps memory in 32 bits
MINUTE, HOUR, DAY, WEEK = 60, 3600, 86400, 604800

MB_IN = {"": Fraction(1), "k": Fraction(1, 1024), "m": Fraction(1), "g": Fraction(1024), "t": Fraction(2**20)}
SECONDS_IN = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], MINUTE),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], HOUR),
    **dict.fromkeys(["d", "day", "days"], DAY),
    **dict.fromkeys(["w", "wk", "wks", "week", "weeks"], WEEK),
}
NUMBER = r"\s*([0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})\s*"


def parse_size(value: object) -> int:
    """MB, read as condor_submit reads it: in powers of 1024, and a bare number is MB."""
    match = re.fullmatch(rf"{NUMBER}(?:([kmgt])(?:i?b)?)?\s*", str(value).lower())
    if not match:
        raise ValueError(f'{value!r} is not a size. Write it like "512 MB" or "1.5 GB"')
    mb = math.ceil(Fraction(match[1]) * MB_IN[match[2] or ""])
    if mb > LARGEST_MB:
        raise ValueError(f'{value!r} is more than HTCondor can request. A bare number is MB; write "8 GB"')
    return mb


def parse_cap(value: object) -> int:
    mb = parse_size(value)
    if mb < STEP_MB:
        raise ValueError(f'{value!r} is only {mb} MB, so the unit is probably missing. Did you mean "{mb or 64} GB"?')
    return mb


def parse_request(text: str) -> int:
    mb = parse_size(text)
    if 0 < mb < 100 and re.fullmatch(NUMBER, text):
        number = text.strip()
        raise ValueError(f"{number} would be {mb} MB, which looks like a forgotten unit. Write {number}GB, or {mb}MB")
    return mb


def parse_duration(value: object, bare_unit: str = "", may_be_zero: bool = False) -> float:
    """Seconds. A number with no unit is refused unless `bare_unit` is given: 7 could be days or seconds."""
    if match := re.fullmatch(rf"{NUMBER}([a-z]*)\s*", str(value).lower()):
        amount, unit = float(match[1]), match[2] or bare_unit
        if (amount or may_be_zero) and unit in SECONDS_IN:
            return amount * SECONDS_IN[unit]
    raise ValueError(f'{value!r} is not a length of time. Write it like "50s", "30m", "12h" or "7d"')


def divide_up(dividend: int, divisor: int) -> int:
    """The quotient, rounded up. Exact, which math.ceil of a float is not."""
    return (dividend + divisor - 1) // divisor


def round_up(mb: int) -> int:
    return divide_up(mb, STEP_MB) * STEP_MB


def round_down(mb: int) -> int:
    return mb // STEP_MB * STEP_MB


def step_at(mb: int) -> int:
    """From this size to the next of those that raises ask for: 128 MB up to 4 GB, and then 16 steps to each doubling.

    Jobs that get the same size share their writes, each of which scans the whole queue. So few sizes make a quick pass.
    """
    return max(STEP_MB, (1 << mb.bit_length()) // 32)


def size_at_or_above(mb: int) -> int:
    step_mb = step_at(max(mb - 1, 0))
    return divide_up(mb, step_mb) * step_mb


def size_at_or_below(mb: int) -> int:
    return mb - mb % step_at(mb)


def size(mb: int | None) -> str:
    """An exact size that parse_size and condor_submit read back: GB only where nothing is rounded."""
    if not mb:
        return "-"
    return f"{mb // 1024} GB" if mb % 1024 == 0 else f"{mb} MB"


def duration(seconds: float) -> str:
    for unit in ("day", "hour", "minute"):
        if seconds >= 2 * SECONDS_IN[unit] or seconds == SECONDS_IN[unit]:
            return plural(int(seconds // SECONDS_IN[unit]), unit)
    return plural(max(0, round(seconds)), "second")


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """Text that cannot move a cursor, change a colour or start a new line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
