"""A queue or a history that was saved to a file. It answers the same queries as a schedd, and takes no writes."""

import itertools
import marshal
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from autorelease.condor import classads, jobs
from autorelease.condor.access import Access
from autorelease.condor.attributes import EVERYTHING, IDENTITY
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import IS_IDLE, all_of
from autorelease.condor.files.ad_files import AdFile, Attributes, literal, projected, words_in
from autorelease.condor.queue import PAGE, History, in_pages
from autorelease.condor.sandbox import Skip, evaluate_each
from autorelease.core.job import COMPLETED, HELD, REMOVED
from autorelease.core.probe import Site
from autorelease.errors import BadInput, Bug
from autorelease.units import plural, printable

ADVICE = "Save the queue with condor_q -allusers -long > FILE, or the history with condor_history -long > FILE."
UNCHECKED = "A saved queue: neither the slots nor the site's settings were checked."


class SavedQueue:
    """The file is read once. What may be needed of each ad goes to a temporary file, so memory stays flat."""

    def __init__(self, path: str, texts: Iterable[str], max_mb: int) -> None:
        """`texts` are the expressions, beyond our own, that will be evaluated."""
        self.name = "standard input" if path == "-" else printable(path)
        self.names = list(set(words_in(" ".join([*EVERYTHING, *texts]))))
        self.spool, self.size = tempfile.TemporaryFile(), 0  # noqa: SIM115
        self.statuses, self.schedds, self.unjudged = Counter[int](), set[str](), 0
        self.saved_at = self.newest = 0
        self.oldest: int | None = None  # of the finished jobs
        self.left_out: dict[str, str] = {}
        self.access = Access(is_superuser=True)
        try:
            self.read(path, max_mb)
        except OSError as error:
            raise BadInput(f"Cannot read {self.name}: {error.strerror}.") from None
        except (ValueError, OverflowError, RecursionError) as error:
            raise BadInput(f"Cannot read job ads from {self.name}: {printable(str(error))}. {ADVICE}") from None

    def read(self, path: str, max_mb: int) -> None:
        where = sys.stdin.fileno() if path == "-" else path
        with open(where, encoding="utf-8-sig", errors="replace", newline="\n") as file:
            too_large = ValueError(f"it is over the limit of {max_mb:,} MB")
            if os.fstat(file.fileno()).st_size > max_mb * 2**20:
                raise too_large
            ad_file = AdFile(file)
            self.to_ad = ad_file.to_ad
            for attributes in ad_file:
                self.take(attributes)
                if self.spool.tell() > max_mb * 2**20:  # a pipe has no size
                    raise too_large
        if not self.size and path != "-":
            raise ValueError("it is empty, as when no job is held")
        if self.unjudged and self.unjudged == self.statuses[HELD]:
            raise ValueError("its held jobs lack HoldReasonCode or HoldReason, so their holds cannot be told apart")

    def take(self, attributes: Attributes) -> None:
        self.size += 1
        for name in ("ClusterId", "ProcId", "JobStatus"):
            if literal(attributes, name.lower()) < 0:
                kind = str(attributes.get("mytype", "Job")).strip(' "\r')
                raise ValueError(f"ad {self.size} has no {name}" if kind == "Job" else f"ad {self.size} is a {kind} ad")
        status = literal(attributes, "jobstatus")
        self.statuses[status] += 1
        if status == HELD and not tells_its_hold(attributes):
            self.unjudged += 1
        self.note_when_and_where(attributes, status)
        kept = marshal.dumps(projected(attributes, self.names))
        self.spool.write(len(kept).to_bytes(4) + kept)

    def note_when_and_where(self, attributes: Attributes, status: int) -> None:
        self.saved_at = max(self.saved_at, literal(attributes, "servertime"))
        since = min(literal(attributes, "enteredcurrentstatus"), int(time.time()))
        self.newest = max(self.newest, since)
        if status in (COMPLETED, REMOVED) and since > 0:
            self.oldest = min(self.oldest or since, since)
        if "globaljobid" in attributes and len(self.schedds) < 10:
            self.schedds.add(printable(str(attributes["globaljobid"]).strip(' "').partition("#")[0]))

    @property
    def is_history(self) -> bool:
        return self.size > 0 and self.statuses[COMPLETED] + self.statuses[REMOVED] == self.size

    @property
    def title(self) -> str:
        return f"Saved {'history' if self.is_history else 'queue'} {self.name}"

    @property
    def saved_from(self) -> str | None:
        return min(self.schedds, default=None) if len(self.schedds) == 1 else None

    @property
    def now(self) -> int:
        """Holds are as old as they were when the queue was saved. A history is as old as its newest record."""
        return max(self.saved_at, self.newest) if self.saved_at or self.is_history else int(time.time())

    @property
    def caveats(self) -> list[str]:
        notes = []
        if self.unjudged:
            notes.append(f"{plural(self.unjudged, 'held job')} lack HoldReasonCode or HoldReason. {ADVICE}")
        if len(self.schedds) > 1:
            notes.append(f"These jobs are from {', '.join(sorted(self.schedds))}, so one id may stand for several.")
        if self.is_history:
            notes.append("These jobs have all left the queue. For a history, use report --ads.")
        if not self.size:
            notes.append("Standard input was empty, as it is when condor_q finds no job.")
        return [*notes, UNCHECKED]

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
        return Counter(literal(attributes, "jobstatus") for attributes in self.matching(constraint))

    def tally(self, constraint: str, name: str) -> Counter[str]:
        return Counter(str(attributes.get(name.lower(), "")).strip() for attributes in self.matching(constraint))

    def clusters(self, constraint: str, names: list[str]) -> list[Ad]:
        """condor_q saves none, so these are made up, for the clusters that have idle jobs."""
        idle = self.tally(all_of(IS_IDLE, constraint), "ClusterId")
        return [classads.parse_old(f"ClusterId = {cluster}\nJobsIdle = {number}\n") for cluster, number in idle.items()]

    def query(self, constraint: str, names: list[str], limit: int = -1) -> list[Ad]:
        chosen = itertools.islice(self.matching(constraint), None if limit < 0 else limit)
        return [self.parsed(attributes, names) for attributes in chosen]

    def pages(self, constraint: str, names: list[str], total: int) -> Iterator[list[Ad]]:
        return in_pages(self.parsed(attributes, names) for attributes in self.matching(constraint))

    def parsed(self, attributes: Attributes, names: list[str]) -> Ad:
        try:
            return self.to_ad(projected(attributes, map(str.lower, [*IDENTITY, *names])) if names else attributes)
        except (ValueError, OverflowError) as error:
            job = f"{literal(attributes, 'clusterid')}.{literal(attributes, 'procid')}"
            raise BadInput(f"Cannot read job {job} from {self.name}: {printable(str(error))}. {ADVICE}") from None

    def matching(self, constraint: str) -> Iterator[Attributes]:
        text, names = classads.from_old(all_of(constraint)), words_in(constraint) or IDENTITY
        for page in in_pages(self.spooled(), PAGE // 4):
            ads = [self.parsed(attributes, names) for attributes in page]
            verdicts = evaluate_each(ads, lambda ad: classads.is_true(ad, text))
            for attributes, ad, verdict in zip(page, ads, verdicts, strict=True):
                if isinstance(verdict, Skip) and verdict.bug:
                    raise Bug(verdict.bug)
                if isinstance(verdict, Skip):
                    self.left_out[jobs.identify(ad).id] = verdict.why
                elif verdict:
                    yield attributes

    def spooled(self) -> Iterator[Attributes]:
        """By offset, so that a query may be made in the midst of another."""
        self.spool.flush()
        at = 0
        for _ in range(self.size):
            length = int.from_bytes(os.pread(self.spool.fileno(), 4, at))
            yield marshal.loads(os.pread(self.spool.fileno(), length, at + 4))
            at += 4 + length


def tells_its_hold(attributes: Attributes) -> bool:
    has_subcode = literal(attributes, "holdreasonsubcode") > 0
    return "holdreasoncode" in attributes and ("holdreason" in attributes or has_subcode)
