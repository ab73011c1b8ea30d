"""Submit lines that climb the same ladder as the agent, with no agent."""

from dataclasses import replace

from autorelease.commands.snippets.ladder_expressions import CLIMBING, RELEASE, REQUEST
from autorelease.commands.snippets.site_forms import site_form, site_native_form
from autorelease.core.policy import Policy, Rule
from autorelease.core.sizing import ladder
from autorelease.errors import BadInput
from autorelease.units import size

IN_ARGUMENTS = (
    "# To pass the request to your program, put $$([RequestMemory]) in its arguments. That changes at each retry."
)
EARLIER_RELEASE = "($(periodic_release:false))"


def snippet(
    form: str, policy: Policy, rule_name: str | None, request_mb: int | None, cpus: int | None = None
) -> list[str]:
    chosen = narrowed(policy, rule_name)
    if form in ("site", "site-native"):
        if (request_mb, cpus) != (None, None):
            raise BadInput(f"--form {form} is for all jobs, so it takes no --request or --cpus.")
        return site_form(chosen) if form == "site" else site_native_form(chosen)
    if not request_mb:
        raise BadInput(f"--form {form} needs the job's first request, such as --request 2GB.")
    rule = next(rule for rule in (*chosen.rules, chosen.default) if rule.name == rule_name)
    forms = {"expression": expression_form, "thorough": thorough_form, "native": native_form}
    return forms[form](climbable(request_mb, rule, cpus))


def expression_form(rungs: list[int]) -> list[str]:
    """The release's last test fails past the top rung, and once a person or an agent has set the request."""
    is_a_kill = 'member(HoldReasonCode, {21, 34}) && regexp("memory limit|memory usage|out-of-memory", HoldReason)'
    return [
        *for_any_version(rungs),
        "MY.MemKills = (NumHoldsByReason.JobOutOfResources ?: 0) + (NumHoldsByReason.StartdHeldJob ?: 0)",
        f"request_memory = MemLadder[min({{MemKills, {len(rungs) - 1}}})]",
        f"periodic_release = ({is_a_kill} && RequestMemory == MemLadder[MemKills]) =?= true || {EARLIER_RELEASE}",
    ]


def thorough_form(rungs: list[int]) -> list[str]:
    return [
        *for_any_version(rungs),
        *(f"MY.{name} = {text}" for name, text in CLIMBING.items()),
        f"request_memory = MY.{REQUEST}",
        f"periodic_release = ({RELEASE}) =?= true || {EARLIER_RELEASE}",
    ]


def for_any_version(rungs: list[int]) -> list[str]:
    return [
        f"# autorelease: {in_words(rungs)}. For HTCondor 23.9 and later.",
        "# Paste this in place of your request_memory line: above queue, and below any periodic_release of your own.",
        IN_ARGUMENTS,
        f"MY.MemLadder = {{{', '.join(map(str, rungs))}}}",
        f"MY.AutoreleaseMaxMemory = {rungs[-1]}",
    ]


def native_form(rungs: list[int]) -> list[str]:
    """The first request is a bare number of MB, so that -Xmx$(request_memory)m works at least once."""
    return [
        f"# autorelease: {in_words(rungs)}. For HTCondor 25.2.1 and later; older ones ignore the retries.",
        "# Paste this in place of your request_memory line, above queue.",
        IN_ARGUMENTS,
        f"request_memory = {rungs[0]}",
        f"retry_request_memory = {', '.join(map(size, rungs[1:]))}",
        'MY.AutoreleaseForm = "native"',  # by which explain can tell that the line above was dropped
        f"MY.AutoreleaseMaxMemory = {rungs[-1]}",
    ]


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


def climbable(request_mb: int, rule: Rule, cpus: int | None) -> list[int]:
    if not rule.enabled:
        raise BadInput(
            f"The policy raises no job under {rule.name or 'its defaults'}. Choose a --rule that is enabled."
        )
    if not rule.max_retries:
        raise BadInput("max_retries is 0, so there is no ladder. Give --max-retries 1 or more.")
    if rule.max_memory_per_cpu_mb and not cpus:
        raise BadInput("The policy has max_memory_per_cpu, so the sizes depend on request_cpus. Give that as --cpus.")
    if len(rungs := ladder(request_mb, rule, cpus or 1)) == 1:
        raise BadInput(
            f"A request of {size(request_mb)} already gets as much as the cap of {size(rule.cap(cpus=cpus or 1)[0])}, "
            "so there is nothing to retry with. Give a smaller --request or a larger --max-memory."
        )
    return rungs


def in_words(rungs: list[int]) -> str:
    return f"asks for {size(rungs[0])}, then after each memory kill {', '.join(map(size, rungs[1:]))}"
