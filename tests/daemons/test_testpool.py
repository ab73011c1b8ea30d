"""The throwaway pool keeps to itself, and the demo works."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from testpool.keeper import descendants
from testpool.pool import wait

HOLD_A_POOL = """
import signal, sys, time
from testpool import boot, pool
signal.signal(signal.SIGINT, signal.default_int_handler)  # it is ignored in whatever was started in the background
with boot.start(sys.argv[1]) as it:
    it.submit("executable = /bin/sleep\\narguments = 600\\nqueue")
    pool.wait(lambda: it.jobs("JobStatus == 2"), "a job")
    print(it.home, flush=True)
    time.sleep(600)
"""


def listening_addresses(pids):
    sockets = set()
    for pid in pids:
        try:
            sockets |= {os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()}
        except OSError:  # it has ended
            continue
    rows = (line.split() for table in Path("/proc/net").glob("[tu][cd]p*") for line in table.read_text().splitlines())
    return {row[1].split(":")[0] for row in rows if f"socket:[{row[9]}]" in sockets}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_listens_on_loopback_and_leaves_nothing_behind(version, number):
    command = [sys.executable, "-c", HOLD_A_POOL, version]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, start_new_session=True) as user:
        home = Path(user.stdout.readline().strip())
        pids = [pid for pid, _ in descendants(user.pid)]
        addresses = listening_addresses(pids)
        os.killpg(user.pid, number)

    assert addresses == {"0100007F"}
    assert len(pids) > 5

    def has_cgroups():  # os.walk passes over the folders of other pools that vanish meanwhile
        return any(home.name in below for _, below, _ in os.walk("/sys/fs/cgroup"))

    wait(lambda: not home.exists() and not has_cgroups(), "the clean-up")
    assert [pid for pid in pids[1:] if Path(f"/proc/{pid}").exists()] == []


def test_a_job_is_in_its_cgroup_from_the_start(running):
    pool = running(needs_kernel=True)
    lines = "executable = /bin/cat\narguments = /proc/self/cgroup\ntransfer_executable = false\n"
    pool.submit(lines + "should_transfer_files = no\noutput = $(ProcId).cgroups\nqueue 8")

    wait(lambda: not pool.jobs(attributes="JobStatus"), "the jobs to end")

    seen = [path.read_text() for path in pool.work.glob("*.cgroups")]
    assert [bool(re.search(":memory:.*/htcondor/", text)) for text in seen] == [True] * 8


def test_a_job_never_gets_the_larger_slot_of_one_that_ended_at_once(running):
    pool = running()
    for mb in (512, 384, 128) * 4:
        pool.submit(f"executable = /bin/true\nrequest_memory = {mb}\nqueue 4")

    wait(lambda: not pool.jobs(attributes="JobStatus"), "the jobs to end")

    sizes = {(ad["RequestMemory"], ad["MemoryProvisioned"]) for ad in pool.history().values()}
    assert sizes == {(512, 512), (384, 384), (128, 128)}


def test_the_demo_ends_with_the_report(version):
    env = {**os.environ, "TESTPOOL": version}
    out = subprocess.check_output([sys.executable, "-m", "testpool.demo"], cwd=ROOT, env=env, text=True)
    assert "4 jobs held for memory: " in out
    assert "3 succeeded, 1 still held" in out.rpartition("$ autorelease report")[2]
