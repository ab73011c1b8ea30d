"""The researcher's walk-through and the README's commands, as they stand. The admin's runs in tests/system."""

import re
import shlex
import subprocess

import pytest
from helpers import ROOT, blocks_in

from testpool.pool import AUTORELEASE, become, held, wait

# Between two blocks, the reader waits until no job is on its way.
ON_ITS_WAY = "JobStatus != 5 || RemoteHost isnt undefined"
SETTLE = f"\nwhile condor_q -af ProcId -constraint '{ON_ITS_WAY}' | grep -q .; do sleep 1; done\n"


def as_a_researcher(pool, script):
    """Run a script in which HTCondor's tools and autorelease are those of the pool's first user."""
    user = pool.users[0]
    commands = {tool: pool.inside(tool, user=user) for tool in ("condor_submit", "condor_q", "condor_history")}
    commands["autorelease"] = [*become(user), *AUTORELEASE]
    functions = "".join(f'{name}() {{ {shlex.join(map(str, argv))} "$@"; }}\n' for name, argv in commands.items())
    done = subprocess.run(
        ["bash", "-ec", functions + script], cwd=pool.work, env=pool.env, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return " ".join(done.stdout.split())


@pytest.mark.large
def test_the_researchers_walk_through(running):
    pool = running(needs_kernel=True)

    said = as_a_researcher(pool, SETTLE.join(blocks_in("docs/researchers.md", "sh")))

    wait(lambda: len(pool.history()) == 2, "HTCondor to retry the second job")
    assert [(ad["ExitCode"], ad["MemoryProvisioned"]) for ad in pool.history().values()] == [(0, 1024)] * 2
    assert "the next pass sets 1 GB and releases it" in said
    assert said.count("Next time: request_memory = 896 MB") == 2


def test_the_commands_in_the_readmes_table(start):
    pool = start()
    commands = re.findall(r"(?m)\| `(autorelease .*?)` \|", (ROOT / "README.md").read_text())
    job = pool.submit_one(held(65536))
    script = "\n".join(f"{command} || [ $? = 3 ]".replace("4211", job[:-2]) for command in commands)
    assert len(commands) >= 5
    assert "already at max_memory" in as_a_researcher(pool, script)
