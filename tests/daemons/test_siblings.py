"""Idle jobs learn from siblings that have finished."""

import itertools
import subprocess
from collections import Counter

import pytest
from helpers import IDLE, SMALL, advertise, by_job, hold_again, policy, prose, reasons, result, states, two_users

from testpool import bigqueue
from testpool.pool import AUTORELEASE, held, kernel_message, wait

ON = SMALL + "raise_siblings = true\n"
GATED = "request_memory = 128\nrequirements = MY.Go =?= true\n"


def test_a_cluster_and_a_dag_learn_from_their_first_jobs_and_nobody_else_does(running):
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
    wait(lambda: len(pool.jobs("JobStatus == 5 && RemoteHost is undefined")) == 6, "the first kills")
    assert "raise_siblings = true could help" in pool.autorelease("dry-run").stdout
    assert result(pool.autorelease("run", "--json", *policy(pool, SMALL)))["summary"]["raise"] == 6
    wait(lambda: len(pool.history()) == 6, "those to finish")
    before = pool.jobs(theirs, "JobStatus RequestMemory Autorelease")

    assert by_job(pool.autorelease("run", "--json", *policy(pool, SMALL + "learn_retries = true"))) == {}
    foretold = by_job(pool.autorelease("dry-run", "--json", *rules))
    assert "3 of the jobs in its group were killed, and 3 finished within" in prose(
        pool.autorelease("explain", f"{cluster}.9", *rules)
    )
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
    wait(lambda: len(pool.history(ours)) == 28, "all to finish")
    assert sorted(map(pool.requests, pool.history(ours))) == [[128, 256]] * 6 + [[256]] * 22
    assert sorted(ad["Autorelease"]["Retry"] for ad in pool.history(ours).values()) == [0] * 22 + [1] * 6


@pytest.mark.large
def test_peaks_that_rss_missed_teach_the_idle_jobs_and_a_second_submission(running):
    # As a real pool samples: ResidentSetSize at 8 s and then every 300 s.
    pool = running("STARTER_INITIAL_UPDATE_INTERVAL = 8\nSTARTER_UPDATE_INTERVAL = 300", needs_kernel=True)
    me, other = two_users(pool)
    script = pool.work / "late.py"
    script.write_text(
        "#!/usr/bin/python3\nimport time\ntime.sleep(20)\nx = b'x' * (190 << 20)\ntime.sleep(25)\ndel x\n"
    )
    script.chmod(0o755)
    lines, rules = f"executable = {script}\n{GATED}", policy(pool, "raise_siblings = true\nlearn_retries = true")
    first = pool.submit(lines + "MY.Go = $(ProcId) < 4\nqueue 8", me)
    wait(lambda: len(pool.jobs("JobStatus == 5 && RemoteHost is undefined")) == 4, "the first kills")
    pool.autorelease("run")
    wait(lambda: len(pool.history()) == 4, "those to finish")
    assert {(ad["RequestMemory"], ad["ResidentSetSize_RAW"] < 100_000) for ad in pool.history().values()} == {
        (1024, True)
    }
    second, strangers = (pool.submit(lines + "MY.Go = $(ProcId) < 1\nqueue 4", user) for user in (me, other))

    pool.autorelease("run", *rules)
    assert set(states(pool, f"ClusterId == {first}").values()) == {(IDLE, 256)}
    assert {mb for _, mb in states(pool, f"ClusterId > {first}").values()} == {128}

    wait(lambda: len(pool.jobs("JobStatus == 5 && RemoteHost is undefined")) == 2, "the next kills")
    pool.autorelease("run", *rules)
    assert [mb for _, mb in states(pool, f"ClusterId == {second}").values()] == [256] * 4
    assert [mb for _, mb in states(pool, f"ClusterId == {strangers}").values()] == [1024, 128, 128, 128]


