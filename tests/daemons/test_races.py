"""The promises of a pass hold whoever else writes to the queue, and wherever a pass dies."""

import json
import os
import random
import signal
import subprocess
import time
from collections import Counter

import pytest
from helpers import AT_ONCE, HELD, IDLE, advertise, hold_again, paused, policy, reasons, states, two_users

from autorelease.core.resource import DISK, MEMORY, RESOURCES
from testpool.pool import AUTORELEASE, held, wait

RECORD, REQUEST, RELEASE = range(3)
NO_LIMIT = "Job has encountered an out-of-memory event."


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


class Jobs:
    """Jobs that are held for one resource, in MB whichever it is."""

    def __init__(self, pool, resource):
        self.pool, self.resource = pool, resource
        self.options = policy(pool, "raise_disk = true" if resource == DISK else "")
        self.no_figures = NO_LIMIT if resource == MEMORY else "Job has exceeded allocated disk."

    def held(self, mb, **more):
        if self.resource == MEMORY:
            return held(mb, **more)
        message = f"Job has exceeded allocated disk ({mb}.00 MB)."
        return held(**{"subcode": 104, "reason": message, "RequestDisk": mb * 1024, **more})

    def of_each_kind(self, mb):
        """Holds with a limit in the message, with none anywhere, and that look like a kill only until the raise."""
        by_the_site = {
            "code": 26,
            "subcode": 0,
            "reason": self.resource.name,
            self.resource.usage: mb * self.resource.per_mb,
        }
        return [self.held(mb), self.held(mb, reason=self.no_figures), self.held(mb, **by_the_site)]

    def hold_again(self, constraint):
        hold_again(self.pool, constraint, subcode=self.resource.subcode, reason=self.no_figures)

    def run(self):
        self.pool.autorelease("run", *self.options)

    def paused(self, step):
        return paused(self.pool, step, options=self.options)

    def states(self, constraint="true"):
        """The status, the request and the retries of each job."""
        request, record = self.resource.request, self.resource.record
        return {
            job: (ad["JobStatus"], ad[request] // self.resource.per_mb, ad.get(record, {}).get("Retry"))
            for job, ad in self.pool.jobs(constraint, f"JobStatus {request} {record}").items()
        }

    def assert_raised_once(self, first_mb, *, all_released):
        for job, (status, mb, retries) in self.states().items():
            first = first_mb[int(job.partition(".")[0])]
            if all_released or status != HELD:
                assert (status, mb, retries) == (IDLE, 2 * first, 1), job
            else:
                assert mb in (first, 2 * first), job


for_each_resource = pytest.mark.parametrize("resource", RESOURCES, ids=lambda resource: resource.name)


@for_each_resource
@pytest.mark.parametrize("step", [RECORD, REQUEST, RELEASE])
def test_what_happens_between_the_read_and_a_write_is_respected(pool, resource, step):
    jobs = Jobs(pool, resource)
    cluster = pool.submit(jobs.held(2048) + "queue 7")
    by_hand, removed, released, killed_again, larger, *rest = (f"{cluster}.{proc}" for proc in range(7))
    agent = jobs.paused(step)
    pool.condor("condor_hold", by_hand)
    pool.condor("condor_rm", removed)
    pool.condor("condor_release", released, killed_again)
    jobs.hold_again("ProcId == 3")
    pool.condor("condor_qedit", larger, resource.request, 9000 * resource.per_mb)
    changed = "ProcId < 5 && ProcId != 1"
    before = pool.jobs(changed)

    outcome = resume(agent)

    assert pool.jobs(changed) == before
    assert outcome == {job: "retry" if job in rest else "changed" for job in (f"{cluster}.{n}" for n in range(7))}
    assert jobs.states("ProcId >= 5") == dict.fromkeys(rest, (IDLE, 4096, 1))
    assert removed in wait(pool.history, "the removal")

    jobs.run()
    assert jobs.states()[by_hand][0] == HELD
    assert jobs.states()[larger] == (IDLE, 9000, 1)


@for_each_resource
@pytest.mark.parametrize("step", [RECORD, REQUEST, RELEASE])
def test_a_stale_copy_writes_nothing_once_another_has_done_the_work(pool, resource, step):
    jobs = Jobs(pool, resource)
    job = pool.submit_one(jobs.held(2048, reason=jobs.no_figures))
    stale = jobs.paused(step)
    for _ in range(2):
        jobs.run()
        jobs.hold_again("true")
    before = pool.jobs()

    assert resume(stale) == {job: "changed"}

    assert pool.jobs() == before
    assert jobs.states() == {job: (HELD, 8192, 2)}


@pytest.mark.parametrize("step", range(5))
def test_a_job_over_both_limits_is_raised_once_for_each_wherever_the_pass_dies(pool, step):
    memory, disk = Jobs(pool, MEMORY), Jobs(pool, DISK)
    job = pool.submit_one(held(2048, RequestDisk=2**20, DiskProvisioned=2**20, DiskUsage=2**21))
    kill(disk.paused(step))
    assert memory.states()[job][0] == HELD

    disk.run()

    assert (memory.states()[job], disk.states()[job]) == ((IDLE, 4096, 1), (IDLE, 4096, 1))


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


@for_each_resource
def test_killed_after_each_step_in_turn_with_a_schedd_crash_in_between(start, resource):
    pool = start()
    jobs, sizes = Jobs(pool, resource), {}
    for step in (RECORD, REQUEST, RELEASE):
        sizes |= {pool.submit(lines + "queue 400"): 2048 for lines in jobs.of_each_kind(2048)}
        kill(jobs.paused(step))
        crash_schedd(pool)
        jobs.assert_raised_once(sizes, all_released=False)
        kill(jobs.paused(step))  # and the pass that takes over dies at the same place
        jobs.run()
        jobs.assert_raised_once(sizes, all_released=True)


@for_each_resource
@pytest.mark.large
def test_copies_race_over_thousands_of_jobs_and_are_killed_at_random(start, resource):
    pool = start()
    jobs, chance = Jobs(pool, resource), random.Random(1)
    sizes = {pool.submit(lines + "queue 170"): mb for mb in range(1024, 9000, 1024) for lines in jobs.of_each_kind(mb)}
    command, logged = [*AUTORELEASE, "run", "--log-format", "json", *jobs.options], Counter()
    for turn in range(8):
        logs = [pool.home / f"{turn}-{copy}.log" for copy in range(3)]
        agents = []
        for log in logs:
            with log.open("w") as file:
                agents.append(subprocess.Popen(command, env=pool.env, stderr=file))
        wait(lambda: any(log.stat().st_size for log in logs), "a first write", every=0.01)  # noqa: B023
        if turn == 2:
            os.kill(pool.daemon_pid("schedd"), signal.SIGKILL)
        for agent in agents:
            time.sleep(chance.uniform(0, 0.05))
            kill(agent)
        if turn == 2:
            pool.await_schedd()
        jobs.assert_raised_once(sizes, all_released=False)
        lines = (json.loads(line) for log in logs for line in log.read_text().split("\n")[:-1])
        logged.update(event["job"] for event in lines if event["event"] == "job_raised")

    jobs.run()
    jobs.assert_raised_once(sizes, all_released=True)
    assert set(logged.values()) == {1}


def test_a_refused_edit_is_reported_and_nothing_is_released(start):
    pool = start("IMMUTABLE_JOB_ATTRS = RequestMemory")
    job = pool.submit_one(held())

    done = pool.autorelease("run", "--json", status=1)

    assert reasons(done) == {job: "refused"}
    assert "the schedd refused to set RequestMemory" in done.stderr
    assert "refused to set" in pool.autorelease("watch", job, "--until-done", "--every", "0.1s", status=3).stderr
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
    watched = pool.autorelease("watch", "--until-done", "--every", "0.1s", user=user, status=3)
    assert f"refused to let {user}" in watched.stderr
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


@pytest.mark.parametrize("step", [0, 1], ids=["the record", "the request"])
def test_taking_back_is_guarded_like_any_write(start, step):
    pool = start()
    cluster = pool.submit(held(40000) + "queue 3")
    edited, held_by_hand, plain = (f"{cluster}.{proc}" for proc in range(3))
    pool.autorelease("run")
    advertise(pool, ("ep", 48000))
    agent = paused(pool, step, options=policy(pool, AT_ONCE))
    pool.condor("condor_qedit", edited, "RequestMemory", "60000")
    pool.condor("condor_hold", held_by_hand)
    before = pool.jobs("ProcId < 2")

    assert resume(agent) == {edited: "changed", held_by_hand: "changed", plain: "taken_back"}

    assert pool.jobs("ProcId < 2") == before
    assert states(pool)[plain] == (IDLE, 48000)


@pytest.mark.parametrize("step", range(3))
def test_a_lowering_and_a_restoration_are_finished_wherever_the_pass_dies(start, step):
    pool = start()
    job, options = pool.submit_one(held(40000)), policy(pool, AT_ONCE)
    pool.autorelease("run")
    for slot_mb, request_mb in ((48000, 48000), (56000, 56000), (90000, 65536)):
        advertise(pool, (f"ep{slot_mb}", slot_mb))
        kill(paused(pool, step, options=options))
        pool.autorelease("run", *options)
        record = pool.jobs()[job]["Autorelease"]
        assert (states(pool)[job], record["To"], record["Retry"]) == ((IDLE, request_mb), request_mb, 1)
        assert "Next" not in record


def test_only_one_copy_tells_that_a_job_was_given_up_on(pool):
    job = pool.submit_one(held(65536))
    stale = paused(pool, RECORD)
    assert "job_given_up" in pool.autorelease("run").stderr
    before = pool.jobs()
    assert resume(stale) == {job: "max_memory"}
    assert pool.jobs() == before


def test_one_release_for_many_sizes_is_guarded_job_by_job(pool):
    first_mb = {pool.submit_one(held(1024 * gb)): 1024 * gb for gb in range(1, 13)}
    by_hand, set_back, given_anothers, killed_again, *rest = first_mb
    agent = paused(pool, 2 * len(first_mb))  # after every record and request
    pool.condor("condor_hold", by_hand)
    pool.condor("condor_qedit", set_back, "RequestMemory", first_mb[set_back])
    pool.condor("condor_qedit", given_anothers, "RequestMemory", 2048)
    pool.condor("condor_release", killed_again)
    hold_again(pool, f"ClusterId == {killed_again[:-2]}")

    assert resume(agent) == {job: "retry" if job in rest else "changed" for job in first_mb}

    assert states(pool, "JobStatus == 1") == {job: (IDLE, 2 * first_mb[job]) for job in rest}
    assert "RequestMemory has been raised, retry 1 of 4" in pool.jobs()[rest[0]]["ReleaseReason"]
