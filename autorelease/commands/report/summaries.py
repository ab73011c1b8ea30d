"""What the report needs to know of each job, in the queue and in the history."""

import itertools
import time
from collections.abc import Iterator
from typing import NamedTuple

from autorelease.condor import ad_probe, classads, job_runs, jobs
from autorelease.condor.ad_probe import HOLD, AdProbe, PoolState
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import all_of, any_of, maybe_killed
from autorelease.condor.queue import History, Queue
from autorelease.condor.sandbox import Skip, evaluate_each, first_bug
from autorelease.condor.slots import Slots
from autorelease.core.decision import Reason
from autorelease.core.holds import Kill
from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED, Job
from autorelease.core.policy import Policy
from autorelease.core.probe import Site
from autorelease.core.resource import MEMORY, RESOURCES, Resource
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
from autorelease.core.verdict import decide
from autorelease.units import HOUR

FINISHED = f"JobStatus == {COMPLETED} || JobStatus == {REMOVED}"
NAMES = [*jobs.attributes(*RESOURCES), *ad_probe.ATTRIBUTES, *ad_probe.SITE_HOLD_ATTRIBUTES, *job_runs.ATTRIBUTES]


class Trouble(NamedTuple):
    """Of a job that was killed or raised."""

    kills: int
    raised: bool
    first_mb: int  # 0 where the ad no longer says
    limit_mb: int  # in its last kill
    peak_mb: int
    core_hours_lost: float
    killed_run_s: float
    recorded_at: int
    verdict: tuple[Reason, str | None] | None  # the planner's reason and rule, if it ended in a hold for this


class JobSummary(NamedTuple):
    job: str
    owner: str
    executable: str
    resource: Resource
    outcome: str
    since: int
    request_mb: int
    run_s: float
    need: Need
    trouble: Trouble | None


class Accounts:
    """Iterates over the selected jobs, and keeps count of what could not be read."""

    def __init__(self, queue: Queue, policy: Policy, selection: str, since: int) -> None:
        self.queue, self.policy, self.since = queue, policy, since
        self.selection = all_of(f"!({FINISHED}) || EnteredCurrentStatus >= {since}", selection)
        self.names = [*NAMES, *classads.NAME.findall(" ".join([selection, *(rule.match for rule in policy.rules)]))]
        # Today's slots and settings say little about last month, and a saved history has neither.
        self.pool = PoolState(Site(), Slots(lambda *_: []), int(time.time()))
        self.history = History(iter(()), None)
        self.unreadable: list[str] = []
        self.bug = ""

    def __iter__(self) -> Iterator[JobSummary]:
        counted = "(NumHoldsByReason ?: NumVacatesByReason ?: Autorelease ?: AutoreleaseDisk) isnt undefined"
        queued = all_of(any_of(FINISHED, maybe_killed(self.policy), counted), self.selection)
        seen = set()  # a job may leave the queue between the two readings
        for account in self.accounts_in(self.queue.pages(queued, self.names, self.queue.count(queued).total())):
            seen.add(account.job)
            yield account
        self.history = self.queue.history_since(self.since, self.selection, self.names)
        yield from (account for account in self.accounts_in(self.history.pages) if account.job not in seen)

    def accounts_in(self, pages: Iterator[list[Ad]]) -> Iterator[JobSummary]:
        for page in pages:
            results = evaluate_each(page, self.accounts_of)
            self.bug = self.bug or first_bug(results)
            self.unreadable += [
                jobs.identify(ad).id for ad, one in zip(page, results, strict=True) if isinstance(one, Skip)
            ]
            page.clear()
            yield from itertools.chain.from_iterable(one for one in results if not isinstance(one, Skip))

    def accounts_of(self, ad: Ad) -> list[JobSummary]:
        if not classads.is_true(ad, classads.from_old(self.selection)):
            return []
        return [self.account_of(*view) for view in AdProbe(ad, MEMORY, self.pool, True).views(self.policy.resources)]

    def account_of(self, job: Job, probe: AdProbe) -> JobSummary:
        runs = job_runs.read_runs(probe.ad, job)
        kill, verdict = last_kill(runs, self.policy.memory_holds), None
        if job.status != IDLE and ended_in_its_last_hold(runs):
            kill, verdict = self.when_it_was_held(probe, runs)
        kills, trouble = kills_of(runs, kill), None
        raised = bool(job.record.to_mb or job.native_retries)
        if kills or raised:
            lost_s, limit_mb = seconds_lost(runs, kill), kill.limit_mb if kill else job.record.from_mb
            first_mb = runs.first_request_mb or job.record.first_mb or (limit_mb if kills == 1 else 0)
            hours, each_s = runs.cores * lost_s / HOUR, lost_s / max(kills, 1)
            trouble = Trouble(
                kills, raised, first_mb, limit_mb, peak_of(runs, kill), hours, each_s, runs.recorded_at, verdict
            )
        last_mb = job.provisioned_mb if job.request_moves and job.status != IDLE else job.request_mb
        return JobSummary(
            job.id, job.owner, job.executable, job.resource, outcome_of(runs, kill), job.since, last_mb,
            runs.last_run_s or 0, need_of(runs, kill), trouble,
        )  # fmt: skip

    def when_it_was_held(self, probe: AdProbe, runs: JobRuns) -> tuple[Kill | None, tuple[Reason, str | None] | None]:
        """What a pass would have made of the job's last hold while that was fresh."""
        held: dict[str, object] = {}
        if runs.job.status == REMOVED:
            held = {"JobStatus": HELD, **{name: classads.lookup(probe.ad, f"Last{name}") for name in HOLD}}
        with classads.overriding(probe.ad, {name: new for name, new in held.items() if new is not None}):
            job = probe.job()
            with classads.overriding(probe.ad, {"EnteredCurrentStatus": self.pool.now}):
                decision = decide([(job, probe)], self.policy, self.pool.site, job.since)
        return (decision.kill, (decision.reason, decision.rule.name)) if decision else (None, None)


def outcome_of(runs: JobRuns, kill: Kill | None) -> str:
    status = runs.job.status
    if status == COMPLETED:
        return "succeeded" if runs.succeeded else "failed"
    if status == REMOVED:
        return "removed_while_held" if kill and runs.was_held_last else "removed"
    if status == HELD:
        return "still_held" if kill else "held_for_another_reason"
    return "idle" if status == IDLE else "running"
