"""A step of the wall clock, made with libfaketime, moves no lease, delay or deadline."""

import time
from pathlib import Path

import child_process
import pytest
from store_tools import drain, step_clock

import spillq

LIBRARY = next(Path("/usr/lib").glob("**/faketime/libfaketimeMT.so.1"), None)

pytestmark = pytest.mark.skipif(LIBRARY is None, reason="needs libfaketime")


@pytest.fixture
def offset(tmp_path, monkeypatch):
    """A file that says how many seconds the wall clock of a child process is ahead."""
    file = tmp_path / "offset"
    file.write_text("+0")
    monkeypatch.setenv("LD_PRELOAD", str(LIBRARY))
    monkeypatch.setenv("FAKETIME_TIMESTAMP_FILE", str(file))
    monkeypatch.setenv("FAKETIME_NO_CACHE", "1")
    monkeypatch.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    monkeypatch.setenv("FAKETIME_FORCE_MONOTONIC_FIX", "0")
    return file


def step_forward(path, offset):
    with spillq.open(path) as store:
        queue = store.declare_queue("q")
        queue.enqueue(b"leased")
        queue.enqueue(b"in a consumer")
        queue.enqueue(b"delayed", delay=300)
        queue.enqueue(b"mortal", ttl=300)
        leased, consumer = queue.fetch(lease=300), store.consumer(queue, lease=300)
        consumed = consumer.fetch()
        before = time.time()
        step_clock(offset, 600)
        assert time.time() - before > 599
        store.sweep()
        stats = queue.stats()
        assert (stats.unacked, stats.delayed, stats.ready, consumer.unacked) == (2, 1, 1, 1)
        assert stats.oldest_age < 100
        queue.ack(leased)
        consumer.ack(consumed)
        mortal = queue.fetch()
        assert 0 <= time.time() - mortal.enqueued_at < 100
        assert round(mortal.expires_at - mortal.enqueued_at) == 300


def step_back(path, offset):
    with spillq.open(path) as store:
        queue = store.declare_queue("q")
        queue.enqueue(b"leased")
        queue.fetch(lease=0.2)
        queue.enqueue(b"delayed", delay=0.2)
        queue.enqueue(b"mortal", ttl=0.2)
        step_clock(offset, -600)
        store.declare_queue("empty").fetch(timeout=0.3)  # time.sleep fails under libfaketime
        store.sweep()
        assert drain(queue) == [b"leased", b"delayed"]
        assert queue.stats().expired == 1


def step_and_copy(path, offset):
    import json
    import shutil

    from cli.cli_tools import run

    with spillq.open(path) as store:
        queue = store.declare_queue("q")
        queue.enqueue(b"before", ttl=300)
        queue.enqueue(b"delayed", delay=300)
        checkpoints = store.stats().checkpoints
        step_clock(offset, 6000)
        queue.enqueue(b"after", ttl=300)
        while store.stats().checkpoints == checkpoints:
            store.declare_queue("empty").fetch(timeout=0.05)
        shutil.copytree(path, path.with_name("killed"))
    text = run("export", path, "-").stdout
    times = [json.loads(line).get("enqueued_at_us") for line in text.splitlines()]
    assert [abs(at / 1e6 - time.time()) < 100 for at in times if at] == [True] * 3
    assert run("import", path.with_name("imported"), "-", "--create", input=text).exit_code == 0
    assert run("repair", path, path.with_name("repaired")).exit_code == 0
    for name in (path.name, "killed", "imported", "repaired"):
        with spillq.open(path.with_name(name)) as store:
            store.sweep()
            found = list(store.queues["q"].browse())
            left = [(each.body, round(each.expires_at - time.time(), -2)) for each in found]
            assert left == [(b"before", 300), (b"after", 300)]
            assert store.queues["q"].stats().delayed == 1


def step_with_no_timer(path, offset):
    import shutil

    with spillq.open(path) as store:
        store.declare_queue("q").enqueue(b"before")
        step_clock(offset, 6000)
        while store.stats().checkpoints == 0:
            store.declare_queue("empty").fetch(timeout=0.05)
        shutil.copytree(path, path.with_name("killed"))
    with spillq.open(path.with_name("killed")) as store:
        assert abs(store.queues["q"].fetch().enqueued_at - time.time()) < 100


@pytest.mark.parametrize("step", [step_forward, step_back, step_and_copy, step_with_no_timer])
def test_durations_hold_across_a_step(path, offset, step):
    child_process.run(step, path, offset)


def step_before_the_first_commit(path, offset):
    from store_tools import die

    with spillq.open(path) as store:
        store.declare_queue("q")
    store = spillq.open(path, sync="always")
    step_clock(offset, 3600)
    store.queues["q"].enqueue(b"mortal", ttl=600)
    die()


def drain_and_print(path):
    with spillq.open(path) as store:
        print(drain(store.queues["q"]))


def test_a_step_is_on_disk_before_a_later_message_is_confirmed(path, offset):
    child_process.run_until_killed(step_before_the_first_commit, path, offset)
    assert child_process.run(drain_and_print, path) == "[b'mortal']"
