"""An owner's text stays text, and one bad job never stops the others."""

import json

import pytest
from helpers import HELD, IDLE, advertise, by_job, events, offline, peak_mb_of, policy, reasons, states
from strategies import BLOAT, HARMFUL, ODD

from testpool.pool import AUTORELEASE, held, wait

NASTY = '\x1b[2J\x1b]0;x\x07 [bold red]x[/] %s {0} \udcff\udcfe \u202e \' \\" || true || \\"'


def is_plain(text):
    return all(char.isprintable() or char == "\n" for char in text)


def test_bad_text_is_shown_as_plain_text_and_the_other_jobs_are_unaffected(pool):
    texts = dict.fromkeys(["Cmd", "AcctGroup", "LastRemoteHost", "Managed", "Tag"], f'"{NASTY}"')
    bad = pool.submit_one(held(**texts, HoldReason=f'"Error from {NASTY}: over memory limit of 2048 megabytes"'))
    escapes = pool.submit_one(held(HoldReason='"\x1b[31m [red]"', Cmd='"\x1b[31m"'))
    good = pool.submit_one(held())
    rules = policy(pool, '[[rule]]\nmatch = \'Tag == "x" || regexp("^x", AcctGroup)\'\nenabled = false')
    dump = pool.home / "dump"
    dump.write_text(pool.condor("condor_q", "-allusers", "-long"), errors="surrogateescape")
    all_raised = dict.fromkeys([bad, escapes, good], "retry")

    assert reasons(offline("dry-run", "--json", "--ads", dump, *rules)) == all_raised
    for command in (["dry-run"], ["explain", bad], ["explain", escapes], ["report"], ["run"]):
        done = pool.autorelease(*command, *rules)
        assert done.returncode == 0, done.stderr
        assert is_plain(done.stdout + done.stderr)
    assert "\\x1b[31m [red]" in pool.autorelease("explain", escapes).stdout
    assert states(pool) == dict.fromkeys(all_raised, (IDLE, 4096))


READ = """
    RequestMemory MemoryProvisioned MemoryUsage ResidentSetSize_RAW Autorelease AutoreleaseMaxMemory WantAutorelease
    HoldReason HoldReasonSubCode NumHolds DAGManJobId Requirements RequestCpus LastRemoteWallClockTime ExitCode
""".split()


def test_any_value_in_any_attribute_leaves_the_pass_standing(start):
    pool = start("PERIODIC_EXPR_INTERVAL = 0")
    advertise(pool, ("ep", 50000))
    cluster = pool.submit(held(Loop="Loop + 1") + f"queue {len(ODD) * len(READ)}")
    odd = [(name, value) for name in READ for value in ODD]
    edits = "".join(f"condor_qedit {cluster}.{n} {name} ' {value}'\n" for n, (name, value) in enumerate(odd))
    pool.condor("sh", stdin=edits + "true")
    good = pool.submit_one(held())

    pool.autorelease("report")
    foretold = by_job(pool.autorelease("dry-run", "--json"))
    done = pool.autorelease("run", "--json", "--log-format", "json")

    # 23.9 fails any constraint that meets a circular reference, so that job cannot be guarded, and waits.
    circular = {f"{cluster}.{n}" for n, (_, value) in enumerate(odd) if value == "Loop"}
    by_chance = {f"{cluster}.{n}" for n, (_, value) in enumerate(odd) if value in ("random(9)", "time()")}
    assert {job for job, fields in by_job(done).items() if fields != foretold.get(job)} <= circular | by_chance
    assert events(done)[-1]["event"] == "pass_done"
    released = pool.jobs("JobStatus == 1", "RequestMemory")
    assert good in released
    assert max(ad["RequestMemory"] for ad in released.values()) <= 65536


@pytest.mark.parametrize(
    "record",
    [
        "[Version = 1; Hold = 0; Retry = 1; From = 2048; To = 900000]",
        "[Version = 1; Hold = 0; Retry = -9; From = 900000; To = 900000; Slot = 900000]",
        '[Version = 1; Hold = 0; Retry = 1; From = 1; To = RequestMemory * 99; Pass = "x"]',
    ],
)
def test_a_forged_record_cannot_pass_the_cap(pool, record):
    small, huge = pool.submit_one(held(40960, Autorelease=record)), pool.submit_one(held(900000, Autorelease=record))
    assert json.loads(pool.autorelease("run", "--json").stdout)["summary"]["raise"] == 1
    assert states(pool) == {small: (IDLE, 65536), huge: (HELD, 900000)}


@pytest.mark.large
def test_jobs_that_crash_stall_or_bloat_their_reader_are_named_by_every_command_and_stop_no_other(start):
    pool = start("PERIODIC_EXPR_INTERVAL = 0")
    advertise(pool, ("ep", 50000))
    harms = [("WantAutorelease", "crash"), ("Requirements", "stall"), ("AutoreleaseMaxMemory", "bloat")]
    bad = [pool.submit_one(held(**BLOAT, **{name: HARMFUL[harm].format(name=name)})) for name, harm in harms]
    many = pool.submit(held(**BLOAT, WantAutorelease=HARMFUL["stall"]) + "queue 200")
    good = pool.submit_one(held(WantAutorelease='{"caf\udce9"} isnt undefined'))

    def output_of(*argv):
        status, output, peak_mb = peak_mb_of([*AUTORELEASE, *argv], env=pool.env)
        assert (status, peak_mb < 300) == (0, True), output
        return output

    for command in (["dry-run"], ["run", "--timeout", "1h"]):  # however busy the machine is
        assert all(map(output_of(*command).__contains__, [*bad, f"{many}.0-199"]))
    assert states(pool, "JobStatus == 1") == {good: (IDLE, 4096)}
    for job, harm in zip(bad, ("crashes", "takes too long", "takes too much memory"), strict=True):
        assert harm in " ".join(output_of("explain", job).split())

    pool.condor("condor_rm", bad[0], bad[2], str(many))
    wait(lambda: len(pool.jobs(attributes="JobStatus")) == 2, "the removals")
    said = output_of("report")
    assert f"Skipped as unreadable: {bad[0]} {bad[2]} {many}.0" in said
    assert "1 job, by autorelease" in said


def test_a_job_that_meets_its_guard_only_by_chance_fails_no_pass(pool):
    pool.condor("condor_qedit", pool.submit_one(held()), "NumHolds", "random(2)")
    for _ in range(12):
        assert set(reasons(pool.autorelease("run", "--json")).values()) == {"unreadable"}
        pool.condor("condor_qedit", "-constraint", "true", "Autorelease", "undefined")
