import pytest
from encoding import Input, remaining, varints, written
from internals import core, ffi

ANY = 2**64 - 1
EDGES = sorted({2**bits + step for bits in range(63) for step in (-1, 0, 1)} | {2**63 - 1})


def refuses(data, most=ANY):
    source = Input(data)
    value = core.sq_get_varint(source.parser, most)
    return (value, source.parser.failed, remaining(source.parser)) == (0, True, b"")


def test_every_width_makes_the_round_trip():
    data = written(lambda buffer: [core.sq_put_varint(buffer, value) for value in EDGES])
    assert data == varints(*EDGES)
    source = Input(data)
    assert [core.sq_get_varint(source.parser, value) for value in EDGES] == EDGES
    assert core.sq_parser_done(source.parser)
    assert not source.parser.failed


def test_a_value_above_its_bound_is_refused():
    for value in EDGES[1:]:
        assert refuses(varints(value, 1), most=value - 1), value


def test_a_value_cut_short_is_refused():
    for value in EDGES:
        data = varints(value)
        assert all(refuses(data[:size]) for size in range(len(data))), value


@pytest.mark.parametrize("data", [varints(2**63), varints(ANY), b"\x80" * 20 + b"\x01"])
def test_more_than_63_bits_are_refused(data):
    assert refuses(data)


@pytest.mark.parametrize("size", [4, 2**63, ANY])
def test_bytes_past_the_end_are_refused(size):
    source = Input(b"abc")
    core.sq_get_bytes(source.parser, size)
    assert source.parser.failed
    assert core.sq_parser_done(source.parser)


def test_a_buffer_that_cannot_grow_keeps_its_bytes_and_stays_failed():
    buffer = ffi.new("sq_buffer *")
    core.sq_put_bytes(buffer, b"kept", 4)
    assert not core.sq_buffer_reserve(buffer, 2**63)
    core.sq_put_varint(buffer, 1)
    assert buffer.failed
    assert ffi.buffer(buffer.data, 4) == b"kept"
    core.sq_buffer_reset(buffer)
    assert (buffer.size, buffer.failed) == (0, False)
    core.sq_buffer_free(buffer)
