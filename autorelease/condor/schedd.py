"""The only user of htcondor2 and tenacity: query, edit, release.

A call can block for minutes with the GIL held, and only killing the process ends it: see worker.py.
"""

import contextlib
import os
import pwd
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import structlog
import tenacity

from autorelease.condor import classads as ads
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import all_of
from autorelease.core.job import Site
from autorelease.errors import CondorError, Refused
from autorelease.units import plain

T = TypeVar("T")
PAGE = 7000  # ads in memory at once, at about 5 KB each
HISTORY_PAGE = 15000  # smaller ads, and each page scans the whole history
CONFIG = os.environ.get("CONDOR_CONFIG", "ONLY_ENV")
UNREADABLE = CONFIG != "ONLY_ENV" and not CONFIG.rstrip().endswith("|") and not os.access(CONFIG, os.R_OK)
log = structlog.get_logger()


class Schedd:
    """A live schedd and its collector. `waiting_on` is told which daemon each call is about to wait for."""

    def __init__(self, name: str | None, pool: str | None, waiting_on: Callable[[str], None]) -> None:
        if UNREADABLE:
            raise CondorError(f"No HTCondor configuration: CONDOR_CONFIG is {CONFIG!r}, which cannot be read.")
        self.wanted, self.pool, self.waiting_on = name, pool, waiting_on
        self.condor = import_bindings()
        self.name = plain(name or "")
        self.collector = f"the collector {plain(pool or self.condor.param.get('COLLECTOR_HOST', ''))}".strip()
        self.location: Ad = None
        self.title = ""

    def locate(self) -> Ad:
        """Looked up again after any failure: a restarted schedd may have a new address."""
        if self.location is None:
            kind, collector = self.condor.DaemonType.Schedd, self.condor.Collector(self.pool)
            if self.wanted or self.pool:
                found = self.call(self.collector, lambda: collector.locateAll(kind))
                self.location = self.choose({ads.string(ad, "Name"): ad for ad in found})
            else:
                self.waiting_on(f"{self.collector}, to find the local schedd")  # if it left no address file
                self.location = collector.locate(kind)
            self.name = ads.string(self.location, "Name")
            self.title = f"Schedd {self.name}"
        return self.location

    def choose(self, schedds: dict[str, Ad]) -> Ad:
        wanted = (self.wanted or "").lower()
        names = [name for name in schedds if name.lower() == wanted]
        names = names or [name for name in schedds if not wanted or name.lower().startswith(f"{wanted}.")]
        if len(names) != 1:
            problem = f"no schedd called {self.name}" if wanted and not names else f"{len(names)} schedds"
            known = f" Give --name one of: {', '.join(sorted(names or schedds)[:20])}." if schedds else ""
            raise CondorError(f"There is no one schedd to use: {self.collector} knows {problem}.{known}")
        return schedds[names[0]]

    def call(self, daemon: str, attempt: Callable[[], T]) -> T:
        """Retry failed connections. A failure may follow the commit, so only guarded writes are safe here."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(self.condor.HTCondorException),
            wait=tenacity.wait_random_exponential(multiplier=0.5, max=2),
            stop=tenacity.stop_after_attempt(4) | tenacity.stop_after_delay(15),
            before=lambda _: self.waiting_on(daemon),
            before_sleep=lambda state: log.debug("retrying", daemon=daemon, attempt=state.attempt_number),
            reraise=True,
        )
        try:
            return retrying(attempt)
        except self.condor.HTCondorException as error:
            raise CondorError(
                f"Cannot reach {daemon}: {plain(str(error)).rstrip('.')}. "
                "Check that it is running, and that condor_q and condor_status work from here."
            ) from None

    def ask(self, request: Callable[[Any], T]) -> T:
        def attempt() -> T:
            try:
                schedd = self.condor.Schedd(self.locate())
                self.waiting_on(f"the schedd {self.name}")
                return request(schedd)
            except self.condor.HTCondorException:
                self.location = None
                if os.environ.get("CONDOR_CONFIG") == os.devnull and not self.pool:
                    raise no_configuration() from None
                raise

        return self.call(f"the schedd {self.name}" if self.name else "the local schedd", attempt)

    def site(self) -> Site:
        return self.ask(lambda _: read_site(self.condor.RemoteParam(self.location)))

    def user(self) -> str:
        """Who the schedd takes us for. The 24.0 bindings cannot ask, nor can someone who may only read."""
        with contextlib.suppress(AttributeError, KeyError, self.condor.HTCondorException):
            return str(self.condor.ping(self.locate(), "WRITE")["MyRemoteUserName"])
        with contextlib.suppress(KeyError):
            return pwd.getpwuid(os.geteuid()).pw_name
        return str(os.geteuid())

    def query(self, constraint: str, names: list[str], limit: int = -1, option: str = "Default") -> list[Ad]:
        opts = self.condor.QueryOpt[option]
        return self.ask(lambda schedd: schedd.query(constraint, names, limit=limit, opts=opts))  # type: ignore[no-any-return]

    def count(self, constraint: str) -> int:
        return sum(ads.integer(ad, "Jobs") for ad in self.query(constraint, [], option="SummaryOnly"))

    def pages(self, constraint: str, names: list[str], total: int) -> Iterator[list[Ad]]:
        for part in split(constraint, -(-total // PAGE)):
            yield self.query(part, names)

    def history(self, constraint: str, names: list[str], limit: int, until: str | None = None) -> list[Ad]:
        """Newest first, stopping at `limit` matches or at the first record for which `until` is true."""
        since = ads.expression(until) if until else None
        return self.ask(lambda schedd: schedd.history(constraint, names, match=limit, since=since))  # type: ignore[no-any-return]

    def history_pages(self, constraint: str, names: list[str], depth: int = 0) -> Iterator[list[Ad]]:
        """Nothing tells how many records there are, so a page that fills up is read again in eight parts."""
        page = self.history(constraint, names, HISTORY_PAGE)
        if len(page) < HISTORY_PAGE or depth == 4:
            yield page
            return
        del page
        for part in split(constraint, 8, 8**depth):
            yield from self.history_pages(part, names, depth + 1)

    def slots(self, names: list[str]) -> list[Ad]:
        collector, kind = self.condor.Collector(self.pool), self.condor.AdType.Startd
        return self.call(self.collector, lambda: collector.query(kind, "DynamicSlot =!= true", names))  # type: ignore[no-any-return]

    def edit(self, guard: str, name: str, value: str) -> int:
        """Set an attribute on the jobs that meet the guard, in one atomic step, and return how many."""

        def attempt(schedd: Any) -> int:
            try:
                return int(schedd.edit(guard, name, value))
            except self.condor.HTCondorException as error:
                if "connect" in str(error).lower():
                    raise
                # The bindings say the same for "nothing matched" as for "not allowed".
                if schedd.query(guard, ["ProcId"], limit=1):
                    raise Refused(f"the schedd refused to set {name}") from None
                return 0

        return self.write(attempt)

    def release(self, guard: str, reason: str) -> int:
        """Release the jobs that meet the guard, and return how many. A refusal shows only in that count."""
        # A reason that is not in a tuple is dropped.
        result = self.write(lambda schedd: schedd.act(self.condor.JobAction.Release, guard, (reason, None)))
        return 0 if result is None else int(result["TotalSuccess"])

    def write(self, request: Callable[[Any], T]) -> T:
        """To a user who may only read, a schedd seems to be down."""
        try:
            return self.ask(request)
        except Refused:
            raise
        except CondorError:
            self.count("false")  # raises in turn if the schedd is down
            raise CondorError(
                f"The schedd {self.name} answers queries but refused to let {plain(self.user())} write. Check "
                "its ALLOW_WRITE, and that this process shares its /tmp, which FS authentication uses."
            ) from None


def split(constraint: str, parts: int, stride: int = 1) -> Iterator[str]:
    """Constraints that share out the jobs evenly, whether they are one cluster or a cluster each."""
    for part in range(parts):
        share = f"(ClusterId * 7919 + ProcId) % 100003 / {stride} % {parts} == {part}"
        yield all_of(share if parts > 1 else "", constraint)


def import_bindings(*, configured: bool = True) -> Any:
    """The import reads HTCondor's configuration, unless told not to, and adds ClassAd functions like userMap.

    So it comes before any parsing: a function that is unknown when an expression is parsed stays so.
    """
    if UNREADABLE or not configured:
        os.environ["CONDOR_CONFIG"] = "ONLY_ENV"
    with warnings.catch_warnings(action="ignore"):  # 24.0 warns when it finds none; we say so if it matters
        import htcondor2
    return htcondor2


def no_configuration() -> CondorError:
    return CondorError(
        "No HTCondor configuration was found. Run this on an access point, set CONDOR_CONFIG, or give "
        "--pool and --name. To try a policy without a pool, use dry-run --ads FILE."
    )


def read_site(remote: Any) -> Site:
    keys = {key.upper(): key for key in remote}

    def setting(name: str) -> str:
        key = keys.get(f"SCHEDD.{name}".upper()) or keys.get(name.upper())
        text = " ".join(remote[key].splitlines()).strip() if key else ""
        return "" if text == "Not defined" else text

    def words(name: str) -> list[str]:
        return re.findall(r"[^\s,]+", setting(name))

    def expressions(name: str) -> tuple[str, ...]:
        found = (setting(one) for one in [name, *(f"{name}_{tag}" for tag in words(f"{name}_NAMES"))])
        return tuple(text for text in found if text and text.lower() != "false")

    limit = ads.integer(None, setting("SYSTEM_MAX_RELEASES"), -1)
    return Site(
        superusers=tuple(words("QUEUE_SUPER_USERS")),
        max_releases=limit if limit >= 0 else None,
        release=expressions("SYSTEM_PERIODIC_RELEASE"),
        hold=expressions("SYSTEM_PERIODIC_HOLD"),
        remove=expressions("SYSTEM_PERIODIC_REMOVE"),
    )
