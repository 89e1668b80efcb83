"""`spillq bench` from end to end. Nothing here depends on how long anything takes."""

import base64
import contextlib
import csv
import hashlib
import importlib.util
import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hdrh.histogram import HdrHistogram
from lab_tools import bench, job_for, results_in, skip_without_a_device
from msgspec.structs import replace
from store_tools import MIB

import spillq
from spillq.lab._errors import RunError
from spillq.lab._report import files
from spillq.lab._run import child, linux, provenance, runner
from spillq.lab._run.model import Settings
from spillq.lab._workload import definition

NAME = "=[/red]<b>$x^$ 漢\\u001b[2J"
SHOWN_NAME = "=[/red]<b>$x^$ 漢\N{REPLACEMENT CHARACTER}[2J"
WORKLOAD = f"""
name = "{NAME}"
about = "<script>alert(1)</script>"
body = 5000
arrivals = "even"
[[phase]]
name = "$\\\\bad$"
seconds = 0.1
publish = 5000
[[phase]]
seconds = 60
consume = 5000
"""


@pytest.fixture
def workload(tmp_path):
    path = tmp_path / "w.toml"
    path.write_text(WORKLOAD, "utf-8")
    return path


@pytest.fixture
def no_plots(monkeypatch):
    """They take longer than the runs."""
    monkeypatch.setattr(files, "plots_of", lambda *_: [])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_a_comparison_in_real_time_fills_every_output(tmp_path, workload):
    result = bench(tmp_path, workload, "--budget", "1MiB", "--repeats", 1)
    assert result.exit_code == 0, result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "w.toml"]
    assert SHOWN_NAME in result.stdout
    assert "\x1b" not in result.output
    assert "[4/4]" in result.stderr

    results = results_in(tmp_path)
    runs = {run["strategy"]: run for run in results["runs"]}
    assert sorted(runs) == ["lazy", "lmdb", "v1", "v2"]
    for run in runs.values():
        figures = run["figures"]
        assert figures["published"] == figures["acked"] == 500
        assert figures["recovered"] == figures["peak_ready"] > 400
        assert min(figures[name] for name in ("fsyncs", "recovery_seconds", "enqueue_max")) > 0
        for name in ("enqueue", "fetch", "confirm", "end_to_end"):
            assert HdrHistogram.decode(run["latency"][name]["histogram"]).total_count == 500
    assert runs["v2"]["figures"]["page_ins"] == 500
    assert 0 < runs["v1"]["figures"]["page_ins"] < 500

    with (tmp_path / "out/results.csv").open(encoding="utf-8", newline="") as file:
        rows = {row["strategy"]: row for row in csv.DictReader(file)}
    assert rows["v2"]["workload"] == f"'{SHOWN_NAME}"
    assert float(rows["v2"]["enqueue_p99"]) == runs["v2"]["figures"]["enqueue_p99"]
    assert rows["v2"]["machine_kernel"] == results["machine"]["kernel"]
    assert (rows["lmdb"]["budget"], rows["v2"]["budget"]) == ("", str(MIB))

    page = Page((tmp_path / "out/report.html").read_text("utf-8"))
    assert "<script>alert(1)</script>" in page.text
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    images = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    plots = [base64.b64decode(re.fullmatch(r"data:[^,]*,(.*)", x)[1]) for x in images]
    assert sorted(plots) == sorted(path.read_bytes() for path in tmp_path.glob("out/*.svg"))
    assert len(plots) == 5
    texts = [set(map(str.strip, ElementTree.XML(plot).itertext())) for plot in plots]
    assert {"delta: only on disk", "ready messages", "$\\bad$"} <= texts[0]
    assert any(text.startswith("RAM target") for text in texts[0])
    assert all(any(x.startswith(f"{SHOWN_NAME}: ") for x in each) for each in texts)
    assert all({"v1", "lazy", "v2"} <= each for each in texts[1:])


