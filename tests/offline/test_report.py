"""The report's figures, from saved histories."""

import json
import resource
import time

import pytest
from helpers import ROOT, offline, peak_mb_of, prose, result

from testpool import bigqueue
from testpool.bigqueue import Cluster, cluster_ad, clusters, finished, killed
from testpool.pool import AUTORELEASE


def history(tmp_path, *programs):
    """Each argument is the jobs of one owner's program."""
    made = (
        Cluster(cluster_ad(n, f"u{n}"), [{"ProcId": proc, **job} for proc, job in enumerate(jobs)])
        for n, jobs in enumerate(programs, 1)
    )
    bigqueue.write_history(tmp_path / "history", made)
    return "--ads", tmp_path / "history"


def ran(slot_mb, seconds, rss_mb, image_mb=0, killed_at_mb=0, **more):
    usage = {
        "ResidentSetSize_RAW": int(rss_mb * 1024),
        "ImageSize_RAW": image_mb * 1024,
        "LastRemoteWallClockTime": seconds,
    }
    slot = {"RequestMemory": slot_mb, "MemoryProvisioned": slot_mb}
    return finished(2 * killed_at_mb or slot_mb, bool(killed_at_mb), **usage, **slot, **more)


def removed(mb, **more):
    return finished(2 * mb, True, JobStatus=3, LastJobStatus=5, RequestMemory=mb, MemoryProvisioned=mb, **more)


ADVICE = {
    "unsampled runs do not need their whole slot": (
        [ran(51200, 3600, 29000)] * 565 + [ran(51200, 9, 0.3)] * 180 + [ran(51200, 3600, 29000, killed_at_mb=25600)],
        32000,
    ),
    "three seconds": ([ran(1024, 3, 0.3, killed_at_mb=128)] * 3, None),
    "200 MB for 45 s": ([ran(1024, 45, 0.4, 201, killed_at_mb=128)] * 3, 256),
    "samples under the limit that killed them": ([ran(4096, 3600, 1500, killed_at_mb=2048)] * 3, 4096),
    "short runs that were killed above the rest": ([ran(512, 60, 90), ran(1024, 3, 0.3, killed_at_mb=512)], 1024),
}


@pytest.mark.parametrize(("jobs", "request_mb"), ADVICE.values(), ids=ADVICE)
def test_what_to_request_next_time(tmp_path, jobs, request_mb):
    ads = history(tmp_path, jobs)
    assert result(offline("report", "--json", *ads))["rows"][0]["request_memory_mb"] == request_mb
    assert request_mb or "not measured" in prose(offline("report", *ads))


def test_the_totals(tmp_path):
    twice = {"NumHoldsByReason": "[JobOutOfResources = 2]", "NumJobStarts": 3, "RemoteWallClockTime": 9000}
    jobs = [
        ran(4096, 1800, 3000, killed_at_mb=2048, RequestCpus=4, **twice),
        ran(4096, 1800, 3000, killed_at_mb=2048, ExitCode=1),
        ran(4096, 1800, 3000, ExitCode=1),
        removed(2048),
        removed(2048, AcctGroup='"production"'),
        removed(65536),
        killed(EnteredCurrentStatus=1),
    ]
    jobs = [{**job, "NumJobStarts": 1, "RemoteWallClockTime": 1800} if job["JobStatus"] == 3 else job for job in jobs]
    found = result(offline("report", "--json", *history(tmp_path, jobs), "--policy", ROOT / "policies/by-group.toml"))
    assert found["totals"] == {
        "kills": 7,
        "jobs_killed": 6,
        "raised": 0,
        "succeeded": 1,
        "failed": 1,
        "still_held": 1,
        "removed_while_held": 3,
        "would_have_retried": 2,
        "would_have_left": [
            {"reason": "max_memory", "rule": None, "jobs": 1},
            {"reason": "rule_disabled", "rule": "production", "jobs": 1},
        ],
        "core_hours_lost": 4 * 2 + 0.25 + 4 * 0.5,
    }
    assert (found["rows"][0]["finished"], found["rows"][0]["succeeded"]) == (1, 1)


