"""Opening and closing, and the files that a store makes."""

import gc
import os
import shutil
import stat
import struct
from pathlib import Path

import pytest
from store_tools import KIB, MIB, crc32c, disk_use, drain, file_contents, numbered

import spillq

ROOT_COPY_SIZE = 4096
ROOT_VERSION_AT, ROOT_CHECK_AT = 8, 12


def test_every_error_is_a_spillq_error():
    errors = [getattr(spillq, name) for name in spillq.__all__ if name.endswith("Error")]
    assert len(errors) == 12
    assert all(issubclass(error, spillq.SpillqError) for error in errors)


@pytest.mark.parametrize("torn_copy", [0, 1])
def test_no_id_is_given_again_if_only_the_root_of_the_last_close_is_left(
    open_store, tmp_path, torn_copy
):
    with open_store(tmp_path / "store") as store:
        store.declare_queue("q").enqueue(b"confirmed")
    shutil.copytree(tmp_path / "store", tmp_path / "cut")
    with open_store(tmp_path / "store") as store:
        unconfirmed = store.queues["q"].enqueue(b"lost in a power cut")
    with (tmp_path / "cut" / "spillq.root").open("r+b") as root:
        root.seek(torn_copy * ROOT_COPY_SIZE)
        root.write(bytes(512))
    queue = open_store(tmp_path / "cut").queues["q"]
    assert queue.enqueue(b"new") > unconfirmed
    assert queue.fetch().body == b"confirmed"


@pytest.mark.parametrize("convert", [str, os.fsencode, Path])
def test_a_path_of_any_kind(open_store, tmp_path, convert):
    directory = tmp_path / "a store é"
    with open_store(convert(directory)) as store:
        store.declare_queue("q")
    assert list(open_store(directory).queues) == ["q"]


def test_a_relative_path_survives_a_change_of_directory(open_store, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    store = open_store(path.name, segment_size=4 * KIB)
    monkeypatch.chdir(path)
    sent = numbered(100)
    for body in sent:
        store.declare_queue("q").enqueue(body)
    store.close()
    assert drain(open_store().queues["q"]) == sent


def test_a_path_that_is_a_file_is_refused(path):
    path.write_bytes(b"mine")
    with pytest.raises(spillq.SpillqError, match=path.name):
        spillq.open(path)
    assert path.read_bytes() == b"mine"


def test_other_files_in_the_directory_are_left_alone(open_store, reopen, path):
    path.mkdir()
    (path / "notes.seg").write_bytes(b"mine")
    reopen(open_store()).compact()
    assert (path / "notes.seg").read_bytes() == b"mine"


def test_files_are_private_whatever_the_umask(open_store, path):
    umask = os.umask(0)
    try:
        with open_store(segment_size=4 * KIB) as store:
            for body in numbered(100):
                store.declare_queue("q").enqueue(body)
    finally:
        os.umask(umask)
    assert stat.S_IMODE(path.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in path.iterdir()} == {0o600}


def test_an_empty_store_takes_at_most_32_mebibytes(path):
    for _ in range(4):
        with spillq.open(path) as store:
            assert disk_use(path) <= 32 * MIB
            queue = store.declare_queue("q")
            queue.enqueue(b"a")
            drain(queue)
    assert disk_use(path) <= 32 * MIB


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's /proc")
@pytest.mark.parametrize("ring", [True, False])
def test_only_the_ring_is_mapped(open_store, path, ring):
    def mapped():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {Path(line.split()[-1]).name for line in lines if str(path) in line}

    with open_store(ring=ring) as store:
        store.declare_queue("q").enqueue(b"a")
        assert mapped() == ({"spillq.ring"} if ring else set())
    assert mapped() == set()


def test_a_newer_format_is_refused_by_name_and_left_untouched(open_store, path):
    open_store(segment_size=4 * KIB).close()
    root = bytearray((path / "spillq.root").read_bytes())
    for start in (0, ROOT_COPY_SIZE):
        struct.pack_into("<II", root, start + ROOT_VERSION_AT, 77, 0)
        check = crc32c(root[start : start + ROOT_COPY_SIZE])
        struct.pack_into("<I", root, start + ROOT_CHECK_AT, check)
    (path / "spillq.root").write_bytes(root)
    before = file_contents(path)
    with pytest.raises(spillq.SpillqError, match=r"format version 77.*[Uu]pgrade") as refusal:
        spillq.open(path)
    assert not isinstance(refusal.value, spillq.CorruptionError)
    assert file_contents(path) == before


def test_a_closed_store_refuses_every_call(store, queue):
    queue.enqueue_many([b"a", b"b"])
    held, browser = queue.fetch(), queue.browse()
    store.close()
    store.close()
    for call in [
        lambda: store.declare_queue("q"),
        lambda: store.delete_queue("missing"),
        lambda: store.fanout([queue], b""),
        lambda: store.wait_confirmed(10**9),
        lambda: queue.enqueue(b""),
        lambda: queue.enqueue_many([]),
        lambda: queue.fetch(timeout=None),
        lambda: queue.fetch_many(1),
        lambda: queue.ack(held),
        lambda: queue.ack_many([held]),
        lambda: queue.requeue(held),
        lambda: queue.requeue_many([held]),
        lambda: queue.reject(held),
        lambda: queue.cancel(1),
        lambda: len(queue),
        lambda: next(browser),
        *(store.sync, store.sweep, store.compact, store.stats, store.__enter__),
        *(queue.peek, queue.browse, queue.purge, queue.sweep, queue.stats),
    ]:
        with pytest.raises(spillq.StoreClosedError):
            call()
    assert (held.body, queue.name) == (b"a", "q")


def test_leaving_a_with_block_closes_even_on_an_error(path):
    with pytest.raises(KeyError), spillq.open(path) as store:
        store.queues["missing"]
    with pytest.raises(spillq.StoreClosedError):
        store.sync()


def test_a_queue_keeps_its_store_open_and_a_delivery_does_not(path, open_store):
    queue = spillq.open(path, clock=spillq.ManualClock(start=5)).declare_queue("q")
    gc.collect()
    queue.enqueue(bytes(8 * KIB))
    delivery = queue.fetch()
    with pytest.raises(spillq.StoreLockedError):
        spillq.open(path)
    del queue
    store = open_store()
    assert (len(store.queues["q"]), store.stats().replayed_frames) == (1, 0)
    assert (delivery.body, delivery.enqueued_at) == (bytes(8 * KIB), 5)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux's /proc")
def test_close_gives_back_every_descriptor(open_store, path):
    def descriptors():
        targets = [link.resolve() for link in Path("/proc/self/fd").iterdir()]
        return [target for target in targets if target.is_relative_to(path)]

    store = open_store(segment_size=4 * KIB)
    queue = store.declare_queue("q")
    for body in numbered(200):
        queue.enqueue(body)
    store.sync()
    queue.fetch_many(200)
    with pytest.raises(spillq.StoreLockedError):
        spillq.open(path)
    assert descriptors()
    store.close()
    assert descriptors() == []
