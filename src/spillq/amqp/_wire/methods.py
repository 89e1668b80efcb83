"""The methods of AMQP 0-9-1, with RabbitMQ's extensions."""

from enum import IntEnum
from typing import Self


class Method(IntEnum):
    """A value is the class's number and the method's, as they lie in a frame.

    A signature has a letter for each field: `b` a bit; `o`, `h`, `l` and `q` unsigned integers of
    1, 2, 4 and 8 bytes; `s` a short string of UTF-8, `r` one of any bytes, and `S` a long one; `t`
    a table; and `_` two reserved bytes, which have no argument.
    """

    signature: bytes

    def __new__(cls, class_id: int, method_id: int = 0, signature: str = "") -> Self:
        method = int.__new__(cls, class_id << 16 | method_id)
        method._value_ = int(method)
        method.signature = signature.encode()
        return method

    def __str__(self) -> str:
        return self.name.lower().replace("_", ".", 1).replace("_", "-")

    def __format__(self, specification: str) -> str:
        return format(str(self), specification)

    @property
    def is_for_connection(self) -> bool:
        return self.name.startswith("CONNECTION_")

    CONNECTION_START = 10, 10, "ootSS"
    CONNECTION_START_OK = 10, 11, "tsSs"
    CONNECTION_SECURE = 10, 20, "S"
    CONNECTION_SECURE_OK = 10, 21, "S"
    CONNECTION_TUNE = 10, 30, "hlh"
    CONNECTION_TUNE_OK = 10, 31, "hlh"
    CONNECTION_OPEN = 10, 40, "srb"
    CONNECTION_OPEN_OK = 10, 41, "r"
    CONNECTION_CLOSE = 10, 50, "hrhh"
    CONNECTION_CLOSE_OK = 10, 51
    CONNECTION_BLOCKED = 10, 60, "s"
    CONNECTION_UNBLOCKED = 10, 61
    CONNECTION_UPDATE_SECRET = 10, 70, "Sr"
    CONNECTION_UPDATE_SECRET_OK = 10, 71

    CHANNEL_OPEN = 20, 10, "r"
    CHANNEL_OPEN_OK = 20, 11, "S"
    CHANNEL_FLOW = 20, 20, "b"
    CHANNEL_FLOW_OK = 20, 21, "b"
    CHANNEL_CLOSE = 20, 40, "hrhh"
    CHANNEL_CLOSE_OK = 20, 41

    # From AMQP 0-8. Some clients still send it, and RabbitMQ answers.
    ACCESS_REQUEST = 30, 10, "rbbbbb"
    ACCESS_REQUEST_OK = 30, 11, "h"

    EXCHANGE_DECLARE = 40, 10, "_ssbbbbbt"
    EXCHANGE_DECLARE_OK = 40, 11
    EXCHANGE_DELETE = 40, 20, "_sbb"
    EXCHANGE_DELETE_OK = 40, 21
    EXCHANGE_BIND = 40, 30, "_sssbt"
    EXCHANGE_BIND_OK = 40, 31
    EXCHANGE_UNBIND = 40, 40, "_sssbt"
    EXCHANGE_UNBIND_OK = 40, 51

    QUEUE_DECLARE = 50, 10, "_sbbbbbt"
    QUEUE_DECLARE_OK = 50, 11, "sll"
    QUEUE_BIND = 50, 20, "_sssbt"
    QUEUE_BIND_OK = 50, 21
    QUEUE_PURGE = 50, 30, "_sb"
    QUEUE_PURGE_OK = 50, 31, "l"
    QUEUE_DELETE = 50, 40, "_sbbb"
    QUEUE_DELETE_OK = 50, 41, "l"
    QUEUE_UNBIND = 50, 50, "_ssst"
    QUEUE_UNBIND_OK = 50, 51

    BASIC_QOS = 60, 10, "lhb"
    BASIC_QOS_OK = 60, 11
    BASIC_CONSUME = 60, 20, "_ssbbbbt"
    BASIC_CONSUME_OK = 60, 21, "s"
    BASIC_CANCEL = 60, 30, "sb"
    BASIC_CANCEL_OK = 60, 31, "s"
    BASIC_PUBLISH = 60, 40, "_ssbb"
    BASIC_RETURN = 60, 50, "hsss"
    BASIC_DELIVER = 60, 60, "sqbss"
    BASIC_GET = 60, 70, "_sb"
    BASIC_GET_OK = 60, 71, "qbssl"
    BASIC_GET_EMPTY = 60, 72, "r"
    BASIC_ACK = 60, 80, "qb"
    BASIC_REJECT = 60, 90, "qb"
    BASIC_RECOVER_ASYNC = 60, 100, "b"
    BASIC_RECOVER = 60, 110, "b"
    BASIC_RECOVER_OK = 60, 111
    BASIC_NACK = 60, 120, "qbb"

    CONFIRM_SELECT = 85, 10, "b"
    CONFIRM_SELECT_OK = 85, 11

    TX_SELECT = 90, 10
    TX_SELECT_OK = 90, 11
    TX_COMMIT = 90, 20
    TX_COMMIT_OK = 90, 21
    TX_ROLLBACK = 90, 30
    TX_ROLLBACK_OK = 90, 31


def as_count(number: int) -> int:
    """A queue can be longer than the field that reports its length."""
    return min(number, 0xFFFF_FFFF)
