"""The B+tree's shape and cost, and what it does with a disk that lets it down."""

import errno
import random

import pytest
from folder_disk import flip, overwrite
from index_tree import (
    DELAYED,
    END_KEY,
    FIRST_KEY,
    GHOST,
    HELD,
    READY,
    Entry,
    Tree,
    key_of,
    pages_in,
)
from internals import NEVER, CoreError, core, must

LEAF, PAGE = core.SQ_LEAF_ITEMS, core.SQ_PAGE_SIZE
MANY = 200 * LEAF


@pytest.fixture
def tree(disk):
    with Tree(disk, cache=8) as opened:
        yield opened


def fill(tree, ids, generation=1):
    for id in ids:
        tree.put(key_of(generation, id), Entry(id))


def take_turns(tree, queues, ids):
    for id in ids:
        for generation in range(queues):
            tree.put(key_of(generation, id * queues + generation), Entry(id))


def values(tree, **query):
    return [entry.value for _, entry in tree.find(**query)]


def test_one_queue_leaves_full_pages_behind_it(tree):
    fill(tree, range(MANY))
    assert tree.audit() == {0: MANY // LEAF, 1: 4, 2: 1}


def test_queues_that_grow_side_by_side_leave_nearly_full_pages(tree):
    for id in range(MANY // 5):
        for generation in range(5):
            tree.put(key_of(generation, id), Entry())
    assert tree.audit()[0] <= MANY / LEAF / 0.9


def test_many_short_queues_come_to_have_full_pages_of_their_own(disk):
    with Tree(disk, cache=1000) as tree:
        take_turns(tree, queues=100, ids=range(2 * LEAF))
        assert tree.audit()[0] <= 200 / 0.85


@pytest.mark.parametrize("cache", [1, 1000])
@pytest.mark.parametrize("share", [1, 0.5, 0.05])
def test_bulk_insertion_takes_no_more_pages_than_it_claims(disk, cache, share):
    queues, chance = range(1200), random.Random(0)
    with Tree(disk, cache) as tree:
        for id in range(12):
            keys = [key_of(queue, id) for queue in queues if id < 6 or chance.random() < share]
            tree.checkpoint()
            before = pages_in(tree.pages.live, tree.pages.words)
            claimed = tree.claim_in_bulk(keys)
            tree.put_in_bulk(dict.fromkeys(keys, Entry(id)))
            tree.checkpoint()
            assert len(pages_in(tree.pages.live, tree.pages.words) - before) <= claimed
        if share == 1:
            full = 12 * len(queues) / LEAF
            assert tree.audit()[0] <= full + 4
            if cache > 1:  # or else a branch is claimed again each time that it is read
                assert claimed <= 1.1 * full


def test_random_insertion_leaves_pages_over_half_full(tree):
    fill(tree, random.Random(1).sample(range(MANY), MANY))
    assert tree.audit()[0] <= MANY / LEAF / 0.55


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
def test_sparse_leaves_merge_and_an_emptied_tree_is_one_page(tree, order):
    ids = list(range(MANY))[:: -1 if order == "falling" else 1]
    if order == "shuffled":
        random.Random(2).shuffle(ids)
    fill(tree, range(MANY))
    for id in ids:
        if id % 20:
            tree.remove(key_of(1, id))
    tree.checkpoint()
    assert values(tree) == list(range(0, MANY, 20))
    assert tree.audit()[0] <= MANY / 20 / LEAF / 0.33
    for id in range(0, MANY, 20):
        tree.remove(key_of(1, id))
    tree.checkpoint()
    assert tree.audit() == {0: 1}


def test_the_cache_keeps_to_its_limit(tree):
    fill(tree, range(MANY))
    assert values(tree) == list(range(MANY))
    levels = tree.nodes.root.level + 1
    assert tree.nodes.buffers.count <= tree.cache + 2 * levels + 1  # a path, and its splits


def test_the_tails_of_more_queues_than_pages_fit_stay_in_memory(disk):
    with Tree(disk, cache=64) as tree:
        take_turns(tree, queues=150, ids=range(40))
        assert tree.nodes.in_use >= 150
        assert tree.nodes.buffers.count <= 64 + 6
        assert (tree.pages.reads, tree.pages.writes) == (0, 0)
        tree.checkpoint()
        tree.reopen()
        assert values(tree) == [*range(40)] * 150


def test_queues_that_take_turns_do_not_each_push_the_next_out(disk):
    with Tree(disk, cache=200) as tree:
        take_turns(tree, queues=250, ids=range(35))
        before = tree.nodes.decompressed
        take_turns(tree, queues=250, ids=range(35, 45))
        assert 0 < tree.nodes.decompressed - before < 10 * 250 / 2


def test_cold_leaves_make_way_for_those_in_use(disk):
    with Tree(disk, cache=64) as tree:
        take_turns(tree, queues=40, ids=range(35))
        fill(tree, range(MANY), generation=99)
        for _ in range(500):
            before = tree.nodes.decompressed, tree.pages.reads
            for generation in range(40):
                assert tree.get(key_of(generation, generation)) == Entry(0)
        assert (tree.nodes.decompressed, tree.pages.reads) == before


def test_a_search_loads_only_the_path_to_its_match(tree):
    fill(tree, range(MANY))
    tree.put(key_of(1, 7000), Entry(7000, deadline=5))
    tree.checkpoint()
    tree.reopen()
    assert tree.earliest(FIRST_KEY, END_KEY) == 5
    assert values(tree, marks=READY, due=5) == [7000]
    assert values(tree, marks=READY, due=4) == values(tree, marks=HELD) == []
    assert tree.pages.reads == 1 + 3  # the map, and a page on each level


def test_marks_survive_eviction_but_not_a_reopen(tree):
    fill(tree, range(MANY))
    tree.put(key_of(1, 10), Entry(10, HELD, READY, deadline=7))
    tree.put(key_of(1, 5000), Entry(5000, READY, GHOST, deadline=3))
    tree.checkpoint()
    assert len(values(tree)) == MANY
    assert (values(tree, marks=HELD), tree.earliest(FIRST_KEY, END_KEY)) == ([10], 3)
    tree.reopen()
    assert (values(tree, marks=HELD), tree.earliest(FIRST_KEY, END_KEY)) == ([], 7)
    assert values(tree, marks=GHOST) == [5000]


def test_the_end_of_a_delay_survives_a_reopen_but_that_of_a_lease_does_not(tree):
    def soonest():
        return tree.earliest(FIRST_KEY, END_KEY, HELD | DELAYED)

    fill(tree, range(MANY))
    tree.put(key_of(1, 10), Entry(10, HELD, READY, deadline=1, due=4))
    tree.put(key_of(1, 20), Entry(20, HELD, READY))
    tree.put(key_of(1, 7000), Entry(7000, DELAYED, DELAYED, deadline=2, due=9))
    tree.checkpoint()
    assert (soonest(), tree.earliest(FIRST_KEY, END_KEY)) == (4, NEVER)
    assert values(tree, marks=HELD | DELAYED, due=8) == [10]
    tree.reopen()
    assert values(tree, marks=HELD | DELAYED, due=8) == []
    assert values(tree, marks=HELD | DELAYED, due=9) == [7000]
    assert tree.pages.reads == 1 + 3  # the map, and a page on each level
    assert (soonest(), tree.earliest(FIRST_KEY, END_KEY)) == (9, 1)


def test_a_checkpoint_takes_several_batches_when_it_must(disk):
    count = (core.SQ_BATCH_PAGES + 20) * LEAF
    with Tree(disk, cache=1000) as tree:
        fill(tree, range(count))
        tree.checkpoint()
        assert tree.pages.writes == sum(tree.audit().values()) + 1
        tree.reopen()
        assert values(tree) == list(range(count))


def test_no_page_is_written_to_make_room_while_a_batch_is_on_its_way(disk):
    with Tree(disk, cache=64) as tree:
        fill(tree, range(300 * LEAF))
        tree.stage()
        assert tree.batch.count == core.SQ_EARLY_BATCH_PAGES
        writes = tree.pages.writes
        fill(tree, range(300 * LEAF, 380 * LEAF))
        assert tree.nodes.buffers.in_use > tree.nodes.limit
        assert tree.pages.writes == writes
        fill(tree, range(380 * LEAF, 900 * LEAF))
        assert tree.nodes.buffers.in_use <= tree.nodes.limit + core.SQ_CACHE_OVERRUN
        tree.checkpoint()
        assert values(tree) == list(range(900 * LEAF))
        assert tree.nodes.buffers.in_use <= tree.nodes.limit + 2


def test_steady_churn_does_not_grow_the_file(tree):
    fill(tree, range(500))
    sizes = []
    for first in range(0, 20_000, 500):
        fill(tree, range(first + 500, first + 1000))
        for id in range(first, first + 500):
            tree.remove(key_of(1, id))
        tree.checkpoint()
        sizes.append(core.sq_pages_total(tree.pages))
    assert sizes[-1] == sizes[2]
    tree.audit()


@pytest.mark.parametrize("most", [1, 7, 1000])
def test_vacating_lets_the_file_shrink(tree, disk, most):
    fill(tree, range(MANY))
    for id in range(MANY - 1000):
        tree.remove(key_of(1, id))
    tree.checkpoint()
    assert core.sq_pages_live_end(tree.pages) > 128
    tree.vacate(64, most)
    tree.checkpoint()
    must(core.sq_pages_shrink, tree.pages, 0)
    assert (disk.path / "spillq.index").stat().st_size == 64 * PAGE
    tree.reopen()
    assert values(tree) == list(range(MANY - 1000, MANY))


def test_pages_that_cannot_be_written_stay_in_memory(tree, disk):
    disk.before_write = lambda size, offset: -errno.EIO
    fill(tree, range(100 * LEAF))
    with pytest.raises(CoreError, match="SQ_IO"):
        must(core.sq_nodes_trim, tree.nodes)
    disk.before_write = lambda size, offset: None
    must(core.sq_nodes_trim, tree.nodes)
    assert tree.nodes.buffers.in_use <= tree.cache
    assert values(tree) == list(range(100 * LEAF))
    tree.audit()


@pytest.mark.parametrize("damage", ["flipped", "misplaced"])
def test_a_damaged_leaf_is_reported_and_the_others_are_read(tree, disk, damage):
    fill(tree, range(3 * LEAF))
    tree.checkpoint()
    first, second = (tree.nodes.root.slots[i].link.page * PAGE for i in range(2))
    index = disk.path / "spillq.index"
    if damage == "flipped":
        flip(index, second + PAGE - 1)
    else:
        overwrite(index, second, index.read_bytes()[first : first + PAGE])
    tree.reopen()
    with pytest.raises(CoreError, match=f"SQ_CORRUPT: spillq.index is damaged at offset {second}:"):
        tree.get(key_of(1, LEAF))
    assert tree.get(key_of(1, 0)) == Entry(0)
    assert tree.get(key_of(1, 2 * LEAF)) == Entry(2 * LEAF)


@pytest.mark.parametrize("key", [key_of(1, 0), (1 << 63 | 1 << 32, 0)])
def test_an_entry_that_is_marked_as_no_message_is_damage(tree, key):
    tree.put(key, Entry(0, core.SQ_MARK_PLAIN, core.SQ_MARK_PLAIN))
    tree.checkpoint()
    with pytest.raises(CoreError, match="does not fit its place"):
        tree.reopen()
