"""Many decisions as a few lines."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from autorelease.core.decision import Decision, Reason
from autorelease.core.job import Job
from autorelease.core.resource import MEMORY
from autorelease.core.turns import grouped
from autorelease.units import plural, size

MOST_ROWS, MOST_WHYS = 40, 2
FOLDS: tuple[Callable[[Job], Hashable], ...] = (
    lambda job: (job.owner, job.submission),
    lambda job: job.owner,
    lambda job: None,
)


def fold(decisions: list[Decision]) -> list[list[Decision]]:
    """Jobs that fare alike share a row: by cluster or DAG if that fits a screen, else by owner, else all together."""
    rows: list[list[Decision]] = []
    for key in FOLDS:
        rows = list(grouped(decisions, lambda one: (key(one.job), outcome(one))).values())  # noqa: B023
        if len(rows) <= MOST_ROWS:
            break
    return rows


def outcome(decision: Decision) -> Hashable:
    return decision.reason, decision.rule.name, decision.job.resource, decision.job.status


def is_one_cluster(row: list[Decision]) -> bool:
    return len({decision.job.dag or decision.job.cluster for decision in row}) == 1


def ids(row: list[Decision]) -> str:
    """A word that SELECT accepts: 4211.0-49 from a cluster's first to its last, a DAG's id, or else the first job."""
    first, last = row[0].job, row[-1].job
    if first.cluster == last.cluster and first.proc != last.proc:
        return f"{first.id}-{last.proc}"
    return str(first.dag) if first.cluster != last.cluster and is_one_cluster(row) else first.id


def exact_ids(jobs: Iterable[Job], most: int = 200) -> list[str]:
    """Such as 12.0-3 and 12.7, for jobs in order."""
    runs: list[list[Job]] = []
    for job in jobs:
        if runs and (runs[-1][-1].cluster, runs[-1][-1].proc + 1) == (job.cluster, job.proc):
            runs[-1].append(job)
        else:
            runs.append([job])
    words = [run[0].id + (f"-{run[-1].proc}" if len(run) > 1 else "") for run in runs[:most]]
    return [*words, "..."] if len(runs) > most else words


def owners(row: list[Decision]) -> str:
    names = {decision.job.owner for decision in row}
    return row[0].job.owner if len(names) == 1 else plural(len(names), "owner")


def sizes(mbs: Iterable[int | None]) -> str:
    """Such as "2 GB", or "2-8 GB" where they differ. Only a single size is exact."""
    known = {mb for mb in mbs if mb}
    if len(known) <= 1:
        return size(max(known, default=0))
    least, most = min(known), max(known)
    if most < 10 * 1024 and (least % 1024 or most % 1024):
        return f"{least}-{most} MB"
    return f"{round(least / 1024, 1):g}-{round(most / 1024, 1):g} GB"


def why(row: list[Decision]) -> str:
    first = row[0]
    text = shared_why(row)
    if first.job.resource != MEMORY:
        text = f"{first.job.resource.name}: {text}"
    if first.rule.name and first.rule.enabled:
        text += f" (rule {first.rule.name})"
    return text


def with_their_counts(whys: Counter[str]) -> str:
    commonest = whys.most_common(MOST_WHYS)
    others = whys.total() - sum(jobs for _, jobs in commonest)
    return "; ".join([f"{text} ({jobs:,})" for text, jobs in commonest] + ([f"and {others:,} more"] if others else []))


def shared_why(row: list[Decision]) -> str:
    whys = Counter(decision.why for decision in row)
    if len(whys) == 1:
        return row[0].why
    if row[0].reason != Reason.RETRY:
        return with_their_counts(whys)
    retries = sorted({decision.job.this_retry for decision in row})
    which = f"retry {retries[0]}" if len(retries) == 1 else f"retries {retries[0]} to {retries[-1]}"
    capped = sum(1 for decision in row if (decision.new_mb or 0) < decision.sizing.wanted_mb)
    return f"{which} of {row[0].rule.max_retries}" + (f", {capped:,} capped" if capped else "")
