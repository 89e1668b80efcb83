"""The old stores hold all that their formats can, so that opening them proves something."""

import struct
import typing

import msgspec
import pytest
from format.plain_reader import (
    BY_ID,
    DELAYED,
    DYING,
    FIRST_WIDE,
    GHOST,
    LISTED,
    PAGE,
    READY,
    PlainReader,
)
from promises import specimens, varied_specimens

RECORDS, KINDS = set(range(1, 18)), set(range(1, 11))
SPILL = 11
UNACKED, SHARED, PERSISTENT, KEYED = 2, 1, 2, 4
OVERFLOWS = {"drop-head", "drop-lowest", "reject-publish", "reject-publish-dlx", "block"}
EXCHANGE_TYPES = ("direct", "fanout", "topic", "headers")
REASONS = {"rejected": 1, "expired": 2, "maxlen": 4, "delivery_limit": 5}
OPTIONS = {
    *("name", "paging", "message_ttl_micros", "expiry", "max_length", "max_bytes", "overflow"),
    *("max_wait_micros", "max_priority", "dead_letter_exchange", "dead_letter_routing_key"),
    *("delivery_limit", "metadata"),
}


class Stored(typing.NamedTuple):
    """An entry as its page has it."""

    mark: int
    reopened_mark: int
    flags: int
    address: int
    due: int


class Census(PlainReader):
    """Keeps what a reopen forgets."""

    def __init__(self, path):
        self.stored, self.spilled_from, self.indexed_outbox = [], set(), 0
        super().__init__(path)

    def load_entry(self, generation, order, message, item):
        self.stored.append(Stored(*struct.unpack_from("<BBxB4xQ24xq", item, 24)))
        super().load_entry(generation, order, message, item)

    def replay(self, position):
        self.indexed_outbox = len(self.outbox)
        super().replay(position)

    def apply_to_message(self, queue, key, kind, contents, payloads):
        if kind == SPILL:
            self.spilled_from.add(self.name(queue) if queue else "several")
        super().apply_to_message(queue, key, kind, contents, payloads)

    def options(self):
        return {self.name(queue): self.definition(queue) for queue in self.generation_of}


@pytest.fixture
def census(path):
    def take(name, version=1):
        return Census(specimens.unpack(specimens.FOLDER / f"format-{version}-{name}.tar.xz", path))

    return take


@pytest.fixture(params=["varied-closed", "varied-killed", "ringless-closed", "ringless-killed"])
def varied(request, census):
    return census(request.param)


def test_one_recovery_meets_every_record_over_an_index_with_messages_and_keys(census):
    found = census("varied-killed")
    assert found.replayed == RECORDS
    # A lazy queue writes its transient bodies as they come, and so never spills.
    assert found.spilled_from >= {"by v1", "by custom", "by a plug-in", "several"}
    assert any(entry.flags & KEYED for entry in found.stored)


def test_another_finds_some_deaths_in_the_index_and_some_in_the_log(census):
    found = census("ringless-killed")
    assert any(entry.reopened_mark == DYING for entry in found.stored)
    assert 0 < found.indexed_outbox < len(found.outbox)


@pytest.mark.parametrize("name", ["varied-closed", "ringless-closed"])
def test_an_index_has_every_kind_of_item_and_entry(census, name):
    found = census(name)
    assert (found.kinds, found.replayed) == (KINDS, set())
    assert {entry.reopened_mark for entry in found.stored} == {READY, GHOST, DYING, DELAYED}
    assert {entry.flags for entry in found.stored} >= {0, SHARED, KEYED, SHARED | KEYED}
    assert any(entry.flags & PERSISTENT for entry in found.stored)
    leases = {entry.due for entry in found.stored if entry.mark == UNACKED}
    assert len([end for end in leases if specimens.START < end / 1e6 < 2 * specimens.START]) == 2
    assert any(entry.reopened_mark == GHOST and entry.address > BY_ID for entry in found.stored)


def test_live_payloads_have_been_repacked(varied):
    slow = varied.entries(next(q for q in varied.generation_of if varied.name(q) == "slow"))
    owned, shared = (entry for _, entry in sorted(slow.items())[2:4])
    # Both were first written before the row that gave the second its address.
    assert (owned.shared, shared.shared) == (False, True)
    assert min(varied.locate(owned)[0], varied.locate(shared)[0]) > shared.where


def test_every_option_has_a_value_and_every_choice_is_made(varied):
    queues = varied.options()
    assert set().union(*queues.values()) == OPTIONS
    assert {each.get("overflow", "drop-head") for each in queues.values()} == OVERFLOWS
    assert {name: each.get("paging") for name, each in queues.items() if name[:3] == "by "} == {
        "by v2": None,
        "by v1": "v1",
        "by lazy": "lazy",
        "by custom": {"lazy": False, "segment_entries": 4, "embed_below": 12},
        "by a plug-in": None,
    }


