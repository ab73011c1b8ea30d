"""Answers the planner's questions by evaluating a job's ad as it is, as it was, and as it would become."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

from autorelease.condor import classads, expressions, future
from autorelease.condor.classads import Ad, as_list
from autorelease.condor.constraints import any_of
from autorelease.condor.jobs import megabytes, read_job
from autorelease.condor.matching import Matcher
from autorelease.condor.record import record_text
from autorelease.condor.slots import Slots
from autorelease.core.decision import Reason
from autorelease.core.holds import STARTD, SYSTEM_POLICY
from autorelease.core.job import HELD, IDLE, RUNNING, Job, Record, SlotEvidence
from autorelease.core.probe import Effect, Limit, Site, SlotFit
from autorelease.core.resource import RESOURCES, Resource
from autorelease.units import MINUTE, STEP_MB, printable

DELAYS = [MINUTE * 2**doublings for doublings in range(15)]  # up to 11 days
# What the schedd and the startd say where the site has set no hold reason.
QUOTED = re.compile(r"expression '(.*)' evaluated to TRUE|WANT_HOLD evaluated to true: WANT_HOLD = (.*)\)")


class NotRead(Exception):
    """An answer needs more than has been read: these slot attributes, other pools' slots, or else the whole ad."""

    def __init__(self, slot_names: frozenset[str] = frozenset(), other_pools: bool = False) -> None:
        super().__init__(slot_names, other_pools)
        self.slot_names, self.other_pools = slot_names, other_pools
        self.is_about_slots = bool(slot_names) or other_pools


class PoolState:
    """What has been read besides the jobs. Nothing here asks a daemon."""

    def __init__(self, site: Site, slots: Slots, now: int, has_other_pools: bool = False) -> None:
        self.site, self.slots, self.now = site, slots, now
        self.lacks_other_pools = bool(site.flocks_to) and not has_other_pools

    @cached_property
    def matchers(self) -> dict[Resource, Matcher]:
        return {resource: Matcher(self.slots, resource) for resource in RESOURCES}


