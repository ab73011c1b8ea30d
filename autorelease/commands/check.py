"""Is the policy valid, does it mean what it seems to, and can a pass do its work here?"""

import difflib
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field

from autorelease.commands.ladders import Ladder, ladder_of, ladder_of_a_typical_job, likely_mistakes
from autorelease.condor import classads, expressions
from autorelease.condor.constraints import all_of
from autorelease.condor.live.schedd import Schedd
from autorelease.condor.live.settings import UNPARSABLE, Settings
from autorelease.condor.reader import Reader
from autorelease.core.holds import OUT_OF_RESOURCES
from autorelease.core.job import HELD, VANILLA
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Site
from autorelease.core.resource import MEMORY
from autorelease.errors import CondorError
from autorelease.units import MINUTE, plural, printable, size

TEXT_ATTRIBUTES = """
    Owner User AcctGroup AcctGroupUser AccountingGroup ProjectName Cmd Iwd JobBatchName DAGNodeName ContainerImage
""".split()
COMMON_ATTRIBUTES = [
    *TEXT_ATTRIBUTES,
    *"RequestCpus RequestMemory RequestDisk RequestGPUs JobUniverse DAGManJobId ClusterId NumJobStarts".split(),
]
UNQUOTED = re.compile(rf"\b({'|'.join(TEXT_ATTRIBUTES)}) (?:==|!=|=\?=|=!=|is|isnt) ([A-Za-z_]\w*)\b(?![(.])", re.I)
JUST_KILLED = {
    "VacateReasonCode": OUT_OF_RESOURCES, "VacateReasonSubCode": MEMORY.subcode,
    "NumJobStarts": 1, "NumShadowStarts": 1, "NumVacates": 1,
}  # fmt: skip


@dataclass
class Taken:
    """How many queued jobs a rule takes."""

    rule: str | None
    jobs: int
    enabled: bool


@dataclass
class Findings:
    topics: dict[str, str] = field(default_factory=dict)
    rules: list[Taken] = field(default_factory=list)
    ladders: list[Ladder] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def check_offline(policy: Policy) -> Findings:
    findings = check_policy(policy)
    findings.ladders = [ladder_of(rule) for rule in policy.enabled_rules]
    findings.warnings += likely_mistakes(findings.ladders, slots_mb=[])
    return findings


def check_policy(policy: Policy) -> Findings:
    warnings = [f"Rule {rule.name}: {slip}" for rule in policy.rules for slip in likely_typos(rule)]
    warnings += unreachable_rules(policy)
    if not policy.max_releases:
        warnings.append("max_releases is 0, so no job is raised.")
    if not policy.enabled_rules:
        warnings.append("No rule is enabled, so no job is ever raised.")
    is_valid = f"{policy.source} is valid, with {plural(len(policy.rules), 'rule')}"
    return Findings({"policy": is_valid}, warnings=warnings)


def names_in(rule: Rule) -> list[str]:
    """The attributes that its match reads, as they are spelt there."""
    read = classads.references(classads.parse_old(""), classads.from_old(rule.match), own=False)
    return list({word.lower(): word for word in classads.NAME.findall(rule.match) if word.lower() in read}.values())


def likely_typos(rule: Rule) -> Iterator[str]:
    text, known = classads.from_old(rule.match), {name.lower(): name for name in COMMON_ATTRIBUTES}
    for attribute, word in UNQUOTED.findall(re.sub(expressions.STRING, '""', text)):
        if word.lower() not in ("undefined", *known):
            yield f'{word} has no quotes, so it is taken for an attribute. Did you mean {attribute} == "{word}"?'
    for name in names_in(rule):
        if name.lower() not in known and (close := difflib.get_close_matches(name.lower(), known, 1, 0.8)):
            yield f"it reads {name}. Did you mean {known[close[0]]}?"
    for function in sorted(expressions.calls(text) - expressions.PORTABLE - {"usermap", "userhome", "random"}):
        yield f"there is no function {function}(), so it cannot match through that."


