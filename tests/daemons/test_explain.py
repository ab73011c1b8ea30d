"""What explain says, on real pools."""

import shlex

from helpers import IDLE, SMALL, advertise, events, offline, policy, prose, result, states, two_users

from testpool.pool import held, kernel_message, wait


def explain(pool, job, *options):
    return prose(pool.autorelease("explain", job, *options))


def test_the_hold_the_rule_the_arithmetic_and_the_command(pool):
    job = pool.submit_one(held(1000, reason=kernel_message(1024, 1300)))
    rules = policy(pool, "[[rule]]\nname = 'all'\nmatch = 'true'\nfactor = 1.5")
    said = explain(pool, job, *rules)
    for part in (
        "for memory (code 34/102): Error from slot1_4",
        "Retries none by autorelease",
        "Policy rule all: factor 1.5",
        "stopped at 1 GB, according to the hold message",
        "grow from 1300 MB",
        "1300 MB x 1.5 is 1950 MB, which is rounded up to 2 GB",
        "the next pass sets 2 GB and releases it",
    ):
        assert part in said
    assert "2 GB and releases it" in " ".join(
        offline(
            "explain", job, "--ads", "-", *rules, stdin=pool.condor("condor_q", "-allusers", "-long")
        ).stdout.split()
    )

    command = result(pool.autorelease("explain", job, "--json", *rules))["command"]
    pool.autorelease(*shlex.split(command)[1:])
    assert states(pool) == {job: (IDLE, 2048)}
    assert "Retries 1 by autorelease" in explain(pool, job)


def test_the_command_for_a_job_that_is_left_alone_works(pool):
    job = pool.submit_one(held(WantAutorelease="false"))
    pool.condor("sh", "-c", result(pool.autorelease("explain", job, "--json"))["command"], user=pool.users[0])
    assert states(pool) == {job: (IDLE, 4096)}


def test_a_job_in_any_state(running):
    pool = running()
    done = pool.submit_one("executable = /bin/true\n")
    busy, by_hand, removed = (pool.submit_one("executable = /bin/sleep\narguments = 600\n") for _ in range(3))
    pool.condor("condor_hold", by_hand)
    pool.condor("condor_rm", removed)
    wait(lambda: len(pool.history()) == 2 and pool.jobs("JobStatus == 2"), "each job to reach its state")

    assert "completed" in explain(pool, done)
    assert "running for" in explain(pool, busy)
    assert "a person placed this hold" in explain(pool, by_hand)
    assert "removed" in explain(pool, removed)
    assert "no job 99.0" in pool.autorelease("explain", "99.0", status=2).stderr


def test_low_usage_is_a_real_kill_until_one_host_does_it_to_several_owners(pool):
    me, other = two_users(pool)
    low = held(9216, reason=kernel_message(9222, 1872, "ep13.example.org"))
    job = f"{pool.submit(low + 'queue 3', me)}.0"
    said = explain(pool, job)
    assert "at most 1872 MB, far under its limit of 9222 MB" in said
    assert "The kill is real" in said
    assert "RESERVED_MEMORY" not in said

    pool.submit_one(low, other)
    logged = [event for event in events(pool.autorelease("run", "--log-format", "json", other)) if "host" in event]
    assert logged == []  # that pass saw one owner's jobs
    pool.submit_one(low, other)
    for text in (explain(pool, job), pool.autorelease("dry-run").stdout, pool.autorelease("run").stderr):
        assert "ep13.example.org killed" in text
        assert "RESERVED_MEMORY" in text


