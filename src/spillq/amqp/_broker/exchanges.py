"""What AMQP adds to the store's exchanges: reserved names, flags, delays and policies."""

from collections import defaultdict
from typing import Any, Literal, NamedTuple, cast

from spillq import aio
from spillq.amqp._broker.changes import Changes
from spillq.amqp._broker.error_policy import logging_failure
from spillq.amqp._broker.metadata import Metadata, flags_in, with_flags
from spillq.amqp._broker.policies import policy_for
from spillq.amqp._broker.records import Policy, Records
from spillq.amqp._wire.arguments import DELAYED_TYPE, Table, check_exchange_declaration
from spillq.amqp._wire.faults import (
    ChannelFault,
    Reply,
    check_equivalent,
    not_found,
    precondition_failed,
)

ExchangeType = Literal["direct", "fanout", "topic", "headers"]

RESERVED_PREFIX = "amq."
STANDARD: dict[str, ExchangeType] = {
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.topic": "topic",
    "amq.headers": "headers",
    "amq.match": "headers",
}


class Destination(NamedTuple):
    kind: str  # "queue" or "exchange"
    name: str


class Exchange(NamedTuple):
    """As the store has it."""

    type: str
    durable: bool
    alternate: str | None
    metadata: Metadata

    def has(self, flag: str) -> bool:
        return bool(flags_in(self.metadata).get(flag))

    @property
    def own_alternate(self) -> str | None:
        return None if self.has("alternate_by_policy") else self.alternate

    def under(self, policy: Policy | None) -> "Exchange":
        if self.own_alternate is not None:
            return self
        alternate = policy.definition.get("alternate-exchange") if policy else None
        metadata = with_flags(self.metadata, alternate_by_policy=alternate is not None)
        return Exchange(self.type, self.durable, alternate, metadata)

    @property
    def declaration(self) -> dict[str, Any]:
        arguments = {"x-delayed-type": self.type} if self.has("delayed") else {}
        if self.own_alternate is not None:
            arguments["alternate-exchange"] = self.own_alternate
        return {
            "type": DELAYED_TYPE if self.has("delayed") else self.type,
            "durable": self.durable,
            "auto_delete": self.has("auto_delete"),
            "internal": self.has("internal"),
            "arguments": arguments,
        }

    def check_equivalent(self, name: str, kind: str, arguments: Table, **flags: bool) -> None:
        subject, current = f"exchange {name!r}", self.declaration
        for option, received in {"type": kind, **flags}.items():
            check_equivalent(subject, option, received, current[option])
        for option in ("alternate-exchange", *current["arguments"]):
            own = current["arguments"].get(option)
            check_equivalent(subject, option, arguments.get(option), own)


def reserved_name(kind: str, name: str) -> ChannelFault:
    return ChannelFault(
        Reply.ACCESS_REFUSED, f"{kind} name {name!r} has the reserved prefix {RESERVED_PREFIX!r}"
    )


def check_not_default(name: str) -> None:
    if not name:
        raise ChannelFault(Reply.ACCESS_REFUSED, "operation not permitted on the default exchange")


