"""Constraints that pick jobs."""

import re
from collections.abc import Iterable, Sequence

from autorelease.condor import classads as ads
from autorelease.core.holds import CODES
from autorelease.core.policy import Policy
from autorelease.errors import BadInput

JOB_ID = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?")
OWNER = re.compile(r"(?![0-9.,-]+$)\w[\w.$-]*(@[\w.-]+)?")


def select(words: Sequence[str], constraints: Sequence[str] = ()) -> str:
    """Jobs that any word names, and that meet every constraint, as with condor_release."""
    named: dict[str, list[object]] = {}
    for word in words:
        if found := JOB_ID.fullmatch(word):
            if found[2]:
                key, item = 'strcat(ClusterId, ".", ProcId)', f'"{int(found[1])}.{int(found[2])}"'
            else:
                key, item = "ClusterId", str(int(found[1]))
        elif OWNER.fullmatch(word):
            key, item = "User" if "@" in word else "Owner", f'"{word}"'
        else:
            raise BadInput(f"{word!r} is not a cluster (12), a job id (12.0) or an owner (alice).")
        named.setdefault(key, []).append(item)
    try:
        checked = [ads.checked(text) for text in constraints]
    except ValueError as error:
        raise BadInput(f"--constraint: {error}.") from None
    return all_of(" || ".join(one_of(key, items) for key, items in named.items()), *checked)


def one_of(key: str, items: Iterable[object]) -> str:
    """A list, since on 25.14 a chain of more than 394 || terms silently matches nothing."""
    return f"identicalMember({key}, {{{', '.join(map(str, items))}}})"


def all_of(*constraints: str) -> str:
    return " && ".join(f"({one})" for one in constraints if one) or "true"


def maybe_killed(policy: Policy) -> str:
    """Jobs whose hold, or else whose last hold, has a code that memory holds have."""
    codes = {*CODES, *(hold.code for hold in policy.memory_holds)}
    return one_of("HoldReasonCode ?: LastHoldReasonCode", sorted(codes))


def owned_by(owner: str | None) -> str:
    return "" if owner is None else 'Owner =?= "{}"'.format(owner.replace('"', '\\"'))
