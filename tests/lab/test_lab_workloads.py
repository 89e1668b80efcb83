"""Reading workloads from TOML."""

import re
from pathlib import Path

import pytest

from spillq import parse_size
from spillq._cli.bench import bench
from spillq.lab import _text
from spillq.lab._errors import ChoiceError, InputError
from spillq.lab._workload import definition

ROOT = Path(__file__).parents[2]
PHASE = "[[phase]]\nseconds = 2\npublish = 10\n"


def load(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "mine.toml"
    path.write_bytes(text.encode(encoding))
    return definition.load(str(path))


@pytest.mark.parametrize("name", definition.built_in_names())
def test_a_built_in_workload_is_within_the_limits_and_documented(name):
    workload = definition.load(name)
    definition.check_size(workload, workload.messages)
    assert name in re.findall(r"[\w-]+", bench.help)
    assert f"`{name}`" in (ROOT / "docs/lab.md").read_text("utf-8")


def test_the_examples_load():
    paths = sorted((ROOT / "examples").glob("*.toml"))
    assert (
        [definition.load(str(path)).name for path in paths] == [path.stem for path in paths] != []
    )


def test_a_file_from_windows_reads_the_same(tmp_path):
    text = f'body = ["4 KiB", 100]\nttl = 3\n{PHASE}'
    workload = load(tmp_path, text.replace("\n", "\r\n"), "utf-8-sig")
    assert workload == load(tmp_path, text)
    assert (workload.name, workload.body, workload.ttl) == ("mine", (4096, 100), (3,))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no [[phase]]"),
        ("[phase]\nseconds = 1", "double brackets"),
        ("queues = = 1", "line 1"),
        (PHASE.replace("\n", "\r"), "Its lines end in CR alone"),
        (f"{PHASE}batch =\xa02", "That line has a no-break space"),
        (f"{PHASE}name = \u201ca\u201d", "That line has a left double quotation mark"),
        (f"{PHASE}hold = '2 s'", "phase 1, hold: expected `float`, got `str`. Write the value"),
        (f"quues = 2\n{PHASE}", "unknown key `quues`. The keys are phase, name"),
        (f"{PHASE}{PHASE}rate = 1", "phase 2: unknown key `rate`. The keys are seconds"),
        (f"{PHASE}[admission]\nlimit = 1\nx = 1", "admission: unknown key `x`. The keys are limit"),
        (f"{PHASE}consume = 'fast'", "phase 1, consume: expected a rate or \"max\", not 'fast'"),
        (f"{PHASE}consume = nan", "phase 1, consume"),
        (f"{PHASE}requeue = 90", "phase 1, requeue: expected `float` <= 1"),
        ("[[phase]]\npublish = 1", "phase 1: missing key `seconds`"),
        ("[[phase]]\nseconds = inf", "phase 1, seconds"),
        (f"body = '4 lb'\n{PHASE}", "body: '4 lb' is not a size"),
        (f"body = 7\n{PHASE}", ">= 8"),
        (f"ttl = []\n{PHASE}", "ttl"),
        (f"queues = 1000000\n{PHASE}", "queues: expected `int` <= 100000"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * (1 << 20) + "\n", "larger than 1 MiB", id="large"),
    ],
)
def test_a_refusal_names_the_place_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        load(tmp_path, text)


@pytest.mark.parametrize("key", ["publish", "consume", "straggler"])
def test_a_rate_too_low_to_schedule_is_refused(tmp_path, key):
    workload = load(tmp_path, f"{PHASE}[[phase]]\nseconds = 1\n{key} = 1e-320")
    with pytest.raises(InputError, match="a rate must be 0, or at least"):
        definition.check_size(workload, workload.messages)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(InputError, match="line 1 is not UTF-8"):
        load(tmp_path, PHASE, "utf-16")


def test_an_unknown_name_lists_the_known():
    with pytest.raises(ChoiceError, match="burst, fanout"):
        definition.load("brust")


def test_scaling_changes_lengths_and_rates():
    workload = definition.parse(f"{PHASE}consume = 'max'\nstraggler = 4", "w")
    (phase,) = definition.scaled(workload, length=3, load=0.5).phase
    assert (phase.seconds, phase.publish, phase.consume, phase.straggler) == (6, 5, "max", 2)


@pytest.mark.parametrize(
    ("text", "size"),
    [("512", 512), ("512 B", 512), ("4k", 4096), ("4 kB", 4000), ("1.5MiB", 3 << 19)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0 s"), (2.5e-6, "2.5 µs"), (0.00099996, "1 ms"), (0.25, "250 ms"), (1234, "1,234 s")],
)
def test_durations(seconds, text):
    assert _text.duration(seconds) == text
