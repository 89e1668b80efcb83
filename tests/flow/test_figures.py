"""Statistics, the Prometheus collector, and `spillq plan`."""

import json
import math
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import spillq
from spillq._cli import main
from spillq.metrics import Collector

RULES = Path(__file__).parents[2] / "examples" / "alerts.yml"


def run(queue, clock, seconds, arriving, served):
    for _ in range(seconds * 10):
        queue.enqueue_many([b""] * (arriving // 10))
        queue.ack_many(queue.fetch_many(served // 10))
        clock.advance(0.1)
    return queue.stats()


def test_rates_follow_the_load_and_give_a_drain_time(queue, clock):
    assert (queue.stats().enqueue_rate, queue.stats().drain_time) == (0, 0)
    stats = run(queue, clock, 60, arriving=600, served=240)
    assert (stats.enqueue_rate, stats.completion_rate) == pytest.approx((600, 240))
    assert stats.drain_time == math.inf
    stats = run(queue, clock, 60, arriving=200, served=240)
    assert stats.drain_time == pytest.approx((360 - 40) * 60 / 40, rel=0.01)


def test_waits_count_first_deliveries_and_leave_out_delays(queue, clock):
    queue.enqueue_many([b""] * 3)
    queue.enqueue(b"", delay=4000)
    queue.requeue(queue.fetch())
    clock.advance(1)
    queue.fetch_many(2)
    clock.advance(4001)
    queue.fetch()
    queue.fetch()
    waits = queue.stats().waits
    filled = {
        bound: count for bound, count in zip(waits.bounds, waits.counts, strict=True) if count
    }
    assert (filled, waits.total_seconds) == (
        {0.01: 1, 1: 1, 5: 1, math.inf: 1},
        pytest.approx(4005),
    )


def scrape(store, **options):
    registry = CollectorRegistry()
    registry.register(Collector(store, **options))
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return {
        (s.name, *map(s.labels.get, sorted(s.labels))): s.value
        for family in families
        for s in family.samples
    }


def test_the_collector_gives_the_figures_and_a_name_stays_text(store, clock):
    name = 'a"} 1\nspillq_store_up 0\\'
    queue = store.declare_queue(name, max_length=2)
    queue.enqueue_many([b"abc"] * 3)
    clock.advance(7)
    queue.fetch()
    store.add_alarm("memory", 1)
    samples = scrape(store, labels={"store": "main"})
    assert (
        samples["spillq_store_up", "main"] == samples["spillq_store_alarm", "memory", "main"] == 1
    )
    assert samples["spillq_queue_messages", name, "unacked", "main"] == 1
    assert samples["spillq_queue_oldest_age_seconds", name, "main"] == 7
    assert samples["spillq_queue_removed_messages_total", name, "dropped", "main"] == 1
    assert [
        samples["spillq_queue_wait_seconds_bucket", le, name, "main"]
        for le in ("5.0", "10.0", "+Inf")
    ] == [0, 1, 1]
    store.close()
    assert scrape(store) == {("spillq_store_up",): 0}


def test_purged_messages_are_counted_as_removed(store, queue):
    queue.enqueue_many([b""] * 7)
    unacked = queue.fetch_many(5)
    assert queue.purge() == 2  # fewer than stay, so they are removed one by one
    queue.requeue_many(unacked[1:])
    assert queue.purge() == 4
    assert scrape(store)["spillq_queue_removed_messages_total", "q", "purged"] == 6
    assert (queue.stats().purged, queue.stats().cancelled) == (6, 0)


def test_one_collector_takes_several_stores_and_a_closed_one_hides_no_other(store, queue, tmp_path):
    with spillq.open(tmp_path / "other") as other:
        other.declare_queue("q").enqueue(b"abc")
        store.close()
        samples = scrape({"a": store, "b": other})
    assert (samples["spillq_store_up", "a"], samples["spillq_store_up", "b"]) == (0, 1)
    assert samples["spillq_queue_ready_bytes", "q", "b"] == 3
    assert sum(name.startswith("spillq_queue_") for name, *_ in samples) == 40


@pytest.mark.parametrize(
    "labels", ["ab", {"a-b": ""}, {"__a": ""}, {"le": ""}, {"store": ""}, {"a": 1}, {"a": "\ud800"}]
)
def test_a_label_that_would_spoil_a_scrape_is_refused(store, labels):
    with pytest.raises((TypeError, ValueError), match="label"):
        Collector({"a": store}, labels=labels)


def test_the_example_alerts_name_only_metrics_that_exist(store, queue):
    named = set(re.findall(r"spillq_\w+", RULES.read_text()))
    assert "spillq_queue_oldest_age_seconds" in named
    assert named <= {name for name, *_ in scrape(store)}


def plan(options):
    result = CliRunner().invoke(main, ["plan", *options.split()])
    return result.exit_code, result.output


BURST = "--arrival 200 --service 240 --burst 600 --burst-seconds 600"


def test_plan_works_out_a_burst():
    code, output = plan(f"{BURST} --deadline 900 --workers 12 --latency-budget 2.5 --json")
    assert (code, json.loads(output)) == (
        0,
        {
            "backlog": 216000,
            "drains": True,
            "drain_seconds": 5400,
            "longest_wait_seconds": 900,
            "service_needed": 440,
            "workers_needed": 22,
            "capacity": 600,
        },
    )
    assert "216,000 messages" in plan(BURST)[1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            "--arrival 240 --service 240 --backlog 480",
            {"drains": False, "drain_seconds": None, "longest_wait_seconds": 2},
        ),
        ("--arrival 300 --service 240", {"drains": False, "longest_wait_seconds": None}),
        (
            "--arrival 1 --service 2 --burst 1.5 --burst-seconds 9",
            {"backlog": 0, "drain_seconds": 0},
        ),
        (
            "--arrival 0.2 --service 1 --backlog 1 --deadline 10 --worker-rate 0.1",
            {"workers_needed": 3},
        ),
    ],
)
def test_plan_at_the_edges(options, expected):
    assert expected.items() <= json.loads(plan(f"{options} --json")[1]).items()
    assert ("never" in plan(options)[1]) == (expected.get("drains") is False)


@pytest.mark.parametrize(
    "wrong", ["--service 0", "--arrival nan", "--arrival -1", "--arrival 1e999", "--burst 5"]
)
def test_plan_refuses_nonsense_by_name(wrong):
    code, output = plan(f"--arrival 1 --service 2 {wrong}")
    assert (code, wrong.split()[0] in output) == (2, True)
