"""The generated expressions, evaluated with the ClassAd library against the ladder."""

import re

import pytest
from builders import ad_of, held_ad, long_form, with_probe
from helpers import HELD, IDLE, ROOT, RUNNING, cases, offline
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from strategies import rules, sizes

from autorelease.commands.snippets import submit_forms
from autorelease.condor import classads
from autorelease.core.holds import find_kill
from autorelease.core.policy import Policy, Rule
from autorelease.core.sizing import ladder
from autorelease.units import parse_size, round_up
from testpool.pool import kernel_message

HOLDS = {
    "kernel": ("JobOutOfResources", 34, 102, kernel_message(1)),
    "old kernel": ("JobOutOfResources", 34, 0, "Job has encountered an out-of-memory event."),
    "stock": ("StartdHeldJob", 21, 102, "Error from slot1@gpu-disk-1: memory usage exceeded request_memory"),
    "disk": ("JobOutOfResources", 34, 0, "Error from slot1@memory1: Job has exceeded allocated disk"),
    "site": ("SystemPolicy", 26, 0, "ran too long"),
    "person": ("UserRequest", 1, 0, "too much memory"),
    "output": ("TransferOutputError", 12, 2, "no such file: memory.txt"),
}
KILLS = ("kernel", "old kernel", "stock")
CPUS = 3
BY_HAND = "via condor_release (by user alice)"


def submitted(text):
    """The ad that these submit lines make, and its release expression."""
    text = text.replace("$(periodic_release:false)", "false").replace("request_memory =", "RequestMemory =")
    return classads.parse_old(re.sub(r"(?m)^#.*\n|^MY\.", "", text) + "\n"), "periodic_release"


def transformed(text, request_mb):
    """The ad that this transform makes of a plain job, and the site's release expression."""
    ad, macros = classads.parse_old(f"RequestMemory = {request_mb}\nRequestCpus = {CPUS}\n"), {}
    for verb, name, body in re.findall(r"(?m)^  (EVALSET|EVALMACRO|SET) (\w+) (.*)", text):
        body = re.sub(r"\$\((\w+)\)", lambda found: str(macros[found[1]]), body)
        (macros if verb == "EVALMACRO" else ad)[name] = (
            classads.expression(body) if verb == "SET" else classads.value(ad, body)
        )
    return ad, text.rpartition("_Autorelease = ")[2]


def text_of(form, rule, first=None):
    return "\n".join(submit_forms.snippet(form, Policy(rule), None, first, CPUS if first else None))


@settings(max_examples=150)
@given(
    sizes,
    rules,
    st.sampled_from(["expression", "thorough", "site"]),
    st.lists(st.sampled_from(["eviction", *HOLDS]), max_size=14),
)
def test_the_request_climbs_a_rung_at_each_kill_and_at_nothing_else(first, rule, form, happenings):
    rungs = ladder(first, rule, CPUS)
    assume(len(rungs) > 1)
    ad, release = transformed(text_of(form, rule), first) if form == "site" else submitted(text_of(form, rule, first))
    assert classads.value(ad, "AutoreleaseMaxMemory") == rungs[-1]
    rung, by_reason = 0, {}
    ad["JobStatus"] = IDLE
    for happening in happenings:
        assert classads.value(ad, "RequestMemory") == rungs[rung]
        if form != "expression":
            ad["MATCH_EXP_MemMark"] = str(classads.value(ad, classads.value(ad, "MemMark")[4:-2]))
        ad["JobStatus"] = RUNNING
        assert classads.value(ad, "RequestMemory") == rungs[rung]
        if happening in HOLDS:
            cause, *hold = HOLDS[happening]
            by_reason[cause] = by_reason.get(cause, 0) + 1
            hold = dict(zip(["HoldReasonCode", "HoldReasonSubCode", "HoldReason"], hold, strict=True))
            with classads.overriding(ad, {**hold, "JobStatus": HELD}):
                ad["NumHoldsByReason"] = by_reason
                climbs = happening in KILLS and rung + 1 < len(rungs)
                assert classads.value(ad, release) is climbs
            ad.update({f"Last{name}": value for name, value in hold.items()})
            ad["ReleaseReason"] = "The job attribute PeriodicRelease expression" if climbs else BY_HAND
            costs_a_rung = form == "expression" and happening == "disk" and rung + 1 < len(rungs)
            rung += climbs or costs_a_rung
        ad["JobStatus"] = IDLE
    assert classads.value(ad, "RequestMemory") == rungs[rung]


