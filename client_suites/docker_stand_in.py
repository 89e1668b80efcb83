"""Replaces the module by which aio-pika's tests start RabbitMQ. A container is a `spillq serve`."""

from dataclasses import dataclass
from typing import Any

from servers import HOST, PORT, TLS_PORT, Server


@dataclass
class ContainerInfo:
    id: str
    ports: dict[str, int]
    host: str = HOST


SHARED = ContainerInfo("shared", {"5672/tcp": PORT, "5671/tcp": TLS_PORT})  # the runner's servers
_servers: dict[str, Server] = {}

DockerHostInfo = object
DockerNotAvailableError = RuntimeError


def check_docker_available() -> None:
    pass


class DockerClient:
    def __init__(self, *_: object) -> None:
        pass

    def run(self, _image: str, ports: list[str], **_: object) -> ContainerInfo:
        if "5671/tcp" in ports:
            return SHARED
        server = Server()
        _servers[name := str(server.port)] = server
        return ContainerInfo(name, self.inspect(name))

    def inspect(self, name: str) -> dict[str, int]:
        return {"5672/tcp": _servers[name].port}

    def _parse_ports(self, ports: dict[str, int]) -> dict[str, int]:
        return ports

    def start(self, name: str) -> None:
        _servers[name].start()

    def kill(self, name: str) -> None:
        if name in _servers:
            _servers[name].kill()

    def remove(self, name: str) -> None:
        if name in _servers:
            _servers.pop(name).close()

    def _request(self, _method: str, path: str, body: Any = None) -> dict[str, object]:
        """Only to run `rabbitmqctl`, which is done by the time that the test asks how it went."""
        if path.startswith("/containers/"):
            server = _servers[path.split("/")[2]]
            {"stop_app": server.stop, "start_app": server.start}[body["Cmd"][1]]()
        return {"Id": "done", "Running": False, "ExitCode": 0}
