"""How far peak RSS grows while a fresh process opens a store, builds a backlog and drains it."""

from bench.children import fill_and_drain, in_fresh_process
from bench.report import Line
from bench.scale import MIB

MEMORY_BUDGET = 64 * MIB  # the default
LIMIT = MEMORY_BUDGET + 24 * MIB
TOLERANCE = 4 * MIB


def plan(scale):
    return ({"backlog": backlog} for backlog in scale.backlogs)


def bench_memory(benchmark, record, directory, backlog):
    arguments = (fill_and_drain, directory, backlog, MEMORY_BUDGET)
    record(growth=benchmark.pedantic(in_fresh_process, arguments))


def summarise(rounds):
    growths = [each["growth"] for each in rounds]
    figures = ", ".join(f"{each['growth'] / MIB:.1f} MiB at {each['backlog']:,}" for each in rounds)
    most, gap = max(growths), max(growths) - min(growths)
    yield Line(
        "RSS growth",
        figures,
        f"at most {most / MIB:.1f} MiB",
        f"≤ {LIMIT // MIB} MiB",
        most <= LIMIT,
    )
    if len(growths) > 1:
        yield Line(
            "", "", f"{gap / MIB:.1f} MiB apart", f"≤ {TOLERANCE // MIB} MiB", gap <= TOLERANCE
        )
