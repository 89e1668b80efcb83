"""What AMQP adds to the store's exchanges: reserved names, internal and auto-delete."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, cast

from spillq import aio
from spillq.amqp._broker.changes import Changes
from spillq.amqp._wire.faults import (
    ChannelFault,
    Reply,
    check_equivalent,
    not_found,
    precondition_failed,
)

ExchangeType = Literal["direct", "fanout", "topic", "headers"]

RESERVED_PREFIX = "amq."
METADATA_KEY = "amqp"
_STANDARD: dict[str, ExchangeType] = {
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.topic": "topic",
    "amq.headers": "headers",
    "amq.match": "headers",
}


class Destination(NamedTuple):
    kind: str  # "queue" or "exchange"
    name: str


class _Exchange(NamedTuple):
    type: str
    durable: bool
    metadata: Mapping[str, Any] | None


def flags_in(metadata: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """What the server keeps with a queue or an exchange that it has declared."""
    flags = (metadata or {}).get(METADATA_KEY)
    return flags if isinstance(flags, Mapping) else {}


def metadata_with(**flags: object) -> dict[str, Any] | None:
    given = {name: value for name, value in flags.items() if value}
    return {METADATA_KEY: given} if given else None


def reserved_name(kind: str, name: str) -> ChannelFault:
    return ChannelFault(
        Reply.ACCESS_REFUSED, f"{kind} name {name!r} has the reserved prefix {RESERVED_PREFIX!r}"
    )


def check_not_default(name: str) -> None:
    if not name:
        raise ChannelFault(Reply.ACCESS_REFUSED, "operation not permitted on the default exchange")


class Exchanges:
    """Whoever changes anything here is inside `Changes.making`."""

    def __init__(self, store: aio.Store, changes: Changes) -> None:
        self.internal: set[str] = set()
        self._store = store
        self._changes = changes
        self._table = {
            name: _Exchange(each.type, each.durable, each.metadata)
            for name, each in store.exchanges.items()
        }
        # Of each auto-delete exchange that has been bound: keys that are surely bound still. Only
        # when none is left must the store list the bindings, which takes time for each.
        self._bound: dict[str, dict[Destination, set[str]]] = {}
        self._sources: defaultdict[Destination, set[str]] = defaultdict(set)

    async def load(self) -> None:
        for name, exchange in self._table.items():
            flags = flags_in(exchange.metadata)
            if flags.get("internal"):
                self.internal.add(name)
            if flags.get("auto_delete"):
                await self._list_bindings(name)
        for name, kind in _STANDARD.items():
            if name not in self._table:
                await self._store.declare_exchange(name, kind, durable=True)
                self._table[name] = _Exchange(kind, True, None)

    def check_exists(self, name: str) -> None:
        if name and name not in self._table:
            raise not_found("exchange", name)

    def check_not_internal(self, name: str) -> None:
        if name in self.internal:
            raise ChannelFault(
                Reply.ACCESS_REFUSED, f"cannot publish to internal exchange {name!r}"
            )

    async def declare(
        self,
        name: str,
        kind: str,
        arguments: dict[str, Any],
        *,
        durable: bool,
        auto_delete: bool,
        internal: bool,
    ) -> None:
        if kind not in _STANDARD.values():
            raise precondition_failed(f"unknown exchange type {kind!r}")
        check_not_default(name)
        if current := self._table.get(name):
            subject, flags = f"exchange {name!r}", flags_in(current.metadata)
            check_equivalent(subject, "type", kind, current.type)
            check_equivalent(subject, "durable", durable, current.durable)
            check_equivalent(subject, "auto_delete", auto_delete, bool(flags.get("auto_delete")))
            check_equivalent(subject, "internal", internal, name in self.internal)
            metadata = current.metadata
        elif name.startswith(RESERVED_PREFIX):
            raise reserved_name("exchange", name)
        else:
            metadata = metadata_with(auto_delete=auto_delete, internal=internal)
        await self._store.declare_exchange(
            name, cast(ExchangeType, kind), durable=durable, metadata=metadata, arguments=arguments
        )
        self._table[name] = _Exchange(kind, durable, metadata)
        self._changes.note(durable=durable and not current)
        if internal:
            self.internal.add(name)

    async def delete(self, name: str, *, if_unused: bool) -> None:
        check_not_default(name)
        if name.startswith(RESERVED_PREFIX):
            raise reserved_name("exchange", name)
        if name not in self._table:
            await self._store.delete_exchange(name)  # dead letters may be waiting for it
            return
        if if_unused and await self._store.bindings(name):
            raise precondition_failed(f"exchange {name!r} in use")
        await self._remove(name)
        await self.forget(Destination("exchange", name))

    async def _remove(self, name: str) -> None:
        await self._store.delete_exchange(name)
        self._changes.note(durable=self._table.pop(name).durable)
        self.internal.discard(name)
        for target in self._bound.pop(name, ()):
            self._drop_source(target, name)

    async def bind(
        self, source: str, target: Destination, key: str, arguments: dict[str, Any], durable: bool
    ) -> None:
        """`durable` says whether the target is."""
        check_not_default(source)
        self.check_exists(source)
        bind = self._store.bind if target.kind == "queue" else self._store.bind_exchange
        await bind(source, target.name, key, arguments)
        exchange = self._table[source]
        self._changes.note(durable=durable and exchange.durable)
        if flags_in(exchange.metadata).get("auto_delete"):
            self._note_binding(source, target, key)

    async def unbind(
        self, source: str, target: Destination, key: str, arguments: dict[str, Any], durable: bool
    ) -> None:
        check_not_default(source)
        if source not in self._table:
            return
        unbind = self._store.unbind if target.kind == "queue" else self._store.unbind_exchange
        await unbind(source, target.name, key, arguments)
        self._changes.note(durable=durable and self._table[source].durable)
        if (bound := self._bound.get(source)) and (keys := bound.get(target)):
            keys.discard(key)
            if not keys:
                del bound[target]
                self._drop_source(target, source)
        if await self._delete_if_abandoned(source):
            await self.forget(Destination("exchange", source))

    def is_durable(self, name: str) -> bool | None:
        """None if there is no such exchange."""
        return exchange.durable if (exchange := self._table.get(name)) else None

    async def forget(self, deleted: Destination) -> None:
        """Deletes the auto-delete exchanges that led nowhere else, and those that led to them."""
        gone = [deleted]
        while gone:
            target = gone.pop()
            for source in self._sources.pop(target, ()):
                self._bound.get(source, {}).pop(target, None)
                if await self._delete_if_abandoned(source):
                    gone.append(Destination("exchange", source))

    async def _delete_if_abandoned(self, name: str) -> bool:
        if self._bound.get(name) != {} or await self._list_bindings(name):
            return False
        await self._remove(name)
        return True

    async def _list_bindings(self, source: str) -> bool:
        bindings = await self._store.bindings(source)
        for each in bindings:
            target = Destination(each.destination_type, each.destination)
            self._note_binding(source, target, each.key)
        return bool(bindings)

    def _note_binding(self, source: str, target: Destination, key: str) -> None:
        self._bound.setdefault(source, {}).setdefault(target, set()).add(key)
        self._sources[target].add(source)

    def _drop_source(self, target: Destination, source: str) -> None:
        if sources := self._sources.get(target):
            sources.discard(source)
            if not sources:
                del self._sources[target]
