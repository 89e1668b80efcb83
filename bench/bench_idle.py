"""What 100,000 idle queues cost, when each has carried a message.

The core allocates with malloc, so the growth of malloc's heap in a fresh process bounds its share
from above: that also has the index's cache, under a `memory_budget` of 1 MiB, and the tables of
Python's dictionaries. RSS adds the Python objects and the log's ring.
"""

import ctypes
import os

import spillq
from bench.children import in_fresh_process, watch_memory
from bench.report import Line
from bench.scale import KIB, MIB


class MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


def heap_in_use():
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocInfo
    info = mallinfo2()
    return info.uordblks + info.hblkhd


def count_descriptors():
    return len(os.listdir("/proc/self/fd"))  # noqa: PTH208


def use_once(store, name):
    queue = store.declare_queue(name)
    queue.enqueue(b"once")
    queue.ack(queue.fetch())


def measure(directory, count):
    with spillq.open(directory, memory_budget=MIB) as store:
        use_once(store, "first")
        store.compact()
        heap, growth, descriptors = heap_in_use(), watch_memory(), count_descriptors()
        for number in range(count):
            use_once(store, f"queue-{number}")
        store.compact()  # which lets go of the segments that were open for reading or syncing
        assert store.stats().queues == count + 1
        return heap_in_use() - heap, growth(), count_descriptors() - descriptors


def bench_idle(benchmark, record, directory, scale):
    count = scale.idle_queues
    heap, rss, descriptors = benchmark.pedantic(in_fresh_process, (measure, directory, count))
    record(count=count, heap=heap / count, rss=rss / count, descriptors=descriptors)


def summarise(rounds):
    for each in rounds:
        yield Line(
            f"{each['count']:,} idle queues",
            f"{each['rss']:,.0f} B of RSS each, and {each['descriptors']} more descriptors in all",
            f"{each['heap']:,.0f} B of heap",
            f"≤ {KIB:,} B",
            each["heap"] <= KIB and each["descriptors"] <= 0,
        )
