"""A disk that fills holds publishers back, and costs no message."""

import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import kombu
import pytest
from pamqp.commands import Connection, Queue, Tx
from servers import InThread, in_process
from store_tools import KIB, MIB, PATIENCE, bodies, body_for, drain, numbered, wait_until
from wire_client import closing_the

import spillq
from spillq.amqp._broker import flow
from spillq.amqp._session import leftovers
from spillq.amqp._wire import link


@pytest.fixture
def disk(tmp_path):
    point = tmp_path / "small"
    point.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=160m", "tmpfs", point]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a small file system here")
    yield point
    subprocess.run(["umount", "--lazy", point], check=True)


@pytest.fixture
def server(disk, stack):
    return stack.enter_context(InThread(disk / "store", {"segment_size": None}))


def leave_free(disk, size):
    """As another program would."""
    with (disk / "filler").open("ab") as filler:
        os.posix_fallocate(filler.fileno(), filler.tell(), shutil.disk_usage(disk).free - size)


def in_background(stack, work, *arguments, **options):
    pool = ThreadPoolExecutor(1)
    stack.callback(pool.shutdown, wait=False)
    return pool.submit(work, *arguments, **options)


def is_blocked(channel):
    return channel.client.control.expect(Connection.Blocked).reason == "low on disk"


def consume(channel, count):
    channel.consume("q", no_ack=True)
    return bodies(channel.deliveries(count))


@pytest.mark.parametrize("delivery_mode", [1, 2])
def test_publishers_are_blocked_before_the_disk_is_full(
    disk, server, connect, channel, stack, delivery_mode
):
    publisher, sent = connect().channel(), numbered(1500, 128 * KIB)
    sending = in_background(stack, publisher.fill, "q", sent, delivery_mode=delivery_mode)
    assert is_blocked(publisher)
    assert 16 * MIB < shutil.disk_usage(disk).free < 48 * MIB
    wait_until(lambda: server.store.stats().alarms == ("disk_free",))
    assert consume(channel, len(sent)) == sent
    sending.result(PATIENCE)
    publisher.client.control.expect(Connection.Unblocked)
    wait_until(lambda: not server.store.stats().alarms)


def test_a_large_disk_keeps_no_more_free_than_the_reserve(disk, server, channel, monkeypatch):
    monkeypatch.setattr("spillq.amqp._broker.disk.MAX_RESERVE", MIB)
    channel.fill("q", [bytes(128 * KIB)] * 920, delivery_mode=2)
    assert (channel.depth("q"), server._server._broker.backpressure.alarms) == (920, {})


@pytest.mark.parametrize("free", [0, 9 * MIB])
@pytest.mark.parametrize("confirms", [False, True])
def test_a_disk_that_another_program_fills_goes_on_as_it_drains(
    disk, connect, channel, stack, free, confirms
):
    publisher, sent = connect().channel(confirms=confirms), numbered(300, 128 * KIB)
    publisher.fill("q", sent[:10], delivery_mode=2)
    publisher.sync()
    leave_free(disk, free)
    publisher.declare("q", durable=True)
    sending = in_background(stack, publisher.fill, "q", sent[10:], delivery_mode=2)
    assert is_blocked(publisher)
    assert consume(channel, len(sent)) == sent
    sending.result(PATIENCE)
    if confirms:
        assert publisher.confirms(len(sent)) == [True] * len(sent)


@pytest.mark.parametrize("how", ["one body", "a transaction"])
def test_what_is_larger_than_the_free_space_waits_and_holds_up_nobody_else(
    server, connect, channel, how
):
    server.store.queues["q"].enqueue(bytes(70 * MIB))
    publisher = connect().channel()
    if how == "one body":
        publisher.fill("q", sent := numbered(1, 120 * MIB), delivery_mode=2)
    else:
        publisher.call(Tx.Select())
        publisher.fill("q", sent := numbered(120, MIB), delivery_mode=2)
        publisher.send(Tx.Commit())
    assert is_blocked(publisher)
    channel.publish("q", b"small")
    assert consume(channel, 2 + len(sent))[1:] == [b"small", *sent]
    publisher.client.control.expect(Connection.Unblocked)
    if how == "a transaction":
        publisher.expect(Tx.CommitOk)


def test_what_the_empty_disk_could_not_hold_is_refused_at_once(channel):
    channel.call(Tx.Select())
    channel.fill("q", [bytes(MIB)] * 160, delivery_mode=2)
    with closing_the("channel", 406, "too many for a disk"):
        channel.call(Tx.Commit())


def test_transactions_of_acks_drain_a_full_disk(disk, server, channel):
    channel.fill("q", sent := numbered(100, 64 * KIB), delivery_mode=2)
    channel.call(Tx.Select())
    leave_free(disk, 0)
    for _ in sent:
        channel.ack(channel.get("q").tag)
        channel.call(Tx.Commit())
    assert server.store.stats().live_bytes == 0


def block_publishers(disk, server, how):
    """Leaves one message in `q`."""
    server.store.queues["q"].enqueue(bytes(60 * MIB))
    leave_free(disk, 0 if how == "full" else 18 * MIB)
    wait_until(lambda: server.store.stats().alarms)


