"""Using a running pool: HTCondor's tools, and autorelease, as any of its users."""

import json
import os
import pwd
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from testpool.keeper import descendants

T = TypeVar("T")
Ad = dict[str, Any]
AUTORELEASE = (sys.executable, "-m", "autorelease")


def wait(condition: Callable[[], T], what: str, seconds: float = 180, every: float = 0.3) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(every)
    return result


def kernel_message(limit: int | str, usage: int | None = None, host: str = "ep07.example.org") -> str:
    return (
        f"Error from slot1_4@{host}: Job has gone over cgroup memory limit of {limit} megabytes. Last measured "
        f"usage: {limit if usage is None else usage} megabytes.  Consider resubmitting with a higher request_memory."
    )


@dataclass(frozen=True)
class Pool:
    version: str
    home: Path
    root: Path | None  # the unpacked system that the daemons run in
    path: str  # where its tools are
    pid: int  # the ancestor of every daemon
    users: tuple[str, ...]
    kernel_kills: bool

    @property
    def work(self) -> Path:
        return self.home / "work"

    @property
    def env(self) -> dict[str, str]:
        """What a program on this machine needs to find this pool, and the default policy."""
        default = Path(__file__).parent.parent / "policies/default.toml"
        config = str(self.home / "condor_config")
        return {"PATH": os.environ["PATH"], "CONDOR_CONFIG": config, "AUTORELEASE_POLICY": str(default)}

    def inside(self, *argv: object, user: str | None = None) -> list[str]:
        """The command line that runs `argv` on the daemons' own system."""
        command = ["env", "-i", "-C", str(self.work), f"PATH={self.path}"]
        command += [f"CONDOR_CONFIG={self.home}/condor_config", *map(str, argv)]
        if not self.root:
            return [*become(user), *command]
        spaces = [f"--mount=/proc/{self.pid}/ns/mnt", f"--pid=/proc/{self.pid}/ns/pid_for_children"]
        return ["nsenter", *spaces, "chroot", f"--userspec={user or 0}:{user or 0}", str(self.root), *command]

    def condor(self, *argv: object, user: str | None = None, stdin: str = "") -> str:
        """Run one of HTCondor's tools, as the pool's administrator unless `user` is given."""
        command = self.inside(*argv, user=user)
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, errors="surrogateescape")
        if done.returncode:
            raise RuntimeError(f"{argv[0]} failed: {done.stdout[-1000:]}{done.stderr[-1000:]}")
        return done.stdout

    def autorelease(
        self, *argv: str | Path, user: str | int | None = None, env: dict[str, str] | None = None, status: int = 0
    ) -> subprocess.CompletedProcess[str]:
        """Run the command, which must exit with `status`."""
        command = [*become(user), *AUTORELEASE, *map(str, argv)]
        done = subprocess.run(command, env={**self.env, **(env or {})}, capture_output=True, text=True, timeout=300)
        if done.returncode != status:
            raise RuntimeError(f"autorelease {argv[0]} exited with {done.returncode}: {done.stderr[-2000:]}")
        return done

    def ready(self, startd: bool) -> bool:
        try:
            kinds = set(self.condor("condor_status", "-any", "-af", "MyType").split())
        except RuntimeError:
            return False
        return "Scheduler" in kinds and (not startd or bool(kinds & {"Machine", "Slot"}))

    def daemon_pid(self, daemon: str) -> int:
        return next(pid for pid, name in descendants(self.pid) if name == f"condor_{daemon}"[:15])

    def stop(self, daemon: str) -> None:
        self.condor("condor_off", "-fast", "-daemon", daemon)
        wait(lambda: f"condor_{daemon}"[:15] not in dict(descendants(self.pid)).values(), f"the {daemon} to stop")

    def resume(self, daemon: str) -> None:
        self.condor("condor_on", "-daemon", daemon)
        self.await_schedd()

    def await_schedd(self) -> None:
        asking = self.inside("condor_q", "-allusers", "-totals")
        wait(lambda: subprocess.run(asking, capture_output=True).returncode == 0, "the schedd to answer")

    def setting(self, name: str) -> str:
        return self.condor("condor_config_val", name).strip()

    def reconfigure(self, settings: str) -> None:
        """Add settings, and wait until the schedd has read them."""
        mark = str(time.time_ns())
        with (self.home / "condor_config").open("a") as config:
            print(settings, f"POOL_MARK = {mark}", sep="\n", file=config)
        self.condor("condor_reconfig")
        asking = self.inside("condor_config_val", "-schedd", "POOL_MARK")
        wait(lambda: mark in subprocess.run(asking, capture_output=True, text=True).stdout, "the new settings")

    def submit(self, text: str, user: str | None = None) -> int:
        """Submit a description, queue statement included, and return the first cluster's id."""
        out = self.condor("condor_submit", "-terse", "-file", "-", user=user or self.users[0], stdin=text)
        return int(out.split(".")[0])

    def submit_one(self, lines: str, user: str | None = None) -> str:
        """Submit one job, and return its id."""
        return f"{self.submit(lines + 'queue', user)}.0"

    def hog(self, *phases: str) -> str:
        """Submit lines for a job that uses memory, in phases of "MB:SECONDS". `requests` reads its notes."""
        if not self.kernel_kills:  # the stock policy sees only what lasts until a sample
            phases = (*phases, "0:20")
        notes = f"{self.work}/$(ClusterId).$(ProcId).requests"
        return (
            f"executable = {self.home}/hog\ntransfer_executable = false\nshould_transfer_files = no\n"
            f"arguments = {notes} $$([RequestMemory]) {' '.join(phases)}\n"
        )

    def requests(self, job: str) -> list[int]:
        """The request that a hog saw at each of its starts."""
        notes = self.work / f"{job}.requests"
        return [int(line) for line in notes.read_text().split()] if notes.exists() else []

    def jobs(self, constraint: str = "true", attributes: str = "") -> dict[str, Ad]:
        return self._ads("condor_q", "-allusers", constraint=constraint, attributes=attributes)

    def history(self, constraint: str = "true", attributes: str = "") -> dict[str, Ad]:
        return self._ads("condor_history", constraint=constraint, attributes=attributes)

    def _ads(self, *tool: str, constraint: str, attributes: str) -> dict[str, Ad]:
        projection = ["-attributes", ",".join(["ClusterId", "ProcId", *attributes.split()])] if attributes else []
        ads = json.loads(self.condor(*tool, "-json", "-constraint", constraint, *projection) or "[]", strict=False)
        for ad in ads:
            for name in ("ServerTime", "AutoClusterId", "AutoClusterAttrs"):  # the schedd changes these at will
                ad.pop(name, None)
        return {f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in ads}


