"""What SpillqHuey adds to huey. `make host-suites` runs huey's own tests on it."""

import contextlib
import os
import random
import runpy
import signal
import subprocess
import sys
from datetime import datetime, timedelta

import pytest
from huey import chord
from huey.exceptions import TaskException
from store_tools import PATIENCE, run_in_threads, wait_until

import spillq
from spillq.contrib.huey import SpillqHuey

NOON = datetime(2030, 1, 1, 12)


@pytest.fixture
def make_huey(path):
    with contextlib.ExitStack() as opened:

        def make_huey(**options):
            made = SpillqHuey("app", path=path, blocking=False, **options)
            opened.callback(made.storage.close)
            return made

        yield make_huey


@pytest.fixture
def huey(make_huey):
    return make_huey()


def work(huey):
    """As a worker does, until no task is left."""
    while (task := huey.dequeue()) is not None:
        huey.execute(task)
        huey.ack(task)


def die(huey):
    """To the store, that is a death: whatever has not been acked is ready again."""
    huey.storage.close()


APP = """
import os, signal
from pathlib import Path
from spillq.contrib.huey import SpillqHuey

here = Path(__file__).parent
huey = SpillqHuey("app", path=here / "store", read_timeout=0.05)

def add(a, b):
    with huey.lock_task(f"{a}"):
        if a == 7 and not (here / "killed").exists():
            (here / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return a + b

add.__module__ = "app"
add = huey.task()(add)
"""


@contextlib.contextmanager
def consumer(folder, *flags):
    command = [sys.executable, "-m", "huey.bin.huey_consumer", "app.huey", "-q", "-w2", *flags]
    with subprocess.Popen(command, cwd=folder, start_new_session=True) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("workers", ["thread", "process"])
def test_a_task_whose_worker_is_killed_comes_back(tmp_path, workers):
    (tmp_path / "app.py").write_text(APP)
    app = runpy.run_path(tmp_path / "app.py")
    add = app["add"]
    with contextlib.ExitStack() as stack:
        stack.callback(app["huey"].storage.close)
        first = stack.enter_context(consumer(tmp_path, "-k", workers))
        wait_until((tmp_path / "store").exists)  # so that the consumer owns the store
        results = [add.schedule((0, 1), delay=0.01), *(add(number, 1) for number in range(1, 30))]
        if workers == "thread":
            assert first.wait(PATIENCE) == -signal.SIGKILL
            stack.enter_context(consumer(tmp_path))
        sums = [result.get(blocking=True, timeout=PATIENCE, max_delay=0.05) for result in results]
    assert (sums, (tmp_path / "killed").exists()) == (list(range(1, 31)), True)


def test_a_task_that_comes_back_frees_its_own_lock_and_no_other(huey):
    runs = []

    @huey.task()
    def job():
        huey.lock_task("mine").acquire()
        runs.append(None)
        return "done"

    huey.lock_task("another's").acquire()
    result = job()
    huey.execute(huey.dequeue())
    die(huey)
    work(huey)
    assert (len(runs), result.get(), huey.is_locked("another's")) == (2, "done", True)


@pytest.mark.parametrize("twice", [0, 1, 2])
def test_a_member_of_a_chord_that_runs_twice_counts_once(huey, path, twice):
    gathered = []
    member, gather = huey.task()(abs), huey.task(name="gather")(lambda each: gathered.append(each))
    huey.enqueue(chord([member.s(number) for number in (1, 2, 3)], gather))
    for _ in range(twice):
        huey.execute(task := huey.dequeue())
        huey.ack(task)
    huey.execute(huey.dequeue())
    die(huey)
    work(huey)
    die(huey)
    assert gathered == [[1, 2, 3]]
    with spillq.open(path) as store:
        assert [key.rpartition(":")[2] for key in store.namespace("app").table("chords")] == [
            "ended"
        ]


def test_a_task_leaves_the_schedule_only_as_it_joins_the_queue(huey):
    job = huey.task()(abs)
    for number in (1, 2):
        huey.add_schedule(job.s(number, eta=NOON))
    first, _ = huey.read_schedule(NOON)
    huey.enqueue(first)
    die(huey)
    assert [[task.args for task in each] for each in (huey.pending(), huey.scheduled())] == [
        [(1,)],
        [(2,)],
    ]


