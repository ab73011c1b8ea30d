"""Replays workflow traces through the planner: python -m benchmarks.sizing FOLDER

Each CSV in the folder is a workflow, with the columns group, order, peak_mib and runtime_s.
docs/benchmarks.md has the method.
"""

import csv
import itertools
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from autorelease.core.alike import program_of
from autorelease.core.job import IDLE, Job
from autorelease.core.policy import Policy, Rule
from autorelease.units import divide_up, round_up
from benchmarks.cluster import Cluster, Task

SMALLEST_GROUP = 10
DOUBLING = Rule(min_memory_mb=0, max_retries=1000)
SCHEMES = {
    "both keys": replace(DOUBLING, learn_retries=True, raise_siblings=True),
    "learn_retries": replace(DOUBLING, learn_retries=True),
    "default policy": Rule(max_retries=1000),
}


class Workload(NamedTuple):
    change: Callable[[list[Task]], list[Task]] = list
    resubmitted: Callable[[list[Task]], list[Task]] | None = None  # if so, each group's first half ran earlier
    stranger: Job | None = None  # if so, that half were jobs like this one, and 16 times larger


class Cost(NamedTuple):
    waste: float
    kills: float


def scaled(task: Task, factor: float) -> Task:
    return task._replace(peak_mb=min(math.ceil(task.peak_mb * factor), DOUBLING.max_memory_mb))


def python(script: str) -> str:
    return program_of("/usr/bin/python3", script)


SCORED = Job(1, 0, "alice", IDLE, program=python("fit.py"), request_mb=1024)
WORKLOADS = {
    "as traced": Workload(),
    "two kinds of job": Workload(lambda tasks: [scaled(task, 4 if n % 2 else 1) for n, task in enumerate(tasks)]),
    "peaks reported at half": Workload(lambda tasks: [task._replace(reported=0.5) for task in tasks]),
    "one job 10 times larger": Workload(lambda tasks: [scaled(tasks[0], 10), *tasks[1:]]),  # first, to mislead most
    "a second submission": Workload(resubmitted=list),
    "the same, half the size": Workload(resubmitted=lambda tasks: [scaled(task, 0.5) for task in tasks]),
    "unlike requests in a cluster": Workload(resubmitted=list, stranger=SCORED._replace(request_mb=16 * 1024)),
    "another script ran earlier": Workload(resubmitted=list, stranger=SCORED._replace(program=python("other.py"))),
}


def read_groups(path: Path) -> list[list[Task]]:
    groups = defaultdict(list)
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in sorted(csv.DictReader(file), key=lambda row: float(row["order"])):
            groups[row["group"]].append(Task(max(1, math.ceil(float(row["peak_mib"]))), float(row["runtime_s"])))
    return [tasks for tasks in groups.values() if len(tasks) >= SMALLEST_GROUP]


def first_requests(tasks: list[Task]) -> list[int]:
    """What an owner might ask for: the group's 10th, 50th or 90th percentile, 128 MB or 1 GB."""
    peaks = sorted(task.peak_mb for task in tasks)
    return [*(peaks[divide_up(len(peaks) * percent, 100) - 1] for percent in (10, 50, 90)), 128, 1024]


def scored_part(tasks: list[Task], workload: Workload) -> list[Task]:
    return workload.resubmitted(tasks[len(tasks) // 2 :]) if workload.resubmitted else tasks


def simulate(tasks: list[Task], first_mb: int, slots: int, lost: float, rule: Rule, workload: Workload) -> Cluster:
    cluster = Cluster(scored_part(tasks, workload), first_mb, slots, lost, Policy(rule))
    # The product's own rule says whether the first half is learned from.
    if workload.resubmitted and rule.learn_retries and (workload.stranger or SCORED).kind == SCORED.kind:
        half = [scaled(task, 16 if workload.stranger else 1) for task in tasks[: len(tasks) // 2]]
        cluster.earlier = list(Cluster(half, first_mb, slots, lost, Policy(rule)).run().succeeded)
    return cluster.run()


def scenarios(
    groups: list[list[Task]], workload: Workload
) -> Iterator[tuple[list[tuple[list[Task], int]], int, float]]:
    """The groups in which something fails with their first requests, the slots, and the part lost to a kill."""
    for firsts in zip(*map(first_requests, groups), strict=True):
        failing = [
            (tasks, first_mb)
            for tasks, first_mb in zip(groups, firsts, strict=True)
            if any(task.peak_mb > round_up(first_mb) for task in scored_part(tasks, workload))
        ]
        if failing:
            yield from ((failing, slots, lost) for slots, lost in itertools.product((10, 50, 200), (0.5, 1)))


def score(path: Path, name: str, schemes: dict[str, Rule] = SCHEMES) -> dict[str, Cost]:
    """Each scheme's cost in one workflow, relative to doubling. Empty if nothing in it ever fails."""
    workload, ratios = WORKLOADS[name], defaultdict(list)
    for groups, slots, lost in scenarios(list(map(workload.change, read_groups(path))), workload):
        costs = {}
        for scheme, rule in {"doubling": DOUBLING, **schemes}.items():
            runs = [simulate(tasks, first_mb, slots, lost, rule, workload) for tasks, first_mb in groups]
            costs[scheme] = Cost(sum(run.waste for run in runs) or 1, sum(run.kills for run in runs))
        for scheme in schemes:
            ratios[scheme].append(
                Cost(*(ours / base for ours, base in zip(costs[scheme], costs["doubling"], strict=True)))
            )
    return {scheme: mean(costs) for scheme, costs in ratios.items()}


def mean(costs: list[Cost]) -> Cost:
    return Cost(*map(geometric_mean, zip(*costs, strict=True)))


def row(title: str, scores: list[dict[str, Cost]]) -> None:
    figures = "".join("{:8.3f} /{:6.3f}".format(*mean([one[scheme] for one in scores])) for scheme in SCHEMES)
    worst = (max(one[scheme].waste for one in scores) for scheme in ("both keys", "learn_retries"))
    print(f"{title:30}{figures}" + ("{:10.2f}{:6.2f}".format(*worst) if len(scores) > 1 else ""), flush=True)


def main(folder: str) -> None:
    if not (paths := sorted(Path(folder).glob("*.csv"))):
        sys.exit(f"No *.csv in {folder!r}. {__doc__}")
    print(f"{'Waste / kills':30}{''.join(f'{scheme:>16}' for scheme in SCHEMES)}  their worst workflow")
    with ProcessPoolExecutor() as workers:
        pending = {name: workers.map(score, paths, itertools.repeat(name)) for name in WORKLOADS}
        for name, results in pending.items():
            scores = {path.stem: one for path, one in zip(paths, results, strict=True) if one}
            if scores:
                row(name, list(scores.values()))
            for workflow, one in scores.items() if name == "as traced" else ():
                row(f"  {workflow}", [one])


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "")
