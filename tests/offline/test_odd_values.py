"""Any value in any attribute that is read: no command crashes, hangs or takes much memory."""

import json
import random

import pytest
from builders import held_ad, long_form
from helpers import peak_mb_of
from strategies import BLOAT, HARMFUL, ODD

from autorelease.condor.attributes import EVERYTHING
from testpool.pool import AUTORELEASE

SET_BY_THE_SCHEDD = {"ClusterId", "ProcId", "JobStatus"}
NAMES = sorted(set(EVERYTHING) - SET_BY_THE_SCHEDD)
STATES = [
    {},
    {"HoldReasonCode": 26, "HoldReason": '"memory"', "MemoryUsage": 3000, "PeriodicRelease": "NumHolds < 0"},
    {"HoldReasonCode": 21, "HoldReasonSubCode": 104, "HoldReason": '"disk"', "RequestDisk": 10**6},
    {"JobStatus": 4, "LastHoldReasonCode": 34, "LastHoldReasonSubCode": 102},
    {"JobStatus": 3, "LastHoldReasonCode": 34, "LastHoldReasonSubCode": 102, "LastJobStatus": 5},
]


@pytest.fixture(scope="module")
def odd_queue(tmp_path_factory):
    """Job 1.0 is sound. Every attribute gets every odd value and a crash, and a few get what is slow to find out."""
    chance = random.Random(1)
    changes = [{name: value} for name in NAMES for value in [*ODD, HARMFUL["crash"].format(name=name)]]
    changes += [{name: chance.choice(ODD) for name in chance.sample(NAMES, 8)} for _ in range(300)]
    changes += [{"Cmd": HARMFUL["stall"]}, *({name: HARMFUL["bloat"]} for name in chance.sample(NAMES, 4))]
    usual = {**BLOAT, "Loop": "Loop + 1", "HoldReason": '""'}
    ads = [{**usual, **chance.choice(STATES), **change, "ClusterId": n} for n, change in enumerate(changes, 2)]
    path = tmp_path_factory.mktemp("odd") / "queue"
    path.write_text("\n".join(long_form(held_ad(**ad)) for ad in [usual, *ads]), errors="surrogateescape")
    path.with_name("policy").write_text("raise_disk = true")
    return path


@pytest.mark.parametrize("command", ["dry-run", "dry-run --json", "report --jobs", "report --json", "explain 1.0"])
def test_every_command_gets_through(odd_queue, command):
    status, output, peak_mb = peak_mb_of(
        [*AUTORELEASE, *command.split(), "--ads", odd_queue, "--policy", odd_queue.with_name("policy")]
    )

    assert status == 0, output[-500:]
    assert peak_mb < 300
    if command == "dry-run --json":
        jobs = json.loads(output)["jobs"]
        assert (jobs[0]["job"], jobs[0]["new_request_mb"]) == ("1.0", 4096)
        assert max(job["new_request_mb"] or 0 for job in jobs) <= 102400
    elif command == "report --json":
        assert 0 < len(json.loads(output)["unreadable"]) <= len(NAMES) + 5
