"""Installed outside the checkout and started as deploy/ says, it rescues a job."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version as installed_version

import pytest
from helpers import IDLE, ROOT, cannot, states

from testpool.pool import held, wait

DEPLOY = ROOT / "deploy"
BINDINGS = f"htcondor=={installed_version('htcondor')}"


def sh(*argv, **more):
    done = subprocess.run(argv, capture_output=True, text=True, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    sh(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("htcondor_autorelease-*.whl"))


def install(folder, source):
    sh(sys.executable, "-m", "venv", "--without-pip", folder)
    sh(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", source, BINDINGS)
    return folder / "bin/autorelease"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_from_a_wheel_or_a_git_url(pool, wheel, tmp_path, source):
    program = install(tmp_path / "venv", wheel if source == "wheel" else f"git+{ROOT.resolve().as_uri()}")
    job = pool.submit_one(held())
    sh(program, "run", cwd=tmp_path, env=pool.env)
    assert states(pool) == {job: (IDLE, 4096)}


def test_the_cron_line_the_services_and_schedd_cron_each_rescue_a_job(start, wheel):
    pool = start()
    # Installed for the Python of the daemons' own system, where the schedd can start it.
    python = pool.condor("python3", "-c", "import sys; print('%d.%d' % sys.version_info[:2])").strip()
    prefix = pool.home / "opt"
    pip = [sys.executable, "-m", "pip", "install", "--python-version", python, "--only-binary", ":all:"]
    sh(*pip, "--target", prefix, wheel)
    (prefix / "bin/autorelease").write_text(f'#!/bin/sh\nPYTHONPATH={prefix} exec /usr/bin/python3 -m autorelease "$@"')

    def deployed(name):
        return re.sub(r"/opt/autorelease|%h/.local/share/autorelease", str(prefix), (DEPLOY / name).read_text())

    def setting(unit, key):
        return re.search(f"^{key}=(.*)", deployed(unit), re.MULTILINE)[1]

    *_, cron_user, cron_command = deployed("autorelease.cron").splitlines()[-1].split(maxsplit=6)
    for user, command in [
        (cron_user, cron_command),
        (setting("autorelease.service", "User"), setting("autorelease.service", "ExecStart")),
        (pool.users[0], setting("user/autorelease.service", "ExecStart")),
    ]:
        job = pool.submit_one(held())
        pool.condor("sh", "-c", command, user=user if os.geteuid() == 0 else None)
        assert states(pool)[job] == (IDLE, 4096)

    job = pool.submit_one(held())
    pool.reconfigure(deployed("schedd-cron.conf"))
    pool.stop("schedd")
    pool.resume("schedd")
    wait(lambda: states(pool)[job] == (IDLE, 4096), "the schedd to run a pass")


@pytest.mark.parametrize("service", ["autorelease.service", "user/autorelease.service"])
def test_the_units_pass_systemd_analyze(tmp_path, service):
    if not shutil.which("systemd-analyze"):
        cannot("systemd-analyze is not installed")
    text = re.sub(r"ExecStart=\S+", f"ExecStart={sys.executable}", (DEPLOY / service).read_text())
    (tmp_path / "autorelease.service").write_text(text)
    shutil.copy(DEPLOY / "autorelease.timer", tmp_path)
    scope = "--user" if os.geteuid() else "--system"  # the system's manager writes to /run
    env = {**os.environ, "XDG_RUNTIME_DIR": str(tmp_path)}
    assert "autorelease." not in sh("systemd-analyze", scope, "verify", *tmp_path.iterdir(), env=env).stderr
