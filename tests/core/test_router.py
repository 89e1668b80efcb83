"""The router against a plain model, and with what no Python caller would give it."""

import itertools
import random
import struct

import msgspec
import pytest
from c_router import Router, lib, packed
from rules.broker import Message, fits

TYPES = ["direct", "fanout", "topic", "headers"]
MODES = ["all", "any", "all-with-x", "any-with-x"]
NAMES = ["a", "b", "c", "a.b", "a long name, of more than one block"]
WORDS = ["a", "a", "b", "", "*", "#", "#", "**", "a word of more than one block"]
SCALARS = [None, "v", b"v", "", 0, 1, -1, 300, 1.0, True, False]


class Model:
    def __init__(self):
        self.queues, self.exchanges, self.bindings, self.orphans = set(), {}, {}, set()

    def has(self, name, is_exchange):
        return name in (self.exchanges if is_exchange else self.queues)

    def remove(self, name, is_exchange):
        self.exchanges.pop(name, None) if is_exchange else self.queues.discard(name)
        for binding in list(self.bindings):
            if (name, is_exchange) in (binding[1:3], (binding[0], True)):
                self.orphans.add(self.bindings.pop(binding))

    def route(self, message):
        """The queues, and the bindings that matched."""
        queues, matched, names = set(), [], [message.exchange]
        for name in names:
            queues |= set() if name else {message.key} & self.queues
            type, alternate = self.exchanges.get(name, (None, None))
            found = [
                (source, end, to_exchange, key, table)
                for source, end, to_exchange, key, table in self.bindings
                if source == name and fits(type, key, unpacked(table), message)
            ]
            matched += found
            queues |= {end for _, end, to_exchange, *_ in found if not to_exchange}
            onward = {end for _, end, to_exchange, *_ in found if to_exchange}
            names += (onward if found else {alternate}) - {None, *names}
        return sorted(queues), sorted(matched)


def unpacked(table):
    return msgspec.msgpack.decode(table) if table else {}


