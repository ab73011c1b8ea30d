"""For `check`: what each rule would do to a typical job, and whether that looks like a mistake."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median_low

from autorelease.condor import attributes
from autorelease.condor.constraints import all_of, share_of_jobs
from autorelease.condor.jobs import read_job
from autorelease.condor.reader import Reader
from autorelease.core.job import VANILLA
from autorelease.core.policy import Rule
from autorelease.core.resource import MEMORY
from autorelease.core.sizing import ladder
from autorelease.units import divide_up, plural, size

SAMPLED = 500
MANY_TIMES, LARGE_MB = 8, 4096  # a small default request may well go up eightfold, to 1 GB
FEW_MACHINES = 0.25  # of those that fit the job as it is


@dataclass
class Ladder:
    """These names are public."""

    rule: str | None
    cpus: int
    requests_mb: list[int]  # the job's own, and then each retry's

    def in_words(self) -> str:
        first_mb, *retries_mb = self.requests_mb
        retries = f"is retried with {', then '.join(map(size, retries_mb))}" if retries_mb else "is not retried"
        rule = f"rule {self.rule}: " if self.rule else ""
        return f"{rule}for example, a job of {size(first_mb)} and {plural(self.cpus, 'core')} {retries}"


def ladder_of(rule: Rule, request_mb: int = 2048, cpus: int = 1) -> Ladder:
    return Ladder(rule.name, cpus, ladder(request_mb, rule, cpus))


def ladder_of_a_typical_job(reader: Reader, rule: Rule, its_jobs: str, total: int, slots_mb: list[float]) -> Ladder:
    """The one with the median first request, in a sample of the queued jobs that the rule takes."""
    if rule.check_slots and slots_mb:
        rule = replace(rule, max_memory_mb=min(rule.max_memory_mb, int(max(slots_mb))))
    sample = all_of(f"JobUniverse == {VANILLA}", its_jobs, share_of_jobs(0, divide_up(total, SAMPLED)))
    ads = reader.queue.query(sample, attributes.of_a_job(MEMORY), 2 * SAMPLED)
    jobs = reader.examine_ads(ads, lambda probe: read_job(probe.ad)).results
    requests = [(job.record.first_mb or job.request_mb, job.cpus) for job in jobs if job.request_mb]
    return ladder_of(rule, *median_low(requests)) if requests else ladder_of(rule)


def likely_mistakes(ladders: list[Ladder], slots_mb: list[float]) -> list[str]:
    return [text for ladder in ladders if ladder.requests_mb[1:] for text in about_the_first_retry(ladder, slots_mb)]


def about_the_first_retry(typical: Ladder, slots_mb: list[float]) -> Iterator[str]:
    first_mb, retry_mb = typical.requests_mb[:2]
    where = f"rule {typical.rule}" if typical.rule else "the policy's defaults"
    retry = f"Under {where}, a typical job of {size(first_mb)} gets {size(retry_mb)} at its first retry"
    advice = "Check min_memory, factor, step and sizes."
    if retry_mb >= MANY_TIMES * first_mb and retry_mb > LARGE_MB:
        yield f"{retry}, which is {retry_mb // first_mb} times as much. {advice}"
    fit_now, fit_then = (sum(1 for slot_mb in slots_mb if slot_mb >= mb) for mb in (first_mb, retry_mb))
    if fit_then < FEW_MACHINES * fit_now:
        yield f"{retry}, which fits only {fit_then:,} of the pool's {plural(len(slots_mb), 'slot')}. {advice}"
