"""It knows who the schedd takes it for, and never reports success while it cannot do its work."""

import os
import time

import pytest
from helpers import HELD, IDLE, TOKENS, by_job, reasons, result, states, token, two_users

from testpool import bigqueue
from testpool.pool import held, wait


def assert_fails_with(pool, cause, **who):
    """Every command that promises work fails, names the cause, and leaves no sign of success."""
    before, metrics = pool.jobs(), pool.work / "autorelease.prom"
    checked = pool.autorelease("check", status=1, **who)
    assert cause in checked.stderr
    assert "may write" not in checked.stdout
    assert cause in pool.autorelease("run", "--metrics-file", metrics, status=1, **who).stderr
    assert cause in pool.autorelease("watch", "--until-done", status=3, **who).stderr
    assert cause in pool.autorelease("dry-run", **who).stdout
    assert not metrics.exists()
    assert pool.jobs() == before


def test_a_token_acts_for_its_identity_and_not_for_the_login(start):
    pool = start(TOKENS)
    owner, login = two_users(pool)
    theirs, logins = pool.submit_one(held(), owner), pool.submit_one(held(), login)
    who = {"user": login, "env": token(pool, login, f"{owner}@localhost")}

    assert result(pool.autorelease("check", "--json", **who))["access"].startswith(f"{owner}@localhost may write")
    pool.autorelease("run", **who)

    assert states(pool) == {theirs: (IDLE, 4096), logins: (HELD, 2048)}


def test_a_token_that_cannot_write_is_no_success(start):
    pool = start(TOKENS)
    owner, login = two_users(pool)
    job = pool.submit_one(held(), owner)
    expired = token(pool, login, f"{owner}@localhost", "-lifetime", "1")
    read_only = token(pool, login, f"{owner}@localhost", "-authz", "READ")

    assert_fails_with(pool, "it is limited to READ", user=login, env=read_only)
    assert_fails_with(pool, "missing or has expired", user=login, env=token(pool, login))
    wait(lambda: time.time() > os.path.getmtime(expired["_CONDOR_SEC_TOKEN_DIRECTORY"]) + 3, "the token to expire")
    assert_fails_with(pool, "missing or has expired", user=login, env=expired)
    assert list(by_job(pool.autorelease("dry-run", "--json", user=login, env=expired))) == [job]

    insisting = {**expired, "_CONDOR_SEC_CLIENT_AUTHENTICATION": "REQUIRED"}  # so that even queries fail
    assert "missing or has expired" in pool.autorelease("dry-run", user=login, env=insisting, status=1).stderr


def test_a_token_of_another_domain_is_another_user(start):
    pool = start(TOKENS)
    owner, admin = two_users(pool)
    pool.reconfigure(f"QUEUE_SUPER_USERS = root condor {admin}")
    pool.submit_one(held(), owner)
    for name in (owner, admin):
        env = token(pool, owner, f"{name}@cm.example.org")
        assert_fails_with(pool, f"Use a token for {name}@localhost", user=owner, env=env)


def test_a_superuser_must_have_submitted_once(start):
    pool = start()
    owner, admin = two_users(pool)
    pool.reconfigure(f"QUEUE_SUPER_USERS = root condor {admin}")
    job = pool.submit_one(held(), owner)

    if bindings_can_list_users():
        assert_fails_with(pool, "Submit any one job as that user", user=admin)
    else:
        assert "only if that user has ever submitted" in pool.autorelease("check", user=admin).stdout
        assert "must have submitted a job" in pool.autorelease("run", user=admin, status=1).stderr

    pool.condor("condor_rm", pool.submit_one(held(), admin))
    pool.autorelease("run", user=admin)
    assert states(pool)[job] == (IDLE, 4096)


def bindings_can_list_users():
    import htcondor2

    return hasattr(htcondor2.Schedd, "queryUserAds")


