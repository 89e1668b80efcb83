"""A follower passes its clients' connections to the leader, byte for byte, TLS and all."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

from spillq.amqp._broker.accounts import is_loopback
from spillq.amqp._wire.link import log

WAIT_FOR_LEADER = 10.0  # seconds
DIAL_TIMEOUT = 1.0
POLL = 0.05
CHUNK = 256 << 10

Target = tuple[str, int]


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        # uvloop raises RuntimeError for a write to a transport that has closed.
        while (data := await reader.read(CHUNK)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
    with contextlib.suppress(OSError):  # after a reset too, or the leader would keep the session
        if not writer.is_closing():
            writer.write_eof()


def _keep_alive(writer: asyncio.StreamWriter) -> None:
    """The machine at either end may go without a word."""
    if not writer.is_closing():
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)


class Forwarder:
    """`target` says where the leader listens, as far as is known."""

    def __init__(self, target: Callable[[], Target | None], most_connections: int) -> None:
        self._target, self._most = target, most_connections
        self._passing: dict[asyncio.Task[None], Target | None] = {}

    def take(self, accepted: socket.socket, host: str, _port: int, /) -> None:
        if len(self._passing) >= self._most:
            accepted.close()
        else:
            task = asyncio.create_task(self._pass_on(accepted, host))
            self._passing[task] = None
            task.add_done_callback(self._passing.pop)

    def end_stale(self) -> None:
        """A leader that has been cut off would leave its clients waiting for ever."""
        for task, target in self._passing.items():
            if target and self._target() not in (target, None):
                task.cancel()

    async def close(self) -> None:
        for task in self._passing:
            task.cancel()
        await asyncio.gather(*self._passing, return_exceptions=True)

    async def _dial(
        self, outside: Target | None
    ) -> tuple[Target, asyncio.StreamReader, asyncio.StreamWriter]:
        """A client from `outside` must not look local to the leader, where guest may log in."""
        async with asyncio.timeout(WAIT_FOR_LEADER):
            while True:
                if target := self._target():
                    source = outside if is_loopback(target[0]) else None
                    with contextlib.suppress(OSError):
                        async with asyncio.timeout(DIAL_TIMEOUT):
                            return target, *await asyncio.open_connection(
                                *target, limit=CHUNK, local_addr=source
                            )
                await asyncio.sleep(POLL)

    async def _pass_on(self, accepted: socket.socket, host: str) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(accepted)
            outside = None if is_loopback(host) else (accepted.getsockname()[0], 0)
            try:
                target, from_leader, to_leader = await self._dial(outside)
                stack.callback(to_leader.close)
                from_client, to_client = await asyncio.open_connection(
                    sock=socket.socket(fileno=accepted.detach()), limit=CHUNK
                )
                stack.callback(to_client.close)
                _keep_alive(to_leader)
                _keep_alive(to_client)
            except OSError:
                log.warning("a connection is closed, since no leader can be reached")
                return
            if task := asyncio.current_task():
                self._passing[task] = target
            stack.callback(asyncio.create_task(_copy(from_client, to_leader)).cancel)
            await _copy(from_leader, to_client)
