"""What workloads do, in virtual time, against results worked out from their definitions."""

import statistics
from array import array
from itertools import pairwise

import pytest
from lab_tools import due_times, run_here
from store_tools import MIB

from spillq.lab._errors import RunError
from spillq.lab._run.journal import ACKED, ENQUEUE, FETCH, REJECTED, SETTLE
from spillq.lab._run.on_spillq import SpillqEngine
from spillq.lab._workload import arrivals, definition
from spillq.lab._workload.replay import Replay

EVEN = 'arrivals = "even"\nbody = 100\n'
DRAIN = '[[phase]]\nseconds = 9\nconsume = "max"\n'
every_engine = pytest.mark.parametrize("store", ["v2", "lmdb", "optimal"])


@every_engine
def test_a_slow_consumer_leaves_the_difference(tmp_path, store):
    run = run_here(tmp_path, f"{EVEN}[[phase]]\nseconds = 1\npublish = 100\nconsume = 25", store)
    assert due_times(run, ENQUEUE) == list(range(0, 1000, 10))
    assert due_times(run, FETCH) == list(range(0, 1000, 40))
    assert due_times(run, ACKED) == list(range(0, 250, 10))  # when each was sent
    assert (run.published_bytes, run.delivered_bytes, run.left, run.seconds) == (10000, 2500, 75, 1)
    last = run.samples[-1]
    assert (last.ready, last.backlog_bytes) == (75, 7500)
    assert last.oldest_age == (pytest.approx(0.75) if store == "v2" else None)


@every_engine
def test_a_straggler_alone_falls_behind_in_a_fanout(tmp_path, store):
    phase = '[[phase]]\nseconds = 1\npublish = 100\nconsume = "max"\nstraggler = 10'
    run = run_here(tmp_path, f'{EVEN}queues = 3\nrouting = "fanout"\n{phase}', store)
    assert (run.published, run.acked, run.left) == (100, 210, 90)


@every_engine
def test_requeued_messages_come_back_first(tmp_path, store):
    fill = "[[phase]]\nseconds = 0.1\npublish = 100\n"
    storm = "[[phase]]\nseconds = 0.3\nconsume = 40\nbatch = 4\nhold = 0.05\nrequeue = 1\n"
    run = run_here(tmp_path, EVEN + fill + storm + DRAIN, store)
    assert (due_times(run, FETCH)[:3], due_times(run, SETTLE)) == ([100, 200, 300], [150, 250, 350])
    assert (run.requeued, run.delivered) == (12, 22)
    assert due_times(run, ACKED) == list(range(0, 100, 10))
    assert run.seconds < 0.41  # It ends with its last message.


@every_engine
def test_messages_expire_but_not_while_held(tmp_path, store):
    fill = "[[phase]]\nseconds = 0.1\npublish = 100\n"
    hold = "[[phase]]\nseconds = 0.01\nconsume = 1\nbatch = 3\nhold = 1\n[[phase]]\nseconds = 2\n"
    run = run_here(tmp_path, f"{EVEN}ttl = 0.5\n{fill}{hold}", store)
    assert (run.acked, run.expired, run.left) == (3, 7, 0)


def test_rejected_producers_retry_at_a_fixed_pace_and_then_give_up(tmp_path):
    admission = "[admission]\nlimit = 2\nattempts = 3\nretry_after = 0.002\n"
    run = run_here(tmp_path, f"{EVEN}{admission}[[phase]]\nseconds = 0.4\npublish = 10")
    assert due_times(run, REJECTED) == [200, 202, 204, 300, 302, 304]
    assert (run.published, run.rejected, run.abandoned) == (2, 6, 2)


def test_backoff_doubles_up_to_its_ceiling_and_a_retry_keeps_its_first_time(tmp_path):
    admission = "[admission]\nlimit = 1\nattempts = 999\nbackoff = true\nmax_backoff = 0.016\n"
    phases = f"[[phase]]\nseconds = 0.02\npublish = 100\n[[phase]]\nseconds = 1\n{DRAIN}"
    run = run_here(tmp_path, EVEN + admission + phases)
    gaps = [later - earlier for earlier, later in pairwise(due_times(run, REJECTED))]
    assert all(gap <= min(16, 2 * 2**number) for number, gap in enumerate(gaps))
    assert 6 < statistics.mean(gaps[3:]) < 10
    assert due_times(run, ACKED) == [0, 10]


def test_a_trace_gives_the_times_and_sizes(tmp_path):
    replay = Replay(array("q", [0, 7_000_000]).tobytes(), array("q", [10, 5000]).tobytes())
    run = run_here(tmp_path, DRAIN, replay=replay)
    assert (due_times(run, ENQUEUE), run.delivered_bytes) == ([0, 7], 5010)