@pytest.mark.usefixtures("no_plots")
def test_virtual_time_repeats_exactly_and_another_seed_differs(tmp_path):
    def runs(seed, *strategies):
        words = [word for strategy in strategies for word in ("--strategy", strategy)]
        options = ("--virtual", "--scale", 0.1, "--budget", "1MiB", "--json", "--seed", seed)
        result = bench(tmp_path, "mixed-ttl", *options, *words)
        assert json.loads(result.stdout) == results_in(tmp_path)
        return {run["strategy"]: run for run in results_in(tmp_path)["runs"]}

    first = runs(1, "v1", "v2", "lmdb")
    assert first["v1"]["figures"]["page_outs"] > 0
    assert first == runs(1, "v1", "v2", "lmdb")
    assert first["v2"]["figures"] != runs(2, "v2")["v2"]["figures"]


def test_a_trace_is_replayed_and_plotted_in_virtual_time(tmp_path):
    trace = tmp_path / "calls.csv"
    trace.write_text("at;bytes\n0;10\n30;20\n60;4000\n")
    options = ("--time-column", "at", "--size-column", "bytes", "--speedup", 60)
    result = bench(tmp_path, "--trace", trace, *options, "--disk", "none", "--strategy", "lmdb")
    assert "3 rows over 60 s" in result.stdout
    (run,) = results_in(tmp_path)["runs"]
    assert (run["figures"]["delivered_bytes"], run["figures"]["seconds"]) == (4030, 1)
    assert len(list(tmp_path.glob("out/1-calls-*.svg"))) == 2
    made_of = results_in(tmp_path)["provenance"]
    assert made_of["trace"] == hashlib.sha256(trace.read_bytes()).hexdigest()
    assert [len(each) for each in (made_of["spillq"], made_of["workloads"]["calls"])] == [64, 64]
    assert f"commit {made_of['commit'] or 'unknown'}" in " ".join(result.stdout.split())


def test_the_commit_is_that_of_the_build_or_else_of_the_checkout(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "PACKAGE", tmp_path / "src" / "spillq")
    monkeypatch.setattr(provenance, "BUILT_FROM", tmp_path / "COMMIT")
    assert provenance._commit() is None
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "First"], check=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)
    assert provenance._commit() == head.strip()
    provenance.BUILT_FROM.write_text("built\n")
    assert provenance._commit() == "built"


@pytest.mark.usefixtures("no_plots")
def test_the_output_says_how_a_trace_was_read(tmp_path):
    (tmp_path / "io.csv").write_text("time,size_kib\n0,2\n2,0\n1,2\n")
    options = ("--size-column", "size_kib", "--virtual", "--strategy", "lmdb")
    lines = bench(tmp_path, "--trace", tmp_path / "io.csv", *options).stdout.splitlines()
    assert "Rows that were out of order, and were sorted: 1." in lines
    assert "The sizes were read as units of 1,024 bytes, and come to 4 KiB." in lines
    assert "Sizes raised to the least of 8 bytes: 1." in lines


def test_no_axis_goes_below_zero_when_there_is_never_a_backlog(tmp_path):
    result = bench(tmp_path, "steady", "--scale", 0.02, "--virtual", "--strategy", "v1")
    assert "This comparison exercised no paging" in result.stdout
    plots = [ElementTree.parse(path).getroot() for path in tmp_path.glob("out/*.svg")]
    labels = [text.strip() for plot in plots for text in plot.itertext()]
    assert (len(plots), "ready messages" in labels) == (5, True)
    assert [label for label in labels if re.match(r"[-\N{MINUS SIGN}]\d", label)] == []


@pytest.mark.parametrize("store", ["v2", "lmdb"])
def test_eviction_sends_reads_to_the_device(tmp_path, store):
    skip_without_a_device(tmp_path)
    job = job_for(tmp_path, "[[phase]]\nseconds = 1", store)
    probe = child._opener(job, spillq.ManualClock())()
    engine = probe.engine
    for _ in range(6000):
        engine.enqueue(0, memoryview(bytes(3000)), None, 0)
    engine.sync()
    engine.requeue(0, engine.fetch(0, 1500))  # LMDB now has these mapped.
    child.chill(probe)
    before = linux.device_bytes()["device_bytes_read"]
    assert len(engine.fetch(0, 1500)) == 1500
    assert linux.device_bytes()["device_bytes_read"] - before > 3_000_000


