"""Runs the study, and puts its figures and plots into docs/study.md.

`check` measures the error of the disk model instead, for docs/lab.md. Each piece is saved under
--out as it ends, and a piece that is there already is not run again.
"""

import argparse
import itertools
import json
import math
import re
import shutil
import statistics
import subprocess
import sys
import tomllib
from pathlib import Path

from bench import pages
from spillq import lab

PAGES = ("study.md", "lab.md")
WORKLOADS = Path("examples/study")
REAL = ("v1", "lazy", "v2", "trickle")
STRATEGIES = (*REAL, "optimal")
REPEATS = 10
QUICK_SCALE = 0.02
# The workload, the disk and the budgets in MiB. The table is for the first.
PIECES = {
    "short-backlog": ("short-backlog", "nvme", [8]),
    "outage": ("outage", "nvme", [32]),
    "long-backlog": ("long-backlog", "nvme", [8, 2, 32]),
    "interleaved": ("interleaved", "nvme", [8]),
    "redelivery": ("redelivery", "nvme", [8]),
    "long-backlog-hdd": ("long-backlog", "hdd", [8]),
}
ON_NVME = [name for name, (_, disk, _) in PIECES.items() if disk == "nvme"]
PLOTS = {"stages": "outage", "memory": "long-backlog"}
# The heading, and what a figure is multiplied by.
COLUMNS = {
    "miss_ratio": ("Misses, %", 100),
    "distance_from_optimal": ("Read back above optimal, %", 100),
    "write_amplification": ("Written, %", 100),
    "enqueue_p99.9": ("Enqueue p99.9, µs", 1e6),
    "fetch_p99": ("Fetch p99, µs", 1e6),
    "fetch_p99.9": ("Fetch p99.9, µs", 1e6),
}
TAILS = ("enqueue_p99.9", "fetch_p99.9")

CHECKED = ("long-backlog", "interleaved", "redelivery")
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


def kept(arguments, name, workload, budgets, repeats, **options):
    place = arguments.out / name
    if arguments.quick:  # with two repeats of one piece, so that there are intervals
        repeats, options["scale"] = 1 + (name == "short-backlog"), QUICK_SCALE
        budgets = budgets[:1]
    if not (place / "results.json").exists():
        print(f"Running {name}.", file=sys.stderr)
        lab.compare(
            WORKLOADS / f"{workload}.toml",
            budgets=[budget << 20 for budget in sorted(budgets)],
            repeats=repeats,
            directory=arguments.dir or arguments.out,
            **options,
        ).save(place)
    results = lab.load(place / "results.json")
    if errors := [f"{run['strategy']}: {run['error']}" for run in results.runs() if run["error"]]:
        raise SystemExit(f"A run of {name} has failed, with {errors[0]}")
    return results


# ---- The study ----


def run_piece(arguments, name):
    """Its summary at the budget of its table, by strategy and figure."""
    workload, disk, budgets = PIECES[name]
    results = kept(arguments, name, workload, budgets, REPEATS, strategies=STRATEGIES, disk=disk)
    for pair in results.differences():
        is_shown = pair["budget"] == budgets[0] << 20 and pair["figure"] in COLUMNS
        if is_shown and pair["difference"] and pair["p_value"] and not pair["significant"]:
            names = f"{pair['strategy']} and {pair['other']}"
            print(f"Not significant in {name}: {pair['figure']} of {names}.")
    rows = (row for row in results.summary() if row["budget"] == budgets[0] << 20)
    return {(row["strategy"], row["figure"]): row for row in rows}


def with_margin(row, factor, digits=1):
    if row is None:
        return "-"
    mean, margin = row["mean"] * factor, ((row["high"] or row["mean"]) - row["mean"]) * factor
    digits = 0 if mean >= 100 or mean == 0 else digits
    text = f"{mean:,.{digits}f}"
    text += f" ±{margin:,.{digits}f}" if round(margin, digits) else ""
    return f"{text} †" if row["too_few_calls"] else text


def table_of(piece):
    rows = (
        [name, *(with_margin(piece.get((name, x)), factor) for x, (_, factor) in COLUMNS.items())]
        for name in STRATEGIES
    )
    return pages.table(["Strategy", *(heading for heading, _ in COLUMNS.values())], rows)


