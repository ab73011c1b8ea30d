"""Job ads, queued or finished, to what their runs have shown."""

from autorelease.condor import classads
from autorelease.condor.classads import Ad, integer, number
from autorelease.condor.jobs import read_job
from autorelease.condor.sandbox import evaluate_each, first_bug
from autorelease.core.holds import OUT_OF_RESOURCES, find_kill
from autorelease.core.job import COMPLETED, HELD, REMOVED, Job
from autorelease.core.resource import DISK, MEMORY
from autorelease.core.runs import JobRuns, Logged
from autorelease.errors import Bug

LONGEST_SECONDS = 10**9


def read_all_runs(ads: list[Ad]) -> list[JobRuns]:
    """Read each ad in the sandbox, and leave out those that cannot be read."""
    results = evaluate_each(ads, lambda ad: read_runs(ad, read_job(ad)))
    if bug := first_bug(results):
        raise Bug(bug)
    return [result for result in results if isinstance(result, JobRuns)]


def read_runs(ad: Ad, job: Job) -> JobRuns:
    if job.status == REMOVED and classads.is_true(ad, f"LastJobStatus =?= {COMPLETED}"):
        job = job._replace(status=COMPLETED)  # it was left in the queue once it had ended, as Toil does
    by_starter = stops(ad, "JobOutOfResources") if has_the_starters_stops(ad, job) else 0
    return JobRuns(
        job=job,
        exit_code=integer(ad, "ExitCode ?: 0"),
        exit_signal=integer(ad, "ExitSignal") if classads.is_true(ad, "ExitBySignal =?= true") else None,
        was_held_last=classads.is_true(ad, f"LastJobStatus =?= {HELD}"),
        starts=max(0, integer(ad, "NumJobStarts ?: 0")),
        last_run_s=seconds(ad, "LastRemoteWallClockTime ?: RemoteWallClockTime"),
        all_runs_s=seconds(ad, "RemoteWallClockTime ?: 0") or 0,
        cores=min(max(number(ad, "RequestCpus ?: 1") or 1, 0), 10**6),
        stops_by_starter=but_for_the_other(ad, job, by_starter),
        stops_by_policy=but_for_the_other(ad, job, stops(ad, "StartdHeldJob") + stops(ad, "SystemPolicy")),
        native=bool(job.native_rungs or job.native_retries),
        recorded_at=integer(ad, f"{job.resource.record}.Time ?: 0") if job.record.to_mb else 0,
        saved_s=seconds(ad, "CommittedTime ?: 0") or 0,
        stopped_at=integer(ad, "LastVacateTime ?: 0"),
        logged=read_logged(ad, job),
    )


def read_logged(ad: Ad, job: Job) -> Logged | None:
    """Only an ad that event_logs.py has made has this attribute."""
    if not classads.is_true(ad, "isClassAd(AutoreleaseLog)"):
        return None
    figures = (integer(ad, f"AutoreleaseLog.{job.resource.name}.{name}") for name in Logged._fields)
    return Logged(*(min(max(0, figure), LONGEST_SECONDS) for figure in figures))


def seconds(ad: Ad, text: str) -> float | None:
    amount = number(ad, text)
    return None if amount is None else min(max(amount, 0), LONGEST_SECONDS)


def stops(ad: Ad, cause: str) -> int:
    """On 25.14 every stop is counted as a vacate, a native retry too. On 23.9 only holds are counted."""
    counts = ", ".join(f"{name}.{cause} ?: 0" for name in ("NumHoldsByReason", "NumVacatesByReason"))
    return min(max(0, integer(ad, f"max({{{counts}}})")), 10**6)


def has_the_starters_stops(ad: Ad, job: Job) -> bool:
    """One count covers memory and disk. It goes to the cause of the last hold, or else of the job's native retry."""
    if job.code == OUT_OF_RESOURCES:
        is_for_disk = find_kill(job._replace(resource=DISK)) is not None
    else:
        is_for_disk = classads.raw_string(ad, 'TransformOnEvict ?: ""').lower() == DISK.request.lower()
    return is_for_disk == (job.resource == DISK)


def but_for_the_other(ad: Ad, job: Job, count: int) -> int:
    """Less the stops that the other resource's record claims."""
    other = MEMORY if job.resource == DISK else DISK
    if not count:
        return 0
    return max(0, count - max(0, integer(ad, f"{other.record}.Retry ?: 0")))
