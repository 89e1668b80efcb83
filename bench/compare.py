"""Compares this tree with another commit: `make bench-compare BASE=COMMIT`.

The commit is built under `build/`. Today's benchmarks of spillq alone then run against both builds,
a file at a time and in turns, so that a slow spell of the machine falls on both. Each row gives the
median of the rounds' ratios, of this tree's figure to the commit's. A file that the commit does
not have is left out, and a row that it cannot run is listed as such.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import pytest

from bench.report import in_columns, with_spread
from bench.scale import in_turns

ROOT = Path(__file__).resolve().parent.parent
TOLERANCE = 0.1
# Of the figures that the benchmarks record, these are compared.
MORE_IS_BETTER = {"rate"}
LESS_IS_BETTER = {
    *("seconds", "sweep", "drain", "p50", "p99", "p99.9", "max", "wait", "wait_with_gil"),
    *("growth", "memory", "memory_growth", "heap", "rss", "disk", "disk_growth"),
}


def output_of(*command, environment=None):
    run = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    if run.returncode != 0:
        sys.exit(f"This failed: {shlex.join(map(str, command))}")
    return run.stdout.strip()


def build(revision):
    """Returns the directory that holds the commit's package, which later runs use again."""
    commit = output_of("git", "rev-parse", "--verify", f"{revision}^{{commit}}")
    target = ROOT / "build" / f"base-{commit[:12]}-{sys.implementation.cache_tag}"
    if not target.exists():
        print(f"Building {revision} in {target}", file=sys.stderr)
        target.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            source, built = Path(scratch, "source.tar"), Path(scratch, "built")
            output_of("git", "archive", "--prefix=spillq/", "--output", source, commit)
            output_of(sys.executable, "-m", "pip", "install", "--no-deps", "-t", built, source)
            built.rename(target)
    return target


def environment_for(packages):
    environment = os.environ | {"PYTHONPATH": str(packages)}
    program = "import spillq._core; print(spillq._core.__file__)"
    core = output_of(sys.executable, "-c", program, environment=environment)
    if not Path(core).is_relative_to(packages):
        sys.exit(f"Python imports {core}, and not the build in {packages}.")
    return environment


def measure(file, environment, options, may_fail):
    """Runs one round of a file. Returns its figures by row and name."""
    with tempfile.NamedTemporaryFile("r") as lines:
        command = [sys.executable, "-m", "pytest", file, f"--for-comparison={lines.name}", *options]
        run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        allowed = {pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED}
        if run.returncode not in allowed | ({pytest.ExitCode.TESTS_FAILED} if may_fail else set()):
            sys.exit(f"{run.stdout}{run.stderr}{file.name} failed on {environment['PYTHONPATH']}.")
        values = defaultdict(list)
        for row, figures in map(json.loads, lines):
            for name in sorted(figures.keys() & (MORE_IS_BETTER | LESS_IS_BETTER)):
                values[row, name].append(figures[name])
    return {key: median(each) for key, each in values.items()}


def describe(row, figure, base, ours):
    if len(base) != len(ours):
        return row, figure, "", "", "", "the commit cannot run it"
    medians = [
        f"{median(each):,.0f}" if median(each) >= 100 else f"{median(each):.3g}"
        for each in (base, ours)
    ]
    if min(base) <= 0:
        return row, figure, *medians, "", "no ratio"
    ratios = [new / old for old, new in zip(base, ours, strict=True)]
    gain = (median(ratios) - 1) * (1 if figure in MORE_IS_BETTER else -1)
    verdict = "WORSE" if gain < -TOLERANCE else "better" if gain > TOLERANCE else ""
    return row, figure, *medians, with_spread(ratios, ".2f", "x"), verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("base", help="the commit to compare with")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="for pytest, as in -k calls")
    arguments = parser.parse_args()
    sides = {"base": environment_for(build(arguments.base)), "ours": environment_for(ROOT / "src")}
    values = defaultdict(lambda: {side: [] for side in sides})
    known = output_of("git", "ls-tree", "--name-only", f"{arguments.base}:bench").split()
    for file in sorted(path for path in ROOT.glob("bench/bench_*.py") if path.name in known):
        for turn, side in in_turns(sides, arguments.rounds):
            figures = measure(file, sides[side], arguments.options, may_fail=side == "base")
            if not figures and side == "ours":
                break
            print(f"{file.name}, round {turn + 1}, {side}", file=sys.stderr)
            for key, value in figures.items():
                values[key][side].append(value)
    if not values:
        sys.exit("No benchmark was chosen.")
    heading = ("Row", "Figure", arguments.base, "This tree", "Ratio", "")
    rows = [describe(*key, **each) for key, each in values.items()]
    print(*in_columns([heading, *rows]), sep="\n")
    print(f"\nMedians, ± half the range of the rounds. Changes of over {TOLERANCE:.0%} are marked.")


if __name__ == "__main__":
    main()