class Trial:
    """Makes each change with its first allocation failing, then its second, and so on."""

    def __init__(self, router, seed):
        self.router, self.model, self.chance = router, Model(), random.Random(seed)
        self.pick, self.numbers = self.chance.choice, itertools.count(1)
        self.types = self.pick([TYPES, ["topic"], ["headers"]])
        self.values = [self.value(2) for _ in range(4)]
        self.routed = 0

    def value(self, depth):
        kind, size = self.chance.randrange(4 if depth else 2), self.chance.randrange(3)
        if kind < 2:
            return self.pick(SCALARS)
        items = [self.value(depth - 1) for _ in range(size)]
        return items if kind == 2 else dict(zip("jk", items, strict=False))

    def shuffled(self, value):
        if isinstance(value, dict):
            names = self.chance.sample(list(value), len(value))
            return {name: self.shuffled(value[name]) for name in names}
        return list(map(self.shuffled, value)) if isinstance(value, list) else value

    def headers(self):
        names = self.chance.sample(["h", "i", "x-j"], self.chance.randrange(4))
        return {name: self.shuffled(self.pick([None, *self.values])) for name in names}

    def key(self):
        return ".".join(self.chance.choices(WORDS, k=self.chance.randrange(5)))

    def starved(self, change, *arguments):
        for allowed in itertools.count():
            lib.allocations_until_failure = allowed
            status = change(*arguments)
            lib.allocations_until_failure = -1
            if status != lib.SQ_NO_MEMORY:
                break
            self.pick([self.publish, self.list_bindings])()
        return status

    def add_queue(self):
        status = self.starved(self.router.add_queue, name := self.pick(NAMES))
        assert status == (lib.SQ_INVALID if name in self.model.queues else lib.SQ_OK)
        self.model.queues.add(name)

    def add_exchange(self):
        name, *options = map(self.pick, (NAMES, self.types, [None, None, "", *NAMES]))
        status = self.starved(self.router.add_exchange, name, *options)
        assert status == (lib.SQ_INVALID if name in self.model.exchanges else lib.SQ_OK)
        self.model.exchanges.setdefault(name, options)

    def remove(self):
        end = self.pick(NAMES), self.pick([False, True])
        self.router.remove(*end)
        self.model.remove(*end)

    def free_orphans(self):
        expected = min(3, len(self.model.orphans))
        freed = self.router.free_orphans(3)
        assert len(freed) == expected
        for number in freed:
            self.model.orphans.remove(number)

    def bind(self):
        arguments = self.shuffled(self.headers() | self.pick([{}, {"x-match": self.pick(MODES)}]))
        source, end = self.pick(NAMES), (self.pick(NAMES), self.chance.random() < 0.25)
        binding, number = (source, *end, self.key(), packed(arguments)), next(self.numbers)
        status = self.starved(self.router.bind, *binding, number)
        if not (self.model.has(source, True) and self.model.has(*end)):
            assert (status, bool(self.router.find(*binding))) == (lib.SQ_NOT_FOUND, False)
        else:
            assert status == (lib.SQ_INVALID if binding in self.model.bindings else lib.SQ_OK)
            self.model.bindings.setdefault(binding, number)

    def unbind(self):
        if self.model.bindings:
            found = self.router.find(*(binding := self.pick(list(self.model.bindings))))
            assert lib.sq_binding_describe(found).number == self.model.bindings.pop(binding)
            lib.sq_binding_remove(found)
            assert not self.router.find(*binding)

    def list_bindings(self):
        name = self.pick(NAMES)
        assert self.router.bindings(name) == [b for b in self.model.bindings if b[0] == name]

    def publish(self):
        exchange, key = self.pick(["", *NAMES]), self.pick([self.key(), self.key(), *NAMES[:2]])
        message = Message("", exchange, key, headers=self.headers())
        queues = self.router.route(exchange, key, message.headers)
        if exchange and exchange not in self.model.exchanges:
            assert queues == lib.SQ_NOT_FOUND
        else:
            assert (queues, sorted(self.router.matched)) == self.model.route(message)
            self.routed += bool(self.router.matched)


WEIGHTS = {
    **{"add_queue": 3, "add_exchange": 3, "remove": 1, "free_orphans": 1},
    **{"bind": 12, "unbind": 3, "publish": 12},
}


@pytest.mark.parametrize("seed", range(30))
def test_it_agrees_with_the_model_whichever_allocation_fails(seed):
    with Router(seed) as router:
        trial = Trial(router, seed)
        for action in trial.chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=400):
            getattr(trial, action)()
        assert trial.routed > 10


@pytest.fixture
def router():
    with Router() as router:
        router.add_queue("q")
        for type in TYPES:
            router.add_exchange(type, type)
        yield router


def test_routers_share_nothing(router):
    with Router(seed=1) as other:
        other.add_queue("r")
        other.add_exchange("direct", "fanout")
        other.bind("direct", "r")
        assert (router.route("direct"), other.route("direct")) == ([], ["r"])
        assert (router.route("", "q"), other.route("", "q")) == (["q"], [])


@pytest.mark.parametrize("type", TYPES)
def test_many_bindings_spread_out_and_give_their_memory_back(router, type):
    router.bind(type, "q", key="kept", arguments={"n": "kept" * 10})
    live = lib.live_allocations
    bindings = [(type, "q", False, f"a.{n}", {"n": n}) for n in range(3000)]
    for binding in bindings:
        assert router.bind(*binding) == lib.SQ_OK
    assert lib.longest_chain(router.find(*bindings[0])) < 16
    random.Random(0).shuffle(bindings)
    for binding in bindings:
        if type != "fanout" and binding[4]["n"] % 10 == 0:
            router.route(type, *binding[3:])
            assert [each[3] for each in router.matched] == [binding[3]]
        lib.sq_binding_remove(router.find(*binding))
    assert lib.live_allocations == live


