"""The only user of classad2: ads in, expressions evaluated.

Its values need care. Undefined is a truthy int equal to 2, Error equals 1, and reading a string that is not UTF-8
raises. The functions here hand out plain Python values. What an owner wrote can also crash or stall the library,
so jobs are evaluated only under sandbox.py.

HTCondor has two syntaxes, which differ in their backslashes. Configuration files, constraints and `condor_q -long`
use the old one, and pass through `parse_old` or `from_old`. All other expression text here is in the new one.
"""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import classad2

from autorelease.units import printable

Ad: TypeAlias = Any  # a classad2.ClassAd
MAX_TEXT = 2000
NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
VALUE = r'(?:-?[\d.E+]+|true|false|no|"(?:\\.|[^"\\])*")'
PLAIN = re.compile(rf"{VALUE}|\[ (?:\w+ = {VALUE};? )*\]", re.IGNORECASE)
OLD_STRING = r'"(?:\\"|[^"])*"'


def parse_old(text: str) -> Ad:
    """An ad from `Name = expression` lines, or an empty one if a line does not parse."""
    return classad2.parseNext(text, classad2.Parser.Old) or classad2.ClassAd()


def on_one_line(text: str) -> str:
    """A // comment ends with its line, so it must go before the lines are joined."""
    without_comments = re.sub(rf"({OLD_STRING}|/\*(?s:.*?)\*/)|//.*", lambda match: match[1] or "", text)
    return " ".join(without_comments.splitlines()).strip()


@lru_cache(maxsize=2048)
def from_old(text: str) -> str:
    """An expression in the new syntax. Raises ValueError if it does not parse."""
    # The parser stops without a word at the first thing that it does not expect, so `Owner = "a"` would be
    # `Owner`. Only a whole expression parses inside both kinds of bracket.
    line = on_one_line(text)
    ad = parse_old(f"a = ({line})\nb = {{{line}}}\n")
    if len(ad) != 2:
        raise ValueError(f"{line!r} is not a ClassAd expression")
    return source(ad, "a")


def from_new(text: str) -> str:
    """An expression in the new syntax, as the library writes it; empty if it does not parse."""
    try:
        return repr(classad2.ExprTree(text))
    except classad2.ClassAdException:
        return ""


def checked(text: object) -> str:
    """An expression that a person typed, on one line. Raises ValueError with the likely fix."""
    if not isinstance(text, str):
        raise ValueError(f"{text!r} is not a ClassAd expression. Put it in quotes")
    line = on_one_line(text)
    if "'" in re.sub(OLD_STRING, "", line):  # it would parse, as an attribute's name, and never match
        raise ValueError(f'{line!r} has single quotes. ClassAd strings take double ones: Owner == "alice"')
    try:
        from_old(line)
    except ValueError as error:
        raise ValueError(f'{error}. Write it like Owner == "alice" && RequestCpus > 1') from None
    return line


@lru_cache(maxsize=2048)
def expression(text: str) -> Any:
    return classad2.ExprTree(text)


def value(ad: Ad, text: str, target: Ad = None) -> object:
    try:
        return expression(text).eval(ad, target)
    except UnicodeDecodeError:
        return expression(f'replaceAll("[^ -~]", {text}, "?")').eval(ad, target)
    except (classad2.ClassAdException, OverflowError, OSError, ValueError, SystemError):
        return None  # such as a date out of range, or a list with a string that is not UTF-8


def number(ad: Ad, text: str) -> float | None:
    result: Any = value(ad, text)
    return result if type(result) is int or (type(result) is float and math.isfinite(result)) else None


def integer(ad: Ad, text: str, default: int = 0) -> int:
    result = value(ad, text)
    return result if type(result) is int else default


class Integers:
    """Many whole numbers from one evaluation, which is three times as quick as one for each. Any other value is 0."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.names = list(texts)
        numbers = (f"(({text}) ?: 0) | 0" for text in texts.values())  # an error for any but an integer
        self.expression = expression(f'join(" ", {", ".join(numbers)})')
        self.texts = texts

    def of(self, ad: Ad) -> dict[str, int]:
        try:
            return dict(zip(self.names, map(int, self.expression.eval(ad).split()), strict=True))
        except (classad2.ClassAdException, AttributeError, ValueError):  # one is a string, or circular
            return {name: integer(ad, text) for name, text in self.texts.items()}


def raw_string(ad: Ad, text: str) -> str:
    result = value(ad, text)
    return result if type(result) is str else ""


def string(ad: Ad, text: str) -> str:
    """Short enough and plain enough to show."""
    result = value(ad, text)
    return printable(result[:MAX_TEXT]) if type(result) is str else ""


def is_true(ad: Ad, text: str, target: Ad = None) -> bool:
    """As HTCondor judges a policy or a constraint: a number counts, undefined and error do not."""
    result = value(ad, text, target)
    return type(result) in (bool, int, float) and bool(result)


def source(ad: Ad, name: str) -> str:
    """An attribute's expression as text, in ASCII; empty if the ad lacks it. This evaluates nothing."""
    try:
        return repr(ad.lookup(name))
    except (KeyError, UnicodeDecodeError):
        return ""


def references(ad: Ad, text: str, *, own: bool) -> frozenset[str]:
    """The lower-case names that an expression reads, however indirectly: in this ad, or in the other."""
    try:
        names = (ad.internalRefs if own else ad.externalRefs)(expression(text))
    except (classad2.ClassAdException, ValueError):
        return frozenset()
    return bare_names(tuple(names))


@lru_cache(maxsize=256)
def bare_names(names: tuple[str, ...]) -> frozenset[str]:
    last_parts = (name.rpartition(".")[2].lower() for name in names)
    return frozenset(filter(NAME.fullmatch, last_parts))


def sources_read(ad: Ad, text: str) -> str:
    """The source of every attribute that an expression reads in this ad. Where these are equal, so is its value."""
    return raw_string(ad, listing(references(ad, text, own=True)))


@lru_cache(maxsize=256)
def listing(names: frozenset[str]) -> str:
    """An expression for the sources of these attributes. One evaluation is quicker than a look-up for each."""
    return 'strcat(""' + "".join(f', "; {name} = ", unparse({name})' for name in sorted(names)) + ")"


@contextlib.contextmanager
def overriding(ad: Ad, values: Mapping[str, object]) -> Iterator[None]:
    """Try out other values on an ad, then put its own back. That is far cheaper than a copy. None deletes."""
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


def only_plain_values(ad: Ad) -> Ad:
    """A copy without the attributes that call a function or read another, so that evaluating it can do no harm."""
    plain = classad2.ClassAd()
    for name in ad:
        if PLAIN.fullmatch(source(ad, name)):
            plain[name] = ad.lookup(name)
    return plain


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


def as_list(texts: Iterable[str]) -> str:
    """One expression that reads all that these do."""
    return "{" + ", ".join(sorted(texts)) + "}"
