"""`spillq export`."""

import contextlib
import sys
import time
from pathlib import Path
from typing import TextIO

import click
import msgspec

from spillq import _facts
from spillq._cli import lines, paths, terminal, values
from spillq._cli.exits import Exit, store_command
from spillq._cli.findings import Findings
from spillq._cli.salvage import Salvage
from spillq._options import Definition


class _Export(Salvage):
    def __init__(self, findings: Findings, output: TextIO) -> None:
        super().__init__(findings, terminal.Progress(beside_stdout=output is sys.stdout))
        self._output = output

    def _write(self, type: str, **fields: object) -> None:
        self._output.write(terminal.to_json({"type": type, **fields}) + "\n")

    def begin(self) -> None:
        self._write(
            "spillq-export",
            version=lines.VERSION,
            exported_at_us=time.time_ns() // 1000,
            next_id=self.store.next_id,
        )

    def add_queue(self, queue: int, definition: Definition) -> None:
        self._write(
            "queue",
            name=definition.name,
            paging=msgspec.to_builtins(definition.paging),
            message_ttl_us=definition.message_ttl_micros,
            expiry=definition.expiry,
            metadata=values.metadata_of(definition),
        )

    def add_message(self, message: _facts.Message) -> None:
        places = [
            {
                "name": self.definitions[placement.queue].name,
                "expires_at_us": placement.deadline,
                "delivery_count": placement.deliveries,
            }
            for placement in message.placements
        ]
        self._write(
            "message",
            id=message.id,
            queues=places,
            enqueued_at_us=message.enqueued_at,
            priority=message.priority,
            **values.envelope_fields(message.envelope),
            **values.body_field(message.body),
        )

    def end(self) -> None:
        self.start_output()
        self._write("end", queues=len(self.definitions), messages=self.messages)
        self._output.flush()


@click.command()
@store_command
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def export(store: Path, as_json: bool, file: str, force: bool) -> Exit:
    """Write the queues and their messages to FILE as JSON Lines.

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
        work.show("stdout" if piped else repr(file), as_json=as_json, err=piped)
        return work.exit_code()
