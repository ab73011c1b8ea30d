"""Starting a pool: its folder, its configuration, and its daemons under a keeper."""

import contextlib
import os
import pwd
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from testpool import daemons, keeper
from testpool.pool import Pool, wait

# HTCondor takes no jobs from root. These users have the same ids on every Debian system.
USERS = ("games", "news", "mail")
CONTROLLERS = {"memory": "memory", "cpuacct": "cpu,cpuacct", "freezer": "freezer", "devices": "devices"}
KERNEL_KILLS = "CGROUP_MEMORY_LIMIT_POLICY = hard\nUSER_JOB_WRAPPER = $(LOCAL_DIR)/await_cgroup"
# With CLAIM_WORKLIFE = 0, a 23.9 schedd may start a job on a claim that has just gone, and then overlook that job
# for minutes. A reschedule makes it look again.
NUDGE = """
SCHEDD_CRON_JOBLIST = NUDGE
SCHEDD_CRON_NUDGE_EXECUTABLE = $(BIN)/condor_reschedule
SCHEDD_CRON_NUDGE_MODE = Periodic
SCHEDD_CRON_NUDGE_PERIOD = 10s
"""
STOCK_POLICY = "BASE_CGROUP =\nCGROUP_MEMORY_LIMIT_POLICY = none\nuse POLICY : HOLD_IF_MEMORY_EXCEEDED"


@contextlib.contextmanager
def start(version: str, settings: str = "", *, startd: bool = True, kernel: bool = True) -> Iterator[Pool]:
    """A pool with `settings` added. With `kernel` off, or no cgroups, the stock policy makes the holds."""
    root = daemons.root_of(version)
    home = Path(tempfile.mkdtemp(prefix="autorelease-pool-", dir="/tmp"))
    home.chmod(0o755)
    cgroups = job_cgroups(home.name) if root and startd and kernel else {}
    reservation = reserve_a_port()
    limits = KERNEL_KILLS if cgroups else STOCK_POLICY
    users = configure(home, root, f"POOL_PORT = {reservation.getsockname()[1]}\n{limits}", settings, startd)
    command = jail(root, cgroups) if root else [str(daemons.installed_master()), "-f"]
    path = f"{release_dir(root)}/sbin:{release_dir(root)}/bin:/usr/bin"
    with (
        reservation,
        subprocess.Popen(
            [sys.executable, keeper.__file__, home, *cgroups.values(), "--", *command],
            env={"PATH": f"{path}:/sbin:/bin", "CONDOR_CONFIG": str(home / "condor_config")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdout
        pool = Pool(version, home, root, path, int(process.stdout.readline()), users, bool(cgroups))
        try:
            # A tool that entered the namespace before the master would be its first process, and end it on exit.
            wait((home / "log/MasterLog").exists, "the master to start", 60, every=0.05)
            wait(lambda: pool.ready(startd), "the daemons to start", 60)
        except TimeoutError:
            logs = (log.read_text()[-1000:] for log in (home / "boot.log", *home.glob("log/MasterLog")))
            raise daemons.NoPool("No test pool: the daemons did not start.\n" + "".join(logs)) from None
        yield pool


def reserve_a_port() -> socket.socket:
    """While this is open, the kernel gives its port to no other connection, but the collector can listen on it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


def another_schedd(pool: Pool, name: str) -> str:
    """The settings of another access point of that pool, which takes the same tokens."""
    shared = [f"{key} = {pool.setting(key)}" for key in ("COLLECTOR_HOST", "SEC_TOKEN_POOL_SIGNING_KEY_FILE")]
    return "\n".join(
        [*shared, "DAEMON_LIST = MASTER SCHEDD", "SEC_USE_FAMILY_SESSION = false", f"SCHEDD_NAME = {name}"]
    )


def configure(home: Path, root: Path | None, own_settings: str, settings: str, startd: bool) -> tuple[str, ...]:
    """Lay out the pool's folder, and return the users who can submit."""
    me = pwd.getpwuid(os.geteuid())
    users, uid, gid = accounts(root)
    for name in ("log", "spool", "execute", "work"):
        (home / name).mkdir()
        os.chown(home / name, uid, gid)
    (home / "work").chmod(0o1777 if me.pw_uid == 0 else 0o700)
    for script in ("hog.py", "await_cgroup"):
        copy = home / Path(script).stem
        copy.write_text(Path(__file__).with_name(script).read_text())
        copy.chmod(0o755)
    release = release_dir(root)
    lines = [
        f"RELEASE_DIR = {release}",
        "LIBEXEC = $(RELEASE_DIR)/libexec" + ("/condor" if release == Path("/usr") else ""),
        f"LOCAL_DIR = {home}",
        f"CONDOR_IDS = {uid}.{gid}",
        f"POOL_ADMINS = condor@* daemon@* root@* {me.pw_name}@*",
        "POOL_USERS = " + " ".join(f"{user}@*" for user in users),
        "DAEMON_LIST = MASTER COLLECTOR SCHEDD" + (" NEGOTIATOR STARTD" if startd else ""),
        Path(__file__).with_name("condor_config").read_text(),
        NUDGE if startd else "",
        own_settings,
        settings,
    ]
    (home / "condor_config").write_text("\n".join(lines) + "\n")
    (home / "condor_config").chmod(0o644)
    return users


def accounts(root: Path | None) -> tuple[tuple[str, ...], int, int]:
    """The users who can submit, and the daemons' own user and group ids."""
    me = pwd.getpwuid(os.geteuid())
    if me.pw_uid:
        return (me.pw_name,), me.pw_uid, me.pw_gid
    rows = [line.split(":") for line in ((root or Path("/")) / "etc/passwd").read_text().splitlines()]
    ids = {row[0]: (int(row[2]), int(row[3])) for row in rows}
    return tuple(user for user in USERS if user in ids), *(ids.get("condor") or ids["daemon"])


def release_dir(root: Path | None) -> Path:
    master = daemons.installed_master()
    return master.parent.parent if master and not root else Path("/usr")


def job_cgroups(name: str) -> dict[str, str]:
    """Where jobs' cgroups go, below our own. Empty unless this is a writable cgroup v1 system."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {
        CONTROLLERS[controller]: f"/sys/fs/cgroup/{names}{path.rstrip('/')}"
        for _, names, path in rows
        for controller in names.split(",")
        if controller in CONTROLLERS
    }
    if len(own) < len(CONTROLLERS) or not all(os.access(path, os.W_OK) for path in own.values()):
        return {}
    return {mount: f"{path}/{name}" for mount, path in own.items()}


def jail(root: Path, cgroups: dict[str, str]) -> list[str]:
    """The command that boots an unpacked system's master, with mounts that vanish when it ends."""
    script = """
        set -e; root=$1; shift
        mount --bind "$root" "$root"; cd "$root"
        mount -t proc proc proc; mount -t tmpfs tmpfs sys
        mount --rbind /dev dev; mount --bind /tmp tmp
        while [ $# -gt 0 ]; do mkdir -p "sys/fs/cgroup/$1"; mount --bind "$2" "sys/fs/cgroup/$1"; shift 2; done
        chroot . /usr/sbin/condor_master -f; true
    """
    pairs = [word for pair in cgroups.items() for word in pair]
    return ["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", script, "sh", str(root), *pairs]
