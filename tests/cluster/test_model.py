"""The model of the protocol holds. `make model` adds a term, and shows that each rule is needed."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

MODEL = Path(__file__).with_name("protocol.pml")
BROKEN_RULES = sorted(
    {*re.findall(r"(?:#if(?:n)?def |defined\()([A-Z_]+)", MODEL.read_text())} - {"TERMS"}
)

IS_THOROUGH = "SPILLQ_THOROUGH_MODEL" in os.environ

pytestmark = pytest.mark.skipif(shutil.which("spin") is None, reason="needs spin")


def search(directory, *defined):
    def run(*words):
        return subprocess.run(words, cwd=directory, check=True, capture_output=True, text=True)

    run("spin", *(f"-D{each}" for each in defined), "-a", shutil.copy(MODEL, directory))
    run("cc", "-O0" if defined[1:] else "-O1", "-DSAFETY", "-DNOREDUCE", "-w", "-o", "pan", "pan.c")
    return run("./pan", "-m100000", "-w26" if IS_THOROUGH else "-w22").stdout


@pytest.mark.timeout(3600)
def test_nothing_confirmed_is_lost_or_changed(tmp_path):
    report = search(tmp_path, f"TERMS={3 if IS_THOROUGH else 2}")
    assert "errors: 0" in report
    assert "not completed" not in report.lower()
    assert "too small" not in report
    assert int(re.search(r"(\d+) states, stored", report)[1]) > 100_000


@pytest.mark.parametrize("broken", BROKEN_RULES if IS_THOROUGH else ["CONFIRMS_EARLY"])
def test_each_rule_is_needed(tmp_path, broken):
    assert "assertion violated" in search(tmp_path, "TERMS=2", broken)
