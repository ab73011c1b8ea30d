"""The report's numbers, from a real queue and history."""

import json
import os
import subprocess

from helpers import SMALL, passes_until_settled, policy, result

from testpool.pool import AUTORELEASE, held, wait


def test_the_numbers(running):
    pool = running(needs_kernel=True)
    pool.submit(pool.hog("$(mb):12") + "request_memory = 128\nqueue mb in (60 200 200 400 900)")
    pool.submit_one("executable = /bin/true\n")
    passes_until_settled(pool, *policy(pool, SMALL))

    found = result(pool.autorelease("report", "--json"))

    (row,) = found["rows"]
    assert 190 <= row.pop("median_need_mb") <= 215
    assert 390 <= row.pop("max_need_mb") <= 415
    assert row.pop("core_hours_lost") < 0.1
    assert row == {
        "resource": "memory",
        **dict.fromkeys(["failed", "removed_while_held", "not_measured"], 0),
        "owner": pool.users[0],
        "executable": f"{pool.home}/hog",
        "raised": 4,
        "finished": 3,
        "still_held": 1,
        "kills": 1 + 1 + 2 + 3,
        "first_request_mb": 128,
        "held_at_mb": 512,
        "succeeded": 4,
        "histogram": [{"up_to_mb": 128, "jobs": 1}, {"up_to_mb": 256, "jobs": 2}, {"up_to_mb": 512, "jobs": 1}],
        "request_memory_mb": 512,
    }
    assert found["history_records"] == 5
    assert found["history_reached"] == min(ad["EnteredCurrentStatus"] for ad in pool.history().values())
    text = pool.autorelease("report").stdout
    assert "Next time: request_memory = 512 MB" in text
    assert "history reaches back only to" in text


def test_100000_records_take_under_200_mb(start):
    pool = start("MAX_HISTORY_LOG = 2000000000")
    job = pool.submit_one(held(2048))
    pool.autorelease("run")
    pool.condor("condor_qedit", job, "ResidentSetSize=3072000", "RemoteWallClockTime=60", "ExitCode=0", "JobStatus=4")
    wait(pool.history, "the job to reach the history")
    history = pool.home / "spool/history"
    record = history.read_text()
    with history.open("w") as file:
        file.writelines(record.replace("ProcId = 0", f"ProcId = {proc}") for proc in range(100_000))

    with subprocess.Popen([*AUTORELEASE, "report", "--json"], env=pool.env, stdout=subprocess.PIPE) as process:
        found = json.load(process.stdout)
        peak_kb = os.wait4(process.pid, 0)[2].ru_maxrss

    assert peak_kb < 200 * 1024
    # 23.9 stops after 50,000 records, and the report says how many it saw.
    assert found["rows"][0]["kills"] == found["history_records"] >= (50_000 if pool.version != "25.14" else 100_000)
