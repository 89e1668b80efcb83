"""Orders, signed priorities, keys that only name, windows and tables, through every command."""

import hashlib
import json
import shutil
import struct

import pytest
from cli_stores import embedded_store
from cli_tools import (
    PAGE,
    Index,
    Kind,
    add_one,
    damage_body,
    exported,
    flip,
    forge,
    listed,
    open_small,
    pages_of,
    reclaim_what_came_before,
    report,
    run,
    text_of,
    transfer,
)
from ruled_stores import LATER, LONG_KEY, keyed_state, open_windows, stop_routing, waiting
from store_tools import TO_DEAD

HEADER = {"type": "spillq-export", "version": 1}
TABLE, QUEUE = {"type": "table", "name": "t"}, {"type": "queue", "name": "t"}
ROW = {"type": "row", "table": "t", "key": "k", "value": "v"}
WINDOW = {"type": "window", "queue": "t", "key": "k", "until_us": 1_500_000_000}
MESSAGE = {"type": "message", "id": 1, "queues": [{"name": "t"}], "body": ""}


@pytest.fixture
def recipe():
    return embedded_store


def life_of(path, ids=True):
    """All that the library shows of a copy, at moments between its deadlines."""
    life = []
    for start in (1000, 1060, 1080, LATER):
        copy = shutil.copytree(path, path.with_name("looked at"))
        with open_small(copy, start=start) as store:
            store.sweep()
            for space in (store, store.namespace("acme")):
                queues = {n: (q.options, waiting(q, ids)) for n, q in space.queues.items()}
                life.append((queues, keyed_state(space), open_windows(space)))
        shutil.rmtree(copy)
    return life


def rows_in(path, table="t"):
    with open_small(path) as store:
        return dict(store.tables[table].items())


def with_rows(path, start, **rows):
    with open_small(path, start=start) as store:
        for key, value in rows.items():
            store.table("t").put(key, value)
    return path


# ---- Reading ----


def test_verify_counts_them_apart(either):
    found = report("verify", either)
    counts = [found[each] for each in ("queues", "tables", "rows", "windows", "findings")]
    assert counts == [8, 6, 26, 10, []]
    words = "in 8 queues, 26 rows in 6 tables and 10 deduplication windows"
    assert words in run("verify", either).stdout


def test_info_does_not_take_a_table_for_a_queue(closed):
    found = report("info", closed)
    tables = {each["name"]: each["rows"] for each in found["tables"] if "namespace" not in each}
    queues = {each["name"]: each for each in found["queues"] if "namespace" not in each}
    assert tables == {"cleared": 1, "named": 12, "empty": 0}
    assert queues.keys() == {"stack", "signed", "signed stack", "named"}
    assert found["messages"] == 2 * sum(each["messages"] for each in queues.values())
    assert queues["signed"]["oldest_age"] == pytest.approx(queues["named"]["oldest_age"], abs=60)
    text = run("info", closed).stdout
    assert (text.count("TABLE"), text.count("max_priority=null"), text.count('order="lifo"')) == (
        2,
        4,
        4,
    )


def test_dump_selects_a_table_or_the_queue_of_its_name(closed):
    rows, messages = listed(closed, "--table", "named"), listed(closed, "--queue", "named")
    assert {row["table"] for row in rows} == {each["queue"] for each in messages} == {"named"}
    assert [row["key"] for row in rows[:2]] == ["", "a"]
    assert {"$bytes": "/wA="} in [row["key"] for row in rows]
    assert [(row["key"], row["expires_at"]) for row in rows if row["expires_at"]] == [
        ("expires", 1065)
    ]
    text = run("dump", closed).stdout
    assert "\x1b" not in text
    assert text.count("key='é\\x1b[2J'") == 4
    assert "There is no table 'stack'" in run("dump", closed, "--table", "stack").stderr
    assert "There is no queue 'empty'" in run("dump", closed, "--queue", "empty").stderr
    assert listed(closed, "--queue", "signed")[-1]["priority"] == -(2**31)


