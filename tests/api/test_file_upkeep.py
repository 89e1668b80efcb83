"""The sizes of the log's files, and the descriptors that read them, come back into line."""

import child_process
from store_tools import body_for, drain

import spillq


def fail_to_grow_and_go_on(path):
    """Prints the sizes of the ring: at first, after the failure, and at the end."""
    import contextlib
    import resource

    from store_tools import file_sizes

    with spillq.open(path) as store:
        print(file_sizes(path)["spillq.ring"])
        queue = store.declare_queue("q")
        queue.enqueue_many([b"z"] * 600)  # so that the index need not grow later, in a pause
        drain(queue)
        queue.enqueue(bytes(3_000_000), persistent=False)
        large = queue.fetch()
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        with contextlib.suppress(spillq.SpillqError, OSError):
            queue.enqueue(bytes(1000))
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        print(file_sizes(path)["spillq.ring"])
        queue.ack(large)
        store.compact()
        print(file_sizes(path)["spillq.ring"])
        for size in (170_000, 300_000):
            store.wait_confirmed(queue.enqueue(body_for(size, size)))


def test_a_growth_that_fails_partway_harms_no_body_and_is_undone(path):
    at_first, grown, shrunk = map(int, child_process.run(fail_to_grow_and_go_on, path).split())
    with spillq.open(path) as store:
        assert drain(store.queues["q"]) == [body_for(size, size) for size in (170_000, 300_000)]
    assert at_first == shrunk < grown


def read_many_segments_in_turn(path):
    from pathlib import Path

    from store_tools import wait_until

    def count_descriptors():
        return len(list(Path("/dev/fd").iterdir()))

    with spillq.open(path, segment_size=65536) as store:
        queues = [store.declare_queue(f"q{number}") for number in range(60)]
        for queue in queues:
            queue.enqueue_many([bytes(20_000)] * 3)
        store.sync()
        before = count_descriptors()
        for queue in queues:
            queue.fetch()
        assert count_descriptors() > before + 20
        wait_until(lambda: count_descriptors() <= before + 12)


def test_segments_that_are_no_longer_read_are_closed(path):
    child_process.run(read_many_segments_in_turn, path)
