"""Deliveries, prefetch and settling."""

import asyncio
import threading
from collections import Counter

import pytest
from pamqp.commands import Basic, Channel, Queue
from store_tools import KIB, MIB, bodies, numbered, wait_until
from wire_client import HungUp, closing_the

from spillq import aio
from spillq.amqp._wire import link


def count_calls(monkeypatch, owner, method):
    calls, usual = [], getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *given: calls.append(None) or usual(*given))
    return calls


def settled_count(channel, count):
    """The next deliveries, after which no more may come."""
    received = channel.deliveries(count)
    assert channel.pending() == channel.pending() == []
    return received


def test_messages_come_in_order_with_rising_tags(channel):
    sent = numbered(1000)
    channel.fill("q", sent[:500])
    tag = channel.consume("q")
    channel.fill("q", sent[500:])
    received = channel.deliveries(1000)
    assert bodies(received) == sent
    assert [each.tag for each in received] == list(range(1, 1001))
    assert {each.method.consumer_tag for each in received} == {tag}


@pytest.mark.parametrize("burst", [1, 2, 7, 30])
def test_consumers_take_strict_turns(channel, burst):
    for tag in "abc":
        channel.consume("q", tag)
    order = ""
    for _ in range(6):
        channel.fill("q", numbered(burst))
        order += "".join(each.method.consumer_tag for each in channel.deliveries(burst))
    assert order == "abc" * 2 * burst


def held_by(channel, count):
    return Counter(each.method.consumer_tag for each in settled_count(channel, count))


@pytest.mark.parametrize(("first", "second"), [(1, 50), (50, 1)])
def test_a_consumer_keeps_the_prefetch_that_it_began_with(channel, first, second):
    channel.qos(first)
    channel.consume("q", "a")
    channel.qos(second)
    channel.consume("q", "b")
    channel.qos(0)
    channel.fill("q", numbered(200))
    assert held_by(channel, 51) == {"a": first, "b": second}


def test_a_shared_prefetch_holds_beside_each_consumers_own_until_the_next_of_those(channel):
    channel.qos(3)
    channel.qos(4, shared=True)
    for tag in "ab":
        channel.consume("q", tag)
    channel.fill("q", numbered(20))
    assert held_by(channel, 4) == {"a": 2, "b": 2}
    channel.qos(5, shared=True)
    settled_count(channel, 1)
    channel.qos(9)
    settled_count(channel, 1)


def test_a_new_prefetch_of_py_amqp_reaches_the_consumers_that_exist(connect, channel):
    channel = connect(product="py-amqp").channel()
    channel.qos(2)
    channel.consume("q", "a")
    channel.consume("q", "b")
    channel.fill("q", numbered(20))
    first = settled_count(channel, 4)
    channel.ack(first[1].tag)
    assert settled_count(channel, 1)[0].method.consumer_tag == first[1].method.consumer_tag
    channel.qos(5)
    settled_count(channel, 6)
    channel.qos(0)
    settled_count(channel, 9)


def test_a_shared_prefetch_starves_no_queue(channel):
    channel.declare("other")
    channel.qos(1, shared=True)
    for queue in ("q", "other"):
        channel.fill(queue, numbered(10))
        channel.consume(queue, queue)
    served = []
    for _ in range(10):
        [message] = settled_count(channel, 1)
        served.append(message.method.consumer_tag)
        channel.ack(message.tag)
    assert min(served.count("q"), served.count("other")) >= 4


def test_an_ack_wakes_few_of_the_queues_that_share_a_prefetch(channel, monkeypatch):
    channel.qos(1, shared=True)
    for queue in map(str, range(50)):
        channel.declare(queue)
        channel.fill(queue, numbered(2))
        channel.consume(queue)
    wakes = count_calls(monkeypatch, aio.Queue, "wait_ready")
    for _ in range(100):
        channel.ack(channel.deliveries(1)[0].tag)
    assert len(wakes) < 100 * 10