class Exchanges:
    """Those of one virtual host. Whoever changes anything here is inside `Changes.making`."""

    def __init__(
        self, store: aio.Namespace, vhost: str, changes: Changes, records: Records
    ) -> None:
        self.store = store
        self.vhost = vhost
        self.changes = changes
        self.table = {
            name: Exchange(each.type, each.durable, each.alternate, each.metadata)
            for name, each in store.exchanges.items()
        }
        self.policies: dict[str, Policy | None] = {}  # the one that has been applied to each
        self.delayed: set[str] = set()
        self._internal: set[str] = set()
        self._records = records
        # Of each auto-delete exchange that has been bound: keys that are surely bound still. Only
        # when none is left must the store list the bindings, which takes time for each.
        self._bound: dict[str, dict[Destination, set[str]]] = {}
        self._sources: defaultdict[Destination, set[str]] = defaultdict(set)

    async def load(self) -> None:
        for name, exchange in list(self.table.items()):
            self._add(name, exchange)
            if exchange.has("auto_delete"):
                await self._list_bindings(name)
        for name, kind in STANDARD.items():
            if name not in self.table:
                await self.store.declare_exchange(name, kind, durable=True)
                self._add(name, Exchange(kind, True, None, None))

    def _add(self, name: str, exchange: Exchange) -> None:
        self.table[name] = exchange
        if exchange.has("internal"):
            self._internal.add(name)
        if exchange.has("delayed"):
            self.delayed.add(name)

    def _follow(self, name: str) -> Exchange | None:
        """Another process may have declared or deleted it."""
        if found := self.store.exchanges.get(name):
            self._add(name, Exchange(found.type, found.durable, found.alternate, found.metadata))
        else:
            self._drop(name)
        return self.table.get(name)

    def follow_all(self) -> None:
        for name in self.table.keys() ^ set(self.store.exchanges):
            self._follow(name)

    def check_exists(self, name: str) -> None:
        if name and not self._follow(name):
            raise not_found("exchange", name, self.vhost)

    def check_not_internal(self, name: str) -> None:
        if name in self._internal:
            raise ChannelFault(
                Reply.ACCESS_REFUSED, f"cannot publish to internal exchange {name!r}"
            )

    def policy_for(self, kind: str, name: str) -> Policy | None:
        return policy_for(self._records.policies(self.vhost).values(), kind, name)

    async def apply_policy(self, name: str) -> None:
        exchange, policy = self.table[name], self.policy_for("exchange", name)
        self.policies[name] = policy
        if (wanted := exchange.under(policy)).alternate != exchange.alternate:
            with logging_failure("apply a policy to", name, "exchange"):
                await self.store.configure_exchange(
                    name, alternate=wanted.alternate, metadata=wanted.metadata
                )
                self.table[name] = wanted
                self.changes.note(durable=wanted.durable)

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
        check_exchange_declaration(name, kind, arguments)
        check_not_default(name)
        if current := self._follow(name):
            current.check_equivalent(
                name, kind, arguments, durable=durable, auto_delete=auto_delete, internal=internal
            )
            return
        if name.startswith(RESERVED_PREFIX):
            raise reserved_name("exchange", name)
        unknown, delayed = dict(arguments), kind == DELAYED_TYPE
        kind = unknown.pop("x-delayed-type") if delayed else kind
        metadata = with_flags(None, auto_delete=auto_delete, internal=internal, delayed=delayed)
        declared = Exchange(kind, durable, unknown.pop("alternate-exchange", None), metadata)
        policy = self.policy_for("exchange", name)
        exchange = declared.under(policy)
        await self.store.declare_exchange(
            name,
            cast(ExchangeType, kind),
            durable=durable,
            alternate=exchange.alternate,
            metadata=exchange.metadata,
            arguments=unknown,
        )
        self._add(name, exchange)
        self.policies[name] = policy
        self.changes.note(durable=durable)

    async def delete(self, name: str, *, if_unused: bool) -> None:
        check_not_default(name)
        if name.startswith(RESERVED_PREFIX):
            raise reserved_name("exchange", name)
        if not self._follow(name):
            await self.store.delete_exchange(name)  # dead letters may be waiting for it
            return
        if if_unused and await self.store.bindings(name):
            raise precondition_failed(f"exchange {name!r} in use")
        await self._remove(name)
        await self.forget(Destination("exchange", name))

    async def _remove(self, name: str) -> None:
        durable = bool(self.is_durable(name))
        await self.store.delete_exchange(name)
        self.changes.note(durable=durable)
        self._drop(name)

    def _drop(self, name: str) -> None:
        self.table.pop(name, None)
        self.policies.pop(name, None)
        self._internal.discard(name)
        self.delayed.discard(name)
        for target in self._bound.pop(name, ()):
            self._drop_source(target, name)

    async def bind(
        self, source: str, target: Destination, key: str, arguments: dict[str, Any], durable: bool
    ) -> None:
        """`durable` says whether the target is."""
        check_not_default(source)
        if not (exchange := self._follow(source)):
            raise not_found("exchange", source, self.vhost)
        bind = self.store.bind if target.kind == "queue" else self.store.bind_exchange
        await bind(source, target.name, key, arguments)
        self.changes.note(durable=durable and exchange.durable)
        if exchange.has("auto_delete"):
            self._note_binding(source, target, key)

    async def unbind(
        self, source: str, target: Destination, key: str, arguments: dict[str, Any], durable: bool
    ) -> None:
        await self._unbind(source, target, key, arguments, durable)
        if await self._delete_if_abandoned(source):
            await self.forget(Destination("exchange", source))

    async def undo_bind(
        self, source: str, target: Destination, key: str, arguments: dict[str, Any]
    ) -> None:
        """An auto-delete exchange that is left without a binding counts as never bound."""
        await self._unbind(source, target, key, arguments, True)
        if await self._is_abandoned(source):
            self._bound.pop(source, None)

    async def _unbind(
        self, source: str, target: Destination, key: str, arguments: dict[str, Any], durable: bool
    ) -> None:
        check_not_default(source)
        if not (exchange := self._follow(source)):
            return
        unbind = self.store.unbind if target.kind == "queue" else self.store.unbind_exchange
        await unbind(source, target.name, key, arguments)
        self.changes.note(durable=durable and exchange.durable)
        if (bound := self._bound.get(source)) and (keys := bound.get(target)):
            keys.discard(key)
            if not keys:
                del bound[target]
                self._drop_source(target, source)

    def is_durable(self, name: str) -> bool | None:
        """None if there is no such exchange."""
        return exchange.durable if (exchange := self._follow(name)) else None

    async def forget(self, deleted: Destination) -> None:
        """Deletes the auto-delete exchanges that led nowhere else, and those that led to them."""
        gone = [deleted]
        while gone:
            target = gone.pop()
            for source in self._sources.pop(target, ()):
                self._bound.get(source, {}).pop(target, None)
                if await self._delete_if_abandoned(source):
                    gone.append(Destination("exchange", source))

    async def _is_abandoned(self, name: str) -> bool:
        return self._bound.get(name) == {} and not await self._list_bindings(name)

    async def _delete_if_abandoned(self, name: str) -> bool:
        if not await self._is_abandoned(name):
            return False
        await self._remove(name)
        return True

    async def _list_bindings(self, source: str) -> bool:
        bindings = await self.store.bindings(source)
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
