"""The core and the simulated disk, compiled into one library."""

from pathlib import Path

from core import native

SOURCES = Path(__file__).parent / "sim"

ffi, lib = native.load(
    sorted(SOURCES.glob("*.c")),
    headers=[SOURCES / name for name in ("disk.h", "readout.h", "erratic.h", "workers.h")],
    link_flags=["-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc"],
)


def text(characters):
    return ffi.string(characters).decode()


def describe(status, call):
    return f"{ffi.string(ffi.cast('sq_status', status))}: {text(call.message)}"
