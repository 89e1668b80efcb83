"""Damaged files: every answer is correct or a CorruptionError."""

import gc
import shutil

import pytest
from child_process import run_until_killed
from store_tools import (
    KIB,
    bodies,
    body_for,
    die,
    drain,
    flip_bit,
    locate,
    numbered,
    overwrite,
    segments,
)

import spillq

FRAME_HEADER_SIZE = 20
PAGE_SIZE = 4096
A, B, C = numbered(3)


def salvage(queue):
    """The bodies that can be fetched, and the errors met on the way."""
    found, errors = [], []
    while len(queue) > 0:
        try:
            found += bodies(queue.fetch_many(1000))
        except spillq.CorruptionError as error:
            assert error.message_id not in [earlier.message_id for earlier in errors]  # noqa: PT017
            errors.append(error)
    return found, errors


def is_whole(path, sent):
    """True if all comes back, and False if damage is reported. Anything else fails the test."""
    found = []
    try:
        with spillq.open(path, segment_size=4 * KIB) as store:
            while delivery := store.queues["q"].fetch():
                found.append(delivery.body)
    except spillq.CorruptionError:
        assert found == sent[: len(found)]
        return False
    assert found == sent
    return True


def enqueue_sync_and_die(path, count):
    store = spillq.open(path, segment_size=32 * KIB)
    for body in numbered(count):
        store.declare_queue("q").enqueue(body)
    store.sync()
    die()


@pytest.fixture
def fresh_copy(path, tmp_path):
    def fresh_copy():
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        return shutil.copytree(path, tmp_path / "copy")

    return fresh_copy


@pytest.fixture
def damaged(store, queue, path, open_store):
    """A store that has been closed, damaged in the body of B, and opened again."""
    for body in (A, B, C):
        queue.enqueue(body)
    store.close()
    segment, offset = locate(path, B)
    flip_bit(segment, offset + 50)
    return open_store()


def test_a_damaged_body_is_reported_once_by_name_and_blocks_nothing(damaged, path):
    queue = damaged.queues["q"]
    [first] = queue.fetch_many(3)
    with pytest.raises(spillq.CorruptionError) as report:
        queue.fetch_many(3)
    error, (segment, offset) = report.value, locate(path, B[:50])
    assert (error.file, error.offset) == (segment.name, offset)
    assert (error.queue, error.message_id) == ("q", first.id + 1)
    for part in (error.file, error.offset, "'q'", f"message {error.message_id}"):
        assert str(part) in str(error)
    assert (first.body, drain(queue)) == (A, [C])
    stats = queue.stats()
    assert (stats.ready, stats.ready_bytes, stats.unacked, stats.damaged) == (0, 0, 1, 1)


def test_damage_is_reported_again_at_each_open(damaged, reopen):
    for _ in range(2):
        found, errors = salvage(damaged.queues["q"])
        assert (found, len(errors)) == ([A, C], 1)
        damaged.compact()
        damaged = reopen(damaged)


@pytest.mark.parametrize("how", ["cancel", "purge", "purge with none unacked", "delete"])
def test_a_damaged_message_can_be_discarded(damaged, reopen, how):
    queue = damaged.queues["q"]
    first = queue.fetch()
    with pytest.raises(spillq.CorruptionError) as report:
        queue.fetch()
    if how == "purge with none unacked":
        queue.ack(first)
    if how == "cancel":
        assert queue.cancel(report.value.message_id)
    elif how == "delete":
        damaged.delete_queue("q")
    else:
        queue.purge()
    assert damaged.declare_queue("q").stats().damaged == 0
    left = {"cancel": [A, C], "purge": [A]}.get(how, [])
    assert drain(reopen(damaged).queues["q"]) == left


def test_peek_and_browse_report_damage_and_a_browse_goes_on(damaged):
    queue = damaged.queues["q"]
    queue.fetch()
    browser = queue.browse()
    for look in (queue.peek, browser.__next__):
        with pytest.raises(spillq.CorruptionError):
            look()
    assert bodies(browser) == [C]


@pytest.mark.parametrize("size", [100, 100 * KIB])
@pytest.mark.parametrize("part", ["body", "headers", "properties"])
def test_damage_to_a_shared_payload_is_reported_in_each_queue(store, path, open_store, part, size):
    queues = [store.declare_queue(name) for name in "ab"]
    parts = {"body": body_for("body", size), "headers": B, "properties": C}
    store.fanout(queues, parts["body"], headers={"k": B}, properties=C)
    store.fanout(queues, A)
    store.close()
    flip_bit(*locate(path, parts[part]))
    for name, queue in open_store().queues.items():
        found, [error] = salvage(queue)
        assert (found, error.queue) == ([A], name)


