"""What a job's runs show: its kills, their cost, and its need."""

import pytest
from builders import killed

from autorelease.core.job import COMPLETED, REMOVED, RUNNING, Job, Record
from autorelease.core.runs import JobRuns, kills_of, last_kill, need_of, seconds_lost


def done(seconds, rss_mb, image_mb=0, slot_mb=1024, killed_at_mb=0, **more):
    job = killed(killed_at_mb) if killed_at_mb else Job(1, 0, "a", COMPLETED)
    job = job._replace(status=COMPLETED, usage_mb=rss_mb, image_mb=image_mb, provisioned_mb=slot_mb, request_mb=slot_mb)
    return JobRuns(job, last_run_s=seconds, **more)


NEEDS = {
    "measured": (done(3600, 200), (0, 1024, 200)),
    "three seconds": (done(3, 200, 200, killed_at_mb=128), (128, 1024, 0)),
    "45 s, which RSS missed": (done(45, 1, 201, killed_at_mb=128), (128, 1024, 201)),
    "45 s, with a virtual size": (done(45, 1, 9000), (0, 1024, 0)),
    "an hour, with a virtual size": (done(3600, 200, 900), (0, 1024, 200)),
    "a sample under the limit that killed it": (done(3600, 1500, 0, 4096, 2048), (2048, 4096, 0)),
    "a spike that ImageSize saw": (done(3600, 1500, 3000, 4096, 2048), (2048, 4096, 3000)),
    "failed": (done(3600, 200, exit_code=1), (0, 0, 0)),
    "signalled": (done(3600, 200, exit_signal=9), (0, 0, 0)),
    "still held": (JobRuns(killed()), (2048, 0, 0)),
}


@pytest.mark.parametrize(("runs", "need"), NEEDS.values(), ids=NEEDS)
def test_what_a_job_needs(runs, need):
    found = need_of(runs, last_kill(runs))
    assert (found.above_mb, found.fits_mb, found.peak_mb) == need


SITE_HOLD = {"code": 26, "message": "memory", "usage_mb": 3000}
RAN = {"last_run_s": 100, "all_runs_s": 400}
KILLS = {
    "held once": (JobRuns(killed(), starts=1, last_run_s=100, all_runs_s=100), 1, 100),
    "twice by a snippet": (done(100, 1, killed_at_mb=256, starts=3, stops_by_starter=2, all_runs_s=400), 2, 300),
    "twice natively": (done(100, 1, starts=3, stops_by_starter=2, all_runs_s=400), 2, 300),
    "natively, by a startd": (done(100, 1, starts=2, stops_by_policy=1, native=True, all_runs_s=400), 1, 300),
    "once, and evicted twice": (done(100, 1, starts=4, stops_by_starter=1, all_runs_s=400), 1, 100),
    "a policy hold for something else": (done(100, 1, starts=2, stops_by_policy=1, all_runs_s=400), 0, 0),
    "one site hold, counted ten times": (
        JobRuns(killed(**SITE_HOLD), starts=1, stops_by_policy=10, last_run_s=9, all_runs_s=9),
        1,
        9,
    ),
    "only the record knows": (JobRuns(killed(record=Record(hold=0, retry=2)), starts=3, **RAN), 3, 400),
    "removed while held": (
        JobRuns(killed(status=REMOVED), was_held_last=True, starts=2, stops_by_starter=2, **RAN),
        2,
        400,
    ),
    "running again": (
        JobRuns(killed(status=RUNNING), starts=2, stops_by_starter=1, last_run_s=50, all_runs_s=50),
        1,
        50,
    ),
}


@pytest.mark.parametrize(("runs", "kills", "seconds"), KILLS.values(), ids=KILLS)
def test_kills_and_what_they_cost(runs, kills, seconds):
    assert (kills_of(runs, last_kill(runs)), seconds_lost(runs, last_kill(runs))) == (kills, seconds)


def test_all_the_time_is_lost_where_the_only_run_was_killed():
    runs = JobRuns(killed(), starts=1, last_run_s=0, all_runs_s=10, stops_by_starter=1)
    assert seconds_lost(runs, last_kill(runs)) == 10
