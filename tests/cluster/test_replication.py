"""What a cluster keeps, as its nodes come, go and change roles."""

import asyncio
import contextlib
import errno
import fcntl
import json
import shutil
import threading
import time

import pytest
from click.testing import CliRunner
from msgspec import structs
from store_tools import (
    KIB,
    MIB,
    TO_DEAD,
    bodies,
    body_for,
    drain,
    numbered,
    replace_scattered,
    take_all_free_space,
    wait_until,
)

import spillq
from spillq import _cli, aio
from spillq.cluster import ClusterError, _copying, _election, _leading, _link, _node, _shipping
from spillq.cluster import _messages as m
from spillq.cluster._directory import Directory
from spillq.cluster._record import Registry

NO_ROOM = OSError(errno.ENOSPC, "No space left on device")


def fill(store, sent, name="q"):
    store.declare_queue(name).enqueue_many(sent)
    store.sync()


def verify(path):
    result = CliRunner().invoke(_cli.main, ["verify", str(path)])
    assert result.exit_code == 0, result.output


def alone(path, name="q"):
    verify(path)
    with spillq.open(path) as store:
        return drain(store.queues[name])


def test_every_kind_of_state_is_on_each_node_and_opens_alone(three):
    _, store = three.leader()
    dead, queue = store.declare_queue("dead"), store.declare_queue("q", max_priority=3, **TO_DEAD)
    store.declare_queue("gone", durable=False).enqueue(b"transient")
    large = [body_for(n, size) for n, size in enumerate([70 * KIB, 600 * KIB, 3 * MIB])]
    queue.enqueue(b"acked"), queue.enqueue(b"rejected"), queue.enqueue_many(large)
    queue.ack(queue.fetch()), queue.reject(queue.fetch())
    queue.enqueue(b"urgent", priority=3), queue.enqueue(b"later", delay=600)
    store.fanout([queue, dead], b"shared")
    store.namespace("tenant").table("results").put(b"key", b"value")
    store.sync()
    three.stop("bca")
    for name in "abc":
        verify(three.home / name)
        with spillq.open(three.home / name) as copy:
            assert sorted(copy.queues) == ["dead", "q"]
            assert drain(copy.queues["q"]) == [b"urgent", *large, b"shared"]
            assert drain(copy.queues["dead"]) == [b"rejected", b"shared"]
            assert copy.queues["q"].stats().delayed == 1
            assert copy.namespace("tenant").table("results").get(b"key") == b"value"


def test_followers_keep_more_keys_than_their_caches_hold(nodes):
    options = {"memory_budget": 2 * MIB, "segment_size": MIB}
    nodes.start("ab", **options)
    nodes.await_in_sync("ab")
    queue = nodes.running["a"].wait_to_lead().declare_queue("q")
    latest = replace_scattered(queue, b"first") | replace_scattered(queue, b"second")
    nodes.start("c", **options)
    latest |= replace_scattered(queue, b"third")
    nodes.running["a"].wait_to_lead().sync()
    store = nodes.lead_with("b")
    latest |= replace_scattered(store.queues["q"], b"fourth")
    store.sync()
    nodes.await_in_sync("abc")
    nodes.stop("cab")
    for name in "abc":
        assert sorted(alone(nodes.home / name)) == sorted(latest.values())


def test_a_handover_keeps_the_order_redelivers_what_was_held_and_never_reuses_an_id(three):
    _, old = three.leader()
    sent = numbered(100)
    fill(old, sent)
    held, queue = old.queues["q"].fetch(), old.queues["q"]
    lost = queue.enqueue(b"transient", persistent=False)
    new = three.lead_with("b")
    for call in (lambda: queue.ack(held), lambda: queue.enqueue(b"x"), old.sync, queue.fetch):
        with pytest.raises(spillq.NotLeaderError, match="handed over to b"):
            call()
    assert new.queues["q"].enqueue(b"next") > lost + 2**30
    new.sync()
    again = new.queues["q"].fetch_many(200)
    assert (bodies(again), again[0].redelivered) == ([*sent, b"next"], True)


