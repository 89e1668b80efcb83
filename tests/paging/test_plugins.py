"""Strategies of the user's own, good and bad."""

import asyncio
import functools
import logging
import runpy
import signal
import threading
from pathlib import Path

import pytest
from child_process import run
from paging_tools import Erratic, build_library, check_stages, stages
from store_tools import KIB, MIB, drain, numbered, run_in_threads

import spillq
from spillq.paging import Stage, Strategy

EXAMPLES = Path(__file__).parents[2] / "examples/strategies"


def strategy(hook, name="rebalance", **attributes):
    body = {name: lambda _, *arguments: hook(*arguments), "batch": 1}
    return type("Custom", (Strategy,), body | attributes)()


def library(tmp_path, table, code=""):
    source = tmp_path / "strategy.c"
    source.write_text(
        f"#include <spillq_paging.h>\n{code}\nconst sq_strategy spillq_strategy = {{{table}}};"
    )
    return build_library(tmp_path / "strategy.so", source)


def test_the_python_example(store, reopen, capsys):
    example = runpy.run_path(str(EXAMPLES / "head_window.py"), run_name="__main__")
    assert capsys.readouterr().out == "Stages(q1=0, q2=0, delta=4000, q3=0, q4=1000)\n"
    window = example["HeadWindow"](300)
    queue, sent = store.declare_queue("q", paging=window), numbered(2000)
    queue.enqueue_many(sent)
    assert [queue.fetch().body for _ in range(1000)] == sent[:1000]
    assert (stages(queue), queue.stats().page_ins) == ((300, 0, 700, 0, 0), 1000)

    store = reopen(store)
    assert (store.queues["q"].options.paging, store.queues["q"].stats().stages) == ("v2", None)
    queue = store.declare_queue("q", paging=window)
    assert (queue.options.paging, stages(queue)) == (window, (300, 0, 1700, 0, 0))


def test_the_c_example(store, tmp_path):
    built = build_library(tmp_path / "a.so", EXAMPLES / "small_bodies.c", "-Wall", "-Werror")
    queue = store.declare_queue("q", paging=spillq.paging.load(built))
    sent = [bytes([n]) * (2000 if n % 4 == 0 else 10) for n in range(128)]
    for body in sent:
        queue.enqueue(body, persistent=False)
    assert stages(queue) == (96, 0, 32, 0, 0)
    assert drain(queue) == sent


def test_hooks_are_called_by_batch_and_told_of_everything(store, clock):
    seen = []
    queue = store.declare_queue("q", paging=strategy(lambda _, a: seen.append(a), batch=100))
    for number in range(1000):
        queue.enqueue(b"x", ttl=1 if number >= 990 else None)
    assert [activity.arrived for activity in seen] == [0] + [100] * 10
    held = queue.fetch_many(60)
    queue.ack_many(held[:20])
    queue.requeue_many(held[20:25])
    clock.advance(1)
    queue.sweep()
    assert len(seen) == 11
    queue.set_ram_target(7)
    assert seen[11:] == [spillq.paging.Activity(0, 5, 60, 20, 10, 0, 0, True)]


def test_prefetch_is_called_only_for_a_miss(store):
    counts = []

    def prefetch(pager, count):
        counts.append(count)
        pager.move(Stage.DISK, Stage.Q1, 10)

    queue = store.declare_queue("q", paging=strategy(prefetch, "prefetch", keep_arrivals=False))
    queue.enqueue_many(numbered(35))
    assert [queue.fetch().body for _ in range(35)] == numbered(35)
    assert counts == [1] * 4


def test_shed_is_asked_before_the_engine_evicts(open_store):
    store, evicted = open_store(memory_budget=MIB), []

    class OldestFirst(Strategy):
        batch = 1

        def rebalance(self, pager, activity):
            evicted.append(activity.evicted)

        def shed(self, pager, size):
            assert pager.memory_used > pager.memory_limit * 3 / 4
            assert pager.move(Stage.ARRIVED, Stage.DISK, until_freed=size).freed >= size

    queue = store.declare_queue("q", paging=OldestFirst())
    for _ in range(300):
        queue.enqueue(bytes(10 * KIB), persistent=False)
    assert (sum(evicted), queue.stats().paging_error) == (0, None)
    assert queue.stats().page_outs > 200


def generator(pager, activity):
    yield


def raising(error):
    def hook(*_):
        raise error

    return hook


