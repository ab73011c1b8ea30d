"""`watch --until-done` ends when the work does, and not before."""

import os
import signal
import subprocess
import time
from datetime import datetime

import pytest
from helpers import HELD, IDLE, events, on_a_terminal, prose, states, two_users

from testpool.keeper import descendants
from testpool.pool import AUTORELEASE, held, wait


def submit_dag(pool, needs_mb):
    """A chain of nodes, the last of which is in a DAG of its own. Returns the outer DAG's id."""
    (pool.work / "node.sub").write_text(pool.hog("$(mb):1") + "request_memory = 128\nqueue\n")
    (pool.work / "inner.dag").write_text(f'JOB B node.sub\nVARS B mb="{needs_mb[1]}"\n')
    (pool.work / "outer.dag").write_text(
        f'JOB A node.sub\nVARS A mb="{needs_mb[0]}"\nSUBDAG EXTERNAL S inner.dag\nPARENT A CHILD S\n'
    )
    pool.condor("condor_submit_dag", "outer.dag", user=pool.users[0])
    return min(ad["ClusterId"] for ad in pool.jobs("JobUniverse == 7").values())


WATCH = ["--until-done", "--every", "1s", "--min-memory", "128", "--max-memory", "512MB"]


def test_watch_sees_a_dag_through_by_its_id_and_tells_a_person_in_short_lines(running):
    pool = running(needs_kernel=True)
    stranger = pool.submit_one(held())
    dag = submit_dag(pool, (200, 400))
    (node,) = wait(lambda: pool.jobs("JobStatus == 5 && DAGManJobId > 0 && RemoteHost is undefined"), "a kill")
    for word in (dag, f"{dag}.0"):
        assert f"{node} 1 {pool.users[0]} 128 MB 1 GB raise" in prose(pool.autorelease("explain", str(word)))

    status, shown = on_a_terminal(["watch", dag, *WATCH], {**pool.env, "NO_COLOR": "1"})

    assert status == 0
    assert states(pool) == {stranger: (HELD, 2048)}
    assert {ad["ExitCode"] for ad in pool.history().values()} == {0}
    changes = [line.partition(" raised ")[2] for line in shown.splitlines() if " raised " in line]
    assert changes == ["from 128 MB to 256 MB: retry 1 of 4"] * 2 + ["from 256 MB to 512 MB: retry 2 of 4"]
    assert shown.startswith("Watching until the jobs are done.")
    assert " ".join(shown.split()).endswith("and made 3 raises. The jobs have all left the queue.")
    assert len(shown.splitlines()) <= 7
    assert "No job" not in shown
    pool.autorelease("watch", str(dag), *WATCH)  # it is in the history
    assert "or the history" in pool.autorelease("watch", "999", *WATCH, status=2).stderr


def test_watch_exits_3_once_what_remains_needs_a_person(running):
    pool = running(needs_kernel=True)
    dag = submit_dag(pool, (20, 900))
    cluster = pool.submit(pool.hog("$(mb):1") + "request_memory = 128\nqueue mb in (200 900)")

    done = pool.autorelease("watch", str(cluster), *WATCH, "--log-format", "json", status=3)
    assert states(pool, f"ClusterId == {cluster}") == {f"{cluster}.1": (HELD, 512)}
    assert len(events(done, "job_given_up")) == 1

    pool.autorelease("watch", str(dag), *WATCH, status=3)
    assert list(states(pool, "JobUniverse == 5 && DAGManJobId > 0").values()) == [(HELD, 512)]


def test_watch_waits_for_a_hold_that_will_release_itself_and_sums_up_at_ctrl_c(start):
    pool = start()
    pool.submit_one(
        held(code=12, subcode=2, reason="a transfer", PeriodicRelease="time() - EnteredCurrentStatus > 3000")
    )
    capped = pool.submit_one(held(65536))
    with pytest.raises(subprocess.TimeoutExpired):
        subprocess.run([*AUTORELEASE, "watch", "--until-done", "--every", "0.1s", "--quiet"], env=pool.env, timeout=6)

    status, shown = on_a_terminal(["watch"], pool.env, until="already at max_memory")

    assert status == 130
    assert " ".join(shown.split()).endswith(f"made 0 raises. 1 job needs a person: autorelease explain {capped}")


def test_a_dags_id_picks_no_strangers_job(pool):
    me, other = two_users(pool)
    dag = pool.submit("universe = scheduler\nexecutable = /bin/sleep\narguments = 600\nqueue", me)
    node, _ = (pool.submit_one(held(DAGManJobId=dag), user) for user in (me, other))
    pool.autorelease("run", str(dag))
    assert states(pool, "JobUniverse == 5 && JobStatus == 1") == {node: (IDLE, 4096)}


def write_dag(pool, text, name="d"):
    """Its nodes are `stuck`, which no pass can help, `killed`, which one can, and `sleep`. Returns its id."""
    files = {
        "stuck.sub": held(65536) + "queue\n",
        "killed.sub": held(128) + "queue\n",
        "sleep.sub": "executable = /bin/sleep\narguments = 600\nqueue\n",
        f"{name}.dag": text,
    }
    for file, content in files.items():
        (pool.work / file).write_text(content)
    pool.condor("condor_submit_dag", f"{name}.dag", user=pool.users[0])
    return max(ad["ClusterId"] for ad in pool.jobs("JobUniverse == 7").values())