def test_every_type_of_exchange_is_bound_to_a_queue_and_to_an_exchange(varied):
    exchanges, bindings = varied.routing()
    types = {name: kind for name, kind, _ in exchanges}
    assert {(types[source], end) for source, _, end, _, _ in bindings} == {
        (kind, end) for kind in EXCHANGE_TYPES for end in ("queue", "exchange")
    }
    matches = {arguments.get("x-match") for *_, arguments in bindings}
    assert matches == {None, "all", "any", "all-with-x", "any-with-x"}
    assert any(alternate for *_, alternate in exchanges)


def test_letters_have_died_and_are_dying_for_every_reason(varied):
    dying = varied.dying()
    histories = [each["deaths"] for queue in varied.queues().values() for each in queue]
    assert {death[1] for deaths in histories for death in deaths} == REASONS.keys()
    assert {reason for _, reason, _ in dying} == set(REASONS.values())
    assert max(map(len, histories)) > 1
    assert dying[-1][2]["deaths"][0][2] == 2
    for name in ("one", "two"):
        ids = [message["id"] for queue, _, message in dying if queue == name]
        assert ids != sorted(ids)


def test_keys_are_on_several_queues(varied):
    keys = varied.keys()
    assert {queue for queue, _ in keys} >= varied_specimens.KEYS.keys()


@pytest.mark.parametrize("ending", ["closed", "killed"])
def test_some_have_no_ring(census, ending):
    assert (census(f"ringless-{ending}").path / "spillq.ring").stat().st_size == PAGE


def test_a_body_has_skipped_the_ring(census):
    found = census("varied-killed")
    ring, (large,) = (found.path / "spillq.ring").read_bytes()[PAGE:], found.queues()["large"]
    assert len(large["body"]) >= 2 * len(ring)
    assert large["body"][:251] not in ring
    assert b"dies 7th" in ring


@pytest.mark.parametrize("ending", ["closed", "killed"])
def test_the_server_has_left_its_flags_and_every_property(census, ending):
    found = census(f"served-{ending}")
    assert bool(found.replayed) == (ending == "killed")
    declared = [
        *found.options().values(),
        *map(msgspec.msgpack.decode, found.declarations.values()),
    ]
    tables = [msgspec.msgpack.decode(each["metadata"]) for each in declared if "metadata" in each]
    flags = sorted(flag for table in tables for flag in table["amqp"])
    assert flags == ["auto_delete", "auto_delete", "expires", "internal"]
    (message,) = found.queues()["ruled"]
    assert message["properties"].startswith(b"AMQP\xff\xf8")


# ---- What format 2 adds ----


@pytest.fixture(params=["varied-closed", "varied-killed", "ringless-closed", "ringless-killed"])
def second(request, census):
    return census(request.param, 2)


def test_one_recovery_meets_the_new_records_over_an_index_with_the_new_items(census):
    found = census("varied-killed", 2)
    assert found.replayed == RECORDS | {18, 19, 20}
    assert found.kinds >= {11, 12, 13}
    assert any(entry.flags & LISTED for entry in found.stored)


def test_the_new_options_are_used_in_and_outside_a_namespace(second):
    queues = [second.definition(queue) for queue in second.members(tables=False)]
    tables = [second.definition(table) for table in second.members(tables=True)]
    assert set().union(*queues, *tables) == OPTIONS | {"namespace", "order", "table"}
    assert sorted(second.namespaces()) == ["acme", "early", "empty"]
    for namespace in (None, "acme"):
        orders = {
            (each.get("order"), each.get("max_priority", 0) is None)
            for each in queues
            if each.get("namespace") == namespace
        }
        assert orders == {(order, wide) for order in (None, "lifo") for wide in (False, True)}
    assert {"named", ("acme", "named")} <= second.tables().keys() & second.queues().keys()


def test_a_wide_queue_has_been_purged_and_has_the_extreme_priorities(second):
    wide = [each for each in second.generation_of.values() if each >= FIRST_WIDE]
    assert max(wide) - FIRST_WIDE >= len(wide)
    assert {-(2**31), 2**31 - 1} < {each["priority"] for each in second.queues()["signed"]}


def test_keys_and_windows_are_in_every_state(second):
    holders = {id for (queue, _), id in second.keys().items() if queue == "named"}
    states = {
        (type(each["key"]), each["delivery_count"], each["id"] in holders)
        for each in second.queues()["named"]
    }
    assert states == {(str, 0, True), (str, 1, True), (str, 0, False), (bytes, 0, True)}
    assert {queue for queue, _ in second.windows()} > {"named", "signed", ("acme", "named")}
    assert {0, 7, 8, 1024} < {len(key) for key, _ in second.tables()["named"]}
    assert any(node for _, node in second.edges.values())
