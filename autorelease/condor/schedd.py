"""A live schedd and its collector: query, edit, release.

A call can block for minutes with the GIL held, and only killing the process ends it: see agent/deadline.py.
"""

import contextlib
import os
import pwd
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, TypeVar

import tenacity

from autorelease.condor import bindings, classads, site
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import all_of, share_of_jobs
from autorelease.condor.queue import PAGE, History, in_pages
from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED, RUNNING
from autorelease.core.probe import Site
from autorelease.errors import CondorError, MayOnlyRead, Refused
from autorelease.units import divide_up, printable

T = TypeVar("T")
Doing = Callable[[str], AbstractContextManager[None]]
MOST_REMOTE_RECORDS = 25_000  # they come all at once, at about 4 KB each
STATUS_NAMES = {IDLE: "Idle", REMOVED: "Removed", COMPLETED: "Completed", HELD: "Held"}


class Schedd:
    """A Queue that also takes writes. Each call is made inside `doing`, which is told what it waits on."""

    def __init__(self, name: str | None, pool: str | None, doing: Doing = lambda _: nullcontext()) -> None:
        self.wanted, self.pool, self.doing = name, pool, doing
        self.condor = bindings.import_bindings(configured=True)
        self.name = printable(name or "")
        self.collector = f"the collector {printable(pool or self.condor.param.get('COLLECTOR_HOST', ''))}".strip()
        self.location: Ad = None
        self.now = int(time.time())
        self.caveats: list[str] = []
        self.left_out: dict[str, str] = {}
        self.saved_from: str | None = None

    @property
    def title(self) -> str:
        return f"Schedd {self.name}"

    def locate(self) -> Ad:
        """Looked up again after any failure: a restarted schedd may have a new address."""
        if self.location is None:
            kind, collector = self.condor.DaemonType.Schedd, self.condor.Collector(self.pool)
            if self.wanted or self.pool:
                schedds = self.call(self.collector, lambda: collector.locateAll(kind))
                self.location = self.choose({classads.string(ad, "Name"): ad for ad in schedds})
            else:
                with self.doing(f"waiting on {self.collector}, to find the local schedd"):  # with no address file
                    self.location = collector.locate(kind)
            self.name = classads.string(self.location, "Name")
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
            reraise=True,
        )
        try:
            with self.doing(f"waiting on {daemon}"):
                return retrying(attempt)
        except self.condor.HTCondorException as error:
            raise CondorError(
                f"Cannot reach {daemon}: {printable(str(error)).rstrip('.')}. "
                "Check that it is running, and that condor_q and condor_status work from here."
            ) from None

    def ask(self, request: Callable[[Any], T], purpose: str = "") -> T:
        def attempt() -> T:
            try:
                schedd = self.condor.Schedd(self.locate())
                with self.doing(f"waiting on the schedd {self.name}{purpose}"):
                    return request(schedd)
            except self.condor.HTCondorException:
                self.location = None
                if os.environ.get("CONDOR_CONFIG") == os.devnull and not self.pool:
                    raise bindings.no_configuration() from None
                raise

        return self.call(f"the schedd {self.name}" if self.name else "the local schedd", attempt)

    def settings(self, read: Callable[[site.Settings], T]) -> T:
        return self.ask(lambda _: read(site.Settings(self.condor.RemoteParam(self.location))))

    def site(self) -> Site:
        return self._site_and_superusers[0]

    @cached_property
    def _site_and_superusers(self) -> tuple[Site, set[str]]:
        def read(settings: site.Settings) -> tuple[Site, set[str]]:
            if maps := site.user_map_settings(settings):
                bindings.configure(self.condor, maps)
            return site.read_site(settings, has_user_maps=maps is not None), site.superusers(settings)

        try:
            return self.settings(read)
        except CondorError as error:
            self.count("false")  # raises in turn if the schedd is down
            return Site(problem=f"The schedd's settings could not be read. {error}"), {"root", "condor"}

    @cached_property
    def user(self) -> str:
        """Who the schedd takes us for. The 24.0 bindings cannot ask, nor can someone who may only read."""
        with contextlib.suppress(AttributeError, KeyError, self.condor.HTCondorException):
            with bindings.authenticating(self.condor), self.doing(f"waiting on the schedd {self.name}"):
                name = str(self.condor.ping(self.locate(), "WRITE")["MyRemoteUserName"])
            if not name.endswith("@unmapped"):
                return name
        with contextlib.suppress(KeyError):
            return pwd.getpwuid(os.geteuid()).pw_name
        return str(os.geteuid())

    def owner(self) -> str | None:
        superusers, name = self._site_and_superusers[1], self.user.partition("@")[0]
        return None if {self.user, name} & superusers else name

    def query(self, constraint: str, names: list[str], limit: int = -1, option: str = "Default") -> list[Ad]:
        opts = self.condor.QueryOpt[option]
        return self.ask(lambda schedd: list(schedd.query(constraint, names, limit=limit, opts=opts)))

    def count(self, constraint: str) -> Counter[int]:
        """A summary counts the scheduler universe, and so DAGMan, apart."""
        summaries = self.query(constraint, [], option="SummaryOnly")

        def jobs(name: str) -> int:
            return sum(classads.integer(ad, f"{name} + (Scheduler{name} ?: 0)") for ad in summaries)

        counts = Counter({status: jobs(name) for status, name in STATUS_NAMES.items()})
        counts[RUNNING] = jobs("Jobs") - counts.total()  # with those that are suspended or sending their output
        return counts

    def tally(self, constraint: str, name: str) -> Counter[str]:
        """GroupBy answers with an ad for each value, and its constraint sees only the attributes that it groups by."""
        jobs = Counter[str]()
        if self.count(constraint).total():  # which costs the schedd far less
            for ad in self.query(constraint, [name, "JobStatus", "Owner"], option="GroupBy"):
                jobs[classads.source(ad, name)] += classads.integer(ad, "JobCount")
        return jobs

    def clusters(self, constraint: str, names: list[str]) -> list[Ad]:
        return self.query(all_of("ProcId is undefined", constraint), names, option="IncludeClusterAd")

    def pages(self, constraint: str, names: list[str], total: int) -> Iterator[list[Ad]]:
        """In a new order each time, so that passes which are cut short do not all miss the same jobs."""
        parts = divide_up(total, PAGE)
        for part in random.sample(range(parts), parts):
            yield self.query(all_of(constraint, share_of_jobs(part, parts)), names)

    def history(self, constraint: str, names: list[str], limit: int, until: str | None = None) -> list[Ad]:
        since = classads.expression(until) if until else None

        def attempt(schedd: Any) -> list[Ad]:
            try:
                return list(schedd.history(constraint, names, match=limit, since=since))
            except self.condor.HTCondorException as error:
                schedd.query("false", ["ProcId"], limit=1)  # raises in turn if the schedd is down
                reason = printable(str(error)).rstrip(".")
                raise CondorError(f"The schedd {self.name} would not give its history: {reason}.") from None

        return self.ask(attempt, " for its history")

    def history_since(self, since: int, constraint: str, names: list[str]) -> History:
        from autorelease.condor import historyfiles  # which a pass does without

        newest = self.history("true", ["GlobalJobId"], 1)
        if not newest:
            return History(iter(()), None)
        path = self.settings(lambda settings: settings.text("HISTORY"))
        if files := historyfiles.files_of(path, classads.source(newest[0], "GlobalJobId")):
            return History(
                in_pages(historyfiles.ads_since(files, names, since, self.left_out)), historyfiles.begins(files)
            )
        ads = self.history(all_of(f"EnteredCurrentStatus >= {since}", constraint), names, MOST_REMOTE_RECORDS)
        if len(ads) < MOST_REMOTE_RECORDS and self.history(f"EnteredCurrentStatus < {since}", ["ClusterId"], 1):
            return History(iter([ads]), since)
        oldest = classads.source(ads[-1], "EnteredCurrentStatus") if ads else ""
        limit = (
            f"It was read through the schedd, which may stop short: at {MOST_REMOTE_RECORDS:,} records, and before "
            "HTCondor 24.1 after searching 50,000. For all of it, run this on the access point."
        )
        return History(iter([ads]), int(oldest) if oldest.isdigit() else None, limit)

    def slots(self, constraint: str, names: list[str]) -> list[Ad]:
        collector, kind = self.condor.Collector(self.pool), self.condor.AdType.Startd
        return self.call(self.collector, lambda: list(collector.query(kind, constraint, names)))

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
            return self.ask(request, " to write")
        except Refused:
            raise
        except CondorError:
            self.count("false")  # raises in turn if the schedd is down
            raise MayOnlyRead(
                f"The schedd {self.name} answers queries but refused to let {printable(self.user)} write. Check "
                "its ALLOW_WRITE, and that this process shares its /tmp, which FS authentication uses."
            ) from None
