"""Jobs that something else deals with, and holds that tools and sites make."""

import pytest
from helpers import HELD, IDLE, has_native, offline, policy, prose, reasons, result, states

from testpool.pool import held, wait

# A route as an HTCondor-CE has it, with its default of removing a job that is idle after a start.
CE = """
DAEMON_LIST = $(DAEMON_LIST) JOB_ROUTER
JOB_ROUTER = $(LIBEXEC)/condor_job_router
JOB_ROUTER_LOG = $(LOG)/JobRouterLog
JOB_ROUTER_POLLING_PERIOD = 1
QUEUE_SUPER_USER_MAY_IMPERSONATE = .*
JOB_ROUTER_ROUTE_NAMES = Local
JOB_ROUTER_ROUTE_Local @=end
  UNIVERSE vanilla
  REQUIREMENTS ForTheCE =?= true
  SET ForTheCE false
  SET CondorCE 1
  SET Requirements TARGET.Memory >= RequestMemory
  EVALSET RequestMemory 128
@end
SYSTEM_PERIODIC_REMOVE = ForTheCE =?= true && JobStatus == 1 && NumJobStarts > 0
"""


@pytest.mark.parametrize("form", [None, "site", "site-native"])
def test_no_job_is_lost_behind_a_ce(running, form):
    pool = running(CE + (offline("snippet", "--form", form).stdout if form else ""), needs_kernel=True)
    source = pool.submit_one(
        pool.hog("200:1") + "request_memory = 128 + 0 * X\nMY.X = 0\nrequirements = false\nMY.ForTheCE = true\n"
    )
    killed = "RoutedFromJobId isnt undefined && JobStatus == 5 && RemoteHost is undefined"
    (copy,) = wait(lambda: pool.jobs(killed), "the copy to be killed")

    assert reasons(pool.autorelease("run", "--json"))[copy] == "other_manager"

    wait(
        lambda: pool.jobs(f"{killed} && time() - EnteredCurrentStatus > 8"), "the router's and the schedd's next rounds"
    )
    assert (set(pool.jobs()), states(pool)[copy]) == ({source, copy}, (HELD, 128))
    assert "with a larger +maxMemory" in prose(pool.autorelease("explain", copy))


def test_an_owner_can_ask_for_it_all_the_same(pool):
    law = 'environment = "LAW_HTCONDOR_JOB_CLUSTER=$(Cluster)"\n'
    kinds = [held() + law, held(CondorCE=1, RoutedFromJobId='"9.0"')]
    left = [pool.submit_one(lines) for lines in kinds]
    wanted = [pool.submit_one(lines + "MY.WantAutorelease = true\n") for lines in kinds]
    plain_router = pool.submit_one(held(RoutedFromJobId='"9.0"'))

    pool.autorelease("run")

    assert states(pool) == dict.fromkeys(left, (HELD, 2048)) | dict.fromkeys([*wanted, plain_router], (IDLE, 4096))


def test_check_and_explain_notice_a_native_snippet_that_does_nothing(start):
    pool = start(offline("snippet", "--form", "site-native").stdout)
    snippet = offline("snippet", "--form", "native", "--request", "2GB").stdout
    as_an_old_library_submits = "".join(line for line in snippet.splitlines(True) if not line.startswith("retry_"))
    job = pool.submit_one(held(Formula=1) + as_an_old_library_submits + "MY.RequestMemory = 2048 * Formula\n")

    found, said = result(pool.autorelease("check", "--json")), prose(pool.autorelease("explain", job))

    if has_native(pool):
        assert (found["warnings"], "retry_request_memory was dropped" in said) == ([], True)
    else:
        assert "site-native snippet is installed, and does nothing" in found["warnings"][0]
        assert ("do nothing" in found["native"], "older than 25.2.1 and ignores that" in said) == (True, True)


def test_more_kinds_of_hold(pool):
    before_the_start = "Error from slot1@ep: Job was OOM killed by cgroup memory limit before it could start"
    full_volume = "Error from slot1@ep: Job is using 1048600KB of space, over the limit of 1048576KB"
    jobs = [
        pool.submit_one(held(code=code, subcode=subcode, reason=reason, RequestDisk=2**20))
        for code, subcode, reason in [
            (6, 0, before_the_start),
            (3, -102, "exit 3"),
            (34, 0, full_volume),
            (21, 1001, "Over the node's local storage limit"),
            (6, 2, "Failed to execute '/data/memory': No such file"),
            (3, 102, "a subcode of someone's own"),
        ]
    ]

    pool.autorelease("run", *policy(pool, "raise_disk = true\n[[disk_hold]]\ncode = 21\nsubcode = 1001"))

    ads = pool.jobs()
    found = [(ads[job]["JobStatus"], ads[job]["RequestMemory"], ads[job]["RequestDisk"] // 2**20) for job in jobs]
    assert found == [(IDLE, 4096, 1)] * 2 + [(IDLE, 2048, 2)] * 2 + [(HELD, 2048, 1)] * 2
