"""Real workflow tools, each in an environment of its own, outgrow their request and finish by the docs' recipe."""

import shutil
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest
from helpers import block_in, cannot, has_native, prose, reasons

from testpool import daemons
from testpool.pool import AUTORELEASE, wait

pytestmark = pytest.mark.parametrize("version", daemons.versions()[:1], indirect=True)
# Takes 600 MB, and leaves a mark if another copy of the same task is running at that moment.
TASK = """
import fcntl, sys, time
with open(sys.argv[1] + ".lock", "w") as lock:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        open(sys.argv[1] + ".twice", "w")
    held = b"x" * (600 << 20)
    time.sleep(2)
open(sys.argv[1], "w").write("done")
"""


@pytest.fixture(scope="module")
def install():
    """Under /tmp, with conda's Python, so that a tool also runs on the daemons' own system."""
    if not shutil.which("micromamba"):
        cannot("micromamba is not installed")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", folder / "conda", "-c", "conda-forge", "python=3.12"], check=True
        )

        def environment(*packages):
            home = folder / packages[0][:3]
            subprocess.run([folder / "conda/bin/python", "-m", "venv", home], check=True)
            subprocess.run([home / "bin/pip", "install", "--quiet", *packages], check=True)
            return home / "bin"

        yield environment


@pytest.fixture
def watched(running):
    """A pool on which the agent makes a pass every second."""
    pool = running(needs_kernel=True)
    (pool.work / "task.py").write_text(TASK)
    with subprocess.Popen([*AUTORELEASE, "watch", "--every", "1s"], env=pool.env) as agent:
        yield pool
        agent.kill()


def run_tool(pool, tools, script):
    setting = f"export PATH={tools}:$PATH HOME={pool.work} USER={pool.users[0]}"
    pool.condor("timeout", "400", "bash", "-ec", f"{setting}\n{script}", user=pool.users[0])


def assert_done_once(pool, *tasks):
    assert [(pool.work / task).read_text() for task in tasks] == ["done"] * len(tasks)
    assert list(pool.work.glob("*.twice")) == []


RULE = """
rule {0}:
  output: "{0}.out"
  resources: request_memory="384MB", environment="XDG_CACHE_HOME={1};PATH=/usr/bin"
  shell: "exec python3 task.py {{output}}"
"""


def test_snakemake(watched, install):
    tools = install("snakemake==9.27.*", "snakemake-executor-plugin-htcondor==0.3.0")
    (watched.work / "Snakefile").write_text("".join(RULE.format(rule, watched.work) for rule in ("align", "sort")))

    run_tool(watched, tools, "snakemake --executor htcondor --jobs 2 --seconds-between-status-checks 2 align sort")

    assert_done_once(watched, "align.out", "sort.out")
    assert [ad["Autorelease"]["Retry"] for ad in watched.history().values()] == [1, 1]
    report = prose(watched.autorelease("report"))
    assert ("snakemake align" in report, "snakemake sort" in report) == (True, True)


LAW = """
import subprocess, law
law.contrib.load("htcondor")

class Work(law.htcondor.HTCondorWorkflow):
    def create_branch_map(self):
        return [0]
    def output(self):
        return law.LocalFileTarget("{work}/law.out")
    def htcondor_output_directory(self):
        return law.LocalDirectoryTarget("{work}/out")
    def htcondor_job_config(self, config, job_num, branches):
        config.custom_content.append(("getenv", "true"))
{lines}
        return config
    def run(self):
        subprocess.run(["python", "{work}/task.py", "{work}/law.out"], check=True)
"""


def test_law(watched, install):
    pool, tools = watched, install("law==0.1.21", "setuptools<81")
    if not has_native(pool):
        cannot("the recipe needs HTCondor 25.2.1")
    recipe = textwrap.indent(block_in("tools.md", "law", "python"), " " * 8)
    (pool.work / "law.cfg").write_text("[luigi_core]\nlocal_scheduler: True\n")
    settings = f"PYTHONPATH={pool.work} LAW_CONFIG_FILE={pool.work}/law.cfg"
    command = f"{settings} law run flow.Work --poll-interval 2s --retries 1"

    (pool.work / "flow.py").write_text(LAW.format(work=pool.work, lines=recipe.splitlines()[0]))
    run_tool(pool, tools, f"! {command}")
    left = wait(lambda: pool.jobs("JobStatus == 5"), "law's held jobs", 10)
    assert reasons(pool.autorelease("dry-run", "--json")) == dict.fromkeys(left, "other_manager")
    assert "a release would run the task twice" in prose(pool.autorelease("explain", min(left)))

    shutil.rmtree(pool.work / "out")
    (pool.work / "flow.py").write_text(LAW.format(work=pool.work, lines=recipe))
    run_tool(pool, tools, command)

    assert_done_once(pool, "law.out")
    assert (len(left), pool.jobs().keys()) == (2, left.keys())


TOIL = """
import subprocess
from toil.common import Toil
from toil.job import Job

def work():
    subprocess.run(["python", "{work}/task.py", "{work}/toil.out"], check=True)

if __name__ == "__main__":
    with Toil(Job.Runner.getDefaultArgumentParser().parse_args()) as toil:
        toil.start(Job.wrapFn(work, memory="512Mi", cores=1, disk="10Mi"))
"""


def test_toil(watched, install):
    pool, tools = watched, install("toil[htcondor]==9.6.*")
    if not has_native(pool):
        cannot("the recipe needs HTCondor 25.2.1")
    (pool.work / "flow.py").write_text(TOIL.format(work=pool.work))
    command = "python flow.py file:store --batchSystem htcondor --disableCaching --retryCount 0"

    run_tool(pool, tools, block_in("tools.md", "Toil", "sh") + command)

    assert_done_once(pool, "toil.out")
    (ad,) = wait(pool.history, "Toil to remove its job").values()
    assert (ad["RequestMemory"], ad["ExitCode"]) == (1024, 0)
    assert "1 succeeded" in prose(pool.autorelease("report"))
