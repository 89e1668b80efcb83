"""Tasks that run in the background of a server."""

import asyncio
from collections.abc import Callable, Coroutine


class Tasks:
    """Holds each task until it ends. An error that one lets out goes to `on_failure`."""

    def __init__(self, on_failure: Callable[[BaseException], None]) -> None:
        self._on_failure = on_failure
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[object, object, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_failure(error)

    async def finish(self, timeout: float) -> None:
        """Cancels those that have not ended by then."""
        if self._running and timeout:
            await asyncio.wait(self._running, timeout=timeout)
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)
