"""A Prometheus collector for a store. It needs the `metrics` extra.

prometheus_client.REGISTRY.register(spillq.metrics.Collector(store))
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import get_args

try:
    from prometheus_client import Metric, registry
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
    from prometheus_client.utils import floatToGoString
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "spillq.metrics needs prometheus-client: install spillq's `metrics` extra"
    ) from error

import spillq
from spillq._alarms import Kind
from spillq._reports import QueueStats, StoreStats

__all__ = ["Collector"]

_Family = type[CounterMetricFamily] | type[GaugeMetricFamily]
_Counter, _Gauge = CounterMetricFamily, GaugeMetricFamily

# A kind, a name, its help, and the figure; or else a label, and the figure for each of its values.
_Row = tuple[_Family, str, str, str | tuple[str, tuple[str, ...]]]

_QUEUE_ROWS: tuple[_Row, ...] = (
    (
        _Gauge,
        "messages",
        "Messages in each state.",
        ("state", ("ready", "unacked", "delayed", "dying", "damaged")),
    ),
    (_Gauge, "ready_bytes", "The bodies of the ready messages.", "ready_bytes"),
    (_Gauge, "oldest_age_seconds", "How long the oldest ready message has waited.", "oldest_age"),
    (_Gauge, "drain_seconds", "Until no message is ready, at the present rates.", "drain_time"),
    (_Counter, "enqueued_messages", "Messages that it took.", "enqueued"),
    (_Counter, "rejected_messages", "Messages that it refused.", "rejected"),
    (_Counter, "deliveries", "Deliveries, first and repeated.", "delivered"),
    (
        _Counter,
        "removed_messages",
        "Messages that left, by reason.",
        (
            "reason",
            ("acked", "nacked", "expired", "dropped", "exhausted", "cancelled", "coalesced"),
        ),
    ),
    (_Counter, "dead_letters_routed", "Dead letters that reached a queue.", "dead_lettered"),
    (_Counter, "dead_letters_lost", "Dead letters that reached none.", "dead_letters_lost"),
    (_Counter, "blocked_seconds", "Time that enqueues waited for room.", "blocked_seconds"),
    (_Counter, "page_ins", "Bodies read from the log.", "page_ins"),
    (_Counter, "page_outs", "Bodies released from RAM while still needed.", "page_outs"),
)

_STORE_ROWS: tuple[_Row, ...] = (
    (_Gauge, "queues", "Queues.", "queues"),
    (_Gauge, "unconfirmed_messages", "Persistent messages not yet on disk.", "unconfirmed"),
    (_Gauge, "disk_bytes", "All of its files.", "disk_bytes"),
    (_Gauge, "live_bytes", "Payloads that are still needed.", "live_bytes"),
    (_Gauge, "cache_bytes", "Memory charged to the budget.", "cache_bytes"),
    (_Counter, "returned_messages", "Messages that were published with no route.", "returned"),
    (
        _Counter,
        "blocked_seconds",
        "Time that producers waited for room, credit or an alarm.",
        "blocked_seconds",
    ),
    (_Counter, "commits", "Group commits.", "commits"),
    (_Counter, "checkpoints", "Checkpoints.", "checkpoints"),
    (_Counter, "written_bytes", "Written to its files by system calls.", "bytes_written"),
    (_Counter, "read_bytes", "Read from its files by system calls.", "bytes_read"),
)


class Collector(registry.Collector):
    """Reads the store's `stats()` at each scrape. `labels` go on every sample."""

    def __init__(self, store: spillq.Store, *, labels: Mapping[str, str] | None = None) -> None:
        if not isinstance(store, spillq.Store):
            raise TypeError(
                f"expected a spillq.Store, or an aio store's `blocking`, not {type(store).__name__}"
            )
        self._store = store
        self._labels = dict(labels or {})
        for name, value in self._labels.items():
            if not (isinstance(name, str) and isinstance(value, str)):
                raise TypeError("the names and values of labels must be str")
            if name in ("queue", "state", "reason", "kind", "le") or not name:
                raise ValueError(f"a label cannot be named {name!r}")

    def collect(self) -> Iterator[Metric]:
        try:
            store = self._store.stats()
        except spillq.SpillqError:
            store = None
        yield self._gauge("up", "Whether the store is open and takes calls.", store is not None)
        if store:
            yield from self._families("store", _STORE_ROWS, [], {(): store})
            yield from self._health(store)
            queues = self._read_queues()
            yield from self._families("queue", _QUEUE_ROWS, ["queue"], queues)
            yield self._waits(queues)

    def _read_queues(self) -> dict[tuple[str, ...], QueueStats]:
        """One that is deleted meanwhile, or is damaged, must not cost the others their figures."""
        found: dict[tuple[str, ...], QueueStats] = {}
        for name, queue in self._store.queues.items():
            with contextlib.suppress(spillq.SpillqError):
                found[name,] = queue.stats()
        return found

    def _families(
        self,
        scope: str,
        rows: tuple[_Row, ...],
        names: list[str],
        figures: Mapping[tuple[str, ...], object],
    ) -> Iterator[Metric]:
        for kind, name, text, source in rows:
            label, fields = ([], (source,)) if isinstance(source, str) else ([source[0]], source[1])
            family = kind(f"spillq_{scope}_{name}", text, labels=[*self._labels, *names, *label])
            for (values, stats), field in itertools.product(figures.items(), fields):
                family.add_metric(
                    [*self._labels.values(), *values, *[field] * len(label)],
                    getattr(stats, field) or 0,
                )
            yield family

    def _gauge(self, name: str, text: str, value: bool) -> Metric:
        family = _Gauge(f"spillq_store_{name}", text, labels=list(self._labels))
        family.add_metric(list(self._labels.values()), value)
        return family

    def _health(self, store: StoreStats) -> Iterator[Metric]:
        yield self._gauge(
            "background_error",
            "Whether background work has met an error.",
            bool(store.background_error),
        )
        alarms = _Gauge(
            "spillq_store_alarm", "Whether an alarm is raised.", labels=[*self._labels, "kind"]
        )
        for kind in get_args(Kind):
            alarms.add_metric([*self._labels.values(), kind], kind in store.alarms)
        yield alarms

    def _waits(self, queues: Mapping[tuple[str, ...], QueueStats]) -> Metric:
        family = HistogramMetricFamily(
            "spillq_queue_wait_seconds",
            "How long messages were ready before their first delivery.",
            labels=[*self._labels, "queue"],
        )
        for values, stats in queues.items():
            waits = stats.waits
            buckets = zip(
                map(floatToGoString, waits.bounds), itertools.accumulate(waits.counts), strict=True
            )
            family.add_metric([*self._labels.values(), *values], list(buckets), waits.total_seconds)
        return family
