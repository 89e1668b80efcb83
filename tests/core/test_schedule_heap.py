from hypothesis import given
from hypothesis import strategies as st
from internals import NEVER, core, ffi, must
from seeded import seeded

QUEUES = 20


@seeded
@given(
    first=st.permutations(range(QUEUES)),
    changes=st.lists(st.tuples(st.integers(0, QUEUES - 1), st.just(NEVER) | st.integers(0, 30))),
)
def test_queues_come_due_soonest_first(first, changes):
    schedule = ffi.new("sq_schedule *")
    timers = ffi.new("sq_timer[]", QUEUES)
    must(core.sq_schedule_reserve, schedule, QUEUES)
    times = {}
    for id, when in [*enumerate(first), *changes]:
        core.sq_schedule_set(schedule, timers + id, when)
        times[id] = when
        assert core.sq_schedule_next(schedule) == min(times.values())
    while (when := core.sq_schedule_next(schedule)) != NEVER:
        assert when == min(times.values()) == times.pop(schedule.items[0] - timers)
        core.sq_schedule_set(schedule, schedule.items[0], NEVER)
    assert (schedule.count, set(times.values()) - {NEVER}) == (0, set())
    core.free(schedule.items)
