"""The Python examples in the README and the docs run as they stand."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_example_prints_the_body_that_it_stored(page, tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True)
    assert printed == "b'resize 17.png'\n"


@pytest.mark.parametrize(
    "page",
    [
        f"docs/{name}.md"
        for name in ("asyncio", "embedding", "paging", "queues", "routing", "strategies")
    ],
)
def test_the_example_prints_what_its_comment_says(page, tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True)
    assert printed.strip() == example.rpartition("# ")[2].splitlines()[0]


def test_the_worker_pool_finishes_every_job_or_gives_it_up():
    printed = subprocess.check_output([sys.executable, ROOT / "examples/worker_pool.py"], text=True)
    assert printed.splitlines()[:2] == [
        "495 done in 560 deliveries.",
        "Given up on: 100 200 300 400 500",
    ]
