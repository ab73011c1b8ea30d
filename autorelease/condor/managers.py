"""Whoever else deals with a held job, so that a release of ours would run it twice or get it removed."""

from typing import NamedTuple

# Unquoted, `no` is the name of an attribute and so undefined. Whatever is not plainly a yes opts out:
# without the words for yes, nothing may be left but quotes and spaces.
# The site snippets have this same text, so it has nothing that a configuration file would expand or unescape.
WANTED = (
    '(unparse(WantAutorelease) == "" || (WantAutorelease || false) =?= true'
    ' || !regexp("[!%-~]", replace("undefined|true|yes|on", unparse(WantAutorelease), "", "if")))'
)
NOT_ASKED_FOR = '(unparse(WantAutorelease) == "" || unparse(WantAutorelease) == "undefined")'
BEHIND_A_CE = f"RoutedFromJobId isnt undefined && CondorCE =?= 1 && {NOT_ASKED_FOR}"


class Manager(NamedTuple):
    name: str
    test: str  # an expression over the job
    instead: str  # what works for such a job


MANAGERS = (
    Manager("a job router", 'Managed =?= "External"', "It is the routed copy that runs, so explain that one."),
    Manager("FERMIHTC_AutoRelease", "(FERMIHTC_AutoRelease || false) =?= true", "That service will raise it."),
    Manager(
        "an HTCondor-CE",
        BEHIND_A_CE,
        "By default a CE removes a job that is idle again after a start. Send it to the CE again with a larger "
        "+maxMemory. With ENABLE_JOB_RETRIES = True on the CE, its route can set WantAutorelease = true.",
    ),
    Manager(
        "law",
        f'isString(Environment) && regexp("LAW_HTCONDOR_JOB_CLUSTER=", Environment) && {NOT_ASKED_FOR}',
        "law submits a held job again and leaves this one, so a release would run the task twice. Remove it, and have "
        "HTCondor retry with no hold: autorelease snippet --form native, in htcondor_job_config.",
    ),
)
MANAGER = " ".join(f'({manager.test}) =?= true ? "{manager.name}" :' for manager in MANAGERS) + ' ""'
