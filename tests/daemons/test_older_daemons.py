"""Daemons from before the security update of July 2026, to which the bindings do not log in by themselves."""

import subprocess
import sys

import pytest
from helpers import HELD, SMALL, cannot, passes_until_settled, policy, result, states

from testpool import daemons
from testpool.pool import held

# What the package sets, in place of the test pool's own. Any user may then write, so the pool's ALLOW_WRITE stays.
PACKAGED = """
SEC_CLIENT_AUTHENTICATION =
SEC_DEFAULT_AUTHENTICATION_METHODS = FS, IDTOKENS, KERBEROS, SSL
use security:recommended_v9_0
ALLOW_WRITE = $(POOL_ADMINS) $(POOL_USERS)
ALLOW_DAEMON = $(POOL_ADMINS)
"""
on_the_unpatched = pytest.mark.parametrize("version", [daemons.UNPATCHED], indirect=True)


# The real command, with bindings that say when they are told to drop the check.
WATCHED = """
import sys, htcondor2
from autorelease.cli.main import main
set_param = type(htcondor2.param).__setitem__
def noting(param, name, value):
    if name == "SEC_FS_ENFORCE_CHANNEL_BINDING":
        print("The check was off.", file=sys.stderr)
    set_param(param, name, value)
type(htcondor2.param).__setitem__ = noting
main()
"""


def check_was_off(pool, *argv, env=None, status=0):
    env = {**pool.env, **(env or {})}
    done = subprocess.run([sys.executable, "-c", WATCHED, *argv], env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return "The check was off." in done.stderr


@on_the_unpatched
@pytest.mark.parametrize("settings", ["", PACKAGED], ids=["test pool", "packaged"])
def test_a_real_kill_is_rescued_as_the_owner_and_as_the_daemons_own_account(running, settings):
    pool = running(settings, needs_kernel=True)
    rules, condor = policy(pool, SMALL), (pool.home / "spool").stat().st_uid
    for user in (pool.users[0], condor):
        job = pool.submit_one(pool.hog("200:1") + "request_memory = 128\n")
        passes_until_settled(pool, *rules, user=user)
        assert pool.requests(job) == [128, 256]
        found = result(pool.autorelease("check", "--json", user=user))
        assert (found["slots"], "may write" in found["access"]) == ("the largest has 8 GB", True)
        assert ["lacks the security update" in warning for warning in found["warnings"]] == [True]
    assert {ad["ExitCode"] for ad in pool.history().values()} == {0}


@on_the_unpatched
def test_the_check_stays_on_towards_a_daemon_that_is_not_this_hosts_own(start):
    pool = start()
    job = pool.submit_one(held())
    collector = pool.condor("condor_config_val", "COLLECTOR_HOST").strip()
    files = ("SCHEDD_ADDRESS_FILE", "SCHEDD_SUPER_ADDRESS_FILE", "COLLECTOR_ADDRESS_FILE")
    elsewhere = {f"_CONDOR_{name}": "/nonexistent" for name in files}

    assert not check_was_off(pool, "run", "--pool", collector, env=elsewhere, status=1)
    assert "security update" in pool.autorelease("run", "--pool", collector, env=elsewhere, status=1).stderr
    insisting = {"_CONDOR_COLLECTOR_ADDRESS_FILE": "/nonexistent", "_CONDOR_SEC_CLIENT_AUTHENTICATION": "REQUIRED"}
    assert "Cannot reach the collector" in pool.autorelease("run", env=insisting, status=1).stderr
    assert states(pool) == {job: (HELD, 2048)}

    assert check_was_off(pool, "run", "--pool", collector)  # whose schedd now proves to be this host's own


def test_the_check_stays_on_towards_a_schedd_that_has_the_update(start):
    pool = start()
    pool.submit_one(held())
    if "lacks the security update" in pool.autorelease("check").stdout and pool.version == daemons.INSTALLED:
        cannot("the installed HTCondor lacks the update")
    assert not check_was_off(pool, "run")
    pool.reconfigure("DENY_WRITE = root@* condor@*")
    assert not check_was_off(pool, "check", status=1)
