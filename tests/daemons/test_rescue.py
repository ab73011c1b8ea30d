"""Real jobs, really killed for memory, get more and finish."""

from helpers import HELD, SMALL, passes_until_settled, policy, reasons

from testpool.pool import wait


def test_a_job_climbs_until_it_fits_or_the_cap_or_the_retries_end(running):
    pool = running(needs_kernel=True)
    rules = policy(pool, SMALL + "[[rule]]\nmatch = 'Brief'\nmax_retries = 1")
    fits = pool.submit_one(pool.hog("400:1") + f"request_memory = 128\nlog = {pool.work}/fits.log\n")
    too_big = pool.submit_one(pool.hog("900:1") + "request_memory = 128\n")
    brief = pool.submit_one(pool.hog("900:1") + "request_memory = 128\nMY.Brief = true\n")

    passes_until_settled(pool, *rules)

    assert pool.history()[fits]["ExitCode"] == 0
    assert {job: ad["JobStatus"] for job, ad in pool.jobs().items()} == {too_big: HELD, brief: HELD}
    assert pool.requests(fits) == pool.requests(too_big) == [128, 256, 512]
    assert pool.requests(brief) == [128, 256]
    assert reasons(pool.autorelease("dry-run", "--json", *rules)) == {too_big: "max_memory", brief: "max_retries"}
    assert "autorelease: RequestMemory is now 512 MB, retry 2 of 4" in (pool.work / "fits.log").read_text()
    assert pool.history()[fits]["Autorelease"]["Retry"] == 2


def test_holds_by_the_stock_startd_policy_are_rescued(running):
    pool = running(kernel=False)
    job = pool.submit_one(pool.hog("200:1") + "request_memory = 128\n")
    ad = wait(lambda: pool.jobs("JobStatus == 5"), "the hold")[job]
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (21, 102)

    passes_until_settled(pool, *policy(pool, SMALL))

    assert pool.history()[job]["ExitCode"] == 0


def test_a_dag_node_and_a_late_job_are_rescued_without_their_siblings_changing(running):
    pool = running()
    (pool.work / "node.sub").write_text(pool.hog("$(mb):1") + "request_memory = 128\nqueue\n")
    (pool.work / "d.dag").write_text(
        "".join(f'JOB {name} node.sub\nVARS {name} mb="{mb}"\n' for name, mb in [("A", 200), ("B", 20), ("C", 20)])
        + "PARENT A CHILD C\n"
    )
    pool.condor("condor_submit_dag", "d.dag", user=pool.users[0])
    late = pool.submit(pool.hog("$(mb):1") + "request_memory = 128\nmax_materialize = 1\nqueue mb in (20 200 20)")

    passes_until_settled(pool, *policy(pool, SMALL))

    done = pool.history()
    assert all(ad["ExitCode"] == 0 for ad in done.values())
    raised = {
        ad.get("DAGNodeName", job): (ad["RequestMemory"] > 128, "Autorelease" in ad)
        for job, ad in done.items()
        if ad["JobUniverse"] == 5
    }
    yes, no = (True, True), (False, False)
    assert raised == {"A": yes, "B": no, "C": no, f"{late}.0": no, f"{late}.1": yes, f"{late}.2": no}
