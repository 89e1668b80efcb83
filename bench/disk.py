"""The disk as the kernel sees it, rather than as the store does."""

import contextlib
import os
from pathlib import Path

from bench.children import kernel_figure


def allocated_bytes(directory):
    total = 0
    for path in directory.iterdir():
        # An open store may delete a file at any time.
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def evict_from_page_cache(directory):
    for path in directory.iterdir():
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            os.fsync(file)  # since dirty pages would stay
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_read_from_devices():
    """By this process. Reads that the page cache answers are not counted."""
    return kernel_figure(Path("/proc/self/io"), "read_bytes")
