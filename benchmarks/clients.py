"""The schedd's other clients in the speed benchmark, each a whole process: clients.py submit|floor|loop|bystander"""

import json
import select
import sys
import time

import htcondor2

HELD = "JobStatus == 5 && HoldReasonCode == 34"
FRESH = f"{HELD} && EnteredCurrentStatus > {int(time.time()) - 7 * 86400}"
SAMPLE = 200
NAMES = """
    ClusterId ProcId Owner JobStatus JobUniverse EnteredCurrentStatus Cmd RequestMemory RequestCpus RequestDisk
    MemoryProvisioned MemoryUsage ResidentSetSize_RAW NumHolds NumJobStarts HoldReason HoldReasonCode HoldReasonSubCode
    LastRemoteHost Requirements PeriodicRelease PeriodicHold PeriodicRemove AcctGroup DAGManJobId
""".split()


def main(role: str) -> None:
    schedd = htcondor2.Schedd()
    if role == "submit":
        for lines, jobs in json.load(sys.stdin):
            schedd.submit(htcondor2.Submit(lines), count=jobs)
    elif role == "floor":
        if schedd.query(FRESH, NAMES):
            schedd.edit(FRESH, "RequestMemory", "4096")
            schedd.act(htcondor2.JobAction.Release, FRESH)
    elif role == "loop":  # prints the seconds for each job
        ads = schedd.query(HELD, NAMES, limit=SAMPLE)
        began = time.monotonic()
        for ad in ads:
            job = [f"{ad['ClusterId']}.{ad['ProcId']}"]
            schedd.edit(job, "RequestMemory", str(2 * ad["RequestMemory"]))
            schedd.act(htcondor2.JobAction.Release, job)
        print((time.monotonic() - began) / len(ads))
    else:  # asks small questions until stdin closes, then prints its longest wait
        longest = 0.0
        while not select.select([sys.stdin], [], [], 0.05)[0]:
            began = time.monotonic()
            schedd.query("true", ["ProcId"], limit=1)
            longest = max(longest, time.monotonic() - began)
        print(longest)


if __name__ == "__main__":
    main(sys.argv[1])
