"""Giving up is announced once, and `watch` sees a selection through."""

import email
import email.policy
import json
import os
import subprocess
import sys

import pytest
from helpers import (
    AT_ONCE,
    HELD,
    IDLE,
    ROOT,
    events,
    hold_again,
    on_a_terminal,
    policy,
    prose,
    result,
    states,
    two_users,
)

from testpool.pool import AUTORELEASE, held, kernel_message, wait

SENDMAIL = '#!/bin/sh\nfile=$(mktemp "$0.XXXXXX.mail")\n{ echo "X-Arguments: $*"; cat; } >"$file"\n'


def mailing(pool):
    """The policy line that sends mail to a sendmail of our own."""
    (pool.home / "sendmail").write_text(SENDMAIL)
    (pool.home / "sendmail").chmod(0o755)
    command = [sys.executable, str(ROOT / "deploy/notify-mail"), "--sendmail", str(pool.home / "sendmail")]
    return f"notify = {json.dumps(command)}\n"


def mails(pool):
    return [
        email.message_from_bytes(path.read_bytes(), policy=email.policy.default) for path in pool.home.glob("*.mail")
    ]


def lines_about(pool, job):
    return [line for mail in mails(pool) for line in mail.get_content().splitlines() if line.startswith(f"{job}:")]


def test_each_job_that_stops_for_good_gives_one_event_and_one_line_of_mail_whoever_races(running):
    pool = running("MEMORY = 640", needs_kernel=True)
    me, other = two_users(pool)
    rules = policy(
        pool,
        mailing(pool) + AT_ONCE + 'min_memory = "128 MB"\n[[rule]]\nmatch = "Brief"\nmax_retries = 1\n'
        '[[rule]]\nmatch = "Capped"\nmax_memory = 256',
    )
    lines = pool.hog("900:1") + "request_memory = 128\n"
    stopped = {
        pool.submit_one(lines + "MY.Capped = true\n", me): "max_memory",
        pool.submit_one(lines + "MY.Brief = true\n", me): "max_retries",
        pool.submit_one(lines, other): "largest_slot",
    }
    opted_out = pool.submit_one(held(65536, WantAutorelease="false"))
    before, logged = pool.jobs()[opted_out], []

    def race():
        command = [*AUTORELEASE, "run", "--log-format", "json", *rules]
        for copy in [subprocess.Popen(command, env=pool.env, stderr=subprocess.PIPE, text=True) for _ in range(3)]:
            logged.extend(map(json.loads, copy.communicate()[1].splitlines()))
            assert copy.returncode == 0
        return len(pool.jobs("Autorelease.GaveUp isnt undefined")) == 3

    wait(race, "all three to stop", 400, every=2)
    race()

    given_up = [(event["job"], event["reason"]) for event in logged if event["event"] == "job_given_up"]
    assert sorted(given_up) == sorted(stopped.items())
    assert [event["job"] for event in logged if event["event"] == "job_waits_for_slot"] == [list(stopped)[2]]
    assert [len(lines_about(pool, job)) for job in stopped] == [1, 1, 1]
    assert {mail["To"] for mail in mails(pool)} == {me, other}
    assert pool.jobs()[opted_out] == before


def test_a_digest_for_each_owner_says_what_to_type_and_a_new_hold_is_news_again(start):
    pool = start()
    me, other = two_users(pool)
    rules = policy(pool, mailing(pool) + "max_retries = 0")
    cluster = pool.submit(held(NotifyUser='"me@example.org"') + "queue 3", me)
    pool.submit_one(held(), other)
    pool.autorelease("run", *rules)
    assert sorted(mail["X-Arguments"] for mail in mails(pool)) == ["-i -- me@example.org", f"-i -- {other}"]

    (line,) = lines_about(pool, f"{cluster}.1")
    assert line.endswith(result(pool.autorelease("explain", f"{cluster}.1", "--json", *rules))["command"])
    pool.condor("sh", "-c", line.partition("Type: ")[2], user=me)
    assert states(pool, "JobStatus == 1") == {f"{cluster}.1": (IDLE, 4096)}
    hold_again(pool, "ProcId == 1", reason=kernel_message(4096))
    assert [
        event["job"] for event in events(pool.autorelease("run", "--log-format", "json", *rules), "job_given_up")
    ] == [f"{cluster}.1"]


@pytest.mark.parametrize(
    "address", ["a@example.org\nBcc: b@example.org", "a@example.org, b@example.org", "-oQ/tmp", "|sh"]
)
def test_an_owners_text_adds_no_header_and_no_recipient(tmp_path, address):
    (tmp_path / "sendmail").write_text(SENDMAIL)
    (tmp_path / "sendmail").chmod(0o755)
    text = "x\n.\nBcc: b@example.org\n\n"
    job = {
        "job": "1.0",
        "owner": "alice",
        "notify_user": address,
        "killed_at_mb": 1,
        "resource": "memory",
        "why": text,
        "command": text,
    }
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run(
        [ROOT / "deploy/notify-mail"], input=json.dumps({"schedd": text, "jobs": [job]}), text=True, env=env, check=True
    )

    (path,) = tmp_path.glob("*.mail")
    mail = email.message_from_bytes(path.read_bytes())
    assert (mail["X-Arguments"], mail.get_all("To"), mail["Bcc"]) == ("-i -- alice", ["alice"], None)
    assert not any(line.startswith(("Bcc", ".")) for line in path.read_text().splitlines())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["sh", "-c", "echo no >&2; exit 7"], "exited with 7: no"),
        (["/nonexistent"], "could not be started"),
        (["sleep", "600"], "was ended after"),
    ],
)
def test_a_notify_command_that_fails_holds_up_no_rescue(pool, command, message):
    capped, job = pool.submit_one(held(65536)), pool.submit_one(held())
    done = pool.autorelease("run", *policy(pool, f"notify = {json.dumps(command)}"), status=1)
    assert message in done.stderr
    assert states(pool) == {capped: (HELD, 65536), job: (IDLE, 4096)}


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
    assert shown.startswith("Watching until its jobs are done.")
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
