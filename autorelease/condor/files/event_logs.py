"""Job event logs, turned into job ads. A log records every run, so it also gives figures that an ad can only suggest.

A log names neither owner nor program. The file's owner stands in for the first. For the second, its name and any DAG
node's do, without their numbers.
"""

import contextlib
import itertools
import os
import pwd
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import IO, Any

from autorelease.condor.files.ad_files import Attributes, Damaged
from autorelease.condor.files.paths import STDIN, open_text
from autorelease.condor.live.bindings import import_bindings
from autorelease.core.holds import Kill, find_kill
from autorelease.core.job import COMPLETED, HELD, IDLE, REMOVED, RUNNING, Job
from autorelease.core.policy import NamedHold
from autorelease.core.resource import RESOURCES, Resource
from autorelease.units import DAY, divide_up

Event = Mapping[str, Any]
SUBMIT, EXECUTE, EVICTED, TERMINATED, IMAGE_SIZE, EXCEPTION, ABORTED = 0, 1, 4, 5, 6, 7, 9
HOLD, RELEASE, REMOTE_ERROR, TRANSFER = 12, 13, 21, 40
OUTPUT_FINISHED = 6  # a kind of transfer. In mid-run, it is a checkpoint.
YEAR = 365 * DAY
HEADING = re.compile(r"\d{3} \(\d+\.-?\d+\.-?\d+\) ")
OUR_RELEASE = re.compile(r"autorelease: (Request\w+) (?:is now (\d{1,9}) MB)?")


@dataclass
class Tally:
    """Of one job's kills for one resource. core/runs.py reads it back, as Logged."""

    kills: int = 0
    first_mb: int = 0
    most_mb: int = 0
    lost_s: int = 0
    held_s: int = 0  # in the holds that have ended
    raises: int = 0  # by autorelease


