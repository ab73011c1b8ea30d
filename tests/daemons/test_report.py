"""The report's numbers, from a real queue and history."""

import json
import os

import pytest
from helpers import SMALL, has_native, offline, passes_until_settled, peak_mb_of, policy, result, two_users

from testpool import bigqueue
from testpool.pool import AUTORELEASE, wait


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
    assert 40 <= row.pop("ladder_saves_percent") <= 65
    assert row.pop("hours_held") < 0.2
    assert row == {
        "resource": "memory",
        **dict.fromkeys(["failed", "removed_while_held", "removed", "unfinished", "not_measured", "would_not_fit"], 0),
        "jobs_killed": 4,
        "retry_mb": None,
        "enough_mb": 512,
        "owner": pool.users[0],
        "executable": f"{pool.home}/hog",
        "program": f"{pool.home}/hog",
        "raised": 4,
        "finished": 3,
        "still_held": 1,
        "kills": 1 + 1 + 2 + 3,
        "first_request_mb": 128,
        "held_at_mb": 512,
        "succeeded": 4,
        "histogram": [{"up_to_mb": 128, "jobs": 1}, {"up_to_mb": 256, "jobs": 2}, {"up_to_mb": 512, "jobs": 1}],
        "request_memory_mb": 1024,
        "ladder_mb": [256, 512, 1024],
    }
    assert found["history_records"] == 5
    assert found["history_reached"] == min(ad["EnteredCurrentStatus"] for ad in pool.history().values())
    text = pool.autorelease("report").stdout
    assert "Next time: request_memory = 1 GB" in text
    assert "go back only to" in text


def kills_and_outcomes(report):
    return {job["job"]: (job["kills"], job["outcome"]) for job in report["jobs"]}


CHECKPOINTS = """#!/usr/bin/python3
import os, sys, time
if not os.path.exists("saved"):
    time.sleep(12)
    open("saved", "w")
    sys.exit(85)
time.sleep(1)
held = b"x" * (300 << 20)
"""


def test_what_a_checkpoint_saved_is_not_lost(running):
    pool = running(needs_kernel=True)
    (pool.work / "job.py").write_text(CHECKPOINTS)
    (pool.work / "job.py").chmod(0o755)
    saving = "checkpoint_exit_code = 85\ntransfer_checkpoint_files = saved\nshould_transfer_files = yes\n"
    job = pool.submit_one(f"executable = job.py\nrequest_memory = 128\nlog = job.log\n{saving}")
    ad = wait(lambda: pool.jobs("JobStatus == 5 && RemoteHost is undefined"), "the kill")[job]

    for source in ([], ["--userlog", pool.work / "job.log"]):
        totals = result(pool.autorelease("report", "--json", *source))["totals"]
        assert totals["kills"] == 1
        assert 3600 * totals["core_hours_lost"] <= ad["RemoteWallClockTime"] - 10


