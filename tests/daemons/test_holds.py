"""Which holds are for memory: real held jobs, and the same jobs read from a saved queue."""

import json
import time

import pytest
from helpers import HELD, IDLE, but_for_notes, by_job, cases, offline, policy, reasons, states

from testpool.pool import held


def submit_cases(pool, name):
    jobs = {}
    for case in cases(name):
        attrs = {"EnteredCurrentStatus": "NOW-600", **case["attrs"]}
        since = int(time.time()) + int(attrs.pop("EnteredCurrentStatus").removeprefix("NOW"))
        lines = held(attrs.pop("RequestMemory"), code=case["code"], subcode=case["subcode"], reason=case["reason"])
        job = pool.submit_one(lines)
        # Edited in, since the schedd would overwrite some of these at submission.
        edits = {**attrs, "EnteredCurrentStatus": since}
        pool.condor("condor_qedit", job, *(f"{name}={value}" for name, value in edits.items()))
        jobs[job] = case
    return jobs


@pytest.mark.parametrize(
    ("name", "attribute", "other", "text"),
    [("holds", "RequestMemory", "RequestDisk", ""), ("disk", "RequestDisk", "RequestMemory", "raise_disk = true")],
)
def test_every_case_comes_out_right_live_and_from_each_kind_of_dump(start, name, attribute, other, text):
    pool = start("PERIODIC_EXPR_INTERVAL = 0")  # or the jobs' own recipes would fire first
    jobs, rules = submit_cases(pool, name), policy(pool, text)
    before = pool.jobs()
    assert {job: ad["JobStatus"] for job, ad in before.items()} == dict.fromkeys(jobs, HELD)
    dumps = [pool.condor("condor_q", "-allusers", form) for form in ("-long", "-json")]
    dumps.append("".join(json.dumps(ad) + "\n" for ad in json.loads(dumps[1])))
    if name == "disk":
        pool.autorelease("run")
        assert pool.jobs() == before

    done = by_job(pool.autorelease("run", "--json", *rules))

    after, wrong = pool.jobs(), {}
    for job, case in jobs.items():
        least, most = case["release_at"] or (1, 0)
        if after[job].get("ReleaseReason", "").startswith("autorelease"):
            right = least <= after[job][attribute] <= most and after[job][other] == before[job][other]
        else:
            right = case["may_stay_held"] and but_for_notes(after)[job] == but_for_notes(before)[job]
        if not right:
            wrong[case["id"]] = done.get(job)
    assert wrong == {}
    for dump in dumps:
        assert by_job(offline("dry-run", "--json", "--ads", "-", *rules, stdin=dump)) == done


def test_a_request_may_hide_that_it_reads_the_cpu_count(pool):
    job = pool.submit_one(held(RequestMemory='eval("RequestCpus * 2048")'))
    assert reasons(pool.autorelease("run", "--json")) == {job: "retry"}
    assert states(pool) == {job: (IDLE, 4096)}


def test_a_site_names_its_own_memory_holds(pool):
    ours = pool.submit_one(held(code=3, subcode=9001, reason="High memory use"))
    others = [
        pool.submit_one(held(code=3, subcode=sub, reason=why)) for sub, why in [(1, "high memory"), (9001, "slow")]
    ]
    rules = policy(pool, '[[memory_hold]]\ncode = 3\nsubcode = 9001\nreason = "high memory"')
    assert reasons(pool.autorelease("run", "--json", *rules)) == {ours: "retry"}
    assert states(pool) == {ours: (IDLE, 4096), **dict.fromkeys(others, (HELD, 2048))}
