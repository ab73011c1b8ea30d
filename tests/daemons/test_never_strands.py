"""A raise never leaves a job where nothing can run it, and never gets it removed."""

import pytest
from helpers import (
    AT_ONCE,
    HELD,
    IDLE,
    SMALL,
    advertise,
    by_job,
    events,
    passes_until_settled,
    policy,
    prose,
    reasons,
    result,
    states,
    two_users,
)

from testpool.pool import held, kernel_message, wait

# A machine with a small slot for anyone, and a large one that is special in some way.
TWO_SLOTS = """
NUM_CPUS = 16
MEMORY = 3000
SLOT_TYPE_1 = cpus=8, memory=384, disk=50%
SLOT_TYPE_2 = cpus=8, memory=1000, disk={disk}
NUM_SLOTS_TYPE_1 = 1
NUM_SLOTS_TYPE_2 = 1
SLOT_TYPE_2_PARTITIONABLE = true
START = SlotID == 1 && TARGET.NotSmall =!= true || SlotID == 2 && ({start})
"""
LARGE_SLOTS = {
    "undefined START": {"start": "TARGET.RequestGPUs > 0", "disk": "40%"},
    "START by owner and time": {"start": 'TARGET.Owner == "x" && time() > 0 && State != "Drained"', "disk": "40%"},
    "START by site": {"start": 'stringListMember("x", TARGET.DESIRED_Sites) && CurrentTime > 0', "disk": "40%"},
    "too little disk": {"start": "true", "disk": "1/100000"},
}
FROM_512 = 'min_memory = "512 MB"\n'


@pytest.mark.parametrize("large", LARGE_SLOTS.values(), ids=LARGE_SLOTS)
def test_a_job_finishes_in_the_slot_that_will_take_it_or_stays_held(running, large):
    pool = running(TWO_SLOTS.format(**large), needs_kernel=True)
    lines = 'request_memory = 128\nrequest_disk = 2GB\nMY.DESIRED_Sites = "y"\n'
    fits, too_big = (pool.submit_one(pool.hog(f"{mb}:1") + lines) for mb in (300, 600))
    no_slot = pool.submit_one(held(128, NotSmall="true") + "request_disk = 2GB\n")

    passes_until_settled(pool, *policy(pool, FROM_512))

    assert pool.history()[fits]["ExitCode"] == 0
    assert pool.requests(fits) == pool.requests(too_big) == [128, 384]
    assert states(pool) == {too_big: (HELD, 384), no_slot: (HELD, 128)}


def test_a_consumption_policy_rounds_a_request_up(running):
    pool = running("MEMORY = 1000\nCONSUMPTION_POLICY = true", needs_kernel=True)
    fits, too_big = (pool.submit_one(pool.hog(f"{mb}:1") + "request_memory = 128\n") for mb in (700, 950))

    passes_until_settled(pool)

    assert pool.history()[fits]["ExitCode"] == 0
    assert states(pool) == {too_big: (HELD, 896)}


def test_a_busy_card_and_a_busy_licence_do_not_hide_their_machine(running):
    inventory = r"""/usr/bin/printf DetectedGPUs=\042GPU-a1\042\nGPU_a1=[id=\042GPU-a1\042;Capability=8.0;]\n"""
    pool = running(f"MEMORY = 3000\nMACHINE_RESOURCE_Lic = 1\nMACHINE_RESOURCE_INVENTORY_GPUs = {inventory}")
    card, licence = "request_gpus = 1\nrequire_gpus = Capability > 7\n", "request_lic = 1\n"
    pool.submit_one("executable = /bin/sleep\narguments = 600\n" + card + licence)
    wait(
        lambda: pool.condor("condor_status", "-const", "PartitionableSlot", "-af", "GPUs", "Lic") == "0 0\n",
        "a busy slot",
    )
    jobs = [pool.submit_one(held() + lines) for lines in (card, licence)]

    pool.autorelease("run")

    assert [states(pool)[job] for job in jobs] == [(IDLE, 3000)] * 2


