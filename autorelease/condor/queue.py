"""What the commands ask of a queue, whether it is a live schedd or a saved file."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, Protocol, TypeVar

from autorelease.condor.access import Access
from autorelease.condor.classads import Ad
from autorelease.core.probe import Site

PAGE = 10_000  # ads in memory at once, at about 5 KB each
WHOLE_PAGE = 1000  # the same for whole ads

T = TypeVar("T")


class History(NamedTuple):
    pages: Iterator[list[Ad]]
    begins: int | None  # how far back it is known to reach; None if it is empty
    limit: str = ""  # why it may stop short of what the schedd has


def in_pages(items: Iterator[T], size: int = PAGE) -> Iterator[list[T]]:
    while page := list(itertools.islice(items, size)):
        yield page


class Queue(Protocol):
    """An ad comes with the attributes in `names` and those that they refer to; with no names, it comes whole."""

    @property
    def name(self) -> str: ...

    @property
    def title(self) -> str: ...

    @property
    def saved_from(self) -> str | None:
        """For a file, its schedd if that is known. The one here may have other jobs with the same ids."""

    @property
    def now(self) -> int:
        """The time at which the queue was as it is read."""

    @property
    def caveats(self) -> list[str]:
        """What a reader should know about how little can be seen."""

    @property
    def gaps(self) -> list[str]:
        """What is missing from the files that have been read."""

    @property
    def left_out(self) -> dict[str, str]:
        """The jobs that a query had to pass over, and why."""

    def site(self) -> Site: ...

    @property
    def access(self) -> Access: ...

    def slots(self, constraint: str, names: list[str]) -> list[Ad]: ...

    def slots_of_other_pools(self, constraint: str, names: list[str]) -> list[Ad]:
        """Those to which the schedd flocks. A pool that does not answer has none, and gets a caveat."""

    def count(self, constraint: str) -> Counter[int]:
        """By JobStatus."""

    def tally(self, constraint: str, name: str) -> Counter[str]:
        """By the text of an attribute. The constraint may read only that, Owner and JobStatus."""

    def clusters(self, constraint: str, names: list[str]) -> list[Ad]:
        """The ads of clusters, which count their idle, running and held jobs."""

    def query(self, constraint: str, names: list[str], limit: int = -1) -> list[Ad]: ...

    def pages(self, constraint: str, names: list[str], total: int) -> Iterator[list[Ad]]:
        """The same in pages of about PAGE, given about how many there are."""

    def history(self, constraint: str, names: list[str], limit: int, until: str | None = None) -> list[Ad]:
        """Newest first, stopping at `limit` matches or at the first record for which `until` is true."""

    def history_since(self, since: int, constraint: str, names: list[str]) -> History:
        """All of it, in pages. They may have jobs that fail the constraint too."""
