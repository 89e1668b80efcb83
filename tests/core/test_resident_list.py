from bisect import bisect_left

from hypothesis import given
from hypothesis import strategies as st
from internals import core, ffi
from seeded import seeded

RUNS = st.tuples(
    st.booleans(), st.integers(0, 600), st.integers(1, 300), st.sampled_from([1, -1, 7])
)


def listed(resident_list, backwards=False):
    place, found = ffi.new("sq_place *", [resident_list.count * backwards]), []
    while (
        core.sq_resident_list_retreat(resident_list, place)
        if backwards
        else place.chunk < resident_list.count
    ):
        found.append(core.sq_resident_list_at(resident_list, place[0]).id)
        if not backwards:
            core.sq_resident_list_advance(resident_list, place)
    return found


def insert(resident_list, id):
    assert core.sq_resident_list_insert(resident_list, ffi.new("sq_resident *", [id]))


@seeded
@given(st.lists(RUNS, max_size=15))
def test_it_keeps_what_a_sorted_set_keeps(runs):
    resident_list, model = ffi.new("sq_resident_list *"), set()
    for adding, first, count, step in runs:
        for id in range(first + 300, first + 300 + count * step, step):
            if adding and id not in model:
                insert(resident_list, id)
                model.add(id)
            elif not adding and id in model:
                core.sq_resident_list_remove(
                    resident_list, core.sq_resident_list_seek(resident_list, id)
                )
                model.remove(id)
    ordered = sorted(model)
    assert listed(resident_list) == listed(resident_list, backwards=True)[::-1] == ordered
    for id in range(0, 3000, 13):
        found, at = (
            core.sq_resident_list_at(resident_list, core.sq_resident_list_seek(resident_list, id)),
            bisect_left(ordered, id),
        )
        assert ([found.id] if found else []) == ordered[at : at + 1]
    core.sq_resident_list_clear(resident_list)


def test_growth_at_either_end_leaves_full_chunks():
    resident_list = ffi.new("sq_resident_list *")
    for step in range(1, 100 * core.SQ_CHUNK_RESIDENTS):
        insert(resident_list, 10_000 + step)
        insert(resident_list, 10_000 - step)
    assert resident_list.count <= 201
    core.sq_resident_list_clear(resident_list)
