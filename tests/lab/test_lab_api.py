"""The lab as a library: rankings, sweeps, other engines, and repeating a result."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lab_tools import bench
from store_tools import KIB, MIB

from spillq import lab
from spillq.lab import _bench
from spillq.lab._report import curves, files, inference, summary, tables
from spillq.lab._run import strategies, sweeps
from spillq.lab._run.model import Run
from spillq.lab._workload import definition

EXAMPLES = Path(__file__).parents[2] / "examples"
WORKLOAD = """
body = 2000
priority = [0, 1]
[[phase]]
seconds = 0.1
publish = 4000
[[phase]]
seconds = 1
consume = 4000
"""
MINE = """
from spillq.paging import Stage, Strategy

class EvictsTheNext(Strategy):
    def prefetch(self, pager, count): self.rebalance(pager)
    batch = 1
    def rebalance(self, pager, activity=None):
        pager.move(Stage.ARRIVED, Stage.DISK)
        pager.move(Stage.DISK, Stage.Q4, 1)
        pager.move(Stage.Q4, Stage.DISK, 1)

class Keeps(Strategy):
    batch = 1
    def __init__(self, most=0, loud=False): self.most = most
    def rebalance(self, pager, activity):
        excess = pager.size(Stage.ARRIVED).messages - self.most
        pager.move(Stage.ARRIVED, Stage.DISK, max(0, excess), newest_first=True)
