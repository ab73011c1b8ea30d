"""A bug of ours is told as one, with its traceback, and stops no other job."""

import subprocess
import sys

from helpers import HELD, IDLE, events, reasons, states

from testpool.pool import held

# The real command, with a planner that fails for one size, and that says in which process it ran.
WITH_A_BUG = """
import os
from autorelease.cli.main import main
from autorelease.core import sizing
grow, first_process = sizing.grow, os.getpid()
def faulty(mb, *more):
    if mb == 1024:
        raise ZeroDivisionError("forked" if os.getpid() != first_process else "in one process")
    return grow(mb, *more)
sizing.grow = faulty
main()
"""


def with_a_bug(pool, *argv):
    done = subprocess.run([sys.executable, "-c", WITH_A_BUG, *argv], env=pool.env, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    return done


def test_a_bug_in_the_planner(pool, tmp_path):
    unlucky, other = pool.submit_one(held(1024)), pool.submit_one(held(2048))
    for command in (["dry-run"], ["explain", unlucky], ["report"]):
        assert "ZeroDivisionError: forked" in with_a_bug(pool, *command).stderr

    done = with_a_bug(pool, "run", "--json", "--log-format", "json", "--metrics-file", tmp_path / "prom")

    assert reasons(done) == {unlucky: "internal_error", other: "retry"}
    assert states(pool) == {unlucky: (HELD, 1024), other: (IDLE, 4096)}
    assert "in faulty" in events(done, "pass_failed")[0]["error"]
    assert "last_success" not in (tmp_path / "prom").read_text()
    assert "\n    ZeroDivisionError: in one process" in with_a_bug(pool, "run", "--debug").stderr


def test_debug_shows_where_an_expected_error_came_from(pool):
    assert "Traceback" in pool.autorelease("run", "--debug", "--name", "elsewhere", status=1).stderr
