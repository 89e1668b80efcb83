"""How far peak RSS grows while a fresh process opens a store, builds a backlog and drains it."""

from bench.children import fill_and_drain, in_fresh_process
from bench.report import Line
from bench.scale import MIB

MEMORY_BUDGET = 64 * MIB  # the default
LIMIT = MEMORY_BUDGET + 24 * MIB
TOLERANCE = 4 * MIB


OTHERS = {
    "v1": ("v1", {}),
    "v1, transient": ("v1", {"persistent": False}),
    "lazy": ("lazy", {}),
    "delayed": ("v2", {"delay": 60}),
}


def plan(scale):
    for backlog in scale.backlogs:
        yield {"backlog": backlog, "kind": "v2"}
    for kind in OTHERS:
        yield {"backlog": scale.backlogs[-1], "kind": kind}


def bench_memory(benchmark, record, directory, backlog, kind):
    arguments = (fill_and_drain, directory, backlog, MEMORY_BUDGET, *OTHERS.get(kind, ("v2", {})))
    record(growth=benchmark.pedantic(in_fresh_process, arguments))


def summarise(rounds):
    yield from summarise_v2([each for each in rounds if each["kind"] == "v2"])
    for each in rounds:
        if each["kind"] != "v2":
            yield Line(
                f"RSS growth, {each['kind']}",
                f"at {each['backlog']:,}",
                f"{each['growth'] / MIB:.1f} MiB",
                f"≤ {LIMIT // MIB} MiB",
                each["growth"] <= LIMIT,
            )


def summarise_v2(rounds):
    if not rounds:
        return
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
