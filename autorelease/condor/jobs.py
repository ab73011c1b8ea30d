"""Job ads to jobs, and the record to and from its attribute."""

import math

from autorelease.condor import classads as ads
from autorelease.condor.classads import Ad, integer, number, string
from autorelease.core.job import HELD, Job, Record
from autorelease.units import LARGEST_MB, parse_size

ATTRIBUTES = """
    ClusterId ProcId Owner JobStatus JobUniverse EnteredCurrentStatus Cmd DAGManJobId ExitCode ExitBySignal
    RequestMemory MemoryProvisioned MemoryUsage ResidentSetSize_RAW LastRemoteHost LastRemoteWallClockTime
    RemoteWallClockTime NumHolds HoldReasonCode HoldReasonSubCode HoldReason LastHoldReasonCode LastHoldReasonSubCode
    LastHoldReason WantAutorelease AutoreleaseMaxMemory Autorelease Managed TransformOnEvict FERMIHTC_AutoRelease
""".split()

RECORD_VERSION = 1
RECORD_FIELDS = ("Hold", "Retry", "First", "From", "To", "Slot")
NO_RECORD = Record()

# A job's state, as digits only: no owner's text ever reaches a constraint. It is evaluated here when the
# job is read, and again by the schedd at each write. The request comes last. For the dots, see apply.guard.
STAMP = "strcat({})".format(
    ', "/", '.join(
        f"ifThenElse(isInteger({part}), {part}, -1)"
        for part in (".JobStatus", ".NumHolds", ".HoldReasonCode", "ceiling(.RequestMemory)")
    )
)
MANAGER = """
    ifThenElse(Managed =?= "External", "a job router",
    ifThenElse(stringListIMember("RequestMemory", TransformOnEvict) =?= true, "its own retry_request_memory",
    ifThenElse((FERMIHTC_AutoRelease || false) =?= true, "FERMIHTC_AutoRelease", "")))
""".replace("\n", "")
# Unquoted, `no` is the name of an attribute and so undefined. Whatever is not plainly a yes opts out.
WANTED = (
    "(WantAutorelease || false) =?= true || "
    r'regexp("^\W*(|undefined|true|yes|on)\W*$", unparse(WantAutorelease), "i")'
)
SUCCEEDED = "JobStatus =?= 4 && (ExitCode ?: 0) =?= 0 && ExitBySignal =!= true"


def read_job(ad: Ad) -> Job:
    """What is often missing has a default in its expression, since the bindings are slow to return Undefined."""
    status = integer(ad, "JobStatus")
    hold = "HoldReason" if status == HELD else "LastHoldReason"
    run_seconds = number(ad, "LastRemoteWallClockTime ?: RemoteWallClockTime")
    return Job(
        cluster=integer(ad, "ClusterId"),
        proc=integer(ad, "ProcId"),
        owner=string(ad, "Owner"),
        status=status,
        universe=integer(ad, "JobUniverse", 5),
        since=integer(ad, "EnteredCurrentStatus"),
        request_mb=megabytes(ad, "RequestMemory"),
        provisioned_mb=megabytes(ad, "MemoryProvisioned"),
        # The schedd rounds MemoryUsage up: 1003 MB reads 1221.
        usage_mb=megabytes(ad, "(ResidentSetSize_RAW ?: 0) / 1024.0") or megabytes(ad, "MemoryUsage ?: 0"),
        run_seconds=None if run_seconds is None else int(run_seconds),
        host=string(ad, 'splitSlotName(LastRemoteHost ?: "")[1]'),
        num_holds=integer(ad, "NumHolds"),
        code=integer(ad, f"{hold}Code"),
        subcode=integer(ad, f"{hold}SubCode"),
        message=string(ad, hold),
        opted_out=not ads.is_true(ad, WANTED),
        owner_cap_mb=read_owner_cap(ad),
        manager=string(ad, MANAGER),
        record=read_record(ad),
        executable=string(ad, "Cmd"),
        dag=max(0, integer(ad, "DAGManJobId ?: 0")),
        succeeded=ads.is_true(ad, SUCCEEDED),
        stamp=string(ad, STAMP),
    )


def megabytes(ad: Ad, text: str) -> int:
    """A size, rounded up; 0 if there is none. A size given to condor_qedit in quotes is a string: "8GB"."""
    found = ads.value(ad, text)
    if type(found) is str:
        try:
            return parse_size(found)
        except ValueError:
            return 0
    if (type(found) is int or type(found) is float) and found > 0:
        return math.ceil(min(found, LARGEST_MB))
    return 0


def read_owner_cap(ad: Ad) -> int | None:
    if ads.source(ad, "AutoreleaseMaxMemory") in ("", "undefined"):
        return None
    return megabytes(ad, "AutoreleaseMaxMemory")


def read_record(ad: Ad) -> Record:
    """Whatever is missing, negative or of the wrong type reads as if it had never been written."""
    if not ads.is_true(ad, "isClassAd(Autorelease)"):
        return NO_RECORD
    found = (integer(ad, f"Autorelease.{field}", -1) for field in RECORD_FIELDS)
    return Record(*(min(max(one, least), LARGEST_MB) for one, least in zip(found, NO_RECORD, strict=True)))


def record_text(record: Record, token: str) -> str:
    fields = "".join(f"{name} = {value}; " for name, value in zip(RECORD_FIELDS, record, strict=True))
    return f'[ Version = {RECORD_VERSION}; {fields}Pass = "{token}" ]'


def raised_stamp(job: Job, new_mb: int) -> str:
    """The job's stamp once its request, and nothing else, has changed."""
    return f"{job.stamp.rpartition('/')[0]}/{new_mb}"


def stamped_request(stamp: str) -> int:
    return int(stamp.rpartition("/")[2] or -1)
