"""Tables of keyed state. test_keyed_model.py compares their keys and values with a model."""

import asyncio

import pytest
from cli.cli_tools import run
from store_tools import KIB, MIB, drain, flip_bit, locate, run_in_threads

import spillq
import spillq.aio


@pytest.fixture
def table(store):
    return store.table("t")


def test_a_table_is_no_queue(store, table, reopen):
    table.put("k", b"v")
    store.declare_queue("t").enqueue(b"")
    store = reopen(store)
    assert (list(store.queues), list(store.tables)) == (["t"], ["t"])
    assert (store.stats().queues, store.stats().ready) == (1, 1)
    assert store.tables["t"] == store.table("t")
    with pytest.raises(TypeError, match="Queue"):
        store.transaction().enqueue(store.table("t"), b"")
    with pytest.raises(TypeError, match="Table"):
        store.transaction().put(store.queues["t"], "k", b"")


def test_each_namespace_has_its_own_tables(store, table, reopen):
    table.put("k", b"default")
    store.namespace("n").table("t").put("k", b"n")
    store = reopen(store)
    assert store.namespace("n").table("t").get("k") == b"n"
    store.delete_namespace("n")
    assert (store.namespace("n").tables, store.table("t").get("k")) == ({}, b"default")


def test_a_deleted_table_says_so_and_its_name_starts_afresh(store, table):
    table.put("k", b"v")
    store.delete_table("t")
    with pytest.raises(spillq.NotFoundError, match="Table 't'"):
        table.get("k")
    assert list(store.table("t").keys()) == []


def test_keys_are_listed_as_the_type_of_their_prefix(table):
    for key in ("é", b"\xff", "", "k" * 1024):
        table.put(key, b"")
    assert list(table.keys(b"")) == [b"", b"k" * 1024, "é".encode(), b"\xff"]
    assert [table.get(key) for key in table.keys("")] == [b""] * 4
    assert list(table.keys("é")) == ["é"]


