"""Changes to queues and tables that take effect all together or not at all."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypedDict, Unpack

from spillq import _core
from spillq._settings import _checks
from spillq._table import Table, rows_of

if TYPE_CHECKING:
    from typing_extensions import Buffer

MAX_STEPS = 1 << 24
MAX_BYTES = 1 << 31


class Message(TypedDict, total=False):
    headers: Mapping[str, Any] | None
    properties: Buffer | None
    priority: int
    ttl: float | timedelta | None
    delay: float | timedelta | None
    due_at: float | datetime | None
    persistent: bool
    key: str | bytes | None
    coalesce_key: str | bytes | None
    dedup: float | timedelta | None


Ack = _core.Delivery | tuple[_core.Queue, int]


class Steps:
    """A transaction only gathers its steps: nothing is seen or locked before the commit."""

    def __init__(self, engine: _core.Engine, router: _core.Router) -> None:
        self._engine, self._router = engine, router
        self._postings: list[_core.Posting] = []
        self._acks: list[Ack] = []
        self._bytes = 0
        self._ended = False
        self._outcomes: tuple[_core.Outcome, ...] = ()
        self._lock = threading.RLock()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a transaction cannot be copied, since both would commit its steps")

    @property
    def outcomes(self) -> tuple[_core.Outcome, ...]:
        """Once it has committed, one for each message, in order."""
        return self._outcomes

    def enqueue(self, queue: _core.Queue, body: Buffer, **message: Unpack[Message]) -> None:
        if not isinstance(queue, _core.Queue):
            raise TypeError(f"queue must be a Queue, not {type(queue).__name__}")
        self.fanout((queue,), body, **message)

    def fanout(
        self, queues: Iterable[_core.Queue], body: Buffer, **message: Unpack[Message]
    ) -> None:
        self._add(_core.stage_fanout(self._engine, queues, body, message))

    def publish(
        self,
        exchange: str,
        routing_key: str,
        body: Buffer,
        *,
        mandatory: bool = False,
        cc: Iterable[str] | None = None,
        **message: Unpack[Message],
    ) -> None:
        """It is routed at the commit, in the namespace that began the transaction."""
        address = _checks.exchange_name(exchange), _checks.text(routing_key, "a routing key")
        self._add(
            _core.stage_publish(self._engine, self._router, *address, mandatory, body, message, cc)
        )

    def ack(self, delivery: _core.Delivery | int, queue: _core.Queue | None = None) -> None:
        """An id needs its queue."""
        ack: Ack
        if queue is not None:
            _checks.own_queue(self._engine, queue)
        if queue is None or isinstance(delivery, _core.Delivery):
            ack = _core.check_ackable(self._engine, delivery, queue)
        else:
            ack = queue, _core.integer(delivery, "id")
        with self._lock:
            self._check_room(0)
            self._acks.append(ack)

    def cancel(
        self, queue: _core.Queue, id: int | None = None, *, key: str | bytes | None = None
    ) -> None:
        """The commit raises ConflictError unless the message is waiting."""
        _checks.own_queue(self._engine, queue)
        self._add(_core.stage_cancel(self._engine, queue, id, key))

    def put(
        self,
        table: Table,
        key: str | bytes,
        value: Buffer,
        *,
        ttl: float | timedelta | None = None,
        if_absent: bool = False,
    ) -> None:
        """With `if_absent`, the commit raises ConflictError if the key is there."""
        self._add(_core.stage_put(self._engine, rows_of(table), key, value, ttl, if_absent))

    def delete(self, table: Table, key: str | bytes) -> None:
        self._add(_core.stage_delete(self._engine, rows_of(table), key))

    def _end(self) -> tuple[tuple[_core.Posting, ...], tuple[Ack, ...]]:
        with self._lock:
            self._check_running()
            steps = tuple(self._postings), tuple(self._acks)
            self.abort()
        return steps

    def abort(self) -> None:
        """Forgets the steps. The deliveries stay unacked."""
        with self._lock:
            self._ended = True
            self._postings, self._acks = [], []

    def _add(self, posting: _core.Posting) -> None:
        with self._lock:
            self._check_room(posting.size)
            self._postings.append(posting)
            self._bytes += posting.size

    def _check_running(self) -> None:
        if self._ended:
            raise ValueError("the transaction has ended: start another with store.transaction()")

    def _check_room(self, size: int) -> None:
        self._check_running()
        if len(self._postings) + len(self._acks) == MAX_STEPS or self._bytes + size > MAX_BYTES:
            raise ValueError(f"a transaction can hold at most {MAX_STEPS:,} steps and 2 GiB")


class Transaction(Steps):
    """From `Store.transaction`. A `with` block commits it at its end, unless it has raised."""

    def __enter__(self) -> Self:
        self._check_running()
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is None and not self._ended:
            self.commit()
        self.abort()

    def commit(self) -> tuple[_core.Outcome, ...]:
        """After a SpillqError nothing has been done, and the deliveries are as they were."""
        self._outcomes = _core.commit(self._engine, *self._end(), None)
        return self._outcomes
