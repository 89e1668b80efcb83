"""Coalescing keys, through every command."""

import hashlib
import shutil

import pytest
from cli_stores import keyed_store
from cli_tools import (
    PAGE,
    Kind,
    add_one,
    bodies,
    exported,
    fingerprint,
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
from ruled_stores import LATER
from store_tools import TO_DEAD

KEYS = ("plain", "urgent", "delayed", "both", "delivered", "again", "dying", "acked", "purged")
# What stays of `keyed_store` once each key has been used again.
UNREPLACED = {"a": [b"delivered", b"first again", b"no key"], "b": [], "dead": [b"dying"]}


def digest(key):
    return hashlib.blake2b(key.encode(), digest_size=24).hexdigest()


def unreplaced(path):
    with open_small(path) as store:
        for key in KEYS:
            store.fanout([store.queues["a"], store.queues["b"]], b"new", coalesce_key=key)
    with open_small(path, start=LATER) as store:
        store.sweep()
        assert len(store.queues["b"]) == len(KEYS)
        return {
            name: [found.body for found in store.queues[name].browse() if found.body != b"new"]
            for name in UNREPLACED
        }


def holding(path, start, *pairs, delay=None, **options):
    """Adds messages, each a key and a body, to queue `q`."""
    with open_small(path, start=start) as store:
        for key, body in pairs:
            store.declare_queue("q", **options).enqueue(body, coalesce_key=key, delay=delay)
    return path


@pytest.fixture
def recipe():
    return keyed_store


def test_dump_shows_the_keys_that_find_a_message(either):
    assert report("verify", either)["findings"] == []
    keys = [(m["queue"], m["body"], m["key_digest"]) for m in listed(either) if "key_digest" in m]
    assert keys == [
        ("a", "urgent", digest("urgent")),
        ("a", "delivered", digest("delivered")),
        ("a", "plain", digest("plain")),
        ("a", "delayed", digest("delayed")),
        ("a", "both", digest("both")),
        ("a", "second again", digest("again")),
        ("b", "both", digest("both")),
    ]
    assert run("dump", either).stdout.count(f" key_digest={digest('both')} ") == 2
    assert unreplaced(either) == UNREPLACED


@pytest.mark.parametrize("way", ["repair", "import", "import with new ids"])
def test_a_copy_has_them(either, new, way):
    if way == "repair":
        report("repair", either, new)
    elif way == "import":
        assert transfer(either, new, "--create")["kept_ids"]
    else:
        holding(new, 1000, *[("plain", b"on another queue")] * 50)
        assert not transfer(either, new)["kept_ids"]
        assert bodies(shutil.copytree(new, new.with_name("copy")))["q"] == [b"on another queue"]
    assert report("verify", new)["findings"] == []
    assert unreplaced(new) == UNREPLACED


@pytest.mark.parametrize("lost", ["spillq.index", "spillq.root", "the index of the repaired copy"])
def test_the_log_alone_has_them(either, new, lost):
    if " " in lost:
        report("repair", either, new)
        either, new, lost = new, new.with_name("newer"), "spillq.index"
    expected = listed(either)
    (either / lost).unlink()
    run("repair", either, new)
    assert listed(new) == expected
    assert unreplaced(new) == UNREPLACED


def test_an_import_that_was_stopped_is_finished_with_them(closed, new):
    *lines, end = exported(closed)
    for count in range(end["messages"] + 1):
        first_part = lines[: len(lines) - end["messages"] + count]
        report(
            "import", new, "-", "--create", input=text_of(*first_part, end | {"messages": count})
        )
        assert transfer(closed, new, "--skip", count)["coalesced"] == 0
        assert unreplaced(new) == UNREPLACED
        shutil.rmtree(new)


# ---- A key that is waiting already ----


@pytest.mark.parametrize("delay", [None, 500])
@pytest.mark.parametrize(
    ("imported_at", "stays"), [(999, "there"), (1000, "imported"), (1001, "imported")]
)
def test_the_newer_of_the_two_stays(path, new, imported_at, stays, delay):
    holding(path, imported_at, ("k", b"imported"), ("other", b"other"))
    holding(new, 1000, ("k", b"there"), delay=delay)
    result = run("import", new, "-", input=run("export", path, "-").stdout)
    assert "1 message gave way to a newer one" in result.stdout
    assert report("verify", new)["findings"] == []
    assert [message["body"] for message in listed(new)] == [stays, "other"]
    holding(new, 1002, ("k", b"newest"))
    assert [message["body"] for message in listed(new)] == ["other", "newest"]


def test_one_that_has_been_delivered_stays_too(path, new):
    with open_small(holding(new, 1000, ("k", b"there"))) as store:
        store.queues["q"].fetch()
    assert transfer(holding(path, 2000, ("k", b"imported")), new)["coalesced"] == 0
    assert bodies(new)["q"] == [b"there", b"imported"]


@pytest.mark.parametrize("newer_on", [["a"], ["a", "b"]])
def test_each_queue_of_a_fanout_decides_for_itself(path, new, newer_on):
    with open_small(path) as store:
        queues = [store.declare_queue("a"), store.declare_queue("b")]
        rejecting = store.declare_queue("c", **TO_DEAD)
        store.declare_queue("dead")
        store.fanout([*queues, rejecting], b"older", coalesce_key="k")
        rejecting.reject(rejecting.fetch())
    with open_small(new, start=2000) as store:
        store.fanout([store.declare_queue(name) for name in newer_on], b"newer", coalesce_key="k")
    assert transfer(path, new)["coalesced"] == len(newer_on)
    assert report("verify", new)["findings"] == []
    on_b = b"newer" if "b" in newer_on else b"older"
    assert bodies(new) == {"a": [b"newer"], "b": [on_b], "c": [], "dead": [b"older"]}


def test_a_replacement_fits_a_queue_that_is_full(path, new):
    limits = {"max_length": 2, "max_bytes": 8}
    holding(new, 1000, ("j", b"j1"), ("k", b"k1"), **limits)
    found = transfer(holding(path, 2000, ("k", b"k2"), **limits), new)
    assert (found["coalesced"], found["over_limit"]) == (1, {})
    assert bodies(new)["q"] == [b"j1", b"k2"]


@pytest.mark.parametrize(
    ("start", "pair", "delay", "limit"),
    [
        (2000, ("another", b""), None, "max_length=2"),
        (2000, ("k", b"1234567"), None, "max_bytes=8"),
        (2000, ("later", b""), None, "max_length=2"),
        (10, ("k", b"1234567"), None, None),
        (2000, ("another", b""), 5, None),
    ],
)
def test_only_what_is_added_counts_against_a_limit(path, new, start, pair, delay, limit):
    limits = {"max_length": 2, "max_bytes": 8}
    holding(new, 1000, ("later", b""), delay=LATER, **limits)
    before = fingerprint(holding(new, 1000, ("j", b"j1"), ("k", b"k1"), **limits))
    holding(path, start, pair, delay=delay, **limits)
    result = run("import", new, "-", input=run("export", path, "-").stdout)
    if limit:
        assert (result.exit_code, fingerprint(new)) == (5, before)
        assert f"would be over {limit}" in result.stderr
    else:
        assert (result.exit_code, bodies(new)["q"]) == (0, [b"j1", b"k1"])


def test_lines_that_were_written_by_hand_coalesce_too(new):
    places = [{"key_digest": digest("k").upper()}, {"key_digest": digest("k")}]
    places.append(places[1] | {"delivery_count": 1})
    text = text_of(
        {"type": "spillq-export", "version": 1},
        {"type": "queue", "name": "q", "max_length": 2},
        *(
            {"type": "message", "id": id, "queues": [{"name": "q"} | place], "body": str(id)}
            for id, place in enumerate(places, 1)
        ),
        {"type": "end", "queues": 1, "messages": 3},
    )
    found = report("import", new, "-", "--create", input=text)
    assert (found["coalesced"], found["over_limit"]) == (1, {})
    assert [(m["body"], "key_digest" in m) for m in listed(new)] == [("2", False), ("3", True)]


def test_keys_whose_digests_start_alike_stay_apart(path, new):
    twins = [digest("k")[:16] + digit * 32 for digit in "012"] + [digest("k")]
    text = text_of(
        {"type": "spillq-export", "version": 1},
        {"type": "queue", "name": "q"},
        *(
            {"type": "message", "id": id, "queues": [{"name": "q", "key_digest": twin}], "body": ""}
            for id, twin in enumerate(twins, 1)
        ),
        *({"type": "window", "queue": "q", "key_digest": t, "until_us": 2**52} for t in twins),
        {"type": "end", "queues": 1, "messages": 4, "windows": 4},
    )
    report("import", path, "-", "--create", input=text)
    holding(path, 1000, ("k", b"newer"))
    assert report("verify", path)["findings"] == []
    assert report("repair", path, new)["complete"]
    for store in (path, new):
        assert [message["key_digest"] for message in listed(store)] == twins
        assert {window["key_digest"] for window in listed(store, "--windows")} == set(twins)


# ---- Damage ----


@pytest.mark.parametrize(
    ("field", "words"),
    [
        (32, "the record of a coalescing key makes no sense"),
        (56, "the record of a coalescing key makes no sense"),
        (40, "name no message that has them: 1"),
        (48, "name no message that has them: 1"),
    ],
    ids=["queue", "digest", "id", "lane"],
)
def test_verify_finds_a_key_that_is_wrong(path, new, field, words):
    holding(path, 1000, ("k", b"keyed"), (None, b"must never be replaced"))
    forge(path, Kind.KEY, add_one(field))
    (finding,) = report("verify", path, code=1)["findings"]
    assert words in finding["what"]
    found = report("repair", path, new, code=int(field != 48))
    assert found["complete"] == ("key_guessed" not in found["queues"][0])
    holding(new, 2000, ("k", b"newer"))
    assert bodies(new)["q"] == [b"must never be replaced", b"newer"]


@pytest.mark.parametrize("kind", [Kind.KEY, Kind.ENTRY], ids=["keys", "entries"])
@pytest.mark.parametrize("reclaimed", [False, True], ids=["logged", "reclaimed"])
@pytest.mark.parametrize("has_text", [False, True], ids=["digests", "text"])
def test_a_damaged_page_costs_only_the_keys_that_nothing_else_has(
    path, new, kind, reclaimed, has_text
):
    lines = []
    for id, key in enumerate(map(str, range(200))):
        place = {"name": "q"} if has_text else {"name": "q", "key_digest": digest(key)}
        lines += [
            {"id": 2 * id + 1, "queues": [place], "body": key, "key": key if has_text else None},
            {"id": 2 * id + 2, "queues": [{"name": "spacer"}], "body": " " * 400},
        ]
    text = text_of(
        {"type": "spillq-export", "version": 1},
        *({"type": "queue", "name": name} for name in ("q", "spacer")),
        *({"type": "message"} | line for line in lines),
        {"type": "end", "queues": 2, "messages": 400},
    )
    with open_small(path) as store:
        store.declare_queue("q").enqueue(b"so that the import finds small segments")
        store.queues["q"].purge()
    report("import", path, "-", input=text)
    with open_small(path, background=False) as store:
        if reclaimed:
            store.queues["spacer"].purge()
            reclaim_what_came_before(store)
    assert (run("dump", path, "--frames").stdout.count("KEY") < 100) == reclaimed
    others = set().union(*(pages_of(path, other) for other in range(1, 11) if other != kind))
    flip(path / "spillq.index", min(pages_of(path, kind) - others) * PAGE + 10)
    assert run("verify", path).exit_code == run("dump", path).exit_code == 1

    account = report("repair", path, new, code=int(reclaimed))["queues"][0]

    keys = {message["body"]: message.get("key_digest") for message in listed(new, "--queue", "q")}
    lost = [body for body, key in keys.items() if key != digest(body)]
    unsure = account.get("key_guessed" if has_text else "key_lost", {"count": 0})["count"]
    assert len(keys) == 200
    assert bool(unsure) == (reclaimed and kind == Kind.KEY)
    assert len(lost) == (0 if has_text else unsure)
    assert unsure < 52
