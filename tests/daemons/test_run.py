"""dry-run, run and check against a schedd, judged by the state of its queue."""

import subprocess

import pytest
from helpers import (
    HELD,
    IDLE,
    but_for_notes,
    by_job,
    events,
    hold_again,
    offline,
    policy,
    reasons,
    result,
    states,
    two_users,
)

from testpool.pool import AUTORELEASE, held, kernel_message, wait

DISK = "Error from slot1@ep: Job has exceeded allocated disk (3.00 GB). Consider increasing the value of request_disk."


def mixed_queue(pool):
    cluster = pool.submit(held(2048) + "queue 3")
    capped, disk = pool.submit_one(held(65536)), pool.submit_one(held(subcode=104, reason=DISK))
    by_hand = pool.submit_one(held(2048))
    pool.condor("condor_hold", by_hand, user=pool.users[0])
    return cluster, capped, disk, by_hand


def test_dry_run_changes_nothing_and_foretells_run_and_a_second_run_changes_nothing(pool):
    cluster, capped, disk, by_hand = mixed_queue(pool)
    before = pool.jobs()

    foretold = result(pool.autorelease("dry-run", "--json"))
    assert pool.jobs() == before

    assert result(pool.autorelease("run", "--json"))["jobs"] == foretold["jobs"]
    after = pool.jobs()
    raised = {f"{cluster}.{proc}": (IDLE, 4096) for proc in range(3)}
    assert states(pool) == {**raised, capped: (HELD, 65536), disk: (HELD, 2048), by_hand: (HELD, 2048)}
    assert all(after[job] == before[job] for job in (disk, by_hand))
    assert but_for_notes(after)[capped] == before[capped]

    assert reasons(pool.autorelease("run", "--json")) == {capped: "max_memory"}
    assert pool.jobs() == after


def test_only_the_request_and_the_record_are_written(pool):
    cluster = pool.submit(held() + "queue 2")
    ours, by_hand = f"{cluster}.0", f"{cluster}.1"
    before = pool.jobs()
    pool.autorelease("run", ours)
    pool.condor("condor_release", by_hand)
    after = pool.jobs()

    def touched(job):
        return {name for name in {*before[job], *after[job]} if before[job].get(name) != after[job].get(name)}

    assert touched(ours) - touched(by_hand) - {"EnteredCurrentStatus"} == {"RequestMemory", "Autorelease"}
    assert after[ours]["ReleaseReason"].startswith("autorelease: RequestMemory is now 4096 MB, retry 1 of 4")


def test_the_table(pool):
    cluster, capped, _, _ = mixed_queue(pool)
    lines = [" ".join(line.split()) for line in pool.autorelease("dry-run").stdout.splitlines()]
    assert lines[2:] == [
        "JOBS COUNT OWNER KILLED AT NEW ACTION WHY",
        f"{cluster}.0-2 3 {pool.users[0]} 2 GB 4 GB raise retry 1 of 4",
        f"{capped} 1 {pool.users[0]} 64 GB - leave already at max_memory",
        "",
        "4 jobs held for memory: 3 to raise, 1 to leave. Nothing was changed.",
        "2 held for other reasons: 1 by a person, 1 for disk.",
        "raise_disk = true in the policy would help 1 job held for disk.",
        "The collector lists no slots, so only the policy caps 3 raises. "
        "A later pass brings down any that proves too large for the slots.",
    ]


def test_run_logs_each_change_and_one_summary_and_quiet_logs_nothing(pool):
    cluster, capped, *_ = mixed_queue(pool)
    quiet = pool.autorelease("run", "--quiet", f"{cluster}.2")
    assert (quiet.returncode, quiet.stdout, quiet.stderr) == (0, "", "")

    done = pool.autorelease("run", "--log-format", "json")
    assert done.stdout == ""
    assert [(event["event"], event.get("job"), event.get("new_request_mb")) for event in events(done)] == [
        ("job_raised", f"{cluster}.0", 4096),
        ("job_raised", f"{cluster}.1", 4096),
        ("job_given_up", capped, None),
        ("pass_done", None, None),
    ]


def test_a_user_acts_on_their_own_jobs_and_a_superuser_on_all(pool):
    me, other = two_users(pool)
    mine, theirs = pool.submit_one(held(), me), pool.submit_one(held(), other)

    for words in ([theirs], [other], ["-allusers"], [mine, theirs]):
        assert theirs in by_job(pool.autorelease("dry-run", "--json", *words, user=me))
        for command in ("run", "watch"):
            assert "not a queue superuser" in pool.autorelease(command, *words, user=me, status=2).stderr
    assert set(states(pool).values()) == {(HELD, 2048)}
    assert "Other owners have 2 held jobs" in pool.autorelease("dry-run", user=pool.users[2]).stdout
    assert reasons(pool.autorelease("run", "--json", user=me)) == {mine: "retry"}
    assert states(pool) == {mine: (IDLE, 4096), theirs: (HELD, 2048)}

    assert reasons(pool.autorelease("run", "--json")) == {theirs: "retry"}


