import errno

import pytest
from folder_disk import flip, overwrite
from forgery import SPACING, forged_root, read_block
from internals import CoreError, core, ffi, must

each_copy = pytest.mark.parametrize("copy", [0, 1])


def open_root(disk, then_write=None):
    """Returns the root that was found. `then_write` is the number of a checkpoint to follow it."""
    roots, root = ffi.new("sq_root_file *"), ffi.new("sq_root *")
    try:
        must(core.sq_root_open, roots, disk.table, root)
        if then_write:
            root.checkpoint = then_write
            disk.events.clear()
            must(core.sq_root_write, roots, root)
    finally:
        core.sq_file_close(ffi.addressof(roots, "file"))
    return root


@pytest.fixture
def root_file(disk):
    roots, root = ffi.new("sq_root_file *"), ffi.new("sq_root *", core.sq_root_empty(77))
    must(core.sq_root_create, roots, disk.table, root)
    core.sq_file_close(ffi.addressof(roots, "file"))
    open_root(disk, then_write=1)
    return disk.path / "spillq.root"


def test_each_copy_is_synced_before_the_other_is_touched(disk, root_file):
    open_root(disk, then_write=2)
    assert disk.events[1::2] == ["sync", "sync"]
    assert sorted(disk.events[::2]) == [("write", 0), ("write", SPACING)]
    root = open_root(disk)
    assert (root.store_id, root.checkpoint) == (77, 2)


@each_copy
def test_damage_to_one_copy_loses_nothing_and_is_mended(disk, root_file, copy):
    for offset in [*range(ffi.sizeof("sq_root")), SPACING - 1]:
        flip(root_file, copy * SPACING + offset, offset % 8)
        disk.events.clear()
        assert open_root(disk).checkpoint == 1
        writes = [event for event in disk.events if event[0] == "write"]
        assert writes[0] == ("write", copy * SPACING)
    flip(root_file, (1 - copy) * SPACING)
    assert open_root(disk).checkpoint == 1


@pytest.mark.parametrize(("torn_write", "survivor"), [(1, 1), (2, 2)])
def test_a_torn_write_leaves_the_old_root_or_the_new(disk, root_file, torn_write, survivor):
    def tear(size, offset):
        if sum(event[0] == "write" for event in disk.events) < torn_write:
            return None
        overwrite(root_file, offset + 20, b"torn")
        return -errno.EIO

    disk.events.clear()
    disk.before_write = tear
    with pytest.raises(CoreError, match="SQ_IO"):
        open_root(disk, then_write=2)
    disk.before_write = lambda size, offset: None
    assert open_root(disk).checkpoint == survivor


@each_copy
def test_the_newer_of_two_intact_copies_wins_and_replaces_the_older(disk, root_file, copy):
    old = read_block(root_file, copy * SPACING)
    open_root(disk, then_write=2)
    overwrite(root_file, copy * SPACING, old)
    assert open_root(disk).checkpoint == 2
    flip(root_file, (1 - copy) * SPACING)
    assert open_root(disk).checkpoint == 2


def test_damage_to_both_copies_is_reported(disk, root_file):
    flip(root_file, 40)
    flip(root_file, SPACING + 40)
    with pytest.raises(CoreError, match=r"SQ_CORRUPT: spillq\.root"):
        open_root(disk)


@each_copy
def test_a_newer_format_in_either_copy_is_refused_by_name(disk, root_file, copy):
    with forged_root(disk.path, [copy]) as root:
        root.version = 900
    before = root_file.read_bytes()
    with pytest.raises(CoreError, match=r"SQ_NEWER_FORMAT: .*version 900"):
        open_root(disk)
    assert root_file.read_bytes() == before


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("version", 0), ("position", 2**62), ("next_id", 0), ("next_id", 2**62)],
        *[("next_object", 2**47), ("tree_level", 16), ("epoch", 2**32 - 1)],
    ],
)
def test_a_field_out_of_range_is_damage(disk, root_file, field, value):
    with forged_root(disk.path) as root:
        setattr(root, field, value)
    with pytest.raises(CoreError, match="SQ_CORRUPT"):
        open_root(disk)