def become(user: str | int | None) -> list[str]:
    """A prefix that runs a command as a user, by name or id, who can still read a checkout in root's home."""
    uid = pwd.getpwnam(user).pw_uid if isinstance(user, str) else user
    if uid is None or uid == os.geteuid():
        return []
    ids = [f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    return ["setpriv", *ids, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


def held(request: int | str = 2048, *, code: int = 34, subcode: int = 102, reason: str = "", **attrs: object) -> str:
    """Submit lines for a job that enters the queue already held, by default by the kernel at its request."""
    hold = {"JobStatus": 5, "HoldReasonCode": code, "HoldReasonSubCode": subcode, "RequestMemory": request}
    text = (reason or kernel_message(request)).replace('"', '\\"')
    lines = (f"MY.{name} = {value}\n" for name, value in {**hold, "HoldReason": f'"{text}"', **attrs}.items())
    return "executable = /bin/true\n" + "".join(lines)


def slot_ad(machine: str, mb: int, *more: str) -> str:
    """For condor_advertise: a machine that is not there, and that ordinary jobs match."""
    lines = [
        f'MyType = "Machine"\nName = "slot1@{machine}"\nMachine = "{machine}"\nMyAddress = "<127.0.0.1:9>"',
        f'Arch = "{os.uname().machine.upper()}"\nOpSys = "LINUX"\nCondorVersion = "$CondorVersion: 25.0.1 $"',
        f"HasFileTransfer = true\nDisk = 100000000\nCpus = 8\nMemory = {mb}\nStart = true",
    ]
    return "".join(f"{line}\n" for line in (*lines, *more))
