"""Small tools for tests of the public API, and for the child processes that they start."""

import errno
import hashlib
import os
import random
import signal
import threading
import time

KIB = 1 << 10
MIB = 1 << 20
START = 1_700_000_000
PATIENCE = 60  # seconds; reached only by a test that is failing
MANY_KEYS = 30_000
TO_DEAD = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}


def body_for(number, size=100):
    """Bytes that differ for each number, all along their length."""
    return hashlib.shake_128(str(number).encode()).digest(size)


def numbered(count, size=100):
    return [body_for(number, size) for number in range(count)]


def bodies(deliveries):
    return [delivery.body for delivery in deliveries]


def ids(deliveries):
    return [delivery.id for delivery in deliveries]


def drain(queue):
    """Fetches and acks everything, and returns the bodies."""
    drained = []
    while batch := queue.fetch_many(1000):
        drained += bodies(batch)
        queue.ack_many(batch)
    return drained


def replace_scattered(queue, body):
    """Among so many keys, a `memory_budget` of 2 MiB keeps most changed index pages as deltas."""
    keys = random.Random(body).sample(range(MANY_KEYS), 3000) if len(queue) else range(MANY_KEYS)
    for key in keys:
        queue.enqueue(b"%d %s" % (key, body), coalesce_key=str(key))
    return {key: b"%d %s" % (key, body) for key in keys}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def run_in_threads(*functions):
    threads = [threading.Thread(target=function) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def file_sizes(path):
    """By name. Background work may remove a file while they are listed."""
    while True:
        try:
            return {file.name: file.stat().st_size for file in path.iterdir()}
        except FileNotFoundError:
            assert path.is_dir()


def file_contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def disk_use(path):
    return sum(file_sizes(path).values())


def segments(path):
    return sorted(path.glob("*.seg"))


def copies_in_log(path, body):
    return sum(segment.read_bytes().count(body) for segment in segments(path))


def locate(path, body):
    """The one segment that holds the body, and its offset there."""
    [segment] = [file for file in segments(path) if body in file.read_bytes()]
    return segment, segment.read_bytes().index(body)


def overwrite(file, offset, data):
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(data)


def flip_bit(file, offset, bit=0):
    with file.open("rb") as stream:
        stream.seek(offset)
        [byte] = stream.read(1)
    overwrite(file, offset, bytes([byte ^ 1 << bit]))


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 & -(crc & 1))
    return crc ^ 0xFFFFFFFF


def step_clock(offset_file, seconds):
    """For a process under libfaketime, which may be reading the file."""
    (written := offset_file.with_suffix(".new")).write_text(f"{seconds:+}")
    written.replace(offset_file)


def take_all_free_space(directory):
    with (directory / "filler").open("ab", buffering=0) as filler:
        for size in (64 * KIB, 512):
            try:
                while True:
                    filler.write(bytes(size))
                    os.fsync(filler.fileno())
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
