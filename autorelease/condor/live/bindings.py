"""Loads htcondor2, and sets what this process needs of HTCondor's configuration."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from autorelease.errors import CondorError

NO_FILES = "ONLY_ENV"
COLLECTOR_PATIENCE_SECONDS = 10  # HTCondor's own 60 s would spend a whole pass on the first of two collectors


def import_bindings(*, configured: bool) -> Any:
    """Import htcondor2, which reads HTCondor's configuration unless told not to.

    The import also adds ClassAd functions like userMap. So it comes before any parsing: a function that is unknown
    when an expression is parsed stays so.
    """
    if not configured:
        os.environ["CONDOR_CONFIG"] = NO_FILES
    os.environ.setdefault("_CONDOR_QUERY_TIMEOUT", str(COLLECTOR_PATIENCE_SECONDS))
    with warnings.catch_warnings(action="ignore"):  # 24.0 warns when it finds none; we say so if it matters
        import htcondor2

        if configured and not hasattr(htcondor2, "ping"):  # the 24.0 bindings have it only in their older module
            import htcondor

            htcondor2.ping = htcondor.SecMan().ping
    return htcondor2


def unreadable_config() -> str | None:
    """The value of CONDOR_CONFIG, if it names a file that cannot be read. HTCondor would exit on the spot."""
    path = os.environ.get("CONDOR_CONFIG", NO_FILES)
    is_a_command = path.rstrip().endswith("|")
    if path == NO_FILES or is_a_command or os.access(path, os.R_OK):
        return None
    return path


def no_configuration() -> CondorError:
    return CondorError(
        "No HTCondor configuration was found. Run this on an access point, set CONDOR_CONFIG, or give "
        "--pool and --name. To try a policy without a pool, use dry-run --ads FILE."
    )


def configure(condor: Any, settings: Mapping[str, str]) -> None:
    """Change settings for good. They go through the environment, which is all that outlasts a reload."""
    os.environ.update({f"_CONDOR_{name}": value for name, value in settings.items()})
    condor.reload_config()


@contextlib.contextmanager
def with_settings(condor: Any, settings: Mapping[str, str]) -> Iterator[None]:
    """Change settings for the calls inside. To HTCondor, an empty value is the same as none."""
    before = {name: str(condor.param.get(name, "")) for name in settings}
    condor.param.update(settings)
    try:
        yield
    finally:
        condor.param.update(before)


def ping(condor: Any, address: str, level: str) -> str | None:
    """Who a daemon takes us for, if it grants us this level of access. None if it does not, or does not answer."""
    try:
        # Where authentication is optional, a client that does not insist on it is told that it is nobody.
        with with_settings(condor, {"SEC_CLIENT_AUTHENTICATION": "REQUIRED"}):
            user = str(condor.ping(address, level)["MyRemoteUserName"])
    except Exception:  # each release of the bindings has its own kind
        return None
    return None if user.endswith("@unmapped") else user
