"""What the system or another program takes from under an open store fails it, and kills nobody."""

import os
import resource
import shutil
import signal

import child_process
import pytest
from store_tools import drain, segments, wait_until

import spillq


def delete(path):
    shutil.rmtree(path)


def empty(path):
    for file in path.iterdir():
        file.unlink()


def move(path):
    path.rename(path.with_name("elsewhere"))


def replace_with_a_copy(path):
    move(path)
    shutil.copytree(path.with_name("elsewhere"), path)


def replace_its_files(path):
    for file in list(path.iterdir()):
        shutil.copy(file, path / "copy").replace(file)


def deleting(name):
    def delete_file(path):
        (segments(path)[-1] if name == "segment" else path / name).unlink()

    return pytest.param(delete_file, id=name)


MISHAPS = [delete, empty, move, replace_with_a_copy, replace_its_files]
MISHAPS += map(deleting, ["segment", "spillq.root", "spillq.index", "spillq.lock"])


@pytest.mark.parametrize("mishap", MISHAPS)
def test_nothing_is_confirmed_that_the_next_open_would_not_find(path, mishap):
    store = spillq.open(path, background=False)
    queue = store.declare_queue("q")
    before = queue.enqueue(b"before")
    store.sync()
    mishap(path)
    with pytest.raises(spillq.StoreFailedError, match="deleted, moved or replaced"):
        store.wait_confirmed(queue.enqueue(b"after"))
    assert store.confirmed == before
    with pytest.raises(spillq.StoreFailedError):
        queue.enqueue(b"later")
    with pytest.raises(spillq.StoreFailedError):
        store.close()


def test_a_descriptor_that_comes_to_stand_for_another_segment_fails_nothing(path):
    with spillq.open(path, segment_size=1 << 16, background=False) as store:
        queue = store.declare_queue("q")
        for _ in range(20):
            assert store.wait_confirmed(queue.enqueue(bytes(20_000)))
        assert len(segments(path)) > 4


def test_a_background_commit_finds_out_unasked(path):
    store = spillq.open(path)
    queue = store.declare_queue("q")
    store.sync()
    delete(path)
    with pytest.raises(spillq.StoreFailedError, match="deleted"):
        wait_until(lambda: not queue.enqueue(b""))
    assert store.confirmed == 0
    with pytest.raises(spillq.StoreFailedError):
        store.close()


def test_a_link_that_is_pointed_elsewhere_replaces_the_directory(tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    (link := tmp_path / "link").symlink_to("first")
    store = spillq.open(link, sync="always")
    queue = store.declare_queue("q")
    link.unlink()
    link.symlink_to("second")
    with pytest.raises(spillq.StoreFailedError, match="replaced"):
        queue.enqueue(b"")
    with pytest.raises(spillq.StoreFailedError):
        store.close()


# ---- The mapped ring ----


def cut_the_ring(path, call, reporter):
    import faulthandler

    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        if reporter == "before":
            faulthandler.enable(nowhere)
        store = spillq.open(path, background=False)
        if reporter == "after":
            faulthandler.enable(nowhere)
        queue = store.declare_queue("q")
        queue.enqueue_many([b"first", b"second"])
        queue.enqueue(b"third")
        held = queue.fetch()
        store.sync()
        queue.enqueue(b"transient", persistent=False)
        queue.extend_lease(held, None)
        if call == "sync":
            queue.enqueue(b"unconfirmed")
        os.truncate(path / "spillq.ring", 0)
        calls = {
            "enqueue": lambda: queue.enqueue(b"lost"),
            "batch": lambda: queue.enqueue_many([b"lost"] * 3),
            "fetch": queue.fetch,
            "peek": queue.peek,
            "ack": lambda: queue.ack(held),
            "sync": store.sync,
        }
        for each in (calls[call], queue.stats):
            try:
                each()
            except spillq.StoreFailedError as error:
                print("mapped ring" in str(error))
        os._exit(0)


@pytest.mark.parametrize(
    ("call", "reporter"),
    [
        *((call, None) for call in ("enqueue", "batch", "fetch", "peek", "ack", "sync")),
        ("enqueue", "before"),
        ("enqueue", "after"),
    ],
)
def test_a_ring_that_is_cut_fails_the_store_and_loses_nothing_confirmed(
    path, open_store, call, reporter
):
    assert child_process.run(cut_the_ring, path, call, reporter).split() == ["True", "True"]
    assert drain(open_store().queues["q"]) == [b"first", b"second", b"third"]


def meet_another_bus_error(path, how):
    import mmap

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with spillq.open(path), (path / "other").open("w+b") as other:
        other.truncate(4096)
        mapped = mmap.mmap(other.fileno(), 4096)
        other.truncate(0)
        if how == "fault":
            mapped[0] = 1
        else:
            os.kill(os.getpid(), signal.SIGBUS)


@pytest.mark.parametrize("how", ["fault", "kill"])
def test_a_bus_error_that_is_not_the_rings_still_ends_the_process(path, how):
    child_process.run(meet_another_bus_error, path, how, status=-signal.SIGBUS)
