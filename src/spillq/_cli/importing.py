"""`spillq import`."""

import contextlib
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import click
import msgspec

from spillq import Queue, SpillqError, Store, _core, _facts, _options
from spillq._cli import paths, terminal, writing
from spillq._cli.exits import CommandError, Exit, explain, store_command
from spillq._cli.inspection import Inspection, catalog_of
from spillq._cli.lines import MAX_TIME, Reader
from spillq._options import Definition


@dataclass
class _Import:
    stream: IO[bytes]
    name: str
    catalog: Inspection | None
    """Of the store, unless it is to be created."""
    pause_ttl: bool
    skip: int
    stored: int = 0

    def read(self, reader: Reader, stage: str) -> Generator[Definition | _facts.Message]:
        size = self.stream.seek(0, 2)
        self.stream.seek(0)
        with terminal.Progress() as progress:
            for item in reader:
                progress.update(stage, reader.bytes_read, size)
                yield item

    def check(self) -> Reader:
        reader = Reader(self.stream, self.name, self.skip)
        for item in self.read(reader, "checking"):
            if isinstance(item, Definition) and (found := self.conflicts(item)):
                raise reader.refusal(f"the store has queue {item.name!r} with {'; '.join(found)}")
        if self.pause_ttl and reader.header.exported_at_us is None:
            raise reader.refusal("--pause-ttl needs exported_at_us in the first line")
        if self.skip > reader.messages:
            lines = terminal.counted(reader.messages, "message line")
            raise CommandError(Exit.USAGE, f"--skip is {self.skip}, but {self.name} has {lines}.")
        return reader

    def conflicts(self, wanted: Definition) -> list[str]:
        if self.catalog is None or wanted.name not in self.catalog.ids:
            return []
        declared = self.catalog.definitions[self.catalog.ids[wanted.name]]
        return _options.differences(declared.options(), wanted.options())

    def write(self, store: Store, checked: Reader, stop_if_asked: Callable[[], None]) -> bool:
        """Returns whether the messages kept their ids."""
        keeps_ids = checked.placements == 0 or checked.first_id > store.confirmed
        if keeps_ids:
            writing.set_ids_aside(store, max(checked.header.next_id, checked.last_id + 1))
        exported_at = checked.header.exported_at_us or 0
        pause = max(0, time.time_ns() // 1000 - exported_at) if self.pause_ttl else 0
        queues: list[Queue] = []
        items = self.read(Reader(self.stream, self.name, self.skip), "importing")
        with contextlib.closing(items):  # erases the bar before an error is printed
            for item in items:
                stop_if_asked()
                if isinstance(item, Definition):
                    queues.append(writing.declare(store, item))
                    continue
                targets = [queues[placement.queue] for placement in item.placements]
                _core.restore_message(targets, _later(item, pause), item.id if keeps_ids else 0)
                self.stored += 1
        return keeps_ids

    def into_new(self, path: Path, checked: Reader) -> bool:
        with paths.new_directory(path) as partial, writing.open_store(partial, None) as store:
            return self.write(store, checked, lambda: None)

    def into_existing(self, path: Path, layout: _facts.Store, checked: Reader) -> bool:
        store = writing.open_store(path, layout)
        with _stops_deferred() as stop_if_asked, store:
            try:
                return self.write(store, checked, stop_if_asked)
            except CommandError:
                code, cause = Exit.SYSTEM, "The file changed during the import."
            except (SpillqError, OSError, MemoryError, KeyboardInterrupt) as error:
                code, cause = explain(error, path)
        done = self.skip + self.stored
        raise CommandError(
            code,
            f"{cause} The store keeps the first {terminal.counted(done, 'message line')} of the "
            f"file: use --skip {done} to import the rest.",
        )


@contextlib.contextmanager
def _stops_deferred() -> Iterator[Callable[[], None]]:
    """Ctrl-C or SIGTERM waits for the function given, so that each stored message is counted."""
    received: list[int] = []

    def stop_if_asked() -> None:
        if received:
            raise KeyboardInterrupt

    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:
                previous = signal.signal(number, lambda number, _: received.append(number))
                stack.callback(signal.signal, number, previous)
        yield stop_if_asked


def _later(message: _facts.Message, pause: int) -> _facts.Message:
    if pause == 0:
        return message
    latest = message.enqueued_at + MAX_TIME
    placements = [
        place
        if place.deadline is None
        else msgspec.structs.replace(place, deadline=min(place.deadline + pause, latest))
        for place in message.placements
    ]
    return msgspec.structs.replace(message, placements=placements)


@contextlib.contextmanager
def _rereadable(file: str) -> Iterator[IO[bytes]]:
    with contextlib.ExitStack() as stack:
        stream = sys.stdin.buffer if file == "-" else stack.enter_context(Path(file).open("rb"))
        if file != "-" and stream.seekable():
            yield stream
        else:
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            yield copy


def _existing(store: Path) -> Inspection:
    try:
        return catalog_of(store)
    except CommandError as error:
        raise CommandError(error.code, f"{error} Add --create to make one.") from None


@click.command("import")
@store_command
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("--create", is_flag=True, help="Make a new store, in a new or empty directory.")
@click.option("--pause-ttl", is_flag=True, help="Give each message the TTL it had at the export.")
@click.option(
    "--skip",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Leave out the first N message lines, to finish an import that was stopped.",
)
def import_(
    store: Path, as_json: bool, file: str, create: bool, pause_ttl: bool, skip: int
) -> Exit:
    """Add the queues and messages of an export to a store.

    FILE, or stdin for -, is checked in full before anything is changed. It is UTF-8, with at most
    768 MiB in a line, 512 MiB in a body, 1 MiB of properties, 128 KiB of headers 32 levels deep,
    and 255 bytes in a name.
    """
    if create:
        paths.check_new_directory(store)
    catalog = None if create else _existing(store)
    with _rereadable(file) as stream:
        work = _Import(stream, "stdin" if file == "-" else repr(file), catalog, pause_ttl, skip)
        checked = work.check()
        if catalog is None:
            kept_ids = work.into_new(store, checked)
        else:
            kept_ids = work.into_existing(store, catalog.store, checked)
    queues, messages = len(checked.definitions), checked.placements
    if as_json:
        terminal.show_json({"queues": queues, "messages": messages, "kept_ids": kept_ids})
    else:
        terminal.show(
            f"Imported {terminal.counted(messages, 'message')} in "
            f"{terminal.counted(queues, 'queue')}{'' if kept_ids else ', with new ids'}."
        )
    return Exit.OK