@pytest.mark.parametrize(("least_mb", "most_mb"), [(4300, 4710), (19456, 20480)])
def test_a_killed_job_gets_what_its_siblings_needed_in_one_step(start, least_mb, most_mb):
    pool = start()
    cluster = pool.submit(held(4096) + "queue 9")
    for proc in range(8):
        finish(pool, f"ProcId == {proc}", least_mb + (most_mb - least_mb) * proc // 7, killed_at_mb=4096)

    pool.autorelease("run", *policy(pool, "learn_retries = true"))

    status, mb = states(pool)[f"{cluster}.8"]
    assert (status, most_mb <= mb <= 1.15 * most_mb) == (IDLE, True)


def test_a_guess_from_kills_alone_is_taken_back_once_siblings_finish(start):
    pool = start()
    cluster, rules = pool.submit(IDLERS + "queue 70"), policy(pool, "raise_siblings = true")
    hold_again(pool, "ProcId < 3", reason=kernel_message(1024))
    pool.autorelease("run", *rules)
    assert states(pool)[f"{cluster}.69"][1] > 1200
    pool.condor("condor_qedit", f"{cluster}.68", "RequestMemory", "5000")
    ran = ["ResidentSetSize=500000", "RemoteWallClockTime=600", "ExitCode=0", "JobStatus=4"]
    pool.condor("condor_qedit", "-constraint", "ProcId >= 3 && ProcId < 68", *ran)
    wait(lambda: len(pool.jobs()) == 5, "the jobs to leave the queue")

    assert reasons(pool.autorelease("run", "--json", *rules)) == {f"{cluster}.69": "taken_back"}

    assert [mb for _, mb in states(pool).values()] == [2048] * 3 + [5000, 1024]


def finish(pool, constraint, mb, killed_at_mb=1024):
    """As if these had been raised once and had then run to their end."""
    record = f"Autorelease=[Version=1; Hold=0; Retry=1; First={killed_at_mb}; From={killed_at_mb}; To={2 * mb}]"
    ran = [f"ResidentSetSize={mb * 1024}", "RemoteWallClockTime=600", "ExitCode=0", "JobStatus=4"]
    pool.condor("condor_qedit", "-constraint", constraint, record, *ran)
    wait(lambda: not pool.jobs(constraint), "the jobs to leave the queue")


IDLERS = "executable = /bin/true\nrequest_memory = 1024\n"


def test_sibling_raises_keep_to_the_same_caps_and_spare_the_same_jobs(start):
    pool = start()
    advertise(pool, ("small", 2500), ("big", 9000))
    cluster = pool.submit(IDLERS + "queue 32")
    edits = {
        3: ("Tag=1", 3072),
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
    finish(pool, "ProcId < 3 || ProcId > 11", 3000)
    rules = policy(pool, "[[rule]]\nmatch = 'true'\nraise_siblings = true")

    pool.autorelease("run", *rules)

    expected = {f"{cluster}.{proc}": (IDLE, mb) for proc, (_, mb) in edits.items()}
    assert states(pool) == {**expected, f"{cluster}.10": (5, 1024)}
    assert by_job(pool.autorelease("run", "--json", *rules)) == {}


def test_watch_goes_on_waiting_for_an_idle_job_that_the_schedd_refuses_to_resize(start):
    pool = start()
    cluster = pool.submit(IDLERS + "queue 4")
    finish(pool, "ProcId < 3", 1500)
    pool.reconfigure("IMMUTABLE_JOB_ATTRS = RequestMemory")
    argv = [*AUTORELEASE, "watch", "--until-done", "--every", "0.1s", *policy(pool, "raise_siblings = true")]

    with subprocess.Popen(argv, env=pool.env, stderr=subprocess.PIPE, text=True) as watch:
        refusals = list(itertools.islice((line for line in watch.stderr if "pass_failed" in line), 4))
        assert states(pool) == {f"{cluster}.3": (IDLE, 1024)}
        pool.condor("condor_rm", cluster)
        watch.communicate()

    assert ["refused to set RequestMemory" in line for line in refusals] == [True] * 4
    assert watch.returncode == 0


def test_jobs_that_materialize_later_are_caught_on_later_passes(start):
    pool = start()
    cluster = pool.submit(IDLERS + "max_materialize = 4\nqueue 12")
    for finished, idle in [(3, range(3, 7)), (5, range(5, 9))]:
        wait(lambda: len(pool.jobs()) == 4, "jobs to materialize")
        finish(pool, f"ProcId < {finished}", 1500)
        wait(lambda: len(pool.jobs()) == 4, "jobs to materialize")
        pool.autorelease("run", *policy(pool, "raise_siblings = true"))
        assert list(states(pool, "JobStatus == 1 && RequestMemory >= 1500 && RequestMemory < 2000")) == [
            f"{cluster}.{proc}" for proc in idle
        ]


def test_a_quiet_pass_reads_no_history(start):
    pool = start("SCHEDD_DEBUG = D_COMMAND")
    pool.submit(IDLERS + "queue 10")
    pool.submit_one(held(65536))
    pool.autorelease("run")  # which gives up on that job
    log = pool.home / "log/SchedLog"

    pool.autorelease("run", *policy(pool, "raise_siblings = true\nlearn_retries = true"))
    assert "QUERY_SCHEDD_HISTORY" not in log.read_text()
    pool.autorelease("report")
    assert "QUERY_SCHEDD_HISTORY" in log.read_text()


BOTH_KEYS = "raise_siblings = true\nlearn_retries = true"


def one_cluster(number, jobs, **shared):
    shared = {
        **bigqueue.cluster_ad(number, "games"),
        "Cmd": '"/usr/bin/python3"',
        "TotalSubmitProcs": len(jobs),
        **shared,
    }
    return bigqueue.Cluster(shared, [{"ProcId": proc, **job} for proc, job in enumerate(jobs)])


def requests_after_a_pass(start, queue, history=()):
    pool = start(bigqueue.UNHURRIED)
    bigqueue.load(pool, queue)
    bigqueue.write_history(pool.home / "spool/history", history)
    pool.autorelease("run", *policy(pool, BOTH_KEYS))
    return {job: mb for job, (_, mb) in states(pool).items()}, pool


def test_large_jobs_teach_their_small_siblings_nothing(start):
    found, _ = requests_after_a_pass(start, [one_cluster(1, [bigqueue.killed(32768)] * 3 + [bigqueue.idle(512)] * 500)])
    assert Counter(found.values()) == {65536: 3, 512: 500}


def test_only_the_same_script_with_a_like_request_is_learned_from_and_an_old_spooled_job_hides_none(start):
    def ran(number, script, first_mb, mb):
        record = f"[Version = 1; Hold = 1; Retry = 1; First = {first_mb}; From = {first_mb}; To = {mb}]"
        return one_cluster(number, [bigqueue.finished(mb, Autorelease=record)] * 20, Args=f'"{script}"')

    spooled = one_cluster(4, [bigqueue.finished(EnteredCurrentStatus=1000)], LeaveJobInQueue="JobStatus == 4 && Recent")
    history = [ran(1, "other.py", 512, 48000), ran(2, "fit.py", 32768, 48000), ran(3, "known.py", 512, 6000), spooled]
    queue = [
        one_cluster(n, [bigqueue.killed(512)], Args=f'"{script}"') for n, script in ((8, "fit.py"), (9, "known.py"))
    ]

    found, pool = requests_after_a_pass(start, queue, history)

    assert (found["8.0"], 5000 < found["9.0"] < 6000) == (1024, True)
    assert "20 completed" in prose(pool.autorelease("explain", "3"))


def test_usage_far_past_the_limit_is_a_lower_bound_for_the_idle_jobs(start):
    stock = {"HoldReasonCode": 21, "HoldReason": '"memory usage exceeded request_memory"'}
    over = [bigqueue.killed(2048, **stock, ResidentSetSize_RAW=(4000 + 85 * n) * 1024) for n in range(20)]
    found, _ = requests_after_a_pass(start, [one_cluster(1, [*over, bigqueue.idle(2048)])])
    assert 5615 < found["1.20"] < 2 * 5615


def test_hundreds_of_one_job_clusters_leave_time_to_learn(start):
    record = "[Version = 1; Hold = 1; Retry = 1; First = 512; From = 512; To = 6000]"
    history = [one_cluster(1, [bigqueue.finished(6000, Autorelease=record)] * 3000)]
    found, _ = requests_after_a_pass(start, [one_cluster(n, [bigqueue.killed(512)]) for n in range(10, 610)], history)
    assert [5000 < mb < 6000 for mb in set(found.values())] == [True]
