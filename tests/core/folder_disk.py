"""The POSIX disk over a folder, with a hook on writes and with syncs that are only recorded."""

import os

from internals import core, ffi, result


class FolderDisk:
    def __init__(self, path):
        self.path = path
        self.events = []
        self.started_syncs = []  # (offset, size)
        # Returns a negated errno to fail a write, or else None.
        self.before_write = lambda size, offset: None
        self.table = table = result("sq_disk *", core.sq_posix_disk_open, os.fsencode(path))
        self._write = table.write
        self._callbacks = {
            name: ffi.callback(ffi.typeof(getattr(table, name)), getattr(self, f"_on_{name}"))
            for name in ("write", "sync", "start_sync", "sync_directory")
        }
        for name, callback in self._callbacks.items():
            setattr(table, name, callback)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()

    def release(self):
        self.table.release(self.table)

    def _on_write(self, table, file, data, size, offset):
        self.events.append(("write", offset))
        return self.before_write(size, offset) or self._write(table, file, data, size, offset)

    def _on_sync(self, table, file):
        self.events.append("sync")
        return 0

    def _on_start_sync(self, table, file, offset, size):
        self.started_syncs.append((offset, size))

    def _on_sync_directory(self, table):
        self.events.append("sync_directory")
        return 0


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path, offset, bit=0):
    with path.open("rb") as file:
        file.seek(offset)
        byte = file.read(1)[0]
    overwrite(path, offset, bytes([byte ^ 1 << bit]))
