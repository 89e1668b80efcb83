"""The pytest plugin of every suite, which marks the tests that its `suites.toml` lists."""

import os
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

SUITES = tomllib.loads(Path(os.environ["SPILLQ_SUITES"]).read_text("utf-8"))
SUITE = SUITES[os.environ["SPILLQ_SUITE"]]
MARKS = {
    "skipped": pytest.mark.skip,
    "failing": pytest.mark.xfail(strict=True),
    "racy": pytest.mark.xfail,
}


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for table, mark in MARKS.items():
        for start, reason in SUITE.get(table, {}).items():
            listed = [item for item in items if fnmatchcase(f"{item.nodeid}$", f"{start}*")]
            if not listed:
                raise pytest.UsageError(f"suites.toml lists {start}, and there is no such test")
            for item in listed:
                item.add_marker(mark(reason=reason))