@pytest.mark.usefixtures("no_plots")
def test_with_sync_always_every_call_of_either_store_syncs(tmp_path, workload):
    skip_without_a_device(tmp_path)
    options = ("--budget", "1MiB", "--repeats", 1, "--scale", 0.1, "--sync", "always", "--cold")
    result = bench(tmp_path, workload, "--strategy", "v2", "--strategy", "lmdb", *options)
    assert "cold page cache, sync=always" in result.stdout
    assert [run["figures"]["fsyncs"] >= 100 for run in results_in(tmp_path)["runs"]] == [True] * 2


@pytest.mark.usefixtures("no_plots")
def test_a_strategy_that_kills_its_run_leaves_the_others(tmp_path, workload):
    (tmp_path / "mine.py").write_text(
        "import os, sys\nfrom spillq.paging import Strategy\n"
        "class Fine(Strategy): pass\n"
        "class Fatal(Strategy):\n"
        "    def __init__(self):\n"
        "        if sys.argv[1:2] == ['run']: os.kill(os.getpid(), 9)\n"
    )
    own = [f"{tmp_path}/mine.py:Fine", f"{tmp_path}/mine.py:Fatal", "v1:embed_below=9KiB", "v2"]
    words = [word for strategy in own for word in ("--strategy", strategy)]
    result = bench(tmp_path, workload, *words, "--virtual", "--budget", "1MiB")
    assert result.exit_code == 6
    assert "Fatal at 1 MiB failed with seed 1" in result.stdout
    errors = {run["strategy"]: run["error"] for run in results_in(tmp_path)["runs"]}
    assert errors == dict.fromkeys(["Fine", *own[2:]]) | {"Fatal": "Its process died: Killed."}


@pytest.mark.parametrize(
    ("options", "accepted"),
    [("", [5]), ("ttl = 1", [3, 4, 5]), ("persistent = false\nttl = 1", [0])],
)
def test_recovery_must_bring_back_all_that_cannot_have_expired(options, accepted):
    workload = definition.parse(f"{options}\n[[phase]]\nseconds = 1", "w")
    for recovered in range(7):
        refused = pytest.raises(RunError, match=f"{recovered} messages came back")
        with contextlib.nullcontext() if recovered in accepted else refused:
            runner._check_recovery(workload, left=2, refilled=3, recovered=recovered)


@pytest.mark.usefixtures("no_plots")
def test_a_narrow_terminal_gets_every_figure_on_lines_that_fit(tmp_path, workload, monkeypatch):
    def lines(columns):
        monkeypatch.setenv("COLUMNS", str(columns))
        result = bench(tmp_path, workload, "--virtual", "--strategy", "v2", "--budget", "1MiB")
        return re.sub(r"\x1b\[[\d;]*m", "", result.stdout).splitlines()[:-1]  # but for the path

    def figures(lines):
        return [word for line in lines if line.startswith("v2") for word in line.split()[3:]]

    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    wide, narrow = lines(200), lines(40)
    assert max(map(len, narrow)) <= 40 < max(len(x) for x in wide if x.startswith("v2"))
    assert figures(narrow) == figures(wide)


