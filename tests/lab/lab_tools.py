"""Running the lab, whole or in part."""

import json
import os
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from store_tools import MIB

from spillq._cli import main
from spillq.lab._run import child, journal, machine
from spillq.lab._run.model import Job
from spillq.lab._workload import definition


def bench(directory, *arguments, out=True):
    words = [
        "bench",
        "--dir",
        directory,
        *(["--out", directory / "out"] if out else []),
        *arguments,
    ]
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


def results_in(directory):
    return json.loads((directory / "out" / "results.json").read_text("utf-8"))


def job_for(directory, workload, strategy="v2", **options):
    if isinstance(workload, str):
        workload = definition.parse(workload, "test")
    defaults = {
        "replay": None,
        "budget": MIB,
        "seed": 1,
        "sync": "background",
        "cold": False,
        "virtual": True,
    }
    store = os.fsencode(tempfile.mkdtemp(dir=directory))
    return Job(workload=workload, strategy=strategy, directory=store, **defaults | options)


def run_here(directory, workload, strategy="v2", **options):
    """One run in virtual time, in this process."""
    with tempfile.TemporaryFile() as file:
        job = job_for(directory, workload, strategy, **options)
        observed, _ = child.run(job, journal.Journal(file))
        file.seek(0)
        rows = np.fromfile(file, np.int64).reshape(-1, journal.WIDTH)
    return SimpleNamespace(**observed.figures, samples=observed.samples, rows=rows)


def stand_in_probe(engine):
    return SimpleNamespace(engine=engine)


def due_times(run, kind):
    """In milliseconds."""
    return (run.rows[run.rows[:, 0] == kind, 1] / 1e6).tolist()


def skip_without_a_device(directory):
    if machine.mount_of(directory)[0] not in ("ext4", "xfs", "btrfs"):
        pytest.skip("needs a file system that reads from a device")
