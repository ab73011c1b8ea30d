"""Every list of job attributes that is fetched. A query brings only these, and any other reads as undefined.

So when code reads a new attribute, add it here. tests/offline/test_attributes.py fails until that is done.
"""

from autorelease.core.resource import RESOURCES, Resource

IDENTITY = ["ClusterId", "ProcId", "Owner", "User", "JobStatus"]
HOLD = ["HoldReason", "HoldReasonCode", "HoldReasonSubCode"]
USUAL = """
    ClusterId ProcId Owner JobStatus JobUniverse EnteredCurrentStatus Cmd DAGManJobId ImageSize_RAW LastRemoteHost
    NumHolds HoldReasonCode HoldReasonSubCode HoldReason LastHoldReasonCode LastHoldReasonSubCode LastHoldReason
    RequestCpus Environment RoutedFromJobId CondorCE
""".split()
# Most jobs have none of these, and are read more quickly for it.
RARE = """
    DAGNodeName LastRemotePool RemoteHost WantAutorelease Managed FERMIHTC_AutoRelease TransformOnEvict
    AutoreleaseRetries AutoreleaseFirst MemLadder MachineAttrGLIDEIN_Site0 MATCH_GLIDEIN_Site
""".split()
PLANNING = """
    PeriodicRelease PeriodicHold PeriodicRemove NotifyUser LastRemoteWallClockTime RemoteUserCpu RemoteSysCpu
    SuccessCheckpointExitCode
""".split()
AT_THE_HOLD = ["LastJobStatus", "JobCurrentStartDate"]  # to evaluate a site's hold expression as it was then
RUNS = """
    ExitCode ExitBySignal ExitSignal LastJobStatus NumJobStarts LastRemoteWallClockTime RemoteWallClockTime
    NumHoldsByReason NumVacatesByReason AutoreleaseDisk AutoreleaseLog CommittedTime LastVacateTime
""".split()
PROGRAM = ["Arguments", "Args", "JobBatchName", "ToilJobName"]  # to tell which jobs are alike
CLUSTER = (
    "ClusterId JobsIdle JobsRunning JobsHeld JobMaterializeNextProcId TotalSubmitProcs JobMaterializePaused".split()
)
DAGMAN = "DAG_AdUpdateTime DAG_NodesPrerun DAG_NodesPostrun DAG_NodesQueued DAG_InRecovery".split()
EXPLAINING = """
    RemoveReason VacateReasonCode VacateReasonSubCode QDate RoutedBy RoutedJob RoutedToJobId maxMemory
    Requirements AutoreleaseForm DAG_NodesTotal
""".split()


def of_a_job(*resources: Resource) -> list[str]:
    """What jobs.read_job reads."""
    names = [*USUAL, *RARE]
    for one in resources:
        names += [one.request, one.provisioned, one.usage, one.usage_kb, one.record, one.owner_cap]
        names += [f"{prefix}{one.request}" for prefix in ("Retry", "Max", "TransformBody_")]
    return names


OF_RUNS = [*of_a_job(*RESOURCES), *RUNS, *PROGRAM]  # what job_runs.read_runs reads
REPORTING = [*OF_RUNS, *PLANNING, *AT_THE_HOLD, "GlobalJobId", "RoutedToJobId"]
EVERYTHING = [*IDENTITY, *REPORTING, *CLUSTER, *EXPLAINING]  # what is kept of a saved ad
