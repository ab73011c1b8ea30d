"""The Prometheus textfile. Its labels are the schedd's name, rules' names and our own codes: never a job's text."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from autorelease.core import notices
from autorelease.core.decision import ACTIONS, NEEDS_A_PERSON, Decision
from autorelease.core.job import NoticeState
from autorelease.core.policy import Policy
from autorelease.core.resource import RESOURCES
from autorelease.survey import Plan

MEANINGS = {
    "last_success_timestamp_seconds": "When the last good pass ended.",
    "pass_duration_seconds": "How long the last pass took.",
    "dry_run": "1 if the last pass was only a preview.",
    "jobs": "Jobs in the last pass.",
    "jobs_needing_a_person": "Jobs on which autorelease has given up.",
    "jobs_given_up": "The same jobs, by what stopped them.",
    "jobs_with_a_failed_notice": "Jobs whose owner could not be told.",
    "raises_total": "Raises made.",
    "given_up_total": "Times that autorelease has given up on a job.",
}


class Series(NamedTuple):
    metric: str  # without the prefix
    labels: tuple[tuple[str, str], ...]


Samples = dict[Series, float]


def samples_of(schedd: str, plan: Plan, policy: Policy, seconds: float, is_preview: bool = False) -> Samples:
    """One pass's figures. Those of a counter are what the pass adds to it."""
    figures = [*gauges(plan), *counters([] if is_preview else plan.decisions, policy)]
    figures += [("pass_duration_seconds", {}, seconds), ("dry_run", {}, int(is_preview))]
    if not plan.problems:
        figures.append(("last_success_timestamp_seconds", {}, time.time()))
    return {
        Series(metric, tuple(sorted({**labels, "schedd": schedd}.items()))): value for metric, labels, value in figures
    }


def gauges(plan: Plan) -> Iterator[tuple[str, dict[str, str], float]]:
    by_reason, by_resource, by_cause = Counter[str](), Counter[str](), Counter[str]()
    for outcome, jobs in plan.outcomes().items():
        by_reason[outcome.reason] += jobs
        if outcome.given_up_for is not None:
            by_resource[outcome.resource.name] += jobs
            by_cause[outcome.given_up_for] += jobs
    for reason, action in ACTIONS.items():
        yield "jobs", {"action": action, "reason": reason.value}, by_reason[reason]
    for resource in RESOURCES:
        yield "jobs_needing_a_person", {"resource": resource.name}, by_resource[resource.name]
    for reason in sorted(NEEDS_A_PERSON):
        yield "jobs_given_up", {"reason": reason.value}, by_cause[reason]
    not_told = notices.unsent(plan.decisions, as_the_site=True, state=NoticeState.TRIED)
    yield "jobs_with_a_failed_notice", {}, len(not_told)


def counters(decisions: list[Decision], policy: Policy) -> Iterator[tuple[str, dict[str, str], float]]:
    """Every rule is there from the start, or Prometheus would miss its first increase."""
    raises = Counter(decision.rule.name for decision in decisions if decision.action == "raise")
    given_up = Counter(decision.rule.name for decision in decisions if decision.gives_up)
    for rule in policy.enabled_rules:
        yield "raises_total", {"rule": rule.name or "default"}, raises[rule.name]
        yield "given_up_total", {"rule": rule.name or "default"}, given_up[rule.name]


def write_metrics(path: str, new: Samples) -> list[str]:
    """Replace the file, and return what went wrong. Counters go on from what it had, and other schedds stay in it."""
    from prometheus_client import CollectorRegistry, Metric, write_to_textfile  # a tenth of a quiet pass to load

    samples = carried_over(path)
    for series, value in new.items():
        samples[series] = value + samples.get(series, 0) if series.metric.endswith("_total") else value
    families = {}
    for metric, meaning in MEANINGS.items():
        kind = "counter" if metric.endswith("_total") else "gauge"
        families[metric] = Metric(f"autorelease_{metric.removesuffix('_total')}", meaning, kind)
    for series, value in samples.items():
        families[series.metric].add_sample(f"autorelease_{series.metric}", dict(series.labels), value)

    class File(CollectorRegistry):
        def collect(self) -> Iterator[Metric]:
            return (family for family in families.values() if family.samples)

    try:
        write_to_textfile(path, File())  # by way of a temporary file and a rename
    except OSError as error:
        return [f"The pass is done, but --metrics-file {path!r} cannot be written: {error.strerror}."]
    return []


def carried_over(path: str) -> Samples:
    """Release 0.2.0 did not name the schedd, and its series would stand beside ours for ever."""
    from prometheus_client.parser import text_string_to_metric_families

    samples: Samples = {}
    with contextlib.suppress(OSError, ValueError):
        for family in text_string_to_metric_families(Path(path).read_text()):
            for name, labels, value, *_ in family.samples:
                if name.removeprefix("autorelease_") in MEANINGS and "schedd" in labels:
                    samples[Series(name.removeprefix("autorelease_"), tuple(sorted(labels.items())))] = value
    return samples