def test_a_repack_does_not_pass_damage_off_as_good(open_store, path):
    with open_store(segment_size=4 * KIB) as store:
        kept, passing = store.declare_queue("kept"), store.declare_queue("passing")
        sent = numbered(30)
        for body in sent:
            kept.enqueue(body)
            passing.enqueue(bytes(2000))
    segment, offset = locate(path, sent[3])
    flip_bit(segment, offset)
    store = open_store(segment_size=4 * KIB)
    store.queues["passing"].purge()
    store.compact()
    assert not segment.exists()
    found, errors = salvage(store.queues["kept"])
    assert (found, len(errors)) == (sent[:3] + sent[4:], 1)


def test_a_missing_segment_is_reported_and_other_queues_work(open_store, path):
    sent = numbered(100)
    with open_store(segment_size=4 * KIB) as store:
        store.declare_queue("untouched").enqueue(b"safe")
        for body in sent:
            store.declare_queue("q").enqueue(body)
    middle = segments(path)[1]
    survivors = [body for body in sent if body not in middle.read_bytes()]
    middle.unlink()
    store = open_store()
    found, errors = salvage(store.queues["q"])
    assert found == survivors
    assert [error.file for error in errors] == [middle.name] * (100 - len(survivors))
    store.queues["untouched"].enqueue(b"new")
    assert drain(store.queues["untouched"]) == [b"safe", b"new"]


@pytest.mark.parametrize("closed", [False, True], ids=["killed", "closed"])
def test_any_one_file_zeroed_cut_or_removed(path, fresh_copy, closed):
    run_until_killed(enqueue_sync_and_die, path, 10)
    if closed:
        spillq.open(path, segment_size=4 * KIB).close()
    harms = {
        "zeroed": lambda file: overwrite(file, 0, bytes(file.stat().st_size)),
        "halved": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
        "cut to 700 bytes": lambda file: file.write_bytes(file.read_bytes()[:700]),
        "emptied": lambda file: file.write_bytes(b""),
        "removed": lambda file: file.unlink(),
    }
    outcomes = set()
    for original in sorted(path.iterdir()):
        for name, harm in harms.items():
            print(original.name, name)
            copy = fresh_copy()
            harm(copy / original.name)
            outcomes.add(is_whole(copy, numbered(10)))
    gc.collect()  # a half-built store that complained as it went would fail the test
    assert outcomes == {True, False}


def test_a_flipped_header_bit_in_a_confirmed_frame_is_never_a_torn_tail(path):
    run_until_killed(enqueue_sync_and_die, path, 100)
    segment, body_at = locate(path, body_for(49))
    for offset in range(body_at - FRAME_HEADER_SIZE, body_at):
        for bit in range(8):
            flip_bit(segment, offset, bit)
            with pytest.raises(spillq.CorruptionError) as report:
                spillq.open(path, segment_size=4 * KIB)
            assert report.value.file == segment.name
            assert report.value.offset == body_at - FRAME_HEADER_SIZE
            flip_bit(segment, offset, bit)
    assert is_whole(path, numbered(100))


def test_damage_to_the_last_confirmed_body_is_never_a_torn_tail(path):
    run_until_killed(enqueue_sync_and_die, path, 3)
    flip_bit(*locate(path, C))
    assert not is_whole(path, [A, B, C])


def test_a_flipped_bit_in_any_page_of_the_index_or_the_root(open_store, path, fresh_copy):
    sent = numbered(300)
    with open_store(segment_size=4 * KIB) as store:
        store.declare_queue("q").enqueue_many(sent)
    for name, expected in [("spillq.root", {True}), ("spillq.index", {False})]:
        data, outcomes = (path / name).read_bytes(), set()
        for start in range(0, len(data), PAGE_SIZE):
            if any(data[start : start + PAGE_SIZE]):
                copy = fresh_copy()
                flip_bit(copy / name, start + 40)
                outcomes.add(is_whole(copy, sent))
        assert expected <= outcomes <= expected | {True}


def test_a_body_that_is_a_copy_of_a_segment_makes_no_phantoms(path, open_store):
    def enqueue_own_segments(path):
        store = spillq.open(path, segment_size=4 * KIB)
        queue = store.declare_queue("q")
        for body in numbered(20):
            queue.enqueue(body)
        store.sync()
        image = segments(path)[0].read_bytes()
        path.with_name("image").write_bytes(image)
        queue.enqueue_many([b"before", image, b"after"])
        queue.ack_many([d for d in queue.fetch_many(99) if d.body != image])
        die()

    run_until_killed(enqueue_own_segments, path)
    store = open_store(segment_size=4 * KIB)
    store.compact()
    assert drain(store.queues["q"]) == [path.with_name("image").read_bytes()]
