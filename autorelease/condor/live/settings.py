"""The schedd's own settings, as far as they bear on a raise."""

import contextlib
import grp
import os
import pwd
import re
from collections.abc import Callable
from typing import Any

from autorelease.condor import classads, expressions
from autorelease.condor.access import Superusers
from autorelease.condor.classads import Ad
from autorelease.core.probe import Site

# Stands in for an expression that does not parse here, and so may be anything to a newer schedd.
UNPARSABLE = "unparsable()"


class Settings:
    """A schedd's configuration, read from the running daemon. Each look-up is a call to it."""

    def __init__(self, remote: Any) -> None:
        self.remote, self.keys = remote, {key.upper(): key for key in remote}
        self.local_name = remote.get("LOCALNAME") or "SCHEDD"

    def text(self, name: str) -> str:
        """A schedd that was started with -local-name X reads X.KNOB, then SCHEDD.KNOB, then KNOB."""
        spellings = (f"{prefix}{name}".upper() for prefix in (f"{self.local_name}.", "SCHEDD.", ""))
        key = next((self.keys[spelling] for spelling in spellings if spelling in self.keys), None)
        text = self.remote[key].strip() if key else ""
        return "" if text == "Not defined" else text

    def words(self, name: str) -> list[str]:
        return re.findall(r"[^\s,]+", self.text(name))

    def is_true(self, name: str) -> bool:
        return self.text(name).lower() in ("true", "t", "yes", "1")

    def expression(self, name: str) -> str:
        """Empty if it is unset, or plainly false."""
        text = classads.on_one_line(self.text(name))
        try:
            return "" if text.lower() in ("", "false") else classads.from_old(text)
        except ValueError:
            return UNPARSABLE

    def expressions(self, name: str) -> tuple[str, ...]:
        names = [name, *(f"{name}_{tag}" for tag in self.words(f"{name}_NAMES"))]
        return tuple(filter(None, map(self.expression, names)))


def read_site(settings: Settings, schedd_ad: Callable[[], Ad], has_user_maps: bool) -> Site:
    limit = classads.integer(None, settings.expression("SYSTEM_MAX_RELEASES") or "-1", -1)
    return Site(
        system_max_releases=limit if limit >= 0 else None,
        release=settings.expressions("SYSTEM_PERIODIC_RELEASE"),
        hold=settings.expressions("SYSTEM_PERIODIC_HOLD"),
        remove=settings.expressions("SYSTEM_PERIODIC_REMOVE"),
        submit_requirements=submit_requirements(settings, schedd_ad),
        has_user_maps=has_user_maps,
        mail_domain=settings.text("EMAIL_DOMAIN") or settings.text("UID_DOMAIN"),
        flocks_to=tuple(settings.words("FLOCK_COLLECTOR_HOSTS")),
    )


def submit_requirements(settings: Settings, schedd_ad: Callable[[], Ad]) -> tuple[tuple[str, str], ...]:
    """The name of each, and its expression as one of the job's.

    Unlike other settings, they are in the new syntax. The schedd evaluates them in its own ad, with the job as the
    target, and ignores one that does not parse.
    """
    texts = {}
    for name in settings.words("SUBMIT_REQUIREMENT_NAMES"):
        text = settings.text(f"SUBMIT_REQUIREMENT_{name}")
        if text and not settings.is_true(f"SUBMIT_REQUIREMENT_{name}_IS_WARNING"):
            texts[name] = classads.from_new(text) or UNPARSABLE
    if not texts:
        return ()
    ad = schedd_ad()
    return tuple((name, expressions.seen_from_the_job(ad, text)) for name, text in texts.items())


def user_map_settings(settings: Settings) -> dict[str, str] | None:
    """What this process must set for userMap() to answer as in the schedd. None if a map's file is out of reach."""
    names, wanted = settings.words(f"{settings.local_name}_CLASSAD_USER_MAP_NAMES"), {}
    for name in names:
        path = settings.text(f"CLASSAD_USER_MAPFILE_{name}")
        if path and not os.access(path, os.R_OK):
            return None
        wanted[f"CLASSAD_USER_MAPFILE_{name}"] = path
        wanted[f"CLASSAD_USER_MAPDATA_{name}"] = settings.text(f"CLASSAD_USER_MAPDATA_{name}")
    if names:
        wanted["TOOL_CLASSAD_USER_MAP_NAMES"] = " ".join([*settings.words("TOOL_CLASSAD_USER_MAP_NAMES"), *names])
    return wanted


def read_superusers(settings: Settings) -> Superusers:
    """Root and the daemons' own account are superusers whatever QUEUE_SUPER_USERS says."""
    inherent = {"root", "condor", settings.text("USERNAME")}
    if settings.text("USERNAME") == "root":
        with contextlib.suppress(KeyError, ValueError):
            inherent.add(pwd.getpwuid(int(settings.text("CONDOR_IDS").partition(".")[0])).pw_name)
    listed = settings.words("QUEUE_SUPER_USERS")
    for group in [word[1:] for word in listed if word.startswith("%")]:
        with contextlib.suppress(KeyError):
            listed += grp.getgrnam(group).gr_mem
    return Superusers(frozenset(inherent), tuple(listed), settings.text("UID_DOMAIN"))
