"""Replays workflow traces through the planner: python -m benchmarks.sizing FOLDER

Each CSV in the folder is a workflow, with the columns group, order, peak_mib and runtime_s.
docs/benchmarks.md has the method.
"""

import csv
import heapq
import itertools
import math
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from autorelease.core.idle import decide_idle
from autorelease.core.job import COMPLETED, HELD, IDLE, Basis, Job, Record
from autorelease.core.learn import Lesson, learn, percentile
from autorelease.core.past import Past
from autorelease.core.plan import decide_held
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Room, Site
from autorelease.units import round_up

PASS_SECONDS, SMALLEST_GROUP = 60, 10
RELEARN = 1.02  # learning again only once 2% more have finished keeps large groups quick
RULE = Rule(min_memory_mb=0, max_retries=1000, max_hold_age_s=math.inf, check_slots=False, raise_siblings=True)
POLICY, SITE = Policy(RULE), Site()


class Task(NamedTuple):
    peak_mb: int
    seconds: float
    reported: float = 1  # the part of its peak that a sample catches


class Cost(NamedTuple):
    waste: float  # killed runs, plus memory reserved and unused
    kills: float


class Plain:
    """The probe of a job with no expressions, in a pool with no limits."""

    def matches(self, expression: str) -> bool:
        return False

    def room(self, had_mb: int, wanted_mb: int) -> Room:
        return Room(0, Basis.NO_SLOTS)

    def submit_limit(self, had_mb: int, wanted_mb: int) -> None:
        return None

    def recipe_mb(self, above_mb: int) -> int:
        return 0

    def has_recipe(self) -> bool:
        return False

    def request_is_steady(self) -> bool:
        return True

    def periodic_effect(self, record: Record) -> None:
        return None


