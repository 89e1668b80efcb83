"""Notes what a bare store does to its disk while it holds its lock."""

import errno
from collections import Counter

from crash.simulator import ffi, lib

PAGE = 4096


def pages_of(offset, size):
    return set(range(offset // PAGE, -(-(offset + size) // PAGE)))


class WatchedDisk:
    """It has a page cache, which starts empty, and gains what is read or written."""

    def __init__(self, store):
        self.store, self.table = store, store.disk.table
        self.real = ffi.new("sq_disk *", self.table)
        self.cached, self.callbacks = {}, []
        self.under_lock = Counter()
        self.written_under_lock = 0

    def __enter__(self):
        for name in ("open", "read", "read_cached", "write", "allocate", "sync", "unlink"):
            kind = ffi.typeof(getattr(self.table, name))
            self.callbacks.append(ffi.callback(kind, getattr(self, name), error=-errno.EIO))
            setattr(self.table, name, self.callbacks[-1])
        return self

    def __exit__(self, *_):
        self.real.traffic = self.table.traffic
        self.store.disk.table = self.real[0]

    def note(self, what):
        self.under_lock[what] += lib.sim_is_locked(self.store.store)

    def open(self, disk, name, create):
        self.note("open")
        return self.real.open(disk, name, create)

    def has(self, file, offset, size):
        return pages_of(offset, size) <= self.cached.setdefault(file, set())

    def read(self, disk, file, data, size, offset):
        if not self.has(file, offset, size):
            self.note("read")
        self.cached[file] |= pages_of(offset, size)
        return self.real.read(disk, file, data, size, offset)

    def read_cached(self, disk, file, data, size, offset):
        return self.real.read(disk, file, data, size, offset) if self.has(file, offset, size) else 0

    def write(self, disk, file, data, size, offset):
        self.written_under_lock += size * lib.sim_is_locked(self.store.store)
        self.cached.setdefault(file, set()).update(pages_of(offset, size))
        return self.real.write(disk, file, data, size, offset)

    def allocate(self, disk, file, size):
        self.note("allocate")
        return self.real.allocate(disk, file, size)

    def sync(self, disk, file):
        self.note("sync")
        return self.real.sync(disk, file)

    def unlink(self, disk, name):
        self.note("unlink")
        return self.real.unlink(disk, name)
