"""Finds the job, the cluster or the DAG that `explain` was given, and has it explained."""

from autorelease.commands.explain.cluster import explain_cluster, is_a_running_dag
from autorelease.commands.explain.explanation import Explanation
from autorelease.commands.explain.one_job import explain_job
from autorelease.condor import classads, jobs
from autorelease.condor.classads import Ad
from autorelease.condor.queue import Queue
from autorelease.condor.reader import Reader
from autorelease.condor.selection import Scope, Selection, Word, naming, resolve
from autorelease.core.policy import Policy
from autorelease.core.suggest import CommandBuilder
from autorelease.errors import BadInput


def explain(queue: Queue, policy: Policy, word: Word, commands: CommandBuilder) -> Explanation:
    explanation = Explanation(
        commands._replace(name=commands.name or queue.saved_from, binds_owners=policy.is_the_sites), queue.now
    )
    reader, scope = Reader(queue, policy), resolve(Selection((word,)), queue)
    ads = find(queue, scope, word)
    if len(ads) == 1 and not is_a_running_dag(ads[0]):
        explain_job(reader, scope, ads[0], explanation)
    else:
        explain_cluster(reader, scope, word.text, ads[0], explanation)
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
        raise BadInput(f"There is no job {word.text} in the queue or the history of {queue.name}.")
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
