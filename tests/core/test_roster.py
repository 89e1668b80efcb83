from bisect import bisect_left

from hypothesis import given
from hypothesis import strategies as st
from internals import core, ffi
from seeded import seeded

RUNS = st.tuples(
    st.booleans(), st.integers(0, 600), st.integers(1, 300), st.sampled_from([1, -1, 7])
)


def listed(roster, backwards=False):
    place, found = ffi.new("sq_place *", [roster.count * backwards]), []
    while core.sq_roster_retreat(roster, place) if backwards else place.chunk < roster.count:
        found.append(core.sq_roster_at(roster, place[0]).id)
        if not backwards:
            core.sq_roster_advance(roster, place)
    return found


def insert(roster, id):
    assert core.sq_roster_insert(roster, ffi.new("sq_resident *", [id]))


@seeded
@given(st.lists(RUNS, max_size=15))
def test_it_keeps_what_a_sorted_set_keeps(runs):
    roster, model = ffi.new("sq_roster *"), set()
    for adding, first, count, step in runs:
        for id in range(first + 300, first + 300 + count * step, step):
            if adding and id not in model:
                insert(roster, id)
                model.add(id)
            elif not adding and id in model:
                core.sq_roster_remove(roster, core.sq_roster_seek(roster, id))
                model.remove(id)
    ordered = sorted(model)
    assert listed(roster) == listed(roster, backwards=True)[::-1] == ordered
    for id in range(0, 3000, 13):
        found, at = (
            core.sq_roster_at(roster, core.sq_roster_seek(roster, id)),
            bisect_left(ordered, id),
        )
        assert ([found.id] if found else []) == ordered[at : at + 1]
    core.sq_roster_clear(roster)


def test_growth_at_either_end_leaves_full_chunks():
    roster = ffi.new("sq_roster *")
    for step in range(1, 100 * core.SQ_CHUNK_RESIDENTS):
        insert(roster, 10_000 + step)
        insert(roster, 10_000 - step)
    assert roster.count <= 201
    core.sq_roster_clear(roster)
