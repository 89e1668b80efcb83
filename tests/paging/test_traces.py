"""Every step that was recorded from a real broker gives the same five sizes here."""

import dataclasses
import json
from collections import deque
from pathlib import Path

import pytest
from paging_tools import build_library
from store_tools import MIB

import spillq

ROOT = Path(__file__).parents[2]
TRACES = {
    trace["name"]: trace
    for trace in map(json.loads, (ROOT / "tests/data/stages.jsonl").read_text().splitlines())
}


def replay(trace, queue, batched):
    body, persistent, held = bytes(trace["body_bytes"]), trace["persistent"], deque()
    for number, step in enumerate(trace["steps"]):
        operation, count = step["op"], step.get("count")
        if operation == "publish" and batched:
            queue.enqueue_many([body] * count, persistent=persistent)
        elif operation == "publish":
            for _ in range(count):
                queue.enqueue(body, persistent=persistent)
        elif operation == "fetch":
            held += queue.fetch_many(count) if batched else (queue.fetch() for _ in range(count))
        elif operation in ("ack", "requeue"):
            getattr(queue, f"{operation}_many")([held.popleft() for _ in range(count)])
        elif operation == "target":
            queue.set_ram_target(count)
        else:
            assert operation == "purge"
            queue.purge()
        queue.page_out()
        stats = queue.stats()
        assert stats.paging_error is None
        assert dataclasses.asdict(stats.stages) == step["expect"], (number, step)


@pytest.fixture
def store(open_store):
    return open_store(memory_budget=512 * MIB, segment_size=8 * MIB)


@pytest.mark.parametrize("batched", [False, True], ids=["singly", "batched"])
@pytest.mark.parametrize("name", TRACES)
def test_trace(store, name, batched):
    trace = TRACES[name]
    paging = spillq.V1(trace["mode"] == "lazy", trace["segment_entries"], trace["embed_below"])
    replay(trace, store.declare_queue("q", paging=paging), batched)


def test_v1_needs_nothing_that_a_plug_in_does_not_have(store, tmp_path):
    sources = sorted(ROOT.glob("csrc/paging/v1*.c"))
    flags = [f"-I{ROOT}/csrc", f"-I{ROOT}/csrc/include", "-Dsq_strategy_v1=spillq_strategy"]
    library = spillq.paging.load(build_library(tmp_path / "v1.so", *sources, *flags))
    for name in ("requeue-three-ways", "drain-page-ins", "transient"):
        replay(TRACES[name], store.declare_queue(name, paging=library), batched=False)
