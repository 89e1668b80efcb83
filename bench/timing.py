"""Times a step that is repeated for a while."""

import math
import time


def time_steps(benchmark, step, seconds):
    """Warms up for half of `seconds`, then times about `seconds`. Returns all the steps taken."""
    warm_steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds / 2:
        step()
        warm_steps += 1
    steps = math.ceil(warm_steps * seconds / elapsed)
    # Rounds rather than iterations, after which pedantic() would take one more step, untimed.
    benchmark.pedantic(step, rounds=steps)
    return warm_steps + steps
