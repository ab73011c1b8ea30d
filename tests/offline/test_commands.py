"""explain and check, where they need no pool."""

import json
import time

import pytest
from builders import held_ad, long_form
from helpers import ROOT, by_job, offline, prose, result

from testpool.pool import kernel_message


def explain(*ads, word="1.0", options=(), status=0):
    text = "\n".join(long_form(held_ad(**{"HoldReason": f'"{kernel_message(2048)}"', **ad})) for ad in ads)
    return offline("explain", word, "--ads", "-", *options, stdin=text, status=status)


def ended(**attrs):
    return {"JobStatus": 4, "MemoryProvisioned": 2048, "LastRemoteWallClockTime": 900, "NumJobStarts": 3, **attrs}


FULL = {"ResidentSetSize_RAW": 2000 * 1024}
LAST_KILL = {"LastHoldReasonCode": 34, "LastHoldReasonSubCode": 102, "LastHoldReason": f'"{kernel_message(9222)}"'}
STORIES = {
    "exit 1": (ended(ExitCode=1, **FULL), ["failed, with exit code 1", "measured peak 2000 MB", "failed by itself"]),
    "exit 137, full": (ended(ExitCode=137, **FULL), ["probably ran out of memory", "request_memory = 4 GB"]),
    "signal 9, not full": (ended(ExitBySignal="true", ExitSignal=9), ["by signal 9", "No sample was near its limit"]),
    "retried natively": (
        ended(ExitCode=0, NumVacatesByReason="[JobOutOfResources = 2]"),
        ["completed", "killed twice for"],
    ),
    "removed while held": (ended(JobStatus=3, LastJobStatus=5, **LAST_KILL), ["removed while held", "= 19 GB"]),
    "removed for memory": (
        ended(JobStatus=3, RemoveReason='"Over its memory"', **FULL),
        ["probably removed for using"],
    ),
    "removed by hand": (ended(JobStatus=3, RemoveReason='"via condor_rm"', **FULL), ["does not show that memory"]),
    "raisable for an hour": ({"EnteredCurrentStatus": int(time.time()) - 3600}, ["does not seem to be running"]),
    "low usage": ({"ResidentSetSize_RAW": 99000}, ["a spike between two samples, or a host that was out of memory"]),
    "a removal": ({"PeriodicRemove": "RequestMemory > 3000"}, ["The expression to change is: RequestMemory > 3000"]),
    "a fixed heap": ({"Arguments": '"-Xmx2048m Main"'}, ["fix the heap at -Xmx2048m"]),
    "a line below the snippet": ({"MemLadder": "{1024, 2048}"}, ["a request_memory line below the snippet"]),
}


@pytest.mark.parametrize(("ad", "phrases"), STORIES.values(), ids=STORIES)
def test_the_tickets_that_admins_get(ad, phrases):
    said = prose(explain(ad))
    assert [phrase for phrase in phrases if phrase not in said] == [], said


def test_a_fresh_hold_is_no_sign_that_the_agent_is_missing():
    assert "does not seem" not in prose(explain({"EnteredCurrentStatus": int(time.time())}))


def test_the_size_that_it_suggests_is_the_one_that_its_sum_gives():
    small = {"RequestMemory": 128, "HoldReason": f'"{kernel_message(128)}"', "WantAutorelease": "false"}
    said = prose(explain(small))
    assert "min_memory brings that to 1 GB" in said
    assert "condor_qedit 1.0 RequestMemory 1024 &&" in said


def test_it_does_not_promise_the_next_pass_to_a_job_over_max_releases(tmp_path):
    (tmp_path / "p").write_text("max_releases = 1")
    options = ["--json", "--policy", tmp_path / "p"]
    told = [result(explain({}, {"ProcId": 1}, word=word, options=options))["reason"] for word in ("1.0", "1.1")]
    assert told == ["retry", "max_releases"]


def test_a_cluster_is_summed_up():
    ads = [{}, {"ProcId": 1, "JobStatus": 1}, {"ProcId": 2, "HoldReasonCode": 1}]
    said = prose(explain(*ads, word="1"))
    assert "Cluster 1 of alice: 3 jobs; 2 held, 1 idle" in said
    assert "1 held for other reasons: 1 by a person." in said


def test_an_id_that_two_schedds_share_is_not_silently_the_first():
    assert "more than one job 1.0, of alice and bob" in explain({}, {"Owner": '"bob"'}, status=2).stderr


def test_a_command_for_a_saved_job_names_its_schedd():
    said = prose(explain({"GlobalJobId": '"ap2.example.org#1.0#17"', "WantAutorelease": "false"}))
    assert "condor_qedit -name ap2.example.org 1.0 RequestMemory 4096" in said


