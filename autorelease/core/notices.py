"""Whose owner is due a notice. Each job that is given up on keeps, in its record, how far its notice has got.

A notice is due, then tried, then sent. One that was tried and never marked as sent is tried again, so it arrives at
least once. The site's copy and the owner's own each have a notice, so that neither silences the other.
"""

from collections.abc import Iterable

from autorelease.core.decision import Decision
from autorelease.core.job import Notice, NoticeState, Record
from autorelease.core.turns import grouped
from autorelease.units import HOUR, MINUTE

PAUSE_AFTER = {NoticeState.TRIED: 10 * MINUTE, NoticeState.SENT: HOUR}


def notice_in(record: Record, as_the_site: bool) -> Notice | None:
    return record.site_notice if as_the_site else record.own_notice


def with_notice(record: Record, as_the_site: bool, notice: Notice) -> Record:
    return record._replace(site_notice=notice) if as_the_site else record._replace(own_notice=notice)


def notice_of(decision: Decision, as_the_site: bool) -> Notice | None:
    """The job's notice once the decision has been written. None if it needs no person, or an old release told one."""
    if not decision.needs_a_person:
        return None
    return notice_in(decision.change.record if decision.change else decision.job.record, as_the_site)


def unsent(decisions: Iterable[Decision], as_the_site: bool, state: NoticeState | None = None) -> list[Decision]:
    """The jobs whose notice has not been sent; with `state`, only those whose notice is in that state."""
    states = [state] if state else [NoticeState.DUE, NoticeState.TRIED]
    return [one for one in decisions if (notice := notice_of(one, as_the_site)) and notice.state in states]


def due_now(decisions: list[Decision], as_the_site: bool, now: float) -> list[Decision]:
    """An owner gets the first notice at once, and then at most one an hour, which covers all that has come since."""
    due = []
    for theirs in grouped(decisions, lambda decision: decision.job.owner).values():
        notices = filter(None, (notice_of(decision, as_the_site) for decision in theirs))
        if not any(0 <= now - notice.time < PAUSE_AFTER.get(notice.state, 0) for notice in notices):
            due += unsent(theirs, as_the_site)
    return due
