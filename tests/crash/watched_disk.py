"""Notes what a bare store does to its disk while it holds its lock."""

import errno
from collections import Counter

from crash.simulator import ffi, lib

PAGE = 4096


def pages_of(file, offset, size):
    return [(file, page) for page in range(offset // PAGE, -(-(offset + size) // PAGE))]


class WatchedDisk:
    """Its page cache starts empty, and keeps the latest pages that have been read or written."""

    def __init__(self, store, cached_pages=1 << 20):
        self.store, self.table = store, store.disk.table
        self.real = ffi.new("sq_disk *", self.table)
        self.cached, self.cached_pages, self.found, self.callbacks = {}, cached_pages, set(), []
        self.under_lock = Counter()
        self.read_under_lock = self.written_under_lock = 0

    def __enter__(self):
        for name in ("open", "read", "read_cached", "write", "allocate", "truncate", "unlink"):
            kind = ffi.typeof(getattr(self.table, name))
            self.callbacks.append(ffi.callback(kind, getattr(self, name), error=-errno.EIO))
            setattr(self.table, name, self.callbacks[-1])
        return self

    def __exit__(self, *_):
        self.real.traffic = self.table.traffic
        self.store.disk.table = self.real[0]

    def note(self, what):
        self.under_lock[what] += lib.sim_is_locked(self.store.store)

    def has(self, *place):
        return all(page in self.cached for page in pages_of(*place))

    def keep(self, *place):
        for page in pages_of(*place):
            self.cached[page] = self.cached.pop(page, None)
        while len(self.cached) > self.cached_pages:
            del self.cached[next(iter(self.cached))]

    def open(self, disk, name, create):
        if not create and ffi.string(name).endswith(b".seg") and ffi.string(name) not in self.found:
            self.note("search for a segment")
            self.found.add(ffi.string(name))
        return self.real.open(disk, name, create)

    def read(self, disk, file, data, size, offset):
        if not self.has(file, offset, size):
            self.note("read from the disk")
        self.keep(file, offset, size)
        self.read_under_lock += size * lib.sim_is_locked(self.store.store)
        return self.real.read(disk, file, data, size, offset)

    def read_cached(self, disk, file, data, size, offset):
        return self.read(disk, file, data, size, offset) if self.has(file, offset, size) else 0

    def write(self, disk, file, data, size, offset):
        self.written_under_lock += size * lib.sim_is_locked(self.store.store)
        self.keep(file, offset, size)
        return self.real.write(disk, file, data, size, offset)

    def allocate(self, disk, file, size):
        self.note("allocate")
        return self.real.allocate(disk, file, size)

    def truncate(self, disk, file, size):
        self.note("truncate")
        return self.real.truncate(disk, file, size)

    def unlink(self, disk, name):
        self.note("unlink")
        return self.real.unlink(disk, name)
