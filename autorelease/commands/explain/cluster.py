"""`explain` of a cluster or a DAG: how its jobs stand, and the plan for them."""

from collections import Counter

from autorelease.commands.explain.explanation import STATES, Explanation
from autorelease.commands.preview import preview
from autorelease.condor import classads, jobs
from autorelease.condor.attributes import IDENTITY, OF_RUNS
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import IS_DAGMAN, IS_HELD, all_of, history_older_than
from autorelease.condor.job_runs import read_all_runs
from autorelease.condor.queue import Queue
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Scope
from autorelease.core.decision import Decision
from autorelease.core.job import COMPLETED, IDLE, RUNNING, SCHEDULER_UNIVERSE
from autorelease.core.runs import JobRuns, kills_of, last_kill
from autorelease.units import plural

MOST_RECORDS = 10_000


def is_a_running_dag(ad: Ad) -> bool:
    return classads.source(ad, "JobUniverse") == str(SCHEDULER_UNIVERSE) and jobs.identify(ad).status in (IDLE, RUNNING)


def explain_cluster(reader: Reader, scope: Scope, word: str, sample: Ad, explanation: Explanation) -> None:
    queue, is_dag = reader.queue, is_a_running_dag(sample) or classads.source(sample, "DAGManJobId") == word
    members = all_of(scope.any_owner, f"({IS_DAGMAN}) =!= true" if is_dag else "")
    states = Counter({STATES[status]: number for status, number in queue.count(members).items() if status in STATES})
    all_are_queued = not is_dag and classads.source(sample, "TotalSubmitProcs") == str(states.total())
    finished = [] if all_are_queued else that_have_left(queue, members, sample)
    states += Counter(map(ending_of, finished))
    describe_states(explanation, f"{word} of {jobs.identify(sample).owner}", is_dag, states)
    describe_finished(explanation, reader, finished)

    plan = explanation.plan = preview(queue, reader.policy, Scope(members, me=scope.me))
    explanation.problems += plan.problems
    explanation.command = explanation.commands.autorelease(*next_command(queue, members, word, plan.decisions))
    explanation.fields = {"job": word, "states": states, "jobs": [decision.fields() for decision in plan.decisions]}


def describe_states(explanation: Explanation, name: str, is_dag: bool, states: Counter[str]) -> None:
    label, noun = ("DAG", "node") if is_dag else ("Cluster", "job")
    how = ", ".join(f"{number:,} {state}" for state, number in states.items())
    explanation.add(label, f"{name}: {plural(states.total(), noun)}" + (f"; {how}" if how else ""))


def describe_finished(explanation: Explanation, reader: Reader, finished: list[JobRuns]) -> None:
    if len(finished) == MOST_RECORDS:
        explanation.add("Note", f"Only the newest {MOST_RECORDS:,} that have left the queue are counted.")
    if kills := sum(kills_of(runs, last_kill(runs, reader.policy.named_holds)) for runs in finished):
        explanation.add("Kills", f"{kills:,} for memory, among those that have left the queue")


def ending_of(runs: JobRuns) -> str:
    if runs.job.status == COMPLETED and not runs.succeeded:
        return "failed"
    return STATES.get(runs.job.status, "removed")


def next_command(queue: Queue, members: str, word: str, decisions: list[Decision]) -> tuple[str, str]:
    if needy := [decision for decision in decisions if decision.needs_a_person]:
        return "explain", needy[0].job.id
    if any(decision.new_mb for decision in decisions):
        return "run", word
    if decisions:
        return "explain", decisions[0].job.id
    held = queue.query(all_of(IS_HELD, members), IDENTITY, 1)
    return ("explain", jobs.identify(held[0]).id) if held else ("report", word)


def that_have_left(queue: Queue, constraint: str, sample: Ad) -> list[JobRuns]:
    """Search the history as far back as the time when `sample` was submitted."""
    submitted = classads.source(sample, "QDate")
    until = history_older_than(submitted) if submitted.isdigit() else None
    return read_all_runs(queue.history(constraint, OF_RUNS, MOST_RECORDS, until))
