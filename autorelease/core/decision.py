"""Every reason for a decision. The codes are public and stable; docs/reasons.md says what to do about each."""

from enum import StrEnum, auto


class Reason(StrEnum):
    # raise
    RETRY = auto()
    ALREADY_RAISED = auto()
    SIBLINGS = auto()
    # wait: a later pass may act
    LARGEST_SLOT = auto()
    MAX_RELEASES = auto()
    SLOTS_UNKNOWN = auto()
    SITE_UNKNOWN = auto()
    CHANGED = auto()
    REFUSED = auto()
    # leave
    OPTED_OUT = auto()
    NOT_VANILLA = auto()
    OTHER_MANAGER = auto()
    RULE_DISABLED = auto()
    MAX_HOLD_AGE = auto()
    OWN_RECIPE = auto()
    SYSTEM_MAX_RELEASES = auto()
    SIZE_UNKNOWN = auto()
    LIMIT_NOT_LIFTED = auto()
    MAX_RETRIES = auto()
    MAX_MEMORY = auto()
    OWNER_CAP = auto()
    WOULD_BE_REMOVED = auto()
    WOULD_BE_HELD = auto()


ACTIONS = (
    dict.fromkeys(Reason, "leave")
    | dict.fromkeys([Reason.RETRY, Reason.ALREADY_RAISED, Reason.SIBLINGS], "raise")
    | dict.fromkeys([Reason.LARGEST_SLOT, Reason.SLOTS_UNKNOWN, Reason.SITE_UNKNOWN], "wait")
    | dict.fromkeys([Reason.MAX_RELEASES, Reason.CHANGED, Reason.REFUSED], "wait")
)
