"""Which holds are for memory, and what to grow from."""

import pytest
from builders import killed

from autorelease.core.holds import find_kill, suspect_hosts
from autorelease.core.job import Record
from autorelease.core.policy import NamedHold
from testpool.pool import kernel_message

SITE, STARTD, STOCK = {"code": 26, "subcode": 0}, {"code": 21, "subcode": 0}, {"code": 21, "subcode": 102}
# Each job asked for 1000 MB, and had a slot of 1024.
BASES = {
    "kernel, no figures": ({"message": ""}, 1024),
    "kernel, low usage": ({"message": kernel_message(3000, 9)}, 3000),
    "docker, high usage": (
        {"subcode": 0, "message": "Docker job has gone over memory limit of 1500 Mb", "usage_mb": 1600},
        1600,
    ),
    "old disk": (
        {"subcode": 0, "message": "Error from slot1@himem-01: Job has exceeded allocated disk (3.00 GB)."},
        None,
    ),
    "disk subcode": ({"subcode": 104}, None),
    "a person": ({"code": 1}, None),
    "stock": (
        {**STOCK, "message": "Error from slot1@disk7: memory usage exceeded request_memory", "usage_mb": 1100},
        1100,
    ),
    "stock, no usage": ({**STOCK, "message": "memory usage exceeded request_memory"}, 1000),
    "stock subcode, disk": (
        {**STOCK, "message": "Error from slot1@high-memory: disk usage exceeded", "usage_mb": 1100},
        None,
    ),
    "stock subcode, more is no cure": (
        {**STOCK, "message": "memory", "usage_mb": 1100, "more_would_cure": False},
        None,
    ),
    "memory in the host's name": (
        {**STARTD, "message": "Error from slot1@mem-7.org: too slow", "usage_mb": 1100},
        None,
    ),
    "a GPU's memory": ({**STARTD, "message": "GPU memory usage exceeded the request", "usage_mb": 1100}, None),
    "site, nine tenths": ({**SITE, "message": "RSS above the request", "usage_mb": 900}, 1000),
    "site, under nine tenths": ({**SITE, "message": "RSS above the request", "usage_mb": 899}, None),
    "site, tripped by rounding": ({**SITE, "message": "memory", "usage_mb": 800, "rounded_usage_mb": 1001}, 1000),
    "site, RAM": ({**SITE, "message": "Job used too much RAM", "usage_mb": 2000}, 2000),
    "site, ram in a word": ({**SITE, "message": "The program ran too long", "usage_mb": 2000}, None),
    "site, a path": ({**SITE, "message": "cannot write /data/memory/out", "usage_mb": 2000}, None),
    "two causes, nearly full": ({**SITE, "message": "out of time or memory", "usage_mb": 999}, None),
    "two causes, full": ({**SITE, "message": "out of disk or memory", "usage_mb": 1000}, 1000),
    "raised by hand since": ({**SITE, "message": "memory", "usage_mb": 1100, "request_mb": 9000}, 1100),
    "a formula that has grown since": (
        {**SITE, "message": "memory", "usage_mb": 950, "request_mb": 2000, "request_moves": True},
        1024,
    ),
    "wasteful, and its request follows usage": (
        {**SITE, "message": "wastes memory", "usage_mb": 99, "request_mb": 100, "request_moves": True},
        None,
    ),
    "a slot from before our raise": (
        {
            **SITE,
            "message": "memory",
            "usage_mb": 1100,
            "request_mb": 4096,
            "record": Record(hold=0, retry=1, to_mb=4096),
        },
        None,
    ),
    "more would cure it, whatever the words": ({**SITE, "message": "policy 7", "more_would_cure": True}, 1000),
    "more would cure one, but it names another": ({**SITE, "message": "wall time", "more_would_cure": True}, None),
    "more would not cure it": ({**SITE, "message": "memory", "usage_mb": 2000, "more_would_cure": False}, None),
    "the policy's own kind": ({"code": 3, "subcode": 7, "message": ""}, 1000),
    "not the policy's own kind": ({"code": 3, "subcode": 8}, None),
}


@pytest.mark.parametrize(("fields", "base_mb"), BASES.values(), ids=BASES)
def test_the_base_to_grow_from(fields, base_mb):
    kill = find_kill(killed(1024, **{"request_mb": 1000, **fields}), [NamedHold(1), NamedHold(3, 7)])
    assert (kill and kill.base_mb) == base_mb


HOSTS = {
    "far under their limits": ("aab", {"usage_mb": 26, "image_mb": 30}, True),
    "steady growth, which only ImageSize saw": ("aab", {"usage_mb": 26, "image_mb": 120}, False),
    "never sampled": ("aab", {}, False),
    "one owner": ("aaa", {"usage_mb": 26}, False),
    "two jobs": ("ab", {"usage_mb": 26}, False),
}


@pytest.mark.parametrize(("owners", "usage", "is_suspect"), HOSTS.values(), ids=HOSTS)
def test_a_host_that_seems_out_of_memory(owners, usage, is_suspect):
    assert bool(suspect_hosts(killed(128, owner=owner, **usage) for owner in owners)) == is_suspect
