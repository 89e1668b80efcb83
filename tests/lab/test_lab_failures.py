"""A contender that fails gets no figures, wherever and whenever it fails."""

import csv
import json
from types import SimpleNamespace

import pytest
from lab_tools import bench, job_for, results_in
from paging_tools import build_library

import spillq
from spillq.lab._errors import RunError
from spillq.lab._report import files, tables
from spillq.lab._run import child, runner, strategies

WORKLOAD = """
body = 5000
arrivals = "even"
[[phase]]
seconds = 0.1
publish = 5000
[[phase]]
seconds = 1
consume = 5000
"""
IN_PYTHON = """
import pathlib, sys
from spillq.paging import Strategy

TASK, RUNS = sys.argv[1:2], pathlib.Path(__file__).with_name("runs")
if TASK == ["run"] and not hasattr(sys, "counted"):
    sys.counted = True
    with RUNS.open("a") as file:
        file.write("x")

class Mine(Strategy):
    batch, arrived = 1, 0

    def {hook}(self, pager, *given):
        self.arrived += getattr(given[0], "arrived", 0)
        if {when}:
            {fault}
"""
IN_C = """
#include <spillq_paging.h>
static const char *prefetch(void *state, sq_pager *pager, uint64_t count) { return "no luck"; }
const sq_strategy spillq_strategy = {.version = SQ_STRATEGY_VERSION, .prefetch = prefetch};
"""


@pytest.fixture
def compare(tmp_path):
    (tmp_path / "w.toml").write_text(WORKLOAD)
    options = ("--virtual", "--budget", "1MiB", "--strategy", "lmdb", "--strategy")
    return lambda *more: bench(tmp_path, tmp_path / "w.toml", *options, *more)


@pytest.fixture
def only_mine(monkeypatch):
    monkeypatch.setattr(strategies, "choose", lambda asked, _: ({"Mine": asked[-1]}, {}))


def strategy(directory, hook="rebalance", when="True", fault="raise ValueError('no luck')"):
    (directory / "mine.py").write_text(IN_PYTHON.format(hook=hook, when=when, fault=fault))
    return f"{directory}/mine.py:Mine"


def assert_no_figures(directory, result, cause):
    assert (result.exit_code, cause in " ".join(result.stdout.split())) == (6, True), result.output
    results = results_in(directory)
    runs = [run for run in results["runs"] if run["strategy"] == "Mine"]
    assert {json.dumps([x["figures"], x["latency"], x["samples"]]) for x in runs} == {
        "[{}, {}, []]"
    }
    assert all(cause in run["error"] for run in runs)
    assert "Mine" not in [contender["strategy"] for contender in results["summary"]]
    with (directory / "out/results.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["strategy"] == "Mine"]
    assert [row.get("acked", "") for row in rows] == [""] * len(runs)
    assert "<td>Mine" not in (directory / "out/report.html").read_text("utf-8")
    assert not [line for line in result.stdout.splitlines() if line.startswith("Mine  ")]
    assert not [path for path in directory.glob("out/*.svg") if b"Mine" in path.read_bytes()]


@pytest.mark.usefixtures("only_mine")
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({}, "rebalance raised ValueError: no luck"),
        ({"hook": "prefetch"}, "prefetch raised"),
        ({"hook": "shed"}, "shed raised"),
        ({"when": "self.arrived > 100", "fault": "return 1"}, "must return None"),
        ({"when": "self.arrived > 600"}, "no luck"),
        ({"when": "TASK == ['recover'] and pager.queue == 'q0'"}, "no luck"),
        ({"when": "pager.queue == 'q'"}, "no luck"),
        ({"fault": "sys.exit(0)"}, "ended with status 0"),
    ],
    ids=["rebalance", "prefetch", "shed", "returns", "refill", "recovery", "warm-up", "exit"],
)
def test_a_hook_that_fails_leaves_no_figures(tmp_path, compare, fault, cause):
    assert_no_figures(tmp_path, compare(strategy(tmp_path, **fault)), cause)


@pytest.mark.usefixtures("only_mine")
def test_a_hook_in_c_that_fails_leaves_no_figures_and_no_older_plots(tmp_path, compare):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/1-w-cost.svg").write_text("Mine")
    (tmp_path / "mine.c").write_text(IN_C)
    library = build_library(tmp_path / "Mine.so", tmp_path / "mine.c")
    assert_no_figures(tmp_path, compare(library), "no luck")


def test_one_dismissal_withdraws_every_run_of_that_strategy_and_no_other(tmp_path, compare):
    mine = strategy(tmp_path, when="RUNS.read_text() == 'xxx' and pager.queue == 'q0'")
    result = compare(mine, "--budget", "2MiB", "--repeats", 2)
    assert_no_figures(tmp_path, result, "Dismissed on w, with seed 2: rebalance raised")
    assert (tmp_path / "runs").read_text() == "xxx"
    (baseline,) = results_in(tmp_path)["summary"]
    assert baseline["figures"]["acked"]["value"] == 500
    assert list(tmp_path.glob("out/*.svg"))


def test_the_repeats_that_survive_are_not_summed_up(tmp_path, compare, monkeypatch):
    def measure(run, _):
        if (run.strategy, run.repeat) == ("v2", 1):
            raise RunError("It died.")
        run.figures = dict.fromkeys(tables._OUTCOMES, 1)

    monkeypatch.setattr(runner, "_measure", measure)
    monkeypatch.setattr(files, "plots_of", lambda *_: [])
    assert compare("v2", "--repeats", 2).exit_code == 6
    assert [contender["strategy"] for contender in results_in(tmp_path)["summary"]] == ["lmdb"]


def test_failed_background_work_fails_the_run(tmp_path):
    probe = child._opener(job_for(tmp_path, WORKLOAD), spillq.ManualClock())()
    probe.check()
    stats = SimpleNamespace(background_error="the disk is full")
    with probe.engine.store:
        probe.engine.store = SimpleNamespace(stats=lambda: stats)
        with pytest.raises(RunError, match="the disk is full"):
            probe.check()


def test_a_failed_sync_of_the_baseline_fails_the_run(tmp_path):
    probe = child._opener(job_for(tmp_path, WORKLOAD, "lmdb"), spillq.ManualClock())()
    probe.engine.enqueue(0, memoryview(bytes(8)), None, 0)
    probe.engine.close()
    probe.engine._keep_syncing()
    with pytest.raises(RunError, match="A background sync failed"):
        probe.check()


def test_a_strategy_cannot_take_the_name_of_a_built_in_one(tmp_path):
    (tmp_path / "mine.py").write_text("from spillq.paging import Strategy as v2\n")
    mine = f"{tmp_path}/mine.py:v2"
    assert list(strategies.choose(["v1", mine], {})[0]) == ["v1", mine]
