#!/usr/bin/env python3
"""A job that notes the request it was started with, then uses memory: hog NOTES REQUEST MB:SECONDS...

MB counts the whole process. A negative MB is that far under the request.
"""

import sys
import time

INTERPRETER_MB = 10

if __name__ == "__main__":
    notes, request, *phases = sys.argv[1:]
    with open(notes, "a") as file:
        print(request, file=file)
    held: list[bytes] = []
    for phase in phases:
        mb, seconds = map(int, phase.split(":"))
        while len(held) + INTERPRETER_MB < (mb if mb >= 0 else int(request) + mb):
            held.append(b"x" * (1 << 20))
        time.sleep(seconds)
