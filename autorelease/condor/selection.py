"""SELECT: the jobs that the words and constraints on a command line pick."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from autorelease.condor import classads, jobs
from autorelease.condor.access import owner_of
from autorelease.condor.attributes import IDENTITY
from autorelease.condor.constraints import IS_DAGMAN, all_of, any_of, belonging_to, one_of, owned_by, quoted
from autorelease.condor.queue import Queue
from autorelease.core.job import Job
from autorelease.errors import BadInput, CondorError
from autorelease.units import printable

JOB_IDS = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,9})(?:-([0-9]{1,9}))?)?")
OWNER = re.compile(r"(?![0-9.,-]+$)\w[\w.$-]*(@[\w.-]+){0,2}")
SAMPLE = 2000


class Word(NamedTuple):
    """An owner, a cluster, or some jobs of a cluster."""

    text: str
    cluster: int | None = None
    procs: range | None = None

    @property
    def may_be_a_dag(self) -> bool:
        return self.cluster is not None and (self.procs is None or 0 in self.procs)

    def names(self, job: Job, user: str) -> bool:
        if self.cluster is None:
            return self.text in (job.owner, user)
        return job.cluster == self.cluster and (self.procs is None or job.proc in self.procs)


@dataclass(frozen=True)
class Selection:
    words: tuple[Word, ...] = ()
    constraints: tuple[str, ...] = ()
    all_users: bool = False


@dataclass(frozen=True)
class Scope:
    """A selection, as it applies to one queue."""

    any_owner: str = "true"  # a constraint
    user: str | None = None  # whose jobs it is further limited to
    me: str | None = None  # whose jobs this user may change; None for everyone's
    others: tuple[str, ...] = ()  # the words that name jobs of other owners
    unmatched: tuple[str, ...] = ()  # the words that name no job in the queue

    @property
    def constraint(self) -> str:
        return all_of(belonging_to(self.user), self.any_owner)

    @property
    def owner(self) -> str | None:
        return None if self.user is None else owner_of(self.user)


def parse_selection(words: Sequence[str], constraints: Sequence[str] = (), all_users: bool = False) -> Selection:
    try:
        checked = tuple(classads.checked(text) for text in constraints)
    except ValueError as error:
        raise BadInput(f"--constraint: {error}.") from None
    return Selection(tuple(map(parse_word, words)), checked, all_users)


def parse_word(text: str) -> Word:
    ids = JOB_IDS.fullmatch(text)
    if ids and ids[2] is None:
        return Word(text, int(ids[1]))
    if ids and (procs := range(int(ids[2]), int(ids[3] or ids[2]) + 1)):
        return Word(text, int(ids[1]), procs)
    if OWNER.fullmatch(text):
        return Word(text)
    raise BadInput(f"{text!r} is not a cluster (12), a job (12.0), a range of jobs (12.0-9) or an owner (alice).")


def resolve(selection: Selection, queue: Queue) -> Scope:
    """Jobs that any word names, and that meet every constraint, as with condor_release. A DAG brings its nodes.

    With no word, an ordinary user's selection is limited to their own jobs.
    """
    me, words = queue.access.limited_to, selection.words
    users = users_named(words, queue)
    others = reaching_other_users(selection, users, me) if me else ()
    user = None if others else me
    if not words:
        return Scope(all_of(*selection.constraints), user, me, others)
    absent = [word for word in words if word not in users]
    nodes = [all_of(one_of("DAGManJobId", ids), owned_by(owner)) for owner, ids in dags_named(words, queue).items()]
    if gone := [word.cluster for word in absent if word.may_be_a_dag]:
        nodes.append(one_of("DAGManJobId", gone))
    unmatched = with_no_nodes(absent, gone, queue)
    return Scope(all_of(any_of(naming(words), *nodes), *selection.constraints), user, me, others, unmatched)


def reaching_other_users(selection: Selection, users: dict[Word, str], me: str) -> tuple[str, ...]:
    """The words on the command line that ask for more than this user's own jobs."""
    words = [word.text for word in selection.words if names_another_user(word, users.get(word, me), me)]
    return tuple(dict.fromkeys(["-allusers", *words] if selection.all_users else words))


