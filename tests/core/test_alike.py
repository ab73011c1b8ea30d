"""Which jobs are alike."""

import pytest
from builders import World, decide_job, killed

from autorelease.core.alike import program_of
from autorelease.core.job import IDLE
from autorelease.core.policy import Policy
from autorelease.core.probe import Site

PROGRAMS = {
    ("/home/a/align", "in.7", "run-3"): "/home/a/align",
    ("/usr/bin/python3", "-u fit.py 7", "run-3"): "/usr/bin/python3 fit.py",
    ("/usr/bin/env", "OMP=1 python3.12 fit.py", ""): "/usr/bin/env fit.py",
    ("/usr/bin/java", "-Xmx2g -jar gatk.jar x", ""): "/usr/bin/java gatk.jar",
    ("/v/bin/python", "-m snakemake --snakefile S", "align-17"): "/v/bin/python snakemake align",
    ("/bin/sh", "-c '_toil_worker work file:store 3'", "work"): "/bin/sh _toil_worker work",
    ("/tmp/tmpa_1b2c3d/htcondor_wrapper_5f2a90c1d3.sh", "", ""): "/tmp/tmp*/htcondor_wrapper_*.sh",
    ("/data/deadbeef/step2", "", ""): "/data/deadbeef/step2",
}


@pytest.mark.parametrize(("given", "program"), PROGRAMS.items())
def test_the_program_as_its_owner_would_name_it(given, program):
    assert program_of(*given) == program


def test_a_job_keeps_its_kind_through_a_larger_slot_a_raise_and_an_edit_by_hand():
    fresh = killed(1000, status=IDLE, message="", code=0)
    in_a_large_slot = killed(8192, request_mb=1000)
    record = decide_job(in_a_large_slot, World(), Policy(), Site(), 0).change.record
    raised, by_hand = killed(16384, record=record), killed(1024, request_mb=9000)
    assert {job.kind for job in (in_a_large_slot, raised, by_hand)} == {fresh.kind} != {killed(32768).kind}
