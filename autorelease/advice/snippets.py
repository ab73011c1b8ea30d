"""Submit lines and configuration that climb the same ladder as the agent, with no agent.

An expression has no memory, so each start saves the rung and the count of holds through $$([...]), which
HTCondor expands into MATCH_EXP_MemMark. The rung is the saved one, plus one if a memory hold has come since.
Counting starts or holds instead would also grow the request on evictions and unrelated holds.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from autorelease.condor.jobs import WANTED
from autorelease.core.policy import Policy, Rule
from autorelease.core.sizing import ladder
from autorelease.errors import BadInput
from autorelease.units import LARGEST_MB, size

MARK = 10000  # more than any ladder has rungs
CLIMBING = {
    "MemHolds": " + ".join(
        f"(MY.NumHoldsByReason.{cause} ?: 0)" for cause in ("JobOutOfResources", "StartdHeldJob", "SystemPolicy")
    ),
    "MemMark": f'"$$([MemRung + {MARK} * MemHolds])"',
    "MemSaved": "int(MY.MATCH_EXP_MemMark ?: 0)",
    "MemCode": "MY.HoldReasonCode ?: MY.LastHoldReasonCode ?: 0",
    "MemWords": 'regexp("(?i)^(Error from [^ ]*)?+(?!.*(disk|gpu)).*memory", MY.HoldReason ?: MY.LastHoldReason ?: "")',
    "MemKilled": "MemWords && (MemCode == 34"
    " || MemCode == 21 && (MY.HoldReasonSubCode ?: MY.LastHoldReasonSubCode) =?= 102"
    f" || member(MemCode, {{21, 26}}) && (MY.ResidentSetSize_RAW ?: 0) >= 0.9 * 1024 * MemLadder[MemSaved % {MARK}])",
    # A hold by hand (1) hides the hold before it. While it is held for memory, a job keeps its old request.
    "MemRung": f"min({{size(MemLadder) - 1, MemSaved % {MARK} + "
    f"int(MemHolds > MemSaved / {MARK} && (MemCode == 1 || MemKilled && JobStatus != 5))}})",
}
REQUEST = "MemLadder[MemRung]"
# Once a person or an agent has set the request, the ladder no longer moves it, and a release would loop.
RELEASE = "MemKilled && RequestMemory =?= MemLadder[MemRung] && RequestMemory < max(MemLadder)"
# A constant, so much a core, or the default of HTCondor 23.9. Any other formula is its owner's business.
PLAIN_REQUEST = "^([-+*/(). 0-9E]|RequestCpus)+$|^ifThenElse.MemoryUsage .{3,4} undefined,MemoryUsage,.ImageSize"


def expression_form(request_mb: int, rule: Rule) -> str:
    rungs = climbable(request_mb, rule)
    return lines(
        f"# autorelease: {in_words(rungs)}. For HTCondor 23.9 and later.",
        "# Paste above the queue line, below any periodic_release of your own.",
        f"MY.MemLadder = {braces(rungs)}",
        f"MY.AutoreleaseMaxMemory = {rungs[-1]}",
        *(f"MY.{name} = {text}" for name, text in CLIMBING.items()),
        f"request_memory = MY.{REQUEST}",
        f"periodic_release = ({RELEASE}) =?= true || ($(periodic_release:false))",
    )


def native_form(request_mb: int, rule: Rule) -> str:
    rungs = climbable(request_mb, rule)
    return lines(
        f"# autorelease: {in_words(rungs)}. For HTCondor 25.2.1 and later; older ones ignore the retries.",
        f"request_memory = {size(rungs[0])}",
        f"retry_request_memory = {', '.join(map(size, rungs[1:]))}",
        f"MY.AutoreleaseMaxMemory = {rungs[-1]}",
    )


def site_form(policy: Policy) -> str:
    rules = [*policy.rules, policy.default]
    steps = max((len(ladder(1, rule)) - 1 for rule in policy.enabled_rules), default=0)
    if not steps:
        raise BadInput("This policy raises no job, so there is no ladder. Enable a rule, with max_retries above 0.")

    for rule in policy.rules:
        if macro := re.search(r"\$\w*\(", rule.match):
            raise BadInput(f"Rule {rule.name} has {macro[0]} in its match, which HTCondor would read as a macro.")

    def by_rule(value: Callable[[Rule], object]) -> str:
        """The value under the first rule that matches."""
        text = str(value(policy.default))
        for rule in reversed(policy.rules):
            if str(value(rule)) != text:
                text = f"(({rule.match}) && true) =?= true ? {value(rule)} : ({text})"
        return text

    wanted = by_rule(lambda rule: str(rule.enabled).lower())
    # Where late materialization has copied the cluster's top rung, that is not the owner's cap.
    owner_cap = "AutoreleaseMaxMemory =?= max(MemLadder) ? MemOwnerCap : AutoreleaseMaxMemory"
    grown = "quantize(quantize($(r{0}), 128) * $(times), 128 * $(over)) / $(over)"
    return lines(
        "# autorelease: a ladder for every new job, from its own request. For HTCondor 23.9 and later.",
        "# Put this in the access point's configuration, and run condor_reconfig.",
        *(f"# {rule_in_words(rule, len(rules) > 1)}." for rule in rules),
        "JOB_TRANSFORM_NAMES = $(JOB_TRANSFORM_NAMES) Autorelease",
        "JOB_TRANSFORM_Autorelease @=end",
        f"  REQUIREMENTS JobUniverse == 5 && {WANTED} && TransformBody_RequestMemory is undefined"
        ' && FERMIHTC_AutoRelease =!= true && regexp("'
        + PLAIN_REQUEST
        + '", unparse(RequestMemory), "i")'
        + ("" if wanted == "true" else f" && ({wanted})"),
        f"  EVALSET MemOwnerCap int(({owner_cap}) ?: {LARGEST_MB})",
        f"  EVALMACRO most {by_rule(lambda rule: rule.max_memory_mb)}",
        "  EVALMACRO cap min({isInteger(MemOwnerCap) ? MemOwnerCap : 0, $(most)})",
        f"  EVALMACRO least {by_rule(lambda rule: rule.min_memory_mb)}",
        f"  EVALMACRO times {by_rule(lambda rule: rule.factor.numerator)}",
        f"  EVALMACRO over {by_rule(lambda rule: rule.factor.denominator)}",
        f"  EVALMACRO retries {by_rule(lambda rule: rule.max_retries)}",
        "  EVALMACRO r0 max({1, ceiling(RequestMemory)})",
        *(
            f"  EVALMACRO r{n + 1} $(retries) > {n} && quantize($(r{n}), 128) < $(cap)"
            f" ? min({{$(cap), max({{$(least), {grown.format(n)}}})}}) : $(r{n})"
            for n in range(steps)
        ),
        f"  SET MemLadder {braces([f'$(r{n})' for n in range(steps + 1)])}",
        f"  SET AutoreleaseMaxMemory $(r{steps})",
        *(f"  SET {name} {text}" for name, text in CLIMBING.items()),
        f"  SET RequestMemory MY.{REQUEST}",
        "@end",
        "SYSTEM_PERIODIC_RELEASE_NAMES = $(SYSTEM_PERIODIC_RELEASE_NAMES) Autorelease",
        f"SYSTEM_PERIODIC_RELEASE_Autorelease = ({RELEASE}"
        f" && {WANTED} && MemLadder[MemRung + 1] <= AutoreleaseMaxMemory) =?= true",
    )


def machine_default_form(fraction: float) -> str:
    if not 0.01 <= fraction <= 1:
        raise BadInput(f"--fraction {fraction:g} is not between 0.01 and 1. For 95%, give 0.95.")
    # Without int(), 23.9 makes a slot of 1 MB.
    share = f"int({fraction} * RequestCpus * TARGET.TotalMemory / TARGET.TotalCpus)"
    return lines(
        f"# autorelease: a job with no request_memory gets {fraction * 100:g}% of its machine's memory per core.",
        "# There is no ladder. For HTCondor 23.9 and later, with partitionable slots.",
        '# On execute points, first. A request of 1 MB stands for "none":',
        f"MODIFY_REQUEST_EXPR_REQUESTMEMORY = RequestMemory <= 1 ? {share} : quantize(RequestMemory, {{128}})",
        "# On access points:",
        "JOB_DEFAULT_REQUESTMEMORY = 1",
    )


def snippet(form: str, policy: Policy, rule_name: str | None, request_mb: int | None) -> str:
    chosen = narrowed(policy, rule_name)
    if form == "site":
        if request_mb is not None:
            raise BadInput(f"--form {form} is for all jobs, so it takes no --request.")
        return site_form(chosen)
    if not request_mb:
        raise BadInput(f"--form {form} needs the job's first request, such as --request 2GB.")
    rule = next(rule for rule in (*chosen.rules, chosen.default) if rule.name == rule_name)
    return (native_form if form == "native" else expression_form)(request_mb, rule)


def narrowed(policy: Policy, name: str | None) -> Policy:
    """The policy with every rule but the named one disabled."""
    names = [rule.name for rule in policy.rules]
    if name is not None and name not in names:
        raise BadInput(
            f"The policy {policy.source} has no rule {name!r}. Its rules: {', '.join(map(repr, names)) or 'none'}."
        )
    default, *rules = (
        replace(rule, enabled=rule.enabled and name in (None, rule.name)) for rule in (policy.default, *policy.rules)
    )
    return replace(policy, default=default, rules=tuple(rules))


def climbable(request_mb: int, rule: Rule) -> list[int]:
    if not rule.enabled:
        raise BadInput(
            f"The policy raises no job under {rule.name or 'its top-level values'}. Choose a --rule that is enabled."
        )
    if not rule.max_retries:
        raise BadInput("max_retries is 0, so there is no ladder. Give --max-retries 1 or more.")
    if len(rungs := ladder(request_mb, rule)) == 1:
        raise BadInput(
            f"A request of {size(request_mb)} already gets as much as the cap of {size(rule.max_memory_mb)}, "
            "so there is nothing to retry with. Give a smaller --request or a larger --max-memory."
        )
    return rungs


def in_words(rungs: list[int]) -> str:
    return f"asks for {size(rungs[0])}, then after each memory kill {', '.join(map(size, rungs[1:]))}"


def rule_in_words(rule: Rule, among_others: bool) -> str:
    name = f"Rule {json.dumps(rule.name)}" if rule.name else "Other jobs" if among_others else "All jobs"
    if not rule.enabled:
        return f"{name}: no ladder"
    return (
        f"{name}: x {float(rule.factor):g} after each memory kill, at least {size(rule.min_memory_mb or 128)}, "
        f"at most {size(rule.max_memory_mb)}, up to {rule.max_retries} times"
    )


def braces(items: Sequence[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def lines(*texts: str) -> str:
    return "\n".join(texts)
