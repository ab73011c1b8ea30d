"""Policy files: the shipped ones, as people save them, and bad ones."""

import os
import re
from dataclasses import replace
from fractions import Fraction

import pytest
from helpers import ROOT

from autorelease import policy_file
from autorelease.core.policy import NamedHold, Policy, Rule
from autorelease.errors import BadInput
from autorelease.policy_file import load_policy, parse_policy, reload_policy
from autorelease.units import parse_duration, parse_size

FORMAT_1 = ROOT / "tests/data/policy-format-1.toml"


@pytest.mark.parametrize("path", sorted((ROOT / "policies").iterdir()), ids=lambda path: path.name)
def test_each_shipped_policy_loads_and_only_the_default_is_the_built_in_one(path):
    assert (load_policy(str(path)) == Policy(path=str(path))) == (path.name == "default.toml")


def test_a_policy_of_format_1_is_read_whole():
    top = Rule(
        factor=Fraction(3, 2),
        min_memory_mb=512,
        max_memory_mb=32768,
        max_retries=3,
        max_hold_age_s=43200,
        check_slots=False,
        raise_siblings=True,
    )
    assert load_policy(str(FORMAT_1)) == Policy(
        top,
        (
            replace(top, name="genomics", match='AcctGroup == "genomics"', max_memory_mb=262144),
            replace(top, name="2", match='Owner == "prod"', enabled=False),
        ),
        (NamedHold(3, 9001, re.compile("high memory", re.IGNORECASE)),),
        max_releases=500,
        path=str(FORMAT_1),
    )


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", " \t\n  "),
    ],
)
def test_a_policy_as_people_save_it(tmp_path, save):
    (tmp_path / "p").write_bytes(save(FORMAT_1.read_text()).encode())
    assert replace(load_policy(str(tmp_path / "p")), path=str(FORMAT_1)) == load_policy(str(FORMAT_1))


@pytest.mark.parametrize("text", ["1536", 1536, "1.5GB", "1.5 g", " 1.5 GiB ", "1536mb", "1572864 K", "1.5\u00a0Gb"])
def test_size_spellings(text):
    assert parse_size(text) == 1536


@pytest.mark.parametrize("text", ["2h", "2 H", "120m", "120 min", "2 hours", "2hrs", "7200s"])
def test_duration_spellings(text):
    assert parse_duration(text) == 7200


def test_a_unit_is_a_word_that_people_write():
    assert parse_duration("1 wk") == parse_duration("1 week") == parse_duration("7d")
    for text in ("2 dr", "2 wees", "2 sr", "2 months"):
        with pytest.raises(ValueError, match="not a length of time"):
            parse_duration(text)


PROBLEMS = {
    "max_disk = 500000": "max_disk: 500000 has no unit",
    'notify = "mail root"': "notify: 'mail root' is not a list of words",
    "facter = 2": "facter: unknown key. Did you mean factor?",
    "Max_Retries = 2": "Did you mean max_retries?",
    "factor = 0.5": "factor: 0.5 is not 1 or a number from 1.01 to 100",
    "step = 2": 'step: 2 is only 2 MB, so the unit is probably missing. Did you mean "2 GB"?',
    'sizes = ["8 GB", "4 GB"]': 'sizes: each must be larger than the one before. Write ["4 GB", "8 GB"]',
    "max_memory = 64": "max_memory: 64 is only 64 MB, so the unit is probably missing",
    'min_memory = "1,5 GB"': "min_memory: '1,5 GB' is not a size",
    "max_hold_age = 7": "max_hold_age: 7 is not a length of time",
    'check_slots = "false"': "check_slots: 'false' is not true or false",
    "[[rule]]\nmatch = 'Owner = \"a\"'": "rule 1: match: 'Owner = \"a\"' is not a ClassAd expression",
    "[[rule]]\nmatch = \"Owner == 'a'\"": "rule 2: match: \"Owner == 'a'\" has single quotes",
    "[[rule]]\nmax_releases = 5": "rule 3: max_releases: does not belong here",
    "[[memory_hold]]\ncode = 1": "memory_hold 1: code: code 1 is a hold placed by a person",
    "[[memory_hold]]\ncode = 3\nreason = '('": "memory_hold 2: reason: '(' is not a regular expression",
    "[[rule]]\nfactor = 1": "rule 4: factor: with 1 and no step, a request would never grow",
    "[[rule]]\nsizes = ['128 GB']": "rule 5: sizes: 128 GB is above max_memory, so no job would get it",
    "[[rule]]\nsizes = ['8 GB']\nstep = '1 GB'": "rule 6: step: has no effect, since sizes takes its place",
}


def test_every_problem_is_reported_at_once_with_its_key_and_a_fix():
    with pytest.raises(BadInput) as refusal:
        parse_policy("\n".join(PROBLEMS))
    assert [message for message in PROBLEMS.values() if message not in str(refusal.value)] == []


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"#" * (2**20 + 1), "over the limit of 1 MB"),
        ("factor = 2".encode("utf-16"), "not UTF-8"),
        (b"max_memory = 64 GB\n", "Sizes and times take straight quotes"),
        (b"[rule]\nmatch = 'true'", "double brackets"),
    ],
    ids=["large", "utf-16", "unquoted", "one bracket"],
)
def test_a_file_that_is_no_policy_names_the_cause(tmp_path, data, message):
    (tmp_path / "p").write_bytes(data)
    with pytest.raises(BadInput, match=message):
        load_policy(str(tmp_path / "p"))


def test_where_the_policy_is_found(tmp_path, monkeypatch):
    option, variable, home, etc = paths = [tmp_path / name for name in "abcd"]
    for path in paths:
        path.write_text("")
    monkeypatch.setattr(policy_file, "USUAL_PLACES", (str(home), str(etc)))
    monkeypatch.setenv("AUTORELEASE_POLICY", str(variable))
    assert load_policy(str(option)).path == str(option)
    assert load_policy(None).path == str(variable)
    variable.unlink()
    with pytest.raises(BadInput, match="Cannot read the policy"):
        load_policy(None)
    monkeypatch.delenv("AUTORELEASE_POLICY")
    for path in (home, etc):
        assert load_policy(None).path == str(path)
        path.unlink()
    assert load_policy(None) == Policy()


def test_rereading_never_falls_back_to_the_defaults(tmp_path):
    path = tmp_path / "p"
    path.write_text("factor = 3")
    policy = load_policy(str(path))
    path.write_text("")
    with pytest.raises(BadInput, match="is now empty"):
        reload_policy(policy)
    path.unlink()
    with pytest.raises(BadInput, match="Cannot read"):
        reload_policy(policy)
    os.mkfifo(path)
    assert reload_policy(policy) == policy
