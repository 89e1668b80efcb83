from typing import Any, Self, final

from spillq.amqp._wire.methods import Method

GREETING: bytes
PROPERTIES_MARK: bytes

def decode_table(fields: bytes) -> dict[str, Any]: ...
def split_table(table: bytes) -> list[tuple[bytes, bytes]]: ...
def is_amqp(stored: bytes) -> bool: ...
def split_properties(stored: bytes) -> list[bytes]: ...

@final
class Command:
    channel: int
    method: Method
    arguments: list[Any]

@final
class Message:
    channel: int
    exchange: str
    routing_key: str
    mandatory: bool
    immediate: bool
    size: int
    body: bytes | bytearray | None
    properties: bytes
    headers: dict[str, Any] | None
    persistent: bool
    priority: int
    reply_to: bytes | None
    expiration: bytes | None
    user_id: bytes | None

@final
class Reader:
    frame_max: int
    max_message_size: int
    max_channels: int
    is_derailed: bool
    def __new__(cls, frame_max: int) -> Self: ...
    @property
    def buffered(self) -> int: ...
    def feed(self, received: bytes) -> None: ...
    def greeting(self) -> bytes | None: ...
    def next(self) -> Command | Message | None: ...

@final
class Writer:
    size: int
    def limit_frames(self, frame_max: int) -> None: ...
    def take(self) -> list[bytearray | memoryview]: ...
    def heartbeat(self) -> None: ...
    def method(self, channel: int, method: Method, arguments: tuple[object, ...]) -> None: ...
    def message(
        self,
        channel: int,
        method: Method,
        arguments: tuple[object, ...],
        stored: bytes,
        body: bytes | bytearray | memoryview,
    ) -> None: ...
    def message_head(
        self,
        channel: int,
        method: Method,
        arguments: tuple[object, ...],
        stored: bytes,
        body_size: int,
    ) -> None: ...
    def body(self, channel: int, piece: bytes) -> None: ...
