"""The report's figures, from saved histories."""

import csv
import json
import re
import resource
import subprocess
import sys
import time
from collections import Counter

import pytest
from helpers import ROOT, offline, peak_mb_of, prose, result
from hypothesis import given
from hypothesis import strategies as st

from autorelease.commands.report.advice import advise, ladder_for
from autorelease.core.runs import Need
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
    "only the small jobs have succeeded": ([ran(512, 600, 100)] * 3 + [killed(512)] * 5, 1024),
    "killed at the size that it succeeded with": ([ran(2048, 3600, 1500, killed_at_mb=2048)], 4096),
    "nothing says what it succeeded with": ([ran(0, 3600, 0.3, killed_at_mb=2048)], None),
    "one kill among many": ([ran(512, 600, 100)] * 99 + [killed(512)], 128),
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
    assert (found["totals"].pop("hours_held") > 0, found["totals"].pop("jobs_timed")) == (True, 1)
    assert found["totals"] == {
        "kills": 7,
        "jobs_killed": 6,
        "raised": 0,
        "succeeded": 1,
        "failed": 1,
        "still_held": 1,
        "removed_while_held": 3,
        "removed": 0,
        "unfinished": 0,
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


def report(*options):
    return result(offline("report", "--json", *options))


def test_advice_says_how_many_jobs_would_not_fit_and_what_to_retry_them_with(tmp_path):
    ads = history(tmp_path, [ran(51200, 3600, 2000)] * 96 + [ran(51200, 3600, 46080)] * 4)
    (one,) = report(*ads)["over_requests"]
    assert (one["request_memory_mb"], one["would_not_fit"], one["max_need_mb"]) == (2304, 4, 46080)
    assert "4 jobs would not fit in that. The largest needed 45 GB. Retry those with 50688 MB" in prose(
        offline("report", *ads)
    )

    (row,) = report(*history(tmp_path, [ran(512, 600, 100)] * 99 + [killed(512)]))["rows"]
    assert (row["would_not_fit"], row["retry_mb"], row["ladder_mb"]) == (1, 1024, [])


def test_a_job_that_wastes_next_to_nothing_is_no_over_request(tmp_path):
    assert report(*history(tmp_path, [ran(2048, 20, 100)]))["over_requests"] == []


def test_jobs_of_two_schedds_are_apart_and_a_job_saved_twice_is_one(tmp_path):
    earlier = killed(EnteredCurrentStatus=1000)
    saves = {"a": [earlier, earlier], "b": [removed(2048), earlier], "c": [removed(2048)]}
    for name, jobs in saves.items():
        schedd = "two" if name == "c" else "one"
        ads = history(tmp_path, [{**job, "GlobalJobId": f'"{schedd}#1.{proc}#1"'} for proc, job in enumerate(jobs)])
        ads[1].rename(tmp_path / name)
    for order in ("abc", "cba"):
        found = report("--jobs", "--ads", *(tmp_path / name for name in order))
        assert [(job["schedd"], job["job"], job["outcome"]) for job in found["jobs"]] == [
            ("one", "1.0", "removed_while_held"),
            ("two", "1.0", "removed_while_held"),
            ("one", "1.1", "still_held"),
        ]
        assert (found["totals"]["kills"], found["totals"]["would_have_retried"]) == (3, 3)


def test_a_routed_job_counts_once_and_also_where_only_its_original_is_known(tmp_path):
    original, copy = removed(2048, Managed='"ScheddDone"'), removed(2048, RoutedFromJobId='"1.0"')
    assert [report(*history(tmp_path, jobs))["totals"]["kills"] for jobs in ([original, copy], [original])] == [1, 1]


RAISED = "[Version = 1; Hold = 1; Retry = 1; First = 2048; From = 2048; To = 4096; Time = 1060]"


def test_every_job_is_in_one_outcome(tmp_path):
    jobs = [finished(4096, True, Autorelease=RAISED, JobStatus=status) for status in (1, 2, 3, 4)]
    ads = history(tmp_path, jobs)
    totals = report(*ads)["totals"]
    assert (totals["raised"], totals["succeeded"], totals["removed"], totals["unfinished"]) == (4, 1, 1, 2)
    assert "Afterwards: 1 succeeded, 1 removed later, 2 not finished." in prose(offline("report", *ads))


def test_hours_held_by_group_by_week_and_until(tmp_path):
    monday = int(time.mktime((2020, 3, 2, 12, 0, 0, 0, 0, -1)))
    jobs = [
        removed(2048, AcctGroup='"bio"', LastVacateTime=monday - 7200, EnteredCurrentStatus=monday),
        finished(4096, True, Autorelease=RAISED, LastVacateTime=700, EnteredCurrentStatus=monday + 7 * 86400),
        finished(4096, True, LastVacateTime=700, EnteredCurrentStatus=monday + 7 * 86400),  # released by hand
    ]
    ads = history(tmp_path, jobs)
    found = report(*ads, "--by", "AcctGroup")
    assert (found["totals"]["hours_held"], found["totals"]["jobs_timed"]) == (2.1, 2)
    assert {part["name"]: part["hours_held"] for part in found["groups"]} == {"bio": 2, "": 0.1}
    assert {part["name"]: part["kills"] for part in found["weeks"]} == {"2020-03-02": 1, "2020-03-09": 2}
    assert report(*ads, "--until", "2020-03-05")["totals"]["kills"] == 1
    assert re.search(r"(?m)^1 +1 +0 +\S+ +2.0 +bio$", offline("report", *ads, "--by", "AcctGroup").stdout)


@pytest.mark.parametrize("options", [[], ["--jobs"], ["--by", "Cmd"]])
def test_an_owners_text_is_no_formula_in_a_spreadsheet(tmp_path, options):
    ads = history(tmp_path, *([removed(2048, Cmd=f'"{start}HYPERLINK(1,2)"')] for start in ("=", "+", "-", "@", " =")))
    rows = list(csv.DictReader(offline("report", "--csv", *ads, *options).stdout.splitlines()))
    assert [row["kills"] for row in rows] == ["1"] * 5
    assert {cell[0] for row in rows for cell in row.values() if "HYPERLINK" in cell} == {"'"}


def test_every_field_is_in_the_docs():
    found = report("--jobs", "--ads", ROOT / "examples/history.ads")
    objects = [found, found["totals"], *(found[name][0] for name in ("rows", "over_requests", "groups", "jobs"))]
    page = (ROOT / "docs/report.md").read_text()
    assert [name for fields in objects for name in fields if f"`{name}`" not in page] == []


def test_a_pass_loads_none_of_this():
    code = "import sys, autorelease.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert re.findall("jinja2|pygal|report|event_logs", loaded) == []


def test_it_replays_a_cap_by_core_and_a_list_of_sizes(tmp_path):
    jobs = [removed(4096), removed(4096, RequestCpus=2), removed(65536, RequestGPUs=1), removed(131072, RequestGPUs=1)]
    totals = report(*history(tmp_path, jobs), "--policy", ROOT / "policies/campus.toml")["totals"]
    assert totals["would_have_retried"] == 2
    assert [(left["reason"], left["rule"]) for left in totals["would_have_left"]] == [
        ("max_memory", None),
        ("max_memory", "gpu"),
    ]


needs = st.builds(Need, *[st.sampled_from([0, 100, 2048, 70_000])] * 3, st.booleans())


@given(st.lists(needs, max_size=6), st.lists(st.sampled_from([128, 2048, 70_000]), max_size=3))
def test_any_mix_of_needs_gives_advice_that_does_not_contradict_itself(succeeded, killed_at):
    advice = advise(Counter(succeeded), Counter(killed_at))
    if advice.request_mb:
        assert advice.retry_mb is None or advice.retry_mb > advice.request_mb
        rungs, _ = ladder_for(advice, Counter(succeeded), 600, 300, 65536)
        assert rungs == [] or rungs[-1] > max(killed_at, default=0)
