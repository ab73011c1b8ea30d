"""Configuration that gives every job on an access point the policy's ladder, with no agent."""

import json
import re
from collections.abc import Callable

from autorelease.commands.snippets.ladder_expressions import CLIMBING, RELEASE, REQUEST
from autorelease.condor.managers import BEHIND_A_CE, WANTED
from autorelease.core.policy import Policy, Rule
from autorelease.core.sizing import ladder
from autorelease.errors import BadInput
from autorelease.units import LARGEST_MB

# A constant, so much a core, or the default of HTCondor 23.9. Any other formula is its owner's business.
PLAIN_REQUEST = "^([-+*/(). 0-9E]|RequestCpus)+$|^ifThenElse.MemoryUsage .{3,4} undefined,MemoryUsage,.ImageSize"
DOUBLINGS = ", ".join(str(2**power) for power in range(12, 25))  # 4 GB to 16 TB
OURS = (
    f"JobUniverse == 5 && {WANTED} && FERMIHTC_AutoRelease =!= true && !({BEHIND_A_CE})"
    f' && regexp("{PLAIN_REQUEST}", unparse(RequestMemory), "i")'
)


def site_form(policy: Policy) -> list[str]:
    refuse_if_unfit(policy)
    steps = most_retries(policy)
    # Where late materialization has copied the cluster's top rung, that is not the owner's cap.
    owner_cap = "AutoreleaseMaxMemory =?= max(MemLadder) ? MemOwnerCap : AutoreleaseMaxMemory"
    rungs = ", ".join(f"$(r{n})" for n in range(steps + 1))
    return [
        *heading(policy, "a ladder for every new job, from its own request. For HTCondor 23.9 and later."),
        f"  REQUIREMENTS {OURS} && TransformBody_RequestMemory is undefined && ({is_enabled(policy)})",
        f"  EVALSET MemOwnerCap int(({owner_cap}) ?: {LARGEST_MB})",
        f"  EVALMACRO most {by_rule(policy, cap_of)}",
        "  EVALMACRO cap min({isInteger(MemOwnerCap) ? MemOwnerCap : 0, $(most)})",
        f"  EVALMACRO retries {by_rule(policy, lambda rule: rule.max_retries)}",
        "  EVALMACRO r0 max({1, ceiling(RequestMemory)})",
        *(line for n in range(steps) for line in next_rung(policy, n)),
        f"  SET MemLadder {{{rungs}}}",
        f"  SET AutoreleaseMaxMemory $(r{steps})",
        *(f"  SET {name} {text}" for name, text in CLIMBING.items()),
        f"  SET RequestMemory MY.{REQUEST}",
        "@end",
        "SYSTEM_PERIODIC_RELEASE_NAMES = $(SYSTEM_PERIODIC_RELEASE_NAMES) Autorelease",
        f"SYSTEM_PERIODIC_RELEASE_Autorelease = ({RELEASE}"
        f" && {WANTED} && MemLadder[MemRung + 1] <= AutoreleaseMaxMemory) =?= true",
    ]


def next_rung(policy: Policy, n: int) -> list[str]:
    return [
        f"  EVALMACRO had quantize($(r{n}), 128)",
        f"  EVALMACRO grown {by_rule(policy, lambda rule: grown('$(had)', rule))}",
        f"  EVALMACRO next {by_rule(policy, lambda rule: next_request('$(grown)', rule))}",
        f"  EVALMACRO r{n + 1} $(retries) > {n} && $(had) < $(cap) ? min({{$(cap), $(next)}}) : $(r{n})",
    ]


def cap_of(rule: Rule) -> str:
    """Rule.cap, as an expression."""
    fixed_mb, _ = rule.cap(cpus=LARGEST_MB)
    if not rule.max_memory_per_cpu_mb:
        return str(fixed_mb)
    return (
        f"min({{{fixed_mb}, {rule.max_memory_per_cpu_mb} * ((RequestCpus > 1) =?= true ? ceiling(RequestCpus) : 1)}})"
    )


def grown(mb: str, rule: Rule) -> str:
    """sizing.grow before its rounding, as an expression. In a list, quantize finds the first that will do."""
    if rule.sizes_mb:
        return f"quantize({mb} + 1, {{{', '.join(map(str, rule.sizes_mb))}}})"
    times, over = rule.factor.as_integer_ratio()
    return f"max({{({mb} * {times} + {over - 1}) / {over}, {mb} + {rule.step_mb}}})"


def next_request(grown_mb: str, rule: Rule) -> str:
    """The rest of sizing.next_request."""
    return grown_mb if rule.sizes_mb else f"max({{{rule.min_memory_mb}, {rounded(grown_mb)}}})"


def rounded(mb: str) -> str:
    """units.size_at_or_above, as an expression."""
    return f"quantize({mb}, quantize({mb}, {{{DOUBLINGS}}}) / 32)"


