"""The reading half of a pass: the queue in, a plan out. dry-run prints it, explain quotes it, and run applies it."""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TypeVar

from autorelease import backlog
from autorelease.condor import classads
from autorelease.condor.ad_probe import AdProbe
from autorelease.condor.constraints import (
    IS_HELD,
    IS_IDLE,
    all_of,
    any_of,
    has_a_note,
    has_a_record,
    maybe_killed,
    share_of_jobs,
    still_as_raised,
    with_ids,
)
from autorelease.condor.jobs import read_job
from autorelease.condor.queue import PAGE
from autorelease.condor.reader import AWAITS_OTHER_POOLS, Examined, Progress, Reader
from autorelease.condor.selection import Scope
from autorelease.core.decision import Decision, Outcome, Reason
from autorelease.core.giving_up import size_by_hand
from autorelease.core.holds import suspect_hosts
from autorelease.core.job import HELD, IDLE, Job
from autorelease.core.plan import decide, decide_unreadable, within_max_releases
from autorelease.core.probe import Context
from autorelease.core.resource import MEMORY
from autorelease.deadline import Worker
from autorelease.errors import CondorError
from autorelease.siblings.fetch import Estimates, fetch_estimates
from autorelease.units import divide_up

T = TypeVar("T")
JOBS_SAMPLED = 400
SLOTS_FOR_ONE_SAMPLED = 30


@dataclass
class Plan:
    decisions: list[Decision] = field(default_factory=list)  # in the order of their jobs' ids
    other_holds: int = 0
    other_hold_labels: list[str] = field(default_factory=list)  # one for each, if they were asked for
    unread: int = 0  # jobs that there was no time to read
    counted: Counter[Outcome] = field(default_factory=Counter)  # held jobs that there was no need to read
    suspects: dict[str, str] = field(default_factory=dict)  # hosts that seem out of memory, and why
    problems: list[str] = field(default_factory=list)  # what could not be read, so that some jobs must wait
    cut_short_by: CondorError | None = None  # why the schedd stopped taking writes
    side_problems: list[str] = field(default_factory=list)  # what failed, and keeps no job waiting

    def outcomes(self) -> Counter[Outcome]:
        return Counter(decision.outcome for decision in self.decisions) + self.counted

    def update(self, newer: list[Decision]) -> None:
        by_id = {decision.job.id: decision for decision in (*self.decisions, *newer)}
        self.decisions = in_order(by_id.values())


