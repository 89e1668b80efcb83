"""From the text of a --strategy option to a value for `paging=`."""

import contextlib
import importlib
import runpy
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import spillq
from spillq import paging, parse_size
from spillq.lab import _text
from spillq.lab._errors import ChoiceError, DismissedError
from spillq.lab._run.model import BASELINE

BUILT_IN = ("v1", "lazy", "v2", BASELINE)
V1_OPTIONS = ("segment_entries", "embed_below")


def choose(asked: Sequence[str]) -> dict[str, str]:
    """By label. The built-in ones all take part, unless some of them are named."""
    specs = list(dict.fromkeys(asked))
    if not any(spec in BUILT_IN for spec in specs):
        specs = [*BUILT_IN, *specs]
    # Whatever the user's code prints must stay out of --json.
    with contextlib.redirect_stdout(sys.stderr):
        for spec in specs:
            paging_for(spec)
    short = [_short_name(spec) for spec in specs]
    return {
        _text.printable(name if short.count(name) == 1 and name not in BUILT_IN else spec): spec
        for name, spec in zip(short, specs, strict=True)
    }


def _short_name(spec: str) -> str:
    if "=" in spec:
        return spec
    return Path(spec).stem if spec.endswith(".so") else spec.rpartition(":")[2]


def paging_for(spec: str) -> Any:
    if spec in BUILT_IN:
        return spec
    source, _, name = spec.rpartition(":")
    if spec.endswith(".py"):
        raise ChoiceError(f"Name the class too, as in {spec + ':Mine'!r}.")
    if source in ("v2", BASELINE):
        raise ChoiceError(f"Strategy {source} takes no options.")
    if not source and not spec.endswith(".so"):
        raise ChoiceError(
            f"There is no strategy {spec!r}. Give one of {', '.join(BUILT_IN)}, or "
            "v1:OPTION=NUMBER, FILE.py:CLASS, MODULE:CLASS or LIBRARY.so."
        )
    try:
        if source in ("v1", "lazy"):
            return spillq.V1(lazy=source == "lazy", **dict(map(_option, name.split(","))))
        return _own(spec, source, name)
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        raise ChoiceError(
            f"Strategy {spec!r} cannot be loaded: {type(error).__name__}: {error}"
        ) from None


def _option(text: str) -> tuple[str, int]:
    key, _, value = map(str.strip, text.partition("="))
    if key not in V1_OPTIONS:
        raise ValueError(f"there is no option {key!r}, only {' and '.join(V1_OPTIONS)}")
    return key, parse_size(value)


def warm_up(strategy: Any) -> None:
    """The first use of a plug-in loads cffi, which takes more time and memory than an open."""
    if isinstance(strategy, paging.Strategy):
        with (
            tempfile.TemporaryDirectory() as directory,
            spillq.open(directory, segment_size=4096, ring=False, background=False) as store,
        ):
            check_not_dismissed(store.declare_queue("q", paging=strategy))


def check_not_dismissed(queue: spillq.Queue) -> None:
    if reason := queue.stats().paging_error:
        raise DismissedError(reason)


def _own(spec: str, source: str, name: str) -> Any:
    if spec.endswith(".so"):
        return paging.load(Path(spec).absolute())
    if source.endswith(".py"):
        sys.path.append(str(Path(source).absolute().parent))
        names = runpy.run_path(source)
    else:
        sys.path.append(str(Path.cwd()))
        names = vars(importlib.import_module(source))
    found = names.get(name)
    if not (isinstance(found, type) and issubclass(found, paging.Strategy)):
        raise TypeError(f"{source} has no subclass of spillq.paging.Strategy named {name!r}")
    return found()
