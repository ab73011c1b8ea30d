"""A live schedd and its collector: all that is read from them."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from autorelease.condor import access, classads
from autorelease.condor.access import Access, Superusers, owner_of
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import all_of, belonging_to, quoted, share_of_jobs
from autorelease.condor.files import history_files
from autorelease.condor.files.ad_files import about_the_damaged
from autorelease.condor.live import bindings
from autorelease.condor.live.connection import Connection, Doing
from autorelease.condor.live.settings import Settings, read_site, read_superusers, user_map_settings
from autorelease.condor.queue import PAGE, History, in_pages
from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED, RUNNING
from autorelease.core.probe import Site
from autorelease.errors import CondorError
from autorelease.units import divide_up, printable

T = TypeVar("T")
MOST_REMOTE_RECORDS = 25_000  # they come all at once, at about 4 KB each
NATIVE_RETRIES_SINCE = (25, 2, 1)
OTHER_POOL_SECONDS = 4
STATUS_NAMES = {IDLE: "Idle", REMOVED: "Removed", COMPLETED: "Completed", HELD: "Held"}


class Schedd:
    """The Queue of a running schedd."""

    def __init__(self, name: str | None, pool: str | None, doing: Doing = lambda _: nullcontext()) -> None:
        self.connection = Connection(name, pool, doing)
        self.condor, self.ask = self.connection.condor, self.connection.ask_schedd
        self.now = int(time.time())
        self.caveats: list[str] = []
        self.left_out: dict[str, str] = {}
        self.damaged: list[str] = []
        self.saved_from: str | None = None

    @property
    def name(self) -> str:
        return self.connection.name

    @property
    def title(self) -> str:
        return f"Schedd {self.name}"

    @property
    def gaps(self) -> list[str]:
        return about_the_damaged(self.damaged)

    def settings(self, read: Callable[[Settings], T]) -> T:
        return self.ask(lambda _: read(Settings(self.condor.RemoteParam(self.connection.location))))

    def site(self) -> Site:
        return self._site_and_superusers[0]

    @cached_property
    def _site_and_superusers(self) -> tuple[Site, Superusers]:
        def own_ad() -> Ad:
            return self.condor.Collector(self.connection.location).query(self.condor.AdType.Schedd)[0]

        def read(settings: Settings) -> tuple[Site, Superusers, dict[str, str] | None]:
            maps = user_map_settings(settings)
            return read_site(settings, own_ad, maps is not None), read_superusers(settings), maps

        try:
            found, superusers, maps = self.settings(read)
        except CondorError as error:
            self.count("false")  # raises in turn if the schedd is down
            return Site(problem=f"The schedd's settings could not be read. {error}"), Superusers()
        if maps:
            bindings.configure(self.condor, maps)
        return replace(found, retries_natively=self.connection.version >= NATIVE_RETRIES_SINCE), superusers

    @cached_property
    def access(self) -> Access:
        user = self.connection.ping("WRITE")
        if user is None:
            self.count("false")  # raises in turn if the schedd is down, and waits for one that is starting
            user = self.connection.ping("WRITE")
        if user is not None:
            return Access(user, self.is_superuser(user), self.obstacle_for(user))
        if reader := self.connection.ping("READ"):
            return Access(reader, self.is_superuser(reader), access.may_only_read(self.name, printable(reader)))
        return Access(obstacle=self.connection.why_not_authenticated())

    def is_superuser(self, user: str) -> bool:
        superusers = self._site_and_superusers[1]
        return owner_of(user) in superusers.inherent or superusers.lists(user)

    def may_surely_write(self) -> bool:
        """False for a listed superuser whose record the bindings are too old to ask for."""
        user = self.access.user or ""
        return not (self.access.is_superuser and self.needs_a_record(user)) or bool(self.has_record(user))

    def needs_a_record(self, user: str) -> bool:
        return owner_of(user) not in self._site_and_superusers[1].inherent

    def obstacle_for(self, user: str) -> str:
        """Why a user who has WRITE access can still not change the jobs that they mean to; empty if they can."""
        superusers, owner = self._site_and_superusers[1], owner_of(user)
        if not self.needs_a_record(user):
            return ""
        if superusers.lists(user):
            return access.has_no_record(self.name, printable(user)) if self.has_record(user) is False else ""
        if self.query(belonging_to(user), ["ProcId"], 1):
            return ""
        namesakes = [classads.string(ad, "User") for ad in self.query(f"Owner =?= {quoted(owner)}", ["User"], 1)]
        if owner in superusers.listed:
            namesakes.append(f"{owner}@{superusers.domain}")
        others = [namesake for namesake in namesakes if namesake != user]  # a job may have come in between
        return access.has_another_domain(self.name, printable(user), others[0]) if others else ""

    def has_record(self, user: str) -> bool | None:
        """Whether the schedd has a record of this user. None if the bindings are too old to ask."""
        if hasattr(self.condor.Schedd, "queryUserAds"):
            return bool(self.ask(lambda schedd: schedd.queryUserAds(belonging_to(user), ["User"])))
        return True if self.query(belonging_to(user), ["ProcId"], 1) else None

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
        newest = self.history("true", ["GlobalJobId"], 1)
        if not newest:
            return History(iter(()), None)
        path = self.settings(lambda settings: settings.text("HISTORY"))
        if files := history_files.files_of(path, classads.source(newest[0], "GlobalJobId")):
            return History(
                in_pages(history_files.ads_since(files, names, since, self.damaged)), history_files.begins(files)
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
        kind = self.condor.AdType.Startd
        return self.connection.ask_collector(lambda collector: list(collector.query(kind, constraint, names)))

    def slots_of_other_pools(self, constraint: str, names: list[str]) -> list[Ad]:
        ads: list[Ad] = []
        for pool in self.site().flocks_to:
            caveat = f"The collector {printable(pool)}, to which jobs may flock, did not answer."
            if caveat in self.caveats:
                continue
            try:
                waiting = self.connection.doing(f"waiting on the collector {printable(pool)}")
                with waiting, bindings.with_settings(self.condor, {"QUERY_TIMEOUT": str(OTHER_POOL_SECONDS)}):
                    ads += self.condor.Collector(pool).query(self.condor.AdType.Startd, constraint, names)
            except self.condor.HTCondorException:
                self.caveats.append(caveat)
        return ads
