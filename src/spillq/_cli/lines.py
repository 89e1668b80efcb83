"""Reads an export, and checks all that the store would refuse."""

import codecs
import re
import time
from collections.abc import Iterator
from typing import IO, Annotated, Any

import msgspec
from msgspec import Meta, Struct

from spillq import _checks, _core, _facts
from spillq._cli import terminal, values
from spillq._cli.exits import CommandError, Exit
from spillq._options import Definition, Expiry, Paging

VERSION = 1
MAX_BODY = 512 << 20
MAX_LINE = 768 << 20
MAX_TIME = 2**61 - 1
BARE_FLOAT = re.compile(rb"[:,\[] *-?(NaN|Infinity)")
OTHER_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)

Micros = Annotated[int, Meta(ge=0, le=MAX_TIME)]
Id = Annotated[int, Meta(ge=1, le=2**60)]


class _Line(Struct, tag_field="type", forbid_unknown_fields=True):
    pass


class Header(_Line, tag="spillq-export"):
    version: int
    exported_at_us: Micros | None = None
    next_id: Id = 1


class _Queue(_Line, tag="queue"):
    name: str
    paging: Paging = "v2"
    message_ttl_us: Micros | None = None
    expiry: Expiry = "anywhere"
    metadata: dict[str, Any] | None = None


class _Place(Struct, forbid_unknown_fields=True):
    name: str
    expires_at_us: Annotated[int, Meta(ge=0, le=2 * MAX_TIME)] | None = None
    delivery_count: Annotated[int, Meta(ge=0, lt=2**32)] = 0


class _Message(_Line, tag="message"):
    id: Id
    queues: Annotated[list[_Place], Meta(min_length=1)]
    enqueued_at_us: Micros | None = None
    priority: Annotated[int, Meta(ge=0, le=255)] = 0
    headers: dict[str, Any] | None = None
    properties_base64: str | None = None
    exchange: str = ""
    routing_key: str = ""
    ttl_us: Micros | None = None
    body: str | None = None
    body_base64: str | None = None


class _End(_Line, tag="end"):
    queues: int
    messages: int


class _AnyHeader(Struct):
    """What the first line has in every version."""

    type: str = ""
    version: object = None


_DECODER = msgspec.json.Decoder(Header | _Queue | _Message | _End)


class Reader:
    """Gives each queue and message. A placement's `queue` is its place in `definitions`."""

    header: Header

    def __init__(self, stream: IO[bytes], name: str, skip: int) -> None:
        """The first `skip` messages are checked, and count only in `messages` and `last_id`."""
        self._stream = stream
        self._skip = skip
        self._name = name
        self._places: dict[str, int] = {}
        self._begun = self._ended = False
        self.definitions: list[Definition] = []
        self.line_number = self.bytes_read = 0
        self.messages = self.placements = self.first_id = self.last_id = 0

    def __iter__(self) -> Iterator[Definition | _facts.Message]:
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

    def refusal(self, cause: str) -> CommandError:
        place = f"{self._name}, line {max(self.line_number, 1)}"
        cause = terminal.shortened(cause, 300)
        return CommandError(Exit.BAD_INPUT, f"{place}: {cause}. Nothing was imported.")

    def _read(self, line: bytes) -> Definition | _facts.Message | None:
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
            case Header() as header if not self._begun:
                self.header, self._begun = header, True
            case _Queue() as queue:
                return self._read_queue(queue)
            case _Message() as message:
                return self._read_message(message)
            case _End() as end:
                self._read_end(end)
            case _:
                raise ValueError("a second export starts here, before the first has ended")
        return None

    def _read_queue(self, queue: _Queue) -> Definition:
        if queue.name in self._places:
            raise ValueError(f"queue {queue.name!r} is declared twice")
        metadata = values.decode(queue.metadata)
        definition = Definition(
            name=_checks.queue_name(queue.name),
            paging=queue.paging,
            message_ttl_micros=queue.message_ttl_us,
            expiry=queue.expiry,
            metadata=None if metadata is None else _core.pack_table(metadata, "metadata"),
        )
        self._places[queue.name] = len(self.definitions)
        self.definitions.append(definition)
        return definition

    def _read_message(self, message: _Message) -> _facts.Message | None:
        if message.id <= self.last_id:
            raise ValueError(f"ids must grow, but {message.id} follows {self.last_id}")
        if len({place.name for place in message.queues}) < len(message.queues):
            raise ValueError("the message names a queue twice")
        stated = message.enqueued_at_us
        enqueued_at = time.time_ns() // 1000 if stated is None else stated
        placements = [self._read_place(place, enqueued_at, stated) for place in message.queues]
        body = _body_of(message)
        payload = body + _envelope_of(message)
        self.last_id = message.id
        self.messages += 1
        if self.messages <= self._skip:
            return None
        self.first_id = self.first_id or message.id
        self.placements += len(placements)
        return _facts.Message(
            message.id, payload, len(body), message.priority, enqueued_at, placements
        )

    def _read_place(self, place: _Place, enqueued_at: int, stated: int | None) -> _facts.Placement:
        deadline = place.expires_at_us
        if place.name not in self._places:
            raise ValueError(f'no earlier "queue" line declares {place.name!r}')
        if deadline is not None and stated is None:
            raise ValueError("a message with expires_at_us needs enqueued_at_us")
        if deadline is not None and not 0 <= deadline - enqueued_at <= MAX_TIME:
            raise ValueError("expires_at_us is before enqueued_at_us, or too long after it")
        return _facts.Placement(self._places[place.name], deadline, place.delivery_count)

    def _read_end(self, end: _End) -> None:
        if (end.queues, end.messages) != (len(self.definitions), self.messages):
            raise ValueError(
                f'the "end" line counts {end.queues} queues and {end.messages} messages, but the '
                f"file has {len(self.definitions)} and {self.messages}: if lines were added or "
                "removed on purpose, correct it"
            )
        self._ended = True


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
    if header.type != Header.__struct_config__.tag:
        raise ValueError(
            "this is not an export, which has one JSON object on each line and starts with "
            '{"type":"spillq-export","version":1}'
        )
    if header.version != VERSION:
        raise ValueError(
            f"the export has version {header.version!r}, and this spillq reads version {VERSION}"
        )


def _body_of(message: _Message) -> bytes:
    match message.body, message.body_base64:
        case str(text), None:
            body = text.encode()
        case None, str(text):
            body = values.from_base64(text, "body_base64")
        case _:
            raise ValueError("a message needs either body or body_base64")
    if len(body) > MAX_BODY:
        raise ValueError("a body can take at most 512 MiB")
    return body


def _envelope_of(message: _Message) -> bytes:
    text = message.properties_base64
    properties = None if text is None else values.from_base64(text, "properties_base64")
    if message.routing_key and not message.exchange:
        raise ValueError("a message with a routing_key needs an exchange")
    return _core.pack_envelope(
        values.decode(message.headers),
        properties,
        _checks.exchange_name(message.exchange),
        _checks.text(message.routing_key, "routing_key"),
        message.ttl_us,
    )