def unreachable_rules(policy: Policy) -> Iterator[str]:
    """Those below a rule that takes every job, or below one that asks only part of what they ask."""
    nothing = classads.parse_old("")
    asked: dict[str | None, set[str]] = {}
    for rule in policy.rules:
        clauses = set(expressions.parts(nothing, classads.from_old(rule.match), "&&"))
        constants = {text for text in clauses if not classads.references(nothing, text, own=False) and "(" not in text}
        clauses -= {text for text in constants if classads.is_true(nothing, text)}
        if earlier := next((name for name, theirs in asked.items() if theirs <= clauses), None):
            yield f"Rule {rule.name} can never be reached: rule {earlier}, above it, takes all of its jobs."
        asked[rule.name] = clauses


def check_pool(schedd: Schedd, policy: Policy) -> Findings:
    reader = Reader(schedd, policy)
    findings, counts = check_policy(policy), schedd.count("true")
    topics, site = findings.topics, schedd.site()
    topics["schedd"] = f"{schedd.name} answers, and has {plural(counts[HELD], 'held job')}"
    check_access(schedd, findings)
    if not site.problem:
        check_site(schedd, policy, findings)
    slots_mb = reader.slots.sizes(MEMORY.in_slot) if policy.checks_slots else []
    if policy.checks_slots and not reader.slots.problem:
        none = "none in sight, so the policy alone caps requests"
        topics["slots"] = f"the largest has {size(int(max(slots_mb)))}" if slots_mb else none
    count_jobs_by_rule(reader, findings, counts.total(), slots_mb)
    findings.warnings += likely_mistakes(findings.ladders, slots_mb)
    if policy.notify and not shutil.which(policy.notify[0]):
        findings.problems.append(f"The notify command {printable(policy.notify[0])} is not a program that can be run.")
    findings.problems += reader.problems + history_problems(schedd, policy)
    return findings


def check_site(schedd: Schedd, policy: Policy, findings: Findings) -> None:
    site, topics = schedd.site(), findings.topics
    topics["site"] = about_its_expressions(site)
    findings.warnings += [*unforeseeable(site), *acts_before_a_pass(site, schedd.now), *cooling_down(schedd)]
    topics["native"] = "the schedd supports HTCondor's own retry, retry_request_memory"
    if not site.retries_natively:
        topics["native"] = "the schedd is older than 25.2.1, so retry_request_memory and the native snippets do nothing"
        if "TransformOnEvict" in schedd.settings(lambda settings: settings.text("JOB_TRANSFORM_Autorelease")):
            findings.warnings.append("The site-native snippet is installed, and does nothing here. Use --form site.")
    findings.warnings += schedd.settings(lambda settings: list(defeating_settings(settings, policy)))
    most_retries = max((rule.max_retries for rule in policy.enabled_rules), default=0)
    if (limit := site.system_max_releases) is not None and limit < most_retries:
        findings.warnings.append(f"SYSTEM_MAX_RELEASES is {limit}, so no job gets all {most_retries} of its retries.")


def about_its_expressions(site: Site) -> str:
    periodic, requirements = len(site.release + site.hold + site.remove), len(site.submit_requirements)
    if not periodic + requirements:
        return "no periodic expression or submit requirement limits a raise"
    return (
        f"a raise must pass {plural(periodic, 'periodic expression')} and {plural(requirements, 'submit requirement')}"
    )


def check_access(schedd: Schedd, findings: Findings) -> None:
    access = schedd.access
    user = printable(access.user or "")
    if schedd.connection.is_own_older_schedd:
        findings.warnings.append(
            "HTCondor on this host lacks the security update of July 2026 (HTCONDOR-2026-0001), so autorelease logs "
            "in to it as its own tools do, without the check that the update adds. Update HTCondor."
        )
    if access.obstacle:
        findings.topics["access"] = f"{user or 'an unknown user'} cannot do the work of a pass"
        findings.problems.append(access.obstacle)
        return
    if not access.is_superuser:
        findings.topics["access"] = f"{user} may write, and acts on their own jobs"
    elif not schedd.may_surely_write():
        findings.topics["access"] = f"{user} acts on all jobs, which works only if that user has ever submitted one"
    else:
        findings.topics["access"] = f"{user} may write, and acts on all jobs"


