"""Giving up is logged once, and its notice arrives at least once."""

import email
import email.policy
import json
import os
import re
import socketserver
import subprocess
import sys
import threading
import time

import pytest
from helpers import (
    AT_ONCE,
    HELD,
    IDLE,
    ROOT,
    events,
    hold_again,
    metrics_in,
    policy,
    prose,
    result,
    states,
    two_users,
)
from strategies import HARMFUL

from testpool import bigqueue
from testpool.pool import AUTORELEASE, held, kernel_message, wait

SENDMAIL = '#!/bin/sh\nfile=$(mktemp "$0.XXXXXX.mail")\n{ echo "X-Arguments: $*"; cat; } >"$file"\n'


KILLED = ["HoldReasonCode=34", "HoldReasonSubCode=102", f'HoldReason="{kernel_message(65536)}"', "JobStatus=5"]
TOLD_BY_0_2_0 = '[ Version = 1; Hold = -1; Retry = 0; To = 0; Pass = "9f2c01ab"; Time = 1798718400; GaveUp = 1 ]'


def an_hour_later(pool):
    """Put back the time of each notice."""
    for job, ad in pool.jobs("Autorelease.SiteNotice isnt undefined", "Autorelease").items():
        state, when = ad["Autorelease"]["SiteNotice"].split()
        if int(when):
            record = {**ad["Autorelease"], "SiteNotice": f"{state} {int(when) - 3600}"}
            text = "; ".join(f"{name} = {json.dumps(value)}" for name, value in record.items())
            pool.condor("condor_qedit", job, "Autorelease", f"[{text}]")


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
    # Two copies may each take one of an owner's jobs in the same moment, and so send two mails.
    assert {mail["To"] for mail in mails(pool)} == {f"{me}@localhost", f"{other}@localhost"}
    an_hour_later(pool)
    race()
    assert [len(lines_about(pool, job)) for job in stopped] == [1, 1, 1]
    assert pool.jobs()[opted_out] == before


def test_a_digest_for_each_owner_says_what_to_type_and_a_new_hold_is_news_again(start):
    pool = start()
    me, other = two_users(pool)
    rules = policy(pool, mailing(pool) + "max_retries = 0")
    cluster = pool.submit(held(NotifyUser='"me@example.org"') + "queue 3", me)
    pool.submit_one(held(), other)
    pool.autorelease("run", *rules)
    assert sorted(mail["X-Arguments"] for mail in mails(pool)) == ["-i -- me@example.org", f"-i -- {other}@localhost"]

    (text,) = (mail.get_content() for mail in mails(pool) if mail["To"] == "me@example.org")
    assert f"{cluster}.0-2 (3 jobs): no retries left; max_retries is 0." in text
    assert "More than 2 GB of memory is needed. Next time, try request_memory = 4 GB." in text
    command = re.search("type: (.*)", text)[1]
    assert command == result(pool.autorelease("explain", f"{cluster}.0", "--json", *rules))["command"]
    pool.condor("sh", "-c", command, user=me)
    assert states(pool, "JobStatus == 1") == {f"{cluster}.0": (IDLE, 4096)}
    hold_again(pool, f"ClusterId == {cluster} && ProcId == 0", reason=kernel_message(4096))
    given_up = events(pool.autorelease("run", "--log-format", "json", *rules), "job_given_up")
    assert [event["job"] for event in given_up] == [f"{cluster}.0"]


def test_a_cluster_that_trickles_gives_one_digest_an_hour_with_the_contact_and_no_way_round_the_cap(start):
    pool = start("EMAIL_DOMAIN = example.org")
    rules = policy(pool, mailing(pool) + 'contact = "For more, ask the help desk."')
    cluster = pool.submit("executable = /bin/true\nrequest_memory = 65536\nqueue 201")
    for below in (1, 100, 201):
        pool.condor("condor_qedit", "-constraint", f"ProcId < {below} && JobStatus == 1", *KILLED)
        pool.autorelease("run", *rules)
    assert len(mails(pool)) == 1

    an_hour_later(pool)
    pool.autorelease("run", *rules)

    (digest,) = (mail for mail in mails(pool) if "200 jobs" in mail["Subject"])
    assert (digest["To"], digest["From"], bool(digest["Date"])) == (
        f"{pool.users[0]}@example.org",
        "condor@example.org",
        True,
    )
    text = digest.get_content()
    assert f"{cluster}.1-200 (200 jobs): already at max_memory." in text
    assert ("ask the help desk" in text, "condor_qedit" in text, len(text.splitlines()) < 15) == (True, False, True)
    said = prose(pool.autorelease("explain", f"{cluster}.0", *rules))
    assert ("ask the help desk" in said, "condor_qedit" in said) == (True, False)


