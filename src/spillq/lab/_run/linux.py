"""What the kernel knows of this process, and its page cache."""

import contextlib
import ctypes
import mmap
import os
from pathlib import Path
from typing import BinaryIO

MFD_CLOEXEC = 1


def memory_file() -> BinaryIO:
    """Writing to it adds neither to a process's resident set nor to its disk traffic.

    A Python that was built for an old glibc, as conda's is, has no `os.memfd_create`.
    """
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"spillq-bench", MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return os.fdopen(descriptor, "w+b", buffering=0)


def fields_of(path: str) -> dict[str, str]:
    """A file of `name: value` lines, or nothing if this kernel lacks it."""
    try:
        lines = Path(path).read_text(errors="replace").splitlines()
    except OSError:
        return {}
    return {name.strip(): value.strip() for name, _, value in (x.partition(":") for x in lines)}


def device_bytes() -> dict[str, float | None]:
    """Counted as pages are read in or made dirty, so mapped files are included."""
    io = {name: int(value) for name, value in fields_of("/proc/self/io").items()}
    if "write_bytes" not in io:
        return {}
    return {
        "device_bytes_written": io["write_bytes"] - io["cancelled_write_bytes"],
        "device_bytes_read": io["read_bytes"],
    }


def stolen_seconds() -> float:
    """For how long a hypervisor has kept this machine's processors waiting, on average."""
    totals = Path("/proc/stat").read_text().partition("\n")[0].split()
    return int(totals[8]) / os.sysconf("SC_CLK_TCK") / (os.cpu_count() or 1)


class Memory:
    """The growth of the resident set since this was made."""

    def __init__(self) -> None:
        self._file = os.open("/proc/self/statm", os.O_RDONLY)
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        self._start = self._read()

    def _read(self) -> tuple[int, int]:
        resident, of_files = map(int, os.pread(self._file, 256, 0).split()[1:3])
        return resident * mmap.PAGESIZE, (resident - of_files) * mmap.PAGESIZE

    def growth(self) -> tuple[int, int]:
        """In all, and without the pages of mapped files."""
        resident, anonymous = self._read()
        return max(0, resident - self._start[0]), max(0, anonymous - self._start[1])

    def peak(self) -> int:
        kib = fields_of("/proc/self/status").get("VmHWM", "0").split()[0]
        return max(0, int(kib) * 1024 - self._start[0])


def evict(directory: Path, *, sync_first: bool = False) -> None:
    """Drops the files' clean, unmapped pages from the page cache, and starts writing the dirty."""
    for path in filter(Path.is_file, directory.rglob("*")):
        # An open store may delete a file at any time.
        with contextlib.suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            if sync_first:
                os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
