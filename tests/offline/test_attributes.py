"""An attribute that code reads but condor/attributes.py does not list would be silently undefined."""

import itertools
import re

from builders import NOW, ad_of, with_probe
from helpers import cases

from autorelease.commands.explain.ad_facts import gather
from autorelease.condor import attributes, classads, job_runs, jobs
from autorelease.condor.expressions import STRING
from autorelease.core.plan import decide
from autorelease.core.policy import Policy, Rule
from autorelease.core.probe import Context, Site
from autorelease.core.resource import RESOURCES

POLICY = Policy(Rule(raise_disk=True))
READ = re.compile(rf"{STRING}|(?<![\w.])([A-Z]\w*)(?![\w(])")  # our own expressions spell an attribute with a capital
SET_BY_US = {"CurrentTime", "NumShadowStarts", "JobRunCount", "NumJobMatches", "NumJobStarts", "ReleaseReason"}


def names_read_by(work, monkeypatch):
    """Over all the hold cases, each with every rare attribute's code path switched on."""
    names, evaluate = set(), classads.value

    def noting(ad, text, *more):
        names.update(READ.findall(text))
        return evaluate(ad, text, *more)

    monkeypatch.setattr(classads, "value", noting)
    for resource, hold in itertools.product(RESOURCES, ["HoldReason", "LastHoldReason"]):
        names.update(READ.findall(" ".join(jobs.numbers(resource, hold).texts.values())))  # which are read all at once
    rare = {"Autorelease": "[Retry = 1]", "TransformOnEvict": '"RequestMemory RequestDisk"', "MaxRequestMemory": 10**6}
    for case in [*cases("holds"), *cases("disk")]:
        own = set(READ.findall(" ".join([case["reason"], *case["attrs"].values()])))
        for more in ({}, rare, {"JobStatus": 1}, {"JobStatus": 4, "ExitBySignal": "true"}):
            before = set(names)
            with_probe({**ad_of(case), **more}, work)
            names -= own - before  # the schedd sends along whatever a job's own expressions read
    return names - SET_BY_US - {""}


def test_a_pass_fetches_all_that_it_reads(monkeypatch):
    read = names_read_by(lambda probe: decide(probe.views(RESOURCES), Context(POLICY, Site(), NOW)), monkeypatch)
    assert {"WantAutorelease", "PeriodicRemove", "MaxRequestMemory"} <= read
    assert read - {*attributes.of_a_job(*RESOURCES), *attributes.PLANNING, *attributes.AT_THE_HOLD} == set()


def test_the_learner_and_the_report_fetch_all_that_they_read(monkeypatch):
    read = names_read_by(lambda probe: job_runs.read_runs(probe.ad, jobs.read_job(probe.ad)), monkeypatch)
    assert "ExitSignal" in read
    assert read - set(attributes.OF_RUNS) == set()


def test_a_saved_ad_keeps_all_that_explain_reads(monkeypatch):
    read = names_read_by(lambda probe: gather(probe, POLICY, None, NOW), monkeypatch)
    assert "RoutedToJobId" in read
    assert read - set(attributes.EVERYTHING) == set()
