"""Pools of real daemons. A test that needs one runs once for each version."""

import contextlib
import os
import random

import hypothesis
import pytest
from helpers import cannot

from autorelease.condor.live.bindings import import_bindings
from testpool import boot, daemons
from testpool.pool import wait

import_bindings(configured=False)
hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=300)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "version" in item.fixturenames:
            item.add_marker("daemons")
            if item.callspec.params["version"] != daemons.versions()[0]:
                item.add_marker("other_version")
    # A worker starts with a run of neighbouring tests, so deal the slow ones out among the rest.
    random.Random(1).shuffle(items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test that fails shows what the jobs were doing."""
    try:
        return (yield)
    except Exception as error:
        names = "JobStatus RequestMemory RequestDisk Autorelease AutoreleaseDisk NumJobStarts HoldReason LastHoldReason"
        for pool in getattr(item, "pools", []):
            with contextlib.suppress(RuntimeError):  # its schedd may be down
                error.add_note(f"Queue: {pool.jobs(attributes=names)}"[:5000])
                error.add_note(f"History: {pool.history(attributes=names)}"[:5000])
        raise


@pytest.fixture(autouse=True)
def no_policy_of_this_machine(monkeypatch):
    monkeypatch.setenv("AUTORELEASE_POLICY", os.path.join(os.path.dirname(__file__), "../policies/default.toml"))


@pytest.fixture(params=daemons.versions())
def version(request):
    try:
        daemons.root_of(request.param)
    except daemons.NoLongerServed as error:
        pytest.skip(str(error))
    except daemons.NoPool as error:
        cannot(str(error))
    return request.param


@pytest.fixture
def start(version, request):
    """Starts a pool of this test's own, by default with no machines."""
    with contextlib.ExitStack() as stack:
        request.node.pools = pools = []

        def start_pool(settings="", startd=False, **more):
            pools.append(stack.enter_context(boot.start(version, settings, startd=startd, **more)))
            return pools[-1]

        yield start_pool


@pytest.fixture
def running(start):
    """Starts a pool that runs jobs."""

    def start_running(settings="", *, needs_kernel=False, **more):
        pool = start(settings, startd=True, **more)
        if needs_kernel and not pool.kernel_kills:
            cannot("kernel kills need root and writable cgroups v1")
        return pool

    return start_running


@pytest.fixture(scope="session")
def shared_pools():
    with contextlib.ExitStack() as stack:
        yield {}, stack


@pytest.fixture
def pool(version, shared_pools):
    """An empty queue with no machines, on daemons that tests share."""
    pools, stack = shared_pools
    if version not in pools:
        pools[version] = stack.enter_context(boot.start(version, startd=False))
    pool = pools[version]
    yield pool
    with contextlib.suppress(RuntimeError):  # there was nothing to remove
        pool.condor("condor_rm", "-all")
    wait(lambda: not pool.jobs(attributes="JobStatus"), "the queue to empty")
