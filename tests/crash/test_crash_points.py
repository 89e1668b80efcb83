"""Random workloads, crashed at their I/O calls. `python -m crash.soak` runs more of the same."""

import os
import re
import shlex
import signal
import subprocess
import sys
from collections import Counter

import pytest

from crash import soak, workload
from crash.checker import ViolationError, crash_points
from crash.simulator import lib
from crash.workload import run_seed

SEEDS = range(30)
CALLS = "open close create enqueue fetch settle sweep cancel purge delete sync checkpoint repack"
CALLS += " paging policy declare undeclare transact move purge_delayed"
RULES = ["dropped", "refused", "coalesced", "woken", "leases ended", "spent", "letters moved"]
KEYED = ["duplicates", "keys taken", "superseded", "cancelled by key", "peeks that found"]
KEYED += ["receipts found", "keys listed", "rows expired"]


def test_thousands_of_crashes_lose_nothing():
    tally = sum(map(run_seed, SEEDS), Counter())

    assert crash_points(tally) >= 5000
    for kind in ("kills", "power cuts", "in recovery", "drained", "damaged images"):
        assert tally[kind] >= 200, kind
    for event in ("damage reported", "failed calls", "carried on", "interleaved", "expired"):
        assert tally[event] >= 20, event
    assert [event for event in RULES if tally[event] < 20] == []
    assert [event for event in KEYED if tally[event] < 5] == []
    assert tally["transient letters moved"] >= 5
    assert tally["transactions refused"] >= 5
    assert tally["rings grown"] >= 5
    assert tally["pages evicted and read back"] >= 20
    assert tally["bodies paged out"] >= 200
    assert [call for call in CALLS.split() if not tally[f"during {call}"]] == []


@pytest.mark.parametrize(
    ("seed", "event"),
    [(39, "calls with deferred leaves"), (59, "bulk fanouts"), (79, "calls with a sieve")],
)
def test_the_rare_shapes_reach_what_they_are_for(seed, event):
    tally = run_seed(seed)

    assert tally[event] >= 5
    assert crash_points(tally) >= 50


def test_a_seed_always_runs_the_same_way():
    assert run_seed(1) == run_seed(1) != run_seed(6)


def first_failure(**plan):
    for seed in range(200):
        try:
            run_seed(seed, **plan)
        except ViolationError as error:
            return seed, str(error)
    pytest.fail("no seed noticed")


@pytest.mark.parametrize(
    "skipped", ["SEGMENT_SYNC", "INDEX_SYNC", "ROOT_SYNC", "DIRECTORY_SYNC", "REWRITE"]
)
def test_the_check_fails_if_the_disk_skips_a_sync(skipped):
    # Recovery's rewrite matters only after a failed sync.
    plan = {"sync_failure_odds": 12 if skipped == "REWRITE" else 0, "damage_odds": 0}

    seed, report = first_failure(skip=getattr(lib, f"SIM_SKIP_{skipped}"), **plan)

    assert re.search("holds none of the|SQ_CORRUPT|given out", report)
    assert crash_points(run_seed(seed, **plan)) > 0, "the seed must pass on an honest disk"


def test_a_failure_prints_a_command_that_replays_it(monkeypatch, capsys):
    honest = workload.choose_plan
    lying = {"skip": lib.SIM_SKIP_SEGMENT_SYNC}
    monkeypatch.setattr(workload, "choose_plan", lambda *given: honest(*given) | lying)

    assert soak.main(["--seed", "40", "--seeds", "50"]) == 1
    report = capsys.readouterr().err
    arguments = re.search(r"python -m crash\.soak (.*)", report)[1]
    assert soak.main(shlex.split(arguments)) == 1
    assert capsys.readouterr().err == report


def test_an_abort_prints_the_seed_too(tmp_path):
    program = "import os, crash.workload as w; w.Workload.run = lambda _: os.abort(); w.run_seed(7)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}

    ended = subprocess.run(
        [sys.executable, "-c", program], env=environment, cwd=tmp_path, capture_output=True
    )

    assert ended.returncode == -signal.SIGABRT
    assert workload.replay_command(7).encode() in ended.stderr


def test_a_soak_stops_after_the_points_asked_for(capsys):
    assert soak.main(["--seed", "0", "--points", "1", "--seconds", "1000"]) == 0
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert last_line.startswith(f"{crash_points(run_seed(0))} crash points from 1 seeds")
    assert last_line.endswith("--seed 1")
