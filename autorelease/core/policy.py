"""A validated policy. The defaults here are those in policies/default.toml."""

import re
from dataclasses import dataclass
from fractions import Fraction

from autorelease.units import plain


@dataclass(frozen=True)
class Rule:
    """How to treat the jobs that `match`. The policy's top-level values are the rule with no name."""

    name: str | None = None
    match: str = "true"
    enabled: bool = True
    factor: Fraction = Fraction(2)  # exact, or 1.1 x 1280 would round up a whole step too far
    min_memory_mb: int = 1024
    max_memory_mb: int = 65536
    max_retries: int = 4
    max_hold_age_s: float = 7 * 86400
    check_slots: bool = True
    raise_siblings: bool = False


@dataclass(frozen=True)
class MemoryHold:
    """A site's own kind of memory hold."""

    code: int
    subcode: int | None = None
    reason: re.Pattern[str] = re.compile("")

    def covers(self, code: int, subcode: int, message: str) -> bool:
        return self.code == code and self.subcode in (None, subcode) and bool(self.reason.search(message))


@dataclass(frozen=True)
class Policy:
    default: Rule = Rule()
    rules: tuple[Rule, ...] = ()
    memory_holds: tuple[MemoryHold, ...] = ()
    max_releases: int = 10000
    path: str | None = None  # None for the built-in one

    @property
    def source(self) -> str:
        return plain(self.path or "built-in")

    @property
    def enabled_rules(self) -> list[Rule]:
        return [rule for rule in (*self.rules, self.default) if rule.enabled]
