"""Saved queues, as people save them, and files that are something else."""

import gzip
import re
import shlex

import pytest
from helpers import ROOT, by_job, offline

SAMPLE = ROOT / "examples/queue.ads"
TEXT = SAMPLE.read_text()
BANNER = "\n\n-- Schedd: ap1.example.org : <127.0.0.1:9618?... @ 12/31/26 12:00:00\n"
AD = '{"ClusterId": 1, "ProcId": 0, "JobStatus": 5}'


def dry_run(tmp_path, data, status=0):
    (tmp_path / "ads").write_bytes(data if isinstance(data, bytes) else data.encode())
    return offline("dry-run", "--json", "--ads", tmp_path / "ads", status=status)


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n"),
        "\ufeff" + TEXT,
        BANNER + TEXT,
        TEXT.replace("\n", "  \n"),
        TEXT.rstrip(),
        TEXT.replace("\n", "\r"),
    ],
    ids=["crlf", "bom", "banner", "spaces", "no last line end", "cr"],
)
def test_a_dump_as_people_save_it(tmp_path, text):
    clean = by_job(dry_run(tmp_path, TEXT))
    assert len(clean) == 6
    assert by_job(dry_run(tmp_path, text)) == clean


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "it is empty"),
        (BANNER + "OWNER BATCH_NAME SUBMITTED\n", "it is the table that condor_q"),
        (BANNER + "ClusterId = 1\nand so on\n", "line 5 is not `Name = value`"),
        ("[\n ClusterId = 1;\n ProcId = 0\n]\n", "-long:new"),
        ("{\n[ ClusterId = 1; ProcId = 0 ]\n}\n", "-long:new"),
        ('<?xml version="1.0"?>\n', "it is XML"),
        (TEXT.replace("\n\n", "\n"), "has two job ids"),
        ("[\n", "an array is not closed"),
        (re.sub("(?m)^HoldReason.*\n", "", TEXT), "lack HoldReasonCode"),
        (TEXT.encode("utf-16"), "UTF-16"),
        (gzip.compress(TEXT.encode(), mtime=0), "not named *.gz"),
        (TEXT[: TEXT.index("megabytes")], "broken or cut short"),
        (f"[{AD}, {AD[:20]}\n{AD}\n{AD}]", "JSON is broken or cut short"),
        (f"{AD}\n{AD[:30]}\n{AD}\n", "JSON is broken or cut short"),
        (re.sub(r"(\d)", r'"\1"', AD), "numbers in quotes"),
        ('MyType = "Machine"\nMemory = 5\n', "ad 1 is a Machine ad"),
        (AD.replace("}", ', "ServerTime": 1798000000000}'), "in milliseconds"),
        ("RequestMemory = 5\n", "ad 1 has no ClusterId"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 32 else "",
)
def test_a_file_that_is_not_job_ads_names_the_cause(tmp_path, data, cause):
    done = dry_run(tmp_path, data, status=2)
    assert done.stdout == ""
    assert cause in done.stderr


def test_several_files_a_folder_and_gzip_give_each_job_once(tmp_path):
    clean, middle = by_job(dry_run(tmp_path, TEXT)), TEXT.index("\n\n", len(TEXT) // 2)
    (tmp_path / "spool").mkdir()
    files = [tmp_path / "spool" / name for name in ("history", "history.1.gz", "history.2")]
    files[0].write_text(TEXT[:middle])
    files[1].write_bytes(gzip.compress(TEXT[middle:].encode()))
    files[2].write_text(BANNER + TEXT[:middle] + BANNER + TEXT[middle:])  # as condor_q -global writes it
    (tmp_path / "spool/job_queue.log").write_text("107 1 CreationTimestamp 1\n")
    for options in (files[:2], [files[0], "--ads", files[1]], files, [tmp_path / "spool"]):
        assert by_job(offline("dry-run", "--json", "--ads", *options)) == clean
    files[1].write_bytes(gzip.compress(TEXT.encode())[:-30])
    assert "Compressed file ended" in offline("dry-run", "--ads", files[1], status=2).stderr


HELD_AD = AD.replace("}", ', "HoldReasonCode": 34, "HoldReasonSubCode": 102, "RequestMemory": 2048}')
RECORD = (
    "ClusterId = 1\nProcId = 0\nJobStatus = 5\nHoldReasonCode = 34\nHoldReasonSubCode = 102\nRequestMemory = 2048\n"
)


@pytest.mark.parametrize(
    "text",
    [
        f"[{HELD_AD}, {AD[:20]}",
        f"[{HELD_AD},\n",
        f'{RECORD}\nClusterId = 2\nCmd = "/bin/tr',
        f"{RECORD}\nClusterId = 2\n",
        f"{RECORD}*** Offset = 0\n{RECORD.replace('= 1', '= 2', 1)[:-2]}",
    ],
)
def test_a_half_written_record_is_skipped_and_counted(tmp_path, text):
    done = dry_run(tmp_path, text)
    assert list(by_job(done)) == ["1.0"]
    assert "Skipped 1 damaged or half-written record" in done.stdout


def test_of_two_saves_the_later_counts_and_a_broken_line_leaves_out_only_its_job(tmp_path):
    saves = [f"{RECORD}ServerTime = 10\n", f"{RECORD}ServerTime = 20\nRequestMemory = 9000\nMemoryProvisioned = 2048\n"]
    broken = 'Cmd = "/bin/tr\n' + RECORD.replace("= 1", "= 2", 1)
    for order in (saves, saves[::-1]):
        done = dry_run(tmp_path, "\n".join([*order, broken]))
        assert {job: fields["new_request_mb"] for job, fields in by_job(done).items()} == {"1.0": 9000}
        assert "Job 2.0 was left out: a line is broken" in done.stdout


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "ads").open("wb") as file:
        file.truncate(501 * 2**20)
    assert "over the limit of 500 MB" in offline("dry-run", "--ads", tmp_path / "ads", status=2).stderr


def test_the_docs_show_real_output(monkeypatch):
    """Every example that needs no pool."""
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("TZ", "UTC")
    pages = "".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    shown = re.findall(r"^\$ autorelease (snippet .*|.* examples/.*)\n((?:(?!```).*\n)+)", pages, re.MULTILINE)
    assert len(shown) >= 5
    for command, output in shown:
        printed = offline(*shlex.split(command)).stdout
        assert re.sub(r"policy /.*", "policy built-in", printed) == output
