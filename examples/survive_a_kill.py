"""Fans messages out to three queues, kills the producer with SIGKILL, reopens and drains.

It exits with an error unless every message that the producer reported is in every queue, whole
and in order, and each payload is on disk only once.
"""

import itertools
import multiprocessing
import random
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

import spillq

QUEUES = ("billing", "search", "audit")
BODY_SIZE = 16 * 1024
KILL_AFTER = 2_000
MARK = b"<order payload>"
MIB = 1 << 20


def make_body(number: int) -> bytes:
    return MARK + random.Random(number).randbytes(BODY_SIZE - len(MARK))


def produce(directory: Path, progress: Connection) -> None:
    """Never syncs and never closes: a call that has returned already survives a kill."""
    store = spillq.open(directory)
    queues = [store.declare_queue(name) for name in QUEUES]
    for number in itertools.count(1):
        store.fanout(queues, make_body(number), headers={"number": number})
        progress.send(number)


def run_and_kill_producer(directory: Path) -> int:
    """Returns how many messages the producer had reported as stored."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    producer = multiprocessing.get_context("spawn").Process(
        target=produce, args=(directory, sender), daemon=True
    )
    producer.start()
    sender.close()
    reported = 0
    try:
        while True:
            reported = receiver.recv()
            if reported == KILL_AFTER:
                producer.kill()
    except EOFError:
        producer.join()
    require(reported >= KILL_AFTER, "the producer stopped before it was killed")
    return reported


def drain(queue: spillq.Queue) -> int:
    count = 0
    while delivery := queue.fetch():
        count += 1
        require(
            delivery.headers == {"number": count} and delivery.body == make_body(count),
            f"message {count} of {queue.name} is not the one that was sent",
        )
        queue.ack(delivery)
    return count


def count_payloads_in_log(directory: Path) -> int:
    return sum(path.read_bytes().count(MARK) for path in directory.glob("*.seg"))


def require(condition: bool, complaint: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {complaint}")


def demonstrate(directory: Path) -> None:
    print(f"A producer fans {BODY_SIZE // 1024} KiB messages out to {', '.join(QUEUES)}.")
    reported = run_and_kill_producer(directory)
    print(f"Killed it with SIGKILL, after it had reported {reported:,} messages.")

    with spillq.open(directory) as store:
        stats, payloads = store.stats(), count_payloads_in_log(directory)
        print(f"Reopened the store, replaying {stats.replayed_frames:,} frames of the log.")
        counts = {name: drain(store.queues[name]) for name in QUEUES}

    for name, count in counts.items():
        print(f"  {name:8} drained {count:,} messages, whole and in order")
    stored = min(counts.values())
    require(stored == max(counts.values()), "a fanout reached only some of its queues")
    # The kill may have come between a fanout and its report.
    require(stored in (reported, reported + 1), f"{stored} of {reported} messages were found")
    print("Nothing was lost.")

    # The kill may also have left the start of one more payload, which recovery ignores.
    require(payloads in (stored, stored + 1), f"{stored} messages left {payloads} payloads")
    delivered = stored * len(QUEUES)
    print(
        f"Each payload was stored once: {delivered:,} deliveries of "
        f"{delivered * BODY_SIZE / MIB:.1f} MiB came from {stats.live_bytes / MIB:.1f} MiB of log."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="spillq-demo-") as temporary:
        demonstrate(Path(temporary))
