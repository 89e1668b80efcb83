"""Checks of arguments, with errors that name them."""

import numbers
import os
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar, cast

import msgspec

from spillq import _core

AnyPath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Choice = TypeVar("Choice", bound=str)


def choice(value: object, name: str, allowed: tuple[Choice, ...]) -> Choice:
    listed = " or ".join(map(repr, allowed))
    if not isinstance(value, str):
        raise TypeError(f"{name} must be {listed}, not {type(value).__name__}")
    for candidate in allowed:
        if value == candidate:
            return candidate
    raise ValueError(f"{name} must be {listed}, not {value[:40]!r}")


def directory(path: AnyPath) -> str:
    decoded = os.fsdecode(path)
    if not decoded or "\0" in decoded:
        raise ValueError(f"path must name a directory, not {decoded!r}")
    return decoded


def flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
    return value


def size(value: object, name: str, least: int, most: int) -> int:
    number = _core.integer(value, name)
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least:,} to {most:,} bytes")
    return number


def count(value: object, name: str, least: int, most: int) -> int:
    number = _core.integer(value, name)
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least:,} to {most:,}")
    return number


def period(value: object, name: str) -> int | None:
    """A duration that cannot be zero, in microseconds; or None for no limit."""
    if (micros := _core.duration(value, name)) == 0:
        raise ValueError(f"{name} must be more than zero seconds, or None")
    return micros


def number(value: object, name: str, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not least <= cast(float, value) <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g}")
    return float(value)


def text(value: object, name: str, least: int = 0) -> str:
    """A name or a routing key, as a plain str."""
    return _core.checked_name(value, name, least)


def table_name(value: object) -> str:
    return text(value, "a table's name", least=1)


def queue_name(value: object) -> str:
    return text(value, "a queue's name", least=1)


def namespace_name(value: object) -> str:
    return text(value, "a namespace's name")


def own_queue(engine: _core.Engine, queue: object) -> None:
    if isinstance(queue, _core.FastPathQueue):
        raise TypeError("expected a spillq.Queue, not a spillq.aio.Queue: pass its `blocking`")
    if not isinstance(queue, _core.Queue):
        raise TypeError(f"expected a Queue, not {type(queue).__name__}")
    if not _core.belongs_to(queue, engine):
        raise ValueError(f"queue {_core.origin_of(queue).quoted} belongs to another store")


def exchange_name(value: object) -> str:
    return text(value, "an exchange's name")


def canonical(table: Mapping[str, Any] | None) -> bytes:
    """For comparing. Unlike `==`, it tells 1 from True and 1.0, and takes NaN for itself."""
    return msgspec.msgpack.encode(dict(table or {}), order="sorted")
