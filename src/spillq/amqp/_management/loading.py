"""Makes what checked definitions add: all of it or none, even if the server is killed meanwhile.

No one step of the store could do that. So the additions are written down first, and the step that
stores their records crosses them out. A start that finds them goes on from where the last one was.
"""

import contextlib
from collections.abc import Mapping
from typing import Any, Self

import msgspec

from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.error_policy import FATAL, LOCAL, logging_failure
from spillq.amqp._broker.records import Record
from spillq.amqp._management import views
from spillq.amqp._management.forms import BindingForm, ExchangeForm, QueueForm
from spillq.amqp._wire.faults import ChannelFault, refusals_as_faults
from spillq.amqp._wire.link import log


class Additions(msgspec.Struct):
    """Apart from the records, none of it was there before, so undoing it harms nothing else."""

    vhosts: list[str]
    exchanges: list[ExchangeForm]
    queues: list[QueueForm]
    bindings: list[BindingForm]
    records: list[Record]

    async def without_existing(self, broker: Broker) -> Self:
        vhosts = broker.vhosts
        bound = {
            _identity(
                name,
                each.source,
                (each.destination_type, each.destination),
                each.key,
                each.arguments,
            )
            for name in {form.vhost for form in self.bindings} & vhosts.keys()
            for each in await vhosts[name].store.bindings()
        }
        return type(self)(
            [name for name in self.vhosts if name not in vhosts],
            [
                form
                for form in self.exchanges
                if form.vhost not in vhosts or form.name not in vhosts[form.vhost].store.exchanges
            ],
            [
                form
                for form in self.queues
                if form.vhost not in vhosts or form.name not in vhosts[form.vhost].store.queues
            ],
            [
                form
                for form in self.bindings
                if _identity(form.vhost, form.source, form.target, form.routing_key, form.arguments)
                not in bound
            ],
            self.records,
        )


def _identity(
    vhost: str, source: str, target: tuple[str, str], key: str, arguments: Mapping[str, Any]
) -> object:
    return vhost, source, target, views.binding_key(key, arguments)


async def add(broker: Broker, wanted: Additions) -> None:
    """Under the lock of changes. If it raises, what it had made is gone again."""
    additions = await wanted.without_existing(broker)
    if additions.vhosts or additions.exchanges or additions.queues or additions.bindings:
        await broker.records.change(loading=msgspec.msgpack.encode(additions))
        await _finish(broker, additions, additions)
    else:
        await broker.records.change(put=additions.records)


async def resume(broker: Broker) -> None:
    """At a start, before any client is served."""
    if not broker.records.loading:
        return
    log.warning("finishing the load of definitions that was cut short")
    additions = msgspec.msgpack.decode(broker.records.loading, type=Additions)
    try:
        async with broker.changes.lock:
            await _finish(broker, additions, await additions.without_existing(broker))
    except FATAL:
        raise
    except (*LOCAL, ChannelFault) as error:
        log.error("those definitions were not loaded: %r", error)
    await broker.apply_policies()


async def _finish(broker: Broker, additions: Additions, missing: Additions) -> None:
    try:
        with refusals_as_faults():
            await _make(broker, missing)
            await broker.records.change(put=additions.records, loading=b"")
    except Exception:
        await _undo(broker, additions)
        await broker.records.change(loading=b"")
        raise


async def _make(broker: Broker, additions: Additions) -> None:
    for name in additions.vhosts:
        await broker.add_vhost(name)
    for exchange in additions.exchanges:
        await broker.find_vhost(exchange.vhost).exchanges.declare(
            exchange.name, exchange.type, exchange.arguments, **exchange.flags
        )
    for form in additions.queues:
        queues = broker.find_vhost(form.vhost).queues
        queues.renew_lease(
            await queues.declare(form.name, None, form.arguments, exclusive=False, **form.flags)
        )
    for each in additions.bindings:
        await broker.find_vhost(each.vhost).exchanges.bind(
            each.source, each.target, each.routing_key, each.arguments, True
        )


async def _undo(broker: Broker, additions: Additions) -> None:
    """A queue that has been sent messages meanwhile stays, since they may have been confirmed.

    It goes on past a step that fails, or the next start would finish a load that was refused.
    """
    vhosts = broker.vhosts
    for each in additions.bindings:
        if vhost := vhosts.get(each.vhost):
            # Arguments that the store has refused to bind, it refuses to unbind.
            with (
                logging_failure("unbind", each.source, "exchange"),
                contextlib.suppress(ChannelFault),
                refusals_as_faults(),
            ):
                await vhost.exchanges.undo_bind(
                    each.source, each.target, each.routing_key, each.arguments
                )
    for form in additions.queues:
        if (vhost := vhosts.get(form.vhost)) and (queue := vhost.queues.table.get(form.name)):
            with logging_failure("delete", form.name), contextlib.ExitStack() as afterwards:
                if not (await queue.stored.stats()).unacked:
                    await vhost.queues.delete(queue, afterwards, if_empty=True)
    for exchange in additions.exchanges:
        if vhost := vhosts.get(exchange.vhost):
            with logging_failure("delete", exchange.name, "exchange"):
                await vhost.exchanges.delete(exchange.name, if_unused=False)
    for name in additions.vhosts:
        if (vhost := vhosts.get(name)) and not vhost.store.queues and not vhost.store.tables:
            with logging_failure("delete", name, "vhost"):
                await broker.delete_vhost(name)