def test_shared_room_passes_over_queues_that_have_run_dry(channel):
    channel.qos(1, shared=True)
    for queue in ("held", "a", "b", "c", "last"):
        channel.declare(queue)
        channel.publish(queue, queue.encode())
        channel.consume(queue)
    [held] = settled_count(channel, 1)
    for queue in "abc":
        channel.call(Queue.Purge(queue=queue))
    channel.ack(held.tag)
    assert bodies(channel.deliveries(1)) == [b"last"]


def test_no_ack_and_get_ignore_prefetch(server, channel):
    channel.qos(1, shared=True)
    channel.fill("q", numbered(10))
    assert [channel.get("q").method.message_count for _ in range(3)] == [9, 8, 7]
    channel.consume("q", no_ack=True)
    settled_count(channel, 7)
    channel.close()
    assert len(server.store.queues["q"]) == 3


@pytest.mark.parametrize("ending", ["channel", "connection", "socket", "error"])
def test_what_is_unacked_goes_back_in_order(connect, channel, ending):
    channel.fill("q", numbered(6))
    channel.sync()
    taker = connect().channel()
    taker.qos(4)
    taker.consume("q")
    taker.deliveries(4)
    taker.ack(2)
    taker.deliveries(1)
    if ending == "error":
        taker.ack(2)
        with closing_the("channel", 406, "unknown delivery tag 2"):
            taker.next()
    else:
        {"channel": taker.close, "connection": taker.client.close, "socket": taker.client.drop}[
            ending
        ]()
    wait_until(lambda: channel.depth("q") == 5)
    left = channel.drain("q")
    assert bodies(left) == [body for n, body in enumerate(numbered(6)) if n != 1]
    assert [each.method.redelivered for each in left] == [True] * 4 + [False]


def test_multiple_reaches_across_queues_and_0_means_all(client, channel):
    channel.declare("other")
    for queue in ("q", "other"):
        channel.fill(queue, numbered(3))
    for queue in ("q", "other") * 3:
        channel.get(queue)
    channel.ack(3, multiple=True)
    channel.send(Basic.Nack(0, multiple=True, requeue=True))
    assert (channel.depth("q"), channel.depth("other")) == (1, 2)
    channel.ack(3, multiple=True)
    with closing_the("channel", 406):
        channel.sync()


def test_recover_is_answered_before_the_redeliveries(channel):
    channel.fill("q", numbered(3))
    channel.consume("q")
    channel.deliveries(3)
    channel.send(Basic.Recover(requeue=True))
    channel.expect(Basic.RecoverOk)
    again = settled_count(channel, 3)
    assert [(each.tag, each.method.redelivered) for each in again] == [(n, True) for n in (4, 5, 6)]


def test_a_cancelled_consumer_gets_no_more_and_may_still_settle(channel):
    channel.fill("q", numbered(2))
    channel.qos(1)
    channel.call(Basic.Cancel(channel.consume("q")))
    for message in channel.pending():
        channel.send(Basic.Reject(message.tag, requeue=True))
    assert channel.pending() == []
    declared = channel.look_up("q")
    assert (declared.message_count, declared.consumer_count) == (2, 0)


@pytest.mark.parametrize("hears", [True, False])
def test_deleting_a_queue_cancels_its_consumers(connect, channel, hears):
    taker = connect(capabilities={"consumer_cancel_notify": hears}).channel()
    taker.declare("other")
    taker.fill("other", [b"kept", b"acked"])
    channel.fill("q", numbered(2))
    taker.consume("q", "tag")
    taker.deliveries(2)
    taker.get("other")
    channel.call(Queue.Delete(queue="q"))
    assert [each.consumer_tag for each in taker.pending()] == ["tag"] * hears
    taker.send(Basic.Nack(3, multiple=True, requeue=True))
    assert taker.depth("other") == 2
    taker.declare("q")
    assert taker.consume("q", "tag") == "tag"


def test_a_deletion_is_answered_before_its_consumers_are_cancelled(channel):
    channel.consume("q", "tag")
    channel.send(Queue.Delete(queue="q"))
    channel.expect(Queue.DeleteOk)
    assert channel.expect(Basic.Cancel).consumer_tag == "tag"


