"""A bad policy is warned of, and what it did can be undone."""

import json

from helpers import (
    HELD,
    IDLE,
    advertise,
    events,
    hold_again,
    metrics_in,
    paused,
    policy,
    prose,
    reasons,
    result,
    states,
)

from testpool.pool import held, wait

MISTAKE = 'min_memory = "60 GB"'


def test_the_60_gb_mistake_is_warned_of_previewed_and_undone(start):
    pool = start()
    advertise(pool, ("big", 100_000), *((f"ep{n}", 16_000) for n in range(9)))
    pool.submit(held(2048) + "queue 200")
    pool.submit(held(512) + "queue 24")
    bad = policy(pool, MISTAKE)

    found = result(pool.autorelease("check", "--json", *bad))
    assert found["ladders"] == [{"rule": None, "cpus": 1, "requests_mb": [2048, 61440, 65536]}]
    assert ["30 times as much" in found["warnings"][0], "only 1 of the pool's 10" in found["warnings"][1]] == [True] * 2
    pool.autorelease("run", *bad)
    before = pool.jobs()
    assert result(pool.autorelease("check", "--json", *bad))["warnings"] == found["warnings"]

    assert "Left 224 jobs (1.0-199 2.0-23): the present policy gives as much" in prose(pool.autorelease("undo", *bad))
    assert "0 requests to lower" in prose(pool.autorelease("undo", "--since", "2099-01-01", "--dry-run"))
    foretold = pool.autorelease("undo", "--dry-run", "--json")
    assert pool.jobs() == before
    done = pool.autorelease("undo", "--since", "1h", "--json", "--log-format", "json")

    assert result(done)["jobs"] == result(foretold)["jobs"]
    assert [event["reason"] for event in events(done, "job_lowered")] == ["undone"] * 224
    lowered = {job: (IDLE, 4096 if job.startswith("1.") else 1024) for job in before}
    assert states(pool) == lowered
    for rules in ((), bad):
        pool.autorelease("run", *rules)
        assert states(pool) == lowered


def test_what_undo_leaves_and_why(pool):
    edited, large, held_again, opted_out, plain = (pool.submit_one(held(mb)) for mb in (2048, 20_000, *[2048] * 3))
    pool.autorelease("run", *policy(pool, MISTAKE))
    pool.condor("condor_qedit", edited, "RequestMemory", 50_000)
    pool.condor("condor_qedit", opted_out, "WantAutorelease", "false")
    hold_again(pool, f"ClusterId == {held_again[:-2]}")
    before = states(pool)

    said = prose(pool.autorelease("undo", "--max-memory", "16GB"))

    assert states(pool) == {**before, plain: (IDLE, 4096)}
    assert f"({edited}): someone else has set the request" in said
    assert f"({large}): the present policy would not have retried it" in said
    assert f"({held_again}): only an idle job" in said
    assert f"({opted_out}): its owner opted out" in said


def test_a_raise_from_siblings_goes_back_to_the_owners_request(pool):
    cluster = pool.submit(held(2048) + "queue 5")
    pool.condor("condor_release", f"{cluster}.3", f"{cluster}.4")
    pool.condor("condor_qedit", "-constraint", "ProcId > 2", "LastHoldReasonCode", "undefined")
    pool.autorelease("run", *policy(pool, "raise_siblings = true"))
    assert states(pool)[f"{cluster}.4"][1] > 2048
    pool.autorelease("undo")
    assert [mb for _, mb in states(pool).values()] == [4096] * 3 + [2048] * 2


def test_jobs_that_start_or_are_edited_during_an_undo_are_left(running):
    pool = running("MEMORY = 70000\nSTART = TARGET.Go =?= true")
    cluster = pool.submit(held(2048) + "executable = /bin/sleep\narguments = 600\nqueue 6")
    pool.autorelease("run", *policy(pool, f"{MISTAKE}\ncheck_slots = false"))
    for step in (0, 1):  # before the record, and before the request
        starts, edited, plain = (f"{cluster}.{3 * step + proc}" for proc in range(3))
        undo = paused(pool, step, options=[starts, edited, plain], command=["undo", "--json"])
        pool.condor("condor_qedit", edited, "RequestMemory", 50_000)
        pool.condor("condor_qedit", starts, "Go", "true")
        pool.condor("condor_reschedule")
        wait(lambda: states(pool)[starts][0] == 2, "the job to start")  # noqa: B023

        out, _ = undo.communicate("\n")

        assert [job["job"] for job in json.loads(out)["jobs"]] == [plain]
        assert [states(pool)[job] for job in (starts, edited, plain)] == [(2, 61440), (IDLE, 50_000), (IDLE, 4096)]
        pool.condor("condor_rm", starts)


def test_a_timer_can_observe_before_it_acts(pool):
    job, metrics = pool.submit_one(held()), pool.home / "observed.prom"
    pool.autorelease("dry-run", "--metrics-file", metrics)
    seen = metrics_in(metrics)
    assert (seen["jobs", "raise", "retry"], seen["raises_total", "default"], seen["dry_run",]) == (1, 0, 1)
    assert states(pool) == {job: (HELD, 2048)}


def test_max_releases_of_0_stops_every_rule(pool):
    job = pool.submit_one(held())
    rules = policy(pool, "max_releases = 0\nenabled = false\n[[rule]]\nmatch = 'true'\nenabled = true")
    assert reasons(pool.autorelease("run", "--json", *rules)) == {job: "max_releases"}
    assert "max_releases is 0" in pool.autorelease("check", *rules).stdout
    assert states(pool) == {job: (HELD, 2048)}
