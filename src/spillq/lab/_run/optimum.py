"""The fewest bytes that any strategy could have read back, had it known the future.

Between one time that a body is in hand and its next delivery, each of its bytes either stays in RAM
or is read back. Let every byte be a page of its own. Belady's rule, which gives up the page that is
needed furthest ahead, then reads back the fewest, and no reading ahead does better. A real strategy
must keep or give up whole bodies, and spends some of its budget on other things, so it is one of
the policies that this rule is at least as good as.
"""

import heapq

import numpy as np
from numpy.typing import NDArray

from spillq.lab._run import journal
from spillq.lab._run.model import Figures

Integers = NDArray[np.int64]


def bound(rows: Integers, budget: int) -> Figures:
    kind, stamp, _, _, size = rows.reshape(-1, journal.WIDTH).T
    history = kind >= journal.SENT
    kind, stamp, size = kind[history], stamp[history], size[history]
    least = least_bytes_read(_next_needs(kind, stamp).tolist(), size.tolist(), budget)
    return {"least_page_in_bytes": least, "least_misses": -(-least // int(size.max(initial=1)))}


def _next_needs(kind: Integers, stamp: Integers) -> Integers:
    """For each event, the delivery for which its body must be kept from there on, or else 0.

    While a consumer holds a body, the store may share that copy at no cost to its budget.
    """
    order = np.argsort(stamp, kind="stable")
    kind, same = kind[order], stamp[order][1:] == stamp[order][:-1]
    holds = np.cumsum((kind == journal.TAKEN).astype(np.int64) - (kind == journal.LET_GO))
    firsts = np.maximum.accumulate(np.where(kind == journal.SENT, np.arange(len(kind)), 0))
    needed = same & (holds == holds[firsts])[:-1]
    needs = np.zeros(len(order), np.int64)
    needs[order[:-1][needed]] = order[1:][needed]
    return needs


def least_bytes_read(next_needs: list[int], sizes: list[int], room: int) -> int:
    kept: dict[int, int] = {}  # Bytes, by the event that needs them.
    furthest: list[int] = []  # Those events, negated. Past ones sink, and are never reached.
    total = 0
    for event, (need, size) in enumerate(zip(next_needs, sizes, strict=True)):
        room += kept.pop(event, 0)
        if need:
            kept[need] = size
            heapq.heappush(furthest, -need)
            room -= size
        while room < 0:
            victim = -furthest[0]
            given_up = min(kept[victim], -room)
            room += given_up
            total += given_up
            kept[victim] -= given_up
            if not kept[victim]:
                heapq.heappop(furthest)
    return total
