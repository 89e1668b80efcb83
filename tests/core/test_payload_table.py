import pytest
from hypothesis import given
from hypothesis import strategies as st
from internals import core, ffi, must
from seeded import seeded


def add(table, position, size=100):
    """Returns the caller's own reference."""
    payload = core.sq_payload_new(size)
    must(core.sq_payloads_add, table, position, payload)
    return payload


def positions(table):
    """Oldest first."""
    found, payload = [], table.oldest
    while payload:
        found.append(payload.position)
        payload = payload.newer
    return found


@pytest.fixture
def table():
    made = ffi.new("sq_payload_table *", {"budget": 300})
    yield made
    core.sq_payloads_free(made)


@seeded
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 320), st.integers(0, 320))))
def test_it_finds_what_a_dict_finds(steps):
    table = ffi.new("sq_payload_table *")
    model = {place: add(table, place << 12, size=place) for place in range(300)}
    held = list(model.values())
    for forget, place, target in steps:
        if forget:
            core.sq_payloads_forget(table, place << 12)
            model.pop(place, None)
        elif target not in model:
            core.sq_payloads_move(table, place << 12, target << 12)
            if place in model:
                model[target] = model.pop(place)
    assert positions(table) == [place << 12 for place in model]
    assert (table.count, table.bytes) == (len(model), sum(p.size for p in model.values()))
    for place in range(321):
        found = core.sq_payloads_get(table, place << 12)
        assert found == model.get(place, ffi.NULL)
        core.sq_payload_release(found)
    core.sq_payloads_free(table)
    for payload in held:
        assert payload.references == 1
        core.sq_payload_release(payload)


def test_trimming_drops_the_oldest_until_more_fits(table):
    for position in range(5):
        core.sq_payload_release(add(table, position))
    core.sq_payloads_trim(table, 0, 8)
    assert positions(table) == [2, 3, 4]
    core.sq_payloads_trim(table, 101, 8)
    assert positions(table) == [4]


@pytest.mark.parametrize(("patience", "left"), [(2, {0, 1, 2}), (3, {0, 1})])
def test_trimming_spares_held_payloads_and_gives_up_on_them(table, patience, left):
    held = [add(table, 0), add(table, 1)]
    core.sq_payload_release(add(table, 2))
    core.sq_payloads_trim(table, 300, patience)
    assert set(positions(table)) == left
    for payload in held:
        core.sq_payload_release(payload)


LARGE = 8192


def spend(table, position, size=LARGE):
    """Returns the caller's own reference."""
    payload = add(table, position, size)
    core.sq_payloads_retire(table, position)
    return payload


def test_a_spent_payload_is_not_found_and_is_reused_only_once_nobody_holds_it(table):
    table.budget = 10 * LARGE
    held = spend(table, 1)
    assert (core.sq_payloads_get(table, 1), table.bytes) == (ffi.NULL, LARGE)
    other = core.sq_payloads_make(table, LARGE)
    assert (other != held, held.references, table.bytes) == (True, 2, LARGE)
    core.sq_payload_release(other)
    core.sq_payload_release(held)
    again = core.sq_payloads_make(table, LARGE - 1)
    assert (again.size, again.references, again.listed) == (LARGE - 1, 1, False)
    assert (table.first_retired, table.bytes) == (ffi.NULL, 0)
    core.sq_payload_release(again)


def test_spent_payloads_keep_to_the_budget_and_give_way_to_useful_ones(table):
    table.budget = 3 * LARGE
    core.sq_payload_release(add(table, 0, LARGE))
    for position in range(1, 6):
        core.sq_payload_release(spend(table, position))
    assert table.bytes == 3 * LARGE
    core.sq_payload_release(core.sq_payloads_make(table, 2 * LARGE))
    assert (positions(table), table.bytes) == ([0], LARGE)


def test_carved_payloads_keep_their_bytes_until_they_are_released():
    arena, held = ffi.new("sq_arena *"), {}
    for number in range(600):
        payload = core.sq_payload_carve(arena, size := number * 37 % 4096)
        ffi.memmove(payload.bytes, body := bytes([number % 256]) * size, size)
        held[payload] = body
        if number % 50 == 49:
            for each in list(held)[number // 50 % 2 :]:
                assert ffi.buffer(each.bytes, each.size)[:] == held.pop(each)
                core.sq_payload_release(each)
    core.sq_arena_free(arena)
    [(last, body)] = held.items()
    assert ffi.buffer(last.bytes, last.size)[:] == body
    core.sq_payload_release(last)