def test_churn_through_compaction_and_handovers_leaves_small_equal_stores(three):
    kept = []
    for name in "bca":
        _, store = three.leader()
        slow, fast = store.declare_queue("q"), store.declare_queue("fast")
        for turn in range(40):
            kept.append(body_for(len(kept), 300))
            slow.enqueue(kept[-1])
            fast.enqueue_many([bytes(1000)] * 50, persistent=turn % 3 > 0)
            fast.purge() if turn % 5 == 0 else fast.ack_many(fast.fetch_many(50))
        store.compact()
        three.lead_with(name)

    def log_bytes(name):
        while True:
            with contextlib.suppress(FileNotFoundError):  # the node deletes segments meanwhile
                files = (three.home / name).glob("*.seg")
                return sum(file.stat().st_blocks * 512 for file in files)

    wait_until(lambda: max(map(log_bytes, "bc")) < 2 * MIB)  # of 6 MB
    three.stop("bca")
    assert [alone(three.home / name) for name in "abc"] == [kept] * 3


def test_a_store_that_exists_founds_the_cluster(nodes):
    sent = numbered(5000)
    with spillq.open(nodes.home / "a") as store:
        fill(store, sent)
    nodes.start("a")
    assert nodes.running["a"].wait_to_lead(0.3) is None
    nodes.start("b")
    assert drain(nodes.lead_with("b").queues["q"]) == sent


@pytest.mark.parametrize("how", ["log", "log that is gone", "wiped disk"])
def test_a_node_that_was_away_catches_up_across_terms(three, monkeypatch, caplog, how):
    caplog.set_level("INFO")
    if how == "log that is gone":
        monkeypatch.setattr(_leading, "KEPT_FOR_ABSENT", 0)
    fill(three.leader()[1], [b"before"])
    three.wipe("c") if how == "wiped disk" else three.stop("c")
    for leader in "ab":
        store = three.lead_with(leader)
        fill(store, [leader.encode()])
        for _ in range(0 if how == "log" else 3):
            fill(store, [bytes(1000)] * 300, "passing")
            store.queues["passing"].purge()
            store.compact()
    caplog.clear()
    three.start("c")
    assert drain(three.lead_with("c").queues["q"]) == [b"before", b"a", b"b"]
    assert ("copying the store" in caplog.text) == (how != "log")


def test_without_a_majority_nothing_is_confirmed_or_shown(three):
    _, store = three.leader()
    fill(store, [b"confirmed"])
    queue, table = store.queues["q"], store.table("t")
    three.stop("bc")
    wait_until(lambda: store.stats().alarms == ("majority",))
    id = queue.enqueue(b"waiting")
    table.put(b"key", b"value")
    read = []
    reader = threading.Thread(target=lambda: read.append(table.get(b"key")))
    reader.start()
    with pytest.raises(spillq.QueueFullError, match="alarm on majority"):
        store.producer().enqueue(queue, b"held back", timeout=0)
    assert bodies(queue.fetch_many(5)) == [b"confirmed"]
    assert (queue.fetch(), store.wait_confirmed(id, 0), read) == (None, False, [])
    assert not three.running["a"].has_majority
    three.start("c")
    assert store.wait_confirmed(id, 30)
    reader.join()
    assert (queue.fetch().body, read) == (b"waiting", [b"value"])
    wait_until(lambda: store.stats().alarms == ())


def test_a_tail_that_was_never_confirmed_is_cut(three, monkeypatch):
    monkeypatch.setattr(_leading, "LAST_SYNC", 0.05)
    _, store = three.leader()
    fill(store, [b"confirmed"])
    three.stop("bc")
    store.queues["q"].enqueue_many([bytes(50 * KIB)] * 5)  # over several segments
    three.stop("a")
    three.start("bc")
    fill(three.leader()[1], [b"next"])
    three.start("a")
    three.await_in_sync("abc")
    three.stop("a")
    assert alone(three.home / "a") == [b"confirmed", b"next"]