def test_idle_for_ever_because_the_request_follows_usage(running):
    pool = running("MEMORY = 977\nSYSTEM_PERIODIC_HOLD = false", kernel=False)
    follows = "request_memory = ifThenElse(MemoryUsage =!= undefined, MemoryUsage, 512)\n"
    job = pool.submit_one("executable = /bin/sleep\narguments = 600\nrequirements = Memory > 512\n" + follows)
    wait(lambda: pool.jobs("JobStatus == 2 && MemoryUsage >= 0"), "the job to run")
    pool.condor("condor_hold", job)
    wait(lambda: not pool.condor("condor_status", "-claimed", "-af", "Name").strip(), "the job to leave its slot")
    pool.condor("condor_qedit", job, "ResidentSetSize", "1027072")  # which the schedd rounds up
    pool.condor("condor_release", job)

    said = explain(pool, job)
    assert (
        "it stays idle: it requests 1221 MB, and the largest slot in sight that it could otherwise match has 977"
        in said
    )
    assert "Its request follows MemoryUsage" in said
    assert "whatever Requirements says about Memory" in said
    assert f"condor_qedit {job} RequestMemory 977" in said


ROUTER = """
MEMORY = 1500
DAEMON_LIST = $(DAEMON_LIST) JOB_ROUTER
JOB_ROUTER = $(LIBEXEC)/condor_job_router
JOB_ROUTER_LOG = $(LOG)/JobRouterLog
JOB_ROUTER_POLLING_PERIOD = 1
JOB_ROUTER_ROUTE_NAMES = Local
JOB_ROUTER_ROUTE_Local @=end
  UNIVERSE vanilla
  REQUIREMENTS ForTheCE =?= true
  SET ForTheCE false
  SET Requirements TARGET.Memory >= RequestMemory
  EVALSET RequestMemory maxMemory ?: 2000
@end
"""


def test_idle_because_a_router_set_its_default(running):
    pool = running(ROUTER)
    source = pool.submit_one("executable = /bin/true\nrequest_memory = 500\nrequirements = false\nMY.ForTheCE = true\n")
    wait(lambda: pool.jobs("RoutedToJobId isnt undefined"), "the job to be routed")
    (copy,) = pool.jobs("RoutedFromJobId isnt undefined")

    said = explain(pool, copy)
    assert "it requests 2000 MB" in said
    assert "2000 MB is a CE's default" in said
    assert "+maxMemory = 1500" in said
    assert f"A job router runs it as job {copy}" in explain(pool, source)


def test_a_request_that_is_fractional_or_reads_the_machine(start):
    pool = start()
    advertise(pool, ("ep", 4000))
    fractional = pool.submit_one("executable = /bin/true\nrequest_memory = (0.95 * 1600.5)\n")
    relative = pool.submit_one(
        "executable = /bin/true\nrequest_memory = (0.95 * TARGET.TotalMemory / TARGET.TotalCpus)\n"
    )

    assert "fractional (1520.475). Such a job can match and then be refused" in explain(pool, fractional)
    said = explain(pool, relative, *policy(pool, SMALL))
    assert "reads the machine through TARGET" in said
    assert "each slot is matched at a different size" in said


def test_it_never_advises_a_size_that_has_killed_the_job(start):
    pool = start()
    advertise(pool, ("ep", 3072))
    job = pool.submit_one(held(18560, reason=kernel_message(9222), WantAutorelease="false"))
    for _ in ("held", "idle"):
        assert "RequestMemory 3072" not in explain(pool, job)
        pool.condor("sh", "-c", f"condor_release {job}; true")
    assert "It was killed at 9222 MB, so it needs a larger machine" in explain(pool, job)


def test_a_kill_that_the_site_turns_into_a_requeue(running):
    pool = running("SYSTEM_ON_VACATE_COOL_DOWN = 600", needs_kernel=True)
    job = pool.submit_one(pool.hog("400:1") + "request_memory = 128\n")
    killed = "JobStatus != 2 && NumJobStarts > 0 && RemoteHost is undefined"
    (ad,) = wait(lambda: pool.jobs(killed), "the kill").values()
    expected = "SYSTEM_ON_VACATE_COOL_DOWN put it back" if ad["JobStatus"] == IDLE else "the next pass sets 1 GB"
    assert expected in explain(pool, job)
    assert ad["JobStatus"] == IDLE or pool.version != "25.14"
