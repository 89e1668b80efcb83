"""A body that changes while it is enqueued. The race is the point, so ThreadSanitizer objects."""

import contextlib
import itertools
import threading

import pytest
from store_tools import KIB, MIB, drain


@pytest.mark.parametrize("ring", [True, False])
@pytest.mark.parametrize("size", [20 * KIB, 2 * MIB])
def test_the_stored_checksum_matches_the_stored_bytes(open_store, reopen, size, ring):
    store = open_store(ring=ring)
    queue = store.declare_queue("q")
    body, stop = bytearray(size), threading.Event()

    def scribble():
        for value in itertools.cycle(range(256)):
            body[:size:512] = bytes([value]) * (size // 512)
            with contextlib.suppress(BufferError):
                body.extend(bytes(512) if len(body) == size else b"")
                del body[size:]
            if stop.is_set():
                return

    scribbler = threading.Thread(target=scribble)
    scribbler.start()
    try:
        for _ in range(5):
            queue.enqueue(body)
            queue.enqueue_many([body, body])
    finally:
        stop.set()
        scribbler.join()
    assert len(drain(reopen(store).queues["q"])) == 15
