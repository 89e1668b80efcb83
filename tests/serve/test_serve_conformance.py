"""The scenarios that were recorded from RabbitMQ, replayed over the wire."""

import pytest
from pamqp.commands import Basic, Exchange, Queue
from rules.scenarios import OWN_ANSWERS, SCENARIOS, differences
from store_tools import KIB
from wire_client import Closed, Message

_REFUSALS = {404: "not_found", 406: "precondition_failed"}


def describe(message):
    return message and {
        "body": message.body.decode(),
        "redelivered": message.method.redelivered,
        "exchange": message.method.exchange,
        "key": message.method.routing_key,
        "deaths": [
            {field: death[field] for field in ("queue", "reason", "count")}
            for death in message.headers.get("x-death", [])
        ],
    }


class WireReplay:
    """Deliveries are held on one channel, and steps that may close theirs use another."""

    def __init__(self, server, clock, dial):
        self.server, self.clock, self.dial = server, clock, dial
        self.connect()

    def connect(self):
        self.client = self.dial(self.server).open()
        self.holder, self.channel = self.client.channel(), self.client.channel(confirms=True)
        self.held = {}

    def answer(self, step):
        fields = {name: step[name] for name in step.keys() - {"op", "expect"}}
        try:
            return getattr(self, step["op"])(
                *[fields.pop("as")] if "as" in fields else [], **fields
            )
        except Closed as closed:
            assert closed.scope == "channel"  # noqa: PT017
            self.channel = self.client.channel(confirms=True)
            return _REFUSALS[closed.code]
        finally:
            self.server.store.sweep()

    def declare_queue(self, queue, arguments=None, durable=True):
        self.channel.declare(queue, arguments, durable=durable)
        return "ok"

    def declare_exchange(self, exchange, type, arguments=None, durable=True):
        self.channel.declare_exchange(exchange, type, arguments, durable=durable)
        return "ok"

    def delete_queue(self, queue):
        return self.channel.call(Queue.Delete(queue=queue)).message_count

    def delete_exchange(self, exchange):
        self.channel.call(Exchange.Delete(exchange=exchange))

    def bind(self, exchange, queue=None, to_exchange=None, key="", arguments=None):
        method = Queue.Bind if queue else Exchange.Bind
        self.channel.call(method(0, queue or to_exchange, exchange, key, arguments=arguments))

    def unbind(self, exchange, queue=None, to_exchange=None, key="", arguments=None):
        method = Queue.Unbind if queue else Exchange.Unbind
        self.channel.call(method(0, queue or to_exchange, exchange, key, arguments=arguments))

    def publish(self, exchange, key, body, ttl_ms=None, persistent=True, **properties):
        self.channel.publish(
            key,
            body.encode(),
            exchange=exchange,
            mandatory=True,
            expiration=None if ttl_ms is None else str(ttl_ms),
            delivery_mode=2 if persistent else 1,
            **properties,
        )
        answer = self.channel.next()
        if isinstance(answer, Message):
            assert answer.method.reply_code == 312
            self.channel.expect(Basic.Ack)
            return "unroutable"
        return {"Basic.Ack": "confirmed", "Basic.Nack": "rejected"}[answer.name]

    def get(self, name, queue):
        if message := self.holder.get(queue):
            self.held[name] = message.tag
        return describe(message)

    def settle(self, name, method, **flags):
        if name in self.held:
            self.holder.send(method(self.held.pop(name), **flags))
            self.holder.sync()

    def ack(self, delivery):
        self.settle(delivery, Basic.Ack)

    def requeue(self, delivery):
        self.settle(delivery, Basic.Nack, requeue=True)

    def reject(self, delivery):
        self.settle(delivery, Basic.Reject, requeue=False)

    def depth(self, queue):
        return self.channel.depth(queue)

    def purge(self, queue):
        return self.channel.call(Queue.Purge(queue=queue)).message_count

    def advance(self, ms):
        self.clock.advance(ms / 1000)

    def restart(self):
        self.client.close()
        self.server.restart()
        self.connect()


@pytest.mark.parametrize("name", sorted(SCENARIOS))
def test_scenario_gets_the_answers_that_the_api_gives(start_server, clock, dial, name):
    server = start_server(
        {"clock": clock, "segment_size": 16 * KIB},
        expiry="head" if SCENARIOS[name].get("head_only_expiry") else "anywhere",
    )
    replay = WireReplay(server, clock, dial)
    answers = [replay.answer(step) for step in SCENARIOS[name]["steps"]]
    assert differences(name, answers) == OWN_ANSWERS.get(name, {})
