"""What a release, a start and a rerun will change in a job's ad, so that periodic expressions can be tried on it."""

from autorelease.condor import classads
from autorelease.condor.attributes import HOLD
from autorelease.condor.classads import Ad
from autorelease.core.job import HELD, IDLE, RUNNING
from autorelease.core.resource import Resource

START_COUNTS = ("NumJobStarts", "NumShadowStarts", "JobRunCount", "NumJobMatches")
START_TIMES = ("EnteredCurrentStatus", "JobCurrentStartDate", "JobCurrentStartExecutingDate", "ShadowBday")
# Each total over all runs, and the same figure for the last run.
TOTALS = {
    "RemoteWallClockTime": "LastRemoteWallClockTime",
    "CumulativeSlotTime": "LastRemoteWallClockTime",
    "CumulativeRemoteUserCpu": "RemoteUserCpu",
    "CumulativeRemoteSysCpu": "RemoteSysCpu",
}

Changes = dict[str, object]  # None deletes an attribute


def released(ad: Ad, now: int) -> Changes:
    if classads.integer(ad, "JobStatus") != HELD:
        return {}
    return {
        "JobStatus": IDLE,
        "LastJobStatus": HELD,
        "EnteredCurrentStatus": now,
        **dict.fromkeys([*HOLD, "ReleaseReason"]),
        **{f"Last{name}": classads.lookup(ad, name) for name in HOLD},
    }


def started(ad: Ad, resource: Resource, request_mb: int, now: int) -> Changes:
    return {
        "JobStatus": RUNNING,
        "LastJobStatus": IDLE,
        resource.provisioned: request_mb * resource.per_mb,
        **dict.fromkeys(START_TIMES, now),
        **{name: min(classads.integer(ad, f"{name} ?: 0"), 2**31) + 1 for name in START_COUNTS},
    }


def using(resource: Resource, mb: int) -> Changes:
    """A job that has reached this usage. Its last sample may have been far lower."""
    in_kb = [resource.usage_kb, resource.usage_kb.removesuffix("_RAW")]
    return {**dict.fromkeys(in_kb, mb * 1024), resource.usage: mb * resource.per_mb}


def seconds_of_a_rerun(ad: Ad) -> int:
    """A rerun lasts at least as long as the killed run, unless the job goes on from a checkpoint."""
    seconds = classads.number(ad, "SuccessCheckpointExitCode is undefined ? (LastRemoteWallClockTime ?: 0) : 0")
    return int(min(max(seconds or 0, 0), 10**9))


def after_another_run(ad: Ad) -> Changes:
    """The totals once the last run has been repeated. An ad has a total only if some expression reads it."""
    return {total: classads.number(ad, f"{total} + ({last} ?: 0)") for total, last in TOTALS.items() if total in ad}


def in_its_only_run(ad: Ad, began: int) -> Changes:
    """The same job, had it been submitted and started for the first time at `began`."""
    times = dict.fromkeys([*START_TIMES, "JobStartDate", "QDate"], began)
    return {**times, **{total: classads.number(ad, last) for total, last in TOTALS.items()}}