def test_a_job_from_another_pool_is_not_capped_by_this_one(start):
    pool = start()
    advertise(pool, ("ep", 3000))
    job = pool.submit_one(held(LastRemotePool='"cm.example.org"'))
    for _ in range(2):
        pool.autorelease("run")
        assert states(pool) == {job: (IDLE, 4096)}


def test_a_blind_raise_is_brought_down_once_the_slots_are_seen(start):
    pool = start()
    ours, edited, theirs, hopeless = (pool.submit_one(held(mb)) for mb in (40000, 40000, 40000, 48000))
    pool.condor("condor_qedit", theirs, "RequestMemory", "65536")
    assert "The collector lists no slots" in pool.autorelease("dry-run").stdout
    pool.autorelease("run")
    assert by_job(pool.autorelease("run", "--json")) == {}
    pool.condor("condor_qedit", edited, "RequestMemory", "60000")
    advertise(pool, ("ep", 48000))
    rules = policy(pool, AT_ONCE)
    assert "the next pass lowers it to 48000 MB" in prose(pool.autorelease("explain", ours, *rules))

    done = pool.autorelease("run", "--json", "--log-format", "json", *rules)

    assert reasons(done) == {ours: "taken_back", theirs: "largest_slot", hopeless: "largest_slot"}
    assert states(pool) == {ours: (IDLE, 48000), edited: (IDLE, 60000), theirs: (IDLE, 65536), hopeless: (IDLE, 65536)}
    assert [event["new_request_mb"] for event in events(done, "job_lowered")] == [48000]
    assert [event["job"] for event in events(done, "job_given_up")] == [theirs, hopeless]
    assert len(events(pool.autorelease("run", "--log-format", "json", *rules))) == 1
    assert pool.jobs()[ours]["Autorelease"]["Retry"] == 1


def test_watch_ends_when_the_schedd_refuses_to_lower_a_stranded_job(start):
    pool = start()
    job = pool.submit_one(held(40000))
    pool.autorelease("run")
    advertise(pool, ("ep", 48000))
    pool.reconfigure("IMMUTABLE_JOB_ATTRS = RequestMemory")

    done = pool.autorelease("watch", job, "--until-done", "--every", "0.1s", *policy(pool, AT_ONCE), status=3)

    assert "refused to set RequestMemory" in done.stderr
    assert states(pool) == {job: (IDLE, 65536)}


LIMITED = "CLASSAD_USER_MAPDATA_Most @=end\n* {user} 3000\n@end\nSCHEDD_CLASSAD_USER_MAP_NAMES = Most\n"
REMOVALS = {
    "userMap": (LIMITED + 'SYSTEM_PERIODIC_REMOVE = RequestMemory > int(userMap("Most", Owner))', "would_be_removed"),
    "eval": ('SYSTEM_PERIODIC_REMOVE = RequestMemory > eval(strcat("Mo", "st"))', "would_be_removed"),
    "comment": (
        "SYSTEM_PERIODIC_REMOVE @=end\n Never // not this\n || RequestMemory > Most // but this\n@end",
        "would_be_removed",
    ),
    "unknown": ('SYSTEM_PERIODIC_REMOVE = Owner == "{user}" && RequestMemory > 3000 + random(9)', "cannot_foresee"),
}


@pytest.mark.parametrize(("settings", "reason"), REMOVALS.values(), ids=REMOVALS)
def test_a_remove_expression_that_is_hard_to_evaluate_removes_nobody(start, settings, reason):
    pool = start()
    me, other = two_users(pool)
    pool.reconfigure(settings.format(user=me))
    limited, free = pool.submit_one(held(Most=3000), me), pool.submit_one(held(), other)
    control = pool.submit_one(held(Most=3000), me)

    assert reasons(pool.autorelease("run", "--json")) == {limited: reason, free: "retry", control: reason}

    pool.condor("condor_qedit", control, "RequestMemory", "4096")
    wait(lambda: control in pool.history(), "the schedd to remove the job that was raised by hand")
    assert states(pool) == {limited: (HELD, 2048), free: (IDLE, 4096)}
    warnings = result(pool.autorelease("check", "--json"))["warnings"]
    assert any("random()" in warning for warning in warnings) == (reason == "cannot_foresee")


