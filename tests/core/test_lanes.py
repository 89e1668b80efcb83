"""A queue's lanes, against a count of the ready entries in each."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st
from internals import core, ffi, result
from seeded import seeded

EDGES = [0, 1, 63, 64, 65, 127, 128, 191, 192, 254, 255]  # of the words of the bitmap


def number_of(lane):
    return lane.number if lane else None


def chain(lanes):
    lane = ffi.addressof(lanes, "plain")
    while lane:
        yield lane.number
        lane = lane.higher


def empty_lanes():
    lanes = ffi.new("sq_lanes *")
    core.sq_lanes_clear(lanes)
    return lanes


def test_the_plain_lane_alone_allocates_nothing():
    lanes = empty_lanes()
    core.sq_lane_gains(lanes, core.sq_lane_find(lanes, 0), 7)
    assert not lanes.table
    assert not core.sq_lane_find(lanes, 1)
    assert (lanes.top.floor, number_of(core.sq_lanes_bottom(lanes))) == (7, 0)


@seeded
@given(st.lists(st.tuples(st.sampled_from(EDGES), st.sampled_from(["gain", "lose", "clear"]))))
def test_the_highest_and_lowest_ready_lanes_are_always_known(steps):
    lanes, ready, opened = empty_lanes(), Counter(), {0}
    for number, change in steps:
        lane = core.sq_lane_find(lanes, number)
        assert bool(lane) == (number in opened)
        lane = lane or result("sq_lane *", core.sq_lanes_add, lanes, number)
        opened.add(number)
        if change == "clear" and number == 0:
            core.sq_lanes_clear(lanes)
            ready.clear()
        elif change == "lose" and ready[number]:
            core.sq_lane_loses(lanes, lane, 1)
            ready[number] -= 1
        else:
            core.sq_lane_gains(lanes, lane, 1)
            ready[number] += 1
        assert lanes.top.number == max(+ready, default=0)
        assert number_of(core.sq_lanes_bottom(lanes)) == min(+ready, default=None)
        for limit in (*EDGES, 256):
            below = max((n for n in +ready if n < limit), default=None)
            assert number_of(core.sq_lanes_below(lanes, limit)) == below
    assert list(chain(lanes)) == sorted(opened)
    core.sq_lanes_free(lanes)
