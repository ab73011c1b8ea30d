"""One look at the slots is not evidence. With real startds, where the job finishes if some machine can take it."""

import time

import pytest
from helpers import (
    AT_ONCE,
    HELD,
    IDLE,
    advertise,
    by_job,
    events,
    frozen,
    passes_until_settled,
    policy,
    prose,
    reasons,
    result,
    states,
)  # fmt: skip

from testpool import bigqueue
from testpool.pool import held, kernel_message, wait


def machines(pool):
    return set(pool.condor("condor_status", "-constraint", "DynamicSlot =!= true", "-af", "Machine").split())


def add_machine(start, pool, name, settings):
    """Another host of the same pool."""
    host = (
        f"COLLECTOR_HOST = {pool.setting('COLLECTOR_HOST')}\nDAEMON_LIST = MASTER STARTD\nNETWORK_HOSTNAME = {name}\n"
    )
    machine = start(f"{host}SEC_USE_FAMILY_SESSION = false\n{settings}", startd=True)
    wait(lambda: name in machines(pool), "the machine to report")
    return machine


def killed_hog(pool, killed_at_mb, needs_mb):
    """A job that has been killed, and that runs for real once it is released."""
    return pool.submit_one(pool.hog(f"{needs_mb}:1") + held(killed_at_mb).partition("\n")[2])


def logged(pool, *options):
    done = pool.autorelease("run", "--log-format", "json", *options)
    return [(event["event"], event["job"]) for event in events(done) if "job" in event]


def assert_finishes_with(pool, job, requests):
    assert wait(lambda: pool.history().get(job), "the job to finish")["ExitCode"] == 0
    assert pool.requests(job) == requests


def pause_matching(pool):
    pool.stop("negotiator")
    return lambda: pool.resume("negotiator")


def test_a_large_machine_reboots(running, start):
    pool = running("MEMORY = 512")
    large = add_machine(start, pool, "large", "MEMORY = 2048")
    resume_matching = pause_matching(pool)
    raised_before, too_large = killed_hog(pool, 384, 700), killed_hog(pool, 512, 700)
    pool.autorelease("run")
    large.stop("startd")
    wait(lambda: machines(pool) == {"localhost"}, "the machine to go")
    cut_short, waits = killed_hog(pool, 384, 700), killed_hog(pool, 512, 700)

    assert [event for event, _ in logged(pool)] == ["job_raised"] + ["job_waits_for_slot"] * 3
    assert logged(pool) == []
    assert states(pool) == {
        raised_before: (IDLE, 1024),
        too_large: (IDLE, 1024),
        cut_short: (IDLE, 512),
        waits: (HELD, 512),
    }
    assert "machines get 20 minutes to appear" in prose(pool.autorelease("explain", waits))

    large.condor("condor_on", "-daemon", "startd")
    wait(lambda: "large" in machines(pool), "the machine to come back")
    assert reasons(pool.autorelease("run", "--json"))[cut_short] == "restored"
    resume_matching()
    pool.autorelease("watch", "--until-done", "--every", "1s")
    assert [pool.requests(job) for job in (raised_before, too_large, cut_short, waits)] == [[1024]] * 4
    assert {ad["Autorelease"]["Retry"] for ad in pool.history().values()} == {1}


def test_a_job_that_is_stranded_a_second_time_is_news_again_and_a_gpu_node_hides_nothing(start):
    pool = start()
    advertise(pool, ("small", 2048), ("large", 9000), ("gpu", 500_000, "Start = TARGET.RequestGPUs > 0"))
    job, rules = pool.submit_one(held()), policy(pool, 'slot_patience = "2s"')
    pool.autorelease("run")
    for _ in range(2):
        advertise(pool, ("large", 9000, "Start = false"))
        assert logged(pool, *rules) == [("job_waits_for_slot", job)]
        time.sleep(2)
        assert logged(pool, *rules) == [("job_given_up", job)]
        advertise(pool, ("large", 9000))
        assert reasons(pool.autorelease("run", "--json", *rules)) == {job: "has_a_slot"}
        assert by_job(pool.autorelease("run", "--json", *rules)) == {}
    assert states(pool) == {job: (IDLE, 4096)}


def test_start_is_false_for_a_while(running):
    pool = running("START = false")
    job = killed_hog(pool, 512, 700)
    assert logged(pool) == [("job_waits_for_slot", job)]
    pool.reconfigure("START = true")
    pool.autorelease("watch", "--until-done", "--every", "1s")
    assert_finishes_with(pool, job, [1024])


