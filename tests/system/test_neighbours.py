"""Beside a real exim with its stock settings, and a real Prometheus."""

import json
import mailbox
import os
import shutil
import subprocess
import sys
import urllib.parse
import urllib.request

import pytest
from helpers import ROOT, block_in, cannot, policy

from testpool import daemons, neighbours
from testpool.pool import held, wait

pytestmark = pytest.mark.parametrize("version", daemons.versions()[:1], indirect=True)


@pytest.fixture(autouse=True)
def unpacked():
    try:
        neighbours.root()
    except daemons.NoPool as error:
        cannot(str(error))


def test_the_documented_command_mails_through_exim(start):
    pool, port = start(), neighbours.free_port()
    job, boxes = pool.submit_one(held(65536)), pool.home / "mail"
    boxes.mkdir()
    os.chown(boxes, 0, (neighbours.root() / "var/mail").stat().st_gid)
    boxes.chmod(0o2775)
    documented = block_in("operators.md", "Giving up", "toml").replace('"localhost"', f'"localhost:{port}"')
    script = f'"{sys.executable}", "{ROOT}/deploy/notify-mail"'
    rules = policy(pool, documented.replace('"/opt/autorelease/bin/autorelease-mail"', script))

    with neighbours.running("/usr/sbin/exim4", "-bdf", "-oX", f"127.0.0.1.{port}", binds={boxes: "/var/mail"}):
        wait(lambda: neighbours.is_listening(port), "exim")
        pool.autorelease("run", *rules)
        box = boxes / pool.users[0]
        wait(lambda: box.exists() and "whole story" in box.read_text(), "the mail")

    (mail,) = mailbox.mbox(box)
    assert (mail["From"], mail["To"], bool(mail["Date"])) == ("condor@localhost", f"{pool.users[0]}@localhost", True)
    assert f"{job}: already at max_memory." in mail.get_payload()
    assert pool.jobs()[job]["Autorelease"]["SiteNotice"].startswith("sent ")


def test_prometheus_reads_several_passes_and_every_panel_has_data(start):
    pool, (exporter, server) = start(), (neighbours.free_port() for _ in range(2))
    folder = pool.home / "monitoring"
    folder.mkdir()
    for name in ("deploy/alerts.yml", "tests/data/alerts-test.yml"):
        shutil.copy(ROOT / name, folder)
    scraping = {"job_name": "node", "scrape_interval": "1s", "static_configs": [{"targets": [f"127.0.0.1:{exporter}"]}]}
    (folder / "config").write_text(json.dumps({"rule_files": ["alerts.yml"], "scrape_configs": [scraping]}))
    subprocess.run(neighbours.inside("promtool", "test", "rules", folder / "alerts-test.yml"), check=True)

    def values(query):
        address = f"http://127.0.0.1:{server}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as answer:
                return [float(series["value"][1]) for series in json.load(answer)["data"]["result"]]
        except OSError:  # it is starting
            return []

    textfile = ["--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={folder}"]
    storage = [f"--config.file={folder}/config", f"--storage.tsdb.path={folder}/data"]
    with (
        neighbours.running("prometheus-node-exporter", f"--web.listen-address=127.0.0.1:{exporter}", *textfile),
        neighbours.running("prometheus", f"--web.listen-address=127.0.0.1:{server}", *storage),
    ):
        pool.submit_one(held(65536))
        for raised in (3, 6, 9):
            pool.submit(held() + "queue 3")
            pool.autorelease("run", "--metrics-file", folder / "autorelease.prom")
            wait(lambda: values('autorelease_raises_total{schedd="localhost"}') == [raised], "a scrape")  # noqa: B023

        assert values("node_textfile_scrape_error") == [0]
        panels = json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"]
        queries = [target["expr"] for panel in panels for target in panel["targets"]]
        filled_in = [query.replace("$schedd", ".*").replace("$__range", "7d") for query in queries]
        assert [query for query in filled_in if not values(query)] == []
        assert len(queries) == 9
