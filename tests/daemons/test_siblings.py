"""Idle jobs learn from siblings that have finished."""

from helpers import IDLE, SMALL, advertise, by_job, policy, result, states, two_users

from testpool.pool import held, wait

ON = SMALL + "raise_siblings = true\n"
GATED = "request_memory = 128\nrequirements = MY.Go =?= true\n"


def test_twenty_jobs_and_a_dag_learn_from_the_first_three_and_nobody_else_does(running):
    pool = running(needs_kernel=True)
    me, other = two_users(pool)
    rules, lines = policy(pool, ON), pool.hog("200:11") + GATED
    cluster = pool.submit(lines + "MY.Go = $(ProcId) < 3\nqueue 20", me)
    (pool.work / "node.sub").write_text(lines + "MY.Go = $(n) < 3\nqueue\n")
    nodes = "".join(f'JOB N{n} node.sub\nVARS N{n} n="{n}"\n' for n in range(8))
    (pool.work / "d.dag").write_text(nodes + "PARENT N3 CHILD N7\n")
    pool.condor("condor_submit_dag", "d.dag", user=me)
    dag = next(iter(wait(lambda: pool.jobs("DAGManJobId > 0"), "the nodes").values()))["DAGManJobId"]
    strangers = [
        pool.submit(lines + "queue 5", me),
        pool.submit(lines + "queue 5", other),
        pool.submit(lines + f"MY.DAGManJobId = {dag}\nqueue 5", other),
    ]
    theirs = f"member(ClusterId, {{{', '.join(map(str, strangers))}}})"
    ours = f"JobUniverse == 5 && !{theirs}"
    wait(lambda: len(pool.jobs("JobStatus == 5")) == 6, "the first kills")
    assert "raise_siblings = true could help" in pool.autorelease("dry-run").stdout
    assert result(pool.autorelease("run", "--json", *rules))["summary"]["raise"] == 6
    wait(lambda: len(pool.history()) == 6, "those to finish")
    before = pool.jobs(theirs, "JobStatus RequestMemory Autorelease")

    assert by_job(pool.autorelease("run", "--json", *policy(pool, SMALL))) == {}
    foretold = by_job(pool.autorelease("dry-run", "--json", *rules))
    assert "3 siblings finished" in pool.autorelease("explain", f"{cluster}.9", *rules).stdout
    assert by_job(pool.autorelease("run", "--json", *rules)) == foretold

    assert list(states(pool, ours).values()) == [(IDLE, 256)] * (17 + 4)
    assert {fields["reason"] for fields in foretold.values()} == {"siblings"}
    pool.condor("condor_qedit", "-constraint", ours, "Go", "true")
    late = 'DAGNodeName =?= "N7"'
    wait(lambda: pool.jobs(late), "the later node")
    pool.autorelease("run", *rules)
    # After the last pass, but before the DAG ends and takes with it whatever claims to be its node.
    assert pool.jobs(theirs, "JobStatus RequestMemory Autorelease") == before
    pool.condor("condor_qedit", "-constraint", late, "Go", "true")
    done = wait(lambda: len(found := pool.history(ours)) == 28 and found, "all to finish")
    assert sorted(map(pool.requests, done)) == [[128, 256]] * 6 + [[256]] * 22
    assert sorted(ad["Autorelease"]["Retry"] for ad in done.values()) == [0] * 22 + [1] * 6


def finish(pool, constraint, mb, seconds=60):
    """As if these had been raised once and had then run to their end."""
    record = "Autorelease=[Version=1; Hold=0; Retry=1; First=1024; From=1024; To=2048]"
    ran = [f"ResidentSetSize={mb * 1024}", f"RemoteWallClockTime={seconds}", "ExitCode=0", "JobStatus=4"]
    pool.condor("condor_qedit", "-constraint", constraint, record, *ran)
    wait(lambda: not pool.jobs(constraint), "the jobs to leave the queue")


IDLERS = "executable = /bin/true\nrequest_memory = 1024\n"


def test_sibling_raises_keep_to_the_same_caps_and_spare_the_same_jobs(start):
    pool = start()
    advertise(pool, ("small", 2500), ("big", 9000))
    cluster = pool.submit(IDLERS + "queue 12")
    edits = {
        3: ("Tag=1", 3200),
        4: ("AutoreleaseMaxMemory=2000", 2000),
        5: ('Requirements=Machine == "small"', 2500),
        6: ("RequestMemory=5000", 5000),
        7: ("WantAutorelease=false", 1024),
        8: ("PeriodicRemove=RequestMemory > 2000", 1024),
        11: ("RequestMemory=1", 1),
        9: ('TransformOnEvict="RequestMemory"', 1024),
    }
    for proc, (edit, _) in edits.items():
        pool.condor("condor_qedit", f"{cluster}.{proc}", edit)
    pool.condor("condor_hold", f"{cluster}.10")
    finish(pool, "ProcId < 3", 3000)
    rules = policy(pool, "[[rule]]\nmatch = 'true'\nraise_siblings = true")

    pool.autorelease("run", *rules)

    expected = {f"{cluster}.{proc}": (IDLE, mb) for proc, (_, mb) in edits.items()}
    assert states(pool) == {**expected, f"{cluster}.10": (5, 1024)}
    assert by_job(pool.autorelease("run", "--json", *rules)) == {}


def test_jobs_that_materialize_later_are_caught_on_later_passes(start):
    pool = start()
    cluster = pool.submit(IDLERS + "max_materialize = 4\nqueue 12")
    for finished, idle in [(3, range(3, 7)), (5, range(5, 9))]:
        wait(lambda: len(pool.jobs()) == 4, "jobs to materialize")
        finish(pool, f"ProcId < {finished}", 1500)
        wait(lambda: len(pool.jobs()) == 4, "jobs to materialize")
        pool.autorelease("run", *policy(pool, "raise_siblings = true"))
        assert states(pool) == {f"{cluster}.{proc}": (IDLE, 1664) for proc in idle}


def test_a_quiet_pass_reads_no_history(start):
    pool = start("SCHEDD_DEBUG = D_COMMAND")
    pool.submit(IDLERS + "queue 10")
    pool.submit_one(held(65536))
    log = pool.home / "log/SchedLog"

    pool.autorelease("run", *policy(pool, "raise_siblings = true"))
    assert "QUERY_SCHEDD_HISTORY" not in log.read_text()
    pool.autorelease("report")
    assert "QUERY_SCHEDD_HISTORY" in log.read_text()
