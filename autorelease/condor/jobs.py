"""Job ads to jobs."""

import math
import re
import sys
from functools import cache
from typing import Any

from autorelease.condor import attributes, classads
from autorelease.condor.classads import Ad, integer, raw_string, string
from autorelease.condor.expressions import STRING
from autorelease.condor.managers import MANAGER, WANTED
from autorelease.condor.record import is_newer, read_record, token_text
from autorelease.core.alike import is_an_interpreter, program_of
from autorelease.core.job import HELD, VANILLA, Job
from autorelease.core.resource import MEMORY, Resource
from autorelease.units import LARGEST_MB, divide_up, parse_size

RAN_ON_A_PILOT = '(MachineAttrGLIDEIN_Site0 ?: MATCH_GLIDEIN_Site ?: "Unknown") != "Unknown"'
MOVES_WITH_EACH_RUN = re.compile(r"usage|residentset|imagesize|^num|count$|^last|hold|provisioned|^match_")


@cache
def numbers(resource: Resource, hold: str) -> classads.Integers:
    """The fields of a Job that are whole numbers."""

    def mb(name: str, per_mb: int) -> str:
        return f"{name} > 0 ? ceiling({name} < {LARGEST_MB * per_mb} ? {name} / {per_mb}.0 : {LARGEST_MB}) : 0"

    return classads.Integers(
        {
            "cluster": "ClusterId",
            "proc": "ProcId",
            "universe": f"JobUniverse ?: {VANILLA}",
            "since": "EnteredCurrentStatus",
            "dag": "DAGManJobId > 0 ? DAGManJobId : 0",
            "provisioned_mb": mb(resource.provisioned, resource.per_mb),
            "usage_mb": mb(resource.usage_kb, 1024),
            "rounded_usage_mb": mb(resource.usage, resource.per_mb),
            "image_mb": mb("ImageSize_RAW", 1024),
            "cpus": "(RequestCpus > 1) =?= true ? ceiling(RequestCpus < 1000000 ? RequestCpus : 1000000) : 1",
            "num_holds": "NumHolds",
            "code": f"{hold}Code",
            "subcode": f"{hold}SubCode",
        }
    )


@cache
def anything_rare(resource: Resource) -> str:
    names = [*attributes.RARE, resource.record, resource.owner_cap]
    return f'strcat({", ".join(f"unparse({name})" for name in names)}, {MANAGER}) != ""'


def read_job(ad: Ad, resource: Resource = MEMORY) -> Job:
    """This runs for each of 100,000 jobs, so it makes few evaluations, and none that is slow to return Undefined."""
    status = integer(ad, "JobStatus")
    hold = "HoldReason" if status == HELD else "LastHoldReason"
    fields: dict[str, Any] = numbers(resource, hold).of(ad)
    fields["usage_mb"] = fields["usage_mb"] or fields["rounded_usage_mb"]
    fields |= read_request(ad, resource)
    if classads.is_true(ad, anything_rare(resource)):
        fields |= read_rare(ad, resource, fields["request_mb"])
    executable = sys.intern(string(ad, "Cmd"))
    return Job(
        status=status,
        resource=resource,
        owner=sys.intern(string(ad, "Owner")),
        executable=executable,
        program=read_program(ad, executable),
        host=sys.intern(string(ad, 'LastRemoteHost ?: ""').rpartition("@")[2]),
        message=sys.intern(string(ad, f'{hold} ?: ""')),
        **fields,
    )


def read_program(ad: Ad, executable: str) -> str:
    if not is_an_interpreter(executable):
        return program_of(executable)
    # A node's batch name is its DAG's, and so says nothing of its task.
    task = string(ad, 'ToilJobName ?: (DAGManJobId is undefined ? JobBatchName : undefined) ?: ""')
    return sys.intern(program_of(executable, string(ad, 'Arguments ?: Args ?: ""'), task))