@pytest.mark.parametrize("order", ["fifo", "lifo"])
def test_a_fetch_returns_only_what_is_confirmed(three, order):
    _, store = three.leader()
    queue = store.declare_queue("q", order=order)
    stop = threading.Event()

    def publish():
        while not stop.wait(0.0002):
            queue.enqueue(b"x")

    async def fetch_on_a_loop():
        async with aio.Store(store) as served:
            for _ in range(30):
                assert (await served.queues["q"].fetch(None)).id <= store.confirmed
            stop.set()
            publisher.join()

    publisher = threading.Thread(target=publish)
    publisher.start()
    try:
        for count in [1, 50] * 30:
            assert max(each.id for each in queue.fetch_many(count, timeout=None)) <= store.confirmed
        asyncio.run(fetch_on_a_loop())
    finally:
        stop.set()


def spoil(path, body):
    (segment,) = [file for file in path.glob("*.seg") if body in file.read_bytes()]
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(body))
        file.write(b"?")


@pytest.mark.parametrize("found_by", ["a fetch", "a copy"])
def test_a_damaged_leader_steps_aside_and_is_mended(three, found_by):
    sent = [b"the body that rots", *[bytes(1000)] * 200]
    fill(three.leader()[1], sent)
    store = three.lead_with("b")
    spoil(three.home / "b", sent[0])
    if found_by == "a fetch":
        with pytest.raises(spillq.CorruptionError):
            store.queues["q"].fetch()
    else:
        three.wipe("c")
        three.start("c")
    wait_until(lambda: three.cluster.status().leader not in (None, "b"))
    three.await_in_sync("abc")
    three.stop("abc")
    assert [alone(three.home / name) for name in "abc"] == [sent] * 3


def test_a_damaged_leader_keeps_its_store_while_no_other_node_has_one(nodes, caplog):
    nodes.start("ab")
    nodes.await_in_sync("ab")
    _, store = nodes.leader()
    fill(store, [b"sound"])
    fill(store, [b"the body that rots", *[bytes(1000)] * 200], "rotten")
    store = nodes.lead_with("b")
    spoil(nodes.home / "b", b"the body that rots")
    nodes.wipe("a")
    nodes.start("a")
    wait_until(lambda: caplog.text.count("node a does not follow: in ") >= 2)
    assert store.queues["q"].fetch().body == b"sound"


def test_a_node_with_no_room_for_a_copy_says_so_and_tries_again(nodes, monkeypatch, caplog):
    def full(_):
        raise NO_ROOM

    with monkeypatch.context() as patch:
        patch.setattr(_copying.IncomingCopy, "_sync", full)
        nodes.start("ab")
        wait_until(lambda: "cannot keep a copy of the store: [Errno 28]" in caplog.text)
    nodes.await_in_sync("ab")


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
def test_a_node_on_a_full_disk_is_elected_again_and_drains(nodes, mount, kind):
    nodes.home, sent = mount(kind), numbered(500)
    nodes.start("a", replicas=1)
    _, store = nodes.leader()
    fill(store, sent)
    take_all_free_space(nodes.home)
    store.close()
    assert drain(nodes.leader()[1].queues["q"]) == sent
    nodes.stop("a")


def fail_on(patch, path, step, error):
    """Fails a step of each node's directory that is at or under the path."""
    usual = getattr(Directory, step)

    def fail_if_there(directory, *arguments, **options):
        if directory.path.is_relative_to(path):
            raise error
        return usual(directory, *arguments, **options)

    patch.setattr(Directory, step, fail_if_there)


@pytest.mark.parametrize(
    ("step", "error"),
    [
        ("_write_identity", NO_ROOM),
        ("follow", spillq.DiskFullError("No space left on device")),
    ],
)
def test_a_node_with_no_room_for_an_election_lets_another_lead_and_returns(
    three, monkeypatch, caplog, step, error
):
    full = three.home / ("a" if step == "follow" else "b")
    monkeypatch.setattr(_node, "YIELD_FOR", 0.5)
    fill(three.leader()[1], [b"kept"])
    with monkeypatch.context() as patch:
        fail_on(patch, full, step, error)
        assert three.cluster.hand_over("b", timeout=60) != full.name
        wait_until(lambda: "until its disk has room" in caplog.text)
        fill(three.leader()[1], [b"meanwhile"])
    assert drain(three.lead_with(full.name).queues["q"]) == [b"kept", b"meanwhile"]