def site_native_form(policy: Policy) -> list[str]:
    """It works as retry_request_memory does: when a run is killed, the schedd applies a transform from the job's ad.

    If that changes the request, the job is requeued and not held. The transform's lines are parted by \\036.
    """
    refuse_if_unfit(policy)
    on_a_kill = [
        "REQUIREMENTS member(VacateReasonCode, {21, 34}) && VacateReasonSubCode == 102 && AutoreleaseGrows",
        "EVALSET AutoreleaseFirst AutoreleaseFirst ?: RequestMemory",
        "EVALSET AutoreleaseRetries (AutoreleaseRetries ?: 0) + 1",
        "EVALSET RequestMemory AutoreleaseNext",
    ]
    caps = [by_rule(policy, cap_of), f"int(AutoreleaseMaxMemory ?: {LARGEST_MB})"]
    floors = [
        by_rule(policy, lambda rule: next_request("AutoreleaseGrown", rule)),
        "VacateReasonCode == 21 ? quantize(MemoryUsage ?: 0, 128) : 0",  # a startd judges the next run by that
    ]
    grows = [
        OURS,
        f"({is_enabled(policy)})",
        f"(AutoreleaseRetries ?: 0) + (Autorelease.Retry ?: 0) < ({by_rule(policy, lambda rule: rule.max_retries)})",
        "!isString(AutoreleaseMaxMemory)",  # such as "3 GB", which only an agent reads
        "AutoreleaseNext > max({AutoreleaseBase, RequestMemory})",
    ]
    limit = "VacateReasonCode == 34 ? (MemoryProvisioned ?: RequestMemory) : RequestMemory"
    return [
        *heading(policy, "every new job grows after a memory kill, with no hold. For HTCondor 25.2.1 and later."),
        f'  REQUIREMENTS {OURS} && (TransformOnEvict ?: "Autorelease") == "Autorelease"',
        f"  SET AutoreleaseBase ceiling(max({{{limit}, (ResidentSetSize_RAW ?: 0) / 1024.0}}))",
        f"  SET AutoreleaseGrown {by_rule(policy, lambda rule: grown('AutoreleaseBase', rule))}",
        f"  SET AutoreleaseNext min({{{', '.join(caps)}, max({{{', '.join(floors)}}})}})",
        f"  SET AutoreleaseGrows {' && '.join(grows)}",
        '  SET TransformOnEvict "Autorelease"',
        f'  EVALSET TransformBody_Autorelease join("\\036", {", ".join(map(json.dumps, on_a_kill))})',
        "@end",
    ]


def machine_default_form(fraction: float) -> list[str]:
    if not 0.01 <= fraction <= 1:
        raise BadInput(f"--fraction {fraction:g} is not between 0.01 and 1. For 95%, give 0.95.")
    # Without int(), 23.9 makes a slot of 1 MB.
    share = f"int({fraction} * RequestCpus * TARGET.TotalMemory / TARGET.TotalCpus)"
    return [
        f"# autorelease: a job with no request_memory gets {fraction * 100:g}% of its machine's memory per core.",
        "# There is no ladder. For HTCondor 23.9 and later, with partitionable slots.",
        '# On execute points, first. A request of 1 MB stands for "none":',
        f"MODIFY_REQUEST_EXPR_REQUESTMEMORY = RequestMemory <= 1 ? {share} : quantize(RequestMemory, {{128}})",
        "# On access points:",
        "JOB_DEFAULT_REQUESTMEMORY = 1",
    ]


def most_retries(policy: Policy) -> int:
    return max((len(ladder(1, rule, cpus=LARGEST_MB)) - 1 for rule in policy.enabled_rules), default=0)


def refuse_if_unfit(policy: Policy) -> None:
    for rule in policy.rules:
        if macro := re.search(r"\$\w*\(", rule.match):
            raise BadInput(f"Rule {rule.name} has {macro[0]} in its match, which HTCondor would read as a macro.")
    if not most_retries(policy):
        raise BadInput("This policy raises no job, so there is no ladder. Enable a rule, with max_retries above 0.")


def heading(policy: Policy, what: str) -> list[str]:
    return [
        f"# autorelease: {what}",
        "# Put this in the access point's configuration, and run condor_reconfig.",
        *(f"# {rule_in_words(rule, bool(policy.rules))}." for rule in (*policy.rules, policy.default)),
        "JOB_TRANSFORM_NAMES = $(JOB_TRANSFORM_NAMES) Autorelease",
        "JOB_TRANSFORM_Autorelease @=end",
    ]


def by_rule(policy: Policy, value: Callable[[Rule], object]) -> str:
    """An expression for the value under the first rule that matches."""
    text = str(value(policy.default))
    for rule in reversed(policy.rules):
        if str(value(rule)) != text:
            text = f"(({rule.match}) && true) =?= true ? {value(rule)} : ({text})"
    return text


def is_enabled(policy: Policy) -> str:
    return by_rule(policy, lambda rule: str(rule.enabled).lower())


def rule_in_words(rule: Rule, among_others: bool) -> str:
    name = f"Rule {json.dumps(rule.name)}" if rule.name else "Other jobs" if among_others else "All jobs"
    if not rule.enabled:
        return f"{name}: no ladder"
    return f"{name}: {rule.in_words()}"
