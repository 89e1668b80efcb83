"""Reads an export, and checks all that the store would refuse."""

import codecs
import re
import time
from collections.abc import Iterator
from typing import IO, Any, Literal

import msgspec
from msgspec import Struct

from spillq import _core
from spillq._cli import routing, schema, terminal, values
from spillq._cli.exits import CommandError, Exit
from spillq._cli.inspection import check_definition
from spillq._cli.totals import Totals
from spillq._data import _facts, _history
from spillq._routing.records import ExchangeRecord, NamespaceRecord, pack_metadata
from spillq._settings import _checks
from spillq._settings._options import MAX_PRIORITY, Definition

MAX_LINE = 768 << 20
BARE_FLOAT = re.compile(rb"[:,\[] *-?(NaN|Infinity)")
CORRECT_IT = "if lines were added or removed on purpose, correct it"
NARROW = 'must be from 0 to 255, unless the queue has "max_priority":null'
OTHER_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


class Row(_facts.Message, frozen=True):
    """It has one placement. Its id is 0 if the line gives none."""


Item = Definition | routing.Declared | _facts.Message | _facts.Window
Kind = Literal["queue", "table", "exchange"]


class _AnyHeader(Struct):
    """What the first line has in every version."""

    type: str = ""
    version: object = None


_DECODER = msgspec.json.Decoder(
    schema.Header
    | schema.Namespace
    | schema.Queue
    | schema.Exchange
    | schema.Binding
    | schema.Message
    | schema.Table
    | schema.Row
    | schema.Window
    | schema.End
)


