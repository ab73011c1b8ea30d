"""Finds a schedd and its collector, and makes calls to them that are retried and explained when they fail.

A call can block for minutes with the GIL held, and only killing the process ends it: see deadline.py.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import tenacity

from autorelease.condor import classads
from autorelease.condor.classads import Ad
from autorelease.condor.live import bindings, older_daemons
from autorelease.errors import CondorError
from autorelease.units import printable

T = TypeVar("T")
Doing = Callable[[str], AbstractContextManager[None]]


class Connection:
    """Each call is made inside `doing`, which is told what it waits on."""

    def __init__(self, name: str | None, pool: str | None, doing: Doing) -> None:
        self.wanted, self.pool, self.doing = name, pool, doing
        self.condor = bindings.import_bindings(configured=True)
        self.name = printable(name or "")
        self.collector = f"the collector {printable(pool or self.condor.param.get('COLLECTOR_HOST', ''))}".strip()
        self.location: Ad = None  # looked up again after any failure: a restarted schedd may have a new address
        self.is_own_older_schedd = False

    @property
    def address(self) -> str:
        return classads.raw_string(self.location, "MyAddress")

    @property
    def version(self) -> tuple[int, ...]:
        return older_daemons.version_in(classads.raw_string(self.location, "CondorVersion"))

    @property
    def lacks_the_update(self) -> bool:
        return older_daemons.lacks_the_update(classads.raw_string(self.location, "CondorVersion"))

    def locate(self) -> None:
        kind = self.condor.DaemonType.Schedd
        if self.wanted or self.pool:
            schedds = self.ask_collector(lambda collector: collector.locateAll(kind))
            self.location = self.choose({classads.string(ad, "Name"): ad for ad in schedds})
        else:
            with self.doing(f"waiting on {self.collector}, to find the local schedd"):  # with no address file
                self.location = self.condor.Collector().locate(kind)
        self.name = classads.string(self.location, "Name")
        with self.doing(f"waiting on the schedd {self.name}"):
            is_older = self.lacks_the_update
            self.is_own_older_schedd = is_older and older_daemons.is_own_older_schedd(self.condor, self.address)

    def all_schedds(self) -> list[str]:
        """The names of those in the pool."""
        schedds = self.ask_collector(lambda collector: collector.locateAll(self.condor.DaemonType.Schedd))
        return sorted({classads.string(ad, "Name") for ad in schedds})

    def choose(self, schedds: dict[str, Ad]) -> Ad:
        """The schedd that has the wanted name, with or without its domain; or else the pool's only one."""
        wanted = (self.wanted or "").lower()
        names = list(schedds)
        if wanted:
            names = [name for name in schedds if name.lower() == wanted]
            names = names or [name for name in schedds if name.lower().startswith(f"{wanted}.")]
        if len(names) == 1:
            return schedds[names[0]]
        raise self.no_one_schedd(names, list(schedds))

    def no_one_schedd(self, matching: list[str], known: list[str]) -> CondorError:
        problem = f"no schedd called {self.name}" if self.wanted and not matching else f"{len(matching)} schedds"
        choices = f" Give --name one of: {', '.join(sorted(matching or known)[:20])}." if known else ""
        return CondorError(f"There is no one schedd to use: {self.collector} knows {problem}.{choices}")

    def ask_schedd(self, request: Callable[[Any], T], purpose: str = "") -> T:
        def attempt() -> T:
            try:
                if self.location is None:
                    self.locate()
                settings = older_daemons.WITHOUT_THE_CHECK if self.is_own_older_schedd else {}
                activity = f"waiting on the schedd {self.name}{purpose}"
                with self.doing(activity), bindings.with_settings(self.condor, settings):
                    return request(self.condor.Schedd(self.location))
            except self.condor.HTCondorException as error:
                if "AUTHENTICATE:" in str(error):
                    raise CondorError(self.why_not_authenticated()) from None
                self.location = None
                if os.environ.get("CONDOR_CONFIG") == os.devnull and not self.pool:
                    raise bindings.no_configuration() from None
                raise

        return self.retried(f"the schedd {self.name}" if self.name else "the local schedd", attempt)

    def ask_collector(self, request: Callable[[Any], T]) -> T:
        def attempt() -> T:
            try:
                return request(self.condor.Collector(self.pool))
            except self.condor.HTCondorException:
                if self.pool or not (address := older_daemons.own_older_collector(self.condor)):
                    raise
            with bindings.with_settings(self.condor, older_daemons.WITHOUT_THE_CHECK):
                return request(self.condor.Collector(address))

        return self.retried(self.collector, attempt)

    def retried(self, daemon: str, attempt: Callable[[], T]) -> T:
        """Retry failed connections. A failure may follow the commit, so only guarded writes are safe here."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(self.condor.HTCondorException),
            wait=tenacity.wait_random_exponential(multiplier=0.5, max=2),
            stop=tenacity.stop_after_attempt(4) | tenacity.stop_after_delay(15),
            reraise=True,
        )
        try:
            with self.doing(f"waiting on {daemon}"):
                return retrying(attempt)
        except self.condor.HTCondorException as error:
            raise CondorError(
                f"Cannot reach {daemon}: {printable(str(error)).rstrip('.')}. Check that it is running, that any "
                "token for it is valid, and that condor_q and condor_status work from here."
            ) from None

    def ping(self, level: str) -> str | None:
        """Who the schedd takes us for, if it grants us this level of access."""
        return self.ask_schedd(lambda _: bindings.ping(self.condor, self.address, level))

    def why_not_authenticated(self) -> str:
        text = (
            f"The schedd {self.name} accepts no credential of this process, so it cannot tell who you are. If you "
            "use a token, it is missing or has expired: see condor_token_list, and get a new one. Without a token, "
            "run this on the schedd's own host, with the same /tmp."
        )
        if self.lacks_the_update and not self.is_own_older_schedd:
            text += (
                " That schedd may also lack HTCondor's security update of July 2026. Until it has that, you can log "
                "in without a token only where HTCondor's configuration names its address file."
            )
        return text
