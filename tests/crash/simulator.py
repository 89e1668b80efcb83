"""The core and the simulated disk, compiled into one library."""

from pathlib import Path

from core import native

SOURCES = Path(__file__).parent / "sim"
HEADERS = ("disk", "readout", "erratic", "trace", "workers")
WRAPPED = (
    "malloc",
    "calloc",
    "realloc",
    "sq_journal_log",
    "sq_journal_write",
    "sq_entry_mark",
    "sq_tree_look_up",
    "sq_take_lock_last",
)

ffi, lib = native.load(
    sorted(SOURCES.glob("*.c")),
    headers=[
        native.PUBLIC_HEADER.with_name("spillq_routing.h"),
        native.PUBLIC_HEADER.with_name("spillq_replica.h"),
        *(SOURCES / f"{name}.h" for name in HEADERS),
    ],
    link_flags=[f"-Wl,--wrap={name}" for name in WRAPPED],
)


def text(characters):
    return ffi.string(characters).decode()


def describe(status, call):
    return f"{ffi.string(ffi.cast('sq_status', status))}: {text(call.message)}"