def names_another_user(word: Word, user_of_its_jobs: str, me: str) -> bool:
    if word.cluster is None:
        return word.text not in (me, owner_of(me))
    return user_of_its_jobs != me


def naming(words: Sequence[Word]) -> str:
    listed: dict[str, list[object]] = {}
    ranges = []
    for word in words:
        if word.cluster is None:
            listed.setdefault("Owner", []).append(quoted(word.text))
            if "@" in word.text:  # it may be a Unix name, or one with HTCondor's domain
                listed.setdefault("User", []).append(quoted(word.text))
        elif word.procs is None:
            listed.setdefault("ClusterId", []).append(word.cluster)
        elif len(word.procs) == 1:
            listed.setdefault('strcat(ClusterId, ".", ProcId)', []).append(f'"{word.cluster}.{word.procs[0]}"')
        else:
            ranges.append(f"ClusterId == {word.cluster} && ProcId >= {word.procs[0]} && ProcId <= {word.procs[-1]}")
    in_a_range = f"member(true, {{{', '.join(ranges)}}})" if ranges else ""
    return any_of(*(one_of(key, items) for key, items in listed.items()), in_a_range)


def users_named(words: Sequence[Word], queue: Queue) -> dict[Word, str]:
    """For each word that names a queued job, the user of one such job."""
    owners: dict[Word, str] = {}
    while waiting := [word for word in words if word not in owners]:
        ads = queue.query(naming(waiting), IDENTITY, SAMPLE)
        sample = [(jobs.identify(ad), classads.source(ad, "User").strip('"')) for ad in ads]
        named = {word: user for job, user in sample for word in waiting if word.names(job, user)}
        owners |= named
        if len(ads) < SAMPLE or not named:
            break
    return owners


def dags_named(words: Sequence[Word], queue: Queue) -> dict[str, list[int]]:
    """The DAGs among the words, with their sub-DAGs, by owner: anyone can claim to be a node, so that must agree."""
    clusters = {word.cluster for word in words if word.may_be_a_dag}
    if not clusters:
        return {}
    ads = queue.query(IS_DAGMAN, [*IDENTITY, "DAGManJobId"])
    waiting = {jobs.identify(ad): classads.source(ad, "DAGManJobId") for ad in ads}  # each DAG, and its parent's id
    dags: dict[str, list[int]] = {}
    while found := [
        dag for dag, parent in waiting.items() if dag.cluster in clusters or parent in map(str, dags.get(dag.owner, []))
    ]:
        for dag in found:
            dags.setdefault(dag.owner, []).append(dag.cluster)
            del waiting[dag]
    return dags


def with_no_nodes(absent: list[Word], clusters: Sequence[int | None], queue: Queue) -> tuple[str, ...]:
    """An id that no queued job has may still have nodes: its DAG has ended, or a saved queue leaves that out."""
    nodes = queue.query(one_of("DAGManJobId", clusters), ["DAGManJobId"], SAMPLE) if clusters else []
    with_nodes = {classads.source(ad, "DAGManJobId") for ad in nodes}
    return tuple(word.text for word in absent if str(word.cluster) not in with_nodes)


def refuse_others(scope: Scope) -> None:
    if scope.others:
        raise BadInput(
            f"{printable(str(scope.me))} is not a queue superuser, and so cannot act on other owners' jobs: "
            f"{', '.join(scope.others[:10])}. Nothing was changed. dry-run can preview them."
        )


def refuse_unknown(scope: Scope, queue: Queue) -> None:
    """Refuse an id that neither the queue nor the history knows, so that a typo is not taken for finished work."""
    if (
        not scope.unmatched
        or queue.query(scope.any_owner, IDENTITY, 1)
        or queue.clusters(scope.any_owner, ["ClusterId"])
    ):
        return
    try:
        finished = queue.history(scope.any_owner, IDENTITY, 1)
    except CondorError:  # without a history, there is no telling
        return
    if not finished:
        raise BadInput(f"No job in the queue or the history of {queue.name} matches {', '.join(scope.unmatched[:20])}.")
