"""Is the policy valid, and can a pass reach all that it needs?"""

from autorelease.condor.queue import Reader
from autorelease.units import count, plain, size


def check(reader: Reader) -> dict[str, str]:
    """What was found, by topic. What was not is in `reader.problems`."""
    schedd, policy = reader.schedd, reader.policy
    assert schedd
    found = {"policy": f"{policy.source} is valid, with {count(len(policy.rules), 'rule')}"}
    held = schedd.count("JobStatus == 5")
    found["schedd"] = f"{schedd.name} answers, and has {count(held, 'held job')}"
    schedd.edit("false", "Autorelease", "undefined")  # meets no job, but needs the right to write
    found["access"] = (
        f"{plain(schedd.user())} may write, and acts on {'all' if reader.owner is None else 'their own'} jobs"
    )
    if (site := reader.site).known:
        found["site"] = f"{count(len(site.release + site.hold + site.remove), 'SYSTEM_PERIODIC expression')} to respect"
    if any(rule.check_slots for rule in policy.enabled_rules):
        reader.slots.load()
        if reader.slots.slots:
            found["slots"] = f"the largest has {size(reader.slots.slots[0].mb)}"
        elif not reader.slots.error:
            found["slots"] = "none in sight, so the policy alone caps requests"
    return found
