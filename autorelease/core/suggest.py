"""What a person can type about a decision. `explain` shows it, and `notify` passes it on."""

import shlex
from typing import NamedTuple

from autorelease.core.decision import FAILURES, TRANSIENT, Decision, Reason
from autorelease.core.job import Job
from autorelease.units import size

# Reasons to leave a job that a person may overrule without harm.
BY_HAND = frozenset({
    Reason.OPTED_OUT, Reason.NOT_VANILLA, Reason.RULE_DISABLED, Reason.MAX_HOLD_AGE, Reason.MAX_RETRIES,
    Reason.MAX_MEMORY, Reason.OWNER_CAP,
})  # fmt: skip


class CommandBuilder(NamedTuple):
    """The options by which this command found its schedd and its policy, for the commands that it suggests."""

    pool: str | None = None
    name: str | None = None
    policy_options: tuple[str, ...] = ()
    binds_owners: bool = False  # the policy is the site's, so no way round its cap is suggested

    def condor(self, tool: str, *words: object) -> str:
        pool = ["-pool", self.pool] if self.pool else []
        name = ["-name", self.name] if self.name and tool != "condor_status" else []
        return shlex.join([tool, *pool, *name, *map(str, words)])

    def autorelease(self, command: str, *words: str) -> str:
        pool = ["--pool", self.pool] if self.pool else []
        name = ["--name", self.name] if self.name else []
        return shlex.join(["autorelease", command, *self.policy_options, *pool, *name, *words])

    def edit(self, job: Job, mb: int) -> str:
        return self.condor("condor_qedit", job.id, job.resource.request, mb * job.resource.per_mb)

    def edit_and_release(self, job: Job, mb: int) -> str:
        return f"{self.edit(job, mb)} && {self.condor('condor_release', job.id)}"


def command_for(decision: Decision, commands: CommandBuilder) -> str:
    job = decision.job
    if decision.reason in (Reason.SITE_UNKNOWN, Reason.SLOTS_UNKNOWN, Reason.REFUSED, Reason.CANNOT_FORESEE):
        return commands.autorelease("check")
    if decision.new_mb or decision.reason in TRANSIENT | FAILURES:
        return commands.autorelease("run", job.id)
    if decision.reason == Reason.MAX_MEMORY and commands.binds_owners:
        return commands.condor("condor_q", job.id, "-hold")
    if decision.reason in BY_HAND and decision.by_hand_mb:
        return commands.edit_and_release(job, decision.by_hand_mb)
    if decision.reason == Reason.LARGEST_SLOT:
        return commands.condor("condor_status", "-compact")
    return commands.condor("condor_q", job.id, "-long")


def advice_for(row: list[Decision], commands: CommandBuilder) -> str:
    """What the owner of these jobs, which one reason has stopped, should request next time."""
    resource, killed_at_mb = row[0].job.resource.name, max(one.kill.base_mb if one.kill else 0 for one in row)
    if row[0].reason == Reason.UNREADABLE:
        return "Simplify the expressions in the submit file, and request more next time."
    if not killed_at_mb:
        return f"No machine can take the {resource} that is needed. Use less, or loosen the requirements."
    needs = f"More than {size(killed_at_mb)} of {resource} is needed."
    if row[0].reason == Reason.MAX_MEMORY and commands.binds_owners:
        return f"{needs} That is past what this site gives, so make the work smaller and submit it again."
    if next_mb := max(one.by_hand_mb for one in row):
        return f"{needs} Next time, try request_{resource} = {size(next_mb)}."
    return f"{needs} A larger request alone would not help."
