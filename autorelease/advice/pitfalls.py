"""Situations that puzzle people, recognised in one job's ad and put in plain words."""

from collections.abc import Iterator

from autorelease.condor import classads as ads
from autorelease.condor.whatif import AdProbe
from autorelease.core.holds import LIMIT, figure, low_sample_mb
from autorelease.core.job import IDLE, Job
from autorelease.units import size

ATTRIBUTES = ("RoutedFromJobId", "RoutedBy", "RoutedJob", "RoutedToJobId", "maxMemory")
CE_DEFAULT_MB = 2000
SLOT_SIZES = {"memory", "totalmemory", "totalslotmemory", "cpus", "totalcpus", "totalslotcpus"}


def findings(job: Job, probe: AdProbe, largest_mb: int) -> Iterator[str]:
    """`largest_mb` is the largest slot that the job matches, or 0 if that is not known."""
    ad = probe.ad
    formula = ads.string(ad, "unparse(RequestMemory)")
    if sample_mb := low_sample_mb(job):
        limit_mb = figure(LIMIT, job.message)
        yield (
            f"Its last measured usage, {size(sample_mb)}, is far under its limit of {size(limit_mb)}. "
            "Usage is only sampled, every few seconds, so a fast spike goes unseen. The kill is real."
        )

    too_large = 0 < largest_mb < job.request_mb
    if job.status == IDLE and (too_large or not largest_mb):
        if "memoryusage" in ads.references(ad, "RequestMemory", own=True) and job.usage_mb:
            yield (
                f"Its request follows MemoryUsage ({formula}), so it grew to {size(job.request_mb)} when the job "
                f"last ran, and {'has' if too_large else 'may have'} outgrown every slot. A slot must hold the "
                "whole request, whatever Requirements says about Memory. Set request_memory to a number."
            )
        if job.request_mb == CE_DEFAULT_MB and probe.matches(
            "maxMemory is undefined && (RoutedFromJobId ?: RoutedBy ?: RoutedJob) isnt undefined"
        ):
            yield (
                f"A job router made this job, and {size(CE_DEFAULT_MB)} is a CE's default, which replaces "
                "request_memory. Set maxMemory in the job that is sent to the CE "
                f"(+maxMemory = {largest_mb or 'MB'}), or have its admin set default_maxMemory in the route."
            )
    if copy := ads.string(ad, "RoutedToJobId"):
        yield (
            f"A job router runs it as job {copy}, which is the one to explain and to raise. A CE sets that "
            f"job's request from maxMemory, or to {size(CE_DEFAULT_MB)} without it."
        )

    request = ads.number(ad, "RequestMemory")
    if "target." in formula.lower() or ads.references(ad, "RequestMemory", own=False) & SLOT_SIZES:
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
