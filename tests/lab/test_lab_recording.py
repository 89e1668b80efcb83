"""Recording a store that is in use, and replaying what was recorded."""

import csv
import io
import json
import random
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner
from store_tools import KIB, MIB, drain

import spillq
from spillq import _core, lab
from spillq._cli import main, recording


def read_all(follower):
    events = follower.read()
    while follower.is_behind:
        events += follower.read()
    return events


def sizes_in(events):
    return [size for kind, _, _, _, size, *_ in events if kind == recording.ARRIVAL]


def test_each_arrival_has_its_row_and_no_body_or_name(open_store, path, clock, monkeypatch):
    store = open_store()
    jobs = store.declare_queue("secret", max_priority=5)
    other, table = store.declare_queue("other"), store.table("rows")
    jobs.enqueue(b"before the recording")
    follower, text = _core.Follower(str(path)), io.StringIO()
    rows = recording._Recording(text)

    def look(at):
        monkeypatch.setattr(recording.time, "monotonic", lambda: at)
        rows.note(follower.read())

    jobs.enqueue(b"secret", priority=9, ttl=2.5, headers={"secret": "secret"})
    clock.advance(0.25)
    table.put("key", b"value")
    store.fanout([jobs, other], bytes(100))
    other.enqueue_many([b"", b"ab"], ttl=1)
    jobs.requeue(jobs.fetch())
    look(1)
    held = jobs.fetch_many(2)
    look(2)
    jobs.ack_many(held)
    other.reject(other.fetch())
    clock.advance(1)
    store.sweep()
    look(2.5)
    monkeypatch.undo()
    rows.write(0)
    rows = list(csv.reader(io.StringIO(text.getvalue())))[1:]
    first, second = rows[0][1], rows[2][1]
    assert first != second
    assert rows == [
        ["0.000", first, "6", "5", "2500.000", "500.000"],
        ["250.000", first, "100", "0", "", ""],
        ["250.000", second, "100", "0", "", "0.000"],
        ["250.000", second, "0", "0", "1000.000", ""],
        ["250.000", second, "2", "0", "1000.000", ""],
    ]


@pytest.mark.parametrize("options", [{}, {"ring": False}, {"segment_size": 4 * KIB}])
def test_nothing_is_missed_as_the_ring_wraps_and_grows_and_the_store_reopens(
    open_store, reopen, path, options
):
    store = open_store(**options)
    store.declare_queue("q")
    follower, chance, sent, seen = _core.Follower(str(path)), random.Random(1), [], []
    for turn in range(60):
        sizes = chance.choices([0, 100, 3000, 40_000], k=chance.choice([1, 3, 30]))
        sizes += {20: [600 * KIB], 30: [3 * MIB], 50: [1] * 5000}.get(turn, [])
        for size in sizes:
            store.queues["q"].enqueue(bytes(size))
        sent += sizes
        store = reopen(store, **options) if turn % 25 == 0 else store
        seen += sizes_in(read_all(follower))
    store.sync()
    assert (seen + sizes_in(read_all(follower)), follower.lost_bytes) == (sent, 0)


def test_a_shared_store_shows_when_a_transient_message_is_fetched_and_acked(path):
    with spillq.open(path, shared=True) as store, spillq.open(path, shared=True):
        queue, follower = store.declare_queue("q", paging="v1"), _core.Follower(str(path))
        queue.enqueue(b"body", persistent=False)
        queue.ack(queue.fetch())
        kinds = [kind for kind, *_ in read_all(follower)]
    assert kinds == [recording.ARRIVAL, recording.FETCH, recording.SETTLEMENT]


def test_a_part_of_the_log_that_was_reclaimed_first_is_counted(open_store, path):
    store = open_store(segment_size=4 * KIB)
    queue, follower = store.declare_queue("q"), _core.Follower(str(path))
    for _ in range(200):
        queue.enqueue(bytes(1000))
    drain(queue)
    store.compact()
    queue.enqueue(b"after")
    store.sync()
    assert sizes_in(read_all(follower))[-1] == 5
    assert follower.lost_bytes > 190_000


def test_the_command_records_until_it_is_told_to_stop_and_the_lab_replays_it(store, path, clock):
    queues, trace = [store.declare_queue(name) for name in "ab"], path.parent / "trace.csv"
    command = [sys.executable, "-m", "spillq", "record", path, trace, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as recorder:
        assert recorder.stderr.readline().startswith(b"Recording")
        for number in range(50):
            queues[number % 2].enqueue(bytes(10 + number))
            clock.advance(0.001)
        drain(queues[0])
        recorder.send_signal(signal.SIGTERM)
        report = json.loads(recorder.stdout.read())
    assert (recorder.returncode, report["messages"], report["with_service_time"]) == (0, 50, 25)
    options = {"strategies": ["v2"], "virtual": True, "budgets": [MIB], "directory": path.parent}
    (run,) = lab.compare(trace=lab.Trace(str(trace)), **options).runs()
    assert (run["acked"], run["delivered_bytes"]) == (50, sum(range(10, 60)))


def test_a_directory_that_is_no_store_is_refused_and_no_file_is_made(tmp_path):
    (tmp_path / "empty").mkdir()
    for name in ("empty", "absent"):
        result = CliRunner().invoke(main, ["record", str(tmp_path / name), str(tmp_path / "t.csv")])
        assert (result.exit_code, "No store at" in result.stderr) == (2, True)
    assert [each.name for each in tmp_path.iterdir()] == ["empty"]