def test_dump_lists_windows_and_the_new_records(closed):
    digest = hashlib.blake2b(b"fanned", digest_size=24).hexdigest()
    assert listed(closed, "--windows", "--queue", "signed") == [
        {"queue": "signed", "key_digest": digest, "until": 5000}
    ]
    assert run("dump", closed, "--windows").stdout.count(f"key_digest={digest}") == 4
    text = run("dump", closed, "--frames").stdout
    assert f'until=5000.0 transient=false digest="{digest}"' in text
    assert 'key="\\u00e9\\u001b[2J"' in text
    assert "priority=-2147483648" in text


# ---- Copies ----


@pytest.mark.parametrize("way", ["repair", "import", "import with new ids", "compact", "backup"])
def test_a_copy_has_all_of_it(either, new, way):
    ids = way != "import with new ids"
    expected = life_of(either, ids)
    if way == "repair":
        assert report("repair", either, new)["complete"]
    elif way == "compact":
        report("compact", shutil.copytree(either, new))
    elif way == "backup":
        with open_small(either) as store:
            store.backup(new)
    else:
        with open_small(new) as store:
            store.declare_queue("gone").enqueue_many([b""] * (0 if ids else 500))
            store.delete_queue("gone")
        found = transfer(either, new)
        assert (found["kept_ids"], found["rows"], found["windows"]) == (ids, 26, 10)
    assert report("verify", new)["findings"] == []
    assert life_of(new, ids) == expected


@pytest.mark.parametrize("lost", ["spillq.index", "spillq.root"])
def test_the_log_alone_has_all_of_it(either, new, lost):
    expected = life_of(either)
    (either / lost).unlink()
    run("repair", either, new)
    assert life_of(new) == expected


def test_each_page_of_the_index_can_be_done_without(closed, new):
    expected = listed(closed), listed(closed, "--windows")
    for page in Index(closed).pages:
        flip(closed / "spillq.index", page * PAGE + 10)
        assert run("verify", closed).exit_code == 1
        assert report("repair", closed, new)["complete"]
        assert (listed(new), listed(new, "--windows")) == expected
        flip(closed / "spillq.index", page * PAGE + 10)
        shutil.rmtree(new)


def test_the_order_of_deaths_is_kept_across_signed_priorities(path, new):
    with open_small(path) as store:
        queue = store.declare_queue("q", max_priority=None, **TO_DEAD)
        store.declare_queue("dead")
        stop_routing(store)
        for priority in (-1, 255, 511, -257):
            queue.enqueue(b"%d" % priority, priority=priority)
        taken = queue.fetch_many(4)
        for place in (2, 0, 3, 1):
            queue.reject(taken[place])
    transfer(path, new, "--create")
    with open_small(new) as store:
        assert [d.body for d in store.queues["dead"].browse()] == [b"-1", b"511", b"-257", b"255"]


def test_times_of_rows_and_windows_are_exported_by_the_wall_clock(path, new):
    with open_small(path) as store:
        store.table("t").put("k", b"", ttl=10)
        store.declare_queue("q").enqueue(b"", key="k", dedup=20)
    index = Index(path)
    struct.pack_into("<q", index.root, 160, 7_000_000)
    index.save_with_checksums()
    lines = {line["type"]: line for line in exported(path)}
    assert (lines["row"]["expires_at_us"], lines["window"]["until_us"]) == (1003e6, 1013e6)
    transfer(path, shutil.copytree(path, new))
    assert listed(new, "--windows") == listed(path, "--windows")
    assert listed(new, "--table", "t") == listed(path, "--table", "t")


# ---- Importing ----


