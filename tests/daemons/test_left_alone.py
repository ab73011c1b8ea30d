"""The site's own settings, read from the schedd, and the jobs that they put out of reach."""

from helpers import HELD, IDLE, but_for_notes, hold_again, reasons, states

from testpool.pool import held, kernel_message

SITE = """
PERIODIC_EXPR_INTERVAL = 0
SCHEDD.SYSTEM_PERIODIC_REMOVE = Tag =?= "large" && RequestMemory > 3000
SYSTEM_PERIODIC_REMOVE_NAMES = Restarts, Started
SYSTEM_PERIODIC_REMOVE_Restarts = Tag =?= "restart" && JobStatus == 1
SYSTEM_PERIODIC_REMOVE_Started = Tag =?= "starts" && NumJobStarts > 0
SYSTEM_PERIODIC_HOLD_NAMES = Greedy
SYSTEM_PERIODIC_HOLD_Greedy = Tag =?= "greedy" && RequestMemory > Allowed
SYSTEM_PERIODIC_RELEASE_NAMES = Recipe
SYSTEM_PERIODIC_RELEASE_Recipe = Tag =?= "recipe"
SYSTEM_MAX_RELEASES = 3
"""


def test_the_sites_expressions_are_tried_on_the_job_as_it_would_become(start):
    pool = start(SITE)
    # From here on, only the schedd knows them.
    config = pool.home / "condor_config"
    config.write_text(config.read_text().replace(SITE, ""))
    growing = "JobStatus == 1 ? 4096 : 2048"
    expected = {
        pool.submit_one(held(Tag='"large"')): "would_be_removed",
        pool.submit_one(held(1024, Tag='"large"')): "retry",
        pool.submit_one(held(Tag='"restart"')): "would_be_removed",
        pool.submit_one(held(Tag='"starts"')): "would_be_removed",
        pool.submit_one(held(Tag='"greedy"', Allowed=3000)): "would_be_held",
        pool.submit_one(held(Tag='"greedy"', Allowed=5000)): "retry",
        pool.submit_one(held(growing, reason=kernel_message(2048), Tag='"recipe"')): "own_recipe",
        pool.submit_one(held(Tag='"recipe"')): "retry",
        pool.submit_one(held(PeriodicHold="RequestMemory > 3000")): "would_be_held",
        pool.submit_one(held() + "universe = local\n"): "not_vanilla",
    }
    before = but_for_notes(pool.jobs())

    assert reasons(pool.autorelease("run", "--json")) == expected

    after = but_for_notes(pool.jobs())
    assert {job for job in before if after[job] != before[job]} == {job for job in before if expected[job] == "retry"}


def test_system_max_releases_binds_root_too(start):
    pool = start(SITE)
    job = pool.submit_one(held(1024))
    for mb in (2048, 4096):
        assert reasons(pool.autorelease("run", "--json")) == {job: "retry"}
        assert states(pool) == {job: (IDLE, mb)}
        hold_again(pool, "true")
    assert reasons(pool.autorelease("run", "--json")) == {job: "system_max_releases"}
    assert states(pool) == {job: (HELD, 4096)}
    assert pool.jobs()[job]["NumHolds"] == 5  # condor_hold counts twice, so it was released at 1 and at 3
