"""What calls cost in virtual time, against sums worked out by hand."""

import os

import pytest
from lab_tools import bench, run_here, skip_without_a_device
from msgspec.structs import asdict, replace
from store_tools import KIB

from spillq.lab import Disk, _disk
from spillq.lab._run import calibration
from spillq.lab._run.latency import analyse

FREE = Disk(
    read_latency=0,
    read_bandwidth=1e15,
    write_bandwidth=1e15,
    sync_latency=0,
    call=0,
    move=0,
    hook=0,
    copy_bandwidth=1e15,
    cache_bandwidth=1e15,
)
FILL = 'arrivals = "even"\nbody = "20 KiB"\n[[phase]]\nseconds = 1\npublish = 50\n'
DRAIN = "[[phase]]\nseconds = 9\nconsume = 50\n"


def figures_of(directory, workload, strategy="v2", sync="background", **costs):
    disk = replace(FREE, **costs)
    run = run_here(directory, workload, strategy, budget=128 * KIB, disk=disk, sync=sync)
    return vars(run) | analyse(run.rows, 0, virtual=True)[0]


def test_a_fetch_pays_for_its_seeks_and_its_bytes(tmp_path):
    run = figures_of(tmp_path, FILL + DRAIN, read_latency=0.003, read_bandwidth=1e7)
    assert run["seeks"] > 0
    expected = run["seeks"] * 0.003 + run["bytes_read"] / 1e7
    assert run["busy_seconds"] == pytest.approx(expected, rel=0.001)
    assert run["fetch_p50"] == pytest.approx(20 * KIB / 1e7, rel=0.001)
    assert run["enqueue_max"] < 1e-6


@pytest.mark.parametrize(("sync", "enqueue"), [("background", 0), ("always", 0.004)])
def test_a_sync_delays_the_confirm_and_only_a_caller_who_waits_for_it(tmp_path, sync, enqueue):
    run = figures_of(tmp_path, FILL.replace("20 KiB", "100"), sync=sync, sync_latency=0.004)
    assert run["enqueue_p50"] == pytest.approx(enqueue, abs=1e-5)
    assert 0.004 <= run["confirm_p50"] <= 0.00901


def test_a_read_waits_behind_a_sync_only_on_a_disk_that_does_one_thing_at_a_time(tmp_path):
    both = FILL + "[[phase]]\nseconds = 0.5\npublish = 50\nconsume = 37\n"
    waits = [
        figures_of(tmp_path, both, sync_latency=0.015, parallel=parallel)["fetch_p50"]
        for parallel in (True, False)
    ]
    assert waits[0] < 0.001 < waits[1]


def test_a_mass_page_out_holds_up_the_calls_behind_it(tmp_path):
    fill = 'arrivals = "even"\nbody = 5000\npersistent = false\n[[phase]]\nseconds = 0.01\n'
    workload = f"{fill}publish = 1000\n[[phase]]\nseconds = 0.01\npublish = 1000\nram_target = 0"
    run = figures_of(tmp_path, workload, "v1", move=0.001)
    assert run["enqueue_max"] == pytest.approx(0.01, rel=0.001)


def test_a_calibrated_disk_is_written_as_a_file_that_the_lab_reads(tmp_path, monkeypatch):
    skip_without_a_device(tmp_path)
    for name, value in {"FILE_SIZE": 256 * KIB, "PIECE": 64 * KIB, "TRIES": 3}.items():
        monkeypatch.setattr(calibration, name, value)
    monkeypatch.setattr(calibration, "MESSAGES", 50)
    (tmp_path / "mine.toml").write_text(_disk.as_toml(FREE))  # of an earlier time
    monkeypatch.setattr(os, "getloadavg", lambda: (1000, 0, 0))
    result = bench(tmp_path, "--calibrate", tmp_path / "mine.toml", out=False)
    assert f"--disk {tmp_path / 'mine.toml'}" in result.stderr
    assert "The machine was busy" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine.toml"]
    disk = _disk.load(str(tmp_path / "mine.toml"))
    assert result.stdout == _disk.as_toml(disk)
    assert min(disk.read_latency, disk.sync_latency, disk.call, disk.move) > 0
    assert disk.name == "mine"
    assert figures_of(tmp_path, FILL, **asdict(disk))["enqueue_p50"] >= disk.call


@pytest.mark.parametrize(
    ("name", "cause"), [("workload.toml", "is not a disk model"), ("no/d.toml", "no directory")]
)
def test_a_wrong_file_is_refused_before_the_disk_is_measured(tmp_path, monkeypatch, name, cause):
    monkeypatch.setattr(calibration, "calibrate", None)
    (tmp_path / "workload.toml").write_text(FILL)
    result = bench(tmp_path, "--calibrate", tmp_path / name, out=False)
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert (tmp_path / "workload.toml").read_text() == FILL