def test_a_map_that_cannot_be_read_leaves_the_jobs_that_it_may_concern(start):
    pool = start()
    me, _ = two_users(pool)
    path = pool.home / "secret.map"
    path.write_text(f"* {me} 3000\n")
    path.chmod(0o600)
    remove = 'SYSTEM_PERIODIC_REMOVE = Limited =?= true && RequestMemory > int(userMap("Most", Owner))'
    pool.reconfigure(f"CLASSAD_USER_MAPFILE_Most = {path}\nSCHEDD_CLASSAD_USER_MAP_NAMES = Most\n{remove}")
    limited, free = pool.submit_one(held(Limited="true"), me), pool.submit_one(held(), me)
    assert reasons(pool.autorelease("dry-run", "--json")) == {limited: "would_be_removed", free: "retry"}
    path.unlink()
    assert reasons(pool.autorelease("run", "--json")) == {limited: "cannot_foresee", free: "retry"}
    assert "CLASSAD_USER_MAPFILE" in pool.autorelease("check").stdout


def test_a_raise_keeps_to_the_submit_requirements_that_the_job_met(start):
    pool = start()
    before_the_rule = pool.submit_one(held(8192))
    pool.reconfigure(
        "SUBMIT_REQUIREMENT_NAMES = Most Advice\n"
        "SUBMIT_REQUIREMENT_Most = Fresh && TARGET.RequestMemory <= 3000 * RequestCpus\n"
        "SUBMIT_REQUIREMENT_Advice = RequestMemory < 2100\nSUBMIT_REQUIREMENT_Advice_IS_WARNING = true"
    )
    capped, at_it, two_cores = (
        pool.submit_one(held(mb, Fresh="true", RequestCpus=n)) for mb, n in [(2048, 1), (3000, 1), (2048, 2)]
    )
    pool.condor("condor_qedit", capped, "Fresh", "false")

    jobs = by_job(pool.autorelease("run", "--json"))

    assert states(pool) == {
        before_the_rule: (IDLE, 16384),
        capped: (IDLE, 3000),
        at_it: (HELD, 3000),
        two_cores: (IDLE, 4096),
    }
    assert jobs[at_it]["why"] == "already at the site's SUBMIT_REQUIREMENT_Most"


def test_a_sites_own_hold_with_no_reason_is_read_from_its_expression(running):
    late = "JobStatus == 2 && Late =?= true && time() - JobCurrentStartDate > 10"
    pool = running(
        f"SYSTEM_PERIODIC_HOLD = ({late}) || MemoryUsage > RequestMemory\nWANT_HOLD = false\nPREEMPT = false",
        kernel=False,
    )
    grows = pool.submit_one(pool.hog("200:1") + "request_memory = 128\n")
    slow = pool.submit_one(pool.hog("235:60") + "request_memory = 256\nMY.Late = true\n")

    passes_until_settled(pool, *policy(pool, SMALL))

    assert pool.history()[grows]["ExitCode"] == 0
    assert states(pool) == {slow: (HELD, 256)}


def test_a_job_is_not_released_so_early_that_the_schedd_overlooks_it(running):
    pool = running()
    script = pool.work / "lingers"
    script.write_text("#!/bin/sh\ntrap 'sleep 8; exit' TERM\ntouch $0.up\nwhile :; do sleep 1; done\n")
    script.chmod(0o755)
    job = pool.submit_one(
        f"executable = {script}\ntransfer_executable = false\nrequest_memory = 128\nwant_graceful_removal = true\n"
    )
    wait(script.with_suffix(".up").exists, "the job to run")
    pool.condor("condor_hold", job)
    pool.condor(
        "condor_qedit", job, "HoldReasonSubCode=102", f'HoldReason="{kernel_message(128)}"', "HoldReasonCode=34"
    )

    wait(lambda: pool.autorelease("run") and pool.jobs("NumJobStarts == 2"), "the second start", 120, every=2)

    assert pool.jobs()[job]["Autorelease"]["Retry"] == 1