def test_an_owners_own_copy_does_not_silence_the_sites_and_an_earlier_release_is_not_repeated(start):
    pool = start()
    me, _ = two_users(pool)
    job = pool.submit_one(held(65536), me)
    pool.submit_one(held(65536, Autorelease=TOLD_BY_0_2_0), me)
    pool.autorelease("run", *policy(pool, 'notify = ["true"]'), user=me)

    for _ in range(2):
        pool.autorelease("run", *policy(pool, mailing(pool)))

    assert ["1 job on" in mail["Subject"] for mail in mails(pool)] == [True]
    assert len(lines_about(pool, job)) == 1


def test_jobs_that_are_unreadable_or_have_grown_old_still_need_a_person(start, tmp_path):
    pool = start("PERIODIC_EXPR_INTERVAL = 0")
    crashes = pool.submit_one(held(AutoreleaseMaxMemory=HARMFUL["crash"].format(name="AutoreleaseMaxMemory")))
    old = pool.submit_one(
        held(4096, reason=kernel_message(2048), Autorelease="[Hold = -1; Retry = 1; From = 2048; To = 4096]")
    )
    options = ["--json", "--metrics-file", tmp_path / "prom", *policy(pool, mailing(pool))]
    pool.autorelease("run", *options)
    pool.condor("condor_qedit", old, "EnteredCurrentStatus", 1000)

    pool.autorelease("run", *options)

    assert "crashes HTCondor's library" in lines_about(pool, crashes)[0]
    assert len(mails(pool)) == 1
    found = metrics_in(tmp_path / "prom")
    assert found["jobs_needing_a_person", "memory"] == 2
    assert found["jobs_given_up", "limit_not_lifted"] == found["jobs_given_up", "unreadable"] == 1


class Relay(socketserver.StreamRequestHandler):
    """A mail server that is slow to greet, refuses one name for good, and puts another off once."""

    def handle(self):
        time.sleep(1)
        self.wfile.write(b"220 relay\r\n")
        for line in self.rfile:
            answer = b"250 ok"
            if line.lower().startswith(b"rcpt"):
                name = re.search(b"<(.*)@", line)[1].decode()
                self.server.asked.append(name)
                answer = {
                    "gone": b"550 no",
                    "later": b"451 later" if self.server.asked.count(name) == 1 else answer,
                }.get(name, answer)
            elif line.lower().startswith(b"data"):
                self.wfile.write(b"354 go on\r\n")
                list(iter(self.rfile.readline, b".\r\n"))
                self.server.delivered.append(name)
            self.wfile.write(b"221 bye\r\n" if line.lower().startswith(b"quit") else answer + b"\r\n")


def test_a_slow_relay_a_451_and_a_bad_address_lose_and_repeat_nothing(start):
    pool = start(bigqueue.UNHURRIED)
    owners = ["gone", "later", *(f"user{n}" for n in range(38))]
    bigqueue.load(
        pool,
        *(bigqueue.clusters(n, 1, lambda _: bigqueue.killed(65536), owner=owner) for n, owner in enumerate(owners, 1)),
    )
    socketserver.ThreadingTCPServer.request_queue_size = 50
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.asked, relay.delivered = [], []
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        command = [sys.executable, str(ROOT / "deploy/notify-mail"), "--smtp", f"127.0.0.1:{relay.server_address[1]}"]
        rules = policy(pool, f"notify = {json.dumps(command)}")

        said = pool.autorelease("run", *rules, status=1).stderr
        assert ("gone was not told of 1 job" in said, "later was not told of 1 job" in said) == (True, True)
        pool.autorelease("run", *rules)  # within the pause
        assert sorted(relay.delivered) == sorted(owners[2:])

        an_hour_later(pool)
        assert "later was" not in pool.autorelease("run", *rules, status=1).stderr
        relay.shutdown()
    assert sorted(relay.delivered) == sorted(owners[1:])


@pytest.mark.parametrize(
    "address", ["a@example.org\nBcc: b@example.org", "a@example.org, b@example.org", "-oQ/tmp", "|sh"]
)
def test_an_owners_text_adds_no_header_and_no_recipient(tmp_path, address):
    (tmp_path / "sendmail").write_text(SENDMAIL)
    (tmp_path / "sendmail").chmod(0o755)
    text = "x\n.\nBcc: b@example.org\n\n"
    row = {"jobs": text, "count": 1, "why": text, "advice": text, "command": text}
    news = {"schedd": text, "jobs": [{"owner": "alice", "notify_user": address}], "rows": [row], "contact": text}
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run(
        [ROOT / "deploy/notify-mail"], input=json.dumps({**news, "domain": "x"}), text=True, env=env, check=True
    )

    (path,) = tmp_path.glob("*.mail")
    mail = email.message_from_bytes(path.read_bytes())
    assert (mail["X-Arguments"], mail.get_all("To"), mail["Bcc"]) == ("-i -- alice@x", ["alice@x"], None)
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