def count_jobs_by_rule(reader: Reader, findings: Findings, queued: int, slots_mb: list[float]) -> None:
    schedd, policy, not_earlier = reader.queue, reader.policy, list[str]()
    for rule in (*policy.rules, policy.default):
        its_jobs = all_of(rule.match, *not_earlier)
        jobs = schedd.count(its_jobs).total() if policy.rules else queued
        not_earlier.append(f"(({rule.match}) || false) =!= true")
        if rule.enabled:
            findings.ladders.append(ladder_of_a_typical_job(reader, rule, its_jobs, jobs, slots_mb))
        if policy.rules and queued:
            findings.rules.append(Taken(rule.name, jobs, rule.enabled))
            missing = [name for name in names_in(rule) if not schedd.query(f'unparse({name}) != ""', ["ProcId"], 1)]
            findings.warnings += [f"Rule {rule.name}: no job in the queue has an attribute {name}." for name in missing]


def history_problems(schedd: Schedd, policy: Policy) -> list[str]:
    try:
        if policy.learns:
            schedd.history("true", ["ClusterId"], 1)
    except CondorError as error:
        return [f"Nothing can be learned from siblings. {error}"]
    return []


def unforeseeable(site: Site) -> Iterator[str]:
    kinds = {
        "SYSTEM_PERIODIC_REMOVE": site.remove,
        "SYSTEM_PERIODIC_HOLD": site.hold,
        "SUBMIT_REQUIREMENT": [
            text for _, text in site.submit_requirements if re.search("request(memory|disk)", text.lower())
        ],
    }
    for kind, texts in kinds.items():
        for text in texts:
            if calls := expressions.foreign_calls(text, site.has_user_maps):
                cause = "does not parse" if text == UNPARSABLE else f"calls {'(), '.join(sorted(calls))}()"
                fix = " Let this user read the schedd's CLASSAD_USER_MAPFILE_* files." if "usermap" in calls else ""
                yield (
                    f"A {kind} expression {cause}, so it cannot be evaluated here. "
                    f"The jobs that it may concern stay held, as cannot_foresee.{fix}"
                )


def acts_before_a_pass(site: Site, now: int) -> Iterator[str]:
    """Expressions that deal with a job held for memory before a pass can."""
    sample = classads.parse_old(
        f"JobStatus = 5\nJobUniverse = 5\nHoldReasonCode = 34\nHoldReasonSubCode = 102\nNumHolds = 1\n"
        f"NumJobStarts = 1\nRequestMemory = 2048\nEnteredCurrentStatus = {now - MINUTE}\nQDate = {now - 2 * MINUTE}\n"
    )
    if any(classads.is_true(sample, text) for text in site.remove):
        yield "A SYSTEM_PERIODIC_REMOVE expression removes a job within a minute of a memory hold: too soon to help."
    if any(classads.is_true(sample, text) for text in site.release):
        yield "A SYSTEM_PERIODIC_RELEASE expression may release a job held for memory before a pass has raised it."


def defeating_settings(settings: Settings, policy: Policy) -> Iterator[str]:
    for name in ("IMMUTABLE_JOB_ATTRS", "PROTECTED_JOB_ATTRS", "SECURE_JOB_ATTRS"):
        listed = {word.lower() for word in settings.words(name)}
        who = "only a queue superuser" if name.startswith("PROTECTED") else "no pass"
        for attribute in (name for one in policy.resources for name in (one.request, one.record)):
            if attribute.lower() in listed:
                yield f"{name} has {attribute}, so {who} can raise a job."
    if settings.text(f"SCHEDD_ROUND_ATTR_{MEMORY.request}"):
        yield f"SCHEDD_ROUND_ATTR_{MEMORY.request} stores more than is written, so a raise may pass its cap."


def cooling_down(schedd: Schedd) -> Iterator[str]:
    """Warns if the cool-down would delay a memory kill, of a plain job or of one that is queued.

    That there is one says nothing: 25.14 has one by default, for file transfers.
    """
    name = "SYSTEM_ON_VACATE_COOL_DOWN"
    seconds, parsed = schedd.settings(lambda settings: (settings.text(name), settings.expression(name)))
    if parsed in ("", UNPARSABLE):
        return
    delays_a_kill = expressions.with_values(f"({classads.on_one_line(seconds)}) > 0", JUST_KILLED)
    plain_job = classads.parse_old(f"JobUniverse = {VANILLA}\n")
    queued = all_of(f"JobUniverse == {VANILLA}", delays_a_kill)
    if classads.is_true(plain_job, classads.from_old(delays_a_kill)) or schedd.query(queued, ["ProcId"], 1):
        yield (
            f"{name} gives a memory kill a delay, so the job runs again at the same size and is never held. "
            "Make it 0 for VacateReasonCode 34."
        )
