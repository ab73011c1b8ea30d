"""Looks into the text of an expression: its parts, the functions that it calls, and the clock that it reads."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from autorelease.condor import classads
from autorelease.condor.classads import NAME, Ad

STRING = r'"(?:\\.|[^"\\])*"' + r"|'(?:\\.|[^'\\])*'"
TOKEN = re.compile(rf"{STRING}|=\?=|&&|\|\||[?(\[{{}}\])]")
CALL = re.compile(rf"{STRING}|(\w+)\s*\(")
CLOCK = re.compile(rf"({STRING})|\b(?:time|currenttime)\s*\(\s*\)", re.IGNORECASE)
OWN_ATTRIBUTE = re.compile(rf"{STRING}|(?<![\w.])(?:MY\.)?(\w+)\b(?!\s*=[^=?!])", re.IGNORECASE)  # read, not set
SCOPED_NAME = re.compile(rf"{STRING}|(?<![\w.])(?:(MY|SCHEDD|TARGET|JOB)\.)?([A-Za-z_]\w*)\b(?!\s*\()", re.IGNORECASE)
MAX_DEPTH = 20

# The functions that give the same result here as in a daemon. Not among them: random, userHome, userMap, and
# whatever a site adds with CLASSAD_USER_LIBS.
PORTABLE = frozenset(
    """
    isundefined iserror isstring isinteger isreal islist isclassad isboolean isabstime isreltime member identicalmember
    size sum avg min max anycompare allcompare time currenttime timezoneoffset daytime getyear getmonth getdayofyear
    getdayofmonth getdayofweek getdays gethours getminutes getseconds splittime formattime strcat join toupper tolower
    substr strcmp stricmp versioncmp versionle versionlt versionge versiongt versioneq version_in_range regexp
    regexpmember regexps replace replaceall int real string bool abstime reltime unparse unresolved floor ceil ceiling
    round pow quantize ifthenelse interval eval debug split splitusername splitslotname evalineachcontext countmatches
    stringlistsintersect stringlistsize stringlistsum stringlistavg stringlistmin stringlistmax stringlistmember
    stringlistimember stringlistsubsetmatch stringlistisubsetmatch stringlist_regexpmember envv1tov2 mergeenvironment
    listtoargs argstolist is isnt
    """.split()
)


@lru_cache(maxsize=256)
def calls(text: str) -> frozenset[str]:
    """The lower-case names of the functions in a text."""
    return frozenset(name.lower() for name in CALL.findall(text) if name)


def foreign_calls(text: str, has_user_maps: bool) -> frozenset[str]:
    """Those that the schedd could answer differently. What eval() is given may be code too, so strings count there."""
    names = calls(text)
    if "eval" in names:
        names |= calls(re.sub(r"[\"'\\]", " ", text))
    return names - PORTABLE - ({"usermap"} if has_user_maps else set())


def parts(ad: Ad, text: str, operator: str, depth: int = 0) -> Iterator[str]:
    """The operands of a chain of && or ||, looking through brackets and through the ad's own attributes.

    With `Start = Healthy && (Cpus > 1 && Idle)`, the parts of `Start` are `Healthy`, `Cpus > 1` and `Idle`.
    """
    operands = split(text, operator)
    if len(operands) == 1 and NAME.fullmatch(name := operands[0]):
        definition = split(classads.source(ad, name), operator)
        operands = definition if len(definition) > 1 or NAME.fullmatch(definition[0]) else operands
    for operand in operands:
        if operand == text or depth == MAX_DEPTH:
            yield operand
        else:
            yield from parts(ad, operand, operator, depth + 1)


@lru_cache(maxsize=1024)
def split(text: str, operator: str) -> tuple[str, ...]:
    """At each outermost `operator`, unless something outermost binds more loosely, as || does beside &&."""
    text = text.strip()
    outermost = [token for token, depth in tokens(text) if depth == 0]
    if is_in_brackets(text, outermost):
        return split(text[1:-1], operator)
    looser = {"?", "||"} - {operator}
    if any(token[0] in looser for token in outermost):
        return (text,)
    return cut_at(text, [token for token in outermost if token[0] == operator])


def is_in_brackets(text: str, outermost: list[re.Match[str]]) -> bool:
    return text.startswith("(") and [token.start() for token in outermost] == [0, len(text) - 1]


def cut_at(text: str, cuts: list[re.Match[str]]) -> tuple[str, ...]:
    starts, ends = [0, *(cut.end() for cut in cuts)], [*(cut.start() for cut in cuts), len(text)]
    return tuple(text[start:end].strip() for start, end in zip(starts, ends, strict=True))


def tokens(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each bracket and operator, with the number of brackets around it."""
    depth = 0
    for token in TOKEN.finditer(text):
        depth -= token[0] in ")]}"
        yield token, depth
        depth += token[0] in "([{"


def with_values(text: str, values: Mapping[str, object]) -> str:
    """With these numbers or expressions in place of the attributes that it reads."""
    by_name = {name.lower(): str(value) for name, value in values.items()}
    return OWN_ATTRIBUTE.sub(lambda match: by_name.get((match[1] or "").lower(), match[0]), text)


def seen_from_the_job(schedd_ad: Ad, text: str, depth: int = 0) -> str:
    """Rewrite an expression of the schedd's ad, whose target is a job, so that the job's ad alone evaluates it."""

    def rewritten(match: re.Match[str]) -> str:
        scope, name = (match[1] or "").upper(), match[2]
        if not name:  # it is a string
            return match[0]
        if scope in ("TARGET", "JOB"):
            return name
        if depth < MAX_DEPTH and (definition := classads.source(schedd_ad, name)):
            return f"({seen_from_the_job(schedd_ad, definition, depth + 1)})"
        return "undefined" if scope else name

    return SCOPED_NAME.sub(rewritten, text)


def at_time(ad: Ad, text: str, when: int) -> tuple[str, dict[str, object]]:
    """An expression, and the values to override in its ad, with which it reads the clock as `when`."""
    overrides: dict[str, object] = {"CurrentTime": when}
    for name in classads.references(ad, text, own=True):
        if (changed := with_settable_clock(source := classads.source(ad, name))) != source:
            overrides[name] = classads.expression(changed)
    return with_settable_clock(text), overrides


def with_settable_clock(text: str) -> str:
    return CLOCK.sub(lambda match: match[1] or "CurrentTime", text)