"""


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("w.toml").write_text(WORKLOAD)
    Path("mine.py").write_text(MINE)


def test_a_strategy_that_evicts_the_next_message_comes_last_though_the_ring_serves_it():
    named = ["mine.py:EvictsTheNext", "v1", "v2", "trickle", "optimal"]
    results = lab.compare("w.toml", strategies=named, budgets=["64MiB"], virtual=True)
    runs = {run["strategy"]: run for run in results.runs()}
    assert len({tuple(run) for run in runs.values()}) == 1
    worst = runs["EvictsTheNext"]
    assert worst["miss_ratio"] == runs["v2"]["miss_ratio"] == 1
    assert worst["read_amplification"] > max(2, worst["file_read_amplification"])
    assert worst["distance_from_optimal"] == worst["read_amplification"]
    assert runs["v2"]["page_outs"] == runs["v2"]["published"]
    assert [runs[name]["misses"] for name in ("v1", "trickle", "optimal")] == [0, 0, 0]
    for figure in ("read_amplification", "enqueue_p99", "fetch_p99"):
        last = [x for x in results.differences() if x["figure"] == figure][-1]
        assert (last["other"], last["difference"] > 0) == ("EvictsTheNext", True)
    assert not [x for x in results.differences() if x["figure"].endswith("p99.9")]
    assert worst["enqueue_calls"] == worst["published"]
    flagged = {x["figure"] for x in results.summary() if x["too_few_calls"]}
    assert flagged == {"enqueue_p99.9", "fetch_p99.9"}
    assert sum("p99.9 is not ranked" in x["note"] for x in results.notes()) == 2


def test_a_body_that_has_got_no_further_than_the_ring_counts_as_written():
    Path("w.toml").write_text(f"persistent = false\n{WORKLOAD}")
    (run,) = lab.compare("w.toml", strategies=["v2"], budgets=[MIB], scale=0.02, disk="none").runs()
    assert run["write_amplification"] > 1 == run["read_amplification"]


def test_a_sweep_is_run_plotted_and_repeated_from_its_results(tmp_path):
    named = ["v2", "mine.py:Keeps:loud=true"]
    options = {"strategies": named, "budgets": [4 * MIB], "disk": "hdd"}
    results = lab.compare("w.toml", sweep={"most": [50, 100]}, **options)
    hits = {run["sweep_most"]: run["delivered"] - run["misses"] for run in results.runs()}
    assert hits == {None: 0, 50: 100, 100: 200}  # of each priority
    results.save("first")
    assert b"Keeps:loud=true at 4 MiB" in Path("first/1-w-sweep-most.svg").read_bytes()
    assert lab.load("first/results.json").samples() == results.samples()
    saved = json.loads(Path("first/results.json").read_text())
    digest = saved["provenance"]["strategies"]["Keeps:loud=true,most=50"]
    assert digest == hashlib.sha256(MINE.encode()).hexdigest()

    Path("w.toml").unlink()
    saved["settings"]["strategies"].pop("Keeps:loud=true,most=100")
    Path("same.json").write_text(json.dumps(saved))
    for run in saved["runs"]:
        run["figures"]["misses"] += run["strategy"] == "v2"
    Path("other.json").write_text(json.dumps(saved))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "plots_of", lambda *_: [])
        result = bench(tmp_path, "--reproduce", "other.json")
    assert (result.exit_code, "came out differently: misses.\n" in result.stderr) == (1, True)
    again = _bench.read_results(Path("out/results.json"))
    assert _bench.what_differs(_bench.read_results(Path("same.json")), again) == []

    Path("mine.py").write_text("open('ran', 'w')")
    with pytest.raises(ValueError, match=r"'mine\.py' has changed"):
        lab.reproduce("first/results.json")
    assert not Path("ran").exists()


def test_another_engine_takes_part_through_the_interface():
    shutil.copy(EXAMPLES / "sqlite_contender.py", "engine.py")
    options = {"strategies": ["engine.py:Sqlite:page_size=8KiB", "lmdb"], "budgets": [MIB]}
    runs = lab.compare("w.toml", disk="none", scale=0.25, **options).runs()
    assert [(run["error"], run["budget"]) for run in runs] == [(None, None)] * 2
    assert len({(run["acked"], run["recovered"], run["end_to_end_p50"]) for run in runs}) == 1
    with pytest.raises(ValueError, match="has no times to live"):
        lab.compare("mixed-ttl", **options)


def test_an_engine_that_keeps_only_a_part_of_each_body_fails():
    source = (EXAMPLES / "sqlite_contender.py").read_text()
    Path("engine.py").write_text(source.replace("priority, body))", "priority, body[:1000]))"))
    Path("w.toml").write_text(f'arrivals = "even"\n{WORKLOAD}')
    options = {"strategies": ["engine.py:Sqlite", "lmdb"], "budgets": [MIB], "disk": "none"}
    errors = {x["strategy"]: x["error"] for x in lab.compare("w.toml", load=0.1, **options).runs()}
    assert errors["lmdb"] is None
    assert "came back 40,000 bytes shorter" in errors["Sqlite"]


def test_pandas_gives_the_arguments_and_takes_the_tables():
    results = lab.compare(
        "w.toml",
        strategies=pd.Series(["v2", "optimal"]),
        budgets=2 ** np.arange(20, 21),
        seed=np.int64(7),
        scale=np.float64(0.1),
        virtual=True,
    )
    runs = pd.DataFrame(results.runs()).set_index(["budget", "seed", "strategy"])
    assert runs.loc[(MIB, 7), "miss_ratio"].to_dict() == {"v2": 1, "optimal": 0}
    means = pd.DataFrame(results.summary()).pivot(index="strategy", columns="figure", values="mean")
    assert means["enqueue_p99"].isna().to_dict() == {"v2": False, "optimal": True}
    assert pd.DataFrame(results.samples())["ready"].max() > 0

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "plots_of", lambda *_: [])
        results.save("out")
    counts = ("published", "misses", "page_in_bytes", "least_misses", "peak_ready", "acked")
    for table in (results.runs(), lab.load("out/results.json").runs()):
        assert {type(run[name]) for run in table for name in counts} == {int}
        assert {type(run["miss_ratio"]) for run in table} == {float}
    assert set(pd.read_csv("out/results.csv")[[*counts]].dtypes) == {np.dtype("int64")}


def test_a_strategy_that_is_too_slow_to_finish_is_pointed_out():
    greedy = WORKLOAD.replace("consume = 4000", 'consume = "max"')
    Path("w.toml").write_text(greedy.replace("2000", '"8 KiB"'))
    slow = lab.Disk(read_latency=1, read_bandwidth=1e4, write_bandwidth=1e9, sync_latency=0)
    named = ["v2", "mine.py:Keeps:most=1000"]
    results = lab.compare("w.toml", strategies=named, budgets=[8 * MIB], disk=slow)
    left = {run["strategy"]: run["left"] for run in results.runs()}
    assert left["v2"] > left["Keeps:most=1000"] == 0
    (note,) = (x["note"] for x in results.notes() if "messages left" in x["note"])
    assert f"for v2 at 8 MiB ({left['v2']:.0f}) than" in note


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"repeats": 0}, "`repeats`"),
        ({"strategies": "v1"}, "`strategies`"),
        ({"budgets": [5]}, "must be from 64 KiB"),
        ({"strategies": ["mine.py:Keeps:least=1"]}, "no option 'least'. It takes most, loud"),
        ({"trace": lab.Trace("t.csv", speedup=0)}, "speedup"),
        ({"trace": Path("t.csv")}, r"no trace 't\.csv'"),
        ({"sweep": {"embed_below": 2}}, "`sweep` must map names to lists"),
        ({"sweep": ["embed_below=2"]}, "`sweep` must map names to lists"),
        ({"seed": object()}, "not object"),
        ({"strategies": ["v1:embed_below"]}, "NAME=VALUE"),
        ({"strategies": ["mine.py:Keeps:5"]}, "NAME=VALUE"),
        ({"strategies": ["mine.py:Keeps:most=5:loud=true"]}, "NAME=VALUE"),
    ],
)
def test_a_bad_argument_is_a_value_error(options, cause):
    with pytest.raises(ValueError, match=cause):
        lab.compare("w.toml", **options)


def test_sweeps_multiply_and_reach_only_the_strategies_that_take_them():
    swept = sweeps.parse(["most=1..5,2", "embed_below = 0, 1KiB"])
    chosen, _ = strategies.choose(["v1", "v2", "mine.py:Keeps"], swept)
    assert list(chosen) == [
        "v1:embed_below=0",
        "v1:embed_below=1KiB",
        "v2",
        *(f"Keeps:most={most}" for most in (1, 2, 4)),
    ]
    values = map(sweeps.value_of, ["2", "0.5", "1KiB", "True", "nan", "lru"])
    assert list(map(repr, values)) == ["2", "0.5", "1024", "True", "'nan'", "'lru'"]


def test_the_default_budgets_lie_on_both_sides_of_the_peak_backlog():
    workload = definition.parse(f'arrivals = "even"\n{WORKLOAD}', "w")  # 400 of 2,000 bytes
    assert _bench._budgets_for(workload, None, 1) == (128 * KIB, 512 * KIB, 2 * MIB)


def test_intervals_and_tests_agree_with_students_table():
    assert inference.margin([1, 2, 3, 4, 5]) == pytest.approx(2.776 * 0.5**0.5, rel=0.001)
    shifted = [x - 3 + 2.776 * 0.5**0.5 for x in (1, 2, 3, 4, 5)]
    assert inference.p_value(shifted) == pytest.approx(0.05, rel=0.002)
    assert [inference.p_value(x) for x in ([1], [0, 0], [2, 2])] == [None, 1, 0]
    assert inference.holm([0.04, None, 0.01, 0.03]) == [0.06, None, 0.03, 0.06]


def test_a_ranking_says_which_differences_are_not_significant():
    ratios = {"c": [15, 20, 36], "a": [10, 20, 30], "b": [11, 21, 31.01], "d": [15, 20, 36]}
    contenders = [
        summary._sum_up(
            [Run("w", name, MIB, n, n, figures={"miss_ratio": x}) for n, x in enumerate(values)]
        )
        for name, values in ratios.items()
    ]
    (ranking,) = summary._rankings(contenders)
    assert tables._in_order(ranking) == "a < b ~ c = d"


def test_a_percentile_of_too_few_calls_is_not_ranked():
    def contender(name, *counts):
        tails = {"fetch_p99": 1, "fetch_p99.9": 2}
        runs = [Run("w", name, MIB, n, n, figures=tails | {"fetch_calls": n}) for n in counts]
        return summary._sum_up(runs)

    assert 0.999**3688 <= 0.025 < 0.999**3687
    contenders = [contender("a", 3688), contender("b", 5000), contender("c", 3687, 9000)]
    orders = {ranking.figure: ranking.order for ranking in summary._rankings(contenders)}
    assert orders == {"fetch_p99": ["a", "b", "c"], "fetch_p99.9": ["a", "b"]}
    (note,) = summary._notes_on_tails(contenders)
    assert "fetch p99.9 of c at 1 MiB is not ranked" in note
    assert "needs 3,688 calls in each run, and one had 3,687" in note


def test_an_interval_that_reaches_zero_neither_flattens_a_plot_nor_covers_another():
    def contender(name, *values):
        runs = [Run("w", name, MIB, 0, 0, figures={"fetch_p99": x}) for x in values]
        return summary._sum_up(runs)

    series = {
        "level": {None: contender("level", 4e-6, 6e-6)},
        "swept": {0: contender("swept", 1e-5, 1.1e-5), 1: contender("swept", 2e-5, 2.1e-5)},
    }
    axis = curves.Axis("x", {0: "a", 1: "b"}, series, curves.styles_of(series))
    (axes,) = curves.draw(axis, curves.MAIN).axes
    low, high = axes.get_ylim()
    assert 4e-7 < low < 5e-6 < 2.1e-5 < high < 1e-4
    bars = [line.get_xdata()[0] for line in axes.lines if line.get_marker() == "_"]
    assert (len(set(bars)), len(axes.patches)) == (3, 0)
