"""Snippets on real daemons, judged by the requests that the jobs themselves saw."""

import contextlib

import pytest
from helpers import (
    HELD,
    SMALL,
    block_in,
    has_native,
    hold_running,
    offline,
    passes_until_settled,
    policy,
    prose,
    reasons,
    result,
    states,
)

from testpool.pool import held, wait

# A policy, a first request, and the ladder that they make.
LADDERS = {
    "doubling": ('factor = 2\nmin_memory = "128 MB"\nmax_memory = "700 MB"', 128, [128, 256, 512, 700]),
    "gentle": ('factor = 1.5\nmin_memory = "128 MB"\nmax_retries = 2', 200, [200, 384, 640]),
    "floor": ('factor = 1.2\nmin_memory = "500 MB"\nmax_memory = "640 MB"', 100, [100, 500, 640]),
    "step": ('factor = 1\nstep = "128 MB"\nmin_memory = "128 MB"\nmax_retries = 3', 128, [128, 256, 384, 512]),
    "list": ('sizes = ["128 MB", "300 MB", "900 MB"]', 128, [128, 300, 900]),
    "by core": ('min_memory = "128 MB"\nmax_memory_per_cpu = "300 MB"', 128, [128, 256, 512, 600]),
}
SUBMIT_FORMS = ("expression", "thorough", "native")
RULES = "".join(
    f"[[rule]]\nname = '{name}'\nmatch = 'Ladder == \"{name}\"'\n{text}\n" for name, (text, *_) in LADDERS.items()
)