@dataclass
class LoggedJob:
    ad: Attributes
    named_holds: Sequence[NamedHold]
    tallies: dict[Resource, Tally] = field(default_factory=dict)
    started_at: int = 0  # of the run that is under way
    unsaved_s: int = 0  # of its last run
    saved_at: int = 0
    stopped_for: Resource | None = None  # what its last run was killed for, until it starts or is released

    def take(self, kind: int, event: Event, when: int) -> None:
        if kind in (EVICTED, TERMINATED, EXCEPTION, ABORTED, HOLD):
            self.end_run(when)
        if kind in (ABORTED, RELEASE) and self.ad["jobstatus"] == HELD:
            self.end_hold(when)
        if handler := HANDLERS.get(kind):
            handler(self, event, when)

    def enter(self, status: int, when: int) -> None:
        self.ad |= {"lastjobstatus": self.ad["jobstatus"], "jobstatus": status, "enteredcurrentstatus": when}

    def on_execute(self, event: Event, when: int) -> None:
        self.enter(RUNNING, when)
        self.started_at = self.saved_at = when
        self.stopped_for = None
        self.ad["numjobstarts"] += 1
        self.ad |= {"residentsetsize_raw": 0, "imagesize_raw": 0, "lastremotehost": event.get("SlotName", "")}
        slot = event.get("ExecuteProps", {})
        self.ad["requestcpus"] = number(slot, "Cpus") or 1
        for resource in RESOURCES:
            if size := number(slot, resource.in_slot):
                self.ad[resource.provisioned.lower()] = self.ad[resource.request.lower()] = size

    def on_image_size(self, event: Event, _when: int) -> None:
        for name, key in (("residentsetsize_raw", "ResidentSetSize"), ("imagesize_raw", "Size")):
            self.ad[name] = max(self.ad.get(name, 0), number(event, key))

    def on_transfer(self, event: Event, when: int) -> None:
        if event.get("Type") == OUTPUT_FINISHED:
            self.saved_at = when

    def end_run(self, when: int) -> None:
        if self.started_at:
            self.ad["lastremotewallclocktime"] = when - self.started_at
            self.ad["remotewallclocktime"] += when - self.started_at
            self.started_at, self.unsaved_s = 0, when - self.saved_at

    def on_remote_error(self, event: Event, when: int) -> None:
        """This comes before the eviction, whose own cause the 24.0 bindings cannot read."""
        if code := number(event, "HoldReasonCode"):
            self.end_run(when)
            self.count_if_a_kill(code, number(event, "HoldReasonSubCode"), event.get("ErrorMsg", ""))

    def on_evicted(self, event: Event, when: int) -> None:
        """HTCondor's own retry is an eviction with no hold. Before a hold, this event comes first or second."""
        self.count_if_a_kill(number(event, "ReasonCode"), number(event, "ReasonSubCode"), event.get("Reason", ""))
        if self.ad["jobstatus"] == RUNNING:
            self.enter(IDLE, when)

    def on_hold(self, event: Event, when: int) -> None:
        code, subcode = number(event, "HoldReasonCode"), number(event, "HoldReasonSubCode")
        self.count_if_a_kill(code, subcode, event.get("HoldReason", ""))
        self.ad |= {"holdreasoncode": code, "holdreasonsubcode": subcode, "holdreason": event.get("HoldReason", "")}
        self.ad["numholds"] += 1
        if self.ad["jobstatus"] != HELD:
            self.enter(HELD, when)

    def count_if_a_kill(self, code: int, subcode: int, message: str) -> None:
        for resource in RESOURCES:
            if not self.stopped_for and (kill := self.kill_for(resource, code, subcode, message)):
                tally = self.tallies.setdefault(resource, Tally(first_mb=kill.limit_mb))
                tally.kills, tally.most_mb = tally.kills + 1, max(tally.most_mb, kill.base_mb)
                tally.lost_s += self.unsaved_s
                self.stopped_for, self.unsaved_s = resource, 0

    def kill_for(self, resource: Resource, code: int, subcode: int, message: str) -> Kill | None:
        slot_mb = divide_up(self.ad.get(resource.provisioned.lower(), 0), resource.per_mb)
        usage_mb = divide_up(self.ad.get(resource.usage_kb.lower(), 0), 1024)
        job = Job(0, 0, "", HELD, resource, request_mb=slot_mb, provisioned_mb=slot_mb, usage_mb=usage_mb)
        return find_kill(job._replace(code=code, subcode=subcode, message=message), self.named_holds)

    def end_hold(self, when: int) -> None:
        if self.stopped_for:
            self.tallies[self.stopped_for].held_s += when - self.ad["enteredcurrentstatus"]
        for name in ("holdreason", "holdreasoncode", "holdreasonsubcode"):
            self.ad[f"last{name}"] = self.ad.pop(name)

    def on_release(self, event: Event, when: int) -> None:
        if (resource := self.stopped_for) and (ours := OUR_RELEASE.match(event.get("Reason", ""))):
            self.tallies[resource].raises += 1
            if ours[2]:
                self.ad[resource.request.lower()] = int(ours[2]) * resource.per_mb
        self.stopped_for = None
        self.enter(IDLE, when)

    def on_terminated(self, event: Event, when: int) -> None:
        self.enter(COMPLETED, when)
        self.ad |= {"exitcode": number(event, "ReturnValue"), "exitsignal": number(event, "TerminatedBySignal")}
        self.ad["exitbysignal"] = not event.get("TerminatedNormally", True)
        self.ad["memoryusage"] = number(event, "MemoryUsage")
        for name in ("RequestMemory", "RequestDisk", "DiskUsage"):
            self.ad[name.lower()] = number(event, name) or self.ad.get(name.lower())

    def on_aborted(self, event: Event, when: int) -> None:
        self.enter(REMOVED, when)
        self.ad["removereason"] = event.get("Reason", "")

    def as_an_ad(self) -> Attributes:
        ad = dict(self.ad, autoreleaselog={resource.name: vars(tally) for resource, tally in self.tallies.items()})
        for resource, tally in self.tallies.items():
            if tally.raises:
                ad[resource.record.lower()] = {"Retry": tally.raises, "First": tally.first_mb}
        return ad


HANDLERS = {
    EXECUTE: LoggedJob.on_execute,
    EVICTED: LoggedJob.on_evicted,
    EXCEPTION: LoggedJob.on_evicted,
    TERMINATED: LoggedJob.on_terminated,
    IMAGE_SIZE: LoggedJob.on_image_size,
    ABORTED: LoggedJob.on_aborted,
    HOLD: LoggedJob.on_hold,
    RELEASE: LoggedJob.on_release,
    REMOTE_ERROR: LoggedJob.on_remote_error,
    TRANSFER: LoggedJob.on_transfer,
}


