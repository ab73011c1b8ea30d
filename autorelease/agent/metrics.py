"""A Prometheus textfile about the last good pass. Its labels are our own codes, never a job's text."""

import time
from collections import Counter

from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

from autorelease.core.decision import ACTIONS, Decision
from autorelease.core.resource import RESOURCES


def write_metrics(path: str, decisions: list[Decision], seconds: float) -> list[str]:
    """What went wrong, if anything."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"autorelease_{name}", meaning, labels, registry=registry)

    gauge("last_success_timestamp_seconds", "When the last good pass ended.").set(time.time())
    gauge("pass_duration_seconds", "How long the last good pass took.").set(seconds)
    jobs = gauge("jobs", "Jobs in the last good pass.", "action", "reason")
    by_reason = Counter(decision.reason for decision in decisions)
    for reason, action in ACTIONS.items():
        jobs.labels(action, reason.value).set(by_reason[reason])
    stopped = gauge("jobs_needing_a_person", "Jobs on which autorelease has given up.", "resource")
    by_resource = Counter(decision.job.resource for decision in decisions if decision.needs_a_person)
    for resource in RESOURCES:
        stopped.labels(resource.name).set(by_resource[resource])
    try:
        write_to_textfile(path, registry)  # by way of a temporary file and a rename
    except OSError as error:
        return [f"The pass is done, but --metrics-file {path!r} cannot be written: {error.strerror}."]
    return []
