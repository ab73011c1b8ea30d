"""The errors a user may see. Each message says what happened and what to do next."""


class UserError(Exception):
    status = 1


class CondorError(UserError):
    """HTCondor was unreachable, refused, or did not answer in time."""


class Refused(CondorError):
    """The schedd answered, and would not make a change."""


class BadInput(UserError):
    """A policy, a saved queue or an argument cannot be used."""

    status = 2
