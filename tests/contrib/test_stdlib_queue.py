"""What `spillq.contrib.queue` adds to `queue.Queue`. `make host-suites` checks what it inherits."""

import json
import pickle
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from child_process import run_until_killed
from store_tools import PATIENCE, flip_bit, locate, numbered, run_in_threads

import spillq
from spillq.contrib.queue import Queue


def left_in(path, **options):
    with Queue(path, **options) as items:
        return [items.get_nowait() for _ in range(items.qsize())]


def filled(path, *items, **options):
    made = Queue(path, **options)
    for item in items:
        made.put(item)
    return made


def test_a_kill_loses_no_item_that_was_not_done(path):
    def child(path):
        from spillq.contrib.queue import Queue

        items = Queue(path)
        for item in (b"done", b"taken", b"waiting"):
            items.put(item)
        items.get()
        items.task_done()
        items.get()
        die()  # noqa: F821

    run_until_killed(child, path)
    with Queue(path, maxsize=2) as items:
        assert (items.unfinished_tasks, items.full()) == (2, True)
    assert left_in(path) == [b"taken", b"waiting"]


def test_task_done_removes_the_item_of_its_own_thread(path):
    with filled(path, b"slow", b"quick") as items:
        items.get()
        run_in_threads(lambda: (items.get(), items.task_done()))
    assert left_in(path) == [b"slow"]


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize(("done", "left"), [(1, [b"a", b"b"]), (2, [])])
def test_nothing_is_removed_until_it_is_certain_what_is_done(path, elsewhere, done, left):
    with filled(path, b"a", b"b") as items:
        items.get(), items.get()
        for _ in range(done):
            run_in_threads(items.task_done) if elsewhere else items.task_done()
    assert left_in(path) == left


def test_a_task_done_before_any_get_removes_nothing_later(path):
    with filled(path, b"a", b"b") as items:
        items.task_done()
        items.get()
    assert left_in(path) == [b"a", b"b"]


def test_auto_ack_removes_an_item_as_it_is_taken(path):
    with filled(path, b"a", b"b", auto_ack=True) as items:
        items.get()
    assert left_in(path) == [b"b"]


def test_threads_get_each_item_once_through_a_short_queue(path):
    sent, got = numbered(500), []
    with Queue(path, 3) as items:

        def work():
            while item := items.get():
                got.append(item)
                items.task_done()
            items.task_done()

        def send():
            for item in [*sent, b"", b"", b""]:
                items.put(item)
            items.join()

        run_in_threads(work, work, work, send)
    assert (sorted(got), left_in(path)) == (sorted(sent), [])


@pytest.mark.parametrize("serializer", [json, pickle])
def test_a_serializer_stores_objects(path, serializer):
    filled(path, {"é": [1]}, None, serializer=serializer).close()
    assert left_in(path, serializer=serializer) == [{"é": [1]}, None]


def test_what_cannot_be_stored_is_refused(path):
    with pytest.raises(TypeError, match="dumps and loads"):
        Queue(path, serializer=json.dumps)
    with pytest.raises(ValueError, match="one process"):
        Queue(path, shared=True)
    with Queue(path, 1) as items:
        with pytest.raises(ValueError, match="timeout"):
            items.put(b"", timeout=-1)
        with pytest.raises(TypeError, match="serializer"):
            items.put("text")
        assert (items.qsize(), items.unfinished_tasks) == (0, 0)


def test_an_item_that_cannot_be_read_is_kept_and_holds_nothing_up(path):
    filled(path, b"not json", b'"damaged"', b"1").close()
    flip_bit(*locate(path, b'"damaged"'))
    with Queue(path, serializer=json) as items:
        with pytest.raises(json.JSONDecodeError):
            items.get()
        with pytest.raises(spillq.CorruptionError):
            items.get()
        assert items.get() == 1
        items.task_done()
        items.join()
    with Queue(path) as items:
        assert (items.qsize(), items.get()) == (2, b"not json")


@pytest.mark.parametrize("call", ["get", "put", "join"])
def test_close_ends_a_wait(path, call):
    items = filled(path, *[b""] * (call != "get"), maxsize=1)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(getattr(items, call), *[b""] * (call == "put"))
        threading.Timer(0.05, items.close).start()
        assert isinstance(waiting.exception(PATIENCE), spillq.StoreClosedError)


@pytest.mark.skipif(sys.version_info < (3, 13), reason="there is no shutdown")
def test_an_immediate_shutdown_keeps_the_items_for_the_next_open(path):
    with filled(path, b"a", b"b", auto_ack=True) as items:
        items.shutdown(immediate=True)
        items.join()
        with pytest.raises(queue.ShutDown):
            items.get()
    assert left_in(path) == [b"a", b"b"]
