"""docs/recipes.md, as it stands."""

import os
import re
import subprocess
import sys
from pathlib import Path

from helpers import HELD, IDLE, advertise, block_in, has_native, passes_until_settled, policy, states

from testpool.pool import held, wait


def recipe(heading, language):
    return block_in("recipes.md", heading, language)


def in_a_shell(pool, heading, page="recipes.md", **variables):
    env = {**pool.env, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **variables}
    return subprocess.run(
        ["sh", "-ec", block_in(page, heading, "sh")], env=env, check=True, capture_output=True, text=True
    ).stdout


def script(pool, text):
    path = pool.work / "program"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_a_heap_follows_the_raise_of_a_program_that_exits_when_it_is_full(running):
    pool = running()
    exits = "A program that catches the failed allocation and exits"
    java = script(pool, f'echo "$1" >>{pool.work}/heaps; [ "$1" = -Xmx3072m ] || exit 3')
    job = pool.submit_one(
        f"executable = {java}\n" + recipe("A program that sizes its own heap", "submit") + recipe(exits, "submit")
    )

    passes_until_settled(pool)

    assert pool.history()[job]["ExitCode"] == 0
    assert (pool.work / "heaps").read_text().split() == ["-Xmx1536m", "-Xmx3072m"]


def test_a_node_that_is_retried_does_not_climb_again(running):
    pool = running(needs_kernel=True)
    too_small = f'[ "$2" -ge 1024 ] || exec {pool.home}/hog "$@"'
    fails_once = script(pool, f'{too_small}\necho "$2" >>"$1"\n! mkdir {pool.work}/tried')
    (pool.work / "node.sub").write_text(pool.hog("700:1") + f"executable = {fails_once}\nrequest_memory = 128\nqueue\n")
    (pool.work / "d.dag").write_text("JOB A node.sub\nRETRY A 1\n")
    pool.condor("condor_submit_dag", "d.dag", user=pool.users[0])
    _, path = policy(pool, 'min_memory = "128 MB"\n' + recipe("DAGs and RETRY", "toml"))

    in_a_shell(pool, "DAGs and RETRY", DAG="1", AUTORELEASE_POLICY=str(path))

    assert [pool.requests(job) for job in sorted(pool.history("JobUniverse == 5"))] == [
        [128, 256, 512, 1024],
        [128, 1024],
    ]
    assert pool.history()["1.0"]["ExitCode"] == 0


def test_a_job_that_is_removed_on_sight_of_a_hold_finishes(running):
    pool = running(needs_kernel=True)
    pool.reconfigure(in_a_shell(pool, "Retrying with no hold", "tools.md"))
    job = pool.submit_one(pool.hog("400:1") + "request_memory = 128\nperiodic_remove = JobStatus == 5\n")
    assert wait(pool.history, "the job to end")[job]["JobStatus"] == (4 if has_native(pool) else 3)


def test_one_group_first_and_what_it_did_to_their_jobs(pool):
    theirs, other = pool.submit_one(held(AcctGroup='"genomics"')), pool.submit_one(held())
    pilot = re.search(r"(?s)EOF'\n(.*)EOF", block_in("admins.md", "3. Run a pilot with one group", "sh"))[1]
    pool.autorelease("run", *policy(pool, pilot))
    assert states(pool) == {theirs: (IDLE, 3072), other: (HELD, 2048)}
    lines = [" ".join(line.split()) for line in in_a_shell(pool, "What did it do to my jobs?").splitlines()]
    assert any(line.startswith(f"{theirs} {pool.users[0]} 2 GB 3 GB 1") for line in lines)


def test_a_pool_whose_large_machines_come_on_demand(start):
    pool = start()
    advertise(pool, ("glidein", 65536))
    job = pool.submit_one(held(65536))
    for _ in range(2):
        pool.autorelease("run", *policy(pool, recipe("Glidein and cloud pools", "toml")))
        assert states(pool) == {job: (IDLE, 120 * 1024)}
