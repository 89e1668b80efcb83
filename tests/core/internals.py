"""The core's private headers, as cffi sees them.

Declarations come from the headers themselves, so no copy of a structure can fall out of date.
`core.name` is any function or enumerator in them, inline functions included.
"""

import hashlib
import os
import re
import shlex
import subprocess

import cffi
import native

HEADERS = (
    *("base/crc32c.h", "queue/schedule.h", "index/page.h", "index/root.h", "log/recovery.h"),
    *(
        "index/compression.h",
        "index/difference.h",
        "index/packing.h",
        "log/append.h",
        "log/fast_path.h",
        "state/queues.h",
        "log/scanner.h",
        "state/lanes.h",
        "state/records.h",
        "state/resident_list.h",
    ),
)
OPAQUE = ("pthread_mutex_t", "pthread_cond_t", "pthread_t")
PLAIN_C = (
    "-D__attribute__(x)=",
    "-D_Atomic=",
    "-Datomic_size_t=size_t",
    "-Datomic_uint=unsigned",
    "-Datomic_bool=_Bool",
)
INCLUDES = "".join(f'#include "{header}"\n' for header in HEADERS)

INLINE = re.compile(r"^\s*static inline ([^(;]*?)(\w+)(\([^{]*\))\s*\{$.*?^\}$", re.M | re.S)
SIZEOF = re.compile(r"sizeof\(\(\w+\)\{0\}\)\.\w+|sizeof\(\w+\)")

NEVER = 2**63 - 1
MAX_TIME = NEVER // 4
NO_PAGE = 2**32 - 1


def _preprocess():
    """The project's own lines, with macros expanded."""
    compiler = shlex.split(os.environ.get("CC", "cc"))
    command = [*compiler, *native.FLAGS, *PLAIN_C, "-w", "-E", "-xc", "-"]
    output = subprocess.run(command, input=INCLUDES, stdout=subprocess.PIPE, text=True, check=True)
    lines, ours = [], False
    for line in output.stdout.splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            ours = marker[1].startswith(str(native.CSRC))
        elif ours:
            lines.append(line)
    return re.sub(r"_Static_assert\(.*?\);|_Noreturn", "", "\n".join(lines), flags=re.S)


def _build_exports(inline_names, sizes):
    """Builds the core with a pointer to each inline function, and a table of sizes."""
    source = f"#include <stdlib.h>\n{INCLUDES}const size_t sizes[] = {{{', '.join(sizes)}}};\n"
    source += "".join(f"__typeof__({name}) *inline_{name} = {name};\n" for name in inline_names)
    path = native.CACHE / f"exports-{hashlib.sha256(source.encode()).hexdigest()[:16]}.c"
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_text(source)
    partial.replace(path)
    return str(native.build([path]))


def _read_sizes(library, expressions):
    reader = cffi.FFI()
    reader.cdef(f"extern size_t sizes[{len(expressions)}];")
    opened = reader.dlopen(library)
    return dict(zip(expressions, opened.sizes, strict=True))


def _load():
    # `free` goes the way of an inline function, so that it is the one that the core is linked to.
    text = _preprocess() + "\nstatic inline void free(void *memory)\n{\n}"
    inline_names = [match[2] for match in INLINE.finditer(text)]
    text = INLINE.sub(r"extern \1(*inline_\2)\3;", text)
    types = [*OPAQUE, *re.findall(r"^\} (sq_\w+);", text, flags=re.M), "sq_node", "sq_page_buffer"]
    expressions = sorted({*SIZEOF.findall(text), *(f"sizeof({name})" for name in types)})
    library = _build_exports(inline_names, expressions)
    sizes = _read_sizes(library, expressions)

    ffi = cffi.FFI()
    for name in OPAQUE:
        ffi.cdef(f"typedef struct {{ uint64_t words[{sizes[f'sizeof({name})'] // 8}]; }} {name};")
    ffi.cdef(SIZEOF.sub(lambda match: str(sizes[match[0]]), text))
    for name in types:
        assert ffi.sizeof(name) == sizes[f"sizeof({name})"], f"cffi lays out {name} differently"
    return ffi, ffi.dlopen(library), frozenset(inline_names)


ffi, lib, _inline_names = _load()


class _Core:
    def __getattr__(self, name):
        value = getattr(lib, f"inline_{name}" if name in _inline_names else name)
        setattr(self, name, value)
        return value


core = _Core()


class CoreError(Exception):
    """Reads as the status's name and then the message."""

    def __init__(self, status, call):
        name = ffi.string(ffi.cast("sq_status", status))
        super().__init__(f"{name}: {ffi.string(call.message).decode()}")


shared_call = ffi.new("sq_call *")


def must(function, *arguments):
    """Calls a function whose last parameter is an `sq_call`, and raises unless it returns SQ_OK."""
    status = function(*arguments, shared_call)
    if status != core.SQ_OK:
        raise CoreError(status, shared_call)


def result(kind, function, *arguments):
    """As `must`, for a function that returns a `kind` through the parameter before the call."""
    out = ffi.new(f"{kind} *")
    must(function, *arguments, out)
    return out[0]


def crc(data, start=0):
    return core.sq_crc32c(start, data, len(data))
