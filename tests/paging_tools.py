"""Tools for tests of paging."""

import contextlib
import dataclasses
import os
import random
import shlex
import subprocess

import spillq
from spillq.paging import Stage, Strategy


def stages(queue):
    """From head to tail: q4, q3, delta, q2, q1."""
    stats = queue.stats()
    assert stats.paging_error is None
    return tuple(getattr(stats.stages, name) for name in ("q4", "q3", "delta", "q2", "q1"))


def check_stages(queue):
    stats, paging = queue.stats(), queue.options.paging
    assert stats.paging_error is None
    assert (stats.stages is None) == (paging == "v2")
    if stats.stages is None:
        return
    assert sum(dataclasses.astuple(stats.stages)) == stats.ready
    if isinstance(paging, Strategy) or paging == "trickle":
        return
    q4, q3, delta, q2, q1 = stages(queue)
    if paging == "lazy" or (paging != "v1" and paging.lazy):
        assert q1 == q2 == q4 == 0
    else:
        assert q3 > 0 or delta == q2 == q1 == 0
        assert delta > 0 or q2 == 0


def build_library(output, *sources_and_flags):
    """As a user would: against the installed header, and linked with nothing."""
    compiler = shlex.split(os.environ.get("CC", "cc"))
    flags = ["-shared", "-fPIC", "-O1", f"-I{spillq.get_include()}"]
    subprocess.run([*compiler, *flags, *sources_and_flags, "-o", output], check=True)
    return output


class Erratic(Strategy):
    """Makes moves at random, whether or not there are such moves."""

    batch = 3
    embed_below = 20

    def __init__(self):
        self.chance = random.Random(0)

    def rebalance(self, pager, _=None):
        pick = self.chance.choice
        for _ in range(6):
            first = pick([m.id for m in pager.list(pick(list(Stage)), 50)] or [0])
            with contextlib.suppress(ValueError):
                pager.move(
                    pick(list(Stage)),
                    pick([Stage.DISK, *Stage]),
                    pick([None, 0, 1, 30]),
                    newest_first=pick([False, False, True]),
                    ids=pick([None, None, range(first, first + 20)]),
                    min_size=pick([0, 0, 0, 25]),
                    bodies=pick(["all", "embedded", "none"]),
                )

    prefetch = shed = settle = rebalance