@dataclass
class Survey:
    """One reading of the selected jobs. It fetches only those about which there may be something to decide."""

    reader: Reader
    scope: Scope
    progress: Progress = lambda _done, _total: None
    until: float = math.inf  # when the whole pass must be over, by time.monotonic(). Half is kept for writing.
    label_other_hold: Callable[[AdProbe], str] | None = None  # if so, every held job is read
    takes_samples: bool = False  # of the idle jobs that we raised
    may_count: bool = False  # held jobs that it cannot change, where there are very many, in place of reading them
    is_for_notices: bool = False
    estimates: Estimates = field(default_factory=Estimates)
    plan: Plan = field(default_factory=Plan)

    def make_plan(self) -> Plan:
        queue, policy, plan = self.reader.queue, self.reader.policy, self.plan
        idle_with_a_record = all_of(has_a_record(*policy.resources), IS_IDLE)
        # This is all that a quiet pass asks.
        counts = queue.count(all_of(any_of(IS_HELD, idle_with_a_record), self.scope.constraint))
        self.learn(seconds=(self.until - time.monotonic()) / 5)

        lining_up = self.start_lining_up(counts[HELD])
        candidates = self.estimates.idle_candidates(policy)
        if counts[IDLE] and policy.checks_slots:
            candidates += filter(None, [self.raised_jobs_to_read(counts[IDLE])])

        held = self.decide_held(counts[HELD], lining_up)
        plan.other_holds = max(0, counts[HELD] - len(held) - plan.unread - plan.counted.total())
        plan.suspects = suspect_hosts(decision.job for decision in held)
        idle = self.decide_about(all_of(IS_IDLE, any_of(*candidates))) if candidates else []
        plan.decisions = in_order(held + idle)
        plan.problems = self.reader.problems
        return plan

    def learn(self, seconds: float) -> None:
        if self.reader.policy.learns:
            self.estimates = fetch_estimates(self.reader.queue, self.reader.policy, self.scope.user, seconds)
            self.plan.side_problems += filter(None, [self.estimates.problem])

    @cached_property
    def held(self) -> str:
        """The held jobs that may need a decision."""
        return all_of(IS_HELD, "" if self.label_other_hold else maybe_killed(self.reader.policy))

    @cached_property
    def dormant(self) -> backlog.Dormant:
        queue = self.reader.queue
        return backlog.dormant_jobs(self.reader.policy, queue.now, queue.access.is_superuser)

    @property
    def fresh(self) -> str:
        return all_of(self.held, f"!({self.dormant.either})")

    def start_lining_up(self, total: int) -> Worker[backlog.Line] | None:
        """Where more are held than a pass may release, a child puts them in order while the idle jobs are sampled."""
        if not self.may_count or total <= max(PAGE, self.reader.policy.max_releases):
            return None
        fresh = all_of(self.fresh, self.scope.constraint)
        return Worker(math.inf, lambda: backlog.in_line(self.reader.queue, fresh, total))

    def decide_held(self, total: int, lining_up: Worker[backlog.Line] | None) -> list[Decision]:
        """Among very many, the fresh holds come first, so that no heap of dormant ones can use up the time."""
        if total <= PAGE or self.until == math.inf:
            return self.decide_about(self.held, total)
        if lining_up:
            line = lining_up.result()
            decisions, may_be_dormant = self.decide_first_in_line(line), total - len(line)
        else:
            dormant = all_of(self.held, self.dormant.either, self.scope.constraint)
            may_be_dormant = self.reader.queue.count(dormant).total()
            decisions = self.decide_about(self.fresh if may_be_dormant else self.held)  # the simpler is quicker
        if may_be_dormant > 0:
            decisions += self.decide_dormant(self.held, self.dormant)
        return within_max_releases(decisions, self.reader.policy.max_releases)

    def decide_first_in_line(self, line: backlog.Line) -> list[Decision]:
        """Read only until there are as many raises as a pass may make."""
        decisions, stop_at = list[Decision](), (time.monotonic() + self.until) / 2
        while line and time.monotonic() < stop_at:
            some, line = [Job(cluster, proc, "", HELD) for cluster, proc in line[:PAGE]], line[PAGE:]
            decisions += self.decide_about(with_ids(some), len(some))
            if sum(1 for decision in decisions if decision.new_mb) >= self.reader.policy.max_releases:
                self.plan.counted[Outcome(MEMORY, Reason.MAX_RELEASES)] += len(line)
                return decisions
        self.plan.unread += len(line)
        return decisions

    def decide_dormant(self, held: str, dormant: backlog.Dormant) -> list[Decision]:
        """The jobs that were given up on are read only if a sample shows that something has changed, such as a cap."""
        if not self.may_count:
            return self.decide_about(all_of(held, dormant.either))
        queue, policy, held = self.reader.queue, self.reader.policy, all_of(held, self.scope.constraint)
        self.plan.counted += backlog.count_too_old(queue, policy, all_of(held, dormant.too_old))
        given_up = all_of(held, dormant.given_up)
        counted = backlog.count_given_up(queue, policy, given_up)
        parts = divide_up(counted.total(), JOBS_SAMPLED)
        if parts > 1 and not self.finds_any(self.reader, all_of(given_up, any_share(parts)), self.needs_a_change):
            self.plan.counted += counted
            return []
        return self.decide_about(given_up, counted.total())

    def decide_with_other_pools(self) -> list[Decision]:
        """Take out of the plan the jobs that awaited other pools' slots, and decide about them anew."""
        plan, reader = self.plan, self.reader
        waiting = [decision.job for decision in plan.decisions if decision.why == AWAITS_OTHER_POOLS.why]
        if not waiting:
            return []
        plan.decisions = [decision for decision in plan.decisions if decision.why != AWAITS_OTHER_POOLS.why]
        reader.may_ask_other_pools = True
        decisions = self.decide_about(with_ids(waiting), len(waiting))
        plan.problems = reader.problems
        released = sum(1 for decision in plan.decisions if decision.new_mb)
        return within_max_releases(decisions, max(0, reader.policy.max_releases - released))

    def decide_about(self, which: str, at_most: int | None = None) -> list[Decision]:
        """`at_most` is a bound on the number of these jobs, which spares counting them if it is small."""
        reader, constraint = self.reader, all_of(which, self.scope.constraint)
        if at_most is None or at_most > PAGE:
            at_most = reader.queue.count(constraint).total()
        examined = reader.examine(constraint, at_most, self.decide_one, self.progress, self.until)
        self.plan.unread += examined.unread
        self.plan.other_hold_labels += [result for result in examined.results if isinstance(result, str)]
        decisions = [result for result in examined.results if isinstance(result, Decision)]
        return within_max_releases(decisions + self.about_the_skipped(examined), reader.policy.max_releases)

    def about_the_skipped(self, examined: Examined[T]) -> list[Decision]:
        """An unreadable job is read again, by its plain values alone, so that its owner can be told."""
        skipped = {job.id: Decision(job, self.reader.policy.default, None, *skip[:2]) for job, skip in examined.skipped}

        def decide_plainly(probe: AdProbe) -> Decision:
            job = read_job(probe.ad)
            decision = decide_unreadable(job, probe, skipped[job.id].why, self.context(probe, job))
            return self.with_what_to_tell(decision, probe)

        plain = [classads.only_plain_values(ad) for ad in examined.skipped_ads.values()]
        skipped.update((one.job.id, one) for one in self.reader.examine_ads(plain, decide_plainly).results)
        return list(skipped.values())

    def context(self, probe: AdProbe, job: Job) -> Context:
        return Context(self.reader.policy, probe.pool.site, self.reader.queue.now, self.estimates.of(job))

    def decide_one(self, probe: AdProbe) -> Decision | str | None:
        """This runs in the sandbox."""
        views = probe.views(self.reader.policy.resources)
        job = views[0][0]
        decision = decide(views, self.context(probe, job))
        if decision is None:
            return self.label_other_hold(probe) if self.label_other_hold and job.status == HELD else None
        kill, why, sizing, change = shared((decision.kill, decision.why, decision.sizing, decision.change))
        return self.with_what_to_tell(decision._replace(kill=kill, why=why, sizing=sizing, change=change), probe)

    def with_what_to_tell(self, decision: Decision, any_probe: AdProbe) -> Decision:
        if not self.is_for_notices:
            return decision
        probe = replace(any_probe, resource=decision.job.resource)
        by_hand_mb = size_by_hand(decision, probe, probe.pool.site)
        return decision._replace(by_hand_mb=by_hand_mb, notify_user=classads.string(probe.ad, "NotifyUser"))

    def raised_jobs_to_read(self, waiting: int) -> str:
        """A constraint for the idle jobs that we raised, or for enough of them to tell that nothing has changed.

        Thousands may wait for days, and reading them all would make every quiet pass slow. So the agent reads a
        sample, and those that have a note or are larger than the slots. It reads all once one of those needs a change.
        """
        resources = self.reader.policy.resources
        everyone = any_of(*map(still_as_raised, resources))
        if not self.takes_samples:
            return everyone
        few_slots = Reader(self.reader.queue, self.reader.policy)
        few_slots.slot_sample, few_slots.may_ask_other_pools = f"random({SLOTS_FOR_ONE_SAMPLED}) == 0", False
        few_slots.load_slots()
        parts = divide_up(waiting, JOBS_SAMPLED)
        suspects = [f"{has_a_note(one)} || {one.request} > {few_slots.slots.largest_read(one)}" for one in resources]
        # The cheapest test comes first.
        sample = all_of(has_a_record(*resources), any_of(any_share(parts), *suspects), everyone, IS_IDLE)
        if few_slots.slots.problem:
            self.reader.slots.problem = few_slots.slots.problem
            return ""
        if few_slots.slots.slots and not self.finds_any(few_slots, sample, self.is_in_doubt):
            return ""
        return everyone if parts == 1 or self.finds_any(self.reader, sample, self.needs_a_change) else sample

    def finds_any(self, reader: Reader, which: str, test: Callable[[AdProbe], bool]) -> bool:
        constraint = all_of(which, self.scope.constraint)
        examined = reader.examine_some(constraint, 3 * JOBS_SAMPLED, lambda probe: test(probe) or None)
        return bool(examined.results or examined.skipped or examined.unread)

    def is_in_doubt(self, probe: AdProbe) -> bool:
        """Whether a few slots are not enough to show that the job is well."""
        views = probe.views(self.reader.policy.resources)
        return any(job.record.wanted_mb > job.request_mb for job, _ in views) or self.decide_one(probe) is not None

    def needs_a_change(self, probe: AdProbe) -> bool:
        decision = self.decide_one(probe)
        return isinstance(decision, Decision) and decision.change is not None


def any_share(parts: int) -> str:
    return share_of_jobs(random.randrange(parts), parts) or "true"


def in_order(decisions: Iterable[Decision]) -> list[Decision]:
    return sorted(decisions, key=lambda decision: (decision.job.cluster, decision.job.proc))


@lru_cache(maxsize=4096)
def shared(value: T) -> T:
    """Return the first of equal values. Like jobs then share it, which halves their memory and the time to send it."""
    return value
