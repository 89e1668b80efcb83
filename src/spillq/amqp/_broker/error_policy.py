"""Errors of the store that no client is told of, so that only the log can show them."""

import contextlib
from collections.abc import Iterator

from spillq import CorruptionError, SpillqError, StoreClosedError, StoreFailedError
from spillq.amqp._wire.faults import ChannelFault
from spillq.amqp._wire.link import log

FATAL = (StoreClosedError, StoreFailedError)
LOCAL = (SpillqError, OSError, MemoryError)  # unless it is fatal, the other queues still work


@contextlib.contextmanager
def logging_failure(action: str, name: str, kind: str = "queue") -> Iterator[None]:
    """One queue's trouble must stop neither the server nor the rest of a clean-up."""
    try:
        yield
    except FATAL:
        raise
    except (*LOCAL, ChannelFault) as error:
        log.error("cannot %s %s %r: %r", action, kind, name, error)


def pass_over(error: CorruptionError, queue: str) -> None:
    """Raises it again unless a message was set aside, since the next fetch would meet it too."""
    if error.message_id is None:
        raise error
    log.error("a message of queue %r is damaged: %r", queue, error)
