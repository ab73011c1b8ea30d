"""The planner, driven through seeded timelines in which machines come and go, passes die, and two copies disagree."""

import random
from dataclasses import dataclass, field

from builders import NOW, World, decide_job, killed

from autorelease.core.job import HELD, IDLE, SlotEvidence
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Site, SlotFit

MINUTE, PATIENCE, A_FEW_PASSES = 60, 20, 4
SIZES = [2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768, 65536]
SITES, OWNERS = Policy(), Policy(Rule(max_memory_mb=8192))


@dataclass
class Machine:
    mb: int
    away: set = field(default_factory=set)  # the minutes in which the collector does not list it
    draining: set = field(default_factory=set)


@dataclass
class Pool(World):
    machines: tuple = ()
    minute: int = 0

    def largest(self, draining=True):
        seen = [one for one in self.machines if self.minute not in one.away]
        return max((one.mb for one in seen if draining or self.minute not in one.draining), default=0)

    def fit(self, had_mb, wanted_mb):
        if not (mb := self.largest()):
            return SlotFit(0, SlotEvidence.NO_SLOTS)
        basis = SlotEvidence.CHECKED if mb >= had_mb else SlotEvidence.ELSEWHERE
        return SlotFit(min(mb, wanted_mb), basis, mb <= wanted_mb, min(self.largest(draining=False), wanted_mb))


def outages(chance, longest):
    """The minutes of a few outages in the first two hours."""
    starts = [chance.randrange(120) for _ in range(chance.randrange(3))]
    return {minute for start in starts for minute in range(start, start + chance.randint(1, longest))}


def machines_for(chance):
    restarts = [chance.randrange(120) for _ in range(chance.randrange(3))]  # of the collector
    machines = []
    for _ in range(chance.randint(1, 4)):
        late = {minute for start in restarts for minute in range(start, start + chance.randint(1, 5))}
        leaves = set(range(chance.randrange(120), 999)) if chance.random() < 0.2 else set()
        arrives = set(range(chance.randrange(120))) if chance.random() < 0.2 else set()
        machines.append(
            Machine(chance.choice(SIZES), outages(chance, 45) | late | leaves | arrives, outages(chance, 30))
        )
    return tuple(machines)


def written(job, change, writes):
    """The job after the first `writes` writes of a change, as the next pass reads it."""
    if writes >= 1:
        job = job._replace(record=change.intent or change.record)
    if writes >= 2 and change.request_mb:
        job = job._replace(request_mb=change.request_mb, record=job.record._replace(to_mb=change.request_mb))
    if writes >= 3:
        job = job._replace(record=change.record, status=IDLE if change.release_as else job.status)
    return job


def run(seed):
    """Yield the pool, the job and both copies' decisions at each minute. The pool is too busy to start the job."""
    chance = random.Random(seed)
    job, machines = killed(chance.choice(SIZES[:-1]), since=NOW), machines_for(chance)
    for minute in range(240):
        pool, now, decisions = Pool(machines=machines, minute=minute), NOW + minute * MINUTE, []
        # The site's copy answers the hold, since whichever does so sets the size that is wanted.
        for policy in [SITES] if job.status == HELD else chance.sample([SITES, OWNERS], 2):
            decision = decide_job(job, pool, policy, Site(), now)
            if decision and decision.change:
                dies = minute < 170 and minute % 3 == 0 and chance.random() < 0.5
                was, job = job.status, written(job, decision.change, chance.randrange(3) if dies else 3)
                job = job._replace(since=now) if job.status != was else job
                decisions.append(decision)
        yield pool, job, decisions


def is_without_a_slot(pool, job):
    return pool.largest() < (job.request_mb if job.status == IDLE else max(job.request_mb, job.provisioned_mb + 1))


def test_timelines():
    seen = set()
    for seed in range(300):
        last_with_a_slot, without_a_slot, before = 0, 0, None
        for pool, job, decisions in run(seed):
            for decision in decisions:
                seen.add("gives_up" if decision.gives_up else decision.reason)
                if decision.gives_up or decision.action == "lower":
                    assert pool.minute - last_with_a_slot >= PATIENCE, seed
            if pool.largest(draining=False) >= job.request_mb and not is_without_a_slot(pool, job) and job == before:
                last_with_a_slot = pool.minute
            without_a_slot = without_a_slot + 1 if pool.largest() and is_without_a_slot(pool, job) else 0
            assert (
                without_a_slot <= PATIENCE + A_FEW_PASSES or job.was_given_up or job.request_mb < before.request_mb
            ), seed
            assert pool.minute < 200 or not decisions, seed  # the pool has long been still
            before = job
        largest_mb, wanted_mb = pool.largest(), min(2 * job.provisioned_mb, 65536)
        if largest_mb > job.provisioned_mb:
            assert (job.status, job.request_mb, job.retries) == (IDLE, min(largest_mb, wanted_mb), 1), seed
            assert not job.was_given_up, seed
        elif largest_mb:
            assert job.was_given_up, seed
    assert seen >= {"retry", "restored", "taken_back", "has_a_slot", "largest_slot", "gives_up"}
