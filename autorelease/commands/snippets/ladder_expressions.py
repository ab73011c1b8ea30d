"""The expressions by which a job climbs a ladder under any kind of memory hold, for the thorough and site forms.

An expression has no memory, so each start saves the rung and the count of holds through $$([...]), which HTCondor
expands into MATCH_EXP_MemMark. The rung is the saved one, plus one if a memory hold has come since. Counting starts
or holds instead would also grow the request on evictions and unrelated holds.

Whatever the request reads becomes part of the job's autocluster, so it must not read the hold's message or the usage.
Only the release reads those. The request goes by the hold's codes, and by whether it was not a person who ended it.
(23.9 leaves no ReleaseReason after a periodic release whose expression has a string in it, so that cannot be the test.)
"""

from autorelease.core.holds import NEARLY_FULL, NOISE, OTHER_CAUSES
from autorelease.core.resource import DISK, MEMORY

MARK = 10000  # more than any ladder has rungs
LAST_RUNG = f"MemLadder[MemSaved % {MARK}]"
CAUSES = ("JobOutOfResources", "StartdHeldJob", "SystemPolicy")


def says(pattern: str) -> str:
    return f'regexp("{pattern}", MemWords, "i")'


# The rules of core/holds.py, as far as an expression can follow them.
KILLED = " || ".join(
    [
        f"MemCode == 34 && (MemSubcode == {MEMORY.subcode} || MemSubcode == 0 && {says(MEMORY.starter_words)})",
        f"member(MemCode, {{21, 26}}) && {says(MEMORY.words)} && ({says(f'{OTHER_CAUSES}|{DISK.words}')} ? MemUsed >= 1"
        f" : MemCode == 21 && MemSubcode == {MEMORY.subcode} || MemUsed >= {NEARLY_FULL}"
        f" || (MY.MemoryUsage ?: 0) > {LAST_RUNG})",
    ]
)
# A hold by hand (1) hides the hold before it. While it is held for memory, a job keeps its old request.
GROWS = (
    f"MemCode == 1 || JobStatus != 5 && (member(MemCode, {{21, 34}}) && MemSubcode == {MEMORY.subcode}"
    f" || member(MemCode, {{21, 26, 34}}) && MemSubcode != {DISK.subcode}"
    ' && !regexp("[(]by user ", MY.ReleaseReason ?: ""))'
)
CLIMBING = {
    "MemHolds": " + ".join(f"(MY.NumHoldsByReason.{cause} ?: 0)" for cause in CAUSES),
    "MemMark": f'"$$([MemRung + {MARK} * MemHolds])"',
    "MemSaved": "int(MY.MATCH_EXP_MemMark ?: 0)",
    "MemCode": "MY.HoldReasonCode ?: MY.LastHoldReasonCode ?: 0",
    "MemSubcode": "MY.HoldReasonSubCode ?: MY.LastHoldReasonSubCode ?: 0",
    "MemWords": f'replaceAll("{NOISE}", MY.HoldReason ?: "", " ", "i")',
    "MemUsed": f"(MY.ResidentSetSize_RAW ?: (1024 * (MY.MemoryUsage ?: 0))) / 1024.0 / {LAST_RUNG}",
    "MemKilled": KILLED,
    "MemRung": f"min({{size(MemLadder) - 1, MemSaved % {MARK} + int(MemHolds > MemSaved / {MARK} && ({GROWS}))}})",
}
REQUEST = "MemLadder[MemRung]"
# Once a person or an agent has set the request, the ladder no longer moves it, and a release would loop.
RELEASE = f"MemKilled && RequestMemory =?= {REQUEST} && RequestMemory < max(MemLadder)"