def test_a_node_with_no_room_for_a_term_wins_none_and_starts_all_the_same(three, monkeypatch):
    write, winners = Registry.write, set()

    def note_winner(registry, view, record, *arguments, **options):
        winners.add(record.leader)
        return write(registry, view, record, *arguments, **options)

    monkeypatch.setattr(Registry, "write", note_winner)
    monkeypatch.setattr(_node, "YIELD_FOR", 0.5)
    fill(three.leader()[1], [b"kept"])
    with monkeypatch.context() as patch:
        fail_on(patch, three.home / "b", "_write_identity", NO_ROOM)
        three.cluster.hand_over("b", timeout=60)
        assert "b" not in winners
        three.stop("b")
        three.start("b")
        record = three.running["b"]._view.record
        address = record.members["b"].peer_address
        with three.cluster._credentials.dial(record.id, "b", address) as link:
            link.send(m.Lead(record.term - 1, record.lineage, 0, None))
            with pytest.raises(_link.LinkError):
                link.expect(m.Holding)
    assert drain(three.lead_with("b").queues["q"]) == [b"kept"]


@pytest.mark.parametrize("has_etcd_later", [True, False])
def test_nodes_with_no_room_to_save_a_change_to_the_set_go_on_and_save_it_later(
    three, has_etcd_later
):
    def saved_serials():
        files = [three.home / name / "spillq.node" for name in "ab"]
        return {json.loads(file.read_bytes())["serial"] for file in files}

    _, store = three.leader()
    fill(store, [b"before"])
    with pytest.MonkeyPatch.context() as patch:
        fail_on(patch, three.home, "_write_identity", NO_ROOM)
        three.stop("c")
        fill(store, [b"after"])
        assert drain(store.queues["q"]) == [b"before", b"after"]
        store.sync()
        serial = three.running["a"]._view.record.serial
        assert max(saved_serials()) < serial
        with contextlib.nullcontext() if has_etcd_later else three.without_etcd("a"):
            patch.undo()
            wait_until(lambda: saved_serials() == {serial})


def test_no_error_ends_the_thread_that_sends_to_a_follower(three, monkeypatch):
    ask, errors = _shipping.Sender._ask, [MemoryError()]

    def ask_or_fail(*arguments):
        with contextlib.suppress(IndexError):
            raise errors.pop()
        ask(*arguments)

    monkeypatch.setattr(_shipping.Sender, "_ask", ask_or_fail)
    _, store = three.leader()
    assert store.wait_confirmed(store.declare_queue("q").enqueue(b"x"), 30)
    assert not errors
    three.await_in_sync("abc")


def test_an_alarm_s_callback_may_wait_for_a_confirm_while_a_follower_goes(three):
    _, store = three.leader()
    queue, confirmed = store.declare_queue("q"), []

    def callback(_):
        time.sleep(2 * _leading.TICK)  # so that the leader's thread has come to the alarms
        three.stop("c")
        confirmed.append(store.wait_confirmed(queue.enqueue(b"alarm"), 30))

    store.add_alarm("memory", 1, callback=callback)
    wait_until(lambda: confirmed)
    assert confirmed == [True]


def roll_back(nodes, name):
    shutil.rmtree(nodes.home / name)
    (nodes.home / "snapshot").rename(nodes.home / name)


@pytest.fixture
def rolled_back(three):
    """All three are stopped and in the set, but b has only the first of two messages."""
    fill(three.leader()[1], [b"first"])
    shutil.copytree(three.home / "b", three.home / "snapshot")
    fill(three.leader()[1], [b"second"])
    three.await_in_sync("abc")
    three.stop_together()
    roll_back(three, "b")
    return three


@pytest.mark.parametrize("successor", [None, "b"])
def test_a_disk_that_was_rolled_back_is_not_elected(rolled_back, successor):
    rolled_back.cluster._change(lambda record: structs.replace(record, successor=successor))
    rolled_back.start("b")
    assert rolled_back.running["b"].wait_to_lead(0.3) is None
    rolled_back.start("c")
    name, store = rolled_back.leader()
    assert (name, drain(store.queues["q"])) == ("c", [b"first", b"second"])


