"""Runs seed after seed on the simulated disk: PYTHONPATH=tests python -m crash.soak --seconds 60"""

import argparse
import math
import random
import sys
import time
from collections import Counter

from crash.checker import ViolationError, crash_points
from crash.workload import run_seed

PROGRESS_EVERY = 10  # seconds


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m crash.soak", description=__doc__)
    parser.add_argument("--seed", type=int, help="the first seed (default: a random one)")
    parser.add_argument("--points", type=int, help="stop after this many crash points")
    parser.add_argument("--seconds", type=float, help="stop after this long")
    parser.add_argument("--seeds", type=int, help="stop after this many seeds")
    options = parser.parse_args(arguments)
    if options.seed is None:
        options.seed = random.randrange(1 << 40)
    return options


def main(arguments=None):
    """Stops at the first limit that is reached, at Ctrl-C, or at the first failure."""
    options = parse(arguments)
    limits = [
        math.inf if limit is None else limit
        for limit in (options.points, options.seconds, options.seeds)
    ]
    tally, seed, failure = Counter(), options.seed, None
    started = reported = time.monotonic()

    def progress():
        return crash_points(tally), time.monotonic() - started, seed - options.seed

    def summary():
        points, seconds, seeds = progress()
        return (
            f"{points} crash points from {seeds} seeds in {seconds:.1f} s "
            f"({time.process_time():.1f} s of CPU); resume with --seed {seed}"
        )

    try:
        while all(done < limit for done, limit in zip(progress(), limits, strict=True)):
            tally += run_seed(seed)
            seed += 1
            if time.monotonic() - reported > PROGRESS_EVERY:
                reported = time.monotonic()
                print(summary(), flush=True)
    except ViolationError as error:
        failure = error
    except KeyboardInterrupt:
        pass
    for name, count in sorted(tally.items()):
        print(f"{count:>12}  {name}")
    print(summary(), flush=True)
    if failure:
        print(failure, file=sys.stderr)
    return 1 if failure else 0


if __name__ == "__main__":
    sys.exit(main())