def test_over_requests_costliest_first(tmp_path):
    small, large, snug = [ran(8192, 3600, 900)] * 2, [ran(51200, 7200, 900)] * 3, [ran(1024, 3600, 900)] * 9
    found = result(offline("report", "--json", *history(tmp_path, small, large, snug, [ran(51200, 5, 1)])))
    listed = [(one["owner"], one["request_memory_mb"], one["gb_hours"]) for one in found["over_requests"]]
    assert (found["rows"], listed) == ([], [("u2", 1024, 3 * 2 * 49), ("u1", 1024, 2 * 7)])


def test_since_takes_a_date_or_counts_back_from_the_files_newest_record(tmp_path):
    days = [int(time.mktime((2020, 3, day, 12, 0, 0, 0, 0, -1))) for day in (1, 10, 20)]
    ads = history(tmp_path, [removed(2048, EnteredCurrentStatus=day) for day in days])
    options = [[], ["--since", "2020-03-10"], ["--since", "7d"]]
    assert [result(offline("report", "--json", *ads, *since))["totals"]["jobs_killed"] for since in options] == [
        3,
        2,
        1,
    ]
    assert "a date (2026-12-01)" in offline("report", *ads, "--since", "3/10/20", status=2).stderr


def test_dry_run_on_a_history_points_to_report(tmp_path):
    assert "use report --ads" in offline("dry-run", *history(tmp_path, [removed(2048)])).stdout


def test_an_empty_queue_on_stdin_is_no_error():
    assert "Standard input was empty" in offline("dry-run", "--ads", "-", stdin="").stdout


def test_a_small_file_needs_little_address_space():
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (600_000 * 1024,) * 2)

    status, output, _ = peak_mb_of([*AUTORELEASE, "dry-run", "--ads", ROOT / "examples/queue.ads"], preexec_fn=limit)
    assert (status, "6 jobs held" in output) == (0, True)


@pytest.mark.large
@pytest.mark.parametrize("form", ["long", "json"])
def test_220_mb_take_under_300(tmp_path, form):
    made = clusters(1, 32_000, lambda _: killed())
    if form == "long":
        bigqueue.write_history(tmp_path / "ads", made)
    else:
        with (tmp_path / "ads").open("w") as file:
            ads = ({**shared, **job} for shared, jobs in made for job in jobs)
            typed = (
                {name: f"/Expr({text})/" if isinstance(text, str) else text for name, text in ad.items()} for ad in ads
            )
            file.writelines(f"{',' if n else '['}\n{json.dumps(ad, indent=1)}" for n, ad in enumerate(typed))
            file.write("]")
    assert (tmp_path / "ads").stat().st_size > 200 * 2**20
    for command, said in (("dry-run", "32,000 jobs held"), ("report", "32,000 in 32,000 jobs")):
        status, output, peak_mb = peak_mb_of([*AUTORELEASE, command, "--ads", tmp_path / "ads"])
        assert (status, said in output) == (0, True)
        assert peak_mb < 300
    (tmp_path / "ads").unlink()


def test_a_ladder_to_paste_where_few_jobs_need_much(tmp_path):
    jobs = (
        [ran(256, 600, 153, killed_at_mb=128)] * 50
        + [ran(128, 600, 100)] * 42
        + [ran(2048, 600, 1200, killed_at_mb=1024, NumHoldsByReason="[JobOutOfResources = 4]")] * 8
    )
    ads = history(tmp_path, jobs, [ran(4096, 600, 3000, killed_at_mb=2048)] * 9)
    varied, alike = result(offline("report", "--json", *ads))["rows"]
    assert (varied["request_memory_mb"], varied["ladder_mb"], alike["ladder_mb"]) == (1408, [256, 1408], [])
    assert varied["ladder_saves_percent"] == round(100 * (1 - (256 + 0.08 * 1408) / 1408))
    assert "    request_memory = 256 MB\n    retry_request_memory = 1408 MB\n" in offline("report", *ads).stdout
