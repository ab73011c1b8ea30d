"""Where the daemons come from: this machine's HTCondor, or Debian's, unpacked into a cache."""

import fcntl
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

INSTALLED = "installed"
SUITES = {"25.14": "forky", "23.9": "trixie"}
# Beyond HTCondor, enough for an ordinary user to run `make test` inside the unpacked system.
PACKAGES = "condor,procps,python3,python3-venv,make,git,ca-certificates"


class NoPool(Exception):
    """No pool can be had here. The message says why, and what to install."""


def installed_master() -> Path | None:
    found = shutil.which("condor_master", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")
    return Path(found).resolve() if found else None


def versions() -> list[str]:
    """The daemons to use: those named in $TESTPOOL, else the installed ones, else both of Debian's."""
    return os.environ.get("TESTPOOL", "").split() or ([INSTALLED] if installed_master() else list(SUITES))


def root_of(version: str) -> Path | None:
    """The unpacked system that holds this version, or None for the machine's own daemons."""
    if version == INSTALLED:
        if not installed_master():
            raise NoPool("condor_master is not on PATH. Install HTCondor: https://htcondor.org/downloads/")
        return None
    if version not in SUITES:
        raise NoPool(f"TESTPOOL names {version}; it takes any of: {INSTALLED} {' '.join(SUITES)}")
    release = platform.freedesktop_os_release()
    if os.geteuid() != 0 or "debian" not in f"{release['ID']} {release.get('ID_LIKE')}":
        raise NoPool(
            "No test pool: unpacking Debian's HTCondor needs root on Debian or Ubuntu. Either run as root "
            "there, or install HTCondor (https://htcondor.org/downloads/), whose daemons then need no root."
        )
    cache = Path(os.environ.get("TESTPOOL_CACHE", Path.home() / ".cache/autorelease-testpool"))
    cache.mkdir(parents=True, exist_ok=True)
    root = cache / SUITES[version]
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            print(f"Unpacking Debian's HTCondor {version} into {root} (once, about a minute)", file=sys.stderr)
            unpack(root)
    return root


def unpack(root: Path) -> None:
    partial = root.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    steps = [
        # A caching mirror may serve an index past its date. Signatures are still checked.
        ["mmdebstrap", "--variant=essential", f"--include={PACKAGES}",
         '--aptopt=Acquire::Check-Valid-Until "false"', root.name, str(partial)],
    ]  # fmt: skip
    if not shutil.which("mmdebstrap"):
        steps[:0] = [["apt-get", "update"], ["apt-get", "install", "-y", "mmdebstrap", "debian-archive-keyring"]]
    for step in steps:
        done = subprocess.run(step, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode:
            raise NoPool(f"No test pool: {step[0]} failed. Install HTCondor instead.\n{done.stdout[-1500:]}")
    partial.rename(root)


if __name__ == "__main__":
    try:
        for wanted in versions():
            root_of(wanted)
    except NoPool as error:
        sys.exit(str(error))
