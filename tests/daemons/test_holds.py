"""Which holds are for memory: real held jobs, and the same jobs read from a saved queue."""

import json
import time

import pytest
from helpers import HELD, IDLE, ROOT, by_job, offline, one, policy, reasons, states

from autorelease.core.holds import find_kill
from autorelease.core.job import Job
from testpool.pool import held

CASES = [json.loads(line) for line in (ROOT / "tests/data/holds.jsonl").read_text().splitlines()]


def submit_cases(pool):
    jobs = {}
    for case in CASES:
        attrs = {"EnteredCurrentStatus": "NOW-600", **case["attrs"]}
        since = int(time.time()) + int(attrs.pop("EnteredCurrentStatus").removeprefix("NOW"))
        lines = held(attrs.pop("RequestMemory"), code=case["code"], subcode=case["subcode"], reason=case["reason"])
        job = one(pool, lines)
        # Edited in, since the schedd would overwrite some of these at submission.
        edits = {**attrs, "EnteredCurrentStatus": since}
        pool.condor("condor_qedit", job, *(f"{name}={value}" for name, value in edits.items()))
        jobs[job] = case
    return jobs


def test_every_case_comes_out_right_live_and_from_each_kind_of_dump(start):
    pool = start("PERIODIC_EXPR_INTERVAL = 0")  # or the jobs' own recipes would fire first
    cases = submit_cases(pool)
    before = pool.jobs()
    assert {job: ad["JobStatus"] for job, ad in before.items()} == dict.fromkeys(cases, HELD)
    dumps = [pool.condor("condor_q", "-allusers", form) for form in ("-long", "-json")]
    dumps.append("".join(json.dumps(ad) + "\n" for ad in json.loads(dumps[1])))

    done = by_job(pool.autorelease("run", "--json"))

    after, wrong = pool.jobs(), {}
    for job, case in cases.items():
        least, most = case["release_at"] or (1, 0)
        released = after[job].get("ReleaseReason", "").startswith("autorelease")
        right = least <= after[job]["RequestMemory"] <= most if released else after[job] == before[job]
        if not right or not (released or case["may_stay_held"]):
            wrong[case["id"]] = done.get(job)
    assert wrong == {}
    for dump in dumps:
        assert by_job(offline("dry-run", "--json", "--ads", "-", stdin=dump)) == done


def test_a_request_may_hide_that_it_reads_the_cpu_count(pool):
    job = one(pool, held(RequestMemory='eval("RequestCpus * 2048")'))
    assert reasons(pool.autorelease("run", "--json")) == {job: "retry"}
    assert states(pool) == {job: (IDLE, 4096)}


def test_a_site_names_its_own_memory_holds(pool):
    ours = one(pool, held(code=3, subcode=9001, reason="High memory use"))
    others = [one(pool, held(code=3, subcode=sub, reason=why)) for sub, why in [(1, "high memory"), (9001, "slow")]]
    rules = policy(pool, '[[memory_hold]]\ncode = 3\nsubcode = 9001\nreason = "high memory"')
    assert reasons(pool.autorelease("run", "--json", *rules)) == {ours: "retry"}
    assert states(pool) == {ours: (IDLE, 4096), **dict.fromkeys(others, (HELD, 2048))}


@pytest.mark.parametrize(
    ("code", "subcode", "message", "usage_mb", "base_mb"),
    [
        (34, 102, "", 0, 1024),
        (34, 102, "Job has gone over cgroup memory limit of 3000 megabytes. Last measured usage: 9 megabytes", 0, 3000),
        (34, 0, "Error from slot1@himem-01: Job has exceeded allocated disk (3.00 GB).", 5000, None),
        (34, 0, "Docker job has gone over memory limit of 1500 Mb", 1600, 1600),
        (34, 104, "Job has gone over cgroup memory limit of 1024 megabytes", 0, None),
        (21, 102, "Error from slot1@disk7: memory usage exceeded request_memory", 1100, 1100),
        (21, 102, "Error from slot1@high-memory-3: disk usage exceeded request_disk", 1100, None),
        (21, 0, "Error from slot1@mem-7.example.org: cpu usage exceeded request_cpus", 1100, None),
        (21, 0, "GPU memory usage exceeded the request", 1100, None),
        (26, 0, "RSS above the request", 900, 1000),
        (26, 0, "RSS above the request", 899, None),
        (26, 0, "Job used too much RAM", 2000, 2000),
        (26, 0, "The program ran too long", 2000, None),
        (26, 0, "cannot write /data/memory/out", 2000, None),
        (1, 102, "Job has gone over cgroup memory limit of 1024 megabytes", 2000, None),
    ],
)
def test_the_base_to_grow_from(code, subcode, message, usage_mb, base_mb):
    job = Job(1, 0, "a", HELD, request_mb=1000, provisioned_mb=1024, usage_mb=usage_mb)
    kill = find_kill(job._replace(code=code, subcode=subcode, message=message))
    assert (kill and kill.base_mb) == base_mb
