"""What the command or a program asks the lab for."""

import os
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from spillq.lab._disk import Disk
from spillq.lab._errors import ChoiceError
from spillq.lab._workload.replay import Factor, Trace

MAX_REPEATS = 1000


class Request(Struct, frozen=True):
    workloads: tuple[str, ...]
    strategies: tuple[str, ...]
    budgets: tuple[str | int, ...]
    sweeps: tuple[str, ...]
    repeats: Annotated[int, Meta(ge=1, le=MAX_REPEATS)] | None
    seed: Annotated[int, Meta(ge=0, le=2**32)]
    sync: Literal["background", "always"]
    cold: bool
    virtual: bool
    disk: str | Disk | None
    scale: Factor
    load: Factor
    trace: Trace | None


def checked(**fields: Any) -> Request:
    try:
        return msgspec.convert(msgspec.to_builtins(fields, enc_hook=_plain), Request)
    except msgspec.ValidationError as error:
        raise ChoiceError(f"{str(error).replace('`$.', '`')}.") from None


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # The numbers, arrays and series of numpy and pandas.
        return value.tolist()
    if isinstance(value, Iterable):
        return list(value)
    raise ChoiceError(f"Expected text, a number or a path, not {type(value).__name__}.")
