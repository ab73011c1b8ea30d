"""A validated policy. The defaults here are those in policies/default.toml."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from autorelease.core.resource import MEMORY, RESOURCES, Resource
from autorelease.units import MINUTE, WEEK, plural, printable, size


@dataclass(frozen=True)
class Rule:
    """How to treat the jobs that `match`. The policy's top-level values are the rule with no name."""

    name: str | None = None
    match: str = "true"
    enabled: bool = True
    factor: Fraction = Fraction(2)  # exact, or 1.1 x 1280 would round up a whole step too far
    step_mb: int = 0
    sizes_mb: tuple[int, ...] = ()
    min_memory_mb: int = 1024
    max_memory_mb: int = 65536
    max_memory_per_cpu_mb: int = 0
    max_retries: int = 4
    max_hold_age_s: float = WEEK
    check_slots: bool = True
    raise_siblings: bool = False
    learn_retries: bool = False
    raise_disk: bool = False
    min_disk_mb: int = 1024
    max_disk_mb: int = 102400
    slot_patience_s: float = 20 * MINUTE

    def raises(self, resource: Resource) -> bool:
        return resource == MEMORY or self.raise_disk

    def min_mb(self, resource: Resource) -> int:
        if resource != MEMORY:
            return self.min_disk_mb
        return 0 if self.sizes_mb else self.min_memory_mb

    def cap(self, resource: Resource = MEMORY, cpus: int = 1) -> tuple[int, str]:
        """The most that a job with so many cores may get, and the key that says so."""
        if resource != MEMORY:
            return self.max_disk_mb, "max_disk"
        caps = [(self.max_memory_mb, "max_memory")]
        if self.sizes_mb:
            caps.append((self.sizes_mb[-1], "the last of sizes"))
        if self.max_memory_per_cpu_mb:
            caps.append((self.max_memory_per_cpu_mb * cpus, f"max_memory_per_cpu for {plural(cpus, 'core')}"))
        return min(caps, key=lambda cap: cap[0])

    def in_words(self, resource: Resource = MEMORY) -> str:
        """The keys that decide its sizes."""
        if resource == MEMORY and self.sizes_mb:
            values = [f"sizes {' '.join(size(mb).replace(' ', '') for mb in self.sizes_mb)}"]
        else:
            values = [f"factor {float(self.factor):g}", f"step {size(self.step_mb)}" if self.step_mb else ""]
            values.append(f"min_{resource.name} {size(self.min_mb(resource))}")
        values.append(f"max_{resource.name} {size(self.max_memory_mb if resource == MEMORY else self.max_disk_mb)}")
        if resource == MEMORY and self.max_memory_per_cpu_mb:
            values.append(f"max_memory_per_cpu {size(self.max_memory_per_cpu_mb)}")
        return ", ".join([*filter(None, values), f"max_retries {self.max_retries}"])


@dataclass(frozen=True)
class NamedHold:
    """A kind of hold that the policy says is for memory, or for disk."""

    code: int
    subcode: int | None = None
    reason: re.Pattern[str] = re.compile("")
    resource: Resource = MEMORY

    def covers(self, code: int, subcode: int, message: str) -> bool:
        return self.code == code and self.subcode in (None, subcode) and bool(self.reason.search(message))


@dataclass(frozen=True)
class Policy:
    default: Rule = Rule()
    rules: tuple[Rule, ...] = ()
    named_holds: tuple[NamedHold, ...] = ()
    max_releases: int = 10000
    notify: tuple[str, ...] = ()  # a command
    contact: str = ""  # a line for owners whose jobs the policy has stopped
    path: str | None = None  # None for the built-in one

    @property
    def source(self) -> str:
        return printable(self.path or "built-in")

    @property
    def is_the_sites(self) -> bool:
        return bool(self.contact) or (self.path or "").startswith("/etc/")

    def with_values(self, **values: Any) -> "Policy":
        """The same with these values in every rule."""
        default, *rules = (replace(rule, **values) for rule in (self.default, *self.rules))
        return replace(self, default=default, rules=tuple(rules))

    @cached_property
    def resources(self) -> list[Resource]:
        """Those that some rule raises."""
        return [one for one in RESOURCES if any(rule.raises(one) for rule in (*self.rules, self.default))]

    @property
    def checks_slots(self) -> bool:
        return any(rule.check_slots for rule in self.enabled_rules)

    @property
    def learns(self) -> bool:
        return any(rule.raise_siblings or rule.learn_retries for rule in self.enabled_rules)

    @property
    def enabled_rules(self) -> list[Rule]:
        return [rule for rule in (*self.rules, self.default) if rule.enabled]
