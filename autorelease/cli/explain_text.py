"""`explain`: finds the job or the cluster, has the agent's own survey decide about it, and prints the story."""

import json
from collections import Counter

from autorelease.cli import plan_text, screen
from autorelease.cli.options import Setup
from autorelease.commands import preview
from autorelease.commands.explain import one_job
from autorelease.commands.explain.one_job import STATES, Explanation, Facts
from autorelease.condor import classads, jobs
from autorelease.condor.access import owner_of
from autorelease.condor.classads import Ad
from autorelease.condor.constraints import all_of
from autorelease.condor.queue import Queue
from autorelease.condor.reader import Reader
from autorelease.condor.selection import JOB_IDS, SCHEDULER_UNIVERSE, Scope, Word, naming, parse_selection, resolve
from autorelease.core.decision import NEEDS_A_PERSON, Decision
from autorelease.core.holds import OUT_OF_RESOURCES, host_of, low_sample_mb, suspect_hosts
from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED, Job
from autorelease.core.runs import JobRuns, kills_of, last_kill, peak_of
from autorelease.errors import BadInput
from autorelease.siblings.fetch import MOST_RECORDS, NAMES, read_all_runs
from autorelease.survey import survey
from autorelease.units import plural

NO_DECISION = dict.fromkeys(["action", "reason", "rule", "killed_at_mb", "new_request_mb", "why"])


def tell_story(setup: Setup, text: str, as_json: bool) -> list[str]:
    """Returns what could not be read."""
    if not JOB_IDS.fullmatch(text):
        raise BadInput(f"{text!r} is not a job (12.0), a range of jobs (12.0-9), a cluster or a DAG (12).")
    selection, policy = parse_selection([text]), setup.with_values(setup.load_policy())
    queue = setup.open_queue(policy, one_job.ATTRIBUTES)
    commands = setup.commands._replace(name=setup.commands.name or queue.saved_from)
    reader, scope, explanation = Reader(queue, policy), resolve(selection, queue), Explanation(commands, queue.now)
    ads = find(reader, scope, selection.words[0])
    if len(ads) == 1 and not is_a_running_dag(ads[0]):
        tell_of_job(reader, scope, ads[0], explanation, as_json)
    else:
        tell_of_many(reader, scope, text, ads[0], explanation, as_json)
    return reader.problems


def find(reader: Reader, scope: Scope, word: Word) -> list[Ad]:
    """Whole ads: the job's if the word names only one, and else two of them."""
    queue, is_one_job = reader.queue, word.procs is not None and len(word.procs) == 1
    ads = queue.query(naming([word]), [], 2) or queue.query(scope.any_owner, [], 2)
    if is_one_job and len(ads) == 2 and jobs.identify(ads[0]).id == jobs.identify(ads[1]).id:
        owners = " and ".join(jobs.identify(ad).owner for ad in ads)
        raise BadInput(
            f"{queue.name} has more than one job {word.text}, of {owners}, as when it is from several schedds. "
            "Save one schedd's queue, with condor_q -name SCHEDD."
        )
    was_alone = len(ads) == 1 and (is_one_job or classads.source(ads[0], "TotalSubmitProcs") in ("", "1"))
    if len(ads) < 2 and not was_alone:
        ads += queue.history(naming([word]), [], 1 if is_one_job else 2 - len(ads))
    if not ads:
        raise BadInput(f"There is no job {word.text} in the queue or the history of {queue.name}.")
    return ads


def is_a_running_dag(ad: Ad) -> bool:
    is_dagman = classads.source(ad, "JobUniverse") == str(SCHEDULER_UNIVERSE)
    return is_dagman and jobs.identify(ad).status not in (COMPLETED, REMOVED, HELD)


def decision_for(job: Job, reader: Reader, scope: Scope) -> Decision | None:
    """From the same survey as dry-run's: of the whole queue, if max_releases could matter."""
    queue = reader.queue
    if job.status not in (IDLE, HELD):
        return None
    everyones = Scope(user=scope.me if scope.me and owner_of(scope.me) == job.owner else None)
    is_busy = (
        job.status == HELD
        and queue.count(all_of(f"JobStatus == {HELD}", everyones.constraint))[HELD] > reader.policy.max_releases
    )
    planned = survey(reader, everyones if is_busy else scope)
    return next((decision for decision in planned.decisions if decision.job.id == job.id), None)


def tell_of_job(reader: Reader, scope: Scope, ad: Ad, explanation: Explanation, as_json: bool) -> None:
    job = jobs.identify(ad)
    decision = decision_for(job, reader, scope)
    if job.status in (IDLE, HELD):
        reader.load_slots()
    examined = reader.examine_ads([ad], lambda probe: one_job.gather(probe, reader.policy, decision, explanation.now))
    more: dict[str, object] = {}
    for _, skip in examined.skipped:
        decision = Decision(job, reader.policy.default, None, skip.reason, skip.why)
        explanation.add("Job", f"{job.id} of {job.owner}, {STATES.get(job.status, 'running')}")
        one_job.describe_decision(explanation, decision)
    for facts in examined.results:
        job, more = facts.runs.job, figures_of(facts)
        one_job.explain(facts, decision, explanation)
        explanation.add("Note", *about_its_host(reader, job))
    if decision and scope.me and owner_of(scope.me) != job.owner:
        explanation.add("Note", f"Only a pass by {job.owner} or by a queue superuser acts on this job.")
    if job.status in (IDLE, HELD):
        explanation.add("Note", *reader.queue.caveats)
    known = {"job": job.id, "owner": job.owner, "resource": job.resource.name, "request_mb": job.request_mb or None}
    state = {"status": STATES.get(job.status, "running"), "retries": job.retries}
    show(explanation, as_json, {**known, **NO_DECISION, **(decision.fields() if decision else {}), **state, **more})


