"""A queue, a history or event logs, from files. It answers the same queries as a schedd, and takes no writes."""

import contextlib
import itertools
import marshal
import os
import tempfile
import time
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from autorelease.condor import classads, jobs
from autorelease.condor.access import Access
from autorelease.condor.attributes import EVERYTHING, HOLD, IDENTITY
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import IS_IDLE, all_of
from autorelease.condor.files.ad_files import (
    AdFile,
    Attributes,
    Damaged,
    about_the_damaged,
    from_lines,
    literal,
    projected,
    words_in,
)
from autorelease.condor.files.event_logs import EventLogs, first_event_time
from autorelease.condor.files.paths import STDIN, files_in, name_of, open_text
from autorelease.condor.queue import PAGE, History, in_pages
from autorelease.condor.sandbox import Skip, evaluate_each
from autorelease.core.holds import OUT_OF_RESOURCES
from autorelease.core.job import COMPLETED, HELD, LIMIT, REMOVED
from autorelease.core.policy import Policy
from autorelease.core.probe import Site
from autorelease.errors import BadInput, Bug
from autorelease.units import plural, printable

Spooled = tuple[bool, Attributes]  # whether its values are JSON's, and the ad
ADVICE = "Save the queue with condor_q -allusers -long > FILE, or the history with condor_history -long > FILE."
LOG_ADVICE = "--userlog takes the file that a submit file names as its log, in the usual text form."
UNCHECKED = "A saved queue: neither the slots nor the site's settings were checked."
ONLY_A_LOG = "An event log has neither the job's own settings nor the site's, so a pass may decide otherwise."
REBUILT = "These ads were made from an event log, and show only each job's last kill. Give the log itself to --userlog."


class Files(NamedTuple):
    paths: Sequence[str]
    are_event_logs: bool = False


class Kept(NamedTuple):
    """Of two saves of one job, the greater is kept."""

    since: int
    has_left: bool
    saved_at: int
    usage_kb: int  # a DAG's own log has no samples
    offset: int  # in the spool
    status: int


