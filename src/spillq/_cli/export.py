"""`spillq export`."""

import contextlib
import sys
import time
from pathlib import Path
from typing import TextIO

import click

from spillq import _core
from spillq._cli import keys, paths, routing, salvage_report, schema, terminal, values
from spillq._cli.exits import Exit, store_command
from spillq._cli.findings import Findings
from spillq._cli.salvage import Salvage
from spillq._data import _facts, _history
from spillq._routing.records import ExchangeRecord, NamespaceRecord
from spillq._settings._options import Definition


class _Export(Salvage):
    def __init__(self, findings: Findings, output: TextIO) -> None:
        super().__init__(findings, terminal.Progress(beside_stdout=output is sys.stdout))
        self._output = output

    def _write(self, type: str, **fields: object) -> None:
        self._output.write(terminal.to_json({"type": type, **fields}) + "\n")

    def begin(self) -> None:
        self._write(
            "spillq-export",
            version=schema.VERSION,
            exported_at_us=time.time_ns() // 1000,
            next_id=self.store.next_id,
        )

    def add_namespace(self, namespace: NamespaceRecord) -> None:
        self._write("namespace", name=namespace.name)

    def add_queue(self, queue: int, definition: Definition) -> None:
        if definition.table:
            self._write("table", **values.queue_fields(definition, "name"))
            return
        options = {
            schema.name_of_option(name): value
            for name, value, is_default in values.options_of(definition)
            if not is_default
        }
        self._write("queue", **values.queue_fields(definition, "name"), **options)

    def add_exchange(self, exchange: ExchangeRecord) -> None:
        fields = routing.describe_exchange(exchange)
        name, kind = fields.pop("name"), fields.pop("type")
        self._write("exchange", name=name, exchange_type=kind, **fields)

    def add_binding(self, binding: routing.Binding) -> None:
        self._write("binding", **routing.describe_binding(binding))

    def _place(self, placement: _facts.Placement, message: _facts.Message) -> dict[str, object]:
        definition = self.definitions[placement.queue]
        place: dict[str, object] = {
            **values.queue_fields(definition, "name"),
            "expires_at_us": placement.deadline,
            "delivery_count": placement.deliveries,
        }
        if placement.lane != values.level_for(message.priority, definition):
            place["level"] = placement.lane
        if placement.due:
            place["due_at_us"] = placement.due
        if placement.dying:
            place["dying"] = _history.reason_of(placement.dying)
            place["death_order"] = placement.death_order
        return place | _key_fields(placement, message)

    def add_message(self, message: _facts.Message) -> None:
        twins = {"same_body_as": message.twin, "body_recurs": message.has_later_twin}
        self._write(
            "message",
            id=message.id,
            queues=[self._place(placement, message) for placement in message.placements],
            enqueued_at_us=message.enqueued_at,
            priority=message.priority,
            **values.envelope_fields(message.envelope),
            **values.history_field(message.history),
            **{name: value for name, value in twins.items() if value},
            **values.body_field(message.body),
        )

    def add_row(self, row: _facts.Message) -> int:
        (placement,) = row.placements
        self._write(
            "row",
            id=row.id,
            **values.queue_fields(self.definitions[placement.queue]),
            key=values.encode_key(values.row_key_of(row)),
            written_at_us=row.enqueued_at,
            expires_at_us=placement.deadline,
            **values.body_field(row.body, "value"),
        )
        return 1

    def add_window(self, window: _facts.Window) -> None:
        queue = values.queue_fields(self.definitions[window.queue])
        self._write("window", **queue, key_digest=window.key.hex(), until_us=window.until)

    def end(self) -> None:
        self.start_output()
        totals = self.totals()
        counts = self.routing.counts() | totals.others()
        self._write("end", queues=totals.queues, **counts, messages=self.messages)
        self._output.flush()


def _key_fields(placement: _facts.Placement, message: _facts.Message) -> dict[str, object]:
    """Only what the line's own key does not imply."""
    if placement.dying or message.history:
        return {}
    text = _core.unpack_envelope(message.envelope).key
    if placement.key is None:
        return {} if text is None else {"found_by_key": False}
    is_implied = placement.key == keys.digest_for_message(text)
    return {} if is_implied else {"key_digest": placement.key.hex()}


@click.command()
@store_command
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def export(store: Path, as_json: bool, file: str, force: bool) -> Exit:
    """Write all that the store holds to FILE as JSON Lines.

    With - for FILE they go to stdout, and the report goes to stderr.
    """
    piped = file == "-" or paths.is_stdout(Path(file))
    if not piped:
        paths.check_outside(Path(file), store)
        paths.check_new_file(Path(file), replace=force)
    with Findings() as findings:
        with contextlib.nullcontext(sys.stdout) if piped else paths.new_file(Path(file)) as output:
            work = _Export(findings, output)
            work.run("salvage", store)
            work.end()
        salvage_report.show(work, "stdout" if piped else repr(file), as_json=as_json, err=piped)
        return salvage_report.exit_code(work)
