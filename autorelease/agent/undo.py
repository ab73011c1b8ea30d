"""`undo`: brings idle jobs that we raised down to what the present policy would have given them."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from autorelease.agent.apply import apply
from autorelease.condor import attributes
from autorelease.condor.ad_probe import AdProbe
from autorelease.condor.constraints import IS_FINISHED, all_of, has_a_record
from autorelease.condor.live.schedd import Schedd
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Scope
from autorelease.core.decision import Decision, Reason
from autorelease.core.job import Job
from autorelease.core.policy import Policy
from autorelease.core.resource import RESOURCES, Resource
from autorelease.core.table_rows import exact_ids
from autorelease.core.undo import decide_undo
from autorelease.errors import CondorError
from autorelease.plan_summary import Summary, about_selection, summarize
from autorelease.survey import Plan, Survey, in_order
from autorelease.units import plural


@dataclass
class Undo:
    schedd: Schedd
    policy: Policy
    scope: Scope
    since: int  # only raises from this time on
    left: dict[str, list[Job]] = field(default_factory=lambda: defaultdict(list))  # by why

    def run(self, batch_written: Callable[[list[Decision]], None] | None) -> Summary:
        """With no one to hear of what is written, it is a preview."""
        if problem := self.schedd.site().problem:
            raise CondorError(problem)
        survey = Survey(Reader(self.schedd, self.policy.with_values(check_slots=False)), self.scope)
        survey.reader.extra_names += attributes.of_a_job(*RESOURCES)
        survey.learn(math.inf)
        if survey.estimates.problem:  # or every raise from siblings would look like a mistake
            raise CondorError(f"Nothing was changed. {survey.estimates.problem}")
        lowered: list[Decision] = []
        for resource in RESOURCES:
            planned = self.plan(survey, resource)
            lowered += self.write(planned, batch_written) if batch_written else planned
        summary = summarize(self.schedd, self.policy, self.scope, Plan(in_order(lowered)))
        summary.notes = about_selection(self.schedd, self.scope) + self.about_the_left()
        summary.problems += survey.reader.problems
        summary.problems += [f"{why.capitalize()}." for why in self.left if "refused" in why]
        return summary

    def plan(self, survey: Survey, resource: Resource) -> list[Decision]:
        def decide_one(any_probe: AdProbe) -> Decision | tuple[Job, str]:
            probe = replace(any_probe, resource=resource)
            job = probe.job()
            outcome = decide_undo(job, probe, survey.context(probe, job))
            return (job, outcome) if isinstance(outcome, str) else outcome

        record = resource.record
        in_time = f"({record}.Next ?: {record}.To) > 0 && ({record}.Time ?: 0) >= {self.since}"
        raised = all_of(has_a_record(resource), in_time, f"!({IS_FINISHED})", self.scope.constraint)
        examined = survey.reader.examine(raised, self.schedd.count(raised).total(), decide_one)
        unchanged = [result for result in examined.results if not isinstance(result, Decision)]
        for job, why in [*unchanged, *((job, skip.why) for job, skip in examined.skipped)]:
            self.left[why].append(job)
        return [result for result in examined.results if isinstance(result, Decision)]

    def write(self, planned: list[Decision], batch_written: Callable[[list[Decision]], None]) -> list[Decision]:
        lowered = []
        for batch in apply(self.schedd, planned, lambda: True):
            batch_written(batch)
            for decision in batch:
                if decision.reason == Reason.UNDONE:
                    lowered.append(decision)
                else:
                    self.left[decision.why].append(decision.job)
        return lowered

    def about_the_left(self) -> list[str]:
        notes = []
        for why, jobs in self.left.items():
            ids = exact_ids(sorted(jobs, key=lambda job: (job.cluster, job.proc)), most=10)
            notes.append(f"Left {plural(len(jobs), 'job')} ({' '.join(ids)}): {why}.")
        return notes
