"""Install, upgrade and remove it on a booted access point. The test itself is access_point.sh."""

import shutil
import subprocess
import sys

from helpers import ROOT, block_in, blocks_in, cannot, old_release

from testpool import daemons, guest


def test_upgrade_rescue_and_uninstall_under_systemd_cgroup_v2_and_lvm(tmp_path):
    try:
        version = guest.python_version()
    except daemons.NoPool as error:
        cannot(str(error))
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    old_release("0.2.0", tmp_path / "old")
    for name in ("pyproject.toml", "README.md", "Makefile", "autorelease", "deploy", "policies", "testpool"):
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, tmp_path / "new" / name)
    for step, heading in (
        ("install", "On an access point"),
        ("enable", "Running a pass every minute"),
        ("uninstall", "Removing it"),
    ):
        (tmp_path / f"{step}.sh").write_text(block_in("install.md", heading, "sh"))
    for number, block in enumerate(blocks_in("docs/admins.md", "sh")):
        (tmp_path / f"week-{number:02}.sh").write_text(block)
    download = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--quiet",
        "--python-version",
        version,
        "--only-binary",
        ":all:",
    ]
    subprocess.run(
        [*download, "--dest", tmp_path / "wheels", "hatchling", "-r", ROOT / "deploy/requirements.txt"], check=True
    )

    status, output = guest.run(ROOT / "tests/system/access_point.sh", tmp_path, 2000)

    print(output)
    assert (status, output.splitlines()[-1:]) == (0, ["All is well."])