def texts_of(found, mean):
    outage, hdd = found["outage"], "long-backlog-hdd"
    above_v2 = max(mean(x, "trickle", at) - mean(x, "v2", at) for x in ON_NVME for at in TAILS)
    on_hdd = mean(hdd, "trickle", "fetch_p99.9") / mean(hdd, "v1", "fetch_p99.9")
    texts = {name: table_of(piece) for name, piece in found.items()}
    texts["above v2"] = f"{math.ceil(max(0, above_v2) * 1e6):,}"
    texts["times v1 on hdd"] = f"{on_hdd:.1f}"
    for name, digits in (("v1", 1), ("trickle", 1), ("v2", 2)):
        texts[f"worst of {name}"] = with_margin(outage[name, "enqueue_max"], 1e3, digits)
    for name in ("trickle", "v2"):
        texts[f"memory of {name}"] = f"{mean('outage', name, 'peak_memory_bytes') / 2**20:.0f}"
    return texts


def claims_of(mean):
    """What the page says in words, and whether the figures bear that out."""

    def is_least(name, figure, *pieces, among=REAL):
        """To within the rounding of a table."""
        return all(
            mean(x, name, figure) <= 1.01 * mean(x, other, figure)
            for x in pieces
            for other in among
        )

    written, backlog = (mean("outage", "v1", x) for x in ("bytes_written", "peak_backlog_bytes"))
    below_v2 = [mean(x, "trickle", at) < mean(x, "v2", at) for x in ON_NVME for at in TAILS]
    return {
        "no more I/O than v1 for a backlog that fits": all(
            is_least("trickle", f"{way}_amplification", "short-backlog")
            for way in ("read", "write")
        ),
        "none reads back less": is_least("trickle", "read_amplification", *PIECES),
        "and mostly below": 2 * sum(below_v2) > len(below_v2),
        "v1's reaches milliseconds": mean("outage", "v1", "enqueue_p99.9") > 0.001,
        "v2 reads back every body": all(mean(x, "v2", "miss_ratio") == 1 for x in PIECES),
        "needs the least memory": is_least("v2", "peak_memory_bytes", "outage", "long-backlog"),
        "writes out over half of the backlog": 2 * written > backlog,
        "On a spinning disk, to v1": is_least("v1", "fetch_p99.9", "long-backlog-hdd"),
        "At the p99 of fetches, to v1": is_least("v1", "fetch_p99", "long-backlog"),
        "In enqueue latency, to v2": is_least("v2", "enqueue_max", "outage", among=["trickle"]),
    }


def study(arguments):
    """Returns the texts for the page, and its claims that no longer hold."""
    found = {name: run_piece(arguments, name) for name in PIECES}

    def mean(piece, strategy, figure):
        return found[piece][strategy, figure]["mean"]

    saved = (json.loads((arguments.out / x / "results.json").read_bytes()) for x in PIECES)
    if len(commits := {each["provenance"]["commit"] or "unknown" for each in saved}) > 1:
        raise SystemExit(f"The pieces in {arguments.out} are of different commits.")
    for plot, piece in PLOTS.items():
        source = arguments.out / piece / f"1-{piece}-{plot}.svg"
        shutil.copy(source, arguments.docs / f"study-{plot}.svg")
    page, claims = " ".join((arguments.docs / PAGES[0]).read_text("utf-8").split()), claims_of(mean)
    if unsaid := [claim for claim in claims if claim not in page]:
        raise SystemExit(f"The page no longer says {unsaid[0]!r}.")
    texts = texts_of(found, mean) | {"commit": re.sub(r"(?<=^\w{7})\w+", "", commits.pop())}
    return texts, [claim for claim, holds in claims.items() if not holds]


# ---- The error of the model ----


def medians(arguments, kind, **how):
    """By workload, strategy and figure."""
    found = {}
    for workload in arguments.checked:
        name = f"{kind}-{workload}"
        runs = kept(arguments, name, workload, [8], CHECK_REPEATS, strategies=REAL, **how).runs()
        for strategy, figure in itertools.product(REAL, CHECKED_FIGURES):
            values = (run.get(figure) or 0 for run in runs if run["strategy"] == strategy)
            found[workload, strategy, figure] = statistics.median(values)
    return found


def measure(arguments):
    """The part of the check that needs a quiet machine."""
    if not (path := arguments.out / "disk.toml").exists():
        flags = ["--calibrate", path, "--dir", arguments.dir or arguments.out]
        subprocess.run([sys.executable, "-m", "spillq", "bench", *flags], check=True)
    return path, medians(arguments, "real", cold=True)


