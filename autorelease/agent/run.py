"""One pass of the agent: survey, apply, and say what was done."""

import time

import structlog

from autorelease.agent.apply import apply
from autorelease.agent.survey import Survey, survey
from autorelease.cli import output as render
from autorelease.cli.logs import progress
from autorelease.condor.queue import Reader
from autorelease.core.decision import Reason
from autorelease.core.holds import host_of
from autorelease.core.plan import Decision
from autorelease.errors import CondorError
from autorelease.units import count

log = structlog.get_logger()


def run_pass(reader: Reader, selection: str, *, as_json: bool, metrics_file: str | None) -> None:
    assert reader.schedd
    began = time.monotonic()
    planned = survey(reader, selection)
    setbacks, hosts = {}, set()
    done, total = 0, sum(1 for decision in planned.decisions if decision.record)
    for batch in apply(reader.schedd, planned.decisions):
        for decision in batch:
            log_outcome(decision)
            if not decision.record:
                setbacks[decision.job.id] = decision
            elif planned.suspects:
                hosts.add(host_of(decision.job))
        done += len(batch)
        progress("Writing", done, total)
    for host in hosts & planned.suspects.keys():  # the summary names them at every pass
        log.warning("host_out_of_memory", host=host, advice=planned.suspects[host])

    decisions = [setbacks.get(one.job.id, one) for one in planned.decisions]
    result = Survey(decisions, planned.other_holds, planned.suspects)
    problems = reader.problems + refusals(reader, decisions)
    seconds = round(time.monotonic() - began, 3)
    log.info("pass_done", **render.summary(reader, result), seconds=seconds)
    if as_json:
        render.print_json(reader, result, problems)
    if problems:
        raise CondorError(" ".join(problems))
    if metrics_file:
        from autorelease.agent.metrics import write_metrics

        write_metrics(metrics_file, decisions, seconds)


def log_outcome(decision: Decision) -> None:
    if decision.action == "raise":
        log.info("job_raised", **render.fields(decision))
    elif decision.reason == Reason.LARGEST_SLOT:
        log.info("job_waits_for_slot", **render.fields(decision))
    elif decision.reason == Reason.CHANGED:
        log.info("job_changed", job=decision.job.id, owner=decision.job.owner)


def refusals(reader: Reader, decisions: list[Decision]) -> list[str]:
    refused = [decision for decision in decisions if decision.reason == Reason.REFUSED]
    if not refused:
        return []
    return [
        f"{count(len(refused), 'job')} on {reader.queue.name} could not be changed, starting with "
        f"{refused[0].job.id}: {refused[0].why}. Check its QUEUE_SUPER_USERS, PROTECTED_JOB_ATTRS and "
        "IMMUTABLE_JOB_ATTRS."
    ]