def drain(pool, machine, *options):
    (name,) = pool.condor("condor_status", "-constraint", f'Machine == "{machine}"', "-af", "Name").split()
    pool.condor("condor_drain", *options, name)
    is_draining = f'Machine == "{machine}" && Draining =?= true'
    expected = "-cancel" not in options
    wait(
        lambda: bool(pool.condor("condor_status", "-constraint", is_draining, "-af", "Name").strip()) == expected, "it"
    )


def test_a_machine_that_is_drained_as_condor_defrag_does_it_cuts_no_raise_short(running, start):
    pool = running("MEMORY = 640")
    add_machine(start, pool, "large", "MEMORY = 2048")
    drain(pool, "large", "-start", "false")
    job, rules = killed_hog(pool, 512, 700), policy(pool, AT_ONCE)

    assert logged(pool, *rules) + logged(pool, *rules) == [("job_raised", job)]

    drain(pool, "large", "-cancel")
    assert_finishes_with(pool, job, [1024])


def test_a_raise_for_a_drained_machine_that_turns_out_to_refuse_it_is_lowered(running, start):
    pool = running("MEMORY = 768")
    add_machine(start, pool, "gpu", "MEMORY = 896\nSTART = TARGET.RequestGPUs > 0")
    drain(pool, "gpu")
    job, rules = killed_hog(pool, 512, 700), policy(pool, AT_ONCE)
    assert logged(pool, *rules) + logged(pool, *rules) == [("job_raised", job)]
    assert states(pool) == {job: (IDLE, 896)}

    drain(pool, "gpu", "-cancel")
    wait(lambda: ("job_lowered", job) in logged(pool, *rules), "the lowering")

    assert_finishes_with(pool, job, [768])


def test_a_start_that_reads_a_map_of_the_startds_own(running):
    maps = "".join(f"{daemon}_CLASSAD_USER_MAP_NAMES = Friends\n" for daemon in ("STARTD", "NEGOTIATOR"))
    maps += "CLASSAD_USER_MAPDATA_Friends @=end\n* /.*/ yes\n@end\n"
    pool = running(f'MEMORY = 768\n{maps}START = userMap("Friends", Owner) =?= "yes"')
    job = killed_hog(pool, 512, 700)
    passes_until_settled(pool, *policy(pool, AT_ONCE))
    assert_finishes_with(pool, job, [768])


def test_a_machine_that_must_round_a_request_up(running):
    pool = running("MEMORY = 1000\nMUST_MODIFY_REQUEST_EXPRS = true")
    job, rules = killed_hog(pool, 512, 700), policy(pool, AT_ONCE)
    pool.autorelease("run", *rules)
    assert states(pool) == {job: (IDLE, 1000)}
    pool.condor("condor_qedit", job, "EnteredCurrentStatus", int(time.time()) - 60)
    passes_until_settled(pool, *rules)
    assert_finishes_with(pool, job, [896])


def flocking(running):
    away = running("MEMORY = 896\nFLOCK_FROM = *\nSCHEDD_NAME = away@localhost\nNETWORK_HOSTNAME = away")
    to = f"FLOCK_TO = {away.setting('COLLECTOR_HOST')}\nMIN_FLOCK_LEVEL = 1\nSCHEDD_NAME = home@localhost"
    not_one_family = "SEC_USE_FAMILY_SESSION = false"  # or 23.9 takes a collector on its own host for one of its own
    return running(f"MEMORY = 256\n{to}\n{not_one_family}", needs_kernel=True), away


def test_flocking(running):
    home, _ = flocking(running)
    fits, too_big = (home.submit_one(home.hog(f"{mb}:1") + "request_memory = 256\n") for mb in (700, 1200))
    rules = policy(home, AT_ONCE + 'min_memory = "512 MB"')

    passes_until_settled(home, *rules)

    assert_finishes_with(home, fits, [256, 512, 896])
    assert states(home) == {too_big: (HELD, 896)}
    assert "LastRemotePool" in home.jobs()[too_big]
    assert reasons(home.autorelease("dry-run", "--json", *rules)) == {too_big: "largest_slot"}


def test_another_pool_is_asked_only_for_a_job_that_needs_it_and_after_the_others_are_done(start):
    away = start("COLLECTOR_DEBUG = D_COMMAND D_FULLDEBUG")
    home = start(f"FLOCK_TO = {away.setting('COLLECTOR_HOST')}\nSCHEDD_INTERVAL = 300\nSCHEDD_MIN_INTERVAL = 300")
    advertise(home, ("ep", 5000))
    advertise(away, ("far", 9000))
    with frozen(away, "collector"):
        home.submit_one(held(2048))
        assert result(home.autorelease("run", "--json"))["summary"]["notes"] == []
        capped, small = home.submit_one(held(4096)), home.submit_one(held(2048))
        done = home.autorelease("run", "--json", "--log-format", "json")
    first, second = events(done, "job_raised")
    assert [(event["job"], event["new_request_mb"]) for event in (first, second)] == [(small, 4096), (capped, 5000)]
    assert "did not answer" in result(done)["summary"]["notes"][0]

    assert reasons(home.autorelease("run", "--json")) == {capped: "restored"}
    assert states(home)[capped] == (IDLE, 8192)


