"""What several test files do."""

import contextlib
import fcntl
import json
import os
import pty
import pwd
import re
import select
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import time
import uuid
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from testpool.pool import AUTORELEASE, become, slot_ad, wait

ROOT = Path(__file__).parent.parent
RELEASES = {"0.1.0": "822cca3", "0.2.0": "1c4ef88"}
IDLE, RUNNING, COMPLETED, HELD = 1, 2, 4, 5
SMALL = 'min_memory = "128 MB"\nmax_memory = "512 MB"\n'
AT_ONCE = 'slot_patience = "0s"\n'
STATE = "JobStatus RequestMemory Autorelease HoldReasonCode NumHolds ReleaseReason"


def cannot(why):
    """This machine cannot run the test. In CI that is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def two_users(pool):
    if len(pool.users) < 2:
        cannot("acting as two users needs root")
    return pool.users[:2]


def offline(*argv, stdin=None, env=None, status=0):
    """Run autorelease with no HTCondor configuration at all. It must exit with `status`."""
    env = {**os.environ, "CONDOR_CONFIG": "/nonexistent", **(env or {})}
    done = subprocess.run([*AUTORELEASE, *map(str, argv)], input=stdin, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def peak_mb_of(argv, **more):
    """Run a command, and return its exit status, its output, and the most memory that any of its processes took."""
    with tempfile.TemporaryFile("w+") as out:
        process = subprocess.Popen(argv, stdout=out, stderr=subprocess.STDOUT, **more)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        return process.returncode, out.read(), usage.ru_maxrss / 1024


@contextlib.contextmanager
def frozen(pool, daemon):
    pid = pool.daemon_pid(daemon)
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def on_a_terminal(argv, env, columns=80, until=None):
    """Run autorelease in a terminal, with Ctrl-C once it has shown `until`. Returns its status and what it showed."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 50, columns, 0, 0))
    shown = b""
    with subprocess.Popen([*AUTORELEASE, *map(str, argv)], env=env, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # which is how a terminal says that it has closed
            while select.select([ours], [], [], 300)[0] and (chunk := os.read(ours, 65536)):
                shown += chunk
                if until and until.encode() in shown:
                    process.send_signal(signal.SIGINT)
                    until = None
        os.close(ours)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()
    return process.returncode, shown.decode().replace("\r\n", "\n")


def policy(pool, text):
    """The options that give a pass this policy."""
    path = pool.home / f"{uuid.uuid4().hex}.toml"
    path.write_text(text)
    return "--policy", path


def result(done):
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def by_job(done):
    return {job["job"]: job for job in result(done)["jobs"]}


def reasons(done):
    return {job: fields["reason"] for job, fields in by_job(done).items()}


def prose(done):
    """What a command printed, whatever its line breaks."""
    return " ".join(done.stdout.split())


def events(done, name=None):
    logged = [json.loads(line) for line in done.stderr.splitlines()]
    return [event for event in logged if name in (None, event["event"])]


def metrics_in(path):
    """Each sample, by its name and the values of its labels, less the prefix and the schedd."""
    samples = [sample for family in text_string_to_metric_families(path.read_text()) for sample in family.samples]
    assert all(sample.labels.pop("schedd") for sample in samples)
    return {(one.name.removeprefix("autorelease_"), *one.labels.values()): one.value for one in samples}


def but_for_notes(ads):
    """Ads without the record, which notes that a job was given up on."""
    return {
        job: {name: value for name, value in ad.items() if not name.startswith("Autorelease")}
        for job, ad in ads.items()
    }


def states(pool, constraint="true"):
    return {job: (ad["JobStatus"], ad.get("RequestMemory")) for job, ad in pool.jobs(constraint, STATE).items()}


def hold_again(pool, constraint, *, code=34, subcode=102, reason="Job has encountered an out-of-memory event."):
    """Another kill, where there is no machine to do it: a real hold, relabelled."""
    pool.condor("condor_hold", "-constraint", constraint)
    hold = [f"HoldReasonSubCode={subcode}", f'HoldReason="{reason}"', f"HoldReasonCode={code}"]
    pool.condor("condor_qedit", "-constraint", constraint, *hold)


def hold_running(pool, *jobs):
    """Hold jobs, and wait for their shadows to exit. 23.9 overlooks a job released sooner for up to 20 minutes."""
    pool.condor("condor_hold", *jobs)
    wait(lambda: not set(jobs) & pool.jobs("RemoteHost isnt undefined", "RemoteHost").keys(), "the shadows to exit")


def advertise(pool, *slots):
    """Tell the collector of machines that are not there. Each is its name, its memory and more attributes."""
    mark = time.time_ns()
    ads = "\n".join(slot_ad(*slot, f"Advertised = {mark}") for slot in slots)
    pool.condor("condor_advertise", "-multiple", "UPDATE_STARTD_AD", "-", stdin=ads)
    listed = ["condor_status", "-constraint", f"Advertised == {mark}", "-af", "Machine"]
    wait(lambda: len(pool.condor(*listed).split()) == len(slots), "the slots to be listed")


def passes_until_settled(pool, *options, user=None):
    """Make passes until one finds that every job still in the queue is held, and is to stay so."""

    def settled():
        before = pool.jobs(attributes=STATE)
        done = pool.autorelease("run", "--json", *options, user=user)
        will_move = result(done)["summary"]["raise"] or "changed" in reasons(done).values()  # its shadow is exiting
        all_held = all(ad["JobStatus"] == HELD for ad in before.values())
        return all_held and not will_move and before == pool.jobs(attributes=STATE)

    wait(settled, "the queue to settle", 400, every=2)


def has_native(pool):
    """Whether it knows retry_request_memory."""
    return tuple(map(int, pool.condor("condor_version").split()[1].split("."))) >= (25, 2, 1)


def cases(name):
    return [json.loads(line) for line in (ROOT / f"tests/data/{name}.jsonl").read_text().splitlines()]


def old_release(version, folder):
    """Unpack an earlier release's source into a folder."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASES[version]], capture_output=True)
    if archive.returncode:
        cannot(f"this clone lacks commit {RELEASES[version]}")
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return folder


def block_in(page, heading, language):
    """The first block of code in this language under a heading of the docs."""
    section = (ROOT / "docs" / page).read_text().partition(f"# {heading}\n")[2]
    return next(text for kind, text in re.findall(r"(?s)```(\w*)\n(.*?)```", section) if kind == language)


TOKENS = """
SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS, FS
SEC_CLIENT_AUTHENTICATION_METHODS = FS
TRUST_DOMAIN = cm.example.org
ALLOW_WRITE = *
"""


def token(pool, login, identity=None, *options):
    """The settings with which `login` has a token for `identity`, or none, and no other way to log in."""
    folder = pool.home / f"tokens-{time.time_ns()}"
    folder.mkdir()
    if identity:
        (folder / "token").write_text(pool.condor("condor_token_create", "-identity", identity, *options))
    for path in (folder, *folder.iterdir()):
        path.chmod(0o700)
        os.chown(path, pwd.getpwnam(login).pw_uid, -1)
    return {"_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS", "_CONDOR_SEC_TOKEN_DIRECTORY": str(folder)}


def paused(pool, step, user=None, options=(), command=("run", "--json", "--quiet")):
    """A pass that has stopped before one of its writes, and goes on at a line of input."""
    argv = [*become(user), sys.executable, ROOT / "tests/stepper.py", str(step), *command, *options]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen(argv, env=pool.env, text=True, **pipes)
    assert process.stderr.readline() == "paused\n"
    return process


def blocks_in(page, language):
    """Every block of code in this language on a page."""
    return [text for kind, text in re.findall(r"(?s)```(\w*)\n(.*?)```", (ROOT / page).read_text()) if kind == language]
