import contextlib
import logging

import pytest
from http_client import Api
from servers import InThread
from wire_client import Client


@pytest.fixture(autouse=True)
def _no_error_of_the_servers(caplog):
    yield
    logged = caplog.get_records("call")
    assert [
        each for each in logged if each.name in ("spillq.amqp", "asyncio") and each.exc_info
    ] == []
    assert [each for each in logged if each.name == "asyncio" and each.levelno > logging.INFO] == []


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_server(path, stack):
    def start_server(store_options=None, **settings):
        return stack.enter_context(InThread(path, store_options, **settings))

    return start_server


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def managed(start_server):
    """A module whose tests need the HTTP ports makes this its `server`."""
    return start_server(http_port=0, metrics_port=0)


@pytest.fixture
def api(server):
    return Api(server)


@pytest.fixture
def dial(stack):
    """A socket to a server, on which nothing has been said."""
    return lambda server, **options: stack.enter_context(Client(server.port, **options))


@pytest.fixture
def connect(server, dial):
    return lambda **options: dial(server).open(**options)


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def channel(client):
    """It has declared the durable queue `q`."""
    channel = client.channel()
    channel.declare("q", durable=True)
    return channel