@pytest.mark.large
def test_it_stays_through_a_pre_script_of_which_dagman_has_yet_to_tell(running):
    pool = running("DAGMAN_QUEUE_UPDATE_INTERVAL = 120")  # as it is by default
    dag = write_dag(
        pool, "JOB S stuck.sub\nJOB A killed.sub\nJOB B killed.sub\nSCRIPT PRE B /bin/sleep 50\nPARENT A CHILD B\n"
    )

    pool.autorelease("watch", str(dag), *WATCH, status=3)

    assert {ad["DAGNodeName"]: ad["ExitCode"] for ad in pool.history().values()} == {"A": 0, "B": 0}


def test_a_stuck_dag_with_a_service_node_ends_it(running):
    pool = running()
    dag = write_dag(pool, "JOB S stuck.sub\nSERVICE M sleep.sub\n")
    pool.autorelease("watch", str(dag), *WATCH, status=3)
    assert sorted(status for status, _ in states(pool, "JobUniverse == 5").values()) == [2, HELD]


def test_it_waits_for_a_crashed_dagman_to_be_started_again(running):
    pool = running()
    dag = write_dag(pool, "JOB S stuck.sub\nJOB B killed.sub\nSCRIPT PRE B /bin/sleep 10\n")
    wait(lambda: pool.jobs("JobStatus == 5"), "the stuck node")
    pool.reconfigure("START_SCHEDULER_UNIVERSE = false")
    os.kill(
        next(pid for pid, name in descendants(pool.pid) if name.startswith(("condor_dagman", "condor_scheduni"))),
        signal.SIGKILL,
    )
    wait(lambda: pool.jobs("JobUniverse == 7 && JobStatus == 1"), "the schedd to notice")
    pool.condor("condor_qedit", dag, "DAG_NodesPrerun", 0)  # as if its last report had come before the script

    with subprocess.Popen([*AUTORELEASE, "watch", str(dag), *WATCH, "--quiet"], env=pool.env) as watch:
        time.sleep(30)
        assert watch.poll() is None
        pool.reconfigure("START_SCHEDULER_UNIVERSE = true")
        assert watch.wait(300) == 3

    assert [ad["DAGNodeName"] for ad in pool.history().values()] == ["B"]


def test_it_ends_with_its_dag_whatever_another_does(running):
    pool = running("DAGMAN_QUEUE_UPDATE_INTERVAL = 9999")
    other = write_dag(pool, "JOB S sleep.sub\n", "other")
    dag = write_dag(
        pool, "JOB A killed.sub\nSCRIPT PRE A /bin/sleep 3\nSCRIPT POST A /bin/false\nSERVICE M sleep.sub\n"
    )
    pool.autorelease("watch", str(dag), *WATCH)
    assert list(pool.jobs("JobUniverse == 7")) == [f"{other}.0"]


@pytest.mark.large
def test_it_does_not_stay_on_once_dagman_has_reported_that_its_last_script_has_ended(running):
    pool = running("DAGMAN_QUEUE_UPDATE_INTERVAL = 60")
    dag = write_dag(pool, "JOB S stuck.sub\n")
    wait(lambda: pool.jobs("JobStatus == 5"), "the stuck node")
    pool.condor("condor_qedit", dag, "DAG_NodesPostrun", 1)  # as if its last report had caught a script

    done = pool.autorelease("watch", str(dag), *WATCH, "--log-format", "json", status=3)

    (ad,) = pool.jobs("JobUniverse == 7", "DAG_NodesPostrun DAG_AdUpdateTime").values()
    ends = [datetime.fromisoformat(event["timestamp"]).timestamp() for event in events(done, "pass_done")]
    assert ad["DAG_NodesPostrun"] == 0
    assert sum(1 for end in ends if end > ad["DAG_AdUpdateTime"]) <= 5  # a report takes a moment to arrive


def test_a_periodic_release_does_not_end_a_hold_by_hand(pool):
    job = pool.submit_one("executable = /bin/true\nperiodic_release = true\n")
    pool.condor("condor_hold", job)
    pool.autorelease("watch", job, *WATCH, status=3)
    assert states(pool)[job][0] == HELD


def test_a_paused_factory_has_jobs_to_come(start):
    pool = start()
    cluster = pool.submit("executable = /bin/true\nmax_materialize = 4\nqueue 200")
    wait(lambda: len(pool.jobs()) == 4, "the first jobs")
    pool.condor("condor_hold", cluster)
    pool.condor("condor_rm", *pool.jobs())
    wait(lambda: not pool.jobs(), "those to leave")
    pool.autorelease("watch", str(cluster), *WATCH, status=3)


def test_a_factory_that_has_made_no_job_yet_is_waited_for(running):
    pool = running("MAX_JOBS_PER_OWNER = 2\nMAX_MATERIALIZED_JOBS_PER_CLUSTER = 2")
    first = pool.submit("executable = /bin/sleep\narguments = 8\nqueue 2")
    cluster = pool.submit("executable = /bin/true\nmax_materialize = 1\nqueue 2")
    assert {ad["ClusterId"] for ad in pool.jobs().values()} == {first}

    pool.autorelease("watch", str(cluster), *WATCH)

    assert len(pool.history(f"ClusterId == {cluster}")) == 2
