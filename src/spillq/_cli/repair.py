"""`spillq repair`."""

from contextlib import ExitStack
from pathlib import Path

import click

from spillq import Queue
from spillq._cli import paths, routing, salvage_report, terminal, writing
from spillq._cli.exits import Exit, store_command
from spillq._cli.findings import Findings
from spillq._cli.salvage import Salvage
from spillq._data import _facts
from spillq._routing.records import ExchangeRecord, NamespaceRecord
from spillq._settings._options import Definition


class _Repair(Salvage):
    reads_running = False  # the copy would be out of date before it could take the store's place

    def __init__(
        self, findings: Findings, source: Path, destination: Path, stack: ExitStack
    ) -> None:
        super().__init__(findings, terminal.Progress())
        self._source = source
        self._destination = destination
        self._stack = stack
        self._targets: dict[int, Queue] = {}

    def begin(self) -> None:
        directory = self._stack.enter_context(paths.new_directory(self._destination, self._source))
        self._new = self._stack.enter_context(writing.Writer(directory, self.store, None))
        self._new.set_ids_aside(self.store.next_id)

    def add_namespace(self, namespace: NamespaceRecord) -> None:
        self._new.add_namespace(namespace)

    def add_queue(self, queue: int, definition: Definition) -> None:
        self._targets[queue] = self._new.add_queue(definition)

    def add_exchange(self, exchange: ExchangeRecord) -> None:
        self._new.add_exchange(exchange)

    def add_binding(self, binding: routing.Binding) -> None:
        self._new.add_binding(binding)

    def add_message(self, message: _facts.Message) -> None:
        queues = [self._targets[placement.queue] for placement in message.placements]
        self._new.add_message(queues, message, message.id if message.id < self.store.next_id else 0)

    def add_row(self, row: _facts.Message) -> int:
        replaced = self._new.clashes.rows_replaced
        self._new.add_row(self._targets[row.placements[0].queue], row, row.id)
        return int(self._new.clashes.rows_replaced == replaced)

    def add_window(self, window: _facts.Window) -> None:
        self._new.add_window(self._targets[window.queue], window)

    def end(self) -> None:
        self.start_output()
        self._new.order_deaths()


@click.command()
@store_command
@click.argument("new", type=click.Path(path_type=Path, readable=False))
def repair(store: Path, as_json: bool, new: Path) -> Exit:
    """Save all that can be saved into a new store, and report the rest.

    NEW must not exist, or be an empty directory. STORE is not changed.
    """
    paths.check_outside(new, store)
    paths.check_new_directory(new)
    with Findings() as findings:
        with ExitStack() as stack:
            work = _Repair(findings, store, new, stack)
            work.run("salvage", store)
            work.end()
        salvage_report.show(work, repr(str(new)), as_json=as_json)
        return salvage_report.exit_code(work)
