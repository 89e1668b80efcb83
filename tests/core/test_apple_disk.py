"""On macOS, fsync(2) leaves data in the drive's cache, and only F_FULLFSYNC empties that."""

import os
from pathlib import Path

import native

DECLARATIONS = """
    extern int full_syncs, plain_syncs;
    sq_status apple_disk_open(const char *, sq_disk **, sq_call *);
"""


def test_every_sync_of_a_file_or_a_directory_is_a_full_one(tmp_path):
    ffi, lib = native.load([Path(__file__).with_name("apple_disk.c")], cdef=DECLARATIONS)
    made, path = ffi.new("sq_disk **"), os.fsencode(tmp_path / "parent/store")
    assert lib.apple_disk_open(path, made, ffi.new("sq_call *")) == lib.SQ_OK
    disk = made[0]
    file = disk.open(disk, b"file", True)
    assert (disk.sync(disk, file), disk.sync_directory(disk)) == (0, 0)
    disk.close(disk, file)
    disk.release(disk)
    # The file, the store, its parent, and the directory in which that parent was made.
    assert (lib.full_syncs, lib.plain_syncs) == (4, 0)