def test_repeats_are_interleaved_and_share_their_seeds():
    settings = Settings({"v1": "v1", "lmdb": "lmdb"}, (1, 2), 4, 7, "always", False, False, None)
    settings = replace(settings, without_budget=("lmdb",))
    runs = [run for _, run in runner.plan([definition.load("steady")], settings)]
    assert [run.seed for run in runs] == [seed for seed in (7, 8, 9, 10) for _ in range(3)]
    orders = {tuple((run.strategy, run.budget) for run in runs[n : n + 3]) for n in (0, 3, 6, 9)}
    assert len(orders) > 1
    assert all(set(order) == {("v1", 1), ("v1", 2), ("lmdb", None)} for order in orders)


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["nope"], 2, "There is no workload 'nope'"),
        (["--strategy", "v3"], 2, "There is no strategy 'v3'"),
        (["--strategy", "absent.py:X"], 2, "cannot be loaded: FileNotFoundError"),
        (["--strategy", "json:JSONDecoder"], 2, "no subclass of spillq.paging.Strategy"),
        (["--strategy", "absent.so"], 2, "cannot be loaded"),
        (["--strategy", "v1:size=1"], 2, "'size'"),
        (["--strategy", "v1:embed_below=big"], 2, "'big' is not a size"),
        (["--strategy", "v2:embed_below=1"], 2, "v2 takes no options"),
        (["--strategy", "mine.py"], 2, "as in 'mine.py:Mine'"),
        (["/"], 2, "There is no workload '/'"),
        (["--budget", "64"], 2, "Give it a unit"),
        (["--budget", "\x1b[2J"], 2, "is not a size"),
        (["--scale", "nan"], 2, "must be a number"),
        (["--speedup", "2"], 2, "need --trace"),
        (["--skip-bad-rows"], 2, "need --trace"),
        (["--disk", "floppy"], 2, "There is no disk 'floppy'"),
        (["--disk", __file__], 5, "Disk '"),
        (["--sweep", "share"], 2, "a name and its values"),
        (["--sweep", "share=1,2"], 2, "no strategy has that parameter"),
        (["--sweep", "budget=8MiB..1MiB"], 2, "must rise"),
        (["--sweep", "embed_below=1..1e300"], 2, "more than 100 values"),
        (["--reproduce", __file__], 5, "is not the results.json"),
        (["--reproduce", __file__, "--seed", "2"], 2, "--reproduce cannot go with --seed"),
        (["--cold", "--virtual"], 2, "--cold changes only timings"),
        (["all", "--repeats", "1000"], 2, "more than 10,000 runs"),
        (["--load", "100000"], 5, "the limit is 20,000,000"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_made(tmp_path, arguments, code, cause):
    result = bench(tmp_path, *arguments)
    assert (result.exit_code, list(tmp_path.iterdir())) == (code, [])
    assert cause in result.stderr


def test_a_trace_without_times_is_refused_before_anything_is_made(tmp_path):
    (trace := tmp_path / "trace.csv").write_text("colour,shape\nred,round\n")
    result = bench(tmp_path, "--trace", trace)
    assert (result.exit_code, list(tmp_path.iterdir())) == (5, [trace])
    assert "--time-column" in result.stderr
    assert "\x1b" not in result.stderr


def test_a_strategy_that_prints_and_exits_as_it_loads_is_refused_on_stderr(tmp_path):
    (tmp_path / "mine.py").write_text("print('hello')\nraise SystemExit(0)\n")
    result = bench(tmp_path, "--strategy", f"{tmp_path}/mine.py:Mine", "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "cannot be loaded: SystemExit" in result.stderr


def test_an_interrupt_leaves_nothing_behind(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(runner, "_in_a_process", interrupt)
    assert (bench(tmp_path).exit_code, list(tmp_path.iterdir())) == (130, [])


def test_an_interrupt_keeps_the_runs_that_had_ended(tmp_path, workload, monkeypatch):
    measure, begun = runner._measure, []

    def interrupt_the_second(run, job):
        begun.append(run.strategy)
        if len(begun) == 2:
            raise KeyboardInterrupt
        measure(run, job)

    monkeypatch.setattr(runner, "_measure", interrupt_the_second)
    options = ("--virtual", "--strategy", "v1", "--budget", "1MiB", "--budget", "2MiB")
    result = bench(tmp_path, workload, "steady", *options)
    assert result.exit_code == 130
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "w.toml"]
    assert [run["figures"]["acked"] for run in results_in(tmp_path)["runs"]] == [500]
    for text in (result.stdout, (tmp_path / "out/report.html").read_text("utf-8")):
        assert "Interrupted after 1 of 4 runs." in text
        assert "keeps up" not in text


def test_a_shown_workload_is_the_built_in_one(tmp_path):
    shown = bench(tmp_path, "--show", "fanout").stdout
    assert definition.parse(shown, "fanout") == definition.load("fanout")


def test_without_the_extra_it_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "rich" else name)
    result = bench(tmp_path)
    assert result.exit_code == 2
    assert "(missing: rich). In a clone of spillq, run: pip install '.[lab]'" in result.stderr


def test_the_other_commands_load_nothing_of_the_lab():
    program = "import sys, spillq._cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"spillq.lab", "numpy", "rich", "lmdb", "matplotlib"} & set(loaded)
