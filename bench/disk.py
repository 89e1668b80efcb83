"""Disk use as the file system reports it, rather than as the store does."""

import contextlib


def allocated_bytes(directory):
    total = 0
    for path in directory.iterdir():
        # An open store may delete a file at any time.
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total
