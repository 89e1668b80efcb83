"""A Prometheus collector for a store. It needs the `metrics` extra.

prometheus_client.REGISTRY.register(spillq.metrics.Collector(store))
"""

import contextlib
import heapq
import itertools
import re
import sys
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
from spillq._data._reports import QueueStats, StoreStats
from spillq._flow._alarms import Kind
from spillq._settings import _checks

__all__ = ["Collector"]

# Not "namespace", which is commonly the label of where a process runs.
_NAMESPACE = "queue_namespace"
_OWN_LABELS = ("queue", _NAMESPACE, "state", "reason", "kind", "le")
_LABEL_NAME = re.compile(r"(?!__)[A-Za-z_][A-Za-z0-9_]*")

_Family = type[CounterMetricFamily] | type[GaugeMetricFamily]
_Counter, _Gauge = CounterMetricFamily, GaugeMetricFamily

# A kind, a name, its help, and the figure; or else a label, and the figure for each of its values.
_Row = tuple[_Family, str, str, str | tuple[str, tuple[str, ...]]]

_REMOVALS = (
    "acked",
    "nacked",
    "expired",
    "dropped",
    "exhausted",
    "cancelled",
    "coalesced",
    "purged",
)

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
    (_Counter, "duplicate_messages", "Messages that it dropped as duplicates.", "duplicates"),
    (_Counter, "deliveries", "Deliveries, first and repeated.", "delivered"),
    (
        _Counter,
        "removed_messages",
        "Messages that left, by reason.",
        ("reason", _REMOVALS),
    ),
    (_Counter, "dead_letters_routed", "Dead letters that reached a queue.", "dead_lettered"),
    (_Counter, "dead_letters_lost", "Dead letters that reached none.", "dead_letters_lost"),
    (_Counter, "blocked_seconds", "Time that enqueues waited for room.", "blocked_seconds"),
    (_Counter, "page_ins", "Bodies read from the log.", "page_ins"),
    (_Counter, "page_outs", "Bodies released from RAM while still needed.", "page_outs"),
)

_STORE_ROWS: tuple[_Row, ...] = (
    (_Gauge, "queues", "Queues.", "queues"),
    (_Gauge, "messages", "Messages in all of its queues.", ("state", ("ready", "unacked"))),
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


_Key = tuple[str, ...]  # the values of a store's labels, and then of a queue's


class Collector(registry.Collector):
    """Reads `stats()` at each scrape. `labels` go on every sample.

    A registry takes only one. For several stores give a mapping, whose keys become a `store` label.
    If there are more than `max_queues` queues, only so many of the busy ones get series.
    """

    def __init__(
        self,
        store: spillq.Store | Mapping[str, spillq.Store],
        *,
        labels: Mapping[str, str] | None = None,
        max_queues: int | None = None,
    ) -> None:
        if max_queues is not None:
            max_queues = _checks.count(max_queues, "max_queues", 0, sys.maxsize)
        self._max_queues = max_queues
        if not isinstance(labels, Mapping | None):
            raise TypeError(f"labels must be a mapping or None, not {type(labels).__name__}")
        self._names = [_checks.text(name, "a label's name") for name in labels or {}]
        values = [_checks.text(value, "a label's value") for value in (labels or {}).values()]
        own = (*_OWN_LABELS, "store") if isinstance(store, Mapping) else _OWN_LABELS
        for name in self._names:
            if name in own or not _LABEL_NAME.fullmatch(name):
                raise ValueError(f"a label cannot be named {name!r}")
        self._stores: dict[_Key, spillq.Store]
        if isinstance(store, Mapping):
            self._names.append("store")
            self._stores = {
                (*values, _checks.text(name, "a store's name")): each
                for name, each in store.items()
            }
        else:
            self._stores = {tuple(values): store}
        for each in self._stores.values():
            if not isinstance(each, spillq.Store):
                raise TypeError(
                    "expected a spillq.Store, or an aio store's `blocking`, "
                    f"not {type(each).__name__}"
                )

    def collect(self) -> Iterator[Metric]:
        stores, queues = self._read()
        yield self._flag(
            "up",
            "Whether the store is open and takes calls.",
            {key: key in stores for key in self._stores},
        )
        yield self._flag(
            "background_error",
            "Whether background work has met an error.",
            {key: bool(stats.background_error) for key, stats in stores.items()},
        )
        yield self._flag(
            "alarm",
            "Whether an alarm is raised.",
            {
                (*key, kind): kind in stats.alarms
                for key, stats in stores.items()
                for kind in get_args(Kind)
            },
            "kind",
        )
        yield from _families("store", _STORE_ROWS, self._names, stores)
        names = [*self._names, "queue", _NAMESPACE]
        if not any(key[-1] for key in queues):  # to Prometheus an empty label is a missing one
            names, queues = names[:-1], {key[:-1]: stats for key, stats in queues.items()}
        if self._max_queues is not None and len(queues) > self._max_queues:
            busy = (key for key, stats in queues.items() if any(_urgency(stats)))
            chosen = heapq.nlargest(self._max_queues, busy, key=lambda key: _urgency(queues[key]))
            queues = {key: queues[key] for key in chosen}
        yield from _families("queue", _QUEUE_ROWS, names, queues)
        yield _waits(names, queues)

    def _read(self) -> tuple[dict[_Key, StoreStats], dict[_Key, QueueStats]]:
        """One that is closed, deleted or damaged must not cost the others their figures."""
        stores, queues = {}, {}
        for key, store in self._stores.items():
            with contextlib.suppress(spillq.SpillqError):
                stores[key] = store.stats()
                for namespace in (store, *store.namespaces.values()):
                    for name, queue in namespace.queues.items():
                        with contextlib.suppress(spillq.SpillqError):
                            queues[*key, name, namespace.name] = queue.stats()
        return stores, queues

    def _flag(self, name: str, text: str, values: Mapping[_Key, bool], *labels: str) -> Metric:
        family = _Gauge(f"spillq_store_{name}", text, labels=[*self._names, *labels])
        for key, value in values.items():
            family.add_metric(key, value)
        return family


def _urgency(stats: QueueStats) -> tuple[float, ...]:
    """Damage and age come first, since alerts are set on them."""
    held = stats.ready + stats.unacked + stats.delayed + stats.dying
    return stats.damaged, stats.oldest_age or 0, held, round(stats.enqueue_rate, 2)


def _families(
    scope: str, rows: tuple[_Row, ...], names: list[str], figures: Mapping[_Key, object]
) -> Iterator[Metric]:
    for kind, name, text, source in rows:
        label, fields = ([], (source,)) if isinstance(source, str) else ([source[0]], source[1])
        family = kind(f"spillq_{scope}_{name}", text, labels=[*names, *label])
        for (key, stats), field in itertools.product(figures.items(), fields):
            family.add_metric([*key, *[field] * len(label)], getattr(stats, field) or 0)
        yield family


def _waits(names: list[str], queues: Mapping[_Key, QueueStats]) -> Metric:
    family = HistogramMetricFamily(
        "spillq_queue_wait_seconds",
        "How long messages were ready before their first delivery.",
        labels=names,
    )
    for key, stats in queues.items():
        waits = stats.waits
        buckets = zip(
            map(floatToGoString, waits.bounds), itertools.accumulate(waits.counts), strict=True
        )
        family.add_metric(key, list(buckets), waits.total_seconds)
    return family
