"""The B+tree with Python's types, checkpointed the way the engine does it."""

from collections import Counter
from typing import NamedTuple

from internals import NEVER, NO_PAGE, core, ffi, must, result, shared_call

READY, HELD, DAMAGED, GHOST, DYING, DELAYED = 1, 2, 4, 8, 0x10, 0x20
ANY_MARK = 0xFF
FIRST_KEY, END_KEY = (0, 0), (2**64 - 1, 2**64 - 1)
EMPTY_ROOT = {"tree": {"link": {"page": NO_PAGE}}, "map": {"page": NO_PAGE}}


class Entry(NamedTuple):
    value: int = 0
    mark: int = READY
    reopened_mark: int = READY
    deadline: int = NEVER
    due: int = 0


def key_of(generation, id):
    return (core.SQ_KIND_ENTRY << 56 | generation << 8, id)


def pair(key):
    return (key.major, key.minor)


def entry_of(item):
    return Entry(item.entry.address, item.mark, item.reopened_mark, item.deadline, item.entry.due)


def pages_in(bitmap, words):
    return {64 * i + bit for i in range(words) for bit in range(64) if bitmap[i] >> bit & 1}


def write_map(pages, root):
    """Takes a snapshot of the live pages, writes it and records it in `root`."""
    page_map = ffi.new("sq_page_map *")
    must(core.sq_pages_snapshot, pages, page_map)
    must(core.sq_pages_write, pages, page_map.pages, page_map.links, page_map.count)
    root.map, root.map_words = page_map.links[0], page_map.words
    return page_map


class Tree:
    def __init__(self, disk, cache, *, keyed=False):
        self.disk, self.cache = disk, cache
        self.flags = core.SQ_FLAG_KEYED * keyed  # the leaves of keyed entries may be deferred
        self.root = ffi.new("sq_root *", EMPTY_ROOT)
        self.batch = ffi.new("sq_batch *")
        self.found = ffi.new("sq_item **")
        self.open()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def open(self):
        """Starts the next epoch, from the last checkpoint."""
        self.tree = ffi.new("sq_tree *")
        self.nodes = ffi.addressof(self.tree, "nodes")
        self.pages = ffi.addressof(self.nodes, "pages")
        self.cursors = [ffi.new("sq_cursor *") for _ in range(3)]
        self.batch.count = 0
        self.root.epoch += 1
        must(core.sq_nodes_open, self.nodes, self.disk.table, self.root, self.root.epoch, 0)
        self.nodes.limit = self.cache

    def close(self):
        core.sq_nodes_close(self.nodes)

    def reopen(self):
        self.close()
        self.open()

    def put(self, key, entry, cursor=0):
        at = self.cursors[cursor]
        has_room, dirty = core.sq_cursor_has_room_for(at, key), self.nodes.dirty
        must(core.sq_tree_put, self.tree, at, key, self.found)
        assert not has_room or self.nodes.dirty == dirty
        item = self.found[0]
        item.flags = self.flags
        item.entry.address, item.mark, item.reopened_mark, item.deadline, item.entry.due = entry

    def claim_in_bulk(self, keys):
        """Returns the pages that putting those sorted keys may take."""
        packer = ffi.new("sq_packer *")
        core.sq_tree_forget_claims(self.tree)
        for key in keys:
            must(core.sq_packer_claim, self.tree, packer, self.cursors[0], key, 1, True)
        return self.tree.claimed + core.sq_packer_pages(packer)

    def put_in_bulk(self, entries):
        packer = ffi.new("sq_packer *")
        for key, entry in sorted(entries.items()):
            must(core.sq_packer_advance, self.tree, packer, self.cursors[0], key)
            self.put(key, entry)

    def get(self, key, cursor=0):
        must(core.sq_tree_get, self.tree, self.cursors[cursor], key, self.found)
        return entry_of(self.found[0]) if self.found[0] else None

    def mark(self, key, mark, cursor=0):
        assert self.get(key, cursor)
        core.sq_tree_touch(self.tree, self.cursors[cursor])
        self.found[0].mark = mark

    def remove(self, key, cursor=0):
        entry = self.get(key, cursor)
        assert entry
        core.sq_tree_remove(self.tree, self.cursors[cursor], shared_call)
        return entry

    def find(self, start=FIRST_KEY, end=END_KEY, marks=ANY_MARK, due=NEVER, cursor=0, below=0):
        bounds = {"from": start, "to": end, "below": below}
        query = ffi.new("sq_query *", bounds | {"due": due, "marks": marks})
        while True:
            must(core.sq_next_item, self.tree, self.cursors[cursor], query, self.found)
            if not self.found[0]:
                return
            yield pair(self.found[0].key), entry_of(self.found[0])

    def find_last(self, start, end, marks, due, cursor=0):
        query = ffi.new("sq_query *", {"from": start, "to": end, "due": due, "marks": marks})
        must(core.sq_tree_find_last, self.tree, self.cursors[cursor], query, self.found)
        return pair(self.found[0].key) if self.found[0] else None

    def earliest(self, start, end, marks=READY):
        query = ffi.new("sq_query *", {"from": start, "to": end, "marks": marks})
        return result("int64_t", core.sq_tree_earliest, self.tree, query)

    def tidy(self):
        core.sq_tree_tidy(self.tree, shared_call)

    def vacate(self, bound, most):
        start, steps = ffi.new("sq_key *"), 0
        while pair(start) != END_KEY:
            must(core.sq_tree_vacate, self.tree, bound, start, most)
            steps += 1
            assert steps <= core.sq_pages_total(self.pages) + self.nodes.count

    def stage(self):
        must(core.sq_nodes_stage, self.nodes, self.batch)

    def unstage(self, written):
        batch = self.batch
        if written:
            must(core.sq_pages_write, self.pages, batch.images, batch.links, batch.count)
        core.sq_nodes_unstage(self.nodes, batch, written)

    def checkpoint(self):
        self.unstage(written=True)
        self.tidy()
        while self.nodes.dirty:
            self.stage()
            self.unstage(written=True)
        self.root.tree, self.root.tree_level = self.nodes.root_slot, self.nodes.root.level
        page_map = write_map(self.pages, self.root)
        core.sq_pages_commit(self.pages, page_map)
        core.sq_page_map_free(page_map)

    def audit(self):
        """Loads every node, checks what nodes.h promises, and counts the nodes on each level."""
        nodes = list(self._walk(self.nodes.root))
        links = [core.sq_slot_of(self.nodes, node).link.page for node in nodes if not node.dirty]
        assert sorted(links) == sorted(pages_in(self.pages.live, self.pages.words))
        assert self.pages.live_count == len(links)
        assert self.nodes.buffers.in_use == len(nodes)  # so no cell is left
        assert (self.nodes.in_use, self.nodes.dirty) == (len(nodes), len(nodes) - len(links))
        assert self.nodes.branches == sum(node.level > 0 for node in nodes)
        return Counter(node.level for node in nodes)

    def _walk(self, node):
        yield node
        assert node.dirty or not node.stale
        if core.sq_is_leaf(node):
            return
        children = zip(
            core.sq_children(node)[0 : node.count], node.slots[0 : node.count], strict=True
        )
        assert node.resident == sum(bool(child or slot.delta) for child, slot in children)
        for i in range(node.count):
            child = result("sq_node *", core.sq_node_child, self.nodes, node, i)
            assert (child.parent, child.index, child.level + 1) == (node, i, node.level)
            assert node.dirty >= child.dirty
            assert node.stale >= child.stale
            yield from self._walk(child)
