"""`spillq import`."""

import contextlib
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

import click
import msgspec

from spillq import Queue, SpillqError, _core
from spillq._cli import adding, ownership, paths, routing, running, terminal, writing
from spillq._cli.exits import CommandError, Exit, explain, store_command
from spillq._cli.inspection import Inspection, catalog_of
from spillq._cli.limits import Limits
from spillq._cli.lines import Item, Reader, Row
from spillq._cli.schema import MAX_TIME
from spillq._data import _facts
from spillq._routing.records import ExchangeRecord, NamespaceRecord
from spillq._settings import _options
from spillq._settings._options import Definition

CLASHES = {
    "coalesced": ("message", "gave way to a newer one with the same coalescing key"),
    "keys_taken": ("message", "stayed, but can no longer be found by a key that a newer one has"),
    "rows_replaced": ("row", "gave way to a newer one from the file"),
    "rows_skipped": ("row", "of the file gave way to a newer one in the store"),
}
CLASHES_WHILE_RUNNING = {
    "keys_taken": ("message", "came without a key that the store had already"),
    "rows_skipped": ("row", "of the file gave way to one in the store"),
}
STOPS = (CommandError, SpillqError, OSError, MemoryError, KeyboardInterrupt)


@dataclass
class _Import:
    stream: IO[bytes]
    name: str
    catalog: Inspection | None
    """Of the store, unless it is to be created."""
    pause_ttl: bool
    skip: int
    is_running: bool
    stored: int = 0
    clashes: writing.Clashes = field(default_factory=writing.Clashes)
    over_limit: list[tuple[Definition, str]] = field(default_factory=list)
    """The queues that the next open will trim, each with its limit."""

    def read(self, reader: Reader, stage: str) -> Generator[Item]:
        size = self.stream.seek(0, 2)
        self.stream.seek(0)
        with terminal.Progress() as progress:
            for item in reader:
                progress.update(stage, reader.bytes_read, size)
                yield item

    def read_again(self, stage: str = "checking") -> Generator[Item]:
        return self.read(Reader(self.stream, self.name, self.skip), stage)

    def check(self, store: Path) -> Reader:
        reader = Reader(self.stream, self.name, self.skip)
        limits = Limits(store, self.catalog)
        for item in self.read(reader, "checking"):
            if self.is_running and adding.is_dying(item):
                raise _needs_stop(f"{self.name}, line {reader.line_number}, has a dying message")
            if isinstance(item, _facts.Message) and not isinstance(item, Row):
                limits.add(item)
            elif conflict := self.conflict(item):
                raise reader.refusal(f"the store has {conflict}")
        self.over_limit = limits.check(reader.definitions, self.read_again, resumes=self.skip > 0)
        if self.is_running and self.over_limit:
            queue, limit = self.over_limit[0]
            raise _needs_stop(f"Queue {queue.quoted} would be over {limit}, and drop the excess")
        if self.pause_ttl and reader.header.exported_at_us is None:
            raise reader.refusal("--pause-ttl needs exported_at_us in the first line")
        if self.skip > reader.messages:
            lines = terminal.counted(reader.messages, "message line")
            raise CommandError(Exit.USAGE, f"--skip is {self.skip}, but {self.name} has {lines}.")
        return reader

    def conflict(self, wanted: Item) -> str | None:
        if (catalog := self.catalog) is None:
            return None
        if isinstance(wanted, Definition) and (id := catalog.id_of(wanted)) is not None:
            declared = catalog.definitions[id]
            if found := _options.differences(declared.options(), wanted.options()):
                return f"queue {wanted.quoted} with {'; '.join(found)}"
        if isinstance(wanted, ExchangeRecord):
            other = catalog.routing.exchanges.get(routing.full_name(wanted), wanted)
            if other != wanted:
                settings = f"type={other.type!r}, alternate={other.alternate!r}"
                if other.metadata != wanted.metadata:
                    settings += ", and other metadata"
                return f"exchange {_core.quoted(other.name, other.namespace)} with {settings}"
        return None

    def pause_for(self, checked: Reader) -> int:
        exported_at = checked.header.exported_at_us or 0
        return max(0, time.time_ns() // 1000 - exported_at) if self.pause_ttl else 0

    def write(
        self, store: writing.Writer, checked: Reader, stop_if_asked: Callable[[], None]
    ) -> bool:
        """Returns whether the messages kept their ids."""
        keeps_ids = checked.first_id == 0 or checked.first_id > store.last_id
        if keeps_ids:
            store.set_ids_aside(max(checked.header.next_id, checked.last_id + 1))
        pause = self.pause_for(checked)
        queues: list[Queue] = []
        twins: dict[int, int] = {}  # the new ids of those that a later line is to share with

        def add_row(row: Row) -> None:
            table = queues[row.placements[0].queue]
            store.add_row(table, _later(row, pause), row.id if keeps_ids else 0)

        items = self.read_again("importing")
        with contextlib.closing(items):  # erases the bar before an error is printed
            for item in items:
                stop_if_asked()
                if isinstance(item, Definition):
                    queues.append(store.add_queue(item))
                elif isinstance(item, NamespaceRecord):
                    store.add_namespace(item)
                elif isinstance(item, ExchangeRecord):
                    store.add_exchange(item)
                elif isinstance(item, routing.Binding):
                    store.add_binding(item)
                elif isinstance(item, _facts.Window):
                    store.add_window(queues[item.queue], item)
                elif isinstance(item, Row):
                    if item.id:
                        add_row(item)
                else:
                    targets = [queues[placement.queue] for placement in item.placements]
                    _add_message(store, targets, _later(item, pause), None if keeps_ids else twins)
                    self.stored += 1
        store.order_deaths()
        if checked.rows_without_ids:  # last, so that ids rise along the log
            with contextlib.closing(self.read_again("tables")) as items:
                for row in (item for item in items if isinstance(item, Row) and not item.id):
                    stop_if_asked()
                    add_row(row)
        self.clashes = store.clashes
        return keeps_ids

    def into_new(self, path: Path, checked: Reader) -> bool:
        with (
            paths.new_directory(path, owned_like=path) as partial,
            writing.Writer(partial, None, None) as store,
        ):
            return self.write(store, checked, lambda: None)

    def into_existing(self, path: Path, layout: _facts.Store, checked: Reader) -> bool:
        store = writing.Writer(path, layout, self.catalog)
        with _stops_deferred() as stop_if_asked, store:
            try:
                return self.write(store, checked, stop_if_asked)
            except STOPS as error:
                stopped = self.stopped_by(error, path)
            with contextlib.suppress(SpillqError, OSError):  # a full disk may stop this too
                store.order_deaths()
        raise stopped

    def into_running(self, path: Path, checked: Reader) -> None:
        pause, items = self.pause_for(checked), self.read_again("importing")
        with _stops_deferred() as stop_if_asked, running.join(path) as guest:
            store = adding.Adder(guest)
            self.clashes = store.clashes
            try:
                with contextlib.closing(items):
                    for item in items:
                        stop_if_asked()
                        store.add(_later(item, pause) if isinstance(item, _facts.Message) else item)
                        self.stored += type(item) is _facts.Message
            except (*STOPS, ValueError) as error:
                raise self.stopped_by(error, path) from None

    def stopped_by(self, error: BaseException, path: Path) -> CommandError:
        code, cause = (
            (Exit.SYSTEM, "The file changed during the import.")
            if isinstance(error, CommandError)
            else explain(error, path)
        )
        done = self.skip + self.stored
        return CommandError(
            code,
            f"{cause} The store keeps the first {terminal.counted(done, 'message line')} of the "
            f"file: use --skip {done} to import the rest.",
        )


def _needs_stop(cause: str) -> CommandError:
    remedy = "Stop the programs that have the store open, and import it then"
    return CommandError(Exit.IN_USE, f"{cause}. {remedy}. Nothing was imported.")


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


def _add_message(
    store: writing.Writer,
    queues: list[Queue],
    message: _facts.Message,
    twins: dict[int, int] | None,
) -> None:
    """With `twins` it takes a new id."""
    if twins is None:
        store.merge_message(queues, message, message.id)
        return
    id = store.merge_message(
        queues, msgspec.structs.replace(message, twin=twins.pop(message.twin, 0)), 0
    )
    if message.has_later_twin:
        twins[message.id] = id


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
        if error.code == Exit.IN_USE:
            raise
        raise CommandError(error.code, f"{error} Add --create to make one.") from None


def _over_limit_fields(over_limit: list[tuple[Definition, str]]) -> dict[str, object]:
    limits: dict[str, dict[str, str]] = {}
    for queue, limit in over_limit:
        limits.setdefault(queue.namespace, {})[queue.name] = limit
    fields: dict[str, object] = {"over_limit": limits.pop("", {})}
    return fields | {"over_limit_by_namespace": limits} if limits else fields


@click.command("import")
@store_command
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("--create", is_flag=True, help="Make a new store, in a new or empty directory.")
@click.option(
    "--pause-ttl", is_flag=True, help="Give each message and row the TTL it had at the export."
)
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
    """Add all that an export holds to a store.

    FILE, or stdin for -, is checked in full before anything is changed. It is UTF-8, with at most
    768 MiB in a line, 512 MiB in a body, 1 MiB of properties, 128 KiB of headers 32 levels deep,
    and 255 bytes in a name.
    """
    if create:
        paths.check_new_directory(store)
    catalog = None if create else _existing(store)
    with _rereadable(file) as stream:
        source = "stdin" if file == "-" else repr(file)
        work = _Import(stream, source, catalog, pause_ttl, skip, running.is_running(store))
        checked = work.check(store)
        if catalog is None:
            kept_ids = work.into_new(store, checked)
        elif work.is_running:
            work.into_running(store, checked)
            kept_ids = False
        else:
            with ownership.kept(store, like=store):
                kept_ids = work.into_existing(store, catalog.store, checked)
    totals = checked.totals()
    counts = routing.counts_of(len(checked.exchanges), checked.bindings, len(checked.namespaces))
    clashes = {name: count for name, count in asdict(work.clashes).items() if count}
    if as_json:
        terminal.show_json(
            {"queues": totals.queues, **counts, "messages": totals.messages, **totals.others()}
            | {"kept_ids": kept_ids, "coalesced": 0, **clashes}
            | _over_limit_fields(work.over_limit)
            | ({"running": True} if work.is_running else {})
        )
        return Exit.OK
    for queue, limit in work.over_limit:
        terminal.show(
            f"Queue {queue.quoted} is over {limit}, so the next open will drop the excess."
        )
    for name, count in clashes.items():
        noun, what = (CLASHES_WHILE_RUNNING if work.is_running else CLASHES)[name]
        terminal.show(f"{terminal.counted(count, noun)} {what}.")
    terminal.show(
        f"Imported {totals.in_words()}"
        f"{routing.counts_in_words(**counts)}{'' if kept_ids else ', with new ids'}."
    )
    return Exit.OK
