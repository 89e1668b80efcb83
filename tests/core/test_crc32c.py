import random
import struct

import pytest
from internals import core, crc, ffi

DATA = random.Random(1).randbytes(9000)

both = pytest.mark.parametrize("name", ["sq_crc32c", "sq_crc32c_by_table"])


def bit_by_bit(data):
    state = 0xFFFFFFFF
    for byte in data:
        state ^= byte
        for _ in range(8):
            state = state >> 1 ^ (0x82F63B78 if state & 1 else 0)
    return state ^ 0xFFFFFFFF


@both
@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", 0),
        (b"123456789", 0xE3069283),
        # The test patterns of iSCSI.
        (bytes(32), 0x8A9136AA),
        (b"\xff" * 32, 0x62A8AB43),
        (bytes(range(32)), 0x46DD794E),
        (bytes(reversed(range(32))), 0x113FDB5C),
    ],
)
def test_published_check_values(name, data, expected):
    assert getattr(core, name)(0, data, len(data)) == expected


@both
def test_a_long_input_matches_the_definition(name):
    assert getattr(core, name)(0, DATA, len(DATA)) == bit_by_bit(DATA)


@pytest.mark.parametrize("name", ["sq_crc32c", "sq_crc32c_by_streams"])
@pytest.mark.parametrize("alignment", range(8))
def test_the_hardware_matches_the_table_at_every_length(name, alignment):
    by_hardware = getattr(core, name)
    memory = ffi.from_buffer(DATA)
    start = memory + alignment
    for size in range(len(DATA) - alignment):
        assert by_hardware(size, start, size) == core.sq_crc32c_by_table(size, start, size), size


def test_a_checksum_can_be_extended_from_any_point():
    whole = crc(DATA)
    for cut in range(0, len(DATA), 7):
        assert crc(DATA[cut:], crc(DATA[:cut])) == whole


def test_the_checksums_of_two_parts_combine():
    for cut in range(0, len(DATA) + 1, 9):
        first, second = crc(DATA[:cut], 5), crc(DATA[cut:])
        assert core.sq_crc32c_combine(first, second, len(DATA) - cut) == crc(DATA, 5)


def test_three_words_match_their_bytes():
    words = struct.unpack_from("<3Q", DATA)
    assert core.sq_crc32c_words(9, *words) == crc(DATA[:24], 9)


def test_a_copy_has_the_bytes_and_their_checksum_and_touches_nothing_else():
    source = ffi.from_buffer(DATA)
    for size in [*range(800), 4095, 4096, 4097]:
        offset = size % 67
        copy = ffi.new("char[]", b"-" * (offset + size + 64))
        checksum = core.sq_crc32c_copy(size, copy + offset, source + 3, size)
        assert checksum == core.sq_crc32c_by_table(size, source + 3, size), size
        assert ffi.buffer(copy)[:-1] == b"-" * offset + DATA[3 : 3 + size] + b"-" * 64, size
