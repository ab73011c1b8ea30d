"""Which jobs are alike, for the learner and the report: one owner's, of one program, that first asked for a like size.

A workflow tool's executable is an interpreter or a temporary wrapper, so it says little. The program is what its owner
would name.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from autorelease.units import STEP_MB

INTERPRETER = re.compile(r"(python|pypy|perl|ruby|julia|node)[\d.]*|(ba|da|z|c|tc)?sh|env|java|Rscript|R|root|cmsRun")
# A name that is new each time: a run of eight or more hex digits, or what Python's tempfile makes.
MADE_UP = re.compile(r"(?<![0-9a-zA-Z])(?=[a-f]*\d)[0-9a-f]{8,}(?![0-9a-zA-Z])|(?<=/tmp)\w{8}\b")
TASK_NUMBER = re.compile(r"[-_+ ]\d+$")


class Kind(NamedTuple):
    owner: str
    program: str
    size_class_mb: int


def size_class(mb: int) -> int:
    """The power of two at or above a size, so that 1500 MB and 2048 MB are alike, and 2049 MB is not."""
    return max(STEP_MB, 1 << (max(mb, 1) - 1).bit_length())


def is_an_interpreter(executable: str) -> bool:
    return INTERPRETER.fullmatch(executable.rpartition("/")[2]) is not None


@lru_cache(maxsize=4096)
def program_of(executable: str, arguments: str = "", task: str = "") -> str:
    """Such as "/usr/bin/python3 fit.py". `task` is a tool's name for the job, such as Snakemake's "align-17"."""
    if not is_an_interpreter(executable):
        return MADE_UP.sub("*", executable)
    words = re.sub("['\"]", " ", arguments).split()
    names = [word for word in words if not word.startswith("-") and "=" not in word and not is_an_interpreter(word)]
    runs_a_tool = not names or bool({"-m", "-c"} & set(words[: words.index(names[0])]))
    label = [*names[:1], TASK_NUMBER.sub("", task) if runs_a_tool else ""]
    return MADE_UP.sub("*", " ".join(filter(None, [executable, *label])))
