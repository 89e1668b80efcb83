"""The facts about the machine that a reader needs to judge a result."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import lmdb

from spillq.lab._run import linux

IN_MEMORY = ("tmpfs", "ramfs")


def describe(directory: Path) -> dict[str, str | int | float | None]:
    cpu = linux.fields_of("/proc/cpuinfo")
    device = directory.stat().st_dev
    disk = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()
    disk = disk.parent if (disk / "partition").exists() else disk
    file_system, options = mount_of(directory)
    return {
        "cpu": cpu.get("model name", platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "virtual_machine": "yes" if "hypervisor" in cpu.get("flags", "").split() else None,
        "cpu_governor": _setting(Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "load_average": round(os.getloadavg()[0], 2),
        "kernel": f"{platform.system()} {platform.release()} {platform.machine()}",
        "file_system": file_system,
        "mount_options": options,
        "disk": _setting(disk / "device/model") or (disk.name if disk.exists() else None),
        "disk_write_cache": _setting(disk / "queue/write_cache"),
        "disk_read_ahead_kib": _setting(disk / "queue/read_ahead_kb"),
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "spillq": metadata.version("spillq"),
        "lmdb": f"{'.'.join(map(str, lmdb.version()))} (py-lmdb {lmdb.__version__})",
    }


def mount_of(directory: Path) -> tuple[str, str]:
    """The type and options of the file system that holds it."""
    path, found, depth = directory.resolve(), ("unknown", ""), 0
    for line in os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines():
        _, escaped, kind, options, *_ = line.split(" ")
        point = Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), escaped))
        if path.is_relative_to(point) and len(point.parts) >= depth:
            found, depth = (kind, options), len(point.parts)
    return found


def _setting(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None
