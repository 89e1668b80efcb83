"""Turns a Python strategy or a shared library into the core's table of hooks, through cffi."""

import functools
import hashlib
import itertools
import logging
import os
import re
import threading
import weakref
from pathlib import Path
from typing import Any, ClassVar

import cffi

from spillq import _core
from spillq._settings import _checks
from spillq._settings._include import get_include
from spillq._settings._options import Plugin
from spillq._settings._strategy import Activity, Pager, Strategy

MAX_BATCH = 1 << 30
SYMBOL = "spillq_strategy"
HOOKS = ("rebalance", "prefetch", "shed", "settle")

log = logging.getLogger("spillq")


def _parse_header() -> cffi.FFI:
    text = Path(get_include(), "spillq_paging.h").read_text()
    parsed = cffi.FFI()
    parsed.cdef(re.sub(r"(?m)^#(?!define SQ_).*", "", text))
    parsed.cdef(f"extern sq_strategy {SYMBOL};")
    return parsed


ffi: Any = _parse_header()


def _address(pointer: object) -> int:
    return int(ffi.cast("uintptr_t", pointer))


_loaded: dict[Path, bytes] = {}  # the digest of each library's file


class Library(Strategy):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        try:
            digest = hashlib.sha256(self._path.read_bytes()).digest()
            # The loader would answer with the old code, and say nothing.
            if _loaded.get(self._path, digest) != digest:
                raise ValueError(
                    f"{str(self._path)!r} has changed since this process loaded it: give the new "
                    "build another name, or start a new process"
                )
            # A store may call its hooks while the interpreter shuts down.
            library = ffi.dlopen(str(self._path), ffi.RTLD_NOW | ffi.RTLD_NODELETE)
            _loaded[self._path] = digest
            table = ffi.addressof(library, SYMBOL)
        except (OSError, KeyError, AttributeError) as error:
            raise ValueError(f"{str(self._path)!r} is not a paging strategy: {error}") from None
        if table.version != library.SQ_STRATEGY_VERSION:
            raise ValueError(
                f"{str(self._path)!r} was built for version {table.version} of the table of hooks, "
                f"and this is version {library.SQ_STRATEGY_VERSION}: build it again"
            )
        self._table = _address(table)

    def __repr__(self) -> str:
        return f"spillq.paging.load({str(self._path)!r})"


class _Adapter:
    """One queue's use of a Python strategy. The core knows it by number, so it may outlive it."""

    numbers = itertools.count(1)
    by_number: ClassVar[weakref.WeakValueDictionary[int, "_Adapter"]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self, strategy: Strategy, queue: _core.Origin) -> None:
        self.strategy, self.queue, self.quoted = strategy, queue.name, queue.quoted
        number = next(self.numbers)
        setup = {
            "state": ffi.cast("void *", number),
            "batch": _checks.count(strategy.batch, "a strategy's batch", 1, MAX_BATCH),
            "embed_below": _checks.size(strategy.embed_below, "embed_below", 0, MAX_BATCH),
            "keep_arrivals": _checks.flag(strategy.keep_arrivals, "keep_arrivals"),
        }
        self.setup = ffi.new("sq_setup *", setup)
        self.by_number[number] = self

    def call(self, hook: str, native: object, arguments: tuple[Any, ...]) -> None:
        if hook == "rebalance":
            arguments = (Activity(*(getattr(arguments[0], name) for name in Activity.__slots__)),)
        pager = Pager(ffi, native, self.queue)
        try:
            answer = getattr(self.strategy, hook)(pager, *arguments)
        finally:
            pager._thread = None
        if answer is not None:
            raise TypeError(f"a hook must return None, not {type(answer).__name__}")


_last_error = threading.local()  # keeps the text alive until the core has copied it


def _is_interruption(error: BaseException) -> bool:
    """Ctrl-C, or an exit from a signal handler, is not the strategy's fault."""
    return (
        isinstance(error, KeyboardInterrupt | SystemExit)
        and threading.current_thread() is threading.main_thread()
    )


def _run_hook(hook: str, state: object, native: object, *arguments: object) -> object:
    adapter = None
    try:
        adapter = _Adapter.by_number.get(_address(state))
        if adapter is not None:
            adapter.call(hook, native, arguments)
    except BaseException as error:
        text = f"{hook} raised {type(error).__name__}"
        # Reporting can fail too, and whatever escapes is raised in the main thread.
        try:
            if _is_interruption(error):
                raise  # `raise_later` hands it on once the call is over
            queue = adapter and adapter.quoted
            log.exception("Queue %s goes on as v2: its strategy's %s failed.", queue, hook)
            text = f"{text}: {error}".removesuffix(": ")
        except Exception:
            pass
        _last_error.text = ffi.new("char[]", text.encode(errors="backslashreplace"))
        return _last_error.text
    return ffi.NULL


def _open(settings: object, setup: Any) -> object:
    setup[0] = ffi.cast("sq_setup *", settings)[0]
    return ffi.NULL


@functools.cache
def _table(hooks: tuple[str, ...]) -> tuple[Any, object]:
    """With the callbacks that it points to."""
    types = {name: field.type for name, field in ffi.typeof("sq_strategy").fields}
    functions = {"open": _open} | {hook: functools.partial(_run_hook, hook) for hook in hooks}
    callbacks = {
        name: ffi.callback(types[name], function, onerror=_core.raise_later)
        for name, function in functions.items()
    }
    version = ffi.dlopen(None).SQ_STRATEGY_VERSION
    return ffi.new("sq_strategy *", {"version": version, **callbacks}), callbacks


def plug_in(strategy: Strategy, queue: _core.Origin) -> Plugin:
    if isinstance(strategy, Library):
        return Plugin(strategy._table, 0, None, None)
    adapter = _Adapter(strategy, queue)
    inherited = (
        getattr(getattr(strategy, hook), "__func__", None) is getattr(Strategy, hook)
        for hook in HOOKS
    )
    table = _table(tuple(hook for hook, same in zip(HOOKS, inherited, strict=True) if not same))
    return Plugin(_address(table[0]), _address(adapter.setup), table, adapter)
