"""A store of an earlier format survives a crash at every step of the open that migrates it."""

import struct

import pytest
from promises import specimens

from crash.bare_store import rows_after_recovery
from crash.simulator import ffi, lib, text
from crash.test_known_faults import EVERY_CALL, File

STORES = sorted(each.name.split(".")[0] for each in specimens.FOLDER.glob("format-1-*.tar.xz"))


def disk_with(directory, seed):
    disk = lib.sim_disk_new(seed)
    table = ffi.addressof(disk.table)
    for file in directory.iterdir():
        data, handle = file.read_bytes(), table.open(table, file.name.encode(), True)
        assert table.write(table, handle, data, len(data), 0) == len(data)
        assert table.sync(table, handle) == 0
        table.close(table, handle)
    assert table.sync_directory(table) == 0
    return disk


def versions_in(disk):
    disk.plan.crash_odds = 0
    with File(disk, b"spillq.root") as root:
        return {struct.unpack_from("<I", root.read(), at + 8)[0] for at in (0, 4096)}


@pytest.mark.parametrize("name", STORES)
def test_every_crash_leaves_all_of_it(name, path):
    directory = specimens.unpack(specimens.FOLDER / f"{name}.tar.xz", path)
    sizes = {"segment_size": specimens.SEGMENT, "ring_size": 1 << 16, "memory_budget": 1 << 16}
    config = ffi.new("sq_config *", sizes | {"map_ring": "ringless" not in name})
    disk, versions, checked = disk_with(directory, 1), set(), 0
    assert versions_in(disk) == {1}
    disk.plan = EVERY_CALL
    expected = rows_after_recovery(disk, config)
    assert versions_in(disk) == {2}

    images = [(disk, 0)]
    while images:
        source, depth = images.pop()
        while image := lib.sim_next_image(source):
            versions |= versions_in(image)
            image.plan.crash_odds = 40 if depth == 0 else 0  # and in some of those recoveries too
            assert rows_after_recovery(image, config) == expected, text(image.origin)
            images.append((image, depth + 1))
            checked += 1
        lib.sim_disk_free(source)
    assert versions >= {1, 2}
    assert checked > 30


@pytest.mark.parametrize("name", [name for name in STORES if "closed" in name])
def test_it_writes_no_copy_of_the_log(name, path, open_store):
    directory = specimens.unpack(specimens.FOLDER / f"{name}.tar.xz", path)
    before = {file.name: file.read_bytes() for file in sorted(directory.glob("*.seg"))[:-1]}
    open_store(segment_size=specimens.SEGMENT, background=False).close()
    after = {file.name: file.read_bytes() for file in directory.glob("*.seg")}
    assert len(after) <= len(before) + 2
    assert all(after.get(name, data) == data for name, data in before.items())