def replay_of(due, **columns):
    packed = {name: array("q", values).tobytes() for name, values in columns.items()}
    return Replay(array("q", [at * 1_000_000 for at in due]).tobytes(), b"", **packed)


@every_engine
def test_a_trace_gives_each_message_its_queue_priority_and_ttl(tmp_path, store):
    replay = replay_of(
        [0, 1, 2, 3, 4],
        queues=[0, 0, 1, 0, 0],
        priorities=[0, 2, 0, 1, 2],
        ttls=[-1, -1, -1, -1, 9_000_000],
    )
    idle = "[[phase]]\nseconds = 0.1\n[[phase]]\nseconds = 1\nconsume = 100\n"
    run = run_here(tmp_path, f"queues = 2\npriority = 2\nttl = 1\n{idle}", store, replay=replay)
    assert (due_times(run, ACKED), run.expired) == ([1, 2, 3, 0], 1)


@pytest.mark.parametrize(("consumers", "acks"), [(1, [30, 35, 45]), (2, [6, 16, 30])])
def test_a_service_time_keeps_a_consumer_busy(tmp_path, consumers, acks):
    replay = replay_of([0, 1, 2], services=[30_000_000, 5_000_000, 10_000_000])
    run = run_here(tmp_path, f"consumers = {consumers}\n{DRAIN}", replay=replay)
    assert due_times(run, SETTLE) == acks


def test_poisson_arrivals_have_their_rate_and_follow_the_seed():
    workload = definition.parse("[[phase]]\nseconds = 10\npublish = 1000", "w")
    first, again, other = ([a[0] for a in arrivals.arrivals(workload, None, s)] for s in (1, 1, 2))
    assert first == again != other
    gaps = [later - earlier for earlier, later in pairwise(first)]
    assert statistics.mean(gaps) == pytest.approx(1e6, rel=0.05)
    assert statistics.stdev(gaps) == pytest.approx(1e6, rel=0.05)


@pytest.mark.parametrize("name", definition.built_in_names())
def test_every_store_sees_the_same_history(tmp_path, name):
    workload = definition.scaled(definition.load(name), length=0.15, load=0.1)
    stores = ("v1", "lazy", "v2", "trickle", "lmdb", "optimal")
    runs = [run_here(tmp_path, workload, store) for store in stores]
    histories = [(due_times(run, ACKED), run.expired, run.left, run.requeued) for run in runs]
    assert runs[0].acked > 0
    assert histories == [histories[0]] * 6


def test_a_pinned_target_pages_out_and_the_stages_add_up(tmp_path):
    phases = "[[phase]]\nseconds = 0.1\npublish = 3000\n[[phase]]\nseconds = 0.1\nram_target = 100"
    workload = f'arrivals = "even"\nbody = 5000\npersistent = false\n{phases}'
    run = run_here(tmp_path, workload, "v1", budget=64 * MIB)
    assert all(sum(sample.stages) == sample.ready for sample in run.samples)
    assert (run.page_outs, run.samples[-1].stages) == (200, (0, 0, 0, 200, 100))


def test_a_long_run_keeps_few_samples_but_still_sees_a_short_peak(tmp_path):
    quiet, spike = "[[phase]]\nseconds = 20.003\n", "[[phase]]\nseconds = 0.001\npublish = 9000\n"
    run = run_here(tmp_path, f"{EVEN}{quiet}{spike}[[phase]]\nseconds = 0.01\n{DRAIN}")
    assert 200 <= len(run.samples) <= 401
    assert {round(b.seconds - a.seconds, 6) for a, b in pairwise(run.samples[:-1])} == {0.08}
    assert (run.peak_ready, max(sample.ready for sample in run.samples)) == (9, 0)


@pytest.mark.parametrize(("routing", "publish"), [("spread", 10_000), ("fanout", 20)])
def test_the_peaks_are_right_with_more_queues_than_can_be_sampled(tmp_path, routing, publish):
    fill = f"[[phase]]\nseconds = 0.05\npublish = {publish}\n"
    run = run_here(tmp_path, f'queues = 500\nrouting = "{routing}"\n{EVEN}{fill}{DRAIN}')
    assert (run.peak_ready, run.peak_backlog_bytes) == (500, 5 * publish)
    assert 0.03 < run.peak_oldest_age <= 0.051


def test_a_lost_message_fails_the_run(tmp_path, monkeypatch):
    def fetch_and_lose_one(self, queue, count):
        self.queues[queue].ack_many(self.queues[queue].fetch_many(1))
        return self.queues[queue].fetch_many(count)

    monkeypatch.setattr(SpillqEngine, "fetch", fetch_and_lose_one)
    with pytest.raises(RunError, match="Of 10 messages, 5 were acked, 0 expired and 0 are left"):
        run_here(tmp_path, f"{EVEN}[[phase]]\nseconds = 0.1\npublish = 100\n{DRAIN}")