def snippet(*options):
    done = offline("snippet", *options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def settle(pool, constraint="true"):
    """Wait until every job has finished, or has been held for several rounds of periodic expressions."""
    wait(
        lambda: not pool.jobs(f"({constraint}) && (JobStatus != 5 || time() - EnteredCurrentStatus < 8)"),
        "rest",
        400,
        2,
    )


@pytest.mark.parametrize("form", ["agent", *SUBMIT_FORMS, "site", "site-native"])
def test_each_form_gives_the_requests_that_the_agent_gives(running, form):
    pool = running("NUM_CPUS = 32\nMEMORY = 16384", needs_kernel=True)
    rules = policy(pool, RULES)
    if form.startswith("site"):
        pool.reconfigure(snippet("--form", form, *rules))
    if form.endswith("native") and not has_native(pool):
        job = pool.submit_one(pool.hog("200:1") + snippet("--form", "native", "--request", 128))
        settle(pool)
        assert pool.requests(job) == [128]  # as the snippet's comment warns
        return
    expected, finish = {}, set()
    for name, (_, first, rungs) in LADDERS.items():
        lines = f'MY.Ladder = "{name}"\nrequest_memory = {first}\nrequest_cpus = 2\n'
        if form in SUBMIT_FORMS:
            lines += snippet("--form", form, "--request", first, "--cpus", 2, "--rule", name, *rules)
        expected[pool.submit_one(pool.hog("1500:1") + lines)] = rungs
        finish.add(fits := pool.submit_one(pool.hog("200:1" if first != 200 else "300:1") + lines))
        expected[fits] = rungs[:2]
        if name == "doubling":
            expected[pool.submit_one(pool.hog("-20:9", "1500:1") + lines)] = rungs  # sits just under each limit

    if form == "agent":
        passes_until_settled(pool, *rules)
    settle(pool)

    assert {job: pool.requests(job) for job in expected} == expected
    assert {job for job, ad in pool.history().items() if ad["ExitCode"] == 0} == finish
    assert {job: ad["JobStatus"] for job, ad in pool.jobs().items()} == dict.fromkeys(expected.keys() - finish, HELD)


def laddered(pool, form, rules=SMALL):
    """The submit lines of a job with the ladder 128, 256, 512 under this form."""
    if form in SUBMIT_FORMS:
        return snippet("--form", form, "--request", 128, *policy(pool, rules))
    pool.reconfigure(snippet("--form", form, *policy(pool, rules)))
    return "request_memory = 128\n"


@pytest.mark.parametrize("form", ["thorough", "site"])
def test_nothing_but_a_memory_kill_moves_the_request(running, form):
    # On 23.9 a run that fails seems to keep its slot, so failures must not use up the machine.
    pool = running("NUM_CPUS = 64\nMEMORY = 32768", needs_kernel=True)
    lines = pool.hog("200:600") + laddered(pool, form)
    own = "periodic_release = member(HoldReasonCode, {12, 13}) && NumJobStarts < 4\n"
    evicted, by_hand, stays, disk, restarted = jobs = [pool.submit_one(lines) for _ in range(5)]
    transfer = "should_transfer_files = yes\ntransfer_output_files = missing\n"
    no_output = pool.submit_one(own + lines.replace("200:600", "200:1") + transfer)

    def starts(job, number):
        wait(lambda: len(pool.requests(job)) >= number, f"start {number} of {job}")

    for job in jobs:
        starts(job, 2)
    second_run = "JobStatus == 2 && NumJobStarts == 2"
    wait(lambda: set(jobs) <= pool.jobs(second_run).keys(), "the schedd to know of each second run")

    def evict():  # until it takes
        with contextlib.suppress(RuntimeError):
            pool.condor("condor_vacate_job", "-fast", "-constraint", f"ClusterId == {evicted[:-2]} && {second_run}")
        return len(pool.requests(evicted)) >= 3

    wait(evict, "a start after the eviction", every=5)
    hold_running(pool, by_hand, stays, disk)
    full = 'HoldReason="Error from slot1@himemory: Job has exceeded allocated disk."'
    counted = "NumHoldsByReason=[JobOutOfResources=2]"
    pool.condor("condor_qedit", disk, counted, full, "HoldReasonSubCode=104", "HoldReasonCode=34")
    pool.condor("condor_release", by_hand)
    starts(by_hand, 3)
    starts(no_output, 4)  # by its own periodic_release, above the snippet
    settle(pool, f"ClusterId == {stays[:-2]} || ClusterId == {disk[:-2]}")
    assert [pool.requests(job) for job in (stays, disk)] == [[128, 256]] * 2

    pool.stop("schedd")
    pool.resume("schedd")
    pool.condor("condor_release", stays, disk)
    hold_running(pool, restarted)
    pool.condor("condor_release", restarted)
    for job in (stays, disk, restarted):
        starts(job, 3)
    for job in (*jobs, no_output):
        assert (pool.requests(job)[0], set(pool.requests(job)[1:])) == (128, {256}), job


@pytest.mark.parametrize("form", ["expression", "thorough", "site"])
@pytest.mark.large
def test_the_stock_policy_climbs_the_ladder(running, form):
    pool = running(kernel=False)
    # In two steps: a startd holds a job for its last run's usage, even before it has noted its request.
    job = pool.submit_one(pool.hog("200:20", "400:1") + laddered(pool, form))
    assert wait(pool.history, "the job to finish")[job]["ExitCode"] == 0
    assert pool.requests(job) == [128, 256, 512]


@pytest.mark.parametrize("form", ["expression", "thorough", "site"])
def test_beside_a_running_agent_a_job_gets_each_rung_once_and_stops_at_the_top(running, form):
    pool = running("PERIODIC_EXPR_INTERVAL = 6", needs_kernel=True)  # so that the agent sees each hold first
    jobs = [pool.submit_one(pool.hog("900:1") + laddered(pool, form))]
    if form == "expression" and has_native(pool):
        jobs.append(
            pool.submit_one(pool.hog("900:1") + snippet("--form", "native", "--request", 128, *policy(pool, SMALL)))
        )

    def at_the_top():  # "changed" is while its shadow exits
        return set(reasons(pool.autorelease("run", "--json")).values()) - {"own_recipe", "other_manager", "changed"}

    assert wait(at_the_top, "the last kill") == {"owner_cap"}
    settle(pool)
    pool.autorelease("run")
    assert [pool.requests(job) for job in jobs] == [[128, 256, 512]] * len(jobs)
    assert {states(pool)[job][0] for job in jobs} == {HELD}


def forms_for(pool):
    return ["expression", "thorough", "site", *(["native", "site-native"] if has_native(pool) else [])]


def only_for(pool, form, label):
    """Submit lines under this form, on a pool whose site forms each take only the jobs with their own label."""
    if form in SUBMIT_FORMS:
        return laddered(pool, form) + f'MY.Form = "{form}"\n'
    rules = policy(pool, f"{SMALL}enabled = false\n[[rule]]\nmatch = 'Form == \"{form}\"'\nenabled = true")
    pool.reconfigure(
        snippet("--form", form, *rules)
        .replace("TRANSFORM_Autorelease", f"TRANSFORM_{label}")
        .replace("TRANSFORM_NAMES) Autorelease", f"TRANSFORM_NAMES) {label}")
    )
    return f'request_memory = 128\nMY.Form = "{form}"\n'


def test_each_form_with_max_retries_a_list_of_items_late_materialization_and_a_dag(running):
    pool = running("NUM_CPUS = 32\nMEMORY = 16384", needs_kernel=True)
    texts = {form: pool.hog("400:1") + only_for(pool, form, f"T{n}") for n, form in enumerate(forms_for(pool))}
    for form, text in texts.items():
        pool.submit(text + "max_retries = 2\nqueue x from (\na\n)")
        pool.submit(text + "max_materialize = 1\nqueue 2")
        (pool.work / f"{form}.sub").write_text(text + "queue\n")
    (pool.work / "d.dag").write_text("".join(f"JOB N{n} {form}.sub\n" for n, form in enumerate(texts)))
    pool.condor("condor_submit_dag", "d.dag", user=pool.users[0])

    wait(lambda: len(pool.history("JobUniverse == 5")) == 4 * len(texts), "all to finish", 400, 2)

    done = pool.history("JobUniverse == 5")
    assert {(ad["Form"], ad["ExitCode"], *pool.requests(job)) for job, ad in done.items()} == {
        (form, 0, 128, 256, 512) for form in texts
    }


@pytest.mark.large
def test_like_jobs_share_an_autocluster_at_each_rung(running):
    pool = running("NUM_CPUS = 128\nMEMORY = 32768", needs_kernel=True)
    gate = "request_disk = 1MB\nrequirements = RequestMemory <= Most\nMY.Most = 128\n"
    texts = {form: only_for(pool, form, f"T{n}") for n, form in enumerate(forms_for(pool))}
    for form, text in texts.items():
        cluster = pool.submit(pool.hog("$(ProcId):3", "900:1") + text + gate + "queue 20")
        for mb in (256, 512):
            waiting = f"ClusterId == {cluster} && JobStatus == 1 && RequestMemory == {mb} && AutoClusterId >= 0"

            def autoclusters():
                ids = pool.condor("condor_q", "-allusers", "-constraint", waiting, "-af", "AutoClusterId").split()  # noqa: B023
                return len(ids) == 20 and set(ids)

            assert len(wait(autoclusters, f"twenty jobs of {form} at {mb} MB", 300, 1)) == 1, form
            if mb == 256:
                pool.condor("condor_qedit", cluster, "Most", mb)
        pool.condor("condor_rm", cluster)


def test_the_short_form_does_not_grow_on_an_eviction_and_keeps_an_earlier_release(running):
    pool = running(needs_kernel=True)
    lines = laddered(pool, "expression")
    evicted = pool.submit_one(pool.hog("200:600") + lines)
    own = "periodic_release = member(HoldReasonCode, {12, 13}) && NumJobStarts < 4\n"
    no_output = pool.submit_one(
        own + pool.hog("200:1") + lines + "should_transfer_files = yes\ntransfer_output_files = missing\n"
    )
    defeated = pool.submit_one(pool.hog("900:1") + lines + "request_memory = 384\n")
    wait(lambda: len(pool.requests(evicted)) == 2 and evicted in pool.jobs("JobStatus == 2"), "the second run")
    pool.condor("condor_vacate_job", "-fast", evicted)
    wait(lambda: len(pool.requests(evicted)) == 3 and len(pool.requests(no_output)) == 4, "more starts")

    assert [pool.requests(job) for job in (evicted, no_output, defeated)] == [
        [128, 256, 256],
        [128, 256, 256, 256],
        [384],
    ]
    assert "a request_memory line below the snippet" in prose(pool.autorelease("explain", defeated))


def test_a_heap_that_is_sized_from_the_native_forms_request_works_at_the_first_run(pool):
    job = pool.submit_one("executable = /bin/true\narguments = -Xmx$(request_memory)m\n" + laddered(pool, "native"))
    assert pool.jobs()[job]["Args"] == "-Xmx128m"


def test_site_native_holds_nothing_until_the_top_and_counts_retries_together_with_an_agent(running):
    pool = running(needs_kernel=True)
    if not has_native(pool):
        assert "25.2.1 and later" in snippet("--form", "site-native")
        return
    text = SMALL + "[[rule]]\nmatch = 'Brief'\nmax_retries = 2\nmax_memory = 4096"
    lines, rules = laddered(pool, "site-native", text), policy(pool, text)
    fits = pool.submit_one(pool.hog("400:1") + lines + f"log = {pool.work}/fits.log\n")
    expected = {
        pool.submit_one(pool.hog("900:1") + lines): ([128, 256, 512], "max_memory"),
        pool.submit_one(pool.hog("900:1") + lines + "MY.WantAutorelease = no\n"): ([128], "opted_out"),
        pool.submit_one(pool.hog("900:1") + lines + "MY.AutoreleaseMaxMemory = 256\n"): ([128, 256], "owner_cap"),
        pool.submit_one(pool.hog("900:1") + lines + "retry_request_memory = 384\n"): ([128, 384], "other_manager"),
        pool.submit_one(pool.hog("900:1") + held(128, Brief="true").partition("\n")[2]): ([256, 512], "max_retries"),
    }
    formula = pool.submit_one(pool.hog("200:1") + "request_memory = 128 + 0 * NumJobStarts\n")

    passes_until_settled(pool, *rules)

    left = reasons(pool.autorelease("run", "--json", *rules))
    assert {job: (pool.requests(job), left[job]) for job in expected} == expected
    assert (pool.requests(fits), "held" in (pool.work / "fits.log").read_text()) == ([128, 256, 512], False)
    assert pool.history()[formula]["Autorelease"]["Retry"] == 1
    assert "2 of them by the site's own retry" in prose(pool.autorelease("explain", fits))
    (told,) = result(pool.autorelease("report", "--json", "--jobs", fits))["jobs"]
    assert (told["first_request_mb"], told["last_request_mb"], told["kills"]) == (128, 512, 2)


def test_the_docs_way_of_taking_the_site_form_out_leaves_plain_requests(start):
    pool = start()
    job = pool.submit_one("executable = /bin/true\n" + laddered(pool, "site"))
    pool.condor("sh", "-c", block_in("snippets.md", "Taking a form out", "sh"))
    assert (pool.jobs()[job]["RequestMemory"], pool.jobs()[job].get("AutoreleaseMaxMemory")) == (128, None)


def test_the_site_form_follows_rules_and_owners_in_any_kind_of_submission(start):
    pool = start()
    rules = (
        "[[rule]]\nmatch = 'regexp(\"^x$\", Lab)'\nenabled = false\n[[rule]]\nmatch = 'RequestCpus > 1'\nfactor = 3\n"
    )
    pool.reconfigure(snippet("--form", "site", *policy(pool, "max_retries = 2\n" + rules)))
    job = "executable = /bin/true\nrequest_memory = 1000\n"
    late = pool.submit(
        "executable = /bin/true\nrequest_memory = $(mb)\nmax_materialize = 9\nqueue mb in (1000 9000 2000)"
    )
    expected = {
        pool.submit_one(job): [1000, 2048, 4096],
        pool.submit_one(job + "request_cpus = 2\n"): [1000, 3072, 9216],
        pool.submit_one(job + "MY.AutoreleaseMaxMemory = 3000\n"): [1000, 2048, 3000],
        pool.submit_one(job + "MY.WantAutorelease = false\n"): None,
        pool.submit_one(job + "MY.WantAutorelease = no\n"): None,
        pool.submit_one(job + 'MY.Lab = "x"\n'): None,
        pool.submit_one(job + "request_memory = 500 * (1 + NumJobStarts)\n"): None,
        pool.submit_one(job + snippet("--request", 100, "--max-retries", 1)): [100, 1024],
        f"{late}.0": [1000, 2048, 4096],
        f"{late}.1": [9000, 18432, 36864],
        f"{late}.2": [2000, 4096, 8192],
    }
    default = pool.submit_one("executable = /bin/true\n")
    wait(lambda: len(pool.jobs()) == len(expected) + 1, "the jobs to materialize")

    ladders = {job: ad.get("MemLadder") for job, ad in pool.jobs().items()}

    assert ladders.pop(default)[1:] == [1024, 2048]
    assert ladders == expected


def test_machine_default_shares_out_the_machine_and_respects_explicit_requests(running):
    larger_slots_allowed = "START_VANILLA_UNIVERSE = true\n"
    pool = running("NUM_CPUS = 4\nMEMORY = 4000\n" + larger_slots_allowed + snippet("--form", "machine-default"))
    sleep = "executable = /bin/sleep\narguments = 600\n"

    def provisioned(number):
        wait(lambda: len(pool.jobs("JobStatus == 2 && MemoryProvisioned > 0")) == number, "the jobs to run at once")
        return [ad["MemoryProvisioned"] for ad in pool.jobs("JobStatus == 2").values()]

    cluster = pool.submit(sleep + "queue 4")
    assert provisioned(4) == [950] * 4
    pool.condor("condor_rm", str(cluster))
    wait(lambda: not pool.jobs(), "the jobs to leave")
    pool.submit_one(sleep + "request_memory = 128\n")
    assert provisioned(1) == [128]
