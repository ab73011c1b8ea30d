"""Job event logs, as people save them. tests/daemons/test_report.py compares them with real histories."""

import gzip

import pytest
from helpers import ROOT, offline, prose, result

SAMPLE = ROOT / "examples/align.log"
TEXT = SAMPLE.read_text()


def report(tmp_path, text, name="job.log", status=0):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return offline("report", "--json", "--jobs", "--userlog", tmp_path / name, status=status)


def test_a_log_gives_every_kill_and_every_hold(tmp_path):
    found = result(report(tmp_path, TEXT))
    assert [(job["job"], job["kills"], job["hours_held"], job["outcome"]) for job in found["jobs"]] == [
        ("4211.1", 1, 14, "succeeded"),
        ("4211.2", 2, 14.5, "succeeded"),
    ]
    assert (found["totals"]["core_hours_lost"], found["rows"][0]["first_request_mb"]) == (1 + 1 + 1.5, 2048)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (TEXT.replace("\n", "\r\n"), "job.log"),
        ("\ufeff" + TEXT.replace("\n", " \n\n"), "job.log"),
        (TEXT.rstrip(), "job.log"),
        (TEXT.replace("held.", "held.\0"), "job.log"),
        (TEXT * 2, "job.log"),
        (TEXT, "job.log.gz"),
    ],
    ids=["crlf", "bom and spaces", "no last line end", "nul", "twice", "gzip"],
)
def test_a_log_as_people_save_it(tmp_path, text, name):
    assert result(report(tmp_path, text, name)) == result(report(tmp_path, TEXT))


def test_a_half_written_event_is_skipped_and_counted(tmp_path):
    found = result(report(tmp_path, TEXT[:-40]))
    assert (found["totals"]["kills"], found["totals"]["unfinished"]) == (3, 1)
    assert "Skipped 1 damaged or half-written record" in found["notes"][0]


def test_a_job_is_followed_through_a_rotated_log(tmp_path):
    cut = TEXT.index("013 (")
    (tmp_path / "a.log").write_text(TEXT[cut:])
    (tmp_path / "a.log.old").write_text(TEXT[:cut])
    (tmp_path / "program.log").write_text("Starting.\n")
    assert (
        result(offline("report", "--json", "--userlog", tmp_path))["totals"] == result(report(tmp_path, TEXT))["totals"]
    )


def test_the_wrong_kind_of_file_names_the_cause():
    assert "--userlog" in offline("report", "--ads", SAMPLE, status=2).stderr
    assert (
        "does not begin with an event" in offline("report", "--userlog", ROOT / "examples/queue.ads", status=2).stderr
    )


def test_explain_reads_a_log_and_takes_several_ids():
    said = prose(offline("explain", "4211.2", "4211.1", "--userlog", SAMPLE))
    assert said.index("Job 4211.2") < said.index("2 hours of lost running time") < said.index("Job 4211.1")


def test_a_log_that_begins_in_mid_event(tmp_path):
    found = result(report(tmp_path, TEXT[20:]))
    assert (found["totals"]["kills"], "does not begin with an event" in found["notes"][0]) == (3, True)


def test_old_dates_across_the_new_year(tmp_path):
    old = TEXT.replace("2026-12-21", "12/31").replace("2026-12-22", "01/01")
    assert result(report(tmp_path, old))["totals"]["hours_held"] == 28.5
