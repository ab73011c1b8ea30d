"""One cluster's jobs on a few slots, with the product's own planner making a pass every minute."""

import heapq
import itertools
import math
from collections import deque
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from autorelease.core.job import COMPLETED, HELD, IDLE, RUNNING, Job, Record, SlotEvidence
from autorelease.core.plan import decide
from autorelease.core.policy import Policy
from autorelease.core.probe import Context, Site, SlotFit
from autorelease.core.runs import JobRuns
from autorelease.siblings.estimate import NEWEST, Sibling, learn
from autorelease.siblings.evidence import GroupEstimate, as_sibling, as_siblings, mean_killed_run
from autorelease.units import MINUTE, round_up

RELEARN = 1.02  # learning again only once kills and finishes have grown by 2% keeps large groups quick
SITE = Site()


class Task(NamedTuple):
    peak_mb: int
    seconds: float
    reported: float = 1  # the part of its peak that a sample catches


class NoLimits:
    """The probe of a job with no expressions, in a pool with slots of any size."""

    def matches(self, expression: str) -> bool:
        return False

    def requesting(self, mb: int) -> AbstractContextManager[None]:
        return nullcontext()

    def fit(self, had_mb: int, wanted_mb: int) -> SlotFit:
        return SlotFit(wanted_mb, SlotEvidence.CHECKED, judged_mb=wanted_mb)

    def submit_limit(self, had_mb: int, wanted_mb: int) -> None:
        return None

    def recipe_mb(self, above_mb: int) -> int:
        return 0

    def has_recipe(self) -> bool:
        return False

    def request_is_steady(self) -> bool:
        return True

    def periodic_effect(self, record: Record, killed_at_mb: int) -> None:
        return None


class Cluster:
    """`lost` is the part of its run time that a killed run lasts."""

    def __init__(self, tasks: list[Task], first_mb: int, slots: int, lost: float, policy: Policy) -> None:
        self.tasks, self.first_mb, self.slots, self.lost, self.policy = tasks, first_mb, slots, lost, policy
        self.fresh = deque(range(len(tasks)))
        self.fresh_job = Job(1, 0, "", IDLE, request_mb=first_mb)  # they are all alike, so one stands for them
        self.released = deque[int]()
        self.running: list[tuple[float, int]] = []  # a heap, by when each run ends
        self.held: list[int] = []
        self.begun: dict[int, JobRuns] = {}  # the jobs that have started, and not yet succeeded
        self.succeeded = deque[Sibling]()  # newest first
        self.earlier: list[Sibling] = []
        self.learned: GroupEstimate | None = None
        self.now = self.waste = 0.0  # waste is in MB-seconds: killed runs, and memory reserved but unused
        self.kills = self.endings = self.endings_learned_from = 0

    def run(self) -> "Cluster":
        next_pass = 0.0
        while self.fresh or self.released or self.running or self.held:
            self.fill_slots()
            if self.running and self.running[0][0] < next_pass:
                self.now, proc = heapq.heappop(self.running)
                self.end(proc)
                continue
            self.now, next_pass = next_pass, next_pass + MINUTE
            if self.running and not self.held:  # skip the passes that would find nothing new
                next_pass = max(next_pass, self.running[0][0] // MINUTE * MINUTE + MINUTE)
            self.make_a_pass()
        return self

    def fill_slots(self) -> None:
        while (self.released or self.fresh) and len(self.running) < self.slots:
            self.start((self.released or self.fresh).popleft())

    def start(self, proc: int) -> None:
        runs = self.begun.get(proc) or JobRuns(self.fresh_job)
        job, task = runs.job, self.tasks[proc]
        job = job._replace(status=RUNNING, since=int(self.now), provisioned_mb=round_up(job.request_mb))
        self.begun[proc] = runs._replace(job=job, starts=runs.starts + 1)
        heapq.heappush(self.running, (self.now + self.run_seconds(task, job), proc))

    def run_seconds(self, task: Task, job: Job) -> float:
        return task.seconds if task.peak_mb <= job.provisioned_mb else task.seconds * self.lost

    def end(self, proc: int) -> None:
        runs, task = self.begun.pop(proc), self.tasks[proc]
        job, seconds = runs.job, self.run_seconds(task, runs.job)
        runs = runs._replace(last_run_s=seconds, all_runs_s=runs.all_runs_s + seconds)
        self.endings += 1
        if task.peak_mb <= job.provisioned_mb:
            self.waste += (job.provisioned_mb - task.peak_mb) * seconds
            job = job._replace(status=COMPLETED, usage_mb=math.ceil(task.peak_mb * task.reported))
            self.succeeded.appendleft(as_sibling(runs._replace(job=job)))
            return
        self.waste += job.provisioned_mb * seconds
        self.kills += 1
        message = f"Job has gone over cgroup memory limit of {job.provisioned_mb} megabytes."
        job = job._replace(status=HELD, code=34, subcode=102, message=message, num_holds=job.num_holds + 1)
        self.begun[proc] = runs._replace(job=job, was_held_last=True, stops_by_starter=job.num_holds)
        self.held.append(proc)

    def make_a_pass(self) -> None:
        rule = self.policy.default
        if self.has_jobs_to_size() and self.kills and self.endings > self.endings_learned_from * RELEARN:
            newest = list(itertools.islice(self.succeeded, NEWEST))
            unfinished = as_siblings(list(self.begun.values()), (), self.now, newest, mean_killed_run(self.earlier))
            estimate = learn([*newest, *unfinished], self.earlier, self.first_mb, rule.max_memory_mb)
            self.learned, self.endings_learned_from = GroupEstimate(estimate, {}), self.endings
            self.fresh_job = self.after_a_pass(self.fresh_job)
            for proc in self.released:
                self.decide_about(proc)
        for proc in self.held:
            self.decide_about(proc)
        self.released.extend(proc for proc in self.held if self.begun[proc].job.status == IDLE)
        self.held.clear()

    def has_jobs_to_size(self) -> bool:
        rule = self.policy.default
        return bool((rule.learn_retries and self.held) or (rule.raise_siblings and (self.fresh or self.released)))

    def decide_about(self, proc: int) -> None:
        self.begun[proc] = self.begun[proc]._replace(job=self.after_a_pass(self.begun[proc].job))

    def after_a_pass(self, job: Job) -> Job:
        decision = decide([(job, NoLimits())], Context(self.policy, SITE, job.since, self.learned))
        if not (decision and decision.change and decision.new_mb):
            return job
        return job._replace(status=IDLE, request_mb=decision.new_mb, record=decision.change.record)
