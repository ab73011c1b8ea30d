"""`explain` of a cluster, a DAG or an owner: how its jobs stand, and the plan for them."""

from collections import Counter

from autorelease.commands.explain.explanation import STATES, Explanation
from autorelease.commands.preview import preview
from autorelease.condor import classads, jobs
from autorelease.condor.attributes import IDENTITY, OF_RUNS
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import IS_DAGMAN, IS_FINISHED, IS_HELD, all_of, history_older_than
from autorelease.condor.job_runs import read_all_runs
from autorelease.condor.queue import Queue
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Scope, Word
from autorelease.core.decision import Decision
from autorelease.core.job import COMPLETED, IDLE, RUNNING, SCHEDULER_UNIVERSE
from autorelease.core.runs import JobRuns, kills_of, last_kill
from autorelease.units import WEEK, plural

MOST_RECORDS = 10_000


def is_a_dag(ad: Ad) -> bool:
    """DAGMan says so in its ad only once it has run for a while."""
    may_be_starting = jobs.identify(ad).status in (IDLE, RUNNING)
    has_said_so = bool(classads.source(ad, "DAG_NodesTotal"))
    return classads.source(ad, "JobUniverse") == str(SCHEDULER_UNIVERSE) and (may_be_starting or has_said_so)


def explain_cluster(reader: Reader, scope: Scope, named: Word, sample: Ad, explanation: Explanation) -> None:
    queue, word, kind = reader.queue, named.text, kind_of(named, sample)
    members = all_of(scope.any_owner, f"({IS_DAGMAN}) =!= true" if kind == "DAG" else "")
    queued = queue.count(all_of(members, f"!({IS_FINISHED})"))
    states = Counter({STATES[status]: number for status, number in queued.items() if status in STATES})
    finished = read_all_runs(queue.query(all_of(members, IS_FINISHED), OF_RUNS, MOST_RECORDS))
    if kind != "Cluster" or classads.source(sample, "TotalSubmitProcs") != str(states.total() + len(finished)):
        submitted = queue.now - WEEK if kind == "Owner" else classads.source(sample, "QDate")
        finished += that_have_left(queue, members, str(submitted))
    states += Counter(map(ending_of, finished))
    describe_states(explanation, kind, word if kind == "Owner" else f"{word} of {jobs.identify(sample).owner}", states)
    describe_finished(explanation, reader, finished)

    plan = explanation.plan = preview(queue, reader.policy, Scope(members, me=scope.me))
    explanation.problems += plan.problems
    explanation.command = explanation.commands.autorelease(*next_command(queue, members, word, plan.decisions))
    explanation.fields = {"job": word, "states": states, "jobs": [decision.fields() for decision in plan.decisions]}


def kind_of(named: Word, sample: Ad) -> str:
    if named.cluster is None:
        return "Owner"
    return "DAG" if is_a_dag(sample) or classads.source(sample, "DAGManJobId") == named.text else "Cluster"


def describe_states(explanation: Explanation, label: str, name: str, states: Counter[str]) -> None:
    noun = "node" if label == "DAG" else "job"
    how = ", ".join(f"{number:,} {state}" for state, number in states.items())
    explanation.add(label, f"{name}: {plural(states.total(), noun)}" + (f"; {how}" if how else ""))


def describe_finished(explanation: Explanation, reader: Reader, finished: list[JobRuns]) -> None:
    if len(finished) >= MOST_RECORDS:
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


def that_have_left(queue: Queue, constraint: str, submitted: str) -> list[JobRuns]:
    """Search the history as far back as the time when they were submitted."""
    until = history_older_than(submitted) if submitted.isdigit() else None
    return read_all_runs(queue.history(constraint, OF_RUNS, MOST_RECORDS, until))
