"""The store's lock, fork, signals and exit."""

import atexit
import os
import resource
import signal
import sys
import threading
import time

import pytest
from child_process import run, run_until_killed, started
from store_tools import KIB, PATIENCE, die, drain, file_contents, run_in_threads

import spillq


def try_to_open(path):
    try:
        spillq.open(path, segment_size=4 * KIB).close()
    except spillq.StoreLockedError:
        print("locked")


def test_a_second_open_is_refused_and_leaves_others_locked_out(store, queue, path, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(path)
    for alias in (path, link, path / ".." / path.name):
        with pytest.raises(spillq.StoreLockedError):
            spillq.open(alias)
    for file in path.iterdir():
        file.read_bytes()  # closing any descriptor of a file drops a classic POSIX lock
    assert run(try_to_open, path) == "locked"
    queue.enqueue(b"a")
    store.close()
    assert run(try_to_open, link) == ""


@pytest.mark.parametrize("call", ["fetch", "fetch_many", "wait_confirmed"])
def test_ctrl_c_ends_a_blocked_call_and_the_store_goes_on(path, call):
    def block(path, call):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with spillq.open(path, segment_size=4 * KIB) as store:
            queue = store.declare_queue("q")
            try:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                {
                    "fetch": lambda: queue.fetch(timeout=None),
                    "fetch_many": lambda: queue.fetch_many(2, timeout=3600),
                    "wait_confirmed": lambda: store.wait_confirmed(10**15),
                }[call]()
            except KeyboardInterrupt:
                queue.enqueue(b"after")
                print(drain(queue))

    assert run(block, path, call) == "[b'after']"


def test_a_signal_handler_may_use_the_store_that_is_being_waited_on(path):
    def block(path):
        store = spillq.open(path, segment_size=4 * KIB)
        queue = store.declare_queue("q")
        signal.signal(signal.SIGALRM, lambda *_: queue.enqueue(b"from the handler"))
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        print(queue.fetch(timeout=None).body)
        signal.signal(signal.SIGALRM, lambda *_: store.close())
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            queue.fetch(timeout=None)
        except spillq.StoreClosedError:
            print("closed")

    assert run(block, path) == "b'from the handler'\nclosed"


def test_a_forked_child_is_refused_and_neither_flushes_nor_unlocks(path, open_store):
    def fork(path):
        def refuses(error, call):
            try:
                call()
            except error as refusal:
                return str(refusal)
            raise AssertionError(f"{call} was not refused")

        store = spillq.open(path, segment_size=64 * KIB)
        queue = store.declare_queue("q")
        queue.enqueue_many([bytes(8 * KIB), b"ready"])
        held = queue.fetch()
        store.sync()
        threading.Thread(target=store.wait_confirmed, args=(10**15,), daemon=True).start()
        before = file_contents(path)
        if os.fork() == 0:
            for call in [
                lambda: queue.enqueue(b"from the child"),
                lambda: queue.ack(held),
                lambda: store.declare_queue("new"),
                lambda: store.confirmed,
                lambda: store.backup(path.with_name("copy")),
                *(queue.fetch, queue.purge, queue.stats, store.sync, store.compact),
            ]:
                assert "fork" in refuses(spillq.StoreClosedError, call)
            assert held.view == bytes(8 * KIB)
            store.close()
            refuses(spillq.StoreLockedError, lambda: spillq.open(path))
            sys.exit()
        assert os.wait()[1] == 0
        assert file_contents(path) == before
        refuses(spillq.StoreLockedError, lambda: spillq.open(path))
        queue.ack(held)
        queue.enqueue(b"from the parent")
        die()

    run_until_killed(fork, path)
    assert drain(open_store().queues["q"]) == [b"ready", b"from the parent"]


@pytest.mark.parametrize("ending", ["killed", "closes"])
def test_a_forked_child_does_not_keep_the_lock(path, open_store, ending):
    def leave_a_child(path, ending):
        store = spillq.open(path, segment_size=4 * KIB)
        store.declare_queue("q").enqueue(b"a")
        if os.fork() == 0:
            print("forked")
            print(input())
            os._exit(0)
        die() if ending == "killed" else store.close()

    with started(leave_a_child, path, ending) as parent:
        assert parent.stdout.readline() == "forked\n"
        parent.wait(PATIENCE)
        assert drain(open_store().queues["q"]) == [b"a"]
        print("still alive", file=parent.stdin, flush=True)
        assert parent.stdout.readline() == "still alive\n"


def test_children_forked_from_a_busy_parent_can_open_stores_of_their_own(tmp_path):
    def fork(directory):
        def work():
            while True:
                store.fanout([queue], bytes(5000))
                queue.ack(queue.fetch())
                store.sync()

        store = spillq.open(directory / "parent", segment_size=64 * KIB)
        queue = store.declare_queue("q")
        threading.Thread(target=work, daemon=True).start()
        for _ in range(8):
            if os.fork() == 0:
                with spillq.open(directory / "child", segment_size=4 * KIB) as own:
                    store.close()
                    own.wait_confirmed(own.declare_queue("q").enqueue(b"a"))
                    print(len(own.queues["q"]), end="")
                sys.exit()
            assert os.wait()[1] == 0

    assert run(fork, tmp_path) == "12345678"


@pytest.mark.parametrize("daemon", ["none", "waiting", "working"])
def test_exit_without_close_is_quiet_and_confirms_everything(path, open_store, daemon):
    def leave(path, daemon):
        def work():
            while daemon == "working":
                other.enqueue(bytes(5000))
                other.ack(other.fetch())
            other.fetch(timeout=None)

        global store
        store = spillq.open(path, segment_size=64 * KIB)
        other = store.declare_queue("other")
        if daemon != "none":
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.02)
        atexit.register(store.declare_queue("q").enqueue, b"from an exit handler")
        store.queues["q"].enqueue(b"last")

    run(leave, path, daemon)
    # What is still only in the ring would be lost to a power cut.
    assert b"from an exit handler" in b"".join(file.read_bytes() for file in path.glob("*.seg"))
    assert drain(open_store().queues["q"]) == [b"last", b"from an exit handler"]


def test_threads_that_wait_for_a_failing_commit_all_return_and_the_next_succeeds(path):
    def sync_while_writes_fail(path):
        store = spillq.open(path, background=False)
        queue = store.declare_queue("q")
        queue.enqueue(bytes(5000))
        store.sync()
        failures = []

        def produce():
            for _ in range(20):
                queue.enqueue(b"a")
                try:
                    store.sync()
                except spillq.SpillqError as error:
                    failures.append(error)

        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        run_in_threads(*[produce] * 8)
        print(len(failures), store.stats().ready - store.confirmed)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        run_in_threads(*[produce] * 8)
        print(len(failures), store.stats().ready - store.confirmed)

    assert run(sync_while_writes_fail, path).split() == ["160", "160", "160", "0"]