def test_a_fetch_that_outlasts_its_queue_never_reaches_a_closed_channel(
    server, connect, channel, monkeypatch
):
    has_fetched, may_return = threading.Event(), threading.Event()
    run_batch = aio.Queue.run_batch

    async def slow(queue, *arguments, **options):
        deliveries = await run_batch(queue, *arguments, **options)
        has_fetched.set()
        while not may_return.is_set():
            await asyncio.sleep(0.001)
        return deliveries

    monkeypatch.setattr(aio.Queue, "run_batch", slow)
    taker, bystander = connect().channel(), connect().channel()
    taker.consume("q")
    taker.publish("q")
    wait_until(has_fetched.is_set)
    channel.send(Queue.Delete(queue="q"))
    wait_until(lambda: "q" not in server._server._broker.vhosts["/"].queues.table)
    taker.send(Channel.Close(200, "", 0, 0))
    for _ in range(5):
        bystander.qos(0)  # a round trip that the deletion does not hold up
    may_return.set()
    channel.expect(Queue.DeleteOk)
    while not isinstance(taker.next(), Channel.CloseOk):
        pass
    assert taker.client.channel(taker.number).pending() == []


def test_an_exclusive_consumer_shares_with_nobody(client, channel):
    channel.consume("q", "sole", exclusive=True)
    with closing_the("channel", 403, "exclusive use"):
        client.channel().consume("q")
    channel.call(Basic.Cancel("sole"))
    channel.consume("q", "plain")
    with closing_the("channel", 403, "exclusive use"):
        client.channel().consume("q", exclusive=True)
    with closing_the("connection", 530, "'plain'"):
        channel.consume("q", "plain")


def test_a_dead_letter_says_where_and_why_it_died(channel):
    channel.declare("work", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"})
    channel.publish("work", b"m", headers={"mine": 1}, expiration="60000", message_id="id")
    channel.send(Basic.Reject(channel.get("work").tag, requeue=False))
    letter = channel.get("q")
    assert (letter.properties.message_id, letter.properties.expiration) == ("id", None)
    headers = letter.headers
    [death] = headers.pop("x-death")
    assert death.pop("time").year >= 2025
    assert death == {
        "count": 1,
        "reason": "rejected",
        "queue": "work",
        "exchange": "",
        "routing-keys": ["work"],
        "original-expiration": "60000",
    }
    assert headers == {"mine": 1} | {
        f"x-{which}-death-{field}": death[field]
        for which in ("first", "last")
        for field in ("exchange", "queue", "reason")
    }


@pytest.mark.parametrize("no_ack", [True, False])
def test_a_client_that_does_not_read_is_sent_little_and_holds_up_nobody(
    server, dial, channel, no_ack
):
    count, size = 400, 64 * KIB
    sent = numbered(count, size)
    channel.fill("q", sent)
    channel.sync()
    slow = dial(server, receive_buffer=4 * KIB).open().channel()
    slow.consume("q", no_ack=no_ack)
    depths = [channel.depth("q") for _ in range(200)]
    assert (count - min(depths)) * size < 8 * MIB  # most of it in the kernel's buffers
    assert bodies(slow.deliveries(count)) == sent


def test_a_client_that_asks_and_does_not_read_is_not_heard(server, dial, channel):
    count, size = 400, 64 * KIB
    channel.fill("q", numbered(count, size))
    channel.sync()
    slow = dial(server, receive_buffer=4 * KIB).open().channel()
    slow.send(*[Basic.Get(queue="q")] * count)
    depths = [channel.depth("q") for _ in range(200)]
    assert (count - min(depths)) * size < 8 * MIB
    assert bodies([slow.expect(Basic.GetOk) for _ in range(count)]) == numbered(count, size)


def test_running_out_of_memory_in_a_batch_strands_no_message(server, connect, channel, monkeypatch):
    def fail_at_the_fifth(delivery, **options):
        if delivery.body == numbered(5)[-1]:
            raise MemoryError
        return properties_of(delivery, **options)

    properties_of = link.properties_of
    monkeypatch.setattr(link, "properties_of", fail_at_the_fifth)
    server.store.queues["q"].enqueue_many(numbered(20))  # whose properties have to be made up
    taker = connect().channel()
    taker.consume("q")
    with pytest.raises(HungUp):
        taker.deliveries(20)
    wait_until(lambda: channel.depth("q") == 20)
