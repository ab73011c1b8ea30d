"""Finding a policy file, and validating it: every problem at once, each with its key and a likely fix."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from fractions import Fraction
from typing import Any

from autorelease.condor import classads
from autorelease.core.holds import BY_A_PERSON
from autorelease.core.policy import NamedHold, Policy, Rule
from autorelease.core.resource import RESOURCES
from autorelease.errors import BadInput
from autorelease.units import parse_cap, parse_duration, parse_size, printable, size

MAX_BYTES = 2**20
USUAL_PLACES = ("~/.config/autorelease/policy.toml", "/etc/autorelease/policy.toml")


def boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} is not true or false, which take no quotes")
    return value


def whole_number(value: object) -> int:
    if type(value) is not int or not 0 <= value < 2**31:
        raise ValueError(f"{value!r} is not a whole number from 0 to {2**31 - 1}, written without quotes")
    return value


def factor(value: object) -> Fraction:
    if not isinstance(value, int | float) or not (value == 1 or 1.01 <= value <= 100):
        raise ValueError(f"{value!r} is not 1 or a number from 1.01 to 100, written without quotes, such as 2 or 1.5")
    return Fraction(value).limit_denominator(1000)


def size_or_none(value: object) -> int:
    """With "none", a rule does without a size that it would inherit."""
    return 0 if str(value).strip().lower() == "none" else parse_cap(value)


def rising_sizes(value: object) -> tuple[int, ...]:
    if not isinstance(value, list):
        raise ValueError(f'{value!r} is not a list. Write it like ["4 GB", "16 GB", "64 GB"]')
    sizes = tuple(map(parse_cap, value))
    if list(sizes) != sorted(set(sizes)):
        raise ValueError(
            f"each must be larger than the one before. Write {json.dumps([size(mb) for mb in sorted(set(sizes))])}"
        )
    return sizes


def with_unit(value: object) -> object:
    if not re.search("[a-z]", str(value), re.IGNORECASE):
        raise ValueError(f'{value!r} has no unit, and HTCondor would take it for KiB. Write it like "20 GB"')
    return value


def name(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise ValueError(f'{value!r} is not a name. Write one line in quotes, such as "genomics"')
    return value


def line(value: object) -> str:
    if not isinstance(value, str) or not value.isprintable():
        raise ValueError(f'{value!r} is not one line of text in quotes, such as "For more, write to help@example.org."')
    return value


def hold_code(value: object) -> int:
    if (code := whole_number(value)) in BY_A_PERSON:
        raise ValueError(f"code {code} is a hold placed by a person, which is never released. Remove the entry")
    return code


def pattern(value: object) -> re.Pattern[str]:
    try:
        return re.compile(value, re.IGNORECASE)  # type: ignore[call-overload,no-any-return]
    except (re.error, TypeError, OverflowError) as error:
        raise ValueError(f"{value!r} is not a regular expression: {error}") from None


def command(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(word, str) and "\0" not in word for word in value):
        raise ValueError(f'{value!r} is not a list of words. No shell is used, so write it like ["mail", "-s", "held"]')
    return tuple(value)


def tables(value: object) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(
            "start each entry with its heading in double brackets: [[rule]], [[memory_hold]] or [[disk_hold]]"
        )
    return value


Keys = Mapping[str, Callable[[object], Any]]
SETTINGS: Keys = {
    "enabled": boolean,
    "factor": factor,
    "step": size_or_none,
    "sizes": rising_sizes,
    "min_memory": parse_size,
    "max_memory": parse_cap,
    "max_memory_per_cpu": size_or_none,
    "max_retries": whole_number,
    "max_hold_age": parse_duration,
    "check_slots": boolean,
    "slot_patience": lambda value: parse_duration(value, may_be_zero=True),
    "raise_siblings": boolean,
    "learn_retries": boolean,
    "raise_disk": boolean,
    "min_disk": lambda value: parse_size(with_unit(value)),
    "max_disk": lambda value: parse_cap(with_unit(value)),
}
TOP: Keys = {
    **SETTINGS,
    "max_releases": whole_number,
    "notify": command,
    "contact": line,
    "rule": tables,
    "memory_hold": tables,
    "disk_hold": tables,
}
RULE: Keys = {**SETTINGS, "name": name, "match": classads.checked}
HOLD: Keys = {"code": hold_code, "subcode": whole_number, "reason": pattern}
# A key's field in Rule has the same name, with its unit.
FIELDS = {re.sub("_(mb|s)$", "", field.name): field.name for field in fields(Rule)}


def load_policy(path: str | None) -> Policy:
    """The policy at `path`, else at $AUTORELEASE_POLICY, else in a usual place, else the built-in one."""
    if path is None:
        usual = filter(is_there, map(os.path.expanduser, USUAL_PLACES))
        path = os.environ.get("AUTORELEASE_POLICY") or next(usual, None)
    if path is None:
        return Policy()
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise BadInput(f"The policy {printable(path)} is over the limit of 1 MB. Is it the right file?")
        return parse_policy(re.sub("\r\n?", "\n", data.decode("utf-8-sig")), path)
    except OSError as error:
        raise BadInput(f"Cannot read the policy {path!r}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadInput(f"The policy {printable(path)} is not UTF-8 text. Save it as UTF-8.") from None


def reload_policy(last: Policy) -> Policy:
    """The defaults must not stand in for a file that has gone, a pipe that is drained, or a save under way."""
    if last.path is None:
        return load_policy(None)
    if os.path.exists(last.path) and not os.path.isfile(last.path):
        return last
    policy = load_policy(last.path)
    if policy != last and policy == Policy(path=last.path) and not os.path.getsize(last.path):
        raise BadInput(f"The policy {last.source} is now empty. To go back to the defaults, leave a comment in it.")
    return policy


def is_there(path: str) -> bool:
    """A broken link or a closed folder counts: the defaults must not stand in for a policy that exists."""
    folder = os.path.dirname(path)
    return os.path.lexists(path) or (os.path.isdir(folder) and not os.access(folder, os.X_OK))


def parse_policy(text: str, path: str = "policy.toml") -> Policy:
    source = printable(path)
    problems: list[str] = []
    top = read_table(parse_toml(text, source), TOP, "", problems)
    default = with_settings(Rule(), top)
    problems += conflicts(default, top)
    rules: list[Rule] = []
    for index, table in enumerate(top.get("rule", []), 1):
        where = f"rule {index}: "
        rule = with_settings(replace(default, name=str(index)), read_table(table, RULE, where, problems))
        problems += [where + conflict for conflict in conflicts(rule, table)]
        if "match" not in table:
            problems.append(f"{where}match: missing. Say which jobs, or match = 'true' for all")
        if rule.name in (other.name for other in rules):
            problems.append(f"{where}name: an earlier rule is called {rule.name!r} too. Rename one")
        rules.append(rule)
    holds = read_holds(top, problems)
    if problems:
        raise BadInput(f"The policy {source} cannot be used:" + "".join(f"\n  {printable(one)}" for one in problems))
    return Policy(
        default,
        tuple(rules),
        tuple(holds),
        max_releases=top.get("max_releases", Policy.max_releases),
        notify=top.get("notify", ()),
        contact=top.get("contact", ""),
        path=path,
    )


def conflicts(rule: Rule, keys_set: Mapping[str, object]) -> Iterator[str]:
    """Keys that make no sense together. Each is reported where it is set, and not where it is inherited."""
    if rule.factor == 1 and not rule.step_mb and {"factor", "step"} & keys_set.keys():
        yield 'factor: with 1 and no step, a request would never grow. Add one, such as step = "2 GB"'
    if not rule.sizes_mb:
        return
    if "sizes" in keys_set and rule.sizes_mb[-1] > rule.max_memory_mb:
        last = size(rule.sizes_mb[-1])
        yield f'sizes: {last} is above max_memory, so no job would get it. Set max_memory = "{last}", or take it out'
    for key in ["min_memory"] if rule.raise_disk else ["factor", "step", "min_memory"]:
        if key in keys_set:
            yield f"{key}: has no effect, since sizes takes its place. Remove it, or set sizes = [] here"


def read_holds(top: dict[str, Any], problems: list[str]) -> list[NamedHold]:
    holds = []
    for resource in RESOURCES:
        for index, table in enumerate(top.get(f"{resource.name}_hold", []), 1):
            where = f"{resource.name}_hold {index}: "
            values = read_table(table, HOLD, where, problems)
            if "code" not in table:
                problems.append(f"{where}code: missing. Give the HoldReasonCode, such as code = 3")
            if "code" in values:
                holds.append(NamedHold(**values, resource=resource))
    return holds


def parse_toml(text: str, source: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        bad_line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise BadInput(
            f"The policy {source} is not TOML: {error}\n  {printable(bad_line.strip()[:200])}\n"
            '  Write key = value, once a key. Sizes and times take straight quotes ("64 GB"); true and false '
            "are lower case."
        ) from None


def read_table(table: dict[str, Any], keys: Keys, where: str, problems: list[str]) -> dict[str, Any]:
    values = {}
    for key, value in table.items():
        try:
            if key not in keys:
                raise ValueError(unknown(key, keys))
            values[key] = keys[key](value)
        except ValueError as error:
            problems.append(f"{where}{key}: {error}")
    return values


def unknown(key: str, keys: Keys) -> str:
    if key in TOP:
        return "does not belong here. Move it above the first [[rule]] or [[memory_hold]]"
    if key in RULE or key in HOLD:
        return f"belongs under a {'[[rule]]' if key in RULE else '[[memory_hold]]'} heading"
    if close := difflib.get_close_matches(key.lower(), keys, n=1):
        return f"unknown key. Did you mean {close[0]}?"
    return f"unknown key. The keys here are {', '.join(keys)}"


def with_settings(rule: Rule, values: dict[str, Any]) -> Rule:
    return replace(rule, **{FIELDS[key]: value for key, value in values.items() if key in RULE})
