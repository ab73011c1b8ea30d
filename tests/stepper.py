"""The real agent, which stops before one of its writes until it is told to go on: stepper.py STEP ARGUMENT...

Steps count from 0: the record, the request, the release, and so on for each batch.
"""

import itertools
import os
import sys

from autorelease.cli.main import main
from autorelease.condor.live import writes

stop_at, steps, keyboard = int(sys.argv.pop(1)), itertools.count(), os.dup(0)


def pausing(write):
    def paused_write(*arguments):
        if next(steps) == stop_at:
            print("paused", file=sys.stderr, flush=True)
            os.read(keyboard, 1)
        return write(*arguments)

    return paused_write


writes.edit, writes.release = pausing(writes.edit), pausing(writes.release)
main()
