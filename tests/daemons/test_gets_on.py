"""Every pass gets on, whatever is in the queue and however the site is set up."""

import os
import socket
import subprocess
import sys
import time

import pytest
from helpers import HELD, IDLE, advertise, by_job, events, metrics_in, policy, reasons, result, states, two_users

from testpool import bigqueue
from testpool.bigqueue import clusters, killed
from testpool.pool import AUTORELEASE, held, wait

OTHERS = "ClusterId >= 5000 && ClusterId < 9000"


def with_others_last(start, theirs):
    """One owner's jobs, and then 60 newer ones, of many owners and sizes."""
    pool = start(bigqueue.UNHURRIED)
    others = clusters(5000, 60, lambda chance: killed(chance.randrange(1000, 9000), EnteredCurrentStatus=2**31 - 1), 1)
    bigqueue.load(pool, theirs, others)
    return pool


def held_among(pool, constraint):
    return len(pool.jobs(f"JobStatus == {HELD} && {constraint}", "JobStatus"))


# The real command, to whose budget each write seems to take 15 seconds.
SLOW_WRITES = """
import functools, itertools, time
from autorelease.agent import one_pass
from autorelease.cli.main import main
seconds = itertools.count(time.monotonic(), 15)
one_pass.Budget = functools.partial(one_pass.Budget, clock=seconds.__next__)
main()
"""


def test_many_distinct_records_keep_nobody_else_waiting_and_a_short_pass_stops_itself(start):
    def varied(chance):
        return killed(chance.randrange(32768, 65000), NumHolds=chance.randint(1, 60))

    pool = with_others_last(start, clusters(1, 900, varied, owner="games"))
    command = [sys.executable, "-c", SLOW_WRITES, "run", "--json", "--log-format", "json", "--timeout", "1h"]

    done = subprocess.run(command, env=pool.env, capture_output=True, text=True, check=True)

    assert held_among(pool, OTHERS) == 0
    waiting = [job for job, reason in reasons(done).items() if reason == "out_of_time"]
    assert 0 < len(waiting) == held_among(pool, "true") < 900
    assert "the time went: " in (note := events(done, "pass_done")[0]["notes"][0])
    assert "s waiting on the schedd" in note
    assert pool.jobs("JobStatus == 5 && Autorelease isnt undefined") == {}  # what was begun was finished


@pytest.mark.parametrize(
    ("jobs", "attrs", "left_held"),
    [
        (10_000, {}, 0),
        (1500, {"Requirements": "TARGET.Disk >= RequestDisk && TARGET.HasNothing"}, 0),
        (1500, {"Requirements": "TARGET.Disk >= RequestDisk", "Extra": 10**9}, 1500),
    ],
    ids=["each its own disk", "asks for no machine in sight", "fits no machine"],
)
@pytest.mark.large
def test_jobs_that_all_differ_among_thousands_of_slots(start, jobs, attrs, left_held):
    def with_own_disk(chance):
        return killed(RequestDisk=chance.randrange(10**6, 10**8) + attrs.get("Extra", 0), **attrs)

    pool = with_others_last(start, clusters(1, jobs, with_own_disk, owner="games"))
    bigqueue.advertise_machines(pool, 3000)

    done = pool.autorelease("run", "--json", "--timeout", "1h", *policy(pool, "max_releases = 20000"))

    assert "out_of_time" not in reasons(done).values()
    assert (held_among(pool, OTHERS), held_among(pool, "true")) == (0, left_held)


def test_requests_that_hide_what_they_read_are_raised_and_random_ones_are_named(pool):
    hidden = pool.submit(held(RequestMemory='eval("X")', X="1000 + 128 * $(ProcId)") + "queue 20")
    dicey = pool.submit(held(RequestMemory="2000 + random(40)") + "queue 400")
    plain = pool.submit_one(held())

    done = pool.autorelease("run", "--log-format", "json")

    assert set(states(pool, "JobStatus == 1")) == {plain, *(f"{hidden}.{proc}" for proc in range(20))}
    assert events(done, "jobs_unreadable")[0]["jobs"] == [f"{dicey}.0-399"]
    assert events(done, "job_changed") == []


@pytest.mark.parametrize(
    "settings",
    [
        "SEC_DEFAULT_AUTHENTICATION = OPTIONAL\nSEC_CLIENT_AUTHENTICATION =\nALLOW_WRITE = *\nALLOW_DAEMON = *",
        "QUEUE_SUPER_USERS = nobody",
    ],
    ids=["optional authentication", "other superusers"],
)
def test_it_knows_whose_jobs_it_may_change(start, settings):
    pool = start(settings)
    me, other = two_users(pool)
    mine, theirs = pool.submit_one(held(), me), pool.submit_one(held(), other)
    assert reasons(pool.autorelease("run", "--json", user=me)) == {mine: "retry"}
    assert result(pool.autorelease("check", "--json"))["access"].endswith("acts on all jobs")
    assert reasons(pool.autorelease("run", "--json")) == {theirs: "retry"}
    assert set(states(pool).values()) == {(IDLE, 4096)}


def test_a_history_that_is_turned_off_only_turns_learning_off(start):
    pool = start("HISTORY_HELPER_MAX_CONCURRENCY = 0")
    cluster = pool.submit("executable = /bin/true\nqueue 9")
    pool.condor("condor_rm", "-constraint", "ProcId < 4")
    pool.condor("condor_qedit", str(cluster), "Autorelease=[Retry = 1]")
    wait(lambda: len(pool.jobs()) == 5, "the removals")
    job, rules = pool.submit_one(held()), policy(pool, "raise_siblings = true")

    assert "Nothing was learned" in pool.autorelease("run", *rules, status=1).stderr

    assert states(pool)[job] == (IDLE, 4096)
    assert "would not give its history" in pool.autorelease("check", *rules, status=1).stderr
    assert result(pool.autorelease("report", "--json", status=1))["totals"]["raised"] == 1 + 5