@pytest.mark.parametrize("ending", ["close", "shut down", "reset"])
def test_a_blocked_publisher_that_leaves_loses_nothing_and_holds_nothing(
    disk, server, connect, channel, ending
):
    publisher, sent = connect().channel(), numbered(50, 128 * KIB)
    publisher.declare("mine", exclusive=True)
    block_publishers(disk, server, "low")
    publisher.fill("q", sent, delivery_mode=2)
    publisher.send(Queue.Declare(queue="later", nowait=True))
    publisher.publish("later", b"last")
    if ending == "close":
        publisher.client.control.send(Connection.Close(200, "", 0, 0))
    if ending != "reset":  # which is what a close with a frame unread amounts to
        assert is_blocked(publisher)
    wait_until(publisher.client.has_sent_all)
    publisher.client.drop()
    wait_until(lambda: "mine" not in server.store.queues)
    assert channel.depth("q") == 1
    assert consume(channel, 1 + len(sent))[1:] == sent
    wait_until(lambda: server.store.stats().ready == 1)
    assert channel.get("later").body == b"last"


def test_kombu_waits_for_longer_than_its_socket_would_and_loses_nothing(
    disk, server, channel, stack
):
    block_publishers(disk, server, "low")
    connection = stack.enter_context(kombu.Connection(server.url))
    sent, published = numbered(400, 128 * KIB), []

    def publish():
        producer = connection.Producer()
        for body in sent:
            producer.publish(body, routing_key="q", retry=True)
            published.append(body)

    publishing = in_background(stack, publish)
    with pytest.raises(TimeoutError):
        publishing.result(2.5)
    assert len(published) < len(sent)
    assert consume(channel, 1 + len(sent))[1:] == sent
    publishing.result(PATIENCE)


def test_input_that_is_still_in_the_socket_outlives_a_reset(
    disk, server, connect, channel, monkeypatch
):
    monkeypatch.setattr(flow, "READ_AHEAD", 0)
    monkeypatch.setattr(flow, "PATIENCE", 0.01)
    monkeypatch.setattr(flow, "PROBE_INTERVAL", 0.01)
    monkeypatch.setattr(link, "INBOX_LIMIT", KIB)
    publisher, sent = connect().channel(), numbered(20, 2 * KIB)
    publisher.declare("mine", exclusive=True)
    block_publishers(disk, server, "low")
    publisher.fill("q", sent[:2])
    assert is_blocked(publisher)
    publisher.fill("q", sent[2:])
    wait_until(publisher.client.has_sent_all)
    publisher.client.drop()
    wait_until(lambda: "mine" not in server.store.queues)
    assert consume(channel, 1 + len(sent))[1:] == sent


def test_what_was_left_with_confirms_or_uncommitted_is_not_stored(disk, server, connect, channel):
    client = connect()
    plain, confirmed, late = client.channel(), client.channel(confirms=True), client.channel()
    block_publishers(disk, server, "low")
    confirmed.publish("q", b"to be sent again")
    late.send(Tx.Select())
    late.publish("q", b"never committed")
    plain.publish("q", b"kept")
    assert is_blocked(plain)
    client.drop()
    wait_until(lambda: server._server._broker.ended)
    assert consume(channel, 2)[1] == b"kept"


def test_past_the_bound_on_memory_what_was_left_is_stored_despite_the_alarm(
    disk, server, connect, channel, monkeypatch
):
    monkeypatch.setattr(leftovers, "MAX_BYTES", MIB)
    block_publishers(disk, server, "low")
    for _ in range(3):
        publisher = connect().channel()
        publisher.publish("q", bytes(600 * KIB))
        assert is_blocked(publisher)
        publisher.client.drop()
    wait_until(lambda: channel.depth("q") == 3)
    assert server._server._broker.leftover_bytes < MIB


def test_sigterm_stores_what_a_blocked_publisher_has_sent(disk, tmp_path, dial):
    (path := tmp_path / "link").symlink_to(disk)
    with in_process(path) as server:
        publisher, sent = dial(server).open().channel(), []
        publisher.declare("q", durable=True)
        while not publisher.client.has_input():
            publisher.publish("q", body := body_for(len(sent), 128 * KIB), delivery_mode=2)
            sent.append(body)
        assert is_blocked(publisher)
        server.send_signal(signal.SIGTERM)
        with closing_the("connection", 320):
            publisher.next()
        assert server.wait(PATIENCE) == 0
    with spillq.open(path) as store:
        assert drain(store.queues["q"]) == sent


def test_a_stop_stores_what_is_published_before_its_close_is_answered(path, start_server, dial):
    server = start_server()
    publisher, sent = dial(server).open().channel(), numbered(1000)
    publisher.declare("q", durable=True)
    stopping = threading.Thread(target=server.stop)
    stopping.start()
    wait_until(publisher.client.has_input)
    publisher.fill("q", sent, delivery_mode=2)
    publisher.publish("nowhere", mandatory=True)
    with closing_the("connection", 320):
        publisher.next()
    publisher.client.wait_for_hang_up()
    stopping.join()
    with spillq.open(path) as store:
        assert drain(store.queues["q"]) == sent


def test_a_stop_on_a_disk_that_is_quite_full_says_what_is_lost(
    disk, server, connect, channel, caplog
):
    publisher = connect().channel()
    block_publishers(disk, server, "full")
    publisher.fill("q", [bytes(9 * MIB), b"small"], delivery_mode=2)
    assert is_blocked(publisher)
    publisher.client.drop()
    channel.client.drop()
    server.stop()
    with spillq.open(disk / "store") as store:
        lost = 3 - len(store.queues["q"])
    assert f"the disk is full: {lost} messages that connection" in caplog.text