def test_a_scheduled_task_that_cannot_be_enqueued_stays_scheduled(huey):
    huey.add_schedule(huey.task()(abs).s(1, eta=NOON, priority=0.5))
    with pytest.raises(ValueError, match="whole number"):
        huey.enqueue(*huey.read_schedule(NOON))
    assert (huey.pending_count(), huey.scheduled_count()) == (0, 1)


def test_the_schedule_is_in_order_to_the_microsecond_at_any_date(huey):
    chance, storage = random.Random(17), huey.storage
    times = [NOON + timedelta(seconds=chance.uniform(0, 4)) for _ in range(100)]
    times += [datetime.max, datetime(2200, 1, 1), datetime(1969, 1, 1), datetime.min]
    for time in times:
        storage.add_to_schedule(time.isoformat().encode(), time)
    times.sort()
    expected = [time.isoformat().encode() for time in times]
    assert storage.scheduled_items() == expected
    for start, end in ((0, 1), (1, 40), (40, 41), (41, 103), (103, 104)):
        assert storage.read_schedule(times[end - 1]) == expected[start:end]


def test_a_task_that_ends_its_thread_comes_back(huey):
    huey.task()(sys.exit)()
    with pytest.raises(SystemExit):
        work(huey)
    wait_until(huey.pending_count)


def test_an_interrupted_task_comes_back_though_its_worker_lives_on(make_huey):
    huey = make_huey(read_timeout=0)

    @huey.task()
    def job():
        raise KeyboardInterrupt  # as SIGTERM does in a process worker

    job()
    huey.execute(task := huey.dequeue())
    huey.ack(task)
    wait_until(huey.pending_count)


@pytest.fixture
def worker(huey):
    """The huey as a process worker has it."""
    huey.create_consumer(worker_type="process")
    return huey


def test_a_process_worker_stores_a_result_and_acks_in_one_step(worker):
    @worker.task(context=True)
    def job(number, task):
        worker.revoke(task)
        assert worker.restore(task)
        worker.revoke(task)  # too late, so it is cleared
        return 1 // number or None

    good, bad, _ = job(1), job(0), job(2)
    for _ in range(3):
        worker.execute(task := worker.dequeue())
    worker.ack(task)
    die(worker)
    assert (worker.pending_count(), set(worker.all_results())) == (0, {good.id, bad.id})
    assert good.get() == 1
    with pytest.raises(TaskException, match="ZeroDivisionError"):
        bad.get()


@pytest.mark.parametrize("follower", ["hook", "signal", "any signal", "pipeline"])
def test_what_follows_a_task_finds_its_result_and_precedes_its_ack(worker, follower):
    job, seen = worker.task()(abs), []
    task = job.s(-1)
    connect = {
        "hook": worker.post_execute(),
        "signal": worker.signal("complete"),
        "any signal": worker.signal(),
        "pipeline": lambda _: task.then(job),
    }
    connect[follower](lambda *_: seen.append(worker.result(task.id, preserve=True)))
    worker.enqueue(task)
    worker.execute(worker.dequeue())
    die(worker)
    assert worker.dequeue().id == task.id
    assert seen[-1:] == ([] if follower == "pipeline" else [1])


def test_a_process_worker_retries_and_heeds_revocations(worker):
    runs = []

    @worker.task(retries=1)
    def job(name):
        runs.append(name)
        return 1 // (len(runs) - 1)

    kept = job("kept")
    job("revoked").revoke()
    work(worker)
    job.revoke()
    job("revoked with all")
    work(worker)
    assert (runs, kept.get()) == (["kept", "kept"], 1)


def test_an_unknown_option_is_refused_before_the_first_use(make_huey):
    with pytest.raises(TypeError, match="filename"):
        make_huey(filename="huey.db")


def test_a_task_that_keeps_killing_its_worker_is_set_aside(make_huey, path):
    (earlier := make_huey()).storage.enqueue(b"poison")
    die(earlier)
    huey, taken = make_huey(delivery_limit=2), 0
    while huey.storage.reserve()[0]:
        taken += 1
        die(huey)
    die(huey)
    with spillq.open(path) as store:
        assert (taken, store.namespace("app").queues["dead"].fetch().body) == (3, b"poison")


def test_threads_count_and_pop_without_loss(make_huey):
    storage, counted, popped = make_huey(sync="always").storage, [], []

    def run():
        for _ in range(10):
            counted.append(storage.incr("n"))
        popped.append(storage.pop_data("k"))

    storage.put_data("k", b"v")
    run_in_threads(run, run, run)
    assert (sorted(counted), popped.count(b"v")) == (list(range(1, 31)), 1)
