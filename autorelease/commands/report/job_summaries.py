"""What the report needs to know of each job, in the queue and in the history."""

import itertools
import time
from collections.abc import Iterator
from typing import NamedTuple

from autorelease.condor import classads, job_runs, jobs
from autorelease.condor.ad_probe import AdProbe, PoolState
from autorelease.condor.attributes import HOLD, REPORTING
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import IS_FINISHED, all_of, any_of, maybe_killed
from autorelease.condor.queue import History, Queue
from autorelease.condor.sandbox import Skip, evaluate_each, first_bug
from autorelease.condor.slots import Slots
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
    seconds_lost,
)
from autorelease.errors import CondorError


class JobSummary(NamedTuple):
    """One job, for one resource. The fields after `need` are 0 unless it was killed or raised."""

    job: str
    owner: str
    executable: str
    program: str
    size_class_mb: int  # of its first request
    resource: Resource
    outcome: str
    since: int
    request_mb: int
    run_s: float
    need: Need
    kills: int = 0
    raised: bool = False
    first_mb: int = 0  # 0 where the ad no longer says
    limit_mb: int = 0  # in its last kill
    peak_mb: int = 0
    lost_s: float = 0  # in killed runs
    cores: float = 0
    recorded_at: int = 0
    would_be: tuple[Reason, str | None] | None = None  # the planner's reason and rule, if it ended in a hold for this


class JobSummaries:
    """Iterates over the selected jobs, and keeps count of what could not be read."""

    def __init__(self, queue: Queue, policy: Policy, selection: str, since: int) -> None:
        self.queue, self.policy, self.since = queue, policy, since
        self.selection = all_of(f"!({IS_FINISHED}) || EnteredCurrentStatus >= {since}", selection)
        self.names = [*REPORTING, *classads.NAME.findall(" ".join([selection, *(rule.match for rule in policy.rules)]))]
        # Today's slots and settings say little about last month, and a saved history has neither.
        self.pool = PoolState(Site(), Slots(lambda *_: []), int(time.time()))
        self.history = History(iter(()), None)
        self.unreadable: list[str] = []
        self.problems: list[str] = []

    def __iter__(self) -> Iterator[JobSummary]:
        self.queue.count("false")  # a schedd that is down is an error; one that keeps its history to itself is not
        try:
            yield from self.queued_and_finished()
        except CondorError as error:
            self.problems.append(f"The report is incomplete. {error}")

    def queued_and_finished(self) -> Iterator[JobSummary]:
        counted = "(NumHoldsByReason ?: NumVacatesByReason ?: Autorelease ?: AutoreleaseDisk) isnt undefined"
        queued = all_of(any_of(IS_FINISHED, maybe_killed(self.policy), counted), self.selection)
        seen = set()  # a job may leave the queue between the two readings
        for summary in self.summaries_in(self.queue.pages(queued, self.names, self.queue.count(queued).total())):
            seen.add(summary.job)
            yield summary
        self.history = self.queue.history_since(self.since, self.selection, self.names)
        yield from (summary for summary in self.summaries_in(self.history.pages) if summary.job not in seen)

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
            owner=job.owner,
            executable=job.executable,
            program=job.program,
            size_class_mb=job.size_class_mb,
            resource=job.resource,
            outcome=outcome_of(runs, kill),
            since=job.since,
            request_mb=job.provisioned_mb if job.request_moves and job.status != IDLE else job.request_mb,
            run_s=runs.last_run_s or 0,
            need=need_of(runs, kill),
            kills=kills_of(runs, kill),
            raised=bool(job.record.to_mb or job.native_retries),
            would_be=would_be,
        )
        return with_its_kills(summary, runs, kill) if summary.kills or summary.raised else summary

    def when_it_was_held(self, probe: AdProbe, runs: JobRuns) -> tuple[Kill | None, tuple[Reason, str | None] | None]:
        """What a pass would have made of the job's last hold while that was fresh."""
        held: dict[str, object] = {}
        if runs.job.status == REMOVED:
            held = {"JobStatus": HELD, **{name: classads.lookup(probe.ad, f"Last{name}") for name in HOLD}}
        with classads.overriding(probe.ad, {name: new for name, new in held.items() if new is not None}):
            job = probe.job()
            with classads.overriding(probe.ad, {"EnteredCurrentStatus": self.pool.now}):
                decision = decide([(job, probe)], Context(self.policy, self.pool.site, job.since))
        return (decision.kill, (decision.reason, decision.rule.name)) if decision else (None, None)


def with_its_kills(summary: JobSummary, runs: JobRuns, kill: Kill | None) -> JobSummary:
    limit_mb = kill.limit_mb if kill else runs.job.record.from_mb
    return summary._replace(
        first_mb=runs.job.first_by_a_snippet_mb or runs.job.record.first_mb or (limit_mb if summary.kills == 1 else 0),
        limit_mb=limit_mb,
        peak_mb=peak_of(runs, kill),
        lost_s=seconds_lost(runs, kill),
        cores=runs.cores,
        recorded_at=runs.recorded_at,
    )


def outcome_of(runs: JobRuns, kill: Kill | None) -> str:
    status = runs.job.status
    if status == COMPLETED:
        return "succeeded" if runs.succeeded else "failed"
    if status == REMOVED:
        return "removed_while_held" if kill and runs.was_held_last else "removed"
    if status == HELD:
        return "still_held" if kill else "held_for_another_reason"
    return "idle" if status == IDLE else "running"