def test_a_disk_that_was_rolled_back_waits_for_a_node_that_cannot_stand(
    rolled_back, monkeypatch, caplog
):
    monkeypatch.setattr(_node, "ETCD_IS_RECENT", 0)
    rolled_back.start("c")
    with rolled_back.without_etcd("c"):
        caplog.clear()
        rolled_back.start("b")
        stale = rolled_back.running["b"]
        wait_until(lambda: "c has a longer log" in caplog.text or stale.wait_to_lead(0))
    name, store = rolled_back.leader()
    assert (name, drain(store.queues["q"])) == ("c", [b"first", b"second"])


@pytest.fixture
def two_with_a_snapshot(three):
    """Only a and b are in the set. The snapshot of b has the first of two messages."""
    three.stop("c")
    three.await_in_sync("ab")
    fill(three.leader()[1], [b"first"])
    shutil.copytree(three.home / "b", three.home / "snapshot")
    fill(three.leader()[1], [b"second"])
    return three


def test_a_disk_that_was_rolled_back_waits_for_a_leader_that_has_yet_to_reopen_its_log(
    two_with_a_snapshot, monkeypatch, caplog
):
    nodes = two_with_a_snapshot
    _, store = nodes.leader()
    nodes.stop("b")
    roll_back(nodes, "b")
    with monkeypatch.context() as patch:
        fail_on(patch, nodes.home / "a", "follow", spillq.DiskFullError("No space left on device"))
        store.close()
        wait_until(lambda: "until its disk has room" in caplog.text)
        nodes.start("b")
        stale = nodes.running["b"]
        wait_until(lambda: "a has confirmed messages" in caplog.text or stale._leadership)
    name, store = nodes.leader()
    assert (name, drain(store.queues["q"])) == ("a", [b"first", b"second"])


def test_a_leader_reports_all_that_it_has_confirmed_as_soon_as_its_store_is_closed(
    three, monkeypatch
):
    node, (_, store) = three.running["a"], three.leader()
    fill(store, [b"confirmed"])
    confirmed, held, released = node._report().holding.confirmed, [], threading.Event()
    monkeypatch.setattr(_leading.Leadership, "_tend", lambda _: (held.append(1), released.wait()))
    wait_until(lambda: held)
    store.close()
    report = node._report()
    monkeypatch.undo()
    released.set()
    assert report.holding.confirmed >= confirmed > 0


def test_a_disk_that_was_rolled_back_waits_for_a_slow_answer(
    two_with_a_snapshot, monkeypatch, caplog
):
    nodes, report = two_with_a_snapshot, _node.Node._report

    def report_slowly(node):
        time.sleep(3 * _election.WAIT_FOR_THE_REST * (node.name == "a"))
        return report(node)

    nodes.stop_together()
    roll_back(nodes, "b")
    monkeypatch.setattr(_link, "DIAL_TIMEOUT", 20)
    monkeypatch.setattr(_election, "WAIT_FOR_THE_SET", 20)
    monkeypatch.setattr(_node.Node, "_report", report_slowly)
    nodes.start("a")
    with nodes.without_etcd("a"):
        caplog.clear()
        nodes.start("cb")
        stale = nodes.running["b"]
        wait_until(lambda: "a has a longer log" in caplog.text or stale._leadership)
    name, store = nodes.leader()
    assert (name, drain(store.queues["q"])) == ("a", [b"first", b"second"])


def test_a_node_has_caught_up_only_with_all_that_its_leader_had(three, monkeypatch):
    three.stop("c")
    fill(three.leader()[1], [bytes(1000)] * 20)
    ask, seen = _shipping.Sender._ask, []

    def ask_and_look(sender, *arguments):
        ask(sender, *arguments)
        if sender._name == "c":
            wait_until(lambda: "c" in three.running)
            seen.append(three.running["c"]._following.has_caught_up)

    monkeypatch.setattr(_shipping, "ROUND_BYTES", 8 * KIB)
    monkeypatch.setattr(_shipping.Sender, "_ask", ask_and_look)
    three.start("c")
    wait_until(lambda: True in seen)
    assert seen[:2] == [False, False]


