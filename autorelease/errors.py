"""The errors a user may see. Each message says what happened and what to do next."""

from autorelease.units import printable


class UserError(Exception):
    status = 1


class CondorError(UserError):
    """HTCondor was unreachable, refused, or did not answer in time."""


class Refused(CondorError):
    """The schedd answered, and would not make a change."""


class MayOnlyRead(CondorError):
    """The schedd answers queries, and takes no writes at all from this user."""


class TimedOut(CondorError):
    """Work was ended at its deadline."""


class BadInput(UserError):
    """A policy, a saved queue or an argument cannot be used."""

    status = 2


def as_user_error(error: Exception) -> UserError:
    """No traceback reaches a user."""
    return (
        error if isinstance(error, UserError) else UserError(f"Unexpected {printable(repr(error))}. Please report it.")
    )
