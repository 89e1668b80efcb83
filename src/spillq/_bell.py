"""A pipe that the core can ring from any of its threads, without the GIL."""

import contextlib
import math
import os
import select
import weakref

from spillq._core import Ringable
from spillq._deadline import LONGEST_WAIT


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


class Bell(Ringable):
    def __init__(self) -> None:
        self.read_end, self.write_end = os.pipe()
        # Not at exit, when the core's threads may still ring it.
        weakref.finalize(self, _close, self.read_end, self.write_end).atexit = False
        os.set_blocking(self.read_end, False)
        os.set_blocking(self.write_end, False)

    def ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self.write_end, b"!")

    def silence(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.read_end, 1 << 16)

    def wait(self, timeout: float | None) -> None:
        """Returns once it has been rung, or by the timeout, and leaves it silent."""
        poller = select.poll()
        poller.register(self.read_end, select.POLLIN)
        if poller.poll(None if timeout is None else math.ceil(min(timeout, LONGEST_WAIT) * 1000)):
            self.silence()
