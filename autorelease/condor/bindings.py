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
    """The import reads HTCondor's configuration, unless told not to, and adds ClassAd functions like userMap.

    So it comes before any parsing: a function that is unknown when an expression is parsed stays so.
    """
    if not configured:
        os.environ["CONDOR_CONFIG"] = NO_FILES
    os.environ.setdefault("_CONDOR_QUERY_TIMEOUT", str(COLLECTOR_PATIENCE_SECONDS))
    with warnings.catch_warnings(action="ignore"):  # 24.0 warns when it finds none; we say so if it matters
        import htcondor2
    return htcondor2


def unreadable_config() -> str | None:
    """The value of CONDOR_CONFIG, if it names a file that cannot be read. HTCondor would exit on the spot."""
    path = os.environ.get("CONDOR_CONFIG", NO_FILES)
    is_a_command = path.rstrip().endswith("|")
    return None if path == NO_FILES or is_a_command or os.access(path, os.R_OK) else path


def no_configuration() -> CondorError:
    return CondorError(
        "No HTCondor configuration was found. Run this on an access point, set CONDOR_CONFIG, or give "
        "--pool and --name. To try a policy without a pool, use dry-run --ads FILE."
    )


def configure(condor: Any, settings: Mapping[str, str]) -> None:
    """Through the environment, which is all that outlasts the reload that makes HTCondor act on them."""
    os.environ.update({f"_CONDOR_{name}": value for name, value in settings.items()})
    condor.reload_config()


@contextlib.contextmanager
def authenticating(condor: Any) -> Iterator[None]:
    """Where authentication is optional, a client that does not offer it is told that it is nobody."""
    name = "SEC_CLIENT_AUTHENTICATION"
    before = str(condor.param.get(name) or condor.param.get("SEC_DEFAULT_AUTHENTICATION") or "OPTIONAL")
    if before.upper() == "OPTIONAL":
        condor.param[name] = "PREFERRED"
    try:
        yield
    finally:
        if before.upper() == "OPTIONAL":
            condor.param[name] = before
