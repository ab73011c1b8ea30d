"""What a plan does not show in its rows: what could not be seen, and what could help."""

from collections import Counter
from collections.abc import Iterator

from autorelease.condor import classads, jobs
from autorelease.condor.constraints import all_of, belonging_to
from autorelease.condor.queue import Queue
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Scope
from autorelease.core.decision import Decision, Reason
from autorelease.core.folding import exact_ids
from autorelease.core.holds import OUT_OF_RESOURCES
from autorelease.core.job import HELD, IDLE, SlotEvidence
from autorelease.core.resource import MEMORY
from autorelease.siblings.fetch import members
from autorelease.survey import Survey, survey
from autorelease.units import plural, printable

SEVERAL_KILLS = 3
CAUSES = {
    **dict.fromkeys(["1", "15"], "by a person"),
    **dict.fromkeys(["3", "5"], "by their own policy"),
    **dict.fromkeys(["6", "7", "8", "9", "14"], "for failing to start"),
    **dict.fromkeys(["12", "13", "16", "32", "33", "36"], "for file transfer"),
    **dict.fromkeys(["21", "26", "27"], "by a site policy"),
    **dict.fromkeys(["21/104", "34/104"], "for disk"),
    "34": "for disk or another resource",
    **dict.fromkeys(["46", "47"], "for run time"),
}
UNSEEN = {
    SlotEvidence.NO_SLOTS: "No slot is in sight, so the policy alone sizes {}.",
    SlotEvidence.ELSEWHERE: "The slots that they ran in are not in sight, so the policy alone sizes {}.",
}


def about_preview(reader: Reader, scope: Scope, planned: Survey) -> list[str]:
    queue = reader.queue
    notes = [*about_selection(queue, scope), *about_plan(planned), *about_idle_siblings(queue, planned.decisions)]
    notes += [f"Job {job} was left out: {why}." for job, why in queue.left_out.items()]
    notes += about_disk_holds(reader, scope, planned)
    if queue.access.obstacle:
        notes.append(f"A preview only. {queue.access.obstacle}")
    elif scope.others:
        notes.append(f"A preview only: {printable(str(scope.me))} may not change other owners' jobs.")
    if scope.owner and not planned.decisions:
        theirs = all_of(f"JobStatus == {HELD}", f"!({belonging_to(scope.user)})", scope.any_owner)
        if held := queue.count(theirs)[HELD]:
            notes.append(f"Other owners have {plural(held, 'held job')}; dry-run -allusers shows them.")
    return notes + (queue.caveats or about_unseen_slots(planned.decisions))


def about_selection(queue: Queue, scope: Scope) -> list[str]:
    return [f"No job in {queue.name} matches {', '.join(scope.unmatched[:20])}."] if scope.unmatched else []


def about_plan(planned: Survey) -> Iterator[str]:
    if unreadable := [decision.job for decision in planned.decisions if decision.reason == Reason.UNREADABLE]:
        yield f"Skipped as unreadable: {' '.join(exact_ids(unreadable))}."
    yield from planned.suspects.values()


def about_unseen_slots(decisions: list[Decision]) -> list[str]:
    unseen = Counter(decision.sizing.basis for decision in decisions if decision.new_mb)
    mended = " A later pass brings down any that proves too large for the slots."
    return [text.format(plural(unseen[basis], "raise")) + mended for basis, text in UNSEEN.items() if unseen[basis]]


def about_idle_siblings(queue: Queue, decisions: list[Decision]) -> list[str]:
    """Clusters and DAGs with several kills, where raise_siblings is off."""
    kills = Counter[int]()
    for decision in decisions:
        if decision.kill and decision.rule.enabled and not decision.rule.raise_siblings:
            kills[decision.job.group.cluster] += decision.job.this_retry * (decision.job.resource == MEMORY)
    clusters = [cluster for cluster, number in kills.items() if number >= SEVERAL_KILLS]
    idle = queue.count(all_of(f"JobStatus == {IDLE}", members(clusters)))[IDLE] if clusters else 0
    if not idle:
        return []
    return [
        f"Clusters with several kills still have {plural(idle, 'idle job')}; raise_siblings = true could help them."
    ]


def about_disk_holds(reader: Reader, scope: Scope, planned: Survey) -> list[str]:
    if not planned.other_holds:
        return []
    policy = reader.policy.with_values(raise_disk=True, raise_siblings=False, learn_retries=False)
    not_the_kernels = (
        f"JobStatus == {HELD} && (HoldReasonCode =!= {OUT_OF_RESOURCES} || HoldReasonSubCode =!= {MEMORY.subcode})"
    )
    with_disk = survey(reader.under(policy), Scope(all_of(not_the_kernels, scope.constraint)))
    decided = {decision.job.id for decision in planned.decisions}
    helped = sum(1 for decision in with_disk.decisions if decision.new_mb and decision.job.id not in decided)
    return [f"raise_disk = true in the policy would help {plural(helped, 'job')} held for disk."] if helped else []


def other_holds_by_cause(queue: Queue, scope: Scope, planned: Survey) -> Counter[str]:
    causes = Counter[str]()
    if not planned.other_holds:
        return causes
    decided = {decision.job.id for decision in planned.decisions}
    names = ["ClusterId", "ProcId", "HoldReasonCode", "HoldReasonSubCode"]
    for page in queue.pages(
        all_of(f"JobStatus == {HELD}", scope.constraint), names, planned.other_holds + len(decided)
    ):
        for ad in page:
            if jobs.identify(ad).id not in decided:
                code, subcode = (classads.source(ad, name) for name in names[2:])
                unnamed = f"with code {code}" if code.isdigit() else "with no code"
                causes[CAUSES.get(f"{code}/{subcode}") or CAUSES.get(code, unnamed)] += 1
    return causes