@pytest.mark.parametrize(("exit_code", "new_mb"), [(0, 12160), (1, 4096)])
def test_a_saved_queue_learns_only_from_siblings_that_succeeded(tmp_path, exit_code, new_mb):
    (tmp_path / "p").write_text("learn_retries = true\nraise_siblings = true")
    big = {
        "RequestMemory": 16384,
        "MemoryProvisioned": 16384,
        "ResidentSetSize_RAW": 12000 * 1024,
        "ExitCode": exit_code,
        "Autorelease": "[First = 2048]",
    }
    ads = [{}, *(ended(ProcId=proc, HoldReasonCode=None, **big) for proc in range(1, 21))]
    ads += [{"ProcId": 21, "JobStatus": 1, "HoldReasonCode": None, "NumHolds": 0}]
    text = "\n".join(long_form(held_ad(**ad, TotalSubmitProcs=22)) for ad in ads)

    planned = by_job(offline("dry-run", "--json", "--ads", "-", "--policy", tmp_path / "p", stdin=text))

    assert {job: fields["new_request_mb"] for job, fields in planned.items()} == {"1.0": new_mb}  # 1.21 needs 3 kills


def test_the_policy_options_stand_in_for_every_rule_and_are_passed_on():
    told = result(explain({}, options=["--json", "--factor", "3", "--max-memory", "5GB"]))
    assert (told["new_request_mb"], told["command"]) == (5120, "autorelease run --factor 3 --max-memory 5GB 1.0")


@pytest.mark.parametrize(
    ("matches", "warning"),
    [
        (['AcctGrop == "x"'], "it reads AcctGrop. Did you mean AcctGroup?"),
        (["Owner == alice"], 'Did you mean Owner == "alice"?'),
        (['regex("a", Owner)'], "there is no function regex()"),
        (["true", "RequestCpus > 1"], "Rule 2 can never be reached: rule 1"),
        (['Owner == "a"', 'RequestCpus > 1 && Owner == "a"'], "Rule 2 can never be reached: rule 1"),
        (['Owner == "a" && RequestCpus > 1', 'Owner == "a"', "Owner =?= AcctGroupUser", "true"], None),
    ],
)
def test_check_offline(tmp_path, matches, warning):
    (tmp_path / "p").write_text("".join(f"[[rule]]\nmatch = {json.dumps(match)}\n" for match in matches))
    warnings = result(offline("check", "--offline", "--json", "--policy", tmp_path / "p"))["warnings"]
    assert [warning in text for text in warnings] == ([True] if warning else [])


@pytest.mark.parametrize("command", ["", "dry-run", "run", "watch", "undo", "explain", "report", "check", "snippet"])
def test_each_help_has_an_example(command):
    assert f"autorelease {command}" in offline(*command.split(), "--help").stdout.partition("Example:")[2]


def test_shell_completion_as_the_docs_give_it():
    assert "complete " in offline(env={"_AUTORELEASE_COMPLETE": "bash_source"}).stdout


CAMPUS = {
    "a step": (
        {"RequestCpus": 4},
        ["2 GB + 2 GB is 4 GB", "within the cap of 16 GB, set by max_memory_per_cpu for 4 cores"],
    ),
    "at its cap": (
        {"RequestMemory": 4096, "HoldReason": f'"{kernel_message(4096)}"'},
        ["already at max_memory_per_cpu for 1 core [max_memory]"],
    ),
    "a list": ({"RequestGPUs": 1}, ["the first of sizes above 2 GB is 32 GB", "the next pass sets 32 GB"]),
}


@pytest.mark.parametrize(("ad", "phrases"), CAMPUS.values(), ids=CAMPUS)
def test_the_steps_of_a_campus_policy(ad, phrases):
    said = prose(explain(ad, options=["--policy", ROOT / "policies/campus.toml"]))
    assert [phrase for phrase in phrases if phrase not in said] == [], said


def test_a_dag_that_has_ended_is_told_by_its_nodes():
    nodes = [ended(ClusterId=2, DAGManJobId=1, **LAST_KILL), ended(ClusterId=3, DAGManJobId=1, ExitCode=1)]
    said = prose(explain(ended(JobUniverse=7, DAG_NodesTotal=2), *nodes, word="1"))
    assert "DAG 1 of alice: 2 nodes; 1 completed, 1 failed" in said


def test_an_owner():
    assert "Owner alice: 2 jobs; 1 held, 1 completed" in prose(explain({}, ended(ClusterId=2), word="alice"))


def test_the_last_hold_and_the_kills_do_not_contradict_each_other():
    by_hand = {"LastHoldReasonCode": 1, "NumHolds": 2, "NumHoldsByReason": "[JobOutOfResources = 1]"}
    assert "after its last kill, and for another cause" in prose(explain(ended(**by_hand)))
    by_the_site = {"LastHoldReasonCode": 26, "Autorelease": "[Hold = 1; Retry = 1]"}
    assert "Last hold for memory" in prose(explain(ended(**by_the_site)))
    assert "never held" not in prose(explain(ended(JobStatus=3, RemoveReason='"memory"', **FULL, **LAST_KILL)))
