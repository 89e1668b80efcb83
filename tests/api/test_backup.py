"""Backups. Those made while other threads work are in test_threads.py."""

import stat

import pytest
from ruled_stores import life_of, ruled
from store_tools import drain, file_contents, flip_bit, locate, numbered

import spillq


@pytest.fixture
def target(tmp_path):
    return tmp_path / "copy"


def test_a_backup_is_what_a_reopen_would_find(store, queue, open_store, target):
    other = store.declare_queue("other", message_ttl=9, metadata={"k": 1})
    queue.enqueue_many([b"acked", b"held"])
    store.fanout([queue, other, store.declare_queue("scratch", durable=False)], b"shared")
    queue.enqueue(b"transient", persistent=False)
    queue.ack(queue.fetch())
    held = queue.fetch()
    store.backup(target)
    queue.ack(held)
    queue.enqueue(b"later")
    copy = open_store(target)
    assert {name: drain(queue) for name, queue in copy.queues.items()} == {
        "q": [b"held", b"shared"],
        "other": [b"shared"],
    }
    assert copy.queues["other"].options == other.options
    assert copy.queues["q"].enqueue(b"only in the copy") > held.id + 2
    assert drain(queue) == [b"shared", b"transient", b"later"]


def test_an_empty_store_into_an_empty_directory(store, open_store, target):
    target.mkdir()
    store.backup(str(target))
    assert {stat.S_IMODE(file.stat().st_mode) for file in target.iterdir()} == {0o600}
    assert len(open_store(target).queues) == 0


def test_a_new_volume_counts_as_empty(store, queue, open_store, target):
    (target / "lost+found").mkdir(parents=True)
    queue.enqueue(b"a")
    store.backup(target)
    assert drain(open_store(target).queues["q"]) == [b"a"]
    assert (target / "lost+found").is_dir()


@pytest.mark.parametrize("occupant", ["notes", ".hidden", "spillq.root"])
def test_a_directory_in_use_is_refused_and_left_as_it_was(store, target, occupant):
    target.mkdir()
    (target / occupant).write_bytes(b"mine")
    with pytest.raises(ValueError, match="empty"):
        store.backup(target)
    assert file_contents(target) == {occupant: b"mine"}


def test_a_store_cannot_be_its_own_backup(store, queue, path):
    queue.enqueue(b"a")
    with pytest.raises((ValueError, spillq.StoreLockedError)):
        store.backup(path)
    assert drain(queue) == [b"a"]


def test_a_closed_store_makes_no_backup(store, target):
    store.close()
    with pytest.raises(spillq.StoreClosedError):
        store.backup(target)
    assert not target.exists()


def test_damage_is_still_damage_in_the_copy(store, queue, path, open_store, target):
    damaged, sound = numbered(2)
    queue.enqueue_many([damaged, sound])
    store.close()
    flip_bit(*locate(path, damaged))
    open_store().backup(target)
    copied = open_store(target).queues["q"]
    with pytest.raises(spillq.CorruptionError):
        copied.fetch()
    assert drain(copied) == [sound]


def test_a_backup_has_routing_rules_dead_letters_and_delays(open_store, path, target):
    store = open_store(clock=spillq.ManualClock(1000))
    ruled(store)
    store.backup(target)
    store.close()
    life = life_of(target, ids=False)  # the copy gives later ones to the letters that it moves
    assert life == life_of(path, ids=False)
    assert (len(life["exchanges"]), len(life["bindings"])) == (3, 5)
    opened, *_, later = (queues for moment, queues in life.items() if not isinstance(moment, str))
    assert [len(letter["deaths"]) for letter in opened["dead"]] == [1, 1, 1, 2, 1]
    assert len(later["work"]) == len(opened["work"]) + 2
