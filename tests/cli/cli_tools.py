"""Running the command, and looking at stores from outside."""

import hashlib
import json
import struct
from enum import IntEnum

from click.testing import CliRunner
from store_tools import crc32c, flip_bit, locate

import spillq
from spillq._cli import main

PAGE = 4096


class Kind(IntEnum):
    """Of an item in the index."""

    QUEUE = 1
    SEGMENT = 3
    LANE = 5
    DECLARATION = 6
    KEY = 7
    OUTBOX_ENTRY = 8
    SHARED = 9
    ENTRY = 10
    WINDOW = 11
    KEY_TEXT = 12
    EDGE = 13


def run(*arguments, input=None):
    words = [str(argument) for argument in arguments]
    return CliRunner().invoke(main, words, input=input, catch_exceptions=False)


def report(*arguments, code=0, input=None):
    result = run(*arguments, "--json", input=input)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


def listed(*arguments):
    result = run("dump", *arguments, "--json")
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def transfer(source, target, *flags):
    return report("import", target, "-", *flags, input=run("export", source, "-").stdout)


def exported(path):
    return [json.loads(line) for line in run("export", path, "-").stdout.splitlines()]


def text_of(*lines):
    return "".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in lines)


def fingerprint(directory):
    files = {
        file.name: (hashlib.sha256(file.read_bytes()).hexdigest(), file.stat().st_mtime_ns)
        for file in directory.iterdir()
    }
    return files, directory.stat().st_mtime_ns


def open_small(path, *, start=1000, **options):
    options = {"segment_size": 4096, "ring": False} | options
    return spillq.open(path, clock=spillq.ManualClock(start), **options)


def facts_of(delivery):
    return {
        "body": delivery.body,
        "headers": repr(delivery.headers),  # NaN is not equal to itself, and 1 is equal to True
        "properties": delivery.properties,
        "priority": delivery.priority,
        "enqueued_at": delivery.enqueued_at,
        "expires_at": delivery.expires_at,
        "delivery_count": delivery.delivery_count,
    }


def contents(path):
    """What the library finds: each queue's options, and its messages in order by id."""
    with open_small(path, start=0) as store:
        return {
            name: (repr(queue.options), [(d.id, facts_of(d)) for d in queue.browse()])
            for name, queue in store.queues.items()
        }


def bodies(path):
    return {
        name: [facts["body"] for _, facts in found] for name, (_, found) in contents(path).items()
    }


def pages_of(path, kind):
    return {at // PAGE for at in Index(path).items(kind)}


def forge(path, kind, change):
    index = Index(path)
    change(index.data, list(index.items(kind)))
    index.save_with_checksums()


def add_one(field, which=0):
    def change(data, items):
        at = items[which] + field
        struct.pack_into("<Q", data, at, struct.unpack_from("<Q", data, at)[0] + 1)

    return change


def reclaim_what_came_before(store):
    filler = store.declare_queue("filler")
    for _ in range(20):
        filler.enqueue(bytes(3000))
    store.delete_queue("filler")
    store.compact()


def flip(file, offset):
    flip_bit(file, offset, bit=6)


def damage_body(path, body):
    """Returns the name of its segment, and its offset there."""
    file, offset = locate(path, body)
    flip(file, offset + 1)
    return file.name, offset


class Index:
    """The pages that the root reaches, read as the format's page describes them."""

    ROOT_SLOT, MAP_LINK, TREE_LEVEL = 64, 128, 144

    def __init__(self, path):
        self.path = path
        self.root = bytearray((path / "spillq.root").read_bytes()[:PAGE])
        self.data = bytearray((path / "spillq.index").read_bytes())
        self.map_page = struct.unpack_from("<I", self.root, self.MAP_LINK)[0]
        self.top = struct.unpack_from("<I", self.root, self.ROOT_SLOT + 16)[0]
        self.pages, self.leaves = [], []
        self._walk(self.top)

    def _walk(self, page):
        self.pages.append(page)
        if self.data[page * PAGE + 6] == 0:
            self.leaves.append(page)
        for _, child in self._children(page):
            self._walk(child)

    def _children(self, page):
        count, level = struct.unpack_from("<HB", self.data, page * PAGE + 4)
        links = (page * PAGE + 16 + 64 * i + 16 for i in range(count if level else 0))
        return [(at, struct.unpack_from("<I", self.data, at)[0]) for at in links]

    def items(self, kind):
        """The offset of each item of a kind."""
        for page in self.leaves:
            count = struct.unpack_from("<H", self.data, page * PAGE + 4)[0]
            places = (page * PAGE + 16 + 80 * i for i in range(count))
            yield from (at for at in places if self.data[at + 7] == kind)

    def save_with_checksums(self):
        """Makes a change look like the engine's own work."""
        struct.pack_into("<I", self.root, self.ROOT_SLOT + 20, self._seal(self.top))
        struct.pack_into("<I", self.root, self.MAP_LINK + 4, self._checksum(self.map_page))
        struct.pack_into("<I", self.root, 12, 0)
        struct.pack_into("<I", self.root, 12, crc32c(self.root))
        (self.path / "spillq.root").write_bytes(self.root * 2)
        (self.path / "spillq.index").write_bytes(self.data)

    def _seal(self, page):
        for at, child in self._children(page):
            struct.pack_into("<I", self.data, at + 4, self._seal(child))
        return self._checksum(page)

    def _checksum(self, page):
        return crc32c(self.data[page * PAGE : (page + 1) * PAGE])
