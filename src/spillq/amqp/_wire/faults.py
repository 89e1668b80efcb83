"""Reply codes, and the errors that close a channel or a connection with one."""

import contextlib
from collections.abc import Iterator
from enum import IntEnum

from spillq import ConflictError, NotFoundError

MAX_SHORT_STRING = 255
MAX_CAUSE = 1000  # characters, since it may quote a value as long as a frame


class Reply(IntEnum):
    NO_ROUTE = 312
    CONNECTION_FORCED = 320
    ACCESS_REFUSED = 403
    NOT_FOUND = 404
    RESOURCE_LOCKED = 405
    PRECONDITION_FAILED = 406
    FRAME_ERROR = 501
    COMMAND_INVALID = 503
    CHANNEL_ERROR = 504
    UNEXPECTED_FRAME = 505
    RESOURCE_ERROR = 506
    NOT_ALLOWED = 530
    NOT_IMPLEMENTED = 540
    INTERNAL_ERROR = 541


def shortened(text: str) -> str:
    """As much of it as a short string holds."""
    return text.encode()[:MAX_SHORT_STRING].decode(errors="ignore")


class Fault(Exception):
    """The cause is logged, so a client's text goes into it by `repr`."""

    def __init__(self, reply: Reply, cause: str) -> None:
        if len(cause) > MAX_CAUSE:
            cause = f"{cause[:MAX_CAUSE]}..."
        super().__init__(f"{reply.name} - {cause}")
        self.reply, self.cause = reply, cause

    def close_arguments(self, method: int) -> tuple[int, bytes, int, int]:
        return self.reply, shortened(str(self)).encode(), method >> 16, method & 0xFFFF


class ChannelFault(Fault):
    pass


class ConnectionFault(Fault):
    pass


def unsupported(feature: str) -> ConnectionFault:
    return ConnectionFault(Reply.NOT_IMPLEMENTED, f"{feature} is not supported")


def not_found(kind: str, name: str, vhost: str) -> ChannelFault:
    return ChannelFault(Reply.NOT_FOUND, f"no {kind} {name!r} in vhost {vhost!r}")


def precondition_failed(cause: object) -> ChannelFault:
    return ChannelFault(Reply.PRECONDITION_FAILED, str(cause))


def check_equivalent(subject: str, option: str, received: object, current: object) -> None:
    if received != current:
        received, current = ("none" if each is None else repr(each) for each in (received, current))
        raise precondition_failed(
            f"inequivalent arg {option!r} for {subject}: "
            f"received {received} but current is {current}"
        )


@contextlib.contextmanager
def refusals_as_faults() -> Iterator[None]:
    """Around a call that hands a client's arguments to the store."""
    try:
        yield
    except NotFoundError as error:
        raise ChannelFault(Reply.NOT_FOUND, str(error)) from None
    except ConflictError as error:
        # The store's last sentence is a remedy for a Python program.
        raise precondition_failed(str(error).rpartition(". ")[0] or error) from None
    except (TypeError, ValueError) as error:
        raise precondition_failed(error) from None