def test_lines_that_were_written_by_hand(new):
    text = text_of(
        HEADER,
        TABLE,
        QUEUE | {"max_priority": None, "order": "lifo"},
        ROW | {"value": "first", "written_at_us": 9},
        MESSAGE | {"key": "k", "priority": -5, "body": "older"},
        ROW | {"value": "second", "written_at_us": 1},
        MESSAGE | {"id": 2, "key": "k", "priority": -5, "body": "newer"},
        ROW | {"key": "expired", "expires_at_us": 5},
        WINDOW,
        {"type": "end", "queues": 1, "messages": 2, "tables": 1, "rows": 3, "windows": 1},
    )
    found = report("import", new, "-", "--create", input=text)
    assert (found["coalesced"], found["keys_taken"], found["rows_replaced"]) == (0, 1, 1)
    assert rows_in(new) == {"k": b"second"}
    with open_small(new) as store:
        queue = store.queues["t"]
        assert queue.peek(key="k").body == b"newer"
        assert queue.enqueue(b"", key="k", dedup=1) is None
        assert [each.body for each in queue.fetch_many(9)] == [b"newer", b"older"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (TABLE, "table 't' is declared twice"),
        (TABLE | {"name": ""}, "a table's name"),
        (QUEUE | {"name": "q", "table": True}, "unknown field `table`"),
        (QUEUE | {"name": "q", "order": "lifo", "paging": "v1"}, "needs paging"),
        (ROW | {"table": "q"}, '"table" line declares'),
        (ROW | {"key": "k" * 1025}, "1,024 bytes"),
        (ROW | {"key": {"$int": "1"}}, "a key must be a string"),
        (ROW | {"value": None}, "either value"),
        (ROW | {"written_at_us": 9, "expires_at_us": 8}, "before written_at_us"),
        (WINDOW | {"queue": "q"}, '"queue" line declares'),
        (WINDOW | {"key_digest": "a" * 48}, "either key or key_digest"),
        (WINDOW | {"until_us": 0}, "until_us"),
        (MESSAGE | {"key": "k", "coalesce_key": "k"}, "not both"),
        (MESSAGE | {"key": "k" * 256}, "255 bytes"),
        (MESSAGE | {"priority": -1}, "priority must be from 0 to 255"),
        (MESSAGE | {"queues": [{"name": "t", "level": 256}]}, "level must be from 0 to 255"),
        ({"type": "end", "queues": 1, "messages": 0, "tables": 1, "rows": 1}, "counts 1 rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(new, line, cause):
    result = run("import", new, "-", "--create", input=text_of(HEADER, TABLE, QUEUE, line))
    assert (result.exit_code, new.exists()) == (5, False)
    assert "line 4: " in result.stderr
    assert cause in result.stderr


def test_the_newer_row_stays(path, new):
    with_rows(with_rows(path, 1000, a=b"imported", c=b"imported"), 3000, b=b"imported")
    with_rows(new, 2000, a=b"there", b=b"there", d=b"there")
    result = run("import", new, "-", input=run("export", path, "-").stdout)
    assert "1 row gave way to a newer one from the file." in result.stdout
    assert "1 row of the file gave way to a newer one in the store." in result.stdout
    assert rows_in(new) == {"a": b"there", "b": b"imported", "c": b"imported", "d": b"there"}
    assert report("verify", new)["findings"] == []


def test_an_import_mends_a_row_whose_value_is_damaged(path, new):
    with_rows(path, 1000, k=b"from the export")
    damage_body(with_rows(new, 2000, k=b"damaged"), b"damaged")
    transfer(path, new)
    assert rows_in(new) == {"k": b"from the export"}


def test_the_later_end_of_a_window_stays(path, new):
    for store_path, windows in ((path, {"a": 10, "b": 30}), (new, {"a": 20, "b": 20})):
        with open_small(store_path) as store:
            for key, length in windows.items():
                store.declare_queue("q").enqueue(b"", key=key, dedup=length)
    transfer(path, new)
    assert sorted(each["until"] for each in listed(new, "--windows")) == [1020, 1030]


@pytest.mark.parametrize("imported_is_newer", [False, True])
@pytest.mark.parametrize("older", ["key", "coalesce_key"])
@pytest.mark.parametrize("newer", ["key", "coalesce_key"])
def test_only_a_newer_coalescing_key_removes_a_message(path, new, older, newer, imported_is_newer):
    old_path, new_path = (new, path) if imported_is_newer else (path, new)
    for place, start, option, body in ((old_path, 1, older, b"old"), (new_path, 2, newer, b"new")):
        with open_small(place, start=start) as store:
            store.declare_queue("q", max_length=2).enqueue(body, **{option: "k"})
    found = transfer(path, new)
    removes = newer == "coalesce_key"
    assert (found["coalesced"], found.get("keys_taken", 0)) == (removes, not removes)
    with open_small(new) as store:
        assert (store.queues["q"].peek(key="k").body, len(store.queues["q"])) == (
            b"new",
            2 - removes,
        )


def test_a_key_that_only_names_makes_no_room(path, new):
    for place in (path, new):
        with open_small(place) as store:
            store.declare_queue("q", max_length=1).enqueue(b"", key="k")
    result = run("import", new, "-", input=run("export", path, "-").stdout)
    assert (result.exit_code, "over max_length=1" in result.stderr) == (5, True)


# ---- Damage ----


def unlist(data, items):
    for at in items:
        data[at + 27] &= ~8


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        *((Kind.EDGE, add_one(field, which)) for field in (8, 32, 40) for which in (0, 1, -1)),
        (Kind.KEY_TEXT, add_one(32)),
        (Kind.KEY_TEXT, add_one(28)),
        (Kind.KEY_TEXT, add_one(8, -1)),
        (Kind.ENTRY, unlist),
        (Kind.ENTRY, lambda data, items: unlist(data, items[:1])),
    ],
)
def test_verify_finds_a_trie_that_is_wrong_and_repair_needs_none(path, new, kind, change):
    rows = {"a": b"1", LONG_KEY + "1": b"2", LONG_KEY + "2": b"3"}
    forge(with_rows(path, 1000, **rows), kind, change)
    assert {each["kind"] for each in report("verify", path, code=1)["findings"]} == {"structure"}
    assert report("repair", path, new)["complete"]
    assert rows_in(new) == rows