class EventLogs:
    """Follows jobs from file to file, as through a rotated log. Only those that have not ended are kept in memory."""

    def __init__(self, named_holds: Sequence[NamedHold]) -> None:
        self.named_holds = named_holds
        self.jobs: dict[tuple[int, int], LoggedJob] = {}
        self.ended: set[tuple[int, int]] = set()

    def ads_in(self, path: str) -> Iterator[Attributes | Damaged]:
        """Those of the jobs that end in this file."""
        owner = owner_of(path)
        for event in events_in(path):
            if isinstance(event, Damaged):
                yield event
            elif (kind := event["EventTypeNumber"]) == SUBMIT or kind in HANDLERS:
                yield from self.take(kind, event, path, owner)

    def take(self, kind: int, event: Event, path: str, owner: str) -> Iterator[Attributes]:
        key = event.get("Cluster", 0), event.get("Proc", 0)
        when = int(datetime.fromisoformat(event["EventTime"]).timestamp())
        if kind == SUBMIT:
            self.ended.discard(key)
            if key in self.jobs:  # it is in two logs, or two schedds have used its id
                yield self.jobs.pop(key).as_an_ad()
        if key in self.ended:
            return
        if key not in self.jobs:
            self.jobs[key] = LoggedJob(first_ad(key, event, when, path, owner), self.named_holds)
        if when < self.jobs[key].ad["enteredcurrentstatus"] - YEAR // 2:  # a log in the old form has no years
            when += YEAR
        self.jobs[key].take(kind, event, when)
        if kind in (TERMINATED, ABORTED):
            self.ended.add(key)
            yield self.jobs.pop(key).as_an_ad()

    def unfinished(self) -> Iterator[Attributes]:
        return (job.as_an_ad() for job in self.jobs.values())


def first_ad(key: tuple[int, int], event: Event, when: int, path: str, owner: str) -> Attributes:
    host = re.search(r"alias=([^&>]+)|$", event.get("SubmitHost", ""))
    node = re.search(r'DAG ?Node(?:Name = "|: )([^"\s]+)|$', str(event))
    program = " ".join(filter(None, [path.removesuffix(".gz"), node and node[1]]))
    return {
        "clusterid": key[0],
        "procid": key[1],
        "globaljobid": f"{(host and host[1]) or ''}#{key[0]}.{key[1]}#{when}",
        "owner": owner,
        "cmd": re.sub(r"\d+(?=[^/]*$)", "*", program),
        "jobstatus": IDLE,
        **dict.fromkeys(["qdate", "enteredcurrentstatus"], when),
        **dict.fromkeys(["numjobstarts", "numholds", "remotewallclocktime"], 0),
    }


def number(event: Event, name: str) -> int:
    value = event.get(name, 0)
    return int(value) if type(value) in (int, float) else 0


def owner_of(path: str) -> str:
    uid = os.getuid() if path == STDIN else os.stat(path).st_uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid{uid}"


def first_event_time(path: str) -> str:
    """As the log has it, to put the parts of a rotated log in order."""
    if not os.path.isfile(path):
        return ""
    with contextlib.suppress(OSError, EOFError, zlib.error), open_text(path) as text:  # reading it will tell of those
        if found := re.search(HEADING.pattern + r"(\S+ \S+)", text.read(10_000)):
            return found[1]
    return ""


def events_in(path: str) -> Iterator[Event | Damaged]:
    """The bindings read only a plain file, and pass over much that they do not understand without a word."""
    condor = import_bindings(configured=False)
    with open_text(path) as text, tempfile.NamedTemporaryFile("w", encoding="utf-8") as plain:
        missing, stray = copy_events(text, plain)
        if stray:
            yield Damaged(f"it does not begin with an event, but with {stray[:60]!r}")
        events = condor.JobEventLog(plain.name).events(stop_after=0)
        for _ in range(missing):
            try:
                event = next(events)
            except StopIteration:
                break
            except condor.HTCondorException:
                continue
            missing -= 1
            yield event
    yield from itertools.repeat(Damaged("an event cannot be read"), missing)


def copy_events(text: IO[str], plain: IO[str]) -> tuple[int, str]:
    """Copy a log without empty lines, trailing spaces, or the NULs that NFS leaves.

    Return its number of events, and the first line of anything that came before them.
    """
    headings, ends, stray = 0, 0, ""
    for line in filter(None, (line.replace("\0", "").rstrip() for line in text)):
        if not headings and not HEADING.match(line.lstrip()):
            stray = stray or line
            continue
        if line[0] != "\t" and (HEADING.match(line.lstrip()) or line.lstrip() == "..."):
            line = line.lstrip()
            headings, ends = headings + (line != "..."), ends + (line == "...")
        plain.write(f"{line}\n")
    plain.flush()
    return max(headings, ends), stray
