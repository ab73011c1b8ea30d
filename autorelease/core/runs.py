"""What a job's runs have shown: how often it was killed, what that cost, and how much it needs."""

from collections.abc import Sequence
from typing import NamedTuple

from autorelease.core.holds import BY_REQUEST, Kill, find_kill
from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED, RUNNING, Job
from autorelease.core.policy import NamedHold
from autorelease.core.resource import MEMORY

# ResidentSetSize is taken 8 s into a run and then every 300 s. ImageSize is taken every 5 s.
SAMPLED_AFTER_SECONDS = 10
WELL_SAMPLED_AFTER_SECONDS = 310


class Logged(NamedTuple):
    """What an event log says of a job's kills. Where there is one, nothing needs to be inferred."""

    kills: int
    first_mb: int
    most_mb: int
    lost_s: int
    held_s: int  # in the holds that have ended


class JobRuns(NamedTuple):
    job: Job
    exit_code: int | None = None
    exit_signal: int | None = None
    was_held_last: bool = False  # before its present status
    starts: int = 0
    last_run_s: float | None = None  # of its last run that has ended
    all_runs_s: float = 0
    cores: float = 1
    stops_by_starter: int = 0  # for this resource, as far as can be told, whoever retried it
    stops_by_policy: int = 0  # by a startd's or the site's policy, for any cause
    native: bool = False  # HTCondor itself retries it for this resource
    recorded_at: int = 0  # when its record was last written
    saved_s: float = 0  # of all its runs, what a checkpoint or a normal end has kept
    stopped_at: int = 0  # when a run was last cut short
    logged: Logged | None = None

    @property
    def succeeded(self) -> bool:
        return self.job.status == COMPLETED and self.exit_signal is None and not self.exit_code

    @property
    def has_left(self) -> bool:
        return self.job.status in (COMPLETED, REMOVED)

    @property
    def removed_while_held(self) -> bool:
        return self.job.status == REMOVED and self.was_held_last


class Need(NamedTuple):
    """A job needs more than `above_mb`, and no more than `fits_mb`. Each size is 0 where nothing shows it."""

    above_mb: int
    fits_mb: int = 0
    sample_mb: int = 0  # the highest measurement of its successful run
    was_sampled: bool = False  # that run was long enough for one

    @property
    def peak_mb(self) -> int:
        """A sample under a limit that killed the job has missed its peak."""
        return self.sample_mb if self.sample_mb > self.above_mb else 0

    @property
    def at_most_mb(self) -> int:
        return self.peak_mb or self.fits_mb


def last_kill(runs: JobRuns, site_holds: Sequence[NamedHold] = ()) -> Kill | None:
    """The ad of a job that has run again has that run's slot and request, which say nothing of the kill."""
    job = runs.job
    kill = find_kill(job, site_holds)
    if kill is None or ended_in_its_last_hold(runs):
        return kill
    is_stale = kill.source in (BY_REQUEST, job.resource.provisioned)
    return Kill(job.record.from_mb, "its record", 0) if is_stale else kill._replace(usage_mb=0)


def ended_in_its_last_hold(runs: JobRuns) -> bool:
    return runs.job.status == HELD or (runs.job.status in (IDLE, REMOVED) and runs.was_held_last)


def kills_of(runs: JobRuns, kill: Kill | None) -> int:
    """The schedd counts stops by their source. A policy's are taken as kills only if the last one was."""
    if runs.logged:
        return runs.logged.kills
    job = runs.job
    by_policy = runs.stops_by_policy if kill or runs.native else 0
    counted = min(runs.stops_by_starter + by_policy, max(runs.starts, runs.stops_by_starter))  # one can count ten times
    by_the_record = job.retries
    if kill and not job.raise_recorded and (not job.retries or ended_in_its_last_hold(runs)):
        by_the_record += 1  # for the kill that no pass has answered
    return max(counted, by_the_record)


def seconds_lost(runs: JobRuns, kill: Kill | None) -> float:
    """The length of its killed runs, less what their checkpoints saved."""
    if runs.logged:
        return runs.logged.lost_s
    return min(seconds_in_killed_runs(runs, kill), max(0, runs.all_runs_s - runs.saved_s))


def seconds_held(runs: JobRuns, kill: Kill | None, now: int) -> int | None:
    """How long its kills have kept it held. An ad tells that only of its last hold, and not if a person ended that."""
    job = runs.job
    so_far = max(0, now - job.since) if job.status == HELD and kill and job.since else None
    if runs.logged:
        return runs.logged.held_s + (so_far or 0)
    return length_of_its_last_hold(runs) if kill and job.status != HELD else so_far


def length_of_its_last_hold(runs: JobRuns) -> int | None:
    ended_at = runs.recorded_at if runs.job.raise_recorded else 0
    if runs.removed_while_held:
        ended_at = runs.job.since
    return ended_at - runs.stopped_at if 0 < runs.stopped_at <= ended_at else None


def seconds_in_killed_runs(runs: JobRuns, kill: Kill | None) -> float:
    """The ad has only the total of its runs, so evictions are taken to have been as long as kills."""
    kills, last_s = kills_of(runs, kill), runs.last_run_s or 0
    if runs.job.status == RUNNING:
        return runs.all_runs_s * min(1, kills / max(runs.starts - 1, 1))
    earlier_s, earlier_runs = max(0, runs.all_runs_s - last_s), max(runs.starts - 1, 1)
    if kill is None or not ended_in_its_last_hold(runs):
        return earlier_s * min(1, kills / earlier_runs)
    if kills >= runs.starts:  # every run was killed, however the ad divides their time
        return last_s + earlier_s
    return last_s + earlier_s * min(1, (kills - 1) / earlier_runs)


def need_of(runs: JobRuns, kill: Kill | None) -> Need:
    """The one answer to what a job needs, for the report and the learner alike."""
    job = runs.job
    above_mb = max(
        kill.base_mb if kill else 0,
        job.record.from_mb,
        job.first_by_a_snippet_mb if job.native_retries else 0,
        runs.logged.most_mb if runs.logged else 0,
    )
    if not runs.succeeded:
        return Need(above_mb)
    peak_mb = measured_mb(runs, above_mb)
    return Need(above_mb, max(job.slot_mb, peak_mb), peak_mb, was_sampled(runs))


def was_sampled(runs: JobRuns) -> bool:
    return runs.last_run_s is None or runs.last_run_s >= SAMPLED_AFTER_SECONDS


def measured_mb(runs: JobRuns, above_mb: int = 0) -> int:
    """The peak of its last run, or 0 if that was not measured.

    ResidentSetSize misses most of a run of under five minutes, and any spike. ImageSize is then the better figure,
    but only within the slot: without cgroups it is a virtual size, which can be anything.
    """
    job, seconds = runs.job, runs.last_run_s
    if not was_sampled(runs):
        return 0
    peak_mb = job.usage_mb
    may_have_missed = peak_mb <= max(1, above_mb) or (seconds is not None and seconds < WELL_SAMPLED_AFTER_SECONDS)
    if job.resource == MEMORY and may_have_missed and job.image_mb <= job.slot_mb:
        peak_mb = max(peak_mb, job.image_mb)
    return peak_mb if peak_mb > 1 else 0


def peak_of(runs: JobRuns, kill: Kill | None) -> int:
    """The most that it was seen to use, however it ended; 0 if that was not measured."""
    if runs.succeeded:
        return need_of(runs, kill).peak_mb
    return measured_mb(runs)
