"""The errors a user may see. Each message says what happened and what to do next."""

import traceback
from contextvars import ContextVar

from autorelease.units import printable

DEBUG = ContextVar("debug", default=False)  # set by --debug: every error has its traceback, and nothing is forked


class UserError(Exception):
    status = 1


class CondorError(UserError):
    """HTCondor was unreachable, refused, or did not answer in time."""


class Refused(CondorError):
    """The schedd answered, and would not make a change."""


class CannotWrite(CondorError):
    """The schedd is up, and this user cannot change the jobs that a pass is for."""


class TimedOut(CondorError):
    """Work was ended at its deadline."""


class BadInput(UserError):
    """A policy, a saved queue or an argument cannot be used."""

    status = 2


class Bug(UserError):
    """An exception that we did not expect. Its message ends with the traceback."""


def describe_bug(error: BaseException) -> str:
    lines = "".join(traceback.format_exception(error)).splitlines()
    return (
        "This is a bug in autorelease. When you report it, include the traceback below, your command, and what "
        "autorelease --version and condor_version print.\n" + "\n".join(printable(line)[:500] for line in lines)
    )


def as_user_error(error: Exception) -> UserError:
    if not isinstance(error, UserError):
        return Bug(describe_bug(error))
    return error