@pytest.mark.parametrize("nested", [False, True])
def test_a_header_that_all_bindings_share_does_not_bring_them_all_up(router, nested):
    def table(**fields):
        return {"within": fields} if nested else fields

    for shop in range(1000):
        router.bind("headers", "q", arguments=table(kind="order", shop=shop))
    assert (
        lib.most_filed_together(router.find("headers", "q", arguments=table(kind="order", shop=0)))
        == 1
    )
    assert router.route("headers", headers=table(shop=7, kind="order")) == ["q"]
    assert router.route("headers", headers=table(kind="order")) == []
    assert router.route("headers", headers=table(shop=0)) == []


def widths(first_code, sizes, number, rest=b""):
    return [
        bytes([first_code + i]) + number.to_bytes(size, signed=number < 0) + rest
        for i, size in enumerate(sizes)
    ]


# Each row is one value, in every way that MessagePack has of writing it.
ENCODINGS = [
    [b"\x05", *widths(0xCC, (1, 2, 4, 8), 5), *widths(0xD0, (1, 2, 4, 8), 5)],
    [b"\xfb", *widths(0xD0, (1, 2, 4, 8), -5)],
    [b"\xcf" + (2**64 - 5).to_bytes(8)],
    [b"\xca" + struct.pack(">f", 5), b"\xcb" + struct.pack(">d", 5)],
    [b"\xa1v", *widths(0xD9, (1, 2, 4), 1, b"v"), *widths(0xC4, (1, 2, 4), 1, b"v")],
    [b"\x91\x05", *widths(0xDC, (2, 4), 1, b"\xcc\x05")],
    [b"\x81\xa1k\x05", *widths(0xDE, (2, 4), 1, b"\xd9\x01k\x05")],
]


def test_a_value_is_the_same_in_any_width(router):
    tables = [[b"\x81\xa1h" + value for value in row] for row in ENCODINGS]
    for table in itertools.chain(*tables):
        router.bind("headers", "q", arguments=table)
    for row in tables:
        for table in row:
            router.route("headers", headers=table)
            assert sorted(each[4] for each in router.matched) == sorted(row)


def test_malformed_tables_are_refused(router):
    whole = packed({"h": [1.5, {"k": b"bytes"}, -300, "text" * 10], "i": 2**40})
    router.bind("headers", "q", arguments=whole)
    for table in [
        *(whole[:size] for size in range(1, len(whole))),
        *(whole + b"\0", b"\x90", b"\x81\x01\x01", b"\x81\xa1h\xc1", b"\x81\xa1h\xd4\0\0"),
        *(b"\xdf\xff\xff\xff\xff", b"\x81\xa1h\xdd\xff\xff\xff\xff", b"\x81\xdb\xff\xff\xff\xff"),
    ]:
        assert router.bind("headers", "q", arguments=table) == lib.SQ_INVALID
        assert router.route("headers", headers=table) == lib.SQ_CORRUPT
        assert router.route("fanout", headers=table) == []
    assert router.route("headers", headers=whole) == ["q"]


def test_depth_is_limited_in_a_binding_and_harmless_in_a_message(router):
    def nested(depth):
        return b"\x81\xa1h" + b"\x91" * (depth - 1) + b"\x01"

    assert router.bind("headers", "q", arguments=nested(33)) == lib.SQ_INVALID
    assert router.bind("headers", "q", arguments=nested(32)) == lib.SQ_OK
    assert router.route("headers", headers=nested(32)) == ["q"]
    assert router.route("headers", headers=nested(1_000_000)) == []


def test_names_and_keys_past_the_limit_are_refused(router):
    long = "n" * 256
    assert {
        *(router.add_queue(name) for name in ("", long)),
        *(router.add_exchange(name, "topic") for name in ("", long)),
        router.add_exchange("x", "topic", alternate=long),
        router.bind("direct", "q", key=long),
    } == {lib.SQ_INVALID}
    router.bind("direct", "q", arguments=long.encode())
    assert not router.find("direct", "q", key=long)
