"""Finds the job, the cluster or the DAG that `explain` was given, and has it explained."""

from functools import partial

from autorelease.commands.explain.cluster import explain_cluster, is_a_dag
from autorelease.commands.explain.explanation import Explanation
from autorelease.commands.explain.one_job import explain_job
from autorelease.condor import classads, jobs
from autorelease.condor.attributes import IDENTITY
from autorelease.condor.classads import Ad
from autorelease.condor.live.schedd import Schedd
from autorelease.condor.queue import Queue
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Scope, Selection, Word, naming, resolve
from autorelease.core.policy import Policy
from autorelease.core.suggest import CommandBuilder
from autorelease.deadline import side_by_side
from autorelease.errors import BadInput, UserError

SECONDS_TO_LOOK_ELSEWHERE = 3


class NoSuchJob(BadInput):
    pass


def explain_all(
    queue: Queue, policy: Policy, words: list[Word], commands: CommandBuilder, is_one_of_several: bool
) -> list[Explanation]:
    """One schedd of several need not have the job."""
    explanations = []
    for word in words:
        try:
            explanations.append(explain(queue, policy, word, commands))
        except NoSuchJob as error:
            if not is_one_of_several:
                raise BadInput(" ".join([str(error), *elsewhere(queue, word, commands)])) from None
    for explanation in explanations if is_one_of_several else []:
        explanation.lines.insert(0, ("Schedd", queue.name))
        explanation.fields["schedd"] = queue.name
    return explanations


def elsewhere(queue: Queue, word: Word, commands: CommandBuilder) -> list[str]:
    """Say which of the pool's other schedds have such a job in their queues."""

    def others() -> list[str]:
        return [name for name in Schedd(None, commands.pool).connection.all_schedds() if name != queue.name]

    def owners_on(name: str) -> list[str]:
        return [jobs.identify(ad).owner for ad in Schedd(name, commands.pool).query(naming([word]), IDENTITY, 1)]

    (names,) = side_by_side(SECONDS_TO_LOOK_ELSEWHERE, [others]) if isinstance(queue, Schedd) else [[]]
    if isinstance(names, UserError):
        return []
    answers = side_by_side(SECONDS_TO_LOOK_ELSEWHERE, [partial(owners_on, name) for name in names])
    return [
        f"{name} has one, of {owners[0]}: {commands._replace(name=name).autorelease('explain', word.text)}"
        for name, owners in zip(names, answers, strict=True)
        if isinstance(owners, list) and owners
    ]


def explain(queue: Queue, policy: Policy, word: Word, commands: CommandBuilder) -> Explanation:
    explanation = Explanation(
        commands._replace(name=commands.name or queue.saved_from, binds_owners=policy.is_the_sites), queue.now
    )
    reader, scope = Reader(queue, policy), resolve(Selection((word,)), queue)
    ads = find(queue, scope, word)
    if len(ads) == 1 and word.cluster and not is_a_dag(ads[0]):
        explain_job(reader, scope, ads[0], explanation)
    else:
        explain_cluster(reader, scope, word, ads[0], explanation)
    explanation.problems += reader.problems
    return explanation


def find(queue: Queue, scope: Scope, word: Word) -> list[Ad]:
    """Fetch whole ads: the job's if the word names only one, and else two of them."""
    wanted = 1 if word.procs and len(word.procs) == 1 else 2
    ads = queue.query(naming([word]), [], 2) or queue.query(scope.any_owner, [], 2)
    refuse_twins(queue, ads, wanted)
    if len(ads) < wanted and not any(map(was_submitted_alone, ads)):
        ads += queue.history(naming([word]), [], wanted - len(ads))
    if not ads:
        raise NoSuchJob(
            f"There is no job {'' if word.cluster else 'of '}{word.text} in the queue or the history of {queue.name}."
        )
    return ads


def was_submitted_alone(ad: Ad) -> bool:
    return classads.source(ad, "TotalSubmitProcs") in ("", "1")


def refuse_twins(queue: Queue, ads: list[Ad], wanted: int) -> None:
    found = [jobs.identify(ad) for ad in ads]
    if wanted == 1 and len(found) == 2 and found[0].id == found[1].id:
        raise BadInput(
            f"{queue.name} has more than one job {found[0].id}, of {found[0].owner} and {found[1].owner}, as when it "
            "is from several schedds. Save one schedd's queue, with condor_q -name SCHEDD."
        )