@pytest.mark.parametrize(
    ("key", "value", "cause"), [(1, b"", "key"), ("k" * 1025, b"", "1,024"), ("k", "v", "value")]
)
def test_a_bad_row_is_refused(table, key, value, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        table.put(key, value)
    assert len(table) == 0


def test_a_key_is_absent_from_its_deadline_on_though_nothing_has_swept(table, clock):
    for key in "abc":
        table.put(key, b"old", ttl=5)
    table.put("d", b"kept")
    clock.advance(5)
    assert (table.get("a"), list(table.keys()), table.delete("b")) == (None, ["d"], False)
    assert table.put("c", b"new", if_absent=True)
    assert (len(table), dict(table.items())) == (2, {"c": b"new", "d": b"kept"})


def test_one_thread_wins_each_key(table):
    won = []

    def race():
        won.extend(key for key in map(str, range(500)) if table.put(key, b"", if_absent=True))

    run_in_threads(race, race, race)
    assert sorted(won) == list(table.keys())
    assert len(won) == 500


def test_a_result_is_kept_only_with_its_ack(store, queue, table):
    queue.enqueue(b"job")
    delivery = queue.fetch()
    queue.requeue(delivery)
    transaction = store.transaction()
    transaction.put(table, "result", b"42")
    transaction.ack(delivery)
    with pytest.raises(spillq.StaleDeliveryError):
        transaction.commit()
    assert (table.get("result"), drain(queue)) == (None, [b"job"])


def test_listing_a_prefix_reads_only_its_part_of_the_index(open_store, reopen):
    store = open_store()
    with store.transaction() as transaction:
        for i in range(20_000):
            transaction.put(store.table("t"), f"a/long/shared/start/{i % 2000}/{i}", b"")
    store = reopen(store, background=False)
    before = store.stats().pages_read
    assert len(list(store.table("t").keys("a/long/shared/start/1234/"))) == 10
    assert store.stats().pages_read - before < 60


@pytest.mark.parametrize("how", ["delete", "expire", "clear"])
def test_rows_that_have_gone_leave_nothing_behind(open_store, clock, how):
    store = open_store(memory_budget=MIB)
    table = store.table("t")
    keys = [f"{'shared ' * (i % 20)}{i}" for i in range(10_000)]
    for key in keys:
        table.put(key, bytes(100), ttl=5)
    assert store.stats().cache_bytes < MIB + 64 * KIB
    if how == "delete":
        assert all(map(table.delete, keys))
    elif how == "expire":
        clock.advance(5)
    else:
        table.clear()
    assert len(table) == 0
    store.compact()
    assert store.stats().live_bytes == 0
    assert store.stats().index_bytes <= MIB


def test_a_damaged_value_is_reported_and_hides_no_other(store, table, path, reopen):
    table.put("a", b"damaged value")
    table.put("b", b"sound value")
    store.close()
    flip_bit(*locate(path, b"damaged value"))
    table = reopen(store).table("t")
    items = table.items()
    with pytest.raises(spillq.CorruptionError, match="Table 't'"):
        next(items)
    assert list(items) == [("b", b"sound value")]
    table.put("a", b"mended")
    assert table.get("a") == b"mended"


def test_tasks_have_the_same_calls(path):
    async def main():
        async with await spillq.aio.open(path) as store:
            table = await store.table("t")
            queue = await store.declare_queue("q", order="lifo", max_priority=None)
            ids = await queue.enqueue_many([(b"a", {"key": "a"}), (b"b", {"delay": 60}), b"c"])
            assert await queue.enqueue(b"d", key="d", dedup=60, priority=-1)
            assert await queue.enqueue(b"d", key="d", dedup=60) is None
            assert (await queue.peek(key="a")).id == (await queue.peek(ids[0])).id
            assert [each.body async for each in queue.browse(delayed=True)] == [b"b"]
            assert await table.put("gone", b"")
            await queue.fetch_many(2)
            await queue.ack(ids[2])
            async with store.transaction() as transaction:
                transaction.ack(ids[0], queue)
                transaction.cancel(queue, key="d")
                transaction.put(table, "k", b"v", if_absent=True)
                transaction.delete(table, "gone")
            assert [each async for each in store.tables["t"].items()] == [("k", b"v")]
            assert (await table.get("k"), await table.length()) == (b"v", 1)
            assert (await table.delete("k"), await queue.purge(delayed=True)) == (True, 1)
            stats = await queue.stats()
            assert (stats.ready, stats.unacked, stats.delayed) == (0, 0, 0)

    asyncio.run(main())


def test_any_key_of_a_message_names_a_row_of_its_own(table):
    keys = ["é", "\ud800", "\udcc3\udca9"]
    for key in keys:
        table.put(key, b"")
    assert list(table) == keys
    assert ("é" in table, "e" in table) == (True, False)


def test_a_table_is_found_without_making_the_others(store, table, monkeypatch):
    store.table("other")
    made = []
    monkeypatch.setattr("spillq._namespace.Table", lambda rows: made.append(rows.name))
    store.tables["t"]
    assert made == ["t"]


def test_a_transaction_calls_a_table_a_table(store, table, open_store, tmp_path):
    transaction = store.transaction()
    with pytest.raises(ValueError, match="table 't' belongs to another store"):
        transaction.put(open_store(tmp_path / "other").table("t"), "k", b"")
    transaction.put(table, "k", b"")
    store.delete_table("t")
    with pytest.raises(spillq.NotFoundError, match=r"Table 't'.*the table has been deleted"):
        transaction.commit()


def test_a_key_changes_only_if_it_has_the_value_given(store, table, clock, reopen):
    assert not table.put("k", b"new", if_value=b"")
    assert table.put("k", b"", ttl=5, if_value=None)
    assert not table.put("k", b"new", if_value=None)
    assert not table.delete("k", if_value=None)
    assert not table.put("k", b"new", if_value=b"other")
    assert not table.delete("k", if_value=b"other")
    assert table.put("k", b"new", if_value=bytearray())
    table.put("brief", b"v", ttl=5)
    table.put("gone", b"v")
    assert table.delete("gone", if_value=b"v")
    clock.advance(5)
    assert not table.put("brief", b"w", if_value=b"v")
    assert not table.delete("brief", if_value=b"v")
    with pytest.raises(ValueError, match="one condition"):
        table.put("k", b"", if_absent=True, if_value=b"new")
    with pytest.raises(TypeError, match="if_value"):
        table.delete("k", if_value="new")
    assert list(table.items()) == list(reopen(store).table("t").items()) == [("k", b"new")]


def test_a_counter_that_is_kept_by_if_value_misses_nothing(open_store, path):
    store = open_store(sync="always")  # so that threads take turns within an addition
    table = store.table("t")
    table.put("n", b"0")

    def count():
        for _ in range(25):
            while not table.put("n", b"%d" % (int(old := table.get("n")) + 1), if_value=old):
                pass

    run_in_threads(count, count, count, count)
    assert list(table.items()) == [("n", b"100")]
    store.close()
    assert run("verify", path).exit_code == 0


def test_if_value_is_awaited_too(path):
    async def main():
        async with spillq.aio.open(path) as store:
            table = await store.table("t")
            await table.put("k", b"1")
            return [
                await table.put("k", b"2", if_value=b"1"),
                await table.delete("k", if_value=b"1"),
                await table.delete("k", if_value=b"2"),
            ]

    assert asyncio.run(main()) == [True, False, True]
