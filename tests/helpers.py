"""What several test files do."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import pytest

from testpool.pool import AUTORELEASE, slot_ad, wait

ROOT = Path(__file__).parent.parent
IDLE, RUNNING, COMPLETED, HELD = 1, 2, 4, 5
SMALL = 'min_memory = "128 MB"\nmax_memory = "512 MB"\n'
STATE = "JobStatus RequestMemory Autorelease HoldReasonCode NumHolds ReleaseReason"


def cannot(why):
    """This machine cannot run the test. In CI that is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def two_users(pool):
    if len(pool.users) < 2:
        cannot("acting as two users needs root")
    return pool.users[:2]


def offline(*argv, stdin=None, env=None):
    """Run autorelease with no HTCondor configuration at all."""
    env = {**os.environ, "CONDOR_CONFIG": "/nonexistent", **(env or {})}
    return subprocess.run([*AUTORELEASE, *map(str, argv)], input=stdin, env=env, capture_output=True, text=True)


def policy(pool, text):
    """The options that give a pass this policy."""
    path = pool.home / f"{uuid.uuid4().hex}.toml"
    path.write_text(text)
    return "--policy", path


def result(done, status=0):
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def by_job(done, status=0):
    return {job["job"]: job for job in result(done, status)["jobs"]}


def reasons(done, status=0):
    return {job: fields["reason"] for job, fields in by_job(done, status).items()}


def events(done):
    return [json.loads(line) for line in done.stderr.splitlines()]


def states(pool, constraint="true"):
    return {job: (ad["JobStatus"], ad.get("RequestMemory")) for job, ad in pool.jobs(constraint, STATE).items()}


def one(pool, lines, user=None):
    """Submit one job, and return its id."""
    return f"{pool.submit(lines + 'queue', user)}.0"


def hold_again(pool, constraint, *, code=34, subcode=102, reason="Job has encountered an out-of-memory event."):
    """Another kill, where there is no machine to do it: a real hold, relabelled."""
    pool.condor("condor_hold", "-constraint", constraint)
    hold = [f"HoldReasonSubCode={subcode}", f'HoldReason="{reason}"', f"HoldReasonCode={code}"]
    pool.condor("condor_qedit", "-constraint", constraint, *hold)


def hold_running(pool, *jobs):
    """Hold jobs, and wait for their shadows to exit. 23.9 overlooks a job released sooner for up to 20 minutes."""
    pool.condor("condor_hold", *jobs)
    wait(lambda: not set(jobs) & pool.jobs("RemoteHost isnt undefined", "RemoteHost").keys(), "the shadows to exit")


def advertise(pool, *slots):
    """Tell the collector of machines that are not there. Each is its name, its memory and more attributes."""
    ads = "\n".join(slot_ad(*slot) for slot in slots)
    pool.condor("condor_advertise", "-multiple", "UPDATE_STARTD_AD", "-", stdin=ads)
    names = {name for name, *_ in slots}
    wait(lambda: names <= set(pool.condor("condor_status", "-af", "Machine").split()), "the slots to be listed")


def passes_until_settled(pool, *options):
    """Make passes until one finds that every job still in the queue is held, and is to stay so."""

    def settled():
        before = pool.jobs(attributes=STATE)
        summary = result(pool.autorelease("run", "--json", *options))["summary"]
        all_held = all(ad["JobStatus"] == HELD for ad in before.values())
        return all_held and not summary["raise"] and before == pool.jobs(attributes=STATE)

    wait(settled, "the queue to settle", 400, every=2)