class Reader:
    """Gives what each line holds. A `queue` in that is a place in `definitions`."""

    header: schema.Header

    def __init__(self, stream: IO[bytes], name: str, skip: int) -> None:
        """The first `skip` messages are checked, and count only in `messages` and `last_id`."""
        self._stream = stream
        self._skip = skip
        self._name = name
        self._places: dict[routing.FullName, int] = {}
        self._table_places: dict[routing.FullName, int] = {}
        self._begun = self._ended = False
        self.definitions: list[Definition] = []
        self.namespaces: set[str] = set()
        self.exchanges: dict[routing.FullName, ExchangeRecord] = {}
        self.bindings = self.rows = self.rows_without_ids = self.windows = 0
        self.line_number = self.bytes_read = 0
        self.messages = self.placements = self.first_id = self.last_id = 0

    def __iter__(self) -> Iterator[Item]:
        while line := self._stream.readline(MAX_LINE + 1):
            self.line_number += 1
            self.bytes_read += len(line)
            try:
                item = self._read(line)
            except RecursionError:
                raise self.refusal("it is nested too deeply") from None
            except (ValueError, TypeError, msgspec.DecodeError) as error:
                cut = not line.endswith(b"\n") and type(error) is msgspec.DecodeError
                raise self.refusal(
                    f"the export is cut short ({error})" if cut else str(error)
                ) from None
            if item is not None:
                yield item
        if not self._begun:
            raise self.refusal("the file is empty")
        if not self._ended:
            raise self.refusal('the export is cut short: its "end" line is missing')

    def totals(self) -> Totals:
        queues, tables = len(self._places), len(self._table_places)
        return Totals(queues, self.placements, tables, self.rows, self.windows)

    def refusal(self, cause: str) -> CommandError:
        place = f"{self._name}, line {max(self.line_number, 1)}"
        cause = terminal.shortened(cause, 300)
        return CommandError(Exit.BAD_INPUT, f"{place}: {cause}. Nothing was imported.")

    def _read(self, line: bytes) -> Item | None:
        if len(line) > MAX_LINE:
            raise ValueError("a line can take at most 768 MiB")
        if self.line_number == 1 and line.startswith(OTHER_BOMS):
            raise ValueError("the file is UTF-16 or UTF-32: save it as UTF-8")
        line = line.removeprefix(codecs.BOM_UTF8)
        if not line or line.isspace():
            return None
        if self._ended:
            raise ValueError('there is more after the "end" line: import one export at a time')
        if not self._begun:
            _check_version(line)
        match _decode(line):
            case schema.Header() as header if not self._begun:
                self.header, self._begun = header, True
            case schema.Namespace() as namespace:
                return self._read_namespace(namespace)
            case schema.Queue() as queue:
                return self._read_queue(msgspec.structs.asdict(queue))
            case schema.Exchange() as exchange:
                return self._read_exchange(exchange)
            case schema.Binding() as binding:
                return self._read_binding(binding)
            case schema.Message() as message:
                return self._read_message(message)
            case schema.Table() as table:
                return self._read_table(table)
            case schema.Row() as row:
                return self._read_row(row)
            case schema.Window() as window:
                return self._read_window(window)
            case schema.End() as end:
                self._read_end(end)
            case _:
                raise ValueError("a second export starts here, before the first has ended")
        return None

    def _read_namespace(self, line: schema.Namespace) -> NamespaceRecord:
        if _checks.text(line.name, "a namespace's name", least=1) in self.namespaces:
            raise ValueError(f"namespace {line.name!r} is declared twice")
        self.namespaces.add(line.name)
        return NamespaceRecord(line.name)

    def _declares(self, kind: Kind, namespace: str, name: str) -> bool:
        if kind == "exchange":
            return (namespace, name) in self.exchanges
        return (namespace, name) in (self._places if kind == "queue" else self._table_places)

    def _check_new(self, kind: Kind, namespace: str, name: str) -> None:
        if namespace and namespace not in self.namespaces:
            raise ValueError(f'no earlier "namespace" line declares {namespace!r}')
        if self._declares(kind, namespace, name):
            raise ValueError(f"{kind} {_core.quoted(name, namespace)} is declared twice")

    def _check_declared(self, kind: Kind, namespace: str, name: str) -> None:
        if not self._declares(kind, namespace, name):
            raise ValueError(f'no earlier "{kind}" line declares {_core.quoted(name, namespace)}')

    def _read_queue(self, given: dict[str, Any]) -> Definition:
        name, namespace = given["name"], given["namespace"]
        self._check_new("queue", namespace, name)
        options = {
            field.name: schema.option_from(value, field)
            for field in values.OPTIONS
            if (value := given[schema.name_of_option(field.name)]) is not msgspec.UNSET
        }
        definition = Definition(name, namespace=namespace, **options)
        check_definition(definition)
        self._places[namespace, name] = len(self.definitions)
        self.definitions.append(definition)
        return definition

    def _take_id(self, id: int) -> None:
        if id <= self.last_id:
            raise ValueError(f"ids must grow, but {id} follows {self.last_id}")
        self.last_id = id

    def _read_table(self, line: schema.Table) -> Definition:
        self._check_new("table", line.namespace, line.name)
        self._table_places[line.namespace, line.name] = len(self.definitions)
        name = _checks.table_name(line.name)
        self.definitions.append(Definition(name, namespace=line.namespace, table=True))
        return self.definitions[-1]

    def _read_row(self, line: schema.Row) -> Row:
        self._check_declared("table", line.namespace, line.table)
        written_at, deadline = line.written_at_us, line.expires_at_us
        if written_at is None:
            now = time.time_ns() // 1000
            written_at = now if deadline is None else min(now, deadline)
        _check_deadline(deadline, written_at, "written_at_us")
        key, value = schema.key_of_row(line), schema.value_of(line)
        table = self._table_places[line.namespace, line.table]
        placement = _facts.Placement(table, deadline, key=_core.digest_of(key, of_row=True))
        payload = value + _core.pack_envelope(_facts.Envelope(key=key))
        self.rows += 1
        if line.id is None:
            self.rows_without_ids += 1
        else:
            self._take_id(line.id)
            self.first_id = self.first_id or line.id
        return Row(line.id or 0, payload, len(value), 0, written_at, [placement])

    def _read_window(self, line: schema.Window) -> _facts.Window:
        self._check_declared("queue", line.namespace, line.queue)
        queue = self._places[line.namespace, line.queue]
        self.windows += 1
        return _facts.Window(queue, schema.digest_of_window(line), line.until_us)

    def _read_exchange(self, line: schema.Exchange) -> ExchangeRecord:
        self._check_new("exchange", line.namespace, line.name)
        metadata = pack_metadata(values.decode(line.metadata))
        exchange = ExchangeRecord(
            line.name, line.exchange_type, line.alternate, metadata, line.namespace
        )
        routing.check_exchange(exchange)
        self.exchanges[line.namespace, line.name] = exchange
        return exchange

    def _read_binding(self, line: schema.Binding) -> routing.Binding:
        self._check_declared("exchange", line.namespace, line.source)
        self._check_declared(line.destination_type, line.namespace, line.destination)
        table = values.decode(line.arguments)
        arguments = _core.pack_table(table, "arguments") if line.arguments else None
        binding = routing.Binding(
            line.source,
            line.destination,
            line.destination_type,
            line.key,
            arguments,
            line.namespace,
        )
        routing.check_binding(binding, self.exchanges[line.namespace, line.source])
        self.bindings += 1
        return binding

    def _read_message(self, message: schema.Message) -> _facts.Message | None:
        self._take_id(message.id)
        if len({(place.namespace, place.name) for place in message.queues}) < len(message.queues):
            raise ValueError("the message names a queue twice")
        if (message.same_body_as or 0) >= message.id:
            raise ValueError("same_body_as must be the id of an earlier message")
        stated = message.enqueued_at_us
        enqueued_at = time.time_ns() // 1000 if stated is None else stated
        placements = [self._read_place(place, message, enqueued_at) for place in message.queues]
        if not 0 <= message.priority <= MAX_PRIORITY and all(
            self.definitions[each.queue].max_priority is not None for each in placements
        ):
            raise ValueError(f"priority {NARROW}")
        body = schema.body_of(message)
        payload = body + schema.envelope_of(message)
        history = b"" if message.history is None else schema.history_of(message.history)
        self.messages += 1
        if self.messages <= self._skip:
            return None
        self.first_id = self.first_id or message.id
        self.placements += len(placements)
        return _facts.Message(
            message.id,
            payload,
            len(body),
            message.priority,
            enqueued_at,
            placements,
            history,
            message.same_body_as or 0,
            message.body_recurs,
        )

    def _read_place(
        self, place: schema.Place, message: schema.Message, enqueued_at: int
    ) -> _facts.Placement:
        deadline = place.expires_at_us
        self._check_declared("queue", place.namespace, place.name)
        if deadline is not None and message.enqueued_at_us is None:
            raise ValueError("a message with expires_at_us needs enqueued_at_us")
        _check_deadline(deadline, enqueued_at, "enqueued_at_us")
        if place.dying and place.due_at_us:
            raise ValueError("a message that is dying cannot have due_at_us")
        queue = self._places[place.namespace, place.name]
        definition = self.definitions[queue]
        level = (
            values.level_for(message.priority, definition) if place.level is None else place.level
        )
        if definition.max_priority is not None and not 0 <= level <= MAX_PRIORITY:
            raise ValueError(f"level {NARROW}")
        return _facts.Placement(
            queue,
            deadline,
            place.delivery_count,
            level,
            place.due_at_us,
            None if place.dying is None else _history.REMOVALS[place.dying],
            place.death_order,
            schema.digest_of(place, message),
        )

    def _read_end(self, end: schema.End) -> None:
        if (end.queues, end.messages) != (len(self._places), self.messages):
            raise ValueError(
                f'the "end" line counts {end.queues} queues and {end.messages} messages, but the '
                f"file has {len(self._places)} and {self.messages}: {CORRECT_IT}"
            )
        if (end.exchanges, end.bindings) != (len(self.exchanges), self.bindings):
            raise ValueError(
                f'the "end" line counts {end.exchanges} exchanges and {end.bindings} bindings, but '
                f"the file has {len(self.exchanges)} and {self.bindings}: {CORRECT_IT}"
            )
        for name, found in (
            ("namespaces", len(self.namespaces)),
            ("tables", len(self._table_places)),
            ("rows", self.rows),
            ("windows", self.windows),
        ):
            if (stated := getattr(end, name)) != found:
                raise ValueError(
                    f'the "end" line counts {stated} {name}, but the file has {found}: {CORRECT_IT}'
                )
        self._ended = True


def _check_deadline(deadline: int | None, start: int, name: str) -> None:
    if deadline is not None and not 0 <= deadline - start <= schema.MAX_TIME:
        raise ValueError(f"expires_at_us is before {name}, or too long after it")


def _decode(line: bytes) -> object:
    try:
        return _DECODER.decode(line)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    except msgspec.DecodeError as error:
        if "invalid character" in str(error) and BARE_FLOAT.search(line):
            raise ValueError(
                f'{error}: write NaN as {{"$float":"nan"}}, and likewise "inf" and "-inf"'
            ) from None
        raise


def _check_version(line: bytes) -> None:
    try:
        header = msgspec.json.decode(line, type=_AnyHeader)
    except (msgspec.DecodeError, UnicodeDecodeError):
        if b"}\r{" in line:
            raise ValueError("lines must end in LF or CRLF, not in CR alone") from None
        header = _AnyHeader()
    if header.type != schema.Header.__struct_config__.tag:
        raise ValueError(
            "this is not an export, which has one JSON object on each line and starts with "
            '{"type":"spillq-export","version":1}'
        )
    if header.version != schema.VERSION:
        raise ValueError(
            f"the export has version {header.version!r}, "
            f"and this spillq reads version {schema.VERSION}"
        )