def test_watch_ends_for_jobs_that_have_left_though_the_history_is_turned_off(start):
    pool = start("HISTORY_HELPER_MAX_CONCURRENCY = 0")
    job = pool.submit_one(held())
    pool.condor("condor_rm", job)
    wait(lambda: not pool.jobs(), "the removal")

    assert f"matches {job}" in pool.autorelease("watch", job, "--until-done", "--every", "0.1s").stderr


def test_the_first_of_two_collectors_is_silent(start):
    pool = start()
    advertise(pool, ("ep", 3000))
    job = pool.submit_one(held() + "requirements = TARGET.Unusual =!= 1\n")  # so that the slots are read twice
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"127.0.0.1:{silent.getsockname()[1]}, {pool.condor('condor_config_val', 'COLLECTOR_HOST').strip()}"
        subprocess.run([*AUTORELEASE, "run"], env={**pool.env, "_CONDOR_COLLECTOR_HOST": hosts}, check=True)
    assert states(pool) == {job: (IDLE, 3000)}


@pytest.mark.parametrize(
    ("redirection", "message"),
    [
        ("2>/dev/full", None),
        ("2>&-", None),
        ("--json >&-", "could not be written to standard output"),
        ("--json >/dev/full", "could not be written to standard output"),
        ("--metrics-file /nonexistent/autorelease.prom", "cannot be written"),
    ],
)
def test_a_side_channel_that_fails_stops_no_rescue_and_is_told_of(pool, redirection, message):
    jobs = {pool.submit_one(held(mb)): (IDLE, 2 * mb) for mb in (1024, 2048)}
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *AUTORELEASE, "run"]

    done = subprocess.run(command, env=pool.env, capture_output=True, text=True)

    assert (states(pool), done.returncode) == (jobs, 1)
    assert message is None or message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_a_pass_with_nothing_to_print_needs_no_stdout(pool):
    job = pool.submit_one(held())
    subprocess.run([*AUTORELEASE, "run"], env=pool.env, preexec_fn=lambda: os.close(1), check=True)
    assert by_job(pool.autorelease("dry-run", "--json")) == {}
    assert states(pool) == {job: (IDLE, 4096)}


def test_requirements_that_are_slow_for_us_to_take_apart_are_not_blamed_on_the_job(start):
    hosts = " && ".join(f'TARGET.Machine != "ep{n}"' for n in range(100, 200))

    def choosy(chance):
        return killed(Requirements=f'{hosts} && TARGET.Machine != "x{chance.random()}" && TARGET.OpSys == "RARE"')

    pool = start(bigqueue.UNHURRIED)
    bigqueue.load(pool, clusters(1, 20, choosy))
    bigqueue.advertise_machines(pool, 3000)
    advertise(pool, ("rare", 3000, 'OpSys = "RARE"'))

    pool.autorelease("run", "--timeout", "1h")

    assert list(states(pool).values()) == [(IDLE, 3000)] * 20


@pytest.mark.large
def test_dormant_holds_are_counted_and_not_read_until_something_changes(start):
    long_ago, yesterday = int(time.time()) - 30 * 86400, int(time.time()) - 86400
    record = f'[ Version = 1; GaveUp = 1; GaveUpFor = "max_memory"; Time = {yesterday} ]'
    old = {"EnteredCurrentStatus": long_ago, "AutoreleaseMaxMemory": "random(9)"}
    pool = with_others_last(
        start,
        [
            *clusters(1, 9000, lambda _: killed(**old), owner="games"),
            *clusters(1000, 700, lambda _: killed(**old, Autorelease=record), owner="games"),
            *clusters(2000, 900, lambda _: killed(65536, Autorelease=record), owner="games"),
        ],
    )
    metrics = pool.home / "metrics"
    foretold = result(pool.autorelease("dry-run", "--json"))["summary"]

    (done,) = events(pool.autorelease("run", "--log-format", "json", "--metrics-file", metrics), "pass_done")

    assert (done["raise"], done["leave"], done["held_for_memory"]) == (60, 10_600, 10_660)
    assert all(done[name] == figure for name, figure in foretold.items() if type(figure) is int)
    assert metrics_in(metrics)["jobs_given_up", "max_memory"] == 1600
    assert metrics_in(metrics)["jobs", "leave", "max_hold_age"] == 9700
    pool.autorelease("run", "--max-memory", "100GB")
    assert held_among(pool, "true") == 9700


@pytest.mark.large
def test_a_pass_that_reads_only_the_first_in_line_releases_those_that_dry_run_names(start):
    now = int(time.time())
    theirs = clusters(
        1, 12_000, lambda chance: killed(EnteredCurrentStatus=now - chance.randrange(9999)), owner="games"
    )
    pool = with_others_last(start, theirs)
    rules = policy(pool, "max_releases = 200")
    foretold = {job for job, why in reasons(pool.autorelease("dry-run", "--json", *rules)).items() if why == "retry"}

    (done,) = events(pool.autorelease("run", "--log-format", "json", *rules), "pass_done")

    assert (done["raise"], done["wait"], held_among(pool, OTHERS)) == (200, 11_860, 0)
    assert states(pool, "JobStatus == 1").keys() == foretold


def test_one_request_written_in_several_ways_is_raised_alike(pool):
    plain, *others = [pool.submit_one(held(2048)) for _ in range(4)]
    for job, text in zip(others, ["2048.0", "2047.5", "2 * 1024"], strict=True):
        pool.condor("condor_qedit", job, "RequestMemory", text)
    pool.autorelease("run")
    assert states(pool) == dict.fromkeys([plain, *others], (IDLE, 4096))
