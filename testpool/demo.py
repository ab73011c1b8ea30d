"""Real jobs ask for too little memory, are killed, and are rescued: python -m testpool.demo"""

import sys
from collections import Counter

from testpool import boot, daemons
from testpool.pool import Pool, wait

POLICY = 'min_memory = "128 MB"\nmax_memory = "512 MB"\n'
NEEDS_MB = (200, 200, 400, 900)
STATES = {1: "idle", 2: "running", 5: "held"}


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def agent(pool: Pool, *words: str) -> None:
    print(f"\n$ autorelease {' '.join(words)}")
    done = pool.autorelease(*words, "--policy", pool.home / "policy.toml")
    print(done.stdout + done.stderr, end="", flush=True)


def tool(pool: Pool, *words: str) -> None:
    print(f"\n$ {' '.join(words)}\n{pool.condor(*words).strip()}", flush=True)


def await_rest(pool: Pool) -> None:
    """Until each job is held or finished, with a line at each change."""
    last = ""

    def at_rest() -> bool:
        nonlocal last
        states = Counter(STATES.get(ad["JobStatus"], "running") for ad in pool.jobs(attributes="JobStatus").values())
        states["finished"] = len(NEEDS_MB) - states.total()
        now = ", ".join(f"{number} {state}" for state, number in sorted(states.items()) if number)
        if now != last:
            print(f"   waiting: {now}", flush=True)
        last = now
        shadows = pool.jobs("RemoteHost isnt undefined", "RemoteHost")  # a pass waits for those to exit
        return not (states["idle"] or states["running"] or shadows)

    wait(at_rest, "the jobs", every=1)


def main() -> None:
    version = daemons.versions()[0]
    say(f"Starting a throwaway pool (HTCondor: {version})")
    with boot.start(version) as pool:
        (pool.home / "policy.toml").write_text(POLICY)
        print("   Memory is limited by", "the kernel." if pool.kernel_kills else "HOLD_IF_MEMORY_EXCEEDED.")
        say(f"Submitting jobs that ask for 128 MB and need {', '.join(map(str, NEEDS_MB))} MB. The cap is 512 MB")
        pool.submit(pool.hog("$(mb):11") + f"request_memory = 128\nqueue mb in {NEEDS_MB}")
        await_rest(pool)
        tool(pool, "condor_q", "-allusers", "-af:jh", "RequestMemory", "HoldReason")
        agent(pool, "dry-run")
        while (
            '"action": "raise"' in pool.autorelease("dry-run", "--json", "--policy", pool.home / "policy.toml").stdout
        ):
            agent(pool, "run")
            await_rest(pool)
        say("Three jobs have finished. The last needs more than the cap, so it stays held")
        tool(pool, "condor_history", "-af:jh", "RequestMemory", "ExitCode")
        agent(pool, "explain", "1.3")
        agent(pool, "report")


if __name__ == "__main__":
    try:
        main()
    except (daemons.NoPool, TimeoutError, RuntimeError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
