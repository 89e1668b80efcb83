"""How a follower passes its clients on, to a stand-in for the leader."""

import asyncio
import contextlib
import gc
import socket
import struct

import pytest
import uvloop

from spillq.amqp._broker.settings import Settings
from spillq.amqp._server import forwarding
from spillq.amqp._server.clustered import address_of
from spillq.amqp._server.listening import listen


@contextlib.asynccontextmanager
async def passed_on(host):
    """A client's socket, and the leader's streams for it."""
    arrivals = asyncio.Queue()
    leader = await asyncio.start_server(lambda *ends: arrivals.put_nowait(ends), "127.0.0.1", 0)
    forwarder = forwarding.Forwarder(leader.sockets[0].getsockname, 1)
    with socket.create_server((host, 0)) as port, socket.socket() as client:
        client.connect(port.getsockname())
        forwarder.take(port.accept()[0], host, 0)
        async with leader, asyncio.timeout(30):
            reader, writer = await arrivals.get()
            try:
                yield client, reader, writer
            finally:
                writer.close()
                await forwarder.close()


def reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


def test_the_leader_hears_of_a_client_that_has_been_reset():
    async def run():
        async with passed_on("127.0.0.1") as (client, reader, _):
            client.sendall(b"hello")
            assert await reader.readexactly(5) == b"hello"
            reset(client)
            assert await reader.read() == b""

    uvloop.run(run())


def test_an_answer_for_a_client_that_has_gone_is_dropped_without_an_error(caplog):
    async def run():
        async with passed_on("127.0.0.1") as (client, reader, writer):
            client.sendall(b"hello")
            assert await reader.readexactly(5) == b"hello"
            reset(client)
            assert await reader.read() == b""
            while not writer.is_closing():  # until the follower has closed its end too
                writer.write(b"too late")
                await asyncio.sleep(0.01)

    uvloop.run(run())
    gc.collect()  # which is when asyncio logs the error of a task that nobody awaited
    assert not caplog.records


def test_both_connections_are_kept_alive(monkeypatch):
    open_connection, sockets = asyncio.open_connection, []

    async def open_and_note(*arguments, **options):
        reader, writer = await open_connection(*arguments, **options)
        sockets.append(writer.get_extra_info("socket"))
        return reader, writer

    async def run():
        async with passed_on("127.0.0.1") as (client, reader, _):
            client.sendall(b"hello")
            await reader.readexactly(5)
            return [bool(s.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)) for s in sockets]

    monkeypatch.setattr(asyncio, "open_connection", open_and_note)
    assert uvloop.run(run()) == [True, True]


def test_a_client_from_another_machine_does_not_look_local_to_the_leader(monkeypatch):
    monkeypatch.setattr(forwarding, "is_loopback", lambda host: host == "127.0.0.1")

    async def run():
        async with passed_on("127.0.0.2") as (_, _, writer):
            assert writer.get_extra_info("peername")[0] == "127.0.0.2"

    uvloop.run(run())


def test_a_node_among_several_machines_must_not_serve_on_loopback():
    settings = Settings(port=0)
    with contextlib.closing(listen(settings)) as sockets:
        assert address_of(sockets, settings, "localhost:7001").startswith("amqp://127.0.0.1:")
        with pytest.raises(ValueError, match=r"give a --host .* such as 192\.0\.2\.1"):
            address_of(sockets, settings, "192.0.2.1:7001")
