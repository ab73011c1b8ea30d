"""Left running: frozen daemons, signals, watch, metrics, and jobs that must be left alone."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from helpers import HELD, IDLE, events, frozen, metrics_in, on_a_terminal, policy, states

from autorelease.agent.batches import BATCH
from testpool.keeper import descendants
from testpool.pool import AUTORELEASE, held, wait

ESTABLISHED = "01"


@contextlib.contextmanager
def background(pool, *argv, **pipes):
    with subprocess.Popen([*AUTORELEASE, *map(str, argv)], env=pool.env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def family(process):
    return [process.pid, *(pid for pid, _ in descendants(process.pid))]


def is_connected(pid):
    """By TCP. Python opens other sockets for a moment as it starts, before any signal is provided for."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    connections = {f"socket:[{row[9]}]" for row in rows if row[3] == ESTABLISHED}
    with contextlib.suppress(OSError):
        return any(os.readlink(fd) in connections for fd in Path(f"/proc/{pid}/fd").iterdir() if int(fd.name) > 2)


def is_gone(pid):
    with contextlib.suppress(OSError):
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    return True


@pytest.mark.parametrize("daemon", ["schedd", "collector"])
def test_a_pass_ends_on_time_against_a_frozen_daemon_and_the_next_does_the_work(start, daemon):
    pool = start("SCHEDD_INTERVAL = 300\nSCHEDD_MIN_INTERVAL = 300")  # or the schedd too may block on the collector
    job = pool.submit_one(held())
    with frozen(pool, daemon), background(pool, "run", "--timeout", "5s", stderr=subprocess.PIPE) as agent:
        (worker,) = wait(lambda: family(agent)[1:], "the worker to start", every=0.02)
        (message,) = agent.communicate(timeout=8)[1].splitlines()
        assert agent.returncode == 1
        assert f"Timed out after 5 seconds, waiting on the {daemon}" in message
        assert is_gone(worker)

    pool.autorelease("run")
    assert states(pool) == {job: (IDLE, 4096)}


def test_a_signal_ends_any_command_and_its_worker_while_the_bindings_block(start):
    pool = start()
    commands = [["run"], ["watch"], ["dry-run"], ["explain", "1.0"], ["report"], ["check"]]
    trials = [(command, number) for command in commands for number in (signal.SIGINT, signal.SIGTERM)]
    with frozen(pool, "schedd"):
        for command, number in [*trials, (["run"], signal.SIGKILL), (["watch"], signal.SIGKILL)]:
            with background(pool, *command, stderr=subprocess.PIPE) as agent:
                wait(lambda: any(map(is_connected, family(agent))), "a call that blocks", every=0.05)
                agent.send_signal(number)
                # Its stderr closes only when the worker is gone too. The bindings would give up after 20 s.
                assert agent.communicate(timeout=10)[1] == ""
                assert agent.returncode == -number


def test_watch_outlives_a_restart_and_a_broken_policy_and_does_not_grow(start):
    pool = start()
    _, path = options = policy(pool, "factor = 3")
    log = pool.home / "watch.log"

    def logged(event):
        return sum(json.loads(line)["event"] == event for line in log.read_text().split("\n")[:-1])

    def after_passes(number):
        target = logged("pass_done") + number
        wait(lambda: logged("pass_done") >= target, "more passes")

    def rewrite(text):
        path.with_suffix(".new").write_text(text)
        path.with_suffix(".new").rename(path)
        after_passes(2)

    def rescued_at():
        job = pool.submit_one(held(2048))
        return wait(lambda: pool.jobs("JobStatus == 1").get(job), "the rescue")["RequestMemory"]

    def footprint():
        rss_pages = int(Path(f"/proc/{agent.pid}/statm").read_text().split()[1])
        return rss_pages, len(os.listdir(f"/proc/{agent.pid}/fd"))

    argv = ["watch", "--every", "0.05s", "--log-format", "json", *options]
    with log.open("w") as file, background(pool, *argv, stderr=file) as agent:
        assert rescued_at() == 6144
        rewrite("factor = 4")
        assert rescued_at() == 8192
        rewrite("factor = ")
        assert rescued_at() == 8192
        assert logged("policy_rejected") == 1

        pool.stop("schedd")
        wait(lambda: logged("pass_failed"), "a failed pass")
        pool.resume("schedd")
        after_passes(1)
        assert rescued_at() == 8192

        pages, files = footprint()
        after_passes(60)
        assert footprint()[0] <= pages + 64
        assert footprint()[1] <= files + 4  # a pass under way holds a pipe or two


def test_metrics_describe_the_last_good_pass(start, tmp_path):
    pool = start()
    pool.submit(held() + "queue 3")
    pool.submit_one(held(65536))
    path, began = tmp_path / "autorelease.prom", time.time()

    pool.autorelease("run", "--metrics-file", path)

    found = metrics_in(path)
    assert began <= found.pop(("last_success_timestamp_seconds",)) <= time.time()
    assert found.pop(("pass_duration_seconds",)) > 0
    assert {key: value for key, value in found.items() if value} == {
        ("jobs", "raise", "retry"): 3,
        ("jobs", "leave", "max_memory"): 1,
        ("jobs_needing_a_person", "memory"): 1,
        ("jobs_given_up", "max_memory"): 1,
        ("raises_total", "default"): 3,
        ("given_up_total", "default"): 1,
    }
    pool.submit_one(held())
    pool.autorelease("run", "--metrics-file", path)
    assert (metrics_in(path)["raises_total", "default"], metrics_in(path)["given_up_total", "default"]) == (4, 1)

    pool.submit_one(held())
    pool.reconfigure("IMMUTABLE_JOB_ATTRS = RequestMemory")
    began = time.time()
    pool.autorelease("run", "--metrics-file", path, status=1)
    assert (
        metrics_in(path)["last_success_timestamp_seconds",] >= began,
        metrics_in(path)["jobs", "wait", "refused"],
    ) == (True, 1)

    text = path.read_text()
    pool.stop("schedd")
    pool.autorelease("run", "--metrics-file", path, status=1)
    assert path.read_text() == text
    assert list(tmp_path.iterdir()) == [path]


def test_10000_jobs_left_alone_neither_starve_the_others_nor_are_logged_twice(start):
    pool = start()
    pool.submit(held(65536) + "queue 5000")
    pool.submit(held(WantAutorelease="false") + "queue 5000")
    cluster = pool.submit(held() + "queue 2")

    done = pool.autorelease("run", "--log-format", "json", *policy(pool, "max_releases = 2"))

    assert [event["event"] for event in events(done)] == ["job_raised"] * 2 + ["job_given_up"] * 5000 + ["pass_done"]
    assert len(events(pool.autorelease("run", "--log-format", "json"))) == 1
    assert events(done)[-1]["leave"] == 10000
    assert states(pool, f"JobStatus != {HELD}") == {f"{cluster}.0": (IDLE, 4096), f"{cluster}.1": (IDLE, 4096)}


def test_a_long_pass_shows_progress_on_a_terminal(start):
    pool = start()
    pool.submit(held() + f"queue {BATCH + 500}")
    (pool.work / "policy.toml").write_text(f"max_releases = {2 * BATCH}")
    status, shown = on_a_terminal(["run", "--policy", pool.work / "policy.toml"], pool.env)
    assert status == 0
    assert f"Writing: 0 of {BATCH + 500:,} jobs" in shown
    assert f"Writing: {BATCH:,} of {BATCH + 500:,} jobs" in shown
