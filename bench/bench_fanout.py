"""One large body on many queues: its copies on disk, and in RAM after a reopen."""

import spillq
from bench.children import hold_every_view, in_fresh_process
from bench.disk import allocated_bytes
from bench.report import Line
from bench.scale import MIB, make_bodies

SIZE = 10 * MIB
QUEUES = 100
SAMPLE_SIZE = 32


def bench_fanout(benchmark, record, directory):
    (body,) = make_bodies(1, SIZE)
    with spillq.open(directory) as store:
        queues = [store.declare_queue(f"queue-{number}") for number in range(QUEUES)]
        disk_before = allocated_bytes(directory)
        outcome = benchmark.pedantic(store.fanout, (queues, body))
        assert outcome.accepted == QUEUES
    disk_growth = allocated_bytes(directory) - disk_before
    copies = count_copies(directory, body)
    assert copies >= 1
    views, memory_growth = in_fresh_process(hold_every_view, directory, SIZE)
    assert views == QUEUES
    record(copies=copies, disk_growth=disk_growth, memory_growth=memory_growth)


def count_copies(directory, body):
    """Searches the files for pieces of the body, since a copy could hide in preallocated space."""
    samples = [body[start : start + SAMPLE_SIZE] for start in range(0, len(body), MIB)]
    counts = [0] * len(samples)
    for path in directory.iterdir():
        content = path.read_bytes()
        counts = [count + content.count(each) for count, each in zip(counts, samples, strict=True)]
    return max(counts)


def summarise(rounds):
    for each in rounds:
        yield Line(
            "10 MiB to 100 queues, disk",
            f"the files grew by {each['disk_growth'] / MIB:.1f} MiB",
            f"copies: {each['copies']}",
            "1",
            each["copies"] == 1,
        )
        copies = each["memory_growth"] / SIZE
        yield Line(
            "10 MiB to 100 queues, RAM",
            f"opening and holding 100 views took {each['memory_growth'] / MIB:.1f} MiB",
            f"{copies:.2f}x the body",
            "< 2x",
            copies < 2,
        )
