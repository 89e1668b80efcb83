import struct

import pytest
from encoding import Input, remaining, varints, written
from hypothesis import given
from hypothesis import strategies as st
from internals import MAX_TIME, NEVER, core, ffi
from seeded import seeded

CREATE, DELETE, DEFINE, PUBLISH, DELIVER, REMOVE, PURGE, OWNED, SHARED = range(2, 11)
SPILL, DOOM, MOVE, HISTORY, DECLARE, DELAY, KEY, RENUMBER, SEEN, LIST = range(11, 21)
PAYLOAD, ADDRESS = 2**29 + 2**21, 2**61 + 2**62
OBJECT, ID, BATCH = 2**47 - 2, 2**62, 2**24
LANE, GENERATION = 2**32 - 1, 2**47 + 2**31 - 2  # the first stands for -1

# A record's fields at their largest, and the numbers that encode it.
LARGEST = {
    "create": ({"type": CREATE, "object": OBJECT, "durable": True}, [CREATE, OBJECT, 1]),
    "delete": ({"type": DELETE, "object": OBJECT}, [DELETE, OBJECT]),
    "deliver": ({"type": DELIVER, "object": OBJECT}, [DELIVER, OBJECT]),
    "remove": ({"type": REMOVE, "object": OBJECT, "reason": 6}, [REMOVE, OBJECT, 6]),
    "dead_letter": ({"type": DOOM, "object": OBJECT, "reason": 6}, [DOOM, OBJECT, 6]),
    "delay": (
        {"type": DELAY, "object": OBJECT, "due": 2 * MAX_TIME},
        [DELAY, OBJECT, 2 * MAX_TIME],
    ),
    "purge": (
        {"type": PURGE, "object": OBJECT, "generation": GENERATION},
        [PURGE, OBJECT, GENERATION],
    ),
    "owned": (
        {"type": OWNED, "object": OBJECT, "message": {"lane": -1, "first": ID}},
        [OWNED, OBJECT, LANE, ID],
    ),
    "spill": (
        {"type": SPILL, "object": OBJECT, "message": {"lane": -1, "first": ID}},
        [SPILL, OBJECT, LANE, ID],
    ),
    "shared": ({"type": SHARED, "object": ADDRESS}, [SHARED, ADDRESS]),
    "history": (
        {"type": HISTORY, "publish": {"first_id": ID, "target_count": BATCH}},
        [HISTORY, ID, BATCH],
    ),
    "move": (
        {
            "type": MOVE,
            "object": OBJECT,
            "transfer": {
                "source": {"lane": -1, "first": ID},
                "address": ADDRESS,
                "payload": {"position": 2**62, "size": PAYLOAD, "checksum": 2**32 - 1},
            },
            "publish": {
                "first_id": ID - BATCH,
                "count": 1,
                "enqueued_at": MAX_TIME,
                "delay": MAX_TIME,
                "priority": -1,
                "envelope_size": 2**21,
                "target_count": BATCH,
            },
        },
        [
            *(MOVE, OBJECT, LANE, ID, ADDRESS, 2**62, PAYLOAD, 2**32 - 1),
            *(ID - BATCH, 1, MAX_TIME, MAX_TIME, LANE, 2**21, BATCH),
        ],
    ),
    "publish": (
        {
            "type": PUBLISH,
            "publish": {
                "first_id": ID - BATCH,
                "count": 2,
                "enqueued_at": MAX_TIME,
                "delay": MAX_TIME,
                "priority": -1,
                "envelope_size": 2**21,
                "target_count": BATCH // 2,
            },
        },
        [PUBLISH, ID - BATCH, 2, MAX_TIME, MAX_TIME, LANE, 2**21, BATCH // 2],
    ),
}
each_record = pytest.mark.parametrize(("fields", "numbers"), LARGEST.values(), ids=LARGEST)


class Parsed:
    def __init__(self, data, payloads=2):
        self.inputs = Input(data), Input(bytes(8 * payloads))
        self.frame = ffi.new(
            "sq_frame *", {"records": self.inputs[0].span, "rows": self.inputs[1].span}
        )
        self.parser = ffi.addressof(self.frame, "records")
        self.record = ffi.new("sq_record *")
        core.sq_get_record(self.frame, self.record)
        self.failed = self.parser.failed


def fields_of(value, like):
    if not isinstance(like, dict):
        return value
    return {name: fields_of(getattr(value, name), like[name]) for name in like}


def encode(fields):
    return written(lambda buffer: core.sq_put_record(buffer, ffi.new("sq_record *", fields)))


@each_record
def test_a_record_makes_the_round_trip(fields, numbers):
    assert encode(fields) == varints(*numbers)
    parsed = Parsed(varints(*numbers) + b"next")
    assert fields_of(parsed.record, fields) == fields
    assert remaining(parsed.parser) == b"next"


@each_record
def test_a_record_cut_short_is_refused(fields, numbers):
    data = varints(*numbers)
    assert all(Parsed(data[:size]).failed for size in range(len(data)))


@each_record
def test_each_field_is_refused_past_its_bound(fields, numbers):
    for i in range(1, len(numbers)):
        assert Parsed(varints(*numbers[:i], numbers[i] + 1, *numbers[i + 1 :]), 3).failed, i


@pytest.mark.parametrize(
    "kind", [0, core.SQ_RECORD_SEGMENT, core.SQ_RECORD_NOTE + 1, 2**32 + CREATE]
)
def test_an_unknown_type_is_refused(kind):
    assert Parsed(varints(kind, 1, 1, 1)).failed


@pytest.mark.parametrize(
    ("name", "needs"), [("publish", 2), ("owned", 1), ("shared", 1), ("spill", 1), ("history", 1)]
)
def test_a_record_is_refused_without_its_payloads(name, needs):
    data = varints(*LARGEST[name][1])
    assert not Parsed(data, needs).failed
    assert Parsed(data, needs - 1).failed


@pytest.mark.parametrize(("count", "targets"), [(0, 1), (1, 0)])
def test_a_publish_of_nothing_is_refused(count, targets):
    assert Parsed(varints(PUBLISH, 1, count, 0, 0, 0, 0, targets)).failed


def test_a_move_is_refused_if_its_envelope_is_larger_than_its_payload():
    def move(envelope):
        return Parsed(varints(MOVE, 1, 0, 1, 9, 9, 5, 0, 2, 1, 0, 0, 0, envelope, 1))

    assert not move(5).failed
    assert move(6).failed


DIGEST, TEXT = bytes(range(24)), bytes(range(256)) * 4

# As LARGEST, with the bytes that follow the numbers.
KEYED = {
    "key": ({"type": KEY, "message": {"lane": -1, "first": ID}}, [KEY, OBJECT, LANE, ID], DIGEST),
    "seen": (
        {"type": SEEN, "until": 2 * MAX_TIME, "is_transient": True},
        [SEEN, OBJECT, 2 * MAX_TIME, 1],
        DIGEST,
    ),
    "list": ({"type": LIST, "message": {"lane": 0, "first": ID}}, [LIST, OBJECT, ID, 1024], TEXT),
}
each_keyed_record = pytest.mark.parametrize(("fields", "numbers", "key"), KEYED.values(), ids=KEYED)


@each_keyed_record
def test_a_record_of_a_key_makes_the_round_trip(fields, numbers, key):
    fields = fields | {"object": OBJECT}
    data = encode(fields | {"digest": [DIGEST], "key_text": [ffi.from_buffer(TEXT), len(TEXT)]})
    assert data == varints(*numbers) + key
    parsed = Parsed(data + b"next")
    record = parsed.record
    assert fields_of(record, fields) == fields
    found = (record.key_text.data, record.key_text.size) if key is TEXT else (record.digest.bytes,)
    assert ffi.buffer(*found) == key
    assert remaining(parsed.parser) == b"next"
    assert all(Parsed(data[:size]).failed for size in range(len(data)))


@each_keyed_record
def test_a_record_of_a_key_is_refused_past_each_bound(fields, numbers, key):
    for i in range(1, len(numbers)):
        assert Parsed(varints(*numbers[:i], numbers[i] + 1, *numbers[i + 1 :]) + key * 2).failed, i


def test_a_window_needs_an_end_but_a_row_may_have_an_empty_key():
    assert Parsed(varints(SEEN, 1, 0, 0) + DIGEST).failed
    assert not Parsed(varints(SEEN, 1, 1, 0) + DIGEST).failed
    assert encode({"type": LIST, "object": 1, "message": {"first": 2}}) == varints(LIST, 1, 2, 0)
    assert not Parsed(varints(LIST, 1, 2, 0)).failed


def renumber(offset):
    return varints(RENUMBER) + offset.to_bytes(8, "little")


def test_a_renumber_shifts_only_the_numbers_that_the_frame_gives_out():
    def shifted(*numbers):
        parsed = Parsed(renumber(100) + varints(*numbers) + bytes(24))
        assert not parsed.failed
        return parsed.record

    assert shifted(PUBLISH, 7, 1, 0, 0, 0, 0, 1).publish.first_id == 107
    assert shifted(HISTORY, 7, 1).publish.first_id == 107
    move = shifted(MOVE, 3, 0, 5, 9, 9, 5, 0, 7, 1, 0, 0, 0, 0, 1)
    assert (move.object, move.transfer.source.first, move.publish.first_id) == (3, 5, 107)
    key, purge = shifted(KEY, 3, 0, 7), shifted(PURGE, 3, 7)
    assert (key.object, key.message.first, purge.object, purge.generation) == (3, 107, 3, 107)
    assert (shifted(LIST, 3, 7, 24).message.first, shifted(SEEN, 3, 7, 0).until) == (107, 7)
    assert shifted(SPILL, 3, 0, 7).message.first == 7


def test_a_renumber_is_refused_alone_or_past_the_last_id():
    history = varints(HISTORY, 7, 1)
    assert not Parsed(renumber(ID - 7) + history).failed
    assert all(Parsed(renumber(offset) + history).failed for offset in (ID - 6, 2**64 - 1))
    assert all(Parsed(renumber(1)[:size]).failed for size in range(10))
    assert Parsed(renumber(1) + renumber(1) + history).failed


@pytest.mark.parametrize("kind", [DEFINE, DECLARE])
@pytest.mark.parametrize("size", [0, 1, 300])
def test_a_definition_makes_the_round_trip(kind, size):
    text = b"d" * size
    data = encode({"type": kind, "object": 5, "definition": [ffi.from_buffer(text), size]})
    parsed = Parsed(data)
    assert ffi.buffer(parsed.record.definition.data, parsed.record.definition.size) == text
    assert (parsed.failed, remaining(parsed.parser)) == (False, b"")
    assert Parsed(data[:-1]).failed


@seeded
@given(
    now=st.integers(0, MAX_TIME),
    life=st.none() | st.sampled_from([0, MAX_TIME]) | st.integers(0, MAX_TIME),
    queue=st.integers(0, OBJECT),
    lane=st.integers(-(2**31), 2**31 - 1),
    flags=st.fixed_dictionaries(dict.fromkeys(["transient", "persistent", "dying"], st.booleans())),
)
def test_a_target_makes_the_round_trip(now, life, queue, lane, flags):
    publish = ffi.new("sq_publish *", {"enqueued_at": now})
    deadline = NEVER if life is None else now + life
    target = {"queue": queue, "deadline": deadline, "lane": lane} | flags
    source = Input(written(lambda buffer: core.sq_put_target(buffer, publish, target)))
    assert fields_of(core.sq_get_target(source.parser, publish), target) == target
    assert (source.parser.failed, remaining(source.parser)) == (False, b"")


def encode_runs(messages):
    def write(buffer):
        writer = ffi.new("sq_run_writer *", {"buffer": buffer})
        for lane, id in messages:
            core.sq_add_to_runs(writer, lane, id)
        core.sq_end_runs(writer)

    return written(write)


@seeded
@given(st.sets(st.tuples(st.sampled_from([0, 1, 255]), st.integers(120, 135))))
def test_runs_name_exactly_their_messages_and_are_as_long_as_can_be(messages):
    source, run, runs = Input(encode_runs(sorted(messages))), ffi.new("sq_run *"), []
    while core.sq_get_run(source.parser, run):
        runs.append([(run.lane, run.first + i) for i in range(run.count)])
    assert [message for listed in runs for message in listed] == sorted(messages)
    assert len(runs) == sum((lane, id - 1) not in messages for lane, id in messages)
    assert (source.parser.failed, remaining(source.parser)) == (False, b"")


@pytest.mark.parametrize(
    "numbers",
    [
        [DELIVER, 1, 5, 0, 9, 1, 0, 20, 0],
        [DOOM, 1, 1, 5, 3, 9, 0],
        [DELAY, 1, 70, 5, 3, 9, 0],
        [PUBLISH, 1, 1, 0, 0, 0, 0, 2, 1, 0, 0, 2, 0, 9],
        [HISTORY, 7, 2, 1, 0, 0, 2, 0, 9],
        [MOVE, 1, 0, 1, 9, 9, 5, 0, 2, 1, 0, 0, 0, 0, 1, 2, 0, 9],
    ],
)
def test_skipping_a_list_stops_at_the_next_record_or_fails(numbers):
    whole, cut = Parsed(varints(*numbers) + b"next"), Parsed(varints(*numbers[:-1]))
    for parsed in (whole, cut):
        core.sq_skip_record_list(parsed.parser, parsed.record)
    assert remaining(whole.parser) == b"next"
    assert cut.parser.failed


@pytest.mark.parametrize(
    ("count", "sizes", "total", "sound"),
    [
        (0, [], 0, True),
        (3, [5, 0, 7], 12, True),
        (3, [5, 0, 7], 13, False),
        (3, [5, 7], 12, False),
        (1, [2**30], 2**30, False),
        (8, [2**29] * 8, 0, False),  # the sum overflows 32 bits
    ],
)
def test_a_table_of_payloads_must_agree_with_its_header(count, sizes, total, sound):
    contents = Input(varints(count) + b"".join(struct.pack("<II", size, 0) for size in sizes))
    header = {"payloads_size": total, "contents_size": len(contents.memory)}
    frame = ffi.new("sq_frame *")
    parsed = core.sq_frame_parse(frame, 0, ffi.new("sq_frame_header *", header), contents.memory)
    assert parsed == sound
