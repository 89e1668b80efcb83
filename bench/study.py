"""The study in docs/study.md, and the check of the disk model in docs/lab.md.

Each piece is saved under --out as it ends, and a piece that is there already is not run again.
"""

import argparse
import functools
import itertools
import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from spillq import lab

WORKLOADS = Path("examples/study")
STRATEGIES = ("v1", "lazy", "v2", "trickle", "optimal")
REPEATS = 10
# The workload, the disk and the budgets.
PIECES = {
    "short-backlog": ("short-backlog", "nvme", ["8MiB"]),
    "outage": ("outage", "nvme", ["32MiB"]),
    "long-backlog": ("long-backlog", "nvme", ["2MiB", "8MiB", "32MiB"]),
    "interleaved": ("interleaved", "nvme", ["8MiB"]),
    "redelivery": ("redelivery", "nvme", ["8MiB"]),
    "long-backlog-hdd": ("long-backlog", "hdd", ["8MiB"]),
}
# The heading, and what a figure is multiplied by.
COLUMNS = {
    "miss_ratio": ("Misses, %", 100),
    "distance_from_optimal": ("Read back above optimal, %", 100),
    "write_amplification": ("Written, %", 100),
    "enqueue_p99.9": ("Enqueue p99.9, µs", 1e6),
    "fetch_p99": ("Fetch p99, µs", 1e6),
    "fetch_p99.9": ("Fetch p99.9, µs", 1e6),
}

CHECKED = {"long-backlog": "8MiB", "interleaved": "8MiB", "redelivery": "8MiB"}
CHECK_REPEATS = 3
CHECKED_FIGURES = (
    "page_ins",
    "bytes_read",
    "bytes_written",
    "fsyncs",
    "busy_per_message",
    "confirm_p50",
    *(f"{call}_{at}" for call in ("enqueue", "fetch") for at in ("p50", "p99", "p99.9")),
)


def kept(place, *workloads, **options):
    if not (place / "results.json").exists():
        lab.compare(*workloads, **options).save(place)
    return lab.load(place / "results.json")


def with_margin(row, factor):
    if row is None:
        return "-"
    mean, margin = row["mean"] * factor, (row["high"] - row["mean"]) * factor
    digits = 0 if mean >= 100 or mean == 0 else 1
    text = f"{mean:,.{digits}f}"
    return f"{text} ±{margin:,.{digits}f}" if round(margin, digits) else text


def study(name, out, stores):
    workload, disk, budgets = PIECES[name]
    results = kept(
        out / name,
        WORKLOADS / f"{workload}.toml",
        strategies=STRATEGIES,
        budgets=budgets,
        disk=disk,
        repeats=REPEATS,
        directory=stores,
    )
    rows = {(row["budget"], row["strategy"], row["figure"]): row for row in results.summary()}
    for budget in sorted({budget for budget, _, _ in rows}):
        print(f"\n{workload}, {budget >> 20} MiB, {disk}\n")
        print("| Strategy |", " | ".join(heading for heading, _ in COLUMNS.values()), "|")
        print("|---|" + "--:|" * len(COLUMNS))
        for strategy in STRATEGIES:
            cells = (
                with_margin(rows.get((budget, strategy, figure)), factor)
                for figure, (_, factor) in COLUMNS.items()
            )
            print(f"| {strategy} |", " | ".join(cells), "|")
        print()
        for pair in results.differences():
            is_shown = pair["budget"] == budget and pair["figure"] in COLUMNS
            if is_shown and pair["difference"] and not pair["significant"]:
                print(
                    f"Not significant: {pair['figure']} of {pair['strategy']} and {pair['other']}."
                )


def medians(out, kind, stores, **how):
    found = {}
    for workload, budget in CHECKED.items():
        results = kept(
            out / f"{kind}-{workload}",
            WORKLOADS / f"{workload}.toml",
            strategies=STRATEGIES[:-1],
            budgets=[budget],
            repeats=CHECK_REPEATS,
            directory=stores,
            **how,
        )
        runs = results.runs()
        found[workload] = {
            (name, figure): statistics.median(r[figure] for r in runs if r["strategy"] == name)
            for name, figure in itertools.product(STRATEGIES[:-1], CHECKED_FIGURES)
            if figure in runs[0]
        }
    return found


def measure(out, stores):
    """The part of the check that needs a quiet machine."""
    if not (path := out / "disk.toml").exists():
        out.mkdir(parents=True, exist_ok=True)
        command = ["-m", "spillq", "bench", "--calibrate", path, "--dir", stores]
        subprocess.run([sys.executable, *command], check=True)
    return str(path), medians(out, "real", stores, cold=True)


def check(out, stores):
    """Sets each workload's modelled figures beside those of real runs with a cold page cache."""
    disk, real = measure(out, stores)
    modelled = medians(out, "model", stores, disk=disk)
    print("| Figure | Model ÷ real: median | Lowest | Highest | Pairs in the real order |")
    print("|---|--:|--:|--:|--:|")
    for figure in CHECKED_FIGURES:
        ratios, agreements = [], []
        for workload in (each for each in CHECKED if ("v1", figure) in real[each]):
            both = [
                (modelled[workload][name, figure], real[workload][name, figure])
                for name in STRATEGIES[:-1]
            ]
            both = [pair for pair in both if all(pair)]
            ratios += [model / truth for model, truth in both]
            agreements += [
                (first[0] - second[0]) * (first[1] - second[1]) > 0
                for first, second in itertools.combinations(both, 2)
                if abs(math.log2(first[1] / second[1])) >= 1
            ]
        spread = (statistics.median(ratios), min(ratios), max(ratios))
        order = f"{sum(agreements)} of {len(agreements)}" if agreements else "-"
        print(f"| `{figure}` |", " | ".join(f"{ratio:.2g}" for ratio in spread), f"| {order} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pieces", nargs="*", help=f"{', '.join(PIECES)}, measure or check")
    parser.add_argument("--out", type=Path, default=Path("build/study"))
    parser.add_argument("--dir", default=tempfile.gettempdir(), help="where the stores are made")
    arguments = parser.parse_args()
    if unknown := set(arguments.pieces) - {*PIECES, "measure", "check"}:
        parser.error(f"there is no piece {unknown.pop()!r}")
    for name in arguments.pieces or PIECES:
        others = {"measure": measure, "check": check}
        others.get(name, functools.partial(study, name))(arguments.out, arguments.dir)


if __name__ == "__main__":
    main()