def test_select(pool):
    a = pool.submit(held(Tag="$(ProcId)") + "queue 3")
    b = pool.submit(held(Tag=1) + "queue")

    def picked(*words):
        return set(by_job(pool.autorelease("dry-run", "--json", *words)))

    assert picked(str(b), f"{a}.2") == {f"{b}.0", f"{a}.2"}
    assert picked("-constraint", "Tag == 1") == {f"{a}.1", f"{b}.0"}
    assert picked(str(a), "--constraint", "Tag == 1 || Tag == 2") == {f"{a}.1", f"{a}.2"}
    assert len(picked(pool.users[0])) == 4
    assert picked(f"{a}.1-2", f"{b}.0-5") == {f"{a}.1", f"{a}.2", f"{b}.0"}
    assert picked("nobody") == set()
    assert "matches nobody, 999999." in pool.autorelease("dry-run", "nobody", str(a), "999999").stdout
    assert "matches nobody." in pool.autorelease("run", "nobody").stderr
    assert picked(*map(str, range(b, b + 500))) == {f"{b}.0"}  # a chain of || this long would match nothing


@pytest.mark.parametrize(
    "words",
    [["--constraint", ""], ["--constraint", "true) || (true"], ["-const", "true"], [""], ['a"||true||"'], ["1.2.3"]],
)
def test_a_bad_selection_is_refused_and_never_means_everything(words):
    done = offline("run", *words, status=2)
    assert "Traceback" not in done.stderr


def test_name_and_pool_find_a_schedd(pool):
    job = pool.submit_one(held())
    name = pool.condor("condor_status", "-schedd", "-af", "Name").strip()
    host = pool.condor("condor_config_val", "COLLECTOR_HOST").strip()

    assert reasons(pool.autorelease("run", "--json", "-name", name, "-pool", host)) == {job: "retry"}
    unknown = pool.autorelease("dry-run", "--name", "elsewhere", status=1)
    assert f"no schedd called elsewhere. Give --name one of: {name}" in unknown.stderr


def test_rules_retries_and_turns(pool):
    me, other = two_users(pool)
    many, few = pool.submit(held() + "queue 5", me), pool.submit(held() + "queue 2", other)
    rules = policy(pool, f"max_releases = 4\n[[rule]]\nname = 'x'\nmatch = 'Owner == \"{other}\"'\nfactor = 3")

    jobs = by_job(pool.autorelease("run", "--json", *rules))

    assert jobs[f"{few}.0"]["rule"] == "x"
    assert jobs[f"{many}.4"]["reason"] == "max_releases"
    assert states(pool, "JobStatus == 1") == {
        f"{many}.0": (IDLE, 4096), f"{many}.1": (IDLE, 4096), f"{few}.0": (IDLE, 6144), f"{few}.1": (IDLE, 6144)
    }  # fmt: skip


def test_a_rule_may_use_htcondors_own_classad_functions(pool):
    job = pool.submit_one(held(Labs='"a, b"'))
    rules = policy(pool, "[[rule]]\nmatch = 'stringListMember(\"b\", Labs)'\nenabled = false")
    dump = pool.condor("condor_q", "-allusers", "-long")
    assert reasons(offline("dry-run", "--json", "--ads", "-", *rules, stdin=dump)) == {job: "rule_disabled"}
    assert reasons(pool.autorelease("run", "--json", *rules)) == {job: "rule_disabled"}


def test_a_raise_that_did_not_lift_the_limit_is_not_repeated(pool):
    job = pool.submit_one(held(2048))
    pool.autorelease("run")
    hold_again(pool, "true", reason=kernel_message(2048))
    assert reasons(pool.autorelease("run", "--json")) == {job: "limit_not_lifted"}


def test_a_paused_factory_stays_paused(pool):
    cluster = pool.submit(held() + "max_materialize = 2\nqueue 5")
    wait(lambda: len(pool.jobs()) == 2, "two jobs to materialize")
    hold_again(pool, f"ClusterId == {cluster}")
    paused = pool.condor("condor_q", "-factory", "-allusers", "-af", "JobMaterializePaused")
    pool.autorelease("run")
    assert paused.split() == ["1"]
    assert pool.condor("condor_q", "-factory", "-allusers", "-af", "JobMaterializePaused") == paused
    assert set(states(pool).values()) == {(IDLE, 4096)}


def test_a_bad_policy_is_refused_before_anything_is_touched(pool):
    job = pool.submit_one(held())
    done = pool.autorelease("run", *policy(pool, "facter = 3"), status=2)
    assert "facter: unknown key. Did you mean factor?" in done.stderr
    assert states(pool) == {job: (HELD, 2048)}


def test_check_reports_each_part_and_changes_nothing(pool):
    pool.submit_one(held())
    before = pool.jobs()
    found = result(pool.autorelease("check", "--json"))
    assert found["ok"] is True
    assert found["schedd"].endswith("answers, and has 1 held job")
    assert pool.jobs() == before


@pytest.mark.parametrize("command", ["run", "dry-run", "check", "report"])
def test_no_configuration_gets_one_message(command):
    done = offline(command, status=1)
    assert len(done.stderr.splitlines()) == 1
    assert "No HTCondor configuration" in done.stderr


def test_a_dead_schedd_gets_one_message(start):
    pool = start()
    pool.stop("schedd")
    commands = [[*AUTORELEASE, command] for command in ("run", "dry-run", "check")]
    for process in [subprocess.Popen(argv, env=pool.env, stderr=subprocess.PIPE, text=True) for argv in commands]:
        (message,) = process.communicate()[1].splitlines()
        assert process.returncode == 1
        assert "Cannot reach" in message
        assert "schedd" in message
