"""The examples in the README and the docs work as they stand. A new one is found, and has to."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from cli.cli_tools import run

import spillq
from spillq._cli import main
from spillq.lab import Trace
from spillq.lab._workload import definition, trace_file

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
USUAL_ETCD = "http://127.0.0.1:2379"
FENCED = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)


class Example(NamedTuple):
    place: str
    language: str
    text: str


def examples_in(page):
    text = page.read_text("utf-8")
    for match in FENCED.finditer(text):
        line = text.count("\n", 0, match.start()) + 1
        body = re.sub(rf"(?m)^{match[1]}", "", match[3])
        yield Example(f"{page.relative_to(ROOT)}:{line}", match[2], body)


EXAMPLES = [example for page in PAGES for example in examples_in(page)]


def output_of(*command):
    """With this environment's programs first on the path."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.check_output(command, env=os.environ | {"PATH": path}, text=True)


# ---- Commands ----


def check_make(words):
    output_of("make", "--dry-run", "-C", ROOT, *words[1:])


def check_pip(words):
    (extra,) = re.fullmatch(r"pip install \.(?:\[(\w+)\])?", " ".join(words)).groups()
    assert extra is None or f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text("utf-8")


def check_arguments(words):
    command, arguments = main.commands[words[1]], words[2:]
    if words[1] == "cluster":
        command, arguments = command.commands[words[2]], words[3:]
    command.make_context(words[1], arguments)
    for word in words[2:]:
        assert not word.startswith("examples/") or any(ROOT.glob(word))


def check_script(words):
    assert os.access(ROOT / words[0], os.X_OK)


def check_tests(words):
    assert all((ROOT / word).exists() for word in words[1:] if not word.startswith("-"))


def check_soak(words):
    usage = output_of("env", f"PYTHONPATH={ROOT / 'tests'}", *words[1:4], "--help")
    assert {word for word in words if word.startswith("--")} <= set(usage.split())


def check_fuzzer(words):
    target = Path(words[0]).name.removesuffix("-fuzzer")
    assert (ROOT / f"fuzz/targets/{target}.c").exists()


def check_celery(words):
    from celery.bin.celery import celery

    options, rest, _ = celery.make_parser(celery.context_class(celery)).parse_args(words[1:])
    assert (sorted(options.keys() & {"app", "broker"}), rest) == (["app", "broker"], ["worker"])


# These install, serve or take minutes, so they are checked short of that. Any other is run.
NOT_RUN = {
    "make ": check_make,
    "pip ": check_pip,
    "spillq serve": check_arguments,
    "spillq cluster": check_arguments,
    "spillq bench": check_arguments,
    ".ci/": check_script,
    "pytest ": check_tests,
    "PYTHONPATH=tests python -m crash.soak": check_soak,
    "build/fuzz/": check_fuzzer,
    "celery ": check_celery,
}


def make_the_files_that_commands_name():
    with spillq.open("data", segment_size=4096) as store:
        store.declare_queue("jobs").enqueue(b"resize 17.png")
    shutil.copy(ROOT / "examples/strategies/small_bodies.c", "mine.c")
    Path("arrivals.csv").touch()


def check_commands(text):
    make_the_files_that_commands_name()
    for line in filter(str.strip, text.replace("\\\n", "").splitlines()):
        if check := next((NOT_RUN[start] for start in NOT_RUN if line.startswith(start)), None):
            check(shlex.split(line, comments=True))
        else:
            output_of("bash", "-c", line)


def check_session(text):
    _, *steps = re.split(r"(?m)^\$ ", text.replace("\\\n", ""))
    assert steps
    shutil.copy(ROOT / "examples/relay/relay.c", "relay.c")
    for step in steps:
        command, _, shown = step.partition("\n")
        assert output_of("bash", "-c", command) == shown


# ---- The other languages ----


def check_program(text):
    """A comment after a `print` is what it prints. One without is of the usual body."""
    prints = re.findall(r"(?m)^ *print\(.*?\)(?:  # (.*))?$", text)
    Path("program.py").write_text(text, "utf-8")  # which multiprocessing may import again
    printed = output_of(sys.executable, "program.py").splitlines()
    assert printed == [comment or "b'resize 17.png'" for comment in prints] != []


def check_export(text):
    assert run("import", "data", "-", "--create", input=text).exit_code == 0
    assert run("export", "data", "-").stdout.splitlines()[1:] == text.splitlines()[1:]


def check_workload(text):
    assert definition.parse(text, "docs").messages > 0


def check_diagram(text):
    assert "─" in text, "name the language of an example, so that it can be checked"


def check_trace(text):
    Path("trace.csv").write_text(text, "utf-8")
    facts, _ = trace_file.read(Trace("trace.csv"))
    assert len(facts.columns) == text.partition("\n")[0].count(",")


CHECKS = {
    "csv": check_trace,
    "python": check_program,
    "sh": check_commands,
    "console": check_session,
    "json": check_export,
    "toml": check_workload,
    "": check_diagram,
}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.place)
def test_an_example(example, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    text = example.text
    if example.language == "python" and USUAL_ETCD in text:
        text = text.replace(USUAL_ETCD, request.getfixturevalue("own_etcd").url)
    CHECKS[example.language](text)


def test_every_fence_belongs_to_an_example_that_was_found():
    fences = sum(len(re.findall("```|~~~", page.read_text("utf-8"))) for page in PAGES)
    assert fences == 2 * len(EXAMPLES) > 0


def test_the_worker_pool_finishes_every_job_or_gives_it_up():
    assert output_of(sys.executable, ROOT / "examples/worker_pool.py").splitlines()[:2] == [
        "495 done in 560 deliveries.",
        "Given up on: 100 200 300 400 500",
    ]


@pytest.mark.usefixtures("has_etcd")
def test_the_replicated_queue_outlives_its_leader():
    output = output_of(sys.executable, ROOT / "examples/replicated_queue.py")
    assert output.count("that were confirmed, in order") == 2
