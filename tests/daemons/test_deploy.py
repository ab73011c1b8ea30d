"""Installed outside the checkout and started as the docs say, it rescues a job."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version as installed_version
from pathlib import Path

import pytest
from helpers import IDLE, ROOT, block_in, cannot, states

from testpool.pool import held, wait

BINDINGS = f"htcondor=={installed_version('htcondor')}"
# A python3 that takes itself for 3.9, as it is on EL9.
OLD_PYTHON = (
    f"""#!/bin/sh\n[ "$1" = -c ] && exec {sys.executable} -c "import sys; sys.version_info = (3, 9); $2"\nexit 9\n"""
)
TOOLS = "sh make id dirname mkdir sed chmod mv rm rmdir ln find cat grep readlink uname".split()


def sh(*argv, status=0, **more):
    done = subprocess.run(argv, capture_output=True, text=True, **more)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.large
def test_installed_from_a_wheel_or_a_git_url(pool, tmp_path, source):
    if source == "wheel":
        sh(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    package = next(tmp_path.glob("*.whl"), f"git+{ROOT.resolve().as_uri()}")
    sh(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    sh(sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python", "install", package, BINDINGS)
    job = pool.submit_one(held())
    sh(tmp_path / "venv/bin/autorelease", "run", cwd=tmp_path, env=pool.env)
    assert states(pool) == {job: (IDLE, 4096)}


def with_old_python3(folder, newer):
    """An environment whose PATH has the usual tools and a python3 of 3.9, and perhaps a newer one beside it."""
    folder.mkdir()
    for tool in TOOLS:
        (folder / tool).symlink_to(shutil.which(tool))
    (folder / "python3").write_text(OLD_PYTHON)
    (folder / "python3").chmod(0o755)
    if newer:
        (folder / "python3.12").symlink_to(Path(sys.executable).resolve())
    return {
        **{name: value for name, value in os.environ.items() if name != "PYTHON" and "MAKE" not in name},
        "PATH": str(folder),
    }


def test_with_no_python_that_is_new_enough_it_names_the_package(tmp_path):
    env = with_old_python3(tmp_path / "bin", newer=False)
    for target in (["install", f"DESTDIR={tmp_path}/stage"], ["venv", f"VENV={tmp_path}/stage"]):
        assert "dnf install python3.11" in sh("make", "-C", ROOT, *target, env=env, status=2).stderr
    assert not (tmp_path / "stage").exists()


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@pytest.mark.large
def test_install_upgrade_and_uninstall_beside_an_old_python3_and_each_way_of_running_a_pass(start, tmp_path):
    pool = start()
    stage, prefix, env = tmp_path / "stage", pool.home / "prefix", with_old_python3(tmp_path / "bin", newer=True)
    staged, policy = stage / prefix.relative_to("/"), stage / "etc/autorelease/policy.toml"

    def make(target):
        sh("make", "-C", ROOT, target, f"DESTDIR={stage}", f"PREFIX={prefix}", env=env)

    make("install")
    policy.write_text("# mine\n")
    (staged / "bin/other").touch()
    make("install")
    assert policy.read_text() == "# mine\n"
    ours = [
        path
        for path in stage.rglob("*")
        if path.is_file() and "site-packages" not in path.parts and not path.is_symlink()
    ]
    assert [path for path in ours if re.search(f"/opt/autorelease|{stage}", path.read_text())] == []
    assert list(stage.rglob("*.wants")) == list(stage.glob("etc/cron.d/*")) == []

    shutil.copytree(staged, prefix, symlinks=True)  # as a package would
    state = pool.work / "state"

    def installed(path):
        return path.read_text().replace("/var/lib/autorelease", str(state))

    cron_line = installed(prefix / "share/autorelease/autorelease.cron").splitlines()[-1].split(maxsplit=6)[-1]
    crontab = block_in("install.md", "For your own jobs, without root", "").split(maxsplit=5)[-1]
    service = re.search("ExecStart=(.*)", installed(stage / "etc/systemd/system/autorelease.service"))[1]
    for command in (
        cron_line,
        crontab.replace("$HOME/.local/state/autorelease", str(state)).replace("$HOME/.local", str(prefix)),
        service,
    ):
        job = pool.submit_one(held())
        done = sh("sh", "-c", command, env=pool.env)
        assert states(pool)[job] == (IDLE, 4096)
        assert f"job_raised job='{job}'" in (
            done.stderr if command == service else (state / "autorelease.log").read_text()
        )
        (state / "autorelease.prom").unlink()

    pool.stop("schedd")
    mails = [sh("sh", "-c", cron_line, env=pool.env, status=1).stderr for _ in range(2)]
    assert ("Cannot reach" in mails[0], mails[1]) == (True, "")
    assert "usage" in sh(prefix / "bin/autorelease-mail", "--help").stdout

    make("uninstall")
    assert files_in(stage) == {str(path.relative_to(stage)) for path in (policy, staged / "bin/other")}


def test_the_schedd_runs_a_pass_and_keeps_its_log(start):
    pool = start()
    # Installed for the Python of the daemons' own system, where the schedd can start it.
    python = pool.condor("python3", "-c", "import sys; print('%d.%d' % sys.version_info[:2])").strip()
    prefix, state = pool.home / "opt", pool.work / "state"
    sh(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", pool.home, ROOT)
    pip = [sys.executable, "-m", "pip", "install", "--python-version", python, "--only-binary", ":all:"]
    sh(*pip, "--target", prefix, next(pool.home.glob("*.whl")), BINDINGS)

    def deployed(name):
        return (
            (ROOT / "deploy" / name)
            .read_text()
            .replace("/opt/autorelease", str(prefix))
            .replace("/var/lib/autorelease", str(state))
        )

    (prefix / "bin/autorelease").write_text(f'#!/bin/sh\nPYTHONPATH={prefix} exec /usr/bin/python3 -m autorelease "$@"')
    (prefix / "bin/autorelease-unattended").write_text(deployed("unattended"))
    (prefix / "bin/autorelease-unattended").chmod(0o755)
    job = pool.submit_one(held())
    pool.reconfigure(deployed("schedd-cron.conf"))
    pool.stop("schedd")
    pool.resume("schedd")

    wait((state / "autorelease.prom").exists, "the schedd to run a pass")

    assert states(pool) == {job: (IDLE, 4096)}
    assert "job_raised" in (state / "autorelease.log").read_text()


@pytest.mark.parametrize("service", ["autorelease.service", "user/autorelease.service"])
def test_the_units_pass_systemd_analyze_and_bound_their_memory(tmp_path, service):
    if not shutil.which("systemd-analyze"):
        cannot("systemd-analyze is not installed")
    text = re.sub(r"ExecStart=\S+", f"ExecStart={sys.executable}", (ROOT / "deploy" / service).read_text())
    (tmp_path / "autorelease.service").write_text(text)
    shutil.copy(ROOT / "deploy/autorelease.timer", tmp_path)
    scope = "--user" if os.geteuid() else "--system"  # the system's manager writes to /run
    env = {**os.environ, "XDG_RUNTIME_DIR": str(tmp_path)}
    assert "autorelease." not in sh("systemd-analyze", scope, "verify", *tmp_path.iterdir(), env=env).stderr
    assert "\nMemoryMax=" in text
    assert ("\nNoNewPrivileges" in text) == (service == "autorelease.service")  # which would defeat a user's sendmail