def test_a_node_that_has_kept_up_takes_over_from_one_with_a_longer_log(three, monkeypatch):
    monkeypatch.setattr(_leading, "LAST_SYNC", 0.05)
    _, store = three.leader()
    fill(store, [b"confirmed"])
    with monkeypatch.context() as patch:
        held, released = [], threading.Event()

        def hold(sender, *_):
            held.append(sender)
            released.wait()
            raise OSError

        patch.setattr(_shipping.Sender, "_ask", hold)
        wait_until(lambda: len(held) == 2)
    store.wait_confirmed(store.queues["q"].enqueue(b"only on the leader"), 0.1)
    wait_until(lambda: all(node.lag for node in three.cluster.status().nodes[1:]))
    assert three.cluster.hand_over("b", timeout=60) == "b"
    released.set()
    assert drain(three.leader()[1].queues["q"]) == [b"confirmed"]


def test_a_store_that_was_opened_alone_does_not_rejoin(three):
    three.stop("c")
    spillq.open(three.home / "c").close()
    with pytest.raises(ClusterError, match="opened outside its cluster"):
        three.start("c")


def test_no_command_takes_a_stopped_node_out_of_its_cluster_unasked(nodes):
    nodes.start("a", replicas=1)
    fill(nodes.leader()[1], [b"kept"])
    nodes.stop("a")
    path, backup = str(nodes.home / "a"), str(nodes.home / "backup")
    for words in (["backup", path, backup], ["compact", path], ["purge", path, "q", "--yes"]):
        result = CliRunner().invoke(_cli.main, words)
        assert (result.exit_code, "stopped node of a cluster" in result.output) == (4, True)
    nodes.start("a")
    nodes.leader()
    nodes.stop("a")
    (nodes.home / "a" / "spillq.node").unlink()
    assert CliRunner().invoke(_cli.main, ["backup", path, backup]).exit_code == 0
    assert alone(backup) == [b"kept"]


def test_a_node_outlasts_another_holder_of_its_store_s_lock(nodes, monkeypatch):
    nodes.start("a", replicas=1)
    _, store = nodes.leader()
    fill(store, [b"kept"])
    follow, met = Directory.follow, []

    def follow_while_locked(directory):
        with (directory.path / "spillq.lock").open() as lock:
            if not met:
                met.append(fcntl.flock(lock, fcntl.LOCK_EX))
            return follow(directory)

    monkeypatch.setattr(Directory, "follow", follow_while_locked)
    store.close()
    assert drain(nodes.leader()[1].queues["q"]) == [b"kept"]
    assert met


def test_closing_the_store_confirms_it_and_gives_up_the_lead(three):
    _, store = three.leader()
    store.declare_queue("q").enqueue(b"last")
    term = three.cluster.status().term
    store.close()
    wait_until(lambda: three.cluster.status().term > term)
    assert drain(three.leader()[1].queues["q"]) == [b"last"]


def test_other_processes_share_a_leader_but_never_take_over(nodes):
    nodes.start("abc", shared=True)
    store = nodes.lead_with("a")
    with spillq.open(nodes.home / "a", shared=True) as guest:
        fill(guest, [b"from a guest"])
        guest.declare_queue("gone", durable=False).enqueue(b"transient")
        guest.backup(nodes.home / "backup")
        queue = guest.queues["q"]
        assert queue.fetch().body == b"from a guest"
        store = nodes.lead_with("b")
        nodes.stop("a")
        with pytest.raises(spillq.StoreFailedError, match="no longer leads"):
            queue.enqueue(b"too late")
    assert [*store.queues] == ["q"]
    nodes.start("a", shared=True)
    assert (
        drain(nodes.lead_with("a").queues["q"]) == alone(nodes.home / "backup") == [b"from a guest"]
    )


def test_one_replica_is_a_cluster_too(nodes):
    nodes.start("a", replicas=1)
    fill(nodes.leader()[1], [b"alone"])
    nodes.stop("a")
    nodes.start("a")
    assert drain(nodes.leader()[1].queues["q"]) == [b"alone"]
