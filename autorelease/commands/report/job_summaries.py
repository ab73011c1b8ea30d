"""What the report needs to know of each job, in the queue and in the history."""

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from autorelease.condor import classads, job_runs, jobs
from autorelease.condor.ad_probe import AdProbe, PoolState
from autorelease.condor.attributes import HOLD, REPORTING
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import IS_FINISHED, all_of, any_of, maybe_killed
from autorelease.condor.files.saved_queue import SavedQueue
from autorelease.condor.queue import History, Queue
from autorelease.condor.sandbox import Skip, evaluate_each, first_bug
from autorelease.condor.slots import Slots
from autorelease.core.alike import size_class
from autorelease.core.decision import Reason
from autorelease.core.holds import Kill
from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED, Job
from autorelease.core.plan import decide
from autorelease.core.policy import Policy
from autorelease.core.probe import Context, Site
from autorelease.core.resource import MEMORY, Resource
from autorelease.core.runs import (
    JobRuns,
    Need,
    ended_in_its_last_hold,
    kills_of,
    last_kill,
    need_of,
    peak_of,
    seconds_held,
    seconds_lost,
)
from autorelease.errors import CondorError


class JobSummary(NamedTuple):
    """One job, for one resource. The fields after `need` are 0 unless it was killed or raised."""

    job: str
    global_id: str  # which has the schedd's name; empty in some saved ads
    owner: str
    group: str  # its value of the attribute that the report is by
    executable: str
    program: str
    size_class_mb: int  # of its first request
    resource: Resource
    outcome: str
    since: int
    request_mb: int
    run_s: float
    need: Need
    routed_from: str = ""  # the id of the job that this is a router's copy of
    may_be_routed: bool = False
    kills: int = 0
    raised: bool = False
    first_mb: int = 0  # 0 where the ad no longer says
    limit_mb: int = 0  # in its last kill
    peak_mb: int = 0
    lost_s: float = 0  # in killed runs
    held_s: int | None = None  # after them; None where that is not known
    cores: float = 0
    recorded_at: int = 0
    would_be: tuple[Reason, str | None] | None = None  # the planner's reason and rule, if it ended in a hold for this

    @property
    def key(self) -> tuple[str, str, str]:
        return self.global_id, self.owner, self.job


class Query(NamedTuple):
    """Which jobs a report is of. A job's time is when it entered its present status."""

    queue: Queue
    selection: str = "true"
    since: int = 0
    until: int | None = None
    by: str = "Owner"