def test_the_totals_whoever_retried_the_jobs_and_a_saved_history_gives_the_same(running):
    pool = running(needs_kernel=True)
    rules, lines = policy(pool, SMALL), pool.hog("400:11") + "request_memory = 128\nlog = $(Cluster).log\n"
    not_ours = lines + "MY.WantAutorelease = false\n"
    by_agent, by_hand = pool.submit_one(lines), pool.submit_one(not_ours)
    fails = pool.submit_one(pool.hog("200:1", "x") + "request_memory = 128\nlog = fails.log\n")
    pool.submit_one(not_ours + offline("snippet", "--request", 128, *rules).stdout)
    natively = has_native(pool) and pool.submit_one(lines + "retry_request_memory = 256, 512\n")
    gone = [pool.submit_one(lines + more) for more in ("", "", "MY.AutoreleaseMaxMemory = 128\n")]
    new_form = pool.condor("condor_q", "-allusers", "-long:new")
    wait(lambda: {*gone, by_hand} <= pool.jobs("JobStatus == 5 && RemoteHost is undefined").keys(), "the first kills")
    pool.condor("condor_rm", *gone)
    before_any_pass = result(pool.autorelease("report", "--json", *gone, *rules))["totals"]
    assert (before_any_pass["removed_while_held"], before_any_pass["would_have_retried"]) == (3, 2)
    for mb in (256, 512):
        wait(lambda: by_hand in pool.jobs("JobStatus == 5 && RemoteHost is undefined"), "a kill")
        pool.condor("sh", "-c", f"condor_qedit {by_hand} RequestMemory {mb} && condor_release {by_hand}")
    wait(lambda: pool.autorelease("run", *rules) and not pool.jobs(), "all to end", 400, every=2)

    live = result(pool.autorelease("report", "--json", "--jobs", "--since", "2020-01-01", *rules))

    totals, succeeded = dict(live["totals"]), 3 + bool(natively)
    runs = pool.history().values()
    lost_s = sum(ad["RemoteWallClockTime"] - (ad["JobStatus"] == 4) * ad["LastRemoteWallClockTime"] for ad in runs)
    assert totals.pop("core_hours_lost") == pytest.approx(lost_s / 3600, abs=1e-4)
    assert (totals.pop("hours_held") < 0.2, totals.pop("jobs_timed")) == (True, 5)
    assert totals == {
        "removed": 0,
        "unfinished": 0,
        "kills": 2 * succeeded + 1 + 3,
        "jobs_killed": succeeded + 4,
        "raised": 2,
        "succeeded": succeeded,
        "failed": 1,
        "still_held": 0,
        "removed_while_held": 3,
        "would_have_retried": 2,
        "would_have_left": [{"reason": "owner_cap", "rule": None, "jobs": 1}],
    }
    jobs = {job["job"]: job for job in live["jobs"]}
    story = [jobs[by_agent][name] for name in ("first_request_mb", "last_request_mb", "kills", "outcome")]
    assert story == [128, 512, 2, "succeeded"]
    assert 390 <= jobs[by_agent]["peak_mb"] <= 415
    assert 0 <= jobs[by_agent]["time"] - jobs[by_agent]["recorded_at"] < 400
    assert jobs[fails]["outcome"] == "failed"
    saved = [pool.condor("condor_history", form) for form in ("-long", "-json")]
    for text in (*saved, (pool.home / "spool/history").read_text()):
        assert (
            result(offline("report", "--json", "--jobs", "--since", "2020-01-01", "--ads", "-", *rules, stdin=text))
            == live
        )
    logged = result(offline("report", "--json", "--jobs", "--userlog", pool.work, *rules))
    assert kills_and_outcomes(logged) == kills_and_outcomes(live)
    assert (logged["totals"]["raised"], logged["totals"]["jobs_timed"]) == (2, len(jobs))
    rebuilt = "".join(pool.condor("condor_history", "-long", "-userlog", log) for log in pool.work.glob("*.log"))
    assert result(offline("report", "--json", "--ads", "-", stdin=rebuilt))["totals"]["jobs_killed"] == len(jobs)
    assert "-long:new" in offline("report", "--ads", "-", stdin=new_form, status=2).stderr


@pytest.mark.large
def test_rotated_files_are_read_whole_and_where_the_schedd_stops_short_the_report_says_so(start):
    pool = start(bigqueue.UNHURRIED)
    me, _ = two_users(pool)
    older, newer = pool.home / "spool/history.20200101T000000", pool.home / "spool/history"
    for first, path in enumerate((older, newer)):
        bigqueue.write_history(
            path, bigqueue.clusters(1 + 1000 * first, 14_000, lambda _: bigqueue.finished(4096, True))
        )

    status, output, peak_mb = peak_mb_of([*AUTORELEASE, "report", "--json"], env=pool.env)
    assert (status, json.loads(output)["totals"]["kills"], json.loads(output)["notes"]) == (0, 28_000, [])
    assert peak_mb < 200

    older.chmod(0o600)
    os.chown(older, (pool.home / "spool").stat().st_uid, -1)
    found = result(pool.autorelease("report", "--json", "-allusers", user=me))
    assert found["totals"]["kills"] == found["history_records"] < 28_000
    assert "may stop short" in found["notes"][0]
