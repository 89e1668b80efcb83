"""A pipe that the core can write to from any of its threads, without the GIL."""

import contextlib
import math
import os
import select
import weakref

from spillq._core import PipeWriter
from spillq._flow._deadline import LONGEST_WAIT


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


class WakeUpPipe(PipeWriter):
    def __init__(self) -> None:
        self.read_end, self.write_end = os.pipe()
        # Not at exit, when the core's threads may still write to it.
        weakref.finalize(self, _close, self.read_end, self.write_end).atexit = False
        os.set_blocking(self.read_end, False)
        os.set_blocking(self.write_end, False)

    def notify(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self.write_end, b"!")

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.read_end, 1 << 16)

    def wait(self, timeout: float | None) -> None:
        """Returns once it has been notified, or by the timeout, and leaves it empty."""
        poller = select.poll()
        poller.register(self.read_end, select.POLLIN)
        if poller.poll(None if timeout is None else math.ceil(min(timeout, LONGEST_WAIT) * 1000)):
            self.clear()
