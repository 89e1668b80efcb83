"""Options, the order of rounds, clean directories and the closing table."""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from bench import report, scale

ROUNDS_BY_MODULE = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="tiny sizes, to see that it all runs")
    parser.addoption("--plot", type=Path, help="draw the README's plot into this SVG file")
    parser.addoption(
        "--directory",
        type=Path,
        default=Path(__file__).parent.parent / "build",
        help="where the stores go; not the temporary directory, which is often in RAM",
    )
    parser.addoption(
        "--for-comparison",
        type=Path,
        help="run one round of spillq alone, and add its figures to this file for bench.compare",
    )


def pytest_configure(config):
    config.stash[ROUNDS_BY_MODULE] = {}


def chosen_scale(config):
    if config.getoption("quick"):
        return scale.QUICK
    return scale.ONE_ROUND if config.getoption("for_comparison") else scale.FULL


def pytest_generate_tests(metafunc):
    """Lets each module order its own rounds, since that order is what interleaves the engines."""
    if plan := getattr(metafunc.module, "plan", None):
        cases = list(plan(chosen_scale(metafunc.config)))
        if metafunc.config.getoption("for_comparison"):
            cases = [case for case in cases if case.get("engine", "spillq") == "spillq"]
        metafunc.parametrize(list(cases[0]), [tuple(case.values()) for case in cases], ids=str)


@pytest.fixture(scope="session", name="scale")
def scale_fixture(pytestconfig):
    return chosen_scale(pytestconfig)


@contextmanager
def clean_directory(config):
    """Syncs the file system before and after, so that no round pays for another's writes."""
    parent = config.getoption("directory")
    parent.mkdir(parents=True, exist_ok=True)
    path = Path(tempfile.mkdtemp(prefix="bench-", dir=parent))
    os.sync()
    try:
        yield path
    finally:
        shutil.rmtree(path)
        os.sync()


@pytest.fixture
def directory(pytestconfig):
    with clean_directory(pytestconfig) as path:
        yield path


@pytest.fixture(scope="module")
def module_directory(pytestconfig):
    with clean_directory(pytestconfig) as path:
        yield path


def name_of_row(module, parameters):
    words = [
        value if isinstance(value, str) else f"{name}={value}"
        for name, value in parameters.items()
        if name not in ("turn", "engine")
    ]
    return " ".join([module.__name__.removeprefix("bench.bench_"), *words])


@pytest.fixture
def record(request, benchmark):
    """Call it last, so that a round that gave wrong answers leaves no figure."""

    def record_figures(**figures):
        benchmark.extra_info.update(figures)
        rounds = request.config.stash[ROUNDS_BY_MODULE].setdefault(request.module, [])
        parameters = benchmark.params or {}
        rounds.append(parameters | figures)
        if path := request.config.getoption("for_comparison"):
            with path.open("a") as file:
                print(json.dumps([name_of_row(request.module, parameters), figures]), file=file)

    return record_figures


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    yield
    if config.getoption("for_comparison"):
        return
    rounds_by_module = config.stash[ROUNDS_BY_MODULE]
    lines = [
        line for module, rounds in rounds_by_module.items() for line in module.summarise(rounds)
    ]
    if not lines:
        return
    for module, rounds in rounds_by_module.items():
        if module.__name__.endswith("bench_cycles") and (path := config.getoption("plot")):
            from bench import plot  # only now, so that matplotlib is not in the measured process

            plot.draw(rounds, path)
    quick = config.getoption("quick")
    terminalreporter.section("a quick run: these figures mean nothing" if quick else "results")
    for text in (*report.render(lines), *report.describe_machine(config.getoption("directory"))):
        terminalreporter.line(text)
