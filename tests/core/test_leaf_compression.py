"""Compressed leaves, and the cells that hold them."""

from hypothesis import given, settings
from hypothesis import strategies as st
from internals import core, ffi
from seeded import seeded

ITEM = ffi.sizeof("sq_item")
LARGEST = core.SQ_CELL_SPACE // 2 - ffi.sizeof("sq_cell")


@settings(seeded)
@given(
    first=st.binary(min_size=ITEM, max_size=ITEM),
    count=st.integers(0, core.SQ_LEAF_ITEMS),
    flips=st.sets(st.tuples(st.integers(1, core.SQ_LEAF_ITEMS), st.integers(0, ITEM - 1))),
)
def test_items_come_back_as_they_were_and_only_columns_that_vary_take_room(first, count, flips):
    data = bytearray(first * count)
    flips = {(row, byte) for row, byte in flips if row < count}
    for row, byte in flips:
        data[row * ITEM + byte] ^= 0x80
    items = ffi.from_buffer("sq_item[]", data)
    varying = core.sq_varying_columns(items, count)
    assert varying == sum({1 << byte // 4 for _, byte in flips})
    size = core.sq_compressed_size(varying, count)
    assert size <= ITEM + 8 + 4 * count * varying.bit_count()
    compressed, back = ffi.new("uint8_t[]", size), ffi.new("sq_item[]", count)
    core.sq_compress_items(items, count, varying, compressed)
    core.sq_decompress_items(compressed, count, back)
    assert ffi.buffer(back)[:] == data


@settings(seeded)
@given(st.lists(st.tuples(st.integers(0, 39), st.integers(1, LARGEST + 100)), min_size=60))
def test_cells_keep_their_contents_as_others_come_and_go(steps):
    buffers, owners, sizes = ffi.new("sq_buffers *"), ffi.new("sq_cell *[40]"), {}

    def contents(number):
        return ffi.buffer(core.sq_cell_contents(owners[number]), sizes[number])

    def give_back(number):
        assert contents(number)[:] == bytes([number]) * sizes.pop(number)
        core.sq_cell_give_back(buffers, owners[number])

    for number, size in steps:
        if number in sizes:
            give_back(number)
        assert core.sq_cell_take(buffers, size, owners + number) == (size <= LARGEST)
        if size <= LARGEST:
            sizes[number] = size
            contents(number)[:] = bytes([number]) * size
        shares = [owners[number].per_buffer for number in sizes]
        assert buffers.in_use == sum(-(-shares.count(share) // share) for share in set(shares))
    for number in list(sizes):
        give_back(number)
    assert buffers.in_use == 0
    core.sq_buffers_free_list(core.sq_buffers_detach_free(buffers))