def load_one_job_each(pool, *users):
    """For names that no account on this machine has."""

    def cluster(number, user):
        (shared, jobs), *_ = bigqueue.clusters(number, 1, lambda _: bigqueue.killed(), owner=user.rpartition("@")[0])
        return bigqueue.Cluster({**shared, "User": f'"{user}"'}, jobs)

    bigqueue.load(pool, [cluster(number, user) for number, user in enumerate(users, 1)])


def test_a_unix_name_with_an_at_sign(start):
    pool = start(TOKENS)
    login, _ = two_users(pool)
    load_one_job_each(pool, "ann@ad.example.org@localhost", "ann@localhost", "ann@ad.example.org@localhost")
    who = {"user": login, "env": token(pool, login, "ann@ad.example.org@localhost")}

    assert reasons(pool.autorelease("run", "1", "--json", **who)) == {"1.0": "retry"}
    assert reasons(pool.autorelease("dry-run", "--json", "ann@ad.example.org")) == {"3.0": "retry"}
    pool.autorelease("run", "ann@ad.example.org", **who)

    assert states(pool) == {"1.0": (IDLE, 4096), "2.0": (HELD, 2048), "3.0": (IDLE, 4096)}


def test_one_owner_who_is_two_users(start):
    pool = start(TOKENS)
    me, _ = two_users(pool)
    by_token = [f"{name}={value}" for name, value in token(pool, me, f"{me}@cm.example.org").items()]
    pool.condor("env", *by_token, "condor_submit", "-file", "-", user=me, stdin=held() + "queue")
    pool.submit_one(held(), me)
    assert [ad["User"] for ad in pool.jobs().values()] == [f"{me}@cm.example.org", f"{me}@localhost"]

    assert "not a queue superuser" in pool.autorelease("run", "1", user=me, status=2).stderr
    assert reasons(pool.autorelease("run", me, "--json", user=me)) == {"2.0": "retry"}

    assert states(pool) == {"1.0": (HELD, 2048), "2.0": (IDLE, 4096)}


def test_a_schedd_with_a_local_name_has_its_own_settings(start):
    pool = start(
        "SCHEDD_ARGS = -local-name Second\nSecond.SCHEDD_ADDRESS_FILE = $(SPOOL)/.schedd_address\n"
        "Second.SYSTEM_PERIODIC_REMOVE = RequestMemory > 3000\nSCHEDD.SYSTEM_PERIODIC_REMOVE = false"
    )
    job, control = pool.submit_one(held()), pool.submit_one(held())
    pool.condor("condor_qedit", control, "RequestMemory", "4096")
    wait(lambda: control in pool.history(), "the schedd to remove the job that was raised by hand")

    assert reasons(pool.autorelease("run", "--json")) == {job: "would_be_removed"}


REQUIREMENTS = {
    "MY": "RequestMemory <= MY.Most",
    "no scope": "TARGET.RequestMemory <= Most",
    "by way of the job": "JOB.RequestMemory <= SCHEDD.MostForThis",
    "backslashes": r'!regexp("^lab\\d$", Lab) || RequestMemory <= 3000',
}


@pytest.mark.parametrize("text", REQUIREMENTS.values(), ids=REQUIREMENTS)
def test_a_submit_requirement_is_read_as_the_schedd_reads_it(start, text):
    pool = start(
        "Most = 3000\nMostForThis = Most * TARGET.RequestCpus\nSCHEDD_ATTRS = Most MostForThis\n"
        f"SUBMIT_REQUIREMENT_NAMES = Limit\nSUBMIT_REQUIREMENT_Limit = {text}"
    )
    with pytest.raises(RuntimeError, match="Limit not met"):
        pool.submit_one(held(3001, Lab='"lab1"', Most=9000))
    job = pool.submit_one(held(Lab='"lab1"', Most=9000))

    pool.autorelease("run")

    assert states(pool) == {job: (IDLE, 3000)}
