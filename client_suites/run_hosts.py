"""Runs the storage tests of huey, Scrapy and `queue` on their adapters: all, or those named."""

import os
import sys
from pathlib import Path

from suites import HERE, Suites

import spillq

SUITES = Suites(HERE / "hosts", "host-suites")


def passes(suite: str) -> bool:
    ours = {"PYTHONPATH": str(Path(spillq.__file__).parents[1]), "HUEY_SLOW_TESTS": "1"}
    return SUITES.pytest(suite, f"for_{suite}", os.environ | ours)


if __name__ == "__main__":
    if failed := SUITES.failures(passes):
        sys.exit(f"Failed: {', '.join(failed)}.")
