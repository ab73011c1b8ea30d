"""The promises of a pass hold whoever else writes to the queue, and wherever a pass dies."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest
from helpers import HELD, IDLE, ROOT, STATE, advertise, hold_again, reasons, states, two_users

from testpool.pool import AUTORELEASE, become, held, wait

RECORD, REQUEST, RELEASE = range(3)
NO_LIMIT = "Job has encountered an out-of-memory event."


def paused(pool, step, user=None):
    command = [*become(user), sys.executable, ROOT / "tests/stepper.py", str(step), "run", "--json", "--quiet"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen(command, env=pool.env, text=True, **pipes)
    assert process.stderr.readline() == "paused\n"
    return process


def resume(process):
    out, errors = process.communicate("\n")
    assert process.returncode == 0, errors
    return {job["job"]: job["reason"] for job in json.loads(out)["jobs"]}


def kill(process):
    process.kill()
    process.wait()
    process.communicate()  # returns once the worker, which shares its pipes, is gone too


def crash_schedd(pool):
    old = pool.daemon_pid("schedd")
    os.kill(old, signal.SIGKILL)
    pool.await_schedd()
    assert pool.daemon_pid("schedd") != old


def unraised(mb):
    """Holds with a limit in the message, with none anywhere, and that look like memory only until the raise."""
    return [held(mb), held(mb, reason=NO_LIMIT), held(mb, code=26, subcode=0, reason="memory", MemoryUsage=mb)]


@pytest.mark.parametrize("step", [RECORD, REQUEST, RELEASE])
def test_what_happens_between_the_read_and_a_write_is_respected(pool, step):
    cluster = pool.submit(held(2048) + "queue 7")
    by_hand, removed, released, killed_again, larger, *rest = (f"{cluster}.{proc}" for proc in range(7))
    agent = paused(pool, step)
    pool.condor("condor_hold", by_hand)
    pool.condor("condor_rm", removed)
    pool.condor("condor_release", released, killed_again)
    hold_again(pool, "ProcId == 3")
    pool.condor("condor_qedit", larger, "RequestMemory", "9000")
    changed = "ProcId < 5 && ProcId != 1"
    before = pool.jobs(changed)

    outcome = resume(agent)

    assert pool.jobs(changed) == before
    assert outcome == {job: "retry" if job in rest else "changed" for job in (f"{cluster}.{n}" for n in range(7))}
    assert states(pool, "ProcId >= 5") == dict.fromkeys(rest, (IDLE, 4096))
    assert removed in wait(pool.history, "the removal")

    pool.autorelease("run")
    assert states(pool)[by_hand][0] == HELD
    assert states(pool)[larger] == (IDLE, 9000)


@pytest.mark.parametrize("step", [RECORD, REQUEST, RELEASE])
def test_a_stale_copy_writes_nothing_once_another_has_done_the_work(pool, step):
    job = pool.submit_one(held(2048, reason=NO_LIMIT))
    stale = paused(pool, step)
    pool.autorelease("run")
    hold_again(pool, "true")
    pool.autorelease("run")
    hold_again(pool, "true")
    before = pool.jobs()

    assert resume(stale) == {job: "changed"}

    assert pool.jobs() == before
    assert (before[job]["RequestMemory"], before[job]["Autorelease"]["Retry"]) == (8192, 2)


def test_a_job_held_again_is_not_taken_for_another_of_its_batch(pool):
    again, other = pool.submit_one(held()), pool.submit_one(held())
    pool.condor("condor_release", other)
    hold_again(pool, f"ClusterId == {other[:-2]}")
    agent = paused(pool, RELEASE + 1)  # two hold counts make two records
    pool.condor("condor_release", again)
    hold_again(pool, f"ClusterId == {again[:-2]}")
    alike = {(ad["NumHolds"], ad["HoldReasonCode"], ad["RequestMemory"]) for ad in pool.jobs().values()}
    assert len(alike) == 1

    assert resume(agent) == {again: "changed", other: "retry"}

    assert states(pool) == {again: (HELD, 4096), other: (IDLE, 4096)}


def test_a_leftover_record_outside_the_selection_is_not_released(pool):
    left, chosen = pool.submit_one(held()), pool.submit_one(held())
    kill(paused(pool, RELEASE))
    pool.autorelease("run", chosen)
    assert states(pool) == {left: (HELD, 4096), chosen: (IDLE, 4096)}


def assert_raised_once(pool, expected_mb, *, all_released):
    for job, ad in pool.jobs(attributes=STATE).items():
        mb = expected_mb[ad["ClusterId"]]
        if all_released or ad["JobStatus"] != HELD:
            assert (ad["JobStatus"], ad["RequestMemory"], ad["Autorelease"]["Retry"]) == (IDLE, 2 * mb, 1), job
        else:
            assert ad["RequestMemory"] in (mb, 2 * mb), job


def test_killed_after_each_step_in_turn_with_a_schedd_crash_in_between(start):
    pool = start()
    sizes = {}
    for step in (RECORD, REQUEST, RELEASE):
        sizes |= {pool.submit(lines + "queue 400"): 2048 for lines in unraised(2048)}
        kill(paused(pool, step))
        crash_schedd(pool)
        assert_raised_once(pool, sizes, all_released=False)
        kill(paused(pool, step))  # and the pass that takes over dies at the same place
        pool.autorelease("run")
        assert_raised_once(pool, sizes, all_released=True)


def test_copies_race_over_thousands_of_jobs_and_are_killed_at_random(start):
    pool = start()
    chance = random.Random(1)
    sizes = {pool.submit(lines + "queue 170"): mb for mb in range(1024, 9000, 1024) for lines in unraised(mb)}
    logged = Counter()
    for turn in range(8):
        logs = [pool.home / f"{turn}-{copy}.log" for copy in range(3)]
        agents = []
        for log in logs:
            with log.open("w") as file:
                agents.append(
                    subprocess.Popen([*AUTORELEASE, "run", "--log-format", "json"], env=pool.env, stderr=file)
                )
        wait(lambda: any(log.stat().st_size for log in logs), "a first write", every=0.01)  # noqa: B023
        if turn == 2:
            os.kill(pool.daemon_pid("schedd"), signal.SIGKILL)
        for agent in agents:
            time.sleep(chance.uniform(0, 0.05))
            kill(agent)
        if turn == 2:
            pool.await_schedd()
        assert_raised_once(pool, sizes, all_released=False)
        lines = (json.loads(line) for log in logs for line in log.read_text().split("\n")[:-1])
        logged.update(event["job"] for event in lines if event["event"] == "job_raised")

    pool.autorelease("run")
    assert_raised_once(pool, sizes, all_released=True)
    assert set(logged.values()) == {1}


def test_a_refused_edit_is_reported_and_nothing_is_released(start):
    pool = start("IMMUTABLE_JOB_ATTRS = RequestMemory")
    job = pool.submit_one(held())

    done = pool.autorelease("run", "--json", status=1)

    assert reasons(done) == {job: "refused"}
    assert "the schedd refused to set RequestMemory" in done.stderr
    assert states(pool) == {job: (HELD, 2048)}


def test_a_user_who_may_only_read_gets_one_message(start):
    pool = start()
    user, _ = two_users(pool)
    job = pool.submit_one(held(), user)
    pool.reconfigure(f"DENY_WRITE = {user}@*")

    for command in ("run", "check"):
        done = pool.autorelease(command, user=user, status=1)
        (message,) = done.stderr.splitlines()
        assert f"refused to let {user}" in message
    assert states(pool) == {job: (HELD, 2048)}


@pytest.mark.parametrize("step", [RECORD, REQUEST, RELEASE])
def test_each_write_that_is_refused_is_reported_as_refused(start, step):
    pool = start()
    admin, other = two_users(pool)
    pool.reconfigure(f"QUEUE_SUPER_USERS = root condor {admin}")
    own, theirs = pool.submit_one(held(), admin), pool.submit_one(held(), other)
    agent = paused(pool, step, admin)
    pool.reconfigure("QUEUE_SUPER_USERS = root condor")

    out, errors = agent.communicate("\n")

    assert agent.returncode == 1
    assert {job["job"]: job["reason"] for job in json.loads(out)["jobs"]} == {own: "retry", theirs: "refused"}
    assert "the schedd refused to" in errors
    assert states(pool) == {own: (IDLE, 4096), theirs: (HELD, 4096 if step == RELEASE else 2048)}


@pytest.mark.parametrize("step", [0, 1], ids=["the request", "the record"])
def test_taking_back_is_guarded_like_any_write(start, step):
    pool = start()
    cluster = pool.submit(held(40000) + "queue 3")
    edited, held_by_hand, plain = (f"{cluster}.{proc}" for proc in range(3))
    pool.autorelease("run")
    advertise(pool, ("ep", 48000))
    agent = paused(pool, step)
    pool.condor("condor_qedit", edited, "RequestMemory", "60000")
    pool.condor("condor_hold", held_by_hand)
    before = pool.jobs("ProcId < 2")

    assert resume(agent) == {edited: "changed", held_by_hand: "changed", plain: "taken_back"}

    assert pool.jobs("ProcId < 2") == before
    assert states(pool)[plain] == (IDLE, 48000)


def test_only_one_copy_tells_that_a_job_was_given_up_on(pool):
    job = pool.submit_one(held(65536))
    stale = paused(pool, RECORD)
    assert "job_given_up" in pool.autorelease("run").stderr
    before = pool.jobs()
    assert resume(stale) == {job: "max_memory"}
    assert pool.jobs() == before