class SavedQueue:
    """The files are read once. What may be needed of each ad goes to a temporary file, so memory stays nearly flat."""

    def __init__(self, files: Files, policy: Policy, texts: Iterable[str], max_mb: int) -> None:
        """`texts` are the expressions, beyond our own and the policy's, that will be evaluated."""
        paths = files_in(files.paths, "*.log*" if files.are_event_logs else "history*")
        self.name = name_of(files.paths[0]) + (f" and {len(files.paths) - 1:,} more" if files.paths[1:] else "")
        self.names = list(set(words_in(" ".join([*EVERYTHING, *texts, *(rule.match for rule in policy.rules)]))))
        self.spool, self.max_mb = tempfile.TemporaryFile(), max_mb  # noqa: SIM115
        self.kept: dict[int, Kept] = {}  # by a hash of the job's identity
        self.schedds, self.unjudged, self.was_rebuilt = set[str](), 0, False
        self.saved_at = self.newest = 0
        self.oldest: int | None = None  # of the finished jobs
        self.left_out: dict[str, str] = {}
        self.damaged: list[str] = []
        self.access = Access(is_superuser=True)
        self.logs = EventLogs(policy.named_holds) if files.are_event_logs else None
        for path in sorted(paths, key=first_event_time) if self.logs else paths:
            with self.explaining_errors(name_of(path)):
                self.read(path)
        with self.explaining_errors(self.name):
            self.finish(may_be_empty=paths == [STDIN])

    @contextlib.contextmanager
    def explaining_errors(self, name: str) -> Iterator[None]:
        what, advice = ("job events", LOG_ADVICE) if self.logs else ("job ads", ADVICE)
        try:
            yield
        except (OSError, EOFError, zlib.error) as error:
            raise BadInput(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from None
        except (ValueError, OverflowError, RecursionError) as error:
            raise BadInput(f"Cannot read {what} from {name}: {printable(str(error))}. {advice}") from None

    def read(self, path: str) -> None:
        self.refuse_if_too_large(0 if path == STDIN else os.path.getsize(path))
        if self.logs:
            self.take_all(self.logs.ads_in(path), is_json=True, where=name_of(path))
            return
        with open_text(path, newline="\n") as file:
            ad_file = AdFile(file)
            self.take_all(ad_file, ad_file.is_json, where=name_of(path))

    def refuse_if_too_large(self, size: int) -> None:
        if size > self.max_mb * 2**20:
            raise ValueError(f"it is over the limit of {self.max_mb:,} MB")

    def take_all(self, records: Iterable[Attributes | Damaged], is_json: bool, where: str) -> None:
        for number, record in enumerate(records, 1):
            if isinstance(record, Damaged):
                self.damaged.append(f"in {where}, {record.why}")
            elif fault := why_it_is_no_job(record):
                self.damaged.append(f"in {where}, ad {number} {fault}")
            else:
                self.take(record, is_json)

    def take(self, attributes: Attributes, is_json: bool) -> None:
        status, since = literal(attributes, "jobstatus"), literal(attributes, "enteredcurrentstatus")
        if status == HELD and not tells_its_hold(attributes):
            self.unjudged += 1
        if plain_text(attributes, "cmd") == "???":  # as condor_history -userlog has it
            self.was_rebuilt, attributes = True, with_its_last_hold(attributes)
        self.note_when_and_where(attributes, status)
        how_complete = literal(attributes, "servertime"), literal(attributes, "residentsetsize_raw")
        kept = Kept(since, status in (COMPLETED, REMOVED), *how_complete, self.spool.tell(), status)
        key = hash(identity_of(attributes))
        self.kept[key] = max(kept, self.kept.get(key, kept))
        data = marshal.dumps((is_json, projected(attributes, self.names)))
        self.spool.write(len(data).to_bytes(4) + data)
        self.refuse_if_too_large(self.spool.tell())  # a pipe has no size, and a compressed file a smaller one

    def finish(self, may_be_empty: bool) -> None:
        if self.logs:
            self.take_all(self.logs.unfinished(), is_json=True, where=self.name)
        self.spool.flush()
        self.offsets = array("q", sorted(kept.offset for kept in self.kept.values()))
        self.size, self.statuses = len(self.kept), Counter(kept.status for kept in self.kept.values())
        self.kept.clear()
        if not self.size and (self.damaged or not may_be_empty):
            raise ValueError(self.damaged[0] if self.damaged else "it is empty, as when no job is held")
        if self.unjudged and self.unjudged >= self.statuses[HELD]:
            raise ValueError("its held jobs lack HoldReasonCode or HoldReason, so their holds cannot be told apart")

    def note_when_and_where(self, attributes: Attributes, status: int) -> None:
        self.saved_at = max(self.saved_at, literal(attributes, "servertime"))
        since = min(literal(attributes, "enteredcurrentstatus"), int(time.time()))
        self.newest = max(self.newest, since)
        if status in (COMPLETED, REMOVED) and since > 0:
            self.oldest = min(self.oldest or since, since)
        if (schedd := plain_text(attributes, "globaljobid").partition("#")[0]) and len(self.schedds) < 10:
            self.schedds.add(printable(schedd))

    @property
    def is_history(self) -> bool:
        return self.size > 0 and self.statuses[COMPLETED] + self.statuses[REMOVED] == self.size

    @property
    def title(self) -> str:
        if self.logs:
            return f"Event log {self.name}"
        return f"Saved {'history' if self.is_history else 'queue'} {self.name}"

    @property
    def saved_from(self) -> str | None:
        return min(self.schedds, default=None) if len(self.schedds) == 1 and not self.logs else None

    @property
    def now(self) -> int:
        """Holds are as old as they were when the queue was saved. A history is as old as its newest record."""
        return max(self.saved_at, self.newest) if self.saved_at or self.is_history else int(time.time())

    @property
    def gaps(self) -> list[str]:
        return about_the_damaged(self.damaged) + ([REBUILT] if self.was_rebuilt else [])

    @property
    def caveats(self) -> list[str]:
        notes = self.gaps
        if self.unjudged:
            notes.append(f"{plural(self.unjudged, 'held job')} lack HoldReasonCode or HoldReason. {ADVICE}")
        if len(self.schedds) > 1:
            notes.append(f"These jobs are from {', '.join(sorted(self.schedds))}, so one id may stand for several.")
        if self.is_history:
            notes.append("These jobs have all left the queue. For a history, use report --ads.")
        if not self.size:
            notes.append("Standard input was empty, as it is when condor_q finds no job.")
        return [*notes, ONLY_A_LOG if self.logs else UNCHECKED]

    def site(self) -> Site:
        return Site()

    def slots(self, constraint: str, names: list[str]) -> list[Ad]:
        return []

    def slots_of_other_pools(self, constraint: str, names: list[str]) -> list[Ad]:
        return []

    def history(self, constraint: str, names: list[str], limit: int, until: str | None = None) -> list[Ad]:
        """Finished jobs are in the file with the rest."""
        return []

    def history_since(self, since: int, constraint: str, names: list[str]) -> History:
        return History(iter(()), self.oldest)

    def count(self, constraint: str) -> Counter[int]:
        return Counter(literal(attributes, "jobstatus") for _, attributes in self.matching(constraint))

    def tally(self, constraint: str, name: str) -> Counter[str]:
        return Counter(str(attributes.get(name.lower(), "")).strip() for _, attributes in self.matching(constraint))

    def clusters(self, constraint: str, names: list[str]) -> list[Ad]:
        """condor_q saves none, so these are made up, for the clusters that have idle jobs."""
        idle = self.tally(all_of(IS_IDLE, constraint), "ClusterId")
        return [classads.parse_old(f"ClusterId = {cluster}\nJobsIdle = {number}\n") for cluster, number in idle.items()]

    def query(self, constraint: str, names: list[str], limit: int = -1) -> list[Ad]:
        chosen = itertools.islice(self.matching(constraint), None if limit < 0 else limit)
        return [self.parsed(record, names) for record in chosen]

    def pages(self, constraint: str, names: list[str], total: int) -> Iterator[list[Ad]]:
        return in_pages(self.parsed(record, names) for record in self.matching(constraint))

    def parsed(self, record: Spooled, names: list[str]) -> Ad:
        is_json, attributes = record
        to_ad = classads.from_json if is_json else from_lines
        try:
            return to_ad(projected(attributes, map(str.lower, [*IDENTITY, *names])) if names else attributes)
        except (ValueError, OverflowError) as error:
            job = f"{literal(attributes, 'clusterid')}.{literal(attributes, 'procid')}"
            self.left_out[job] = printable(str(error))
            return from_lines({name: literal(attributes, name) for name in ("clusterid", "procid")})

    def matching(self, constraint: str) -> Iterator[Spooled]:
        text, names = classads.from_old(all_of(constraint)), words_in(constraint) or IDENTITY
        for page in in_pages(self.spooled(), PAGE // 4):
            ads = [self.parsed(record, names) for record in page]
            verdicts = evaluate_each(ads, lambda ad: classads.is_true(ad, text))
            for record, ad, verdict in zip(page, ads, verdicts, strict=True):
                if isinstance(verdict, Skip) and verdict.bug:
                    raise Bug(verdict.bug)
                if isinstance(verdict, Skip):
                    self.left_out[jobs.identify(ad).id] = verdict.why
                elif verdict:
                    yield record

    def spooled(self) -> Iterator[Spooled]:
        """By offset, so that a query may be made in the midst of another."""
        for at in self.offsets:
            length = int.from_bytes(os.pread(self.spool.fileno(), 4, at))
            yield marshal.loads(os.pread(self.spool.fileno(), length, at + 4))


def plain_text(attributes: Attributes, name: str) -> str:
    return str(attributes.get(name, "")).strip(' "\r')


def why_it_is_no_job(attributes: Attributes) -> str:
    for name in ("ClusterId", "ProcId", "JobStatus"):
        if literal(attributes, name.lower()) < 0:
            kind = plain_text(attributes, "mytype")
            return f"has no {name}" if kind in ("", "Job") else f"is a {kind} ad"
    if max(literal(attributes, "enteredcurrentstatus"), literal(attributes, "servertime")) > 10**11:
        return "has its times in milliseconds, where HTCondor has seconds"
    return ""


def identity_of(attributes: Attributes) -> tuple[str, ...]:
    """An id alone is not enough, since each schedd counts from 1."""
    return tuple(plain_text(attributes, name) for name in ("globaljobid", "owner", "clusterid", "procid"))


def with_its_last_hold(attributes: Attributes) -> Attributes:
    """Such an ad keeps the hold's own attributes after a release, and has a kill with no hold only as an eviction."""
    if "holdreasoncode" in attributes:
        return attributes | {f"last{name}": attributes[name] for name in map(str.lower, HOLD) if name in attributes}
    if LIMIT.search(plain_text(attributes, "lastvacatereason")):
        return attributes | {"lastholdreason": attributes["lastvacatereason"], "lastholdreasoncode": OUT_OF_RESOURCES}
    return attributes


def tells_its_hold(attributes: Attributes) -> bool:
    has_subcode = literal(attributes, "holdreasonsubcode") > 0
    return "holdreasoncode" in attributes and ("holdreason" in attributes or has_subcode)
