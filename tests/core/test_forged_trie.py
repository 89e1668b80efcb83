"""A table's trie that is wrong in ways that its checksums do not show."""

import pytest
from forgery import forged_page, items_of
from internals import core

import spillq

KEYS = [b"same start, then " + end for end in (b"this", b"that")]
USES = {
    "list": lambda table: list(table.keys()),
    "put": lambda table: table.put(KEYS[0][:-1], b""),
    "delete": lambda table: table.delete(KEYS[0]),
}


def forge(path, change):
    """`change` is given the edges that lead to nodes."""
    with spillq.open(path) as store:
        for key in KEYS:
            store.table("rows").put(key, b"value")
    with forged_page(path) as (_, page):
        change([item for item in items_of(page, core.SQ_KIND_EDGE) if item.edge.node])


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_an_edge_cannot_lead_to_another_kind_of_item(path, use):
    def lead_among_wide_entries(edges):
        edges[0].edge.node = 1 << 63

    forge(path, lead_among_wide_entries)
    with spillq.open(path) as store, pytest.raises(spillq.CorruptionError, match="table's key"):
        use(store.table("rows"))


def test_a_listing_does_not_go_round_a_loop_for_ever(path):
    def make_a_loop(edges):
        edges[1].edge.node = edges[0].edge.node

    forge(path, make_a_loop)
    with spillq.open(path) as store, pytest.raises(spillq.CorruptionError, match="table's key"):
        list(store.table("rows").keys())
