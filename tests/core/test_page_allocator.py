"""Which pages of the index file may be written."""

import errno
import tempfile
from pathlib import Path

import pytest
from folder_disk import FolderDisk, flip
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from index_tree import EMPTY_ROOT, pages_in, write_map
from internals import CoreError, core, ffi, must
from seeded import seeded

PAGE = core.SQ_PAGE_SIZE


def open_pages(disk, root):
    pages = ffi.new("sq_pages *")
    try:
        must(core.sq_pages_open, pages, disk.table, root)
    except CoreError:
        core.sq_pages_close(pages)
        raise
    return pages


def save(pages):
    root = ffi.new("sq_root *")
    page_map = write_map(pages, root)
    core.sq_pages_commit(pages, page_map)
    core.sq_page_map_free(page_map)
    core.sq_pages_close(pages)
    return root


class AllocatorMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.disk = FolderDisk(Path(self.folder.name))
        self.root = ffi.new("sq_root *", EMPTY_ROOT)
        self.pages = open_pages(self.disk, self.root)
        self.live, self.kept = set(), set()
        self.saved_live, self.saved_map = set(), set()
        self.snapshot = None

    def teardown(self):
        self.drop_snapshot()
        core.sq_pages_close(self.pages)
        self.disk.release()
        self.folder.cleanup()

    def drop_snapshot(self):
        if self.snapshot:
            core.sq_page_map_free(self.snapshot[0])
        self.snapshot = None

    def free(self):
        return sorted(set(range(core.sq_pages_total(self.pages))) - self.live - self.kept)

    @rule(count=st.sampled_from([1, 5, 64, 150]), keep=st.booleans())
    def take(self, count, keep):
        must(core.sq_pages_grow, self.pages, count)
        lowest = self.free()[:count]
        assert [core.sq_pages_take(self.pages) for _ in range(count)] == lowest
        self.live.update(lowest)
        if keep:
            core.sq_pages_keep(self.pages, lowest[-1])
            self.kept.add(lowest[-1])

    @rule(first=st.integers(0, 100), stride=st.integers(1, 3))
    def release(self, first, stride):
        """It also names pages that are not live, as a forged tree could."""
        for page in range(first, core.sq_pages_total(self.pages) + 70, stride):
            core.sq_pages_release(self.pages, page)
            self.live.discard(page)

    @precondition(lambda self: not self.snapshot)
    @rule()
    def begin_checkpoint(self):
        root = ffi.new("sq_root *")
        page_map = write_map(self.pages, root)
        own = {page_map.links[i].page for i in range(page_map.count)}
        assert not own & (self.live | self.kept)
        self.kept |= self.live | own
        self.snapshot = page_map, root, set(self.live), own

    @precondition(lambda self: self.snapshot)
    @rule(succeeded=st.booleans())
    def end_checkpoint(self, succeeded):
        if succeeded:
            page_map, self.root, self.saved_live, self.saved_map = self.snapshot
            core.sq_pages_commit(self.pages, page_map)
            self.kept = self.saved_live | self.saved_map
        self.drop_snapshot()

    @rule(wanted=st.sampled_from([0, 10, 100]))
    def shrink(self, wanted):
        before = self.pages.free_count
        must(core.sq_pages_shrink, self.pages, wanted)
        assert self.pages.free_count >= min(wanted, before)

    @rule()
    def reopen(self):
        self.drop_snapshot()
        core.sq_pages_close(self.pages)
        self.pages = open_pages(self.disk, self.root)
        self.live, self.kept = set(self.saved_live), self.saved_live | self.saved_map

    @invariant()
    def the_counts_and_the_file_agree(self):
        pages, total = self.pages, core.sq_pages_total(self.pages)
        assert pages_in(pages.live, pages.words) == self.live
        assert (pages.live_count, pages.free_count) == (len(self.live), len(self.free()))
        assert core.sq_pages_live_end(pages) == max(self.live, default=-1) + 1
        assert max(self.kept, default=-1) < total
        assert (self.disk.path / "spillq.index").stat().st_size == total * PAGE


TestAllocator = AllocatorMachine.TestCase
TestAllocator.settings = seeded


def test_a_map_of_several_pages_is_read_back(disk):
    count = 64 * core.SQ_MAP_WORDS + 100
    disk.table.allocate = disk.table.truncate  # leaves a hole in place of 128 MiB
    pages = open_pages(disk, ffi.new("sq_root *", EMPTY_ROOT))
    must(core.sq_pages_grow, pages, count)
    taken = {core.sq_pages_take(pages) for _ in range(count)}
    for page in range(0, count, 1000):
        core.sq_pages_release(pages, page)
        taken.remove(page)
    pages = open_pages(disk, save(pages))
    assert pages_in(pages.live, pages.words) == taken
    assert pages_in(pages.kept, pages.words) == taken | {0, 1000}
    core.sq_pages_close(pages)


@pytest.mark.parametrize(
    ("damage", "report"),
    [
        (lambda index, root: flip(index, root.map.page * PAGE + 8), "fails its checksum"),
        (lambda index, root: index.write_bytes(b"short"), "cut short"),
        (lambda index, root: index.unlink(), "missing"),
    ],
)
def test_a_damaged_map_is_reported(disk, damage, report):
    pages = open_pages(disk, ffi.new("sq_root *", EMPTY_ROOT))
    must(core.sq_pages_grow, pages, 1)
    core.sq_pages_take(pages)
    root = save(pages)
    damage(disk.path / "spillq.index", root)
    with pytest.raises(CoreError, match=f"SQ_CORRUPT: spillq.index .*{report}"):
        open_pages(disk, root)


def test_a_failed_growth_changes_nothing(disk):
    pages = open_pages(disk, ffi.new("sq_root *", EMPTY_ROOT))
    must(core.sq_pages_grow, pages, 64)

    @ffi.callback(ffi.typeof(disk.table.allocate))
    def allocate_half(table, file, size):
        return table.truncate(table, file, size // 2) or -errno.ENOSPC

    disk.table.allocate = allocate_half
    with pytest.raises(CoreError, match="SQ_DISK_FULL"):
        must(core.sq_pages_grow, pages, 640)
    assert pages.free_count == core.sq_pages_total(pages) == 64
    assert (disk.path / "spillq.index").stat().st_size == 64 * PAGE
    core.sq_pages_close(pages)