class JobSummaries:
    """Iterates over the selected jobs, and keeps count of what could not be read."""

    def __init__(self, query: Query, policy: Policy) -> None:
        self.queue, self.policy, self.since, self.by = query.queue, policy, query.since, query.by
        in_time = f"!({IS_FINISHED}) || EnteredCurrentStatus >= {query.since}"
        self.selection = all_of(
            in_time, f"EnteredCurrentStatus < {query.until}" if query.until else "", query.selection
        )
        self.now = min(self.queue.now, query.until or self.queue.now)
        texts = [query.selection, query.by, *(rule.match for rule in policy.rules)]
        self.names = [*REPORTING, *classads.NAME.findall(" ".join(texts))]
        # Today's slots and settings say little about last month, and a saved history has neither.
        self.pool = PoolState(Site(), Slots(lambda *_: []), int(time.time()))
        self.history = History(iter(()), None)
        self.unreadable: list[str] = []
        self.problems: list[str] = []

    def __iter__(self) -> Iterator[JobSummary]:
        try:
            yield from self.queued_and_finished()
        except CondorError as error:
            self.problems.append(f"The report is incomplete. {error}")

    def queued_and_finished(self) -> Iterator[JobSummary]:
        signs = "NumHoldsByReason ?: NumVacatesByReason ?: Autorelease ?: AutoreleaseDisk ?: AutoreleaseLog"
        counted = f"({signs}) isnt undefined"
        queued = all_of(any_of(IS_FINISHED, maybe_killed(self.policy), counted), self.selection)
        seen = set()  # a job may leave the queue between the two readings
        total = 0 if isinstance(self.queue, SavedQueue) else self.queue.count(queued).total()  # a file needs none
        for summary in self.summaries_in(self.queue.pages(queued, self.names, total)):
            seen.add(hash(summary.key))
            yield summary
        self.history = self.queue.history_since(self.since, self.selection, self.names)
        yield from (summary for summary in self.summaries_in(self.history.pages) if hash(summary.key) not in seen)

    def summaries_in(self, pages: Iterator[list[Ad]]) -> Iterator[JobSummary]:
        for page in pages:
            results = evaluate_each(page, self.summaries_of)
            self.problems = self.problems or list(filter(None, [first_bug(results)]))
            self.unreadable += [
                jobs.identify(ad).id for ad, one in zip(page, results, strict=True) if isinstance(one, Skip)
            ]
            page.clear()
            yield from itertools.chain.from_iterable(one for one in results if not isinstance(one, Skip))

    def summaries_of(self, ad: Ad) -> list[JobSummary]:
        if not classads.is_true(ad, classads.from_old(self.selection)):
            return []
        return [self.summary_of(*view) for view in AdProbe(ad, MEMORY, self.pool, True).views(self.policy.resources)]

    def summary_of(self, job: Job, probe: AdProbe) -> JobSummary:
        runs = job_runs.read_runs(probe.ad, job)
        kill, would_be = last_kill(runs, self.policy.named_holds), None
        if job.status != IDLE and ended_in_its_last_hold(runs):
            kill, would_be = self.when_it_was_held(probe, runs)
        summary = JobSummary(
            job=job.id,
            global_id=classads.string(probe.ad, 'GlobalJobId ?: ""'),
            owner=job.owner,
            group=classads.string(probe.ad, f'string({self.by} ?: "")'),
            executable=job.executable,
            program=job.program,
            size_class_mb=size_class_of(runs),
            resource=job.resource,
            outcome=outcome_of(runs, kill),
            since=job.since,
            request_mb=job.provisioned_mb if job.request_moves and job.status != IDLE else job.request_mb,
            run_s=runs.last_run_s or 0,
            need=need_of(runs, kill),
            routed_from=classads.string(probe.ad, 'RoutedFromJobId ?: ""'),
            may_be_routed=classads.is_true(probe.ad, "(RoutedToJobId ?: Managed) isnt undefined"),
            kills=kills_of(runs, kill),
            raised=bool(job.record.to_mb or job.retries),
            would_be=would_be,
        )
        return with_its_kills(summary, runs, kill, self.now) if summary.kills or summary.raised else summary

    def when_it_was_held(self, probe: AdProbe, runs: JobRuns) -> tuple[Kill | None, tuple[Reason, str | None] | None]:
        """What a pass would have made of the job's last hold while that was fresh."""
        held: dict[str, object] = {}
        if runs.job.status == REMOVED:
            held = {"JobStatus": HELD, **{name: classads.lookup(probe.ad, f"Last{name}") for name in HOLD}}
        with classads.overriding(probe.ad, {name: new for name, new in held.items() if new is not None}):
            job = probe.job()._replace(has_shadow=False)
            with classads.overriding(probe.ad, {"EnteredCurrentStatus": self.pool.now}):
                decision = decide([(job, probe)], Context(self.policy, self.pool.site, job.since))
        return (decision.kill, (decision.reason, decision.rule.name)) if decision else (None, None)


def with_its_kills(summary: JobSummary, runs: JobRuns, kill: Kill | None, now: int) -> JobSummary:
    limit_mb = kill.limit_mb if kill else runs.job.record.from_mb
    first_mb = runs.logged.first_mb if runs.logged else runs.job.first_by_a_snippet_mb or runs.job.record.first_mb
    return summary._replace(
        first_mb=first_mb or (limit_mb if summary.kills == 1 else 0),
        held_s=seconds_held(runs, kill, now),
        limit_mb=limit_mb,
        peak_mb=peak_of(runs, kill),
        lost_s=seconds_lost(runs, kill),
        cores=runs.cores,
        recorded_at=runs.recorded_at,
    )


def size_class_of(runs: JobRuns) -> int:
    return size_class(runs.logged.first_mb) if runs.logged and runs.logged.kills else runs.job.size_class_mb


def outcome_of(runs: JobRuns, kill: Kill | None) -> str:
    status = runs.job.status
    if status == COMPLETED:
        return "succeeded" if runs.succeeded else "failed"
    if status == REMOVED:
        return "removed_while_held" if kill and runs.was_held_last else "removed"
    if status == HELD:
        return "still_held" if kill else "held_for_another_reason"
    return "idle" if status == IDLE else "running"


def each_job_once(summaries: Iterable[JobSummary]) -> Iterator[JobSummary]:
    """A job router runs a copy of a job, and mirrors it in the original. Where both are known, the copy counts."""
    originals, copied = [], set()
    for summary in summaries:
        if summary.routed_from:
            copied.add((summary.owner, summary.routed_from))
        if summary.may_be_routed:
            originals.append(summary)
        else:
            yield summary
    yield from (summary for summary in originals if (summary.owner, summary.job) not in copied)
