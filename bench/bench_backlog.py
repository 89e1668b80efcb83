"""A backlog of 100 million messages of 16 B, under a `memory_budget` of 8 MiB.

A fresh process builds it and drains it, both in batches of 1,000, and compares every body. RSS
growth is the peak over all of that. The drain is set beside those of a backlog of 1 million, each
in a process of its own, half of them before it and half after. The store takes 11 GB of disk, and
the page cache is left as the filling leaves it.
"""

from statistics import median

from bench.children import in_fresh_process, time_a_drain
from bench.report import Line, select, with_spread
from bench.scale import MIB

SIZE = 16
MEMORY_BUDGET = 8 * MIB
MOST_GROWTH = 24 * MIB
LEAST_SHARE = 0.8


def plan(scale):
    for turn in range(2 * scale.few_rounds + 1):
        yield {"turn": turn, "deep": turn == scale.few_rounds}


def bench_backlog(benchmark, record, directory, scale, turn, deep):
    benchmark.group = "backlog"
    backlog = scale.deepest_backlog if deep else scale.backlogs[0]
    seconds, growth = benchmark.pedantic(
        in_fresh_process, (time_a_drain, directory, backlog, SIZE, MEMORY_BUDGET)
    )
    record(backlog=backlog, rate=backlog / seconds / 1000, growth=growth)


def summarise(rounds):
    shallow = select(rounds, "rate", deep=False)
    for each in (each for each in rounds if each["deep"]):
        title = f"{each['backlog']:,} of {SIZE} B"
        yield Line(
            f"{title}, RSS growth",
            f"with a budget of {MEMORY_BUDGET // MIB} MiB",
            f"{each['growth'] / MIB:.1f} MiB",
            f"≤ {MOST_GROWTH // MIB} MiB",
            each["growth"] <= MOST_GROWTH,
        )
        if shallow:
            share = each["rate"] / median(shallow)
            yield Line(
                f"{title}, drain",
                f"{each['rate']:,.0f} against {with_spread(shallow, ',.0f')}",
                f"{share:.2f}x",
                f"≥ {LEAST_SHARE}x",
                share >= LEAST_SHARE,
            )
