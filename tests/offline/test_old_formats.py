"""What earlier releases stored is read whole."""

import pytest
from helpers import ROOT

from autorelease.condor import classads
from autorelease.condor.record import read_record, record_text
from autorelease.core.job import Record, SlotEvidence
from autorelease.core.policy import Policy, Rule
from autorelease.policy_file import load_policy

STORED = classads.parse_old((ROOT / "tests/data/records.ads").read_text())
FIRST = Record(hold=3, retry=2, first_mb=1024, from_mb=2048, to_mb=3000, slot_mb=3000)
RECORDS = {"Release_0_1_0": FIRST, "Release_0_2_0": FIRST._replace(basis=SlotEvidence.CHECKED, gave_up=4)}


@pytest.mark.parametrize("release", RECORDS)
def test_a_record_is_read_whole_and_written_back_with_every_field_that_it_had(release):
    record = read_record(STORED, release)
    assert record == RECORDS[release]
    rewritten = classads.parse_old(f"A = {record_text(record, '9f2c01ab', 1798718400)}\n")["A"]
    assert {name: rewritten[name] for name in STORED[release]} == dict(STORED[release])


def test_the_keys_of_0_2_0():
    path = str(ROOT / "tests/data/policy-0.2.0.toml")
    rule = Rule(learn_retries=True, raise_disk=True, min_disk_mb=2048, max_disk_mb=51200)
    mail = ("/opt/autorelease/bin/autorelease-mail", "--smtp", "localhost")
    assert load_policy(path) == Policy(rule, notify=mail, path=path)