def simulate(tasks: list[Task], first_mb: int, slots: int, lost: float, scheme: str) -> Cost:  # noqa: C901
    """One cluster. `lost` is the part of its run time that a killed run lasts."""
    jobs = [Job(1, proc, "", IDLE, request_mb=first_mb) for proc in range(len(tasks))]
    fresh, released, held, finished = deque(range(len(tasks))), deque[int](), list[int](), list[Past]()
    running: list[tuple[float, int]] = []
    now, next_pass, waste, kills, lesson, learned_from = 0.0, 0.0, 0.0, 0, None, 0

    def change(proc: int, record: Record | None) -> None:
        if record:
            jobs[proc] = jobs[proc]._replace(status=IDLE, request_mb=record.to_mb, record=record)

    def teach(proc: int) -> None:
        if scheme == "oracle" and now >= first_rescue:
            change(proc, Record(to_mb=max(first_mb, round_up(tasks[proc].peak_mb))))
        for known in lessons:
            if (decision := decide_idle(jobs[proc], Plain(), POLICY, SITE, now, known)) and decision.change:
                change(proc, decision.change.record)

    # Idle jobs are raised as they start, by each lesson that set a new high: the same as at each pass, and faster.
    lessons: list[Lesson] = []
    first_rescue = math.inf
    while fresh or released or running or held:
        while (fresh or released) and len(running) < slots:
            proc = (released or fresh).popleft()
            teach(proc)
            fits = tasks[proc].peak_mb <= round_up(jobs[proc].request_mb)
            heapq.heappush(running, (now + tasks[proc].seconds * (1 if fits else lost), proc))
        if running and running[0][0] < next_pass:
            now, proc = heapq.heappop(running)
            task, job, slot_mb = tasks[proc], jobs[proc], round_up(jobs[proc].request_mb)
            if task.peak_mb <= slot_mb:
                waste += (slot_mb - task.peak_mb) * task.seconds
                usage_mb = math.ceil(task.peak_mb * task.reported)
                done = Past(job._replace(status=COMPLETED, usage_mb=usage_mb, code=0), last_run_s=task.seconds)
                finished.append(done)
            else:
                waste, kills = waste + slot_mb * task.seconds * lost, kills + 1
                jobs[proc] = job._replace(
                    status=HELD, code=34, subcode=102, provisioned_mb=slot_mb, num_holds=job.num_holds + 1
                )
                held.append(proc)
            continue
        now, next_pass = next_pass, next_pass + PASS_SECONDS
        if running and not held:  # skip the passes that would find nothing new
            next_pass = max(next_pass, running[0][0] // PASS_SECONDS * PASS_SECONDS + PASS_SECONDS)
        for proc in held:
            decision = decide_held(jobs[proc], Plain(), POLICY, SITE, now)
            if decision and decision.change:
                change(proc, decision.change.record)
                if scheme == "oracle":
                    change(proc, decision.change.record._replace(to_mb=round_up(tasks[proc].peak_mb)))
                released.append(proc)
                first_rescue = min(first_rescue, now)
        held.clear()
        if scheme == "siblings" and kills and (fresh or released) and len(finished) > learned_from * RELEARN:
            lesson, learned_from = learn(finished), len(finished)
            if lesson and all(lesson.typical_mb > known.typical_mb for known in lessons):
                lessons = [lesson]
    return Cost(waste, kills)


def one_giant(tasks: list[Task]) -> list[Task]:
    """Among the first to finish, where it misleads most."""
    return [tasks[0]._replace(peak_mb=min(10 * tasks[0].peak_mb, RULE.max_memory_mb)), *tasks[1:]]


VARIANTS: dict[str, Callable[[list[Task]], list[Task]]] = {
    "as traced": list,
    "one job 10 times larger": one_giant,
    "two kinds of job": lambda tasks: [
        task._replace(peak_mb=min(task.peak_mb * (4 if n % 2 else 1), RULE.max_memory_mb))
        for n, task in enumerate(tasks)
    ],
    "peaks reported at half": lambda tasks: [task._replace(reported=0.5) for task in tasks],
}


def read_groups(path: Path) -> list[list[Task]]:
    groups = defaultdict(list)
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in sorted(csv.DictReader(file), key=lambda row: float(row["order"])):
            groups[row["group"]].append(Task(max(1, math.ceil(float(row["peak_mib"]))), float(row["runtime_s"])))
    return [tasks for tasks in groups.values() if len(tasks) >= SMALLEST_GROUP]


def scenarios(groups: list[list[Task]]) -> Iterator[tuple[list[tuple[list[Task], int]], int, float]]:
    """The groups in which something fails with their first requests, the slots, and the time lost to a kill."""
    peaks = [sorted(task.peak_mb for task in tasks) for tasks in groups]
    firsts = [[percentile(mbs, percent) for mbs in peaks] for percent in (10, 50, 90)]
    for first in [*firsts, [128] * len(groups), [1024] * len(groups)]:
        failing = [(tasks, mb) for tasks, mb, mbs in zip(groups, first, peaks, strict=True) if mbs[-1] > round_up(mb)]
        for slots, lost in itertools.product((10, 50, 200), (0.5, 1)) if failing else ():
            yield failing, slots, lost


def score(path: Path, variant: str) -> dict[str, Cost]:
    """Each scheme's cost in one workflow, relative to doubling. Empty if nothing in it ever fails."""
    ratios = defaultdict(list)
    for groups, slots, lost in scenarios([VARIANTS[variant](tasks) for tasks in read_groups(path)]):
        total = {}
        for scheme in ("doubling", "siblings", "oracle"):
            costs = [simulate(tasks, first_mb, slots, lost, scheme) for tasks, first_mb in groups]
            total[scheme] = Cost(sum(cost.waste for cost in costs) or 1, sum(cost.kills for cost in costs))
            ratios[scheme].append(Cost(*(a / b for a, b in zip(total[scheme], total["doubling"], strict=True))))
    return {scheme: mean(costs) for scheme, costs in ratios.items()}


def mean(costs: list[Cost]) -> Cost:
    return Cost(*map(geometric_mean, zip(*costs, strict=True)))


def main(folder: str) -> None:
    if not (paths := sorted(Path(folder).glob("*.csv"))):
        sys.exit(f"No *.csv in {folder!r}. {__doc__}")
    print(f"{'Relative to doubling':28}{'raise_siblings':>16}{'oracle':>16}\n{'':28}" + "   waste   kills" * 2)

    def row(title: str, scores: list[dict[str, Cost]], note: str = "") -> None:
        figures = (figure for scheme in ("siblings", "oracle") for figure in mean([one[scheme] for one in scores]))
        print(f"{title:28}{''.join(f'{figure:8.3f}' for figure in figures)}{note}", flush=True)

    with ProcessPoolExecutor() as workers:
        pending = {variant: workers.map(score, paths, itertools.repeat(variant)) for variant in VARIANTS}
        for variant, found in pending.items():
            scores = {path.stem: one for path, one in zip(paths, found, strict=True) if one}
            if not scores:
                continue
            worst = max(one["siblings"].waste for one in scores.values())
            row(variant, list(scores.values()), f"   worst workflow's waste {worst:.3f}")
            for name, one in scores.items() if variant == "as traced" else ():
                row(f"  {name}", [one])


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "")
