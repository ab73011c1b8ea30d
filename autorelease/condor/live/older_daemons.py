"""Logs in to this host's own daemons when they are from before HTCondor's security update of July 2026.

In FS authentication, the client makes a folder that the server names. Since that update, a client insists on the
server's address in the name, so that a dishonest server cannot pass on another daemon's challenge. An older daemon
does not put it there, and so cannot be logged in to at all.

The check is dropped only for a daemon that is in one of this host's address files, has an older version there, and
proves to need it. The tools of such a host have no check at all. Towards every other daemon it stays on.
"""

import re
from pathlib import Path
from typing import Any

from autorelease.condor.live import bindings

WITHOUT_THE_CHECK = {"SEC_FS_ENFORCE_CHANNEL_BINDING": "false"}
FIXED_IN: dict[tuple[int, ...], tuple[int, ...]] = {(24, 0): (24, 0, 22), (24, 12): (24, 12, 22), (25, 0): (25, 0, 12)}
OTHERS_FIXED_IN = (25, 11, 1)


def lacks_the_update(version_text: str) -> bool:
    """Judge a "$CondorVersion: 23.9.6 ... $". A vendor may have added the update without changing the number."""
    version = version_in(version_text)
    return bool(version) and version < FIXED_IN.get(version[:2], OTHERS_FIXED_IN)


def version_in(text: str) -> tuple[int, ...]:
    match = re.search(r"\$CondorVersion: (\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, match.groups())) if match else ()


def own_older_address(condor: Any, setting: str) -> str | None:
    """The address in the file that this setting names, if the file is from an older daemon."""
    try:
        text = Path(condor.param.get(setting, "")).read_text(errors="replace")
    except OSError:
        return None
    return text.partition("\n")[0] if lacks_the_update(text) else None


def endpoint(address: str) -> list[str]:
    """The parts of an address that tell one daemon from another: its host and port, and its name on a shared port."""
    return re.findall(r"^<[^?>]*|sock=[^&>]*", address)


def needs_the_check_off(condor: Any, address: str) -> bool:
    """Whether FS authentication fails with the check, and works without it."""
    # No other call has the level DC_NOP, so none reuses the session that this opens.
    with bindings.with_settings(condor, {"SEC_CLIENT_AUTHENTICATION_METHODS": "FS"}):
        if bindings.ping(condor, address, "DC_NOP"):
            return False
        with bindings.with_settings(condor, WITHOUT_THE_CHECK):
            return bindings.ping(condor, address, "DC_NOP") is not None


def is_own_older_schedd(condor: Any, address: str) -> bool:
    """A schedd has a second address for superusers, and a host may have several schedds."""
    settings = [name for name in condor.param if re.search("SCHEDD_(SUPER_)?ADDRESS_FILE$", name.upper())]
    own = filter(None, (own_older_address(condor, setting) for setting in settings))
    return endpoint(address) in map(endpoint, own) and needs_the_check_off(condor, address)


def own_older_collector(condor: Any) -> str | None:
    """The address of this host's collector, if it needs the check off."""
    address = own_older_address(condor, "COLLECTOR_ADDRESS_FILE")
    return address if address and needs_the_check_off(condor, address) else None
