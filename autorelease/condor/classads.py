"""The only user of classad2: ads in, expressions evaluated.

Its values need care. Undefined is a truthy int equal to 2, Error equals 1, and reading a string that is
not UTF-8 raises. The functions here hand out plain Python values and do not raise on what an ad holds.
"""

import contextlib
import math
import re
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import classad2

from autorelease.units import plain

Ad: TypeAlias = Any  # a classad2.ClassAd
MAX_TEXT = 2000
NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def parse_old(text: str) -> Ad:
    """An ad from `Name = expression` lines, or an empty one if a line does not parse."""
    return classad2.parseOne(text, classad2.Parser.Old)


@lru_cache(maxsize=2048)
def expression(text: str) -> Any:
    """In the syntax of configuration files and constraints. Raises ValueError if it does not parse."""
    # The parser stops without a word at the first thing that it does not expect, so `Owner = "a"` would be
    # `Owner`. Only a whole expression parses inside both kinds of bracket.
    ad = parse_old(f"a = ({text})\nb = {{{text}}}\n")
    if len(ad) != 2:
        raise ValueError(f"{text!r} is not a ClassAd expression")
    return ad.lookup("a")


def checked(text: object) -> str:
    """An expression that a person typed, on one line. Raises ValueError with the likely fix."""
    if not isinstance(text, str):
        raise ValueError(f"{text!r} is not a ClassAd expression. Put it in quotes")
    line = " ".join(text.splitlines()).strip()
    outside_strings = re.sub(r'"(?:\\"|[^"])*"', "", line)
    if "'" in outside_strings:  # it would parse, as an attribute's name, and never match
        raise ValueError(f'{line!r} has single quotes. ClassAd strings take double ones: Owner == "alice"')
    try:
        expression(line)
    except ValueError as error:
        raise ValueError(f'{error}. Write it like Owner == "alice" && RequestCpus > 1') from None
    return line


def value(ad: Ad, text: str, target: Ad = None) -> object:
    try:
        return expression(text).eval(ad, target)
    except UnicodeDecodeError:
        return expression(f'replaceAll("[^ -~]", {text}, "?")').eval(ad, target)
    except (classad2.ClassAdException, OverflowError, OSError, ValueError):  # such as a date out of range
        return None


def number(ad: Ad, text: str) -> float | None:
    found: Any = value(ad, text)
    return found if type(found) is int or (type(found) is float and math.isfinite(found)) else None


def integer(ad: Ad, text: str, default: int = 0) -> int:
    found = value(ad, text)
    return found if type(found) is int else default


def string(ad: Ad, text: str) -> str:
    found = value(ad, text)
    return sys.intern(plain(found[:MAX_TEXT])) if type(found) is str else ""


def is_true(ad: Ad, text: str, target: Ad = None) -> bool:
    """As HTCondor judges a policy or a constraint: a number counts, undefined and error do not."""
    found = value(ad, text, target)
    return type(found) in (bool, int, float) and bool(found)


def source(ad: Ad, name: str) -> str:
    """An attribute's expression as text, in ASCII; empty if the ad lacks it."""
    try:
        return repr(ad.lookup(name))
    except (KeyError, UnicodeDecodeError):
        return ""


def references(ad: Ad, text: str, *, own: bool) -> set[str]:
    """The lower-case names that an expression reads, however indirectly: in this ad, or in the other."""
    try:
        names = (ad.internalRefs if own else ad.externalRefs)(expression(text))
    except (classad2.ClassAdException, ValueError):
        return set()
    return {name.rpartition(".")[2].lower() for name in names if name}


@contextlib.contextmanager
def changed(ad: Ad, values: Mapping[str, object]) -> Iterator[None]:
    """Try out other values on an ad, then put its own back. That is far cheaper than a copy."""
    saved = {name: lookup(ad, name) for name in values}
    try:
        for name, new in values.items():
            put(ad, name, new)
        yield
    finally:
        for name, old in saved.items():
            put(ad, name, old)


def lookup(ad: Ad, name: str) -> object:
    try:
        return ad.lookup(name)
    except KeyError:
        return None


def put(ad: Ad, name: str, new: object) -> None:
    if new is not None:
        ad[name] = new
    else:
        with contextlib.suppress(KeyError):
            del ad[name]


def from_json(item: Any) -> Any:
    """What condor_q -json wrote. The library's own JSON parser garbles \\u escapes."""
    if isinstance(item, dict):
        return classad2.ClassAd({name: from_json(part) for name, part in item.items() if part is not None})
    if isinstance(item, list):
        return [from_json(part) for part in item]
    if isinstance(item, str) and item.startswith("/Expr(") and item.endswith(")/"):
        with contextlib.suppress(classad2.ClassAdException, KeyError):
            return classad2.ExprTree(item[6:-2])
    return item
