"""A plan in figures and notes, as dry-run, run and watch all give it."""

from collections import Counter
from dataclasses import dataclass, field

from autorelease.condor.queue import Queue
from autorelease.condor.selection import Scope
from autorelease.core.decision import ACTIONS, Decision, Reason
from autorelease.core.job import SlotEvidence
from autorelease.core.policy import Policy
from autorelease.core.resource import DISK, MEMORY, Resource
from autorelease.core.table_rows import exact_ids
from autorelease.survey import Plan
from autorelease.units import plural, printable

ACTIONS_IN_ORDER = ("raise", "lower", "wait", "leave")
UNSEEN = {
    SlotEvidence.NO_SLOTS: "The collector lists no slots, so only the policy caps {}.",
    SlotEvidence.ELSEWHERE: "No slot in sight is as large as the ones that they ran in, so only the policy caps {}.",
}


@dataclass
class Summary:
    title: str = ""
    figures: dict[str, object] = field(default_factory=dict)  # their names are public
    decisions: list[Decision] = field(default_factory=list)
    other_holds: Counter[str] = field(default_factory=Counter)  # by cause
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    plan: Plan | None = None  # of a preview


def summarize(queue: Queue, policy: Policy, scope: Scope, plan: Plan) -> Summary:
    actions, held = Counter[str](), Counter[Resource]()
    for outcome, jobs in plan.outcomes().items():
        actions[ACTIONS[outcome.reason]] += jobs
        held[outcome.resource] += jobs if outcome.is_held else 0
    figures: dict[str, object] = {
        "schedd": queue.name,
        "owner": scope.owner,
        "policy": policy.source,
        "held_for_memory": held[MEMORY],
        "held_for_disk": held[DISK],
        "held_for_other_reasons": plan.other_holds,
        **{action: actions[action] for action in ACTIONS_IN_ORDER},
        "unread": plan.unread,
        "suspect_hosts": list(plan.suspects),
    }
    return Summary(heading(queue, policy, scope), figures, plan.decisions, problems=plan.problems + plan.side_problems)


def heading(queue: Queue, policy: Policy, scope: Scope) -> str:
    whose = "all owners" if scope.owner is None else f"jobs of {printable(scope.owner)}"
    return f"{queue.title}, {whose}, policy {policy.source}"


def about_selection(queue: Queue, scope: Scope) -> list[str]:
    return [f"No job in {queue.name} matches {', '.join(scope.unmatched[:20])}."] if scope.unmatched else []


def about_plan(plan: Plan) -> list[str]:
    unreadable = [decision.job for decision in plan.decisions if decision.reason == Reason.UNREADABLE]
    skipped = [f"Skipped as unreadable: {' '.join(exact_ids(unreadable))}."] if unreadable else []
    return [*skipped, *plan.suspects.values()]


def about_unseen_slots(plan: Plan) -> list[str]:
    unseen = Counter(decision.sizing.basis for decision in plan.decisions if decision.new_mb)
    mended = " A later pass brings down any that proves too large for the slots."
    return [text.format(plural(unseen[basis], "raise")) + mended for basis, text in UNSEEN.items() if unseen[basis]]
