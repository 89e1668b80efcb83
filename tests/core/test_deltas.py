"""Leaves that leave the cache as deltas, and are written once by the next checkpoint."""

import random

import pytest
from folder_disk import flip
from hypothesis import given, settings
from hypothesis import strategies as st
from index_tree import Entry, Tree, key_of
from internals import CoreError, core, ffi
from seeded import seeded

LEAF, ITEM = core.SQ_LEAF_ITEMS, ffi.sizeof("sq_item")
LEAVES, CACHE = 500, 64

values = st.sampled_from([bytes(ITEM - 16), b"\1" * (ITEM - 16), bytes(range(ITEM - 16))])


def leaves(least):
    return st.dictionaries(st.integers(0, 60), values, min_size=least, max_size=LEAF)


def page_of(items):
    page = ffi.new("sq_page *", {"count": len(items)})
    for item, (id, value) in zip(page.items, sorted(items.items()), strict=False):
        item.key.minor = id
        ffi.buffer(ffi.addressof(item))[16:] = value
    return page


@settings(seeded)
@given(old=leaves(1), new=leaves(0), room=st.sampled_from([100, 1000, 5000]))
def test_a_difference_gives_the_items_back_or_is_refused(old, new, room):
    base, wanted, page = page_of(old), page_of(new), ffi.new("sq_page *")
    steps = ffi.new("uint8_t[]", room)
    size = core.sq_difference_make(base, wanted.items, len(new), steps, room)
    most = 4 + (ITEM + 5) * len(new.items() - old.items()) + 2 * len(old.keys() - new.keys())
    assert size <= min(room, most + len(old))
    if size == 0:
        assert most + ITEM + len(old) >= room
        return
    assert core.sq_difference_apply(steps, base, page)
    assert ffi.buffer(page)[:] == ffi.buffer(wanted)[:]
    base.count -= 1
    assert not core.sq_difference_apply(steps, base, page)


@pytest.fixture
def tree(disk):
    with Tree(disk, CACHE, keyed=True) as opened:
        for id in range(LEAVES * LEAF):
            opened.put(key_of(1, id), Entry())
        opened.checkpoint()
        opened.reopen()
        yield opened


def scatter(tree, count):
    ids = random.Random(0).sample(range(LEAVES * LEAF), count)
    for id in ids:
        tree.put(key_of(1, id), Entry(id + 1))
        assert tree.nodes.buffers.in_use <= CACHE + 4
    return {key_of(1, id): id + 1 for id in ids}


def changed(tree):
    return {key: entry.value for key, entry in tree.find() if entry.value}


def test_scattered_changes_write_each_leaf_about_once(tree):
    expected = scatter(tree, 4 * LEAVES)
    tree.checkpoint()
    assert tree.pages.writes < 1.5 * LEAVES
    assert (tree.nodes.deltas.count, tree.nodes.deltas.block_count) == (0, 0)
    assert tree.nodes.buffers.in_use <= CACHE + 4
    tree.reopen()
    assert changed(tree) == expected


def test_deltas_that_outgrow_the_cache_are_written_instead(tree):
    expected = scatter(tree, 40 * LEAVES)
    assert tree.pages.writes > LEAVES
    assert changed(tree) == expected


def test_a_base_outlasts_a_batch_that_is_not_written(tree):
    expected = scatter(tree, LEAVES)
    tree.stage()
    tree.unstage(written=False)
    assert changed(tree) == expected
    tree.reopen()
    assert changed(tree) == {}


def test_a_damaged_base_is_reported_and_the_checkpoint_waits_for_it(tree, disk):
    expected = scatter(tree, LEAVES)
    branch = core.sq_children(tree.nodes.root)[0]
    page = next(slot.link.page for slot in branch.slots[0 : branch.count] if slot.delta)
    damage = (disk.path / "spillq.index", page * core.SQ_PAGE_SIZE + 100)
    flip(*damage)
    for attempt in (tree.checkpoint, lambda: changed(tree)):
        with pytest.raises(CoreError, match="fails its checksum"):
            attempt()
    flip(*damage)
    tree.checkpoint()
    tree.reopen()
    assert changed(tree) == expected
