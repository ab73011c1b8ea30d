"""Makes the README's picture of the report's page, from a made-up site: python -m testpool.picture FILE.png"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from testpool import bigqueue, daemons
from testpool.pool import AUTORELEASE

GROUPS = ["genomics", "physics", "chemistry", "climate", "economics"]
PROGRAMS = ["align", "fit", "simulate", "assemble", "train"]
WEEK = 7 * 86400


def made_up_site(owners: int, weeks: int = 12) -> Iterator[bigqueue.Cluster]:
    """Each owner has one cluster, whose needs vary around a size of its own."""
    chance, now = random.Random(7), int(time.time())
    for n in range(owners):
        asked_mb, usual = 1024 * chance.choice([1, 2, 4, 8]), chance.uniform(0.15, 1)
        when = now - chance.randrange(weeks * WEEK)
        jobs = [
            {
                "ProcId": proc,
                **made_up_job(chance, asked_mb, int(asked_mb * usual * chance.lognormvariate(0, 0.4)), when),
            }
            for proc in range(chance.randrange(20, 60))
        ]
        names = {"Cmd": f'"/home/user{n:03}/{chance.choice(PROGRAMS)}"', "AcctGroup": f'"{chance.choice(GROUPS)}"'}
        yield bigqueue.Cluster({**bigqueue.cluster_ad(n + 1, f"user{n:03}"), **names}, jobs)


def made_up_job(chance: random.Random, asked_mb: int, needs_mb: int, when: int) -> bigqueue.Attributes:
    usage = {"ResidentSetSize_RAW": needs_mb * 1024, "ImageSize_RAW": needs_mb * 1024, "EnteredCurrentStatus": when}
    if needs_mb <= asked_mb:
        return bigqueue.finished(asked_mb, False, **usage)
    if needs_mb <= 2 * asked_mb and chance.random() < 0.6:
        return bigqueue.finished(2 * asked_mb, True, **usage)
    removal = {"JobStatus": 3, "LastJobStatus": 5, "LastVacateTime": when - chance.randrange(3 * 86400)}
    return {
        **bigqueue.finished(2 * asked_mb, True),
        **bigqueue.has_run(asked_mb),
        **removal,
        "EnteredCurrentStatus": when,
    }


def in_a_browser(page: Path, *options: str) -> str:
    """Open a page in Chromium, which can reach no host, and return what that prints."""
    if not shutil.which("chromium"):
        daemons.install_missing({"chromium": "chromium"})
    alone = ["--no-first-run", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = ["chromium", "--headless", "--disable-gpu", "--hide-scrollbars", f"--user-data-dir={profile}"]
        command += [*alone, *as_root, *options, page.as_uri()]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def main(picture: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bigqueue.write_history(Path(folder, "ap1.ads"), made_up_site(300))
        report = [*AUTORELEASE, "report", "--ads", "ap1.ads", "--by", "AcctGroup", "--html", "page.html"]
        subprocess.run(report, cwd=folder, check=True)
        in_a_browser(Path(folder, "page.html"), "--window-size=1100,1640", f"--screenshot={picture.resolve()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