@pytest.mark.parametrize("case", [*cases("holds"), *cases("disk")], ids=lambda case: case["id"])
def test_the_thorough_and_site_forms_take_the_same_holds_for_memory_as_the_agent(case):
    job = with_probe(ad_of(case), lambda probe: probe.job())
    for ad, _ in (submitted(text_of("thorough", Rule(), 128)), transformed(text_of("site", Rule()), 128)):
        ad.update(classads.parse_old(long_form({**ad_of(case), "MemLadder": f"{{{job.had_mb or 1}}}"})))
        assert classads.is_true(ad, "MemKilled") == (find_kill(job) is not None)


YESES = ["true", "yes", "On", '"True"', '" yes "', "1", "!false", "undefined"]
NOES = ["false", "no", "0", "flase", "!true", "!yes", "true == yes", '"no"']


@pytest.mark.parametrize("wanted", [*YESES, *NOES])
def test_the_site_forms_read_an_opt_out_as_the_agent_does(wanted):
    attrs = held_ad(WantAutorelease=wanted, JobUniverse=5)
    opted_out = with_probe(attrs, lambda probe: probe.job().opted_out)
    assert opted_out == (wanted in NOES)
    for form in ("site", "site-native"):
        applies = re.search("  REQUIREMENTS (.*)", text_of(form, Rule()))[1]
        assert classads.is_true(classads.parse_old(long_form(attrs)), applies) == (not opted_out)


@given(sizes, rules)
def test_the_site_native_form_climbs_the_ladder(first, rule):
    assume(len(ladder(1, rule, CPUS)) > 1)
    ad, _ = transformed(text_of("site-native", rule), first)
    ad.update(
        {"JobUniverse": 5, "VacateReasonCode": 34, "VacateReasonSubCode": 102, "MemoryProvisioned": round_up(first)}
    )
    applies, *steps = ad["TransformBody_Autorelease"].split("\036")
    rungs = [first]
    while classads.is_true(ad, applies.removeprefix("REQUIREMENTS ")):
        for _, name, text in (step.split(" ", 2) for step in steps):
            ad[name] = classads.value(ad, text)
        rungs.append(ad["RequestMemory"])
        ad["MemoryProvisioned"] = round_up(rungs[-1])
    assert rungs == ladder(first, rule, CPUS)


def test_the_default_form_is_short():
    lines = [line for line in offline("snippet", "--request", "2GB").stdout.splitlines() if not line.startswith("#")]
    assert len(lines) <= 5
    assert len("\n".join(lines)) <= 500


@given(sizes, rules)
def test_no_two_rungs_round_to_the_same_slot_and_the_native_form_lists_them(first, rule):
    rungs = ladder(first, rule, CPUS)
    assert len({round_up(mb) for mb in rungs}) == len(rungs)
    if len(rungs) > 1:
        listed = ",".join(re.findall("request_memory = (.*)", text_of("native", rule, first)))
        assert [parse_size(size) for size in listed.split(",")] == rungs


def test_options_stand_in_for_a_policy_and_no_pool_is_needed():
    done = offline("snippet", "--request", "2 gb", "--factor", "1.5", "--max-memory", "5G", "--max-retries", "9")
    assert done.stderr == ""
    assert done.stdout.startswith("# autorelease: asks for 2 GB, then after each memory kill 3 GB, 4608 MB, 5 GB. For")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--request 64GB", "already gets as much as the cap of 64 GB"),
        ("--request 2GB --max-memory 16", 'Did you mean "16 GB"?'),
        ("--request 2GB --max-retries 0", "max_retries is 0"),
        ("--request 2GB --factor 1", "a request would never grow"),
        (f"--request 2GB --policy {ROOT}/policies/campus.toml", "Give that as --cpus"),
        ("--request 2GB --rule x", "has no rule 'x'"),
        ("--request 2", "a forgotten unit. Write 2GB, or 2MB"),
        ("--request lots", "is not a size"),
        ("--form native", "needs the job's first request"),
        ("--form site --request 1GB", "takes no --request"),
        ("--form machine-default --fraction 95", "For 95%, give 0.95"),
    ],
)
def test_what_has_no_ladder_gets_a_clear_message(options, message):
    done = offline("snippet", *options.split(), status=2)
    assert done.stdout == ""
    assert message in done.stderr


def test_a_match_that_would_start_a_macro_is_refused(tmp_path):
    (tmp_path / "p").write_text("[[rule]]\nmatch = 'Lab == \"$ENV(HOME)\"'\nfactor = 3")
    done = offline("snippet", "--form", "site", "--policy", tmp_path / "p", status=2)
    assert "$ENV( in its match" in done.stderr
