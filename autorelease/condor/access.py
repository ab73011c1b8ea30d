"""Who the schedd takes us for, whose jobs that lets us change, and what stands in the way. Nothing here is guessed."""

from typing import NamedTuple


class Access(NamedTuple):
    user: str | None = None  # such as "alice@example.org"; None if the schedd would not say
    is_superuser: bool = False
    obstacle: str = ""  # why no pass can do its work as this user, and the cure

    @property
    def limited_to(self) -> str | None:
        """The one user whose jobs these rights cover. None for a superuser, and where it is not known."""
        return None if self.is_superuser else self.user


class Superusers(NamedTuple):
    inherent: frozenset[str] = frozenset({"root", "condor"})  # owners who are superusers in any domain
    listed: tuple[str, ...] = ()  # QUEUE_SUPER_USERS, with its groups spelt out
    domain: str = ""  # of the listed names that have none

    def lists(self, user: str) -> bool:
        owner, _, domain = user.rpartition("@")
        return user in self.listed or (owner in self.listed and domain.lower() == self.domain.lower())


def owner_of(user: str) -> str:
    """HTCondor splits at the last @, since a Unix name may have one: ann@ad.example.org@example.org."""
    return user.rpartition("@")[0] or user


def may_only_read(schedd: str, user: str) -> str:
    return (
        f"The schedd {schedd} answers queries but refused to let {user} write. If you use a token, it is limited to "
        "READ: get one that has WRITE too. Otherwise, have the admin check ALLOW_WRITE and DENY_WRITE."
    )


def has_no_record(schedd: str, user: str) -> str:
    return (
        f"{user} is in QUEUE_SUPER_USERS, but has never submitted a job to {schedd}, which therefore has no record "
        f"of that user and refuses every edit. Submit any one job as that user, or on HTCondor 25 have an admin run "
        f"condor_qusers -add {user}"
    )


def has_another_domain(schedd: str, user: str, namesake: str) -> str:
    return (
        f"The schedd {schedd} takes you for {user}, who has no jobs. To it, {namesake} is another user, whose rights "
        f"you do not have. Use a token for {namesake}, or log in as that user on the access point."
    )
