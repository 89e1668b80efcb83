import shutil

import pytest
from store_tools import KIB, MIB, drain, wait_until

import spillq
from spillq._flow import _alarms


@pytest.mark.parametrize(
    ("options", "most"),
    [({"credit": 10}, 10), ({"credit_bytes": 500}, 5), ({"credit_bytes": 1}, 1)],
)
def test_credit_bounds_what_is_unconfirmed(open_store, options, most):
    store = open_store(background=False)  # so that nothing is confirmed unasked
    queue, seen = store.declare_queue("q"), set()
    with store.producer(**options) as producer:
        for _ in range(20):
            for send in (
                lambda: producer.enqueue(queue, bytes(100), priority=1),
                lambda: producer.fanout([queue], bytes(100)),
                lambda: producer.publish("", "q", bytes(100)),
            ):
                send()
                seen.add(store.stats().unconfirmed)
    assert (max(seen), store.stats().unconfirmed, len(queue)) == (most, 0, 60)
    assert store.stats().blocked_seconds > 0


@pytest.fixture
def level(monkeypatch):
    """What every alarm measures."""
    level = [0]
    monkeypatch.setattr(_alarms.Alarms, "_measure", lambda self, kind: level[0])
    return level


@pytest.mark.parametrize(
    ("kind", "levels"),
    [("memory", [100, 101, 95, 101, 90, 100]), ("disk_free", [100, 99, 105, 99, 110, 100])],
)
def test_an_alarm_has_hysteresis_and_calls_back_at_each_change(store, level, kind, levels):
    level[0], calls, states = levels[0], [], []
    store.add_alarm(
        kind, 100, callback=lambda alarm: calls.append((alarm.kind, alarm.raised, alarm.value))
    )
    for level[0] in levels:
        store.sweep()
        states.append(store.stats().alarms)
    assert states == [(), (kind,), (kind,), (kind,), (), ()]
    assert calls == [(kind, True, levels[1]), (kind, False, levels[4])]


def test_an_alarm_blocks_only_producer_handles(store, queue, level, in_thread):
    store.add_alarm("memory", 100, callback=lambda alarm: 1 / 0)
    producer, level[0] = store.producer(), 200
    store.sweep()
    with pytest.raises(spillq.QueueFullError, match="alarm on memory"):
        producer.enqueue(queue, b"refused", timeout=0.01)
    result = in_thread(producer.publish, "", "q", b"held back")
    wait_until(lambda: store._alarms.waiting)
    queue.enqueue(b"plain")
    assert drain(queue) == [b"plain"]
    level[0] = 0
    store.sweep()
    assert (result().accepted, drain(queue)) == (1, [b"held back"])


def test_removing_the_alarm_or_closing_the_store_ends_the_wait(store, queue, in_thread):
    for end in (store.remove_alarm, lambda alarm: store.close()):
        alarm = store.add_alarm("memory", 1)
        result = in_thread(store.producer().enqueue, queue, b"")
        wait_until(lambda: store._alarms.waiting)
        end(alarm)
        if end == store.remove_alarm:
            assert result() == queue.peek().id
    with pytest.raises(spillq.StoreClosedError):
        result()


def test_the_measures_are_real_and_are_checked_unasked(open_store, path):
    store = open_store(clock=None, segment_size=64 * KIB)
    queue = store.declare_queue("q")
    free = store.add_alarm("disk_free", 0)
    assert free.value == pytest.approx(shutil.disk_usage(path).free, abs=2048 * MIB)
    assert 5 * MIB < store.add_alarm("memory", 2**50).value < 2**40
    size = store.add_alarm("store_size", 2 * MIB)
    queue.enqueue_many([bytes(KIB)] * 3000)
    wait_until(lambda: size.raised)
    drain(queue)
    store.compact()
    wait_until(lambda: not size.raised)


@pytest.mark.parametrize(
    ("arguments", "options", "named"),
    [
        (("disk", 1), {}, "kind"),
        (("memory", -1), {}, "limit"),
        (("memory", 5), {"clear": 6}, "clear"),
        (("disk_free", 5), {"clear": 4}, "clear"),
        (("memory", 5), {"callback": 1}, "callback"),
    ],
)
def test_a_wrong_alarm_is_refused_by_name(store, arguments, options, named):
    with pytest.raises((TypeError, ValueError), match=named):
        store.add_alarm(*arguments, **options)
    assert store.stats().alarms == ()


def test_threads_that_share_a_handle_are_not_refused_for_each_other(open_store, in_thread):
    store = open_store(sync="always")
    queue, producer = store.declare_queue("q"), store.producer()
    sends = [
        in_thread(lambda: [producer.enqueue(queue, b"", timeout=0) for _ in range(10)])
        for _ in range(3)
    ]
    assert len({id for result in sends for id in result()}) == 30


def test_only_an_alarm_can_be_removed(store):
    with pytest.raises(TypeError, match="Alarm"):
        store.remove_alarm("memory")
