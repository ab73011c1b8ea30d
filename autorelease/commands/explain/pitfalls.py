"""Situations that puzzle people, recognised in one job's ad and put in plain words."""

import re
from collections.abc import Iterator

from autorelease.condor import classads
from autorelease.condor.classads import Ad
from autorelease.condor.managers import MANAGERS
from autorelease.core.holds import USAGE, figure, low_sample_mb
from autorelease.core.job import COMPLETED, IDLE, LIMIT, Job
from autorelease.core.probe import Site
from autorelease.units import size

CE_DEFAULT_MB = 2000
SLOT_SIZES = {"memory", "totalmemory", "totalslotmemory", "cpus", "totalcpus", "totalslotcpus"}


def pitfalls(job: Job, ad: Ad, site: Site, largest_mb: int, was_killed: bool) -> list[str]:
    """`largest_mb` is the largest slot that the job matches, or 0 if that is not known."""
    formula = classads.string(ad, "unparse(RequestMemory)")
    notes = [*low_usage(job), *routed(ad), *odd_request(ad, formula), *defeated_snippet(job, ad)]
    notes += [*ignored_retries(ad, site), *(manager.instead for manager in MANAGERS if manager.name == job.manager)]
    if job.status == IDLE and largest_mb < job.request_mb:
        notes += idle_for_ever(job, ad, formula, largest_mb)
    if was_killed and job.status != COMPLETED:
        notes += fixed_heap(ad)
    return notes


def low_usage(job: Job) -> Iterator[str]:
    if job.status != COMPLETED and (sample_mb := low_sample_mb(job)):
        limit_mb = figure(LIMIT, job.message)
        is_repeated = figure(USAGE, job.message) == limit_mb
        repeated = " The usage in the hold message only repeats that limit." if is_repeated else ""
        yield (
            f"HTCondor measured at most {size(sample_mb)}, far under its limit of {size(limit_mb)}.{repeated} The kill "
            "is real, and has one of two causes: a spike between two samples, or a host that was out of memory itself. "
            "A raise cures only the first."
        )


def idle_for_ever(job: Job, ad: Ad, formula: str, largest_mb: int) -> Iterator[str]:
    if "memoryusage" in classads.references(ad, "RequestMemory", own=True) and job.usage_mb:
        yield (
            f"Its request follows MemoryUsage ({formula}), so it grew to {size(job.request_mb)} when the job "
            f"last ran, and {'has' if largest_mb else 'may have'} outgrown every slot. A slot must hold the "
            "whole request, whatever Requirements says about Memory. Set request_memory to a number."
        )
    is_routed = "maxMemory is undefined && (RoutedFromJobId ?: RoutedBy ?: RoutedJob) isnt undefined"
    if job.request_mb == CE_DEFAULT_MB and classads.is_true(ad, is_routed):
        yield (
            f"A job router made this job, and {size(CE_DEFAULT_MB)} is a CE's default, which replaces "
            "request_memory. Set maxMemory in the job that is sent to the CE "
            f"(+maxMemory = {largest_mb or 'MB'}), or have its admin set default_maxMemory in the route."
        )


def routed(ad: Ad) -> Iterator[str]:
    if copy := classads.string(ad, "RoutedToJobId"):
        yield (
            f"A job router runs it as job {copy}, which is the one to explain and to raise. A CE sets that "
            f"job's request from maxMemory, or to {size(CE_DEFAULT_MB)} without it."
        )


def odd_request(ad: Ad, formula: str) -> Iterator[str]:
    request = classads.number(ad, "RequestMemory")
    if "target." in formula.lower() or classads.references(ad, "RequestMemory", own=False) & SLOT_SIZES:
        yield (
            f"Its request reads the machine through TARGET ({formula}). In the queue it has no value of its "
            "own: each slot is matched at a different size, and tools that show or analyze it can mislead. "
            "Wrap it in int(), or a fraction can match and then be refused by the startd."
        )
    elif request is None:
        yield f"Its request ({formula or 'undefined'}) is not a number, so as it stands it matches no slot."
    elif request != int(request):
        yield (
            f"Its request is fractional ({request:.10g}). Such a job can match and then be refused by the "
            "startd, while condor_q -better-analyze says that it can run. Use a whole number, or int()."
        )


def defeated_snippet(job: Job, ad: Ad) -> Iterator[str]:
    climbs = "memladder" in classads.references(ad, "RequestMemory", own=True)
    if classads.is_true(ad, "isList(MemLadder)") and not climbs and job.request_mb != job.record.to_mb:
        yield (
            "It has an autorelease snippet, but its request no longer follows the snippet's ladder. Either someone "
            "has edited it, or a request_memory line below the snippet has replaced it: delete that line."
        )


def ignored_retries(ad: Ad, site: Site) -> Iterator[str]:
    has_the_retries = bool(classads.string(ad, "TransformOnEvict"))
    meant_to = has_the_retries or classads.is_true(ad, 'AutoreleaseForm =?= "native"')
    if meant_to and not site.retries_natively:
        yield (
            "It was meant to be retried by HTCondor itself, but this schedd is older than 25.2.1 and ignores that. "
            "Use autorelease snippet --form expression, or have the admin use --form site."
        )
    elif meant_to and not has_the_retries:
        yield (
            "Its retry_request_memory was dropped, because the program that submitted it has HTCondor's library from "
            "before 25.2.1. The page on workflow tools has two lines that work through any version."
        )


def fixed_heap(ad: Ad) -> Iterator[str]:
    if heap := re.search(r"-Xmx\d\w*", classads.string(ad, "Arguments ?: Args")):
        yield (
            f"Its arguments fix the heap at {heap[0]}, which no raise changes. To follow each raise, submit it with "
            "-Xmx$$([RequestMemory * 3 / 4])m."
        )