@dataclass(slots=True)
class AdProbe:
    """One job's ad, for one resource."""

    ad: Ad
    resource: Resource
    pool: PoolState
    is_whole: bool  # or else the ad has only the attributes that were asked for, and those that they name

    def job(self) -> Job:
        job = read_job(self.ad, self.resource)
        if job.status == HELD and job.code in (STARTD, SYSTEM_POLICY):
            return job._replace(more_would_cure=self.more_would_cure(job))
        return job

    def views(self, resources: Iterable[Resource]) -> list[tuple[Job, "AdProbe"]]:
        probes = (self if one == self.resource else replace(self, resource=one) for one in resources)
        return [(probe.job(), probe) for probe in probes]

    def requesting(self, mb: int) -> AbstractContextManager[None]:
        return classads.overriding(self.ad, {self.resource.request: mb * self.resource.per_mb})

    def matches(self, expression: str) -> bool:
        return classads.is_true(self.ad, classads.from_old(expression))

    def foreign_calls(self, text: str) -> frozenset[str]:
        """The functions that an expression comes to call, and that cannot be evaluated here."""
        has_user_maps = self.pool.site.has_user_maps
        foreign: frozenset[str] = frozenset()
        for part in (text, classads.sources_read(self.ad, text)):
            self.require_whole_if_hidden(part)
            foreign |= expressions.foreign_calls(part, has_user_maps)
        return foreign

    def require_whole_if_hidden(self, text: str) -> bool:
        """The schedd cannot tell what eval("X") reads, so it does not send X along."""
        hides = "eval(" in text.lower()
        if hides and not self.is_whole:
            raise NotRead
        return hides

    def request_is_steady(self) -> bool:
        request = self.resource.request
        sources = f"strcat(unparse({request}), unparse(NumHolds), unparse(HoldReasonCode))"
        if classads.raw_string(self.ad, sources).isdigit():
            return True
        text = f'strcat(ceiling({request}) ?: "", NumHolds ?: "", HoldReasonCode ?: "")'
        now = self.pool.now
        return not self.foreign_calls(text) and self.value_at(text, now) == self.value_at(text, now + 2)

    def value_at(self, text: str, when: int) -> object:
        text, clock = expressions.at_time(self.ad, text, when)
        with classads.overriding(self.ad, clock):
            return classads.value(self.ad, text)

    def is_true_at(self, text: str, when: int) -> bool:
        return self.value_at(f"(({text}) || false) =?= true", when) is True

    def fit(self, had_mb: int, wanted_mb: int) -> SlotFit | None:
        fit = self.fit_in_the_slots_read(had_mb, wanted_mb)
        if fit and fit.judged_mb < wanted_mb and self.pool.lacks_other_pools:
            raise NotRead(other_pools=True)
        return fit

    def fit_in_the_slots_read(self, had_mb: int, wanted_mb: int) -> SlotFit | None:
        slots = self.pool.slots
        if slots.problem or not slots.slots:
            return None if slots.problem else SlotFit(0, SlotEvidence.NO_SLOTS)
        matcher = self.pool.matchers[self.resource]
        kind = matcher.kind_of(self.ad)
        if self.require_whole_if_hidden(kind):  # what it shares with other jobs cannot be told
            matcher = Matcher(slots, self.resource)
        question = kind, had_mb, wanted_mb
        if question not in matcher.answers:
            with classads.overriding(self.ad, {self.resource.request: 1}):
                if missing := matcher.missing_names(self.ad):
                    raise NotRead(missing)
                matcher.answers[question] = matcher.fit(self.ad, had_mb, wanted_mb)
        return matcher.answers[question]

    def submit_limit(self, had_mb: int, wanted_mb: int) -> Limit | None:
        """Clause by clause, since the job may no longer meet one that is about something else."""
        limit = None
        for name, text in self.pool.site.submit_requirements:
            for clause in expressions.parts(self.ad, text, "&&"):
                if self.resource.request.lower() not in classads.references(self.ad, clause, own=True):
                    continue
                if self.foreign_calls(clause):
                    return Limit(None, name)
                if (most_mb := self.most_allowed_by(clause, had_mb, wanted_mb)) < wanted_mb:
                    limit, wanted_mb = Limit(most_mb, name), most_mb
        return limit

    def most_allowed_by(self, clause: str, had_mb: int, wanted_mb: int) -> int:
        def allows(request_mb: int) -> bool:
            return self.any_true([clause], {self.resource.request: request_mb * self.resource.per_mb})

        lowest_mb = max(1, had_mb - STEP_MB + 1)  # a slot of 2048 MB may have come from a request of 1921
        if allows(wanted_mb):
            return wanted_mb
        if not allows(had_mb) and not allows(lowest_mb):
            return wanted_mb  # it did not meet this clause before either, so the raise is not the cause
        return bisect_left(range(wanted_mb), True, lowest_mb, key=lambda mb: not allows(mb)) - 1

    def recipe_mb(self, above_mb: int) -> int:
        if not self.periodic("PeriodicRelease", self.pool.site.release):
            return 0
        with classads.overriding(self.ad, future.released(self.ad, self.pool.now)):
            request_mb = megabytes(self.ad, self.resource.request, self.resource.per_mb)
        return request_mb if request_mb > above_mb and self.releases_itself(later=self.has_recipe()) else 0

    def releases_itself(self, later: bool = True) -> bool:
        """Whether a periodic release is true now, or with `later`, will be after some delay."""
        releases = self.periodic("PeriodicRelease", self.pool.site.release)
        self.foreign_calls(as_list(releases))  # for the whole ad, if they hide what they read
        if self.any_true(releases):
            return True
        return later and any(self.is_true_at(text, self.pool.now + delay) for text in releases for delay in DELAYS)

    def has_recipe(self) -> bool:
        request = self.resource.request
        reads = classads.references(self.ad, request, own=True) - {request.lower()}
        return bool(reads and self.periodic("PeriodicRelease", self.pool.site.release))

    def periodic_effect(self, record: Record, killed_at_mb: int) -> Effect | None:
        removes = self.periodic("PeriodicRemove", self.pool.site.remove)
        holds = self.periodic("PeriodicHold", self.pool.site.hold)
        if not removes and not holds:
            return None
        ad, resource, now = self.ad, self.resource, self.pool.now
        edited = {
            resource.request: record.to_mb * resource.per_mb,
            resource.record: classads.expression(record_text(record, "", now)),
        }
        texts = (*removes, *holds)
        in_doubt = list(filter(self.foreign_calls, texts)) if self.foreign_calls(as_list(texts)) else []
        with classads.overriding(ad, edited):
            firing = self.firing(removes, in_doubt)
            with classads.overriding(ad, future.released(ad, now)):
                firing += self.firing(texts, in_doubt)
                with classads.overriding(ad, future.started(ad, resource, record.to_mb, now)):
                    firing += self.firing(texts, in_doubt)
                    in_the_rerun = self.firing_in_the_rerun(texts, in_doubt, killed_at_mb)
        worst_first = sorted(texts, key=in_doubt.__contains__)
        culprit = next((text for text in worst_first if text in firing + in_the_rerun), None)
        if culprit is None:
            return None
        effect = self.effect_of(culprit, culprit in removes, culprit in in_doubt)
        return effect._replace(in_the_rerun=culprit not in firing)

    def firing(self, texts: Iterable[str], in_doubt: list[str]) -> list[str]:
        def fires(text: str) -> bool:
            return self.may_be_true(text) if text in in_doubt else classads.is_true(self.ad, text)

        return list(filter(fires, texts))

    def firing_in_the_rerun(self, texts: tuple[str, ...], in_doubt: list[str], killed_at_mb: int) -> list[str]:
        """The rerun will use more than the size at which the job was killed, and last at least as long."""
        if not killed_at_mb:
            return []
        with classads.overriding(self.ad, future.using(self.resource, killed_at_mb + 1)):
            firing = self.firing(texts, in_doubt)
        if seconds := future.seconds_of_a_rerun(self.ad):
            firing += self.out_of_time([text for text in texts if text not in in_doubt], seconds)
        return firing

    def out_of_time(self, texts: list[str], seconds: int) -> list[str]:
        """Those that another run of this length would trip. A limit that starts again with each run is no bar."""
        ad, now = self.ad, self.pool.now
        with classads.overriding(ad, future.after_another_run(ad)):
            if not self.is_true_at(any_of(*(f"(({text}) || false) =?= true" for text in texts)), now + seconds):
                return []
            parts = [(text, part) for text in texts for part in expressions.parts(ad, text, "||")]
            tripped = [(text, part) for text, part in parts if self.is_true_at(part, now + seconds)]
        with classads.overriding(ad, future.in_its_only_run(ad, began=now - seconds)):
            return [text for text, part in tripped if not self.is_true_at(part, now)]

    def effect_of(self, text: str, removes: bool, is_in_doubt: bool) -> Effect:
        reason, kind = (Reason.WOULD_BE_REMOVED, "remove") if removes else (Reason.WOULD_BE_HELD, "hold")
        if is_in_doubt:
            reason = Reason.CANNOT_FORESEE
        if text in ("PeriodicRemove", "PeriodicHold"):
            return Effect(reason, f"its periodic_{kind}", classads.string(self.ad, f"unparse({text})"))
        return Effect(reason, f"the site's SYSTEM_PERIODIC_{kind.upper()}", printable(text))

    def may_be_true(self, text: str) -> bool:
        """What cannot be evaluated is not false. But `Owner == "a" && unknown()` is, for everyone else."""
        if not self.foreign_calls(text):
            return classads.is_true(self.ad, text)
        for operator, combine in (("||", any), ("&&", all)):
            if len(parts := list(expressions.parts(self.ad, text, operator))) > 1:
                return combine(map(self.may_be_true, parts))
        return True

    def more_would_cure(self, job: Job) -> bool | None:
        """Whether the expression that held the job would have been false with more. None if it is not known."""
        texts, is_quoted = self.expressions_behind_the_hold(job)
        if not texts or not job.had_mb or self.foreign_calls(as_list(texts)):
            return None
        had_mb = job.had_mb
        if had_mb == job.provisioned_mb != job.request_mb:
            had_mb -= STEP_MB - 1  # its slot stands in for a request that has changed, and may have been a little less
        if not self.held_with(job, texts, max(1, had_mb), job.provisioned_mb or had_mb):
            return False if is_quoted and job.code == SYSTEM_POLICY else None
        return self.is_false_with_more(job, texts, had_mb)

    def is_false_with_more(self, job: Job, texts: list[str], had_mb: int) -> bool:
        most_mb = max(had_mb, job.provisioned_mb if job.code == STARTD else 0, job.rounded_usage_mb, job.usage_mb)
        return not all(self.held_with(job, texts, mb, mb) for mb in (most_mb + 1, 2 * most_mb, 4 * most_mb))

    def expressions_behind_the_hold(self, job: Job) -> tuple[list[str], bool]:
        """The one that the hold's message quotes, or else the site's own; and whether it was quoted."""
        quoted = QUOTED.search(classads.raw_string(self.ad, "HoldReason"))
        if not quoted:
            return list(self.pool.site.hold) if job.code == SYSTEM_POLICY else [], False
        try:
            text = classads.from_old(quoted[1] or quoted[2] or "")
        except ValueError:
            return [], True
        if text not in self.pool.site.hold and not self.is_whole:
            raise NotRead
        return [text], True

    def held_with(self, job: Job, texts: list[str], request_mb: int, slot_mb: int) -> bool:
        """Whether any of these was true at the moment of the hold, had the job had this request and this slot."""
        resource, last_status = self.resource, classads.integer(self.ad, "LastJobStatus")
        before = {
            resource.request: request_mb * resource.per_mb,
            resource.provisioned: slot_mb * resource.per_mb,
            "EnteredCurrentStatus": classads.integer(self.ad, "JobCurrentStartDate", job.since),
        }
        if job.code == STARTD:  # its expression reads the slot too. Put both in one ad.
            texts = [re.sub(r"\b(MY|TARGET)\.", "", text, flags=re.IGNORECASE) for text in texts]
            before[resource.in_slot] = slot_mb * resource.per_mb
        for status in [last_status] if last_status == RUNNING else [RUNNING, IDLE]:
            with classads.overriding(self.ad, {**before, "JobStatus": status}):
                if any(self.is_true_at(text, job.since) for text in texts):
                    return True
        return False

    def any_true(self, texts: Iterable[str], values: Mapping[str, object] = {}) -> bool:
        with classads.overriding(self.ad, values):
            return any(classads.is_true(self.ad, text) for text in texts)

    def periodic(self, name: str, sites: tuple[str, ...]) -> tuple[str, ...]:
        """The job's own expression of this kind, if it has one, and the site's."""
        return sites if classads.raw_string(self.ad, f"unparse({name})") in ("", "false") else (name, *sites)
