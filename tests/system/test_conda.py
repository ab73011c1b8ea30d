"""The README's first commands under conda-forge's Python, which lacks some calls that other Pythons have."""

import os
import re
import shutil
import subprocess

from helpers import ROOT, cannot


def test_the_readmes_first_commands(tmp_path):
    if not shutil.which("micromamba"):
        cannot("micromamba is not installed")
    conda, clone = tmp_path / "conda", tmp_path / "clone"
    subprocess.run(["micromamba", "create", "-qy", "-p", conda, "-c", "conda-forge", "python=3.12"], check=True)
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    env = {name: value for name, value in os.environ.items() if not re.match("PYTHON$|MAKE|CONDOR|AUTORELEASE", name)}
    env["PATH"] = f"{conda}/bin:{env['PATH']}"
    commands = re.search(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text())[1]

    done = subprocess.run(["bash", "-ec", commands], cwd=clone, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert (clone / ".venv/bin/python").resolve().is_relative_to(conda)
    assert "6 jobs held for memory: 4 to raise, 2 to leave." in done.stdout
    assert "3 succeeded, 1 still held" in done.stdout