def compare_with_real(workloads, modelled, real, figure):
    """The ratios, and for each pair that really differs twofold whether the model agrees."""
    ratios, agreements = [], []
    for workload in workloads:
        both = [(modelled[workload, x, figure], real[workload, x, figure]) for x in REAL]
        both = [pair for pair in both if all(pair)]
        ratios += [model / truth for model, truth in both]
        agreements += [
            (first[0] - second[0]) * (first[1] - second[1]) > 0
            for first, second in itertools.combinations(both, 2)
            if abs(math.log2(first[1] / second[1])) >= 1
        ]
    return ratios or [math.nan], agreements


def share(agreements):
    return f"{sum(agreements)} of {len(agreements)}" if agreements else "-"


def span(values, digits):
    values = list(values)
    return f"{min(values):,.{digits}f} to {max(values):,.{digits}f}"


def check(arguments):
    """Sets each workload's modelled figures beside those of real runs with a cold page cache."""
    path, real = measure(arguments)
    modelled = medians(arguments, "model", disk=str(path))
    disk = tomllib.loads(path.read_text("utf-8"))
    errors = {x: compare_with_real(arguments.checked, modelled, real, x) for x in CHECKED_FIGURES}
    rows = (
        [
            f"`{figure}`",
            *(f"{pick(ratios):.2g}" for pick in (statistics.median, min, max)),
            share(x),
        ]
        for figure, (ratios, x) in errors.items()
    )
    headings = ["Figure", "Model ÷ real: median", "Lowest", "Highest", "Pairs in the real order"]
    tails = [error for figure, error in errors.items() if "p99" in figure]

    def times_v2(strategy, figures):
        return (
            real[x, strategy, at] / real[x, "v2", at] for x in arguments.checked for at in figures
        )

    return {
        "error": pages.table(headings, rows),
        "read": f"{disk['read_latency'] * 1e6:,.0f}",
        "sync": f"{disk['sync_latency'] * 1e3:.2g}",
        "usually short": span((1 / statistics.median(ratios) for ratios, _ in tails), 0),
        "most short": f"{float(f'{1 / min(min(ratios) for ratios, _ in tails):.2g}'):,.0f}",
        "least real": f"{min(value for key, value in real.items() if key[2] in TAILS) * 1e3:.2g}",
        "in order": share([each for _, agreements in tails for each in agreements]),
        "real trickle": span(times_v2("trickle", TAILS), 1),
        "real v1": span(times_v2("v1", ["fetch_p99.9"]), 0),
    }


# ---- The command ----


def try_out(arguments):
    """Figures of this scale mean nothing, so they go into copies of the pages."""
    arguments.docs, arguments.checked = arguments.out, CHECKED[:1]
    for page in PAGES:
        shutil.copy(pages.DOCS / page, arguments.docs)
    texts = study(arguments)[0] | check(arguments)
    pages.fill(arguments.docs, PAGES, texts)
    if stale := pages.places_in(arguments.docs, PAGES) - texts.keys():
        raise SystemExit(f"Nothing fills in {', '.join(sorted(stale))}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pieces", nargs="*", help=f"check, measure, or of {', '.join(PIECES)}")
    parser.add_argument("--out", type=Path, default=Path("build/study"))
    parser.add_argument("--dir", help="where the stores are made; by default in --out")
    parser.add_argument("--quick", action="store_true", help="only show that all of it works")
    arguments = parser.parse_args(namespace=argparse.Namespace(docs=pages.DOCS, checked=CHECKED))
    if unknown := set(arguments.pieces) - {*PIECES, "measure", "check"}:
        parser.error(f"there is no piece {unknown.pop()!r}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.quick:
        try_out(arguments)
        return
    for name in arguments.pieces:
        if name == "check":
            pages.fill(arguments.docs, PAGES, check(arguments))
        elif name == "measure":
            measure(arguments)
        else:
            run_piece(arguments, name)
    if not arguments.pieces:
        texts, untrue = study(arguments)
        pages.fill(arguments.docs, PAGES, texts)
        if untrue:
            raise SystemExit(f"The new figures do not bear out: {'; '.join(untrue)}.")


if __name__ == "__main__":
    main()