@pytest.mark.parametrize(
    ("hook", "error"),
    [
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: "nonsense", "must return None"),
        (generator, "not generator"),
        (lambda *_: compile("1 +", "", "eval"), "SyntaxError: invalid syntax"),
        (raising(asyncio.CancelledError), "CancelledError"),
        (lambda pager, _: pager.move(Stage.HELD, Stage.Q1), "no move goes from HELD to Q1"),
        (lambda pager, _: pager.move(Stage.Q1, Stage.ARRIVED), "no move goes"),
        (lambda pager, _: pager.move(Stage.Q1, 99), "99 is not a valid Stage"),
        (lambda pager, _: pager.move(Stage.Q1, Stage.Q2, -1), "count"),
        (lambda pager, _: pager.list(Stage.DISK, newest_first=True), "oldest first"),
    ],
)
def test_a_bad_hook_is_dismissed_and_loses_nothing(open_store, caplog, hook, error):
    store, calls = open_store(memory_budget=MIB), []

    def later(pager, activity):
        calls.append(activity)
        return hook(pager, activity) if len(calls) == 50 else None

    queue, sent = store.declare_queue("q", paging=(bad := strategy(later))), numbered(3000, KIB)
    for body in sent:
        queue.enqueue(body, persistent=False)
    assert len(calls) == 50
    assert error in queue.stats().paging_error
    assert error in caplog.text
    assert store.stats().cache_bytes <= MIB
    assert [delivery.body for delivery in queue.browse()] == sent
    store.declare_queue("q", paging=bad)
    assert queue.stats().paging_error is None
    assert drain(queue) == sent


def test_a_hook_is_dismissed_even_if_that_cannot_be_logged(store, monkeypatch):
    monkeypatch.setattr(logging.getLogger("spillq"), "filters", [raising(OSError)])
    queue = store.declare_queue("q", paging=strategy(raising(KeyError)))
    assert queue.stats().paging_error == "rebalance raised KeyError"


def test_nonsense_from_c_is_refused(store, tmp_path):
    code = """
    static const char *rebalance(void *state, sq_pager *pager, const sq_activity *activity) {
        sq_move wrong[] = {{.from.stage = 8}, {.to = 8}, {.from.stage = 1, .bodies = 3}, {.to = 3}};
        for (int i = 0; i < 4; i++)
            if (pager->move(pager, &wrong[i]).outcome != SQ_MOVE_INVALID) return "accepted";
        if (pager->move(pager, 0).outcome != SQ_MOVE_INVALID) return "accepted";
        return activity->arrived ? "all refused \\xff" : 0;
    }"""
    path = library(tmp_path, "1, .rebalance = rebalance", code)
    queue = store.declare_queue("q", paging=spillq.paging.load(path))
    queue.enqueue(b"x")
    assert queue.stats().paging_error == "all refused \N{REPLACEMENT CHARACTER}"
    assert drain(queue) == [b"x"]


def test_a_library_is_closed_once_for_each_open(store, tmp_path, capfd):
    code = """#include <unistd.h>
    static const char *opened(const void *s, sq_setup *u) { return write(1, "o", 1) ? 0 : ""; }
    static void closed(void *state) { if (write(1, "c", 1)) return; }"""
    loaded = spillq.paging.load(library(tmp_path, "1, opened, closed", code))
    for name in "abc":
        store.declare_queue(name, paging=loaded)
    store.delete_queue("a")
    store.declare_queue("b", paging="v1")
    assert capfd.readouterr().out == "ooocc"
    store.close()
    assert capfd.readouterr().out == "c"


def test_what_is_not_a_strategy_is_refused_and_changes_nothing(store, tmp_path):
    with pytest.raises(ValueError, match="version 2 of the table"):
        spillq.paging.load(library(tmp_path, "2"))
    (tmp_path / "empty.c").write_text("int other;")
    for path in (build_library(tmp_path / "e.so", tmp_path / "empty.c"), tmp_path / "empty.c"):
        with pytest.raises(ValueError, match="is not a paging strategy"):
            spillq.paging.load(path)
    (other := tmp_path / "other").mkdir()
    code = 'static const char *refuse(const void *s, sq_setup *u) { return "no licence"; }'
    for paging, error, text in [
        (spillq.paging.load(library(other, "1, refuse", code)), ValueError, "no licence"),
        (Erratic, TypeError, "the class Erratic"),
        (strategy(print, batch=0), ValueError, "batch"),
    ]:
        with pytest.raises(error, match=text):
            store.declare_queue("q", paging=paging)
    assert not store.queues


