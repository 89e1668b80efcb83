"""Changes to a store's files that its checksums do not give away."""

import contextlib

from folder_disk import overwrite
from internals import core, crc, ffi

SPACING, PAGE = core.SQ_ROOT_SPACING, core.SQ_PAGE_SIZE


def read_block(path, offset):
    with path.open("rb") as file:
        file.seek(offset)
        return bytearray(file.read(PAGE))


@contextlib.contextmanager
def forged_root(folder, copies=(0, 1)):
    """Yields the first of `copies` to be changed, and writes it over all of them."""
    path = folder / "spillq.root"
    block = read_block(path, copies[0] * SPACING)
    root = ffi.from_buffer("sq_root *", block)
    yield root
    root.check = 0
    root.check = crc(bytes(block))
    for copy in copies:
        overwrite(path, copy * SPACING, block)


@contextlib.contextmanager
def forged_page(folder):
    """Yields the root, and the page of a tree that has only one."""
    path = folder / "spillq.index"
    with forged_root(folder) as root:
        offset = root.tree.link.page * PAGE
        block = read_block(path, offset)
        page = ffi.from_buffer("sq_page *", block)
        assert page.level == 0
        yield root, page
        root.tree.link.checksum = crc(bytes(block))
        overwrite(path, offset, block)


def items_of(page, kind):
    return [page.items[i] for i in range(page.count) if page.items[i].key.major >> 56 == kind]
