"""The two calls that change a queue. Only agent/apply.py may import them."""

from collections.abc import Callable
from typing import Any, TypeVar

from autorelease.condor.access import may_only_read
from autorelease.condor.live.schedd import Schedd
from autorelease.errors import CannotWrite, CondorError, Refused
from autorelease.units import printable

T = TypeVar("T")


def edit(schedd: Schedd, guard: str, name: str, value: str) -> int:
    """Set an attribute on the jobs that meet the guard, in one atomic step, and return how many."""

    def attempt(client: Any) -> int:
        try:
            return int(client.edit(guard, name, value))
        except schedd.condor.HTCondorException as error:
            if "connect" in str(error).lower():
                raise
            if client.query(guard, ["ProcId"], limit=1):  # the bindings say the same for "nothing matched"
                raise Refused(f"the schedd refused to set {name}") from None
            return 0

    return write(schedd, attempt)


def release(schedd: Schedd, guard: str, reason: str) -> int:
    """Release the jobs that meet the guard, and return how many. A refusal shows only in that count."""
    # A reason that is not in a tuple is dropped.
    result = write(schedd, lambda client: client.act(schedd.condor.JobAction.Release, guard, (reason, None)))
    return 0 if result is None else int(result["TotalSuccess"])


def write(schedd: Schedd, request: Callable[[Any], T]) -> T:
    try:
        return schedd.ask(request, " to write")
    except Refused:
        raise
    except CondorError:  # to a user who has lost the right to write, a schedd seems to be down
        schedd.count("false")  # raises in turn if it is
        raise CannotWrite(may_only_read(schedd.name, printable(str(schedd.access.user)))) from None
