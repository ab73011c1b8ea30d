"""Disk holds, by the same rules."""

import subprocess

import pytest
from helpers import HELD, IDLE, by_job, events, hold_again, old_release, passes_until_settled, policy, prose, result

from testpool.pool import AUTORELEASE, held, wait

ON = 'raise_disk = true\nmin_disk = "128 MB"\nmin_memory = "128 MB"\n'
# Its file is sparse only to the file system: HTCondor adds up lengths.
FILLS = """
import sys, time
open("big", "wb").truncate(int(sys.argv[1]) << 20)
x = b"x" * (int(sys.argv[2]) << 20)
time.sleep(25)
"""
LVM = {"subcode": 104, "reason": "Job has exceeded allocated disk (2.00 GB).", "RequestDisk": 2 * 2**20}


def filling(pool, disk_mb, memory_mb=1):
    script = pool.work / "fill.py"
    script.write_text(f"#!/usr/bin/python3\n{FILLS}")
    script.chmod(0o755)
    return (
        f"executable = {script}\narguments = {disk_mb} {memory_mb}\nrequest_memory = 128\nrequest_disk = 128MB\n"
        'should_transfer_files = yes\ntransfer_output_files = ""\n'
    )


def retries(ad):
    return [ad.get(record, {}).get("Retry", 0) for record in ("Autorelease", "AutoreleaseDisk")]


def test_a_job_climbs_until_its_disk_is_enough_or_the_cap_or_the_machine_ends(running):
    pool = running("use POLICY : HOLD_IF_DISK_EXCEEDED", kernel=False)
    machine_mb = int(float(pool.condor("condor_status", "-af", "TotalSlotDisk"))) // 1024
    rules = policy(
        pool, ON + '[[rule]]\nmatch = "Capped"\nmax_disk = "512 MB"\n[[rule]]\nmatch = "true"\nmax_disk = "900 TB"'
    )
    fits, both = pool.submit_one(filling(pool, 512)), pool.submit_one(filling(pool, 300, 200))
    only_memory = pool.submit_one(filling(pool, 1, 200))
    capped, vast = (
        pool.submit_one(filling(pool, 600) + "MY.Capped = true\n"),
        pool.submit_one(filling(pool, 2 * machine_mb)),
    )

    passes_until_settled(pool, *rules)

    done = pool.history()
    assert {job: (ad["ExitCode"], retries(ad)) for job, ad in done.items()} == {
        fits: (0, [0, 1]),
        both: (0, [1, 1]),
        only_memory: (0, [1, 0]),
    }
    assert (done[fits]["RequestMemory"], done[only_memory]["RequestDisk"]) == (128, 128 * 1024)
    left = by_job(pool.autorelease("dry-run", "--json", *rules))
    assert {job: (one["resource"], one["reason"]) for job, one in left.items()} == {
        capped: ("disk", "max_memory"),
        vast: ("disk", "largest_slot"),
    }
    assert "max_disk" in left[capped]["why"]
    rows = {row["resource"]: row for row in result(pool.autorelease("report", "--json", *rules))["rows"]}
    assert [(rows[name]["raised"], rows[name]["still_held"]) for name in ("memory", "disk")] == [(2, 0), (2, 2)]


def test_with_the_key_off_the_commands_say_that_it_would_help(pool):
    job = pool.submit_one(held(**LVM))
    before = pool.jobs()
    pool.autorelease("run")
    assert pool.jobs() == before
    assert "raise_disk = true in the policy would help 1 job" in pool.autorelease("dry-run").stdout
    assert "With raise_disk = true, a pass would set 4 GB of disk" in prose(pool.autorelease("explain", job))

    pool.condor("sh", "-c", result(pool.autorelease("explain", job, "--json"))["command"])

    assert (pool.jobs()[job]["JobStatus"], pool.jobs()[job]["RequestDisk"]) == (IDLE, 4 * 2**20)


def test_opt_outs_removals_giving_up_and_the_metrics_cover_disk(pool, tmp_path):
    expected = {
        pool.submit_one(held(**LVM, WantAutorelease="false")): "opted_out",
        pool.submit_one(held(**LVM, PeriodicRemove="RequestDisk > 3000000")): "would_be_removed",
        pool.submit_one(held(**LVM, AutoreleaseMaxDisk=2 * 2**20)): "owner_cap",
    }
    options = ["--json", "--log-format", "json", "--metrics-file", tmp_path / "prom", *policy(pool, ON)]

    done = pool.autorelease("run", *options)

    assert {job: one["reason"] for job, one in by_job(done).items()} == expected
    assert [(event["job"], event["resource"]) for event in events(done, "job_given_up")] == [
        (job, "disk") for job in list(expected)[1:]
    ]
    assert (
        'autorelease_jobs_needing_a_person{resource="disk",schedd="localhost"} 2.0' in (tmp_path / "prom").read_text()
    )
    assert {ad["JobStatus"] for ad in pool.jobs().values()} == {HELD}


@pytest.mark.large
def test_the_first_release_and_this_one_share_a_queue(pool, tmp_path):
    def old_pass():
        subprocess.run(
            [*AUTORELEASE, "run"],
            cwd=old_release("0.1.0", tmp_path),
            env={**pool.env, "AUTORELEASE_POLICY": "policies/default.toml"},
            check=True,
        )

    job, rules = pool.submit_one(held(**LVM)), policy(pool, ON)
    old_pass()
    assert pool.jobs()[job]["JobStatus"] == HELD
    pool.autorelease("run", *rules)
    disk_record = pool.jobs()[job]["AutoreleaseDisk"]
    for a_pass in (old_pass, lambda: pool.autorelease("run", *rules), old_pass):
        hold_again(pool, "true")
        a_pass()

    ad = wait(lambda: pool.jobs("JobStatus == 1"), "the release")[job]
    assert (ad["RequestMemory"], retries(ad), ad["AutoreleaseDisk"]) == (16384, [3, 1], disk_record)
    assert "Time" not in ad["Autorelease"]  # so it was the first release that wrote last
