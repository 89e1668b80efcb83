"""Has huey's tests use a SpillqHuey wherever they make a MemoryHuey."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from huey.tests import base, test_storage

from spillq.contrib.huey import SpillqHuey

# It stands in for the general test, since memory has no TTLs.
del test_storage.TestMemoryStorage.test_put_if_empty_ttl


@pytest.fixture(autouse=True)
def _on_spillq(
    request: pytest.FixtureRequest, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Iterator[None]:
    with contextlib.ExitStack() as opened:

        class InNewStore(SpillqHuey):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                path = tempfile.mkdtemp(dir=tmp_path)
                super().__init__(*arguments, **options, path=path, blocking=False)
                opened.callback(self.storage.close)

        for module in (base, request.module):
            monkeypatch.setattr(module, "MemoryHuey", InNewStore, raising=False)
        yield
