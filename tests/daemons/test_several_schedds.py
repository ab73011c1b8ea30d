"""One call serves several schedds, and one that is frozen or refuses costs the others nothing."""

import json
import re
import subprocess

import pytest
from helpers import HELD, IDLE, TOKENS, events, frozen, prose, result, states, token, two_users
from prometheus_client.parser import text_string_to_metric_families

from testpool.boot import another_schedd
from testpool.pool import AUTORELEASE, become, held, wait

NAMES = ["a@localhost", "b@localhost", "c@localhost"]


@pytest.fixture
def schedds(start):
    """Three of one pool, which take the same tokens."""
    first = start(f"{TOKENS}SCHEDD_NAME = {NAMES[0]}")
    others = [start(TOKENS + another_schedd(first, name)) for name in NAMES[1:]]
    wait(lambda: first.condor("condor_status", "-schedd", "-af", "Name").split() == NAMES, "the schedds to report")
    return first, *others


@pytest.mark.parametrize("who", ["an admin", "a user with a token"])
def test_run_and_watch_with_one_frozen(schedds, who):
    a, b, c = schedds
    owner, login = two_users(a)
    user, env = (None, {}) if who == "an admin" else (login, token(a, login, f"{owner}@localhost"))
    for pool in schedds:
        pool.submit_one(held(), owner)
    metrics, options = a.work / "autorelease.prom", ["-global", "--timeout", "20s", "--log-format", "json"]

    with frozen(a, "schedd"):
        done = a.autorelease("run", *options, "--json", "--metrics-file", metrics, user=user, env=env, status=1)
        assert [(job["schedd"], job["job"]) for job in result(done)["jobs"]] == [(name, "1.0") for name in NAMES[1:]]
        assert (result(done)["summary"]["raise"], len(result(done)["summary"]["schedds"])) == (2, 2)
        assert sorted(event["schedd"] for event in events(done, "job_raised")) == NAMES[1:]
        assert [event["schedd"] for event in events(done, "pass_failed")] == NAMES[:1]
        raises = next(one for one in text_string_to_metric_families(metrics.read_text()) if "raises" in one.name)
        assert {sample.labels["schedd"]: sample.value for sample in raises.samples} == dict.fromkeys(NAMES[1:], 1)

        command = [*become(user), *AUTORELEASE, "watch", *options, "--every", "0.2s", "--until-done"]
        with subprocess.Popen(command, env={**a.env, **env}, stderr=subprocess.PIPE, text=True) as watch:
            for pool in (b, c):
                job = pool.submit_one(held(), owner)
                wait(lambda: states(pool)[job] == (IDLE, 4096), "the raise")  # noqa: B023
                pool.condor("condor_rm", "-all")
            logged = [json.loads(line) for line in watch.stderr]
        assert watch.returncode == 1
        passes = [event["schedd"] for event in logged if event["event"] in ("pass_done", "pass_failed")]
        assert min(map(passes.count, NAMES[1:])) > passes.count(NAMES[0]) >= 1
    assert states(a) == {"1.0": (HELD, 2048)}


def test_every_command_names_the_schedd(schedds):
    a, b, c = schedds
    for pool in (b, c, c):
        pool.submit_one(held())
    both = ["--name", NAMES[1], "--name", NAMES[2]]

    assert re.findall(r"Schedd (\S+),", a.autorelease("dry-run", *both).stdout) == NAMES[1:]
    assert [one["ok"] for one in result(a.autorelease("check", "--global", "--json"))["schedds"]] == [True] * 3
    reported = result(a.autorelease("report", "--global", "--json", "--jobs"))["jobs"]
    assert [(job["job"], job["schedd"][0]) for job in reported] == [("1.0", "b"), ("1.0", "c"), ("2.0", "c")]
    (explained,) = result(a.autorelease("explain", "2.0", "--global", "--json"))
    assert (explained["schedd"], explained["command"]) == (NAMES[2], f"autorelease run --name {NAMES[2]} 2.0")
    assert f"autorelease explain --name {NAMES[2]} 2.0" in a.autorelease("explain", "2.0", status=2).stderr
    assert "other jobs on each schedd" in a.autorelease("run", "1.0", *both, status=2).stderr

    a.autorelease("run", *both, "--min-memory", "60GB")
    assert "Lowered 2 requests" in prose(a.autorelease("undo", "--global"))
    assert {*states(b).values(), *states(c).values()} == {(IDLE, 4096)}


def test_one_that_refuses_us_makes_the_status_1(schedds):
    a, b, c = schedds
    owner, _ = two_users(a)
    for pool in schedds:
        pool.submit_one(held(), owner)
    b.reconfigure(f"DENY_WRITE = {owner}@*")

    assert "refused to let" in a.autorelease("run", "-global", user=owner, status=1).stderr

    assert [states(pool)["1.0"][0] for pool in (a, b, c)] == [IDLE, HELD, IDLE]


def test_an_owner_need_not_have_jobs_on_every_schedd(schedds):
    a = schedds[0]
    a.submit_one(held(65536))
    assert (
        "pass_failed"
        not in a.autorelease("watch", "-global", a.users[0], "--until-done", "--every", "1s", status=3).stderr
    )