def test_a_job_that_runs_on_pilots_is_not_kept_held_for_one(start):
    pool = start()
    by_site = "Start = stringListMember(GLIDEIN_Site, TARGET.DESIRED_Sites)"
    advertise(pool, ("small", 2048, 'GLIDEIN_Site = "a"', by_site), ("large", 9000, 'GLIDEIN_Site = "b"', by_site))
    jobs = [pool.submit_one(held(DESIRED_Sites=f'"{site}"')) for site in "ac"]

    assert logged(pool) == [("job_raised", job) for job in jobs]
    assert logged(pool) == [("job_waits_for_slot", job) for job in jobs]

    assert states(pool) == dict.fromkeys(jobs, (IDLE, 4096))


@pytest.mark.parametrize("sites", ["", "check_slots = false"])
def test_an_owners_copy_with_a_smaller_cap_undoes_nothing(start, sites):
    pool = start()
    advertise(pool, ("ep", 2500 if sites else 9000))
    cluster = pool.submit("executable = /bin/true\nrequest_memory = 1024\nqueue 9")
    hold = ["JobStatus=5", "HoldReasonCode=34", "HoldReasonSubCode=102", f'HoldReason="{kernel_message(2048)}"']
    pool.condor("condor_qedit", "-constraint", "ProcId < 4", *hold)
    learning = AT_ONCE + "raise_siblings = true\n"
    site, owner = policy(pool, learning + sites), policy(pool, learning + 'max_memory = "1280 MB"')
    pool.autorelease("run", *site)
    before = pool.jobs()
    assert states(pool)[f"{cluster}.8"][1] > 2048

    for rules in (owner, site, owner):
        pool.autorelease("run", *rules)

    assert pool.jobs() == before


def test_both_raises_are_taken_back(start):
    pool = start()
    job = pool.submit_one(held(RequestDisk=2**20, DiskProvisioned=2**20, DiskUsage=2**20 + 9))
    rules = policy(pool, AT_ONCE + "raise_disk = true")
    pool.autorelease("run", *rules)
    advertise(pool, ("ep", 3000, f"Disk = {1500 * 1024}"))

    assert logged(pool, *rules) + logged(pool, *rules) == [("job_lowered", job)] * 2

    assert (pool.jobs()[job]["RequestMemory"], pool.jobs()[job]["RequestDisk"]) == (3000, 1500 * 1024)
    assert logged(pool, *rules) == []


def test_among_thousands_of_waiting_jobs_one_that_is_too_large_and_then_all_are_noticed(start):
    def raised(mb):
        record = f'[ Version = 1; Hold = 1; Retry = 1; First = 2048; From = 2048; To = {mb}; Basis = "checked" ]'
        return lambda _: bigqueue.idle(mb, NumHolds=1, Autorelease=record)

    pool = start(bigqueue.UNHURRIED)
    bigqueue.load(pool, bigqueue.clusters(1, 3000, raised(4096)), bigqueue.clusters(99, 1, raised(20_000)))
    advertise(pool, ("ep", 9000))
    assert logged(pool) == [("job_waits_for_slot", "99.0")]
    advertise(pool, ("ep", 9000, "Start = false"))
    assert len(logged(pool)) == 3000


def test_jobs_that_their_rerun_would_get_removed_stay_held(running):
    pool = running(needs_kernel=True)
    lines = "request_memory = 128\nperiodic_remove = {}\n"
    limits = {"RemoteWallClockTime > 35": ("20:20", "200:1"), "ResidentSetSize > 128 * 1024": ("200:1",)}
    jobs = [
        pool.submit_one(pool.hog(*phases) + lines.format(f"JobStatus == 2 && {text}"))
        for text, phases in limits.items()
    ]
    each_run = pool.submit_one(pool.hog("20:5", "200:1") + lines.format("JobStatus == 2 && time() - ShadowBday > 90"))

    passes_until_settled(pool)

    assert_finishes_with(pool, each_run, [128, 1024])
    assert states(pool) == dict.fromkeys(jobs, (HELD, 128))
    for job, text in zip(jobs, limits, strict=True):
        said = prose(pool.autorelease("explain", job))
        assert "its periodic_remove would remove it before it got as far as last time" in said
        assert f"The expression to change is: JobStatus == 2 && {text}" in said