def test_a_rebuilt_library_is_not_taken_for_the_one_that_is_loaded(tmp_path):
    path = library(tmp_path, "1")
    assert spillq.paging.load(path)._table == spillq.paging.load(path)._table
    path.unlink()
    with pytest.raises(ValueError, match="has changed since this process loaded it"):
        spillq.paging.load(library(tmp_path, "1", "int other = 1;"))


def test_a_pager_is_dead_after_its_hook(store):
    kept = []
    store.declare_queue("q", paging=strategy(lambda pager, _: kept.append(pager)))
    with pytest.raises(RuntimeError, match="only inside its hook"):
        kept[0].move(Stage.DISK, Stage.Q1)


@pytest.mark.parametrize("call", ["enqueue", "switch", "delete", "close"])
def test_a_hook_may_call_the_store(store, call):
    outcomes = []

    def hook(pager, activity):
        if activity.arrived and not outcomes:
            {
                "enqueue": lambda: store.queues["q"].enqueue(b"inner"),
                "switch": lambda: store.declare_queue("q", paging="v1"),
                "delete": lambda: store.delete_queue("q"),
                "close": store.close,
            }[call]()
            outcomes.append(pager.move(Stage.ARRIVED, Stage.DISK).outcome)

    assert store.declare_queue("q", paging=strategy(hook)).enqueue(b"outer") == 1
    assert outcomes == ["moved" if call == "enqueue" else "failed"]


def test_a_slow_hook_holds_up_only_its_caller(store):
    entered, released = threading.Event(), threading.Event()

    def hook(_, activity):
        if activity.arrived and not entered.is_set():
            entered.set()
            released.wait()

    queue = store.declare_queue("q", paging=strategy(hook))
    caller = threading.Thread(target=queue.enqueue, args=[b"first"])
    caller.start()
    entered.wait()
    queue.enqueue(b"second")
    assert drain(queue) == [b"first", b"second"]
    store.close()
    released.set()
    caller.join()


def test_ctrl_c_in_a_hook_reaches_the_program_and_dismisses_nothing(store):
    def hook(_, activity):
        if activity.arrived:
            signal.default_int_handler(signal.SIGINT, None)

    queue = store.declare_queue("q", paging=strategy(hook))
    with pytest.raises(KeyboardInterrupt):
        str(queue.enqueue(b"x"))
    assert (queue.stats().paging_error, drain(queue)) == (None, [b"x"])


def test_a_program_can_exit_with_strategies_in_use(path):
    def leave(path):
        from paging_tools import Erratic

        store = spillq.open(path)
        spillq.kept = queue = store.declare_queue("q", paging=Erratic())
        queue.enqueue_many([b"x"] * 100)

        def churn():
            while True:
                queue.requeue_many(queue.fetch_many(5))

        threading.Thread(target=churn, daemon=True).start()
        print("done")

    assert run(leave, path) == "done"


@pytest.mark.parametrize("sync", ["background", "always"])
def test_threads_share_queues_of_every_strategy(open_store, sync):
    store = open_store(memory_budget=400 * KIB, clock=None, sync=sync)
    pagings = ["v1", "lazy", "v2", Erratic(), spillq.V1(segment_entries=8)]
    queues = [store.declare_queue(f"q{n}", paging=paging) for n, paging in enumerate(pagings)]
    sent, got = numbered(600, 700), [[] for _ in queues]

    def produce(part):
        for number, body in enumerate(sent[part::2]):
            store.fanout(queues, body, persistent=number % 5 == 0)

    def consume(number):
        queue = queues[number]
        while len(got[number]) < len(sent):
            batch = queue.fetch_many(7, timeout=1)
            queue.requeue_many(batch[3:])
            queue.ack_many(batch[:3])
            got[number] += [delivery.body for delivery in batch[:3]]
            if len(got[number]) % 50 == 0:
                store.declare_queue(queue.name, paging=pagings[len(got[number]) // 50 % 5])

    run_in_threads(
        *(functools.partial(produce, part) for part in range(2)),
        *(functools.partial(consume, number) for number in range(len(queues))),
    )
    for queue, delivered in zip(queues, got, strict=True):
        assert sorted(delivered) == sorted(sent)
        check_stages(queue)
