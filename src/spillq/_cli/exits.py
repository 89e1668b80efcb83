"""Exit codes, and the one place where errors become them."""

import functools
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NoReturn

import click

from spillq import CorruptionError, DiskFullError, SpillqError, StoreLockedError
from spillq._cli import terminal


class Exit(IntEnum):
    OK = 0
    DAMAGED = 1
    USAGE = 2
    HARMLESS_DAMAGE = 3
    IN_USE = 4
    BAD_INPUT = 5
    SYSTEM = 6
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class CommandError(Exception):
    def __init__(self, code: Exit, message: str) -> None:
        super().__init__(message)
        self.code = code


class Commands(click.Group):
    """Holds click's own errors to the same rules as the rest."""

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        _replace_closed_streams()
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if as_json:
                fail(Exit.USAGE, error.format_message(), as_json)
            raise click.UsageError(terminal.escape(error.format_message()), error.ctx) from None


def _replace_closed_streams() -> None:
    """Or else a traceback would end the run with the code for damage."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115


def abandon_stdout() -> Exit:
    """After a broken pipe, or else the flush at exit would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return Exit.BROKEN_PIPE


def store_command(run: Callable[..., Exit]) -> Callable[..., None]:
    """Gives a command its STORE argument, its --json option and its exit code."""

    @click.argument("store", type=click.Path(path_type=Path, readable=False))
    @click.option("--json", "as_json", is_flag=True, help="Report in JSON.")
    @functools.wraps(run)
    def command(store: Path, as_json: bool, **options: Any) -> None:
        try:
            code = run(store, as_json, **options)
            sys.stdout.flush()
        except BrokenPipeError:
            code = abandon_stdout()
        except (CommandError, SpillqError, OSError, MemoryError, KeyboardInterrupt) as error:
            fail(*explain(error, store), as_json)
        sys.exit(code)

    return command


def _cause_of(error: SpillqError) -> str:
    """Without its last sentence, a remedy that is meant for a program."""
    return str(error).rpartition(". ")[0] or str(error).rstrip(".")


def explain(error: BaseException, store: Path) -> tuple[Exit, str]:
    match error:
        case CommandError():
            return error.code, str(error)
        case StoreLockedError() if not re.search("the store is (in use|already open)", str(error)):
            return Exit.IN_USE, f"Store {str(store)!r} is in use. {_cause_of(error)}."
        case StoreLockedError():
            return Exit.IN_USE, (
                f"Store {str(store)!r} is in use. Stop the program that has it open. If that opens "
                "it with shared=True, every command but repair can run beside it."
            )
        case CorruptionError():
            path = shlex.quote(str(store))
            return Exit.DAMAGED, (
                f"{_cause_of(error)}. `spillq verify {path}` lists the damage, and "
                f"`spillq repair {path} NEW` saves what is left."
            )
        case DiskFullError():
            return Exit.SYSTEM, f"{_cause_of(error)}. Make more room, and try again."
        case KeyboardInterrupt():
            return Exit.INTERRUPTED, "Interrupted."
        case MemoryError():
            return Exit.SYSTEM, "Out of memory."
        case OSError(strerror=str(cause), filename=file):
            return Exit.SYSTEM, f"{cause}." if file is None else f"{cause}: {str(file)!r}."
    return Exit.SYSTEM, str(error)


def fail(code: Exit, message: str, as_json: bool, items: Sequence[str] = ()) -> NoReturn:
    """A person is shown the `items` under the message, one on each line."""
    if as_json:
        terminal.show_json({"error": message, "exit_code": code}, err=True)
    else:
        terminal.show(f"Error: {message}", err=True)
        for item in items:
            terminal.show(f"  {item}", err=True)
    sys.exit(code)
