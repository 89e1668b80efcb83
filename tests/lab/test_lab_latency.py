"""Latency is counted from the intended time, and the generator's share is told apart."""

import tempfile

import numpy as np
import pytest
from hdrh.histogram import HdrHistogram
from lab_tools import job_for, stand_in_probe

from spillq.lab._report import summary
from spillq.lab._run import journal
from spillq.lab._run.clients import Clients
from spillq.lab._run.clocks import VirtualTime
from spillq.lab._run.latency import (
    DIGITS,
    LONGEST,
    analyse,
    ends_with_a_perfect_generator,
    histogram_of,
)
from spillq.lab._run.model import Run

MS = 1_000_000


class ScriptedTime(VirtualTime):
    """Time that passes only where a test says so."""

    def __init__(self, oversleeps):
        super().__init__()
        self.oversleeps = oversleeps

    def wait(self, due, meanwhile):
        meanwhile(due)
        self._now = max(self._now, due) + self.oversleeps.get(due, 0)


class ScriptedStore:
    """Confirms in groups of ten."""

    wants_upkeep = False

    def __init__(self, time, stalls):
        self.time, self.stalls, self.last_id = time, stalls, 0

    def enqueue(self, queue, body, ttl, priority):
        self.last_id += 1
        self.time.spend(self.stalls.get(self.last_id, 0))
        return self.last_id

    def confirmed(self):
        return self.last_id // 10 * 10

    def sync(self):
        pass


def measure(tmp_path, *, stalls=(), oversleeps=()):
    """1,000 messages, one each millisecond."""
    job = job_for(tmp_path, 'arrivals = "even"\n[[phase]]\nseconds = 1\npublish = 1000')
    time = ScriptedTime(dict(oversleeps))
    with tempfile.TemporaryFile() as file:
        clients = Clients(job, time, journal.Journal(file))
        clients.run(stand_in_probe(ScriptedStore(time, dict(stalls))), 0)
        clients.finish()
        file.seek(0)
        return analyse(np.fromfile(file, np.int64), 0, virtual=False)


def test_one_stall_is_charged_to_every_message_that_it_held_up(tmp_path):
    figures, latency = measure(tmp_path, stalls={501: 200 * MS})
    # 200 messages wait from 1 to 200 ms. A closed loop would have seen one slow call.
    assert figures["enqueue_p50"] == 0
    assert figures["enqueue_p90"] == pytest.approx(0.100, rel=0.001)
    assert figures["enqueue_p99"] == pytest.approx(0.190, rel=0.001)
    assert figures["enqueue_max"] == figures["longest_call"] == figures["busy_seconds"] == 0.2
    assert figures["enqueue_lag_max"] == 0
    worst = latency["enqueue"].max.index(0.2)
    assert latency["enqueue"].seconds[worst] == pytest.approx(0.5, abs=0.005)


def test_a_late_generator_shows_as_lag_and_not_as_the_stores_time(tmp_path):
    figures, _ = measure(tmp_path, oversleeps={500 * MS: 30 * MS})
    assert (figures["enqueue_max"], figures["enqueue_lag_max"], figures["longest_call"]) == (
        0.03,
        0.03,
        0,
    )


def test_a_confirm_counts_from_the_intended_send(tmp_path):
    figures, _ = measure(tmp_path)
    assert figures["confirm_max"] == 0.009
    assert figures["confirm_p50"] == pytest.approx(0.004, rel=0.001)


def test_the_perfect_generator_follows_its_recurrence():
    random = np.random.default_rng(1)
    due, taken = np.sort(random.integers(0, 10_000, 500)), random.integers(0, 40, 500)
    expected = [0]
    for at, length in zip(due, taken, strict=True):
        expected.append(max(at, expected[-1]) + length)
    assert ends_with_a_perfect_generator(due, taken).tolist() == expected[1:]


def test_a_histogram_is_the_one_that_recording_each_value_gives():
    values = np.random.default_rng(1).lognormal(12, 4, 3000).astype(np.int64)
    plain = HdrHistogram(1, LONGEST, DIGITS)
    for value in values.tolist():
        plain.record_value(value)
    assert histogram_of(values).encode() == plain.encode()


def test_repeats_pool_their_percentiles_and_keep_their_worst(tmp_path):
    runs = []
    for stall in (0, 0, 300):
        figures, latency = measure(tmp_path, stalls={1: stall * MS})
        runs.append(Run("w", "v2", 1, 0, 0, figures=figures, latency=latency))
    figures = summary._sum_up(runs).figures
    assert figures["enqueue_p99"].value == pytest.approx(0.270, rel=0.001)
    mean, margin = pytest.approx(0.1), pytest.approx(0.4303, rel=0.001)
    assert figures["enqueue_max"] == summary.Spread(0.3, 0, 0.3, mean, margin)
    assert figures["busy_seconds"] == summary.Spread(0, 0, 0.3, mean, margin)
    assert figures["busy_seconds"].interval == (0, pytest.approx(0.5303, rel=0.001))


@pytest.mark.parametrize(
    ("trouble", "note"),
    [
        ({"stalls": {501: 200 * MS}}, None),
        (
            {"stalls": dict.fromkeys(range(1001), 2 * MS)},
            "The load was too much for v2 at 1 B (80% of",
        ),
        ({"oversleeps": {500 * MS: 30 * MS}}, "The generator's own lag"),
    ],
)
def test_overload_and_lag_each_get_a_note_and_a_stall_gets_none(tmp_path, trouble, note):
    figures, latency = measure(tmp_path, **trouble)
    runs = [Run("w", "v2", 1, 0, 0, figures=figures | {"seconds": 2.5}, latency=latency)]
    notes = summary._notes(runs, [summary._sum_up(runs)], "--load")
    assert [text.startswith(note) for text in notes] == ([True] if note else [])
