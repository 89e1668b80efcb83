import pytest
from http_client import Api
from servers import InThread
from wire_client import Client


def pytest_addoption(parser):
    parser.addoption("--picture", help="Where to save a picture of the dashboard.")


@pytest.fixture
def server(tmp_path):
    with InThread(tmp_path / "store", http_port=0) as server:
        yield server


@pytest.fixture
def api(server):
    return Api(server)


@pytest.fixture
def channel(server):
    with Client(server.port) as client:
        yield client.open().channel()
