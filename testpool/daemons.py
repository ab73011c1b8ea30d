"""Where the daemons come from: this machine's HTCondor, or Debian's, unpacked into a cache."""

import fcntl
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

INSTALLED = "installed"
SUITES = {"25.14": "forky", "23.9": "trixie"}
UNPATCHED = "23.9-unpatched"  # without Debian's security updates, so it authenticates as releases before July 2026 do
# Beyond HTCondor, enough for an ordinary user to run `make test` inside the unpacked system.
PACKAGES = "condor,procps,python3,python3-venv,make,git,ca-certificates"


class NoPool(Exception):
    """No pool can be had here. The message says why, and what to install."""


class NoLongerServed(NoPool):
    """Debian has replaced the build that is wanted, so no machine can have it."""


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
    if version == UNPATCHED:
        return cached("trixie-unpatched", f"Unpacking Debian's HTCondor {version}", unpack_unpatched)
    if version not in SUITES:
        raise NoPool(f"TESTPOOL names {version}; it takes any of: {INSTALLED} {' '.join(SUITES)} {UNPATCHED}")
    suite = SUITES[version]
    return cached(suite, f"Unpacking Debian's HTCondor {version}", lambda folder: unpack(suite, PACKAGES, folder))


def unpack_unpatched(root: Path) -> None:
    """The build in the release itself, and not the one in its security updates."""
    unpack("trixie", PACKAGES.replace("condor,", "condor/trixie,"), root)
    status = (root / "var/lib/dpkg/status").read_text()
    if re.search(r"(?s)\nPackage: condor\n(?:(?!\n\n).)*\nVersion: \S*deb13u", status):
        raise NoLongerServed("Debian no longer serves HTCondor 23.9 without its security update.")


def cached(name: str, doing: str, make: Callable[[Path], None]) -> Path:
    """A folder that is made once, and whole."""
    require_debian()
    cache = Path(os.environ.get("TESTPOOL_CACHE", Path.home() / ".cache/autorelease-testpool"))
    cache.mkdir(parents=True, exist_ok=True)
    folder, partial = cache / name, cache / f"{name}.partial"
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"{doing} in {folder} (once, a minute or two)", file=sys.stderr)
            shutil.rmtree(partial, ignore_errors=True)
            make(partial)
            partial.rename(folder)
    return folder


def require_debian() -> None:
    release = platform.freedesktop_os_release()
    if os.geteuid() != 0 or "debian" not in f"{release['ID']} {release.get('ID_LIKE')}":
        raise NoPool(
            "No test pool: unpacking Debian's HTCondor needs root on Debian or Ubuntu. Either run as root "
            "there, or install HTCondor (https://htcondor.org/downloads/), whose daemons then need no root."
        )


def unpack(suite: str, packages: str, root: Path, *options: str) -> None:
    install_missing({"mmdebstrap": "mmdebstrap debian-archive-keyring"})
    old_indexes = '--aptopt=Acquire::Check-Valid-Until "false"'  # as a caching mirror serves. Signatures still count.
    run_step("mmdebstrap", "--variant=essential", f"--include={packages}", old_indexes, *options, suite, root)


def install_missing(packages_by_tool: dict[str, str]) -> None:
    require_debian()
    if missing := " ".join(packages for tool, packages in packages_by_tool.items() if not shutil.which(tool)):
        run_step("apt-get", "update")
        run_step("apt-get", "install", "-y", *missing.split())


def run_step(*command: str | Path) -> None:
    env = {name: value for name, value in os.environ.items() if "CONDOR" not in name}  # the package's scripts obey it
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise NoPool(f"No test pool: {command[0]} failed.\n{done.stdout[-1500:]}")


if __name__ == "__main__":
    try:
        for wanted in versions():
            root_of(wanted)
    except NoPool as error:
        sys.exit(str(error))
