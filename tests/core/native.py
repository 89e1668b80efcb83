"""Compiles the C core, with test C files, into a library that tests drive through cffi.

    ffi, lib = native.load([HERE / "probe.c"], headers=[HERE / "probe.h"])

Objects and libraries are cached under build/native by a hash of their sources and flags. `CC`
picks the compiler. `SPILLQ_TEST_CFLAGS` adds flags to both compiling and linking. As a program, it
compiles the core and prints the paths of the objects.
"""

import fcntl
import functools
import hashlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cffi

ROOT = Path(__file__).resolve().parents[2]
CSRC = ROOT / "csrc"
CACHE = ROOT / "build" / "native"
PUBLIC_HEADER = CSRC / "include" / "spillq.h"
FLAGS = (
    *("-std=c11", "-D_POSIX_C_SOURCE=200809L", "-D_FILE_OFFSET_BITS=64"),
    *(f"-I{CSRC}", f"-I{PUBLIC_HEADER.parent}"),
    *("-O2", "-g", "-fPIC", "-pthread", "-Wall", "-Wextra"),
)


def load(
    sources: Iterable[Path] = (),
    *,
    headers: Iterable[Path] = (),
    cdef: str = "",
    flags: Iterable[str] = (),
    link_flags: Iterable[str] = (),
):
    """Returns `(ffi, lib)`, which know the public header, then `headers`, then `cdef`."""
    ffi = cffi.FFI()
    parts = (PUBLIC_HEADER.with_name(f"spillq_{part}.h") for part in ("call", "disk", "paging"))
    for header in (*parts, PUBLIC_HEADER, *headers):
        ffi.cdef(declarations(header))
    ffi.cdef(cdef)
    return ffi, ffi.dlopen(str(build(sources, flags=flags, link_flags=link_flags)))


def declarations(header: Path) -> str:
    """The text of a header without its directives, except those that define a plain number."""
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    number = re.compile(r"#define \w+ +(0x[0-9a-fA-F]+|\d+) *$")
    lines = text.replace("\\\n", "").replace("extern const ", "extern ").splitlines()
    return "\n".join(line for line in lines if not line.startswith("#") or number.match(line))


def build(
    sources: Iterable[Path] = (), *, flags: Iterable[str] = (), link_flags: Iterable[str] = ()
) -> Path:
    """Returns the path of a shared library that holds the core and `sources`."""
    command = _compiler(flags)
    objects = _compile_with_core(command, sources)
    # Without -Bsymbolic, calls could bind to another copy of the core in the same process.
    return _produce([*command, "-shared", "-Wl,-Bsymbolic", *link_flags, *objects], "core", ".so")


def _compiler(flags: Iterable[str] = ()) -> list[str]:
    return [
        *shlex.split(os.environ.get("CC", "cc")),
        *FLAGS,
        *flags,
        *shlex.split(os.environ.get("SPILLQ_TEST_CFLAGS", "")),
    ]


def _compile_with_core(command: list[str], sources: Iterable[Path] = ()) -> list[str]:
    files = [*sorted(CSRC.glob("*/*.c")), *(Path(source).resolve() for source in sources)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [str(path) for path in pool.map(functools.partial(_compile, command), files)]


def _compile(command: list[str], source: Path) -> Path:
    inputs = [source, *sorted(_included_by(source))]
    return _produce([*command, "-c", str(source)], source.stem, ".o", inputs)


def _included_by(source: Path) -> set[Path]:
    found: set[Path] = set()
    pending = [source]
    while pending:
        fresh = _direct_includes(pending.pop()) - found
        found |= fresh
        pending += fresh
    return found


@functools.cache
def _direct_includes(file: Path) -> frozenset[Path]:
    names = re.findall(r'^#\s*include "(.+)"', file.read_text(), flags=re.MULTILINE)
    folders = (file.parent, CSRC, PUBLIC_HEADER.parent)
    candidates = (folder / name for name in names for folder in folders)
    return frozenset(path.resolve() for path in candidates if path.exists())


def _produce(command: list[str], stem: str, suffix: str, inputs: Iterable[Path] = ()) -> Path:
    """Runs `command` unless its output is cached. Processes that race take turns."""
    digest = hashlib.sha256(shlex.join(command).encode())
    for file in inputs:
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    output = CACHE / f"{stem}-{digest.hexdigest()[:16]}{suffix}"
    if output.exists():
        return output
    CACHE.mkdir(parents=True, exist_ok=True)
    with output.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            partial = output.with_suffix(".partial")
            subprocess.run([*command, "-o", str(partial)], check=True)
            partial.replace(output)
    return output


if __name__ == "__main__":
    print(*_compile_with_core(_compiler()), sep="\n")
