"""A job is never raised past the largest slot that it could match."""

import pytest
from helpers import HELD, IDLE, advertise, but_for_notes, by_job, hold_again, policy, reasons, states

from testpool import bigqueue
from testpool.pool import held, kernel_message, slot_ad, wait


def test_one_busy_machine_of_3000_mb(running):
    pool = running("MEMORY = 3000")
    pool.submit("executable = /bin/sleep\narguments = 600\nrequest_memory = 2900\nqueue")
    wait(lambda: pool.jobs("JobStatus == 2"), "the machine to be busy")
    wait(lambda: len(pool.condor("condor_status", "-af", "Memory").split()) == 2, "the collector to know")
    small, full, elsewhere = (pool.submit_one(held(mb)) for mb in (2048, 3000, 8192))
    ours = "JobStatus != 2"

    assert reasons(pool.autorelease("run", "--json")) == {small: "retry", full: "largest_slot", elsewhere: "retry"}
    assert states(pool, ours) == {small: (IDLE, 3000), full: (HELD, 3000), elsewhere: (IDLE, 16384)}

    pool.stop("startd")
    wait(lambda: not pool.condor("condor_status", "-af", "Name").strip(), "the machine to be away")
    hold_again(pool, f"ClusterId == {small[:-2]}", reason=kernel_message(3000))
    before = pool.jobs("JobStatus == 5")
    assert reasons(pool.autorelease("run", "--json")) == {small: "largest_slot", full: "largest_slot"}
    assert but_for_notes(pool.jobs("JobStatus == 5")) == but_for_notes(before)

    advertise(pool, ("larger", 5000))
    pool.autorelease("run")
    assert states(pool)[small] == states(pool)[full] == (IDLE, 5000)


def test_only_slots_that_the_job_could_match_count(start):
    pool = start()
    advertise(
        pool,
        ("small", 3000, 'Site = "a"'),
        (
            "big",
            7000,
            'Site = "b"',
            "Cpus = 2",
            "Start = KeyboardIdle > 900 && TARGET.ImageSize > 0",
            "KeyboardIdle = 1",
        ),
        ("private", 60000, "Start = Mine", 'Mine = TARGET.Lab =?= "x"'),
    )
    expected = {
        pool.submit_one(held(2560) + 'requirements = Machine != "big"\n'): 3000,
        pool.submit_one(held(2560) + 'requirements = TARGET.Site == Wanted\nMY.Wanted = "a"\n'): 3000,
        pool.submit_one(held(2560) + 'requirements = TARGET.Site == Wanted\nMY.Wanted = "b"\n'): 5120,
        pool.submit_one(held(2560) + "request_cpus = 4\n"): 3000,
        pool.submit_one(held(4096)): 7000,
        pool.submit_one(held(4096) + "requirements = Memory >= RequestMemory + 500\n"): 6500,
        pool.submit_one(held(4096, Lab='"x"')): 8192,
    }
    planned = by_job(pool.autorelease("dry-run", "--json"))
    assert {job: fields["new_request_mb"] for job, fields in planned.items()} == expected

    unchecked = by_job(pool.autorelease("dry-run", "--json", *policy(pool, "check_slots = false")))
    assert {fields["new_request_mb"] for fields in unchecked.values()} == {5120, 8192}

    idle = pool.submit_one('executable = /bin/true\nrequest_memory = 70000\nMY.Lab = "x"\n')
    assert "has 60000 MB" in pool.autorelease("explain", idle, *policy(pool, "check_slots = false")).stdout


def test_jobs_wait_and_the_pass_fails_when_the_collector_is_down(start):
    pool = start()
    job, gone = pool.submit_one(held()), pool.submit_one(held())
    pool.condor("condor_rm", gone)
    wait(lambda: pool.history() and gone not in pool.jobs(), "the removal")
    pool.stop("collector")

    done = pool.autorelease("run", "--json", status=1)

    assert reasons(done) == {job: "slots_unknown"}
    assert "Cannot reach the collector" in done.stderr
    assert states(pool) == {job: (HELD, 2048)}
    pool.autorelease("explain", gone)  # which needs no slots


@pytest.mark.large
def test_the_largest_slot_is_found_on_any_page(start):
    pool = start(bigqueue.UNHURRIED)
    ads = [slot_ad(f"{'eE'[n % 2]}p{n}", 3000 + n // 100, f"Place = {n}") for n in range(7000)]
    bigqueue.advertise(pool, ads)
    jobs = {pool.submit_one(held() + f"requirements = TARGET.Place == {n}\n"): n for n in range(0, 7000, 333)}

    pool.autorelease("run")

    assert states(pool) == {job: (IDLE, 3000 + n // 100) for job, n in jobs.items()}