def read_request(ad: Ad, resource: Resource) -> dict[str, Any]:
    request = resource.request
    if (text := raw_string(ad, f"unparse({request})")).isdigit():
        request_mb = min(divide_up(int(text), resource.per_mb), LARGEST_MB)
        return {"request_mb": request_mb, "request_seen": int(text), "request_is_plain": True}
    return {
        "request_mb": megabytes(ad, request, resource.per_mb),
        "request_seen": integer(ad, f"ceiling({request})", -1),
        "request_moves": any(map(MOVES_WITH_EACH_RUN.search, classads.references(ad, request, own=True))),
    }


def read_rare(ad: Ad, resource: Resource, request_mb: int) -> dict[str, Any]:
    native_rungs = read_native_rungs(ad, resource)
    return {
        "node": string(ad, 'DAGNodeName ?: ""'),
        "flocked": bool(raw_string(ad, 'LastRemotePool ?: ""')),
        "ran_on_a_pilot": classads.is_true(ad, RAN_ON_A_PILOT),
        "has_shadow": bool(raw_string(ad, 'RemoteHost ?: ""')),
        "opted_out": not classads.is_true(ad, WANTED),
        "owner_cap_mb": read_owner_cap(ad, resource),
        "manager": f"its own retry_request_{resource.name}" if native_rungs is None else string(ad, MANAGER),
        "native_rungs": native_rungs or (),
        "first_by_a_snippet_mb": megabytes(ad, "AutoreleaseFirst ?: (MemLadder[0]) ?: 0") if resource == MEMORY else 0,
        "native_retries": max(0, integer(ad, "AutoreleaseRetries ?: 0")) if resource == MEMORY else 0,
        **read_state(ad, resource.record, request_mb),
    }


def read_state(ad: Ad, attribute: str, request_mb: int) -> dict[str, Any]:
    if not classads.is_true(ad, f"isClassAd({attribute})"):
        return {}
    record = read_record(ad, attribute)
    if 0 < record.next_mb == request_mb:  # a pass set this request, and died before it could record that
        record = record._replace(to_mb=request_mb)
    token = raw_string(ad, token_text(attribute))
    return {"record": record, "record_token": token, "newer_record": is_newer(ad, attribute)}


def identify(ad: Ad) -> Job:
    """Which job this is, from what the schedd alone sets. It is safe outside sandbox.py, in a saved queue too."""
    is_text = re.fullmatch(STRING, raw_string(ad, "unparse(Owner)"))
    owner = string(ad, "Owner") if is_text else ""
    return Job(integer(ad, "ClusterId"), integer(ad, "ProcId"), owner, integer(ad, "JobStatus"))


def megabytes(ad: Ad, text: str, per_mb: int = 1) -> int:
    """A size, rounded up; 0 if there is none. A size given to condor_qedit in quotes is a string: "8GB"."""
    amount = classads.value(ad, text)
    if type(amount) is int or type(amount) is float:
        return math.ceil(min(amount / per_mb, LARGEST_MB)) if amount > 0 else 0
    if type(amount) is not str:
        return 0
    try:
        return math.ceil(parse_size(amount) / (per_mb if amount.strip().isdigit() else 1))
    except ValueError:
        return 0


def read_owner_cap(ad: Ad, resource: Resource) -> int | None:
    if raw_string(ad, f"unparse({resource.owner_cap})") in ("", "undefined"):
        return None
    return megabytes(ad, resource.owner_cap, resource.per_mb)


def read_native_rungs(ad: Ad, resource: Resource) -> tuple[int, ...] | None:
    """The sizes that retry_request_memory would try, in order. None if it has some that cannot be told.

    condor_submit stores several as a list, an increase as its ceiling, and a single one in a transform's text.
    """
    request = resource.request
    if request.lower() not in re.split("[ ,]+", raw_string(ad, 'TransformOnEvict ?: ""').lower()):
        return ()
    listed = range(min(integer(ad, f"size(Retry{request})"), 100))
    single = re.findall(rf"\bSET {request} (\d{{1,15}})$", raw_string(ad, f"TransformBody_{request}"))
    texts = [*(f"Retry{request}[{index}]" for index in listed), f"Max{request}", *single]
    rungs = {megabytes(ad, text, resource.per_mb) for text in texts} - {0}
    return tuple(sorted(rungs)) or None
