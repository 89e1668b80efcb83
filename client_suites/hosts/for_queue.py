"""Has the standard library's tests of `queue.Queue` use spillq's."""

import contextlib
import pickle
import queue
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from spillq.contrib.queue import Queue


@pytest.fixture(autouse=True)
def _on_spillq(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[None]:
    with contextlib.ExitStack() as opened:

        def make(maxsize: int = 0) -> Queue[Any]:
            path = tempfile.mkdtemp(dir=tmp_path)
            return opened.enter_context(Queue(path, maxsize, serializer=pickle))

        request.cls.queue = types.SimpleNamespace(**vars(queue) | {"Queue": make})
        yield