def figures_of(facts: Facts) -> dict[str, object]:
    runs, has_exited = facts.runs, facts.runs.job.status == COMPLETED
    return {
        "kills": kills_of(runs, facts.kill),
        "peak_mb": peak_of(runs, facts.kill) or None,
        "exit_code": runs.exit_code if has_exited and runs.exit_signal is None else None,
        "exit_signal": runs.exit_signal if has_exited else None,
    }


def about_its_host(reader: Reader, job: Job) -> list[str]:
    if job.status == COMPLETED or not low_sample_mb(job):
        return []
    kills = f"(HoldReasonCode ?: LastHoldReasonCode) == {OUT_OF_RESOURCES}"
    killed = reader.examine(kills, reader.queue.count(kills).total(), lambda probe: jobs.read_job(probe.ad))
    advice = suspect_hosts(killed.results).get(host_of(job))
    return [advice] if advice else []


def tell_of_many(reader: Reader, scope: Scope, text: str, sample: Ad, explanation: Explanation, as_json: bool) -> None:
    queue, is_dag = reader.queue, is_a_running_dag(sample) or classads.source(sample, "DAGManJobId") == text
    nodes = all_of(scope.any_owner, f"JobUniverse =!= {SCHEDULER_UNIVERSE}" if is_dag else "")
    states = Counter({STATES[status]: number for status, number in queue.count(nodes).items() if status in STATES})
    all_are_queued = not is_dag and classads.source(sample, "TotalSubmitProcs") == str(states.total())
    finished = [] if all_are_queued else that_have_left(queue, nodes, sample)
    states.update(
        "failed" if one.job.status == COMPLETED and not one.succeeded else STATES.get(one.job.status, "removed")
        for one in finished
    )
    states = +states
    kind, counted = ("DAG", "node") if is_dag else ("Cluster", "job")
    how = ", ".join(f"{number:,} {state}" for state, number in states.items())
    explanation.add(
        kind, f"{text} of {jobs.identify(sample).owner}: {plural(states.total(), counted)}{'; ' if how else ''}{how}"
    )
    if len(finished) == MOST_RECORDS:
        explanation.add("Note", f"Only the newest {MOST_RECORDS:,} that have left the queue are counted.")
    if kills := sum(kills_of(runs, last_kill(runs, reader.policy.memory_holds)) for runs in finished):
        explanation.add("Kills", f"{kills:,} for memory, among those that have left the queue")

    planned = survey(reader, Scope(nodes, me=scope.me))
    needy_first = sorted(planned.decisions, key=lambda decision: decision.reason not in NEEDS_A_PERSON)
    if needy_first and needy_first[0].reason not in NEEDS_A_PERSON and any(one.new_mb for one in needy_first):
        explanation.command = explanation.commands.autorelease("run", text)
    elif held := [one.job for one in needy_first] or list(
        map(jobs.identify, queue.query(all_of(f"JobStatus == {HELD}", nodes), NAMES, 1))
    ):
        explanation.command = explanation.commands.autorelease("explain", held[0].id)
    else:
        explanation.command = explanation.commands.autorelease("report", text)
    if as_json:
        show(explanation, True, {"job": text, "states": states, "jobs": [one.fields() for one in planned.decisions]})
        return
    title = "\n".join(screen.labelled(explanation.lines))
    other_holds = preview.other_holds_by_cause(queue, Scope(nodes), planned)
    if planned.decisions or other_holds:
        plan_text.print_table(title, planned, other_holds, [*preview.about_plan(planned), *queue.caveats])
    else:
        print(title, *map(screen.wrapped, queue.caveats), sep="\n")
    print(f"\nType  {explanation.command}")


def that_have_left(queue: Queue, constraint: str, sample: Ad) -> list[JobRuns]:
    """The search of the history ends at the time when `sample` was submitted."""
    submitted = classads.source(sample, "QDate")
    until = f"EnteredCurrentStatus < {submitted}" if submitted.isdigit() else None
    return read_all_runs(queue.history(constraint, NAMES, MOST_RECORDS, until))


def show(explanation: Explanation, as_json: bool, fields: dict[str, object]) -> None:
    if as_json:
        told: dict[str, list[str]] = {}
        for label, text in explanation.lines:
            told.setdefault(label.lower().replace(" ", "_"), []).append(text)
        print(json.dumps({**fields, "explanation": told, "command": explanation.command}, indent=2))
        return
    before = ["", *(label for label, _ in explanation.lines)]
    lines = [
        ("" if label == last != "Note" else label, text)
        for (label, text), last in zip(explanation.lines, before, strict=False)
    ]
    print(*screen.labelled(lines, margin=11), sep="\n")
    if explanation.command:
        print(f"{'Type':11}{explanation.command}")  # on one line, to be copied
