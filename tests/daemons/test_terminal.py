"""What a person sees, with 400 mixed jobs."""

import re

import pytest
from helpers import by_job, on_a_terminal, policy, prose, result

from testpool import bigqueue
from testpool.bigqueue import clusters, killed
from testpool.pool import held


def mixed(chance):
    return chance.choice(
        [
            killed(chance.choice([1024, 2048, 3000])),
            killed(40000, Autorelease="[Hold = 0; Retry = 2]"),
            killed(65536),
            killed(HoldReasonCode=chance.choice([1, 12, 47])),
            killed(HoldReasonSubCode=104, HoldReason='"disk"'),
            bigqueue.idle(),
        ]
    )


def fill(start, size):
    pool = start(bigqueue.UNHURRIED)
    bigqueue.load(pool, clusters(4000, 400, mixed, size))
    bigqueue.write_history(
        pool.home / "spool/history", clusters(1, 3000, lambda chance: bigqueue.finished(4096, True), 10)
    )
    return pool


@pytest.mark.parametrize("size", [1, 40])
def test_every_command_fits_a_screen_or_two_at_80_and_160_columns(start, size):
    pool = fill(start, size)
    commands = ["dry-run", "explain 4001.0", "explain 4001", "report", "report --jobs 4001", "check"]
    for columns in (80, 160):
        for command in commands:
            status, shown = on_a_terminal(command.split(), pool.env, columns)
            lines = re.sub(r"\x1b\[\d*[mK]|\r", "", shown).splitlines()
            assert status == 0
            assert max(len(line) for line in lines if not line.startswith(("To fix", "For more"))) <= columns, shown
            assert len(lines) <= (50 if columns == 160 else 70), shown


def test_the_table_counts_every_job_and_its_ids_can_be_typed(start):
    pool = fill(start, 40)
    planned, text = by_job(pool.autorelease("dry-run", "--json")), pool.autorelease("dry-run").stdout
    rows = [line.split() for line in text.split("\n\n")[1].splitlines()[1:]]
    assert sum(int(row[1]) for row in rows) == len(planned)
    assert by_job(pool.autorelease("dry-run", "--json", *(row[0] for row in rows))) == planned
    assert "Cluster 4000." in prose(pool.autorelease("explain", rows[0][0]))
    assert re.search(r"held for other reasons: \d+ for disk, .*\d+ by a person", text)


def test_a_job_has_one_line_in_the_report_at_80_columns(start):
    shown = on_a_terminal(["report", "--jobs", "4001"], fill(start, 40).env, 80)[1]
    assert re.search(r"(?m)^4001\.2 .* still held$", shown), shown


def test_the_action_is_coloured_on_a_terminal_unless_no_color_is_set(start):
    pool = fill(start, 40)
    assert "\x1b[32mraise" in on_a_terminal(["dry-run"], pool.env)[1]
    assert (
        "\x1b" not in on_a_terminal(["dry-run"], {**pool.env, "NO_COLOR": "1"})[1] + pool.autorelease("dry-run").stdout
    )


def test_check_has_no_warning_for_default_settings(pool):
    assert result(pool.autorelease("check", "--json"))["warnings"] == []


def test_check_warns_of_a_cool_down_that_picks_jobs_once_one_of_those_is_queued(start):
    pool = start('SYSTEM_ON_VACATE_COOL_DOWN = ifThenElse(Lab =?= "bio" && VacateReasonCode == 34, 60, 0)')
    pool.submit_one(held(Lab='"geo"'))
    pool.submit_one(held(Lab='"bio"') + "universe = scheduler\n")  # which no startd kills
    assert result(pool.autorelease("check", "--json"))["warnings"] == []
    pool.submit_one(held(Lab='"bio"', VacateReasonCode=12))
    (warning,) = result(pool.autorelease("check", "--json"))["warnings"]
    assert "is never held" in warning


def test_check_counts_each_rules_jobs_and_warns_of_what_defeats_the_agent(start):
    settings = {
        "SYSTEM_MAX_RELEASES = 1": "SYSTEM_MAX_RELEASES is 1",
        "IMMUTABLE_JOB_ATTRS = RequestMemory": "no pass can raise",
        "SYSTEM_ON_VACATE_COOL_DOWN = 60": "is never held",
        "SCHEDD_ROUND_ATTR_RequestMemory = 25%": "stores more than is written",
        "SYSTEM_PERIODIC_REMOVE = JobStatus == 5": "too soon to help",
    }
    pool = start("\n".join(settings))
    pool.submit("executable = /bin/true\nMY.Lab = $(ProcId)\nqueue 5")
    rules = policy(pool, "[[rule]]\nmatch = 'Lab < 2'\n[[rule]]\nmatch = 'Lab < 3 || Labb > 0'\nenabled = false")

    found = result(pool.autorelease("check", "--json", *rules))

    assert [(rule["rule"], rule["jobs"]) for rule in found["rules"]] == [("1", 2), ("2", 1), (None, 2)]
    expected = ["no job in the queue has an attribute Labb", *settings.values()]
    assert [sum(text in warning for warning in found["warnings"]) for text in expected] == [1] * len(found["warnings"])
    assert "2: 1 queued job, left alone" in prose(pool.autorelease("check", *rules))


def test_run_on_a_terminal_speaks_as_watch_does(pool):
    raised, capped = pool.submit_one(held()), pool.submit_one(held(65536))
    status, shown = on_a_terminal(["run"], {**pool.env, "NO_COLOR": "1"}, 60)
    said = " ".join(shown.split())
    assert (status, "job_raised" in said, max(map(len, shown.splitlines())) <= 60) == (0, False, True)
    assert f"{raised} raised from 2 GB to 4 GB: retry 1 of 4" in said
    assert f"Made 1 raise. 1 job needs a person: autorelease explain {capped}" in said
