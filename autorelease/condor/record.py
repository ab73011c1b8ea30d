"""The record, to and from its attribute. docs/record.md has the format."""

import re

from autorelease.condor import classads
from autorelease.condor.classads import Ad
from autorelease.core.decision import NEEDS_A_PERSON
from autorelease.core.job import Notice, NoticeState, Record, SlotEvidence
from autorelease.units import LARGEST_MB

VERSION = 1
BASES = {basis.value: basis for basis in SlotEvidence}


def is_newer(ad: Ad, attribute: str) -> bool:
    return classads.integer(ad, f"{attribute}.Version") > VERSION


def read_record(ad: Ad, attribute: str) -> Record:
    """Whatever is missing, negative or of the wrong type reads as if it had never been written."""

    def amount(field: str) -> int:
        return min(max(classads.integer(ad, f"{attribute}.{field} ?: 0"), 0), LARGEST_MB)

    def hold(field: str) -> int:
        return max(classads.integer(ad, f"{attribute}.{field} ?: -1", -1), -1)

    def word(field: str) -> str:
        return classads.string(ad, f'{attribute}.{field} ?: ""')

    return Record(
        hold=hold("Hold"),
        retry=amount("Retry"),
        first_mb=amount("First"),
        from_mb=amount("From"),
        to_mb=amount("To"),
        slot_mb=amount("Slot"),
        basis=BASES.get(word("Basis"), SlotEvidence.NOT_OURS),
        gave_up=hold("GaveUp"),
        wanted_mb=amount("Wanted"),
        no_slot_since=max(classads.integer(ad, f"{attribute}.NoSlotSince ?: 0"), 0),
        next_mb=amount("Next"),
        asked_mb=amount("Asked"),
        gave_up_for=word("GaveUpFor") if word("GaveUpFor") in NEEDS_A_PERSON else "",
        site_notice=parse_notice(word("SiteNotice")),
        own_notice=parse_notice(word("OwnNotice")),
    )


def parse_notice(text: str) -> Notice | None:
    """Such as "sent 1798718400"."""
    match = re.fullmatch(r"(due|tried|sent) (\d{1,12})", text, re.ASCII)
    return Notice(NoticeState(match[1]), int(match[2])) if match else None


def token_text(attribute: str) -> str:
    """An expression for the name of the write that made a record; empty unless it looks like one of ours."""
    token = f"{attribute}.Pass"
    return f'(isString({token}) && regexp("^[0-9a-f]{{8}}$", {token}) && size({token}) == 8 ? {token} : "")'


def record_text(record: Record, token: str, now: int) -> str:
    fields: dict[str, object] = {
        "Version": VERSION,
        "Hold": record.hold,
        "Retry": record.retry,
        "First": record.first_mb,
        "From": record.from_mb,
        "To": record.to_mb,
        "Slot": record.slot_mb,
        "Pass": f'"{token}"',
        "Time": now,
    }
    if record.basis:
        fields["Basis"] = f'"{record.basis}"'
    if record.gave_up >= 0:
        fields["GaveUp"] = record.gave_up
    optional = {"Wanted": record.wanted_mb, "NoSlotSince": record.no_slot_since, "Next": record.next_mb}
    optional["Asked"] = record.asked_mb
    fields |= {name: value for name, value in optional.items() if value}
    if record.gave_up_for:
        fields["GaveUpFor"] = f'"{record.gave_up_for}"'
    for name, notice in (("SiteNotice", record.site_notice), ("OwnNotice", record.own_notice)):
        if notice:
            fields[name] = f'"{notice.state} {notice.time}"'
    return "[ " + "; ".join(f"{name} = {value}" for name, value in fields.items()) + " ]"