def test_verify_finds_a_window_that_is_wrong(path):
    with open_small(path) as store:
        store.declare_queue("q").enqueue(b"", key="k", dedup=10)
    forge(path, Kind.WINDOW, add_one(33))  # the first byte of a digest does not fix its place
    (finding,) = report("verify", path, code=1)["findings"]
    assert (finding["kind"], finding["queue"]) == ("windows", "q")


def test_a_lost_row_is_named_by_its_key(path, new):
    with_rows(path, 1000, **{"a": b"first", LONG_KEY: b"second", "\x1b": b"third", "d": b"fourth"})
    for value in (b"second", b"third"):
        damage_body(path, value)
    assert "Lost: the row of table 't' with key '\\x1b'." in run("verify", path).stdout
    found = report("repair", path, new, code=1)
    assert [(each["table"], each["key"]) for each in found["findings"]] == [
        ("t", LONG_KEY),
        ("t", "\x1b"),
    ]
    assert (found["saved_rows"], found["lost_rows"], found["lost_messages"]) == (2, 2, 0)
    assert rows_in(new) == {"a": b"first", "d": b"fourth"}


@pytest.mark.parametrize("reclaimed", [False, True], ids=["logged", "reclaimed"])
def test_windows_that_a_damaged_page_costs_are_reported(path, new, reclaimed):
    with open_small(path, background=False) as store:
        queue = store.declare_queue("q")
        for number in range(200):
            queue.enqueue(b"", key=str(number), dedup=500)
        queue.purge()
        if reclaimed:
            reclaim_what_came_before(store)
    others = set().union(*(pages_of(path, kind) for kind in range(1, Kind.WINDOW)))
    flip(path / "spillq.index", min(pages_of(path, Kind.WINDOW) - others) * PAGE + 10)
    found = report("repair", path, new, code=int(reclaimed))
    assert [each["kind"] for each in found["findings"]] == ["structure", *["windows"] * reclaimed]
    assert 200 - 52 < found["saved_windows"] == len(listed(new, "--windows"))
    assert (found["saved_windows"] < 200) == reclaimed


def test_compacted_rows_and_signed_priorities_outlast_their_index_and_names(path, new):
    with open_small(path, background=False) as store:
        table, spacer = store.table("t"), store.declare_queue("spacer")
        queue = store.declare_queue("q", max_priority=None)
        for number in range(20):
            table.put(str(number), b"value %d" % number)
            queue.enqueue(b"%d" % number, priority=-1000 * number, key=str(number))
            spacer.enqueue(bytes(3000))
        spacer.purge()
        reclaim_what_came_before(store)
        table.put("late", b"shows that it is a table")
    expected = rows_in(path)
    (path / "spillq.index").unlink()
    found = json.loads(run("export", path, new.with_name("file"), "--json").stdout)
    (name,) = (each["name"] for each in found["tables"] if each["name_lost"])
    report("import", new, new.with_name("file"), "--create")
    assert rows_in(new, name) == expected
    with open_small(new) as store:
        (queue,) = (each for each in store.queues.values() if len(each))
        assert [queue.peek(key=str(n)).priority for n in range(20)] == [*range(0, -20_000, -1000)]
