"""Every command, on stores with priorities, limits, dead letters, delays and routing."""

import json
import shutil

import msgspec
import pytest
from cli_stores import ruled_store
from cli_tools import (
    PAGE,
    Index,
    Kind,
    add_one,
    bodies,
    damage_body,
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
    transfer,
)
from ruled_stores import life_of, ruled, stop_routing
from store_tools import TO_DEAD, segments

from spillq._settings import _options


@pytest.fixture
def recipe():
    return ruled_store


def copy_of(path):
    return shutil.copytree(path, path.with_name("copy"))


def live_bytes(path):
    return report("info", path)["live_bytes"]


def by_body(path, queue):
    return {message["body"]: message for message in listed(path, "--queue", queue)}


def without_ids(messages):
    return [message | {"id": None} for message in messages]


# ---- Whole stores ----


def test_a_healthy_store_verifies_clean(either):
    found = report("verify", either)
    assert (found["exchanges"], found["bindings"], found["findings"]) == (3, 5, [])
    assert found["messages"] == len(listed(either)) == 17


@pytest.mark.parametrize("way", ["repair", "export"])
def test_a_copy_lives_the_same_life(either, new, way):
    if way == "repair":
        assert report("repair", either, new)["complete"]
    else:
        assert transfer(either, new, "--create")["kept_ids"]
    assert report("verify", new)["findings"] == []
    assert listed(new) == listed(either)
    assert live_bytes(new) == live_bytes(either) < 10_500  # the large body once
    life = life_of(new)
    assert life == life_of(either)
    assert [found["body"] for found in life[1000]["full"]] == [b"fits"]
    assert [(found["body"], found["deaths"][0].reason) for found in life[1000]["dead"]] == [
        (b"rejected alone", "rejected"),
        (b"priority 5", "rejected"),
        *[(b"large " * 1500, "rejected")] * 2,
        (b"refused", "maxlen"),
    ]
    assert len(life[1050.5]["work"]) == len(life[1050]["work"]) + 1


def test_the_log_alone_rebuilds_a_store_and_its_repaired_copy(closed, new, tmp_path):
    expected, size = listed(closed), live_bytes(closed)
    life = life_of(copy_of(closed))
    for source, target in ((closed, new), (new, tmp_path / "newer")):
        (source / "spillq.index").unlink()
        assert report("repair", source, target)["complete"]
        assert (listed(target), live_bytes(target)) == (expected, size)
    assert life_of(target) == life


def test_an_import_with_new_ids_keeps_bodies_shared_and_declares_nothing_twice(closed, new):
    with open_small(new) as store:
        store.declare_queue("other").enqueue_many([b""] * 50)
        store.declare_exchange("rest", "fanout")
        store.declare_exchange("graves", "headers")
        store.bind_exchange("rest", "graves", "k")
    assert not transfer(closed, new)["kept_ids"]
    assert without_ids(listed(new)[50:]) == without_ids(listed(closed))
    assert live_bytes(new) == live_bytes(closed)
    frames = listed(new, "--frames")
    assert sum(r["type"] == "declare" for frame in frames for r in frame["records"]) == 8


def test_a_body_that_was_edited_is_not_shared(closed, new):
    lines = exported(closed)
    last = [line for line in lines if "same_body_as" in line][-1]
    last["body"] = last["body"].upper()
    report("import", new, "-", "--create", input="\n".join(map(json.dumps, lines)))
    assert [body[:5] for body in bodies(new)["dead"] if len(body) > 999] == [b"large", b"LARGE"]


def test_info_lists_rules_and_routing(closed):
    found = report("info", closed)
    work = found["queues"][0]
    assert (work["messages"], work["delayed"], work["dying"]) == (6, 2, 1)
    assert work["options"].keys() == _options.CHECKS.keys() - {"durable"}
    assert (work["options"]["max_priority"], work["options"]["delivery_limit"]) == (3, 7)
    assert found["exchanges"][0] == {"name": "events", "type": "topic", "alternate": "rest"}
    assert found["bindings"][-2:] == [
        {"source": "graves", "destination": "second", "destination_type": "queue", "key": ""}
        | {"arguments": {"twice": {"$bytes": "/w=="}, "x-match": "any"}},
        {"source": "rest", "destination": "graves", "destination_type": "exchange", "key": "k"}
        | {"arguments": {}},
    ]
    text = run("info", closed).stdout
    assert "Exchange 'events': topic alternate=\"rest\"\n  to queue 'work' key=\"job.#\"" in text
    assert 'dead_letter_exchange=""' in text


def test_the_oldest_message_may_be_of_any_priority(path):
    for start, priority in ((1000, 1), (5000, 2), (9000, 0)):
        with open_small(path, start=start) as store:
            store.declare_queue("q", max_priority=2).enqueue(b"", priority=priority)
    with open_small(path, start=1000) as store:
        store.declare_queue("plain").enqueue(b"")
    ranked, plain = (queue["oldest_age"] for queue in report("info", path)["queues"])
    assert ranked == pytest.approx(plain, abs=600)


def test_dump_shows_delays_deaths_and_routes(closed):
    work, letter = by_body(closed, "work"), by_body(closed, "dead")["large " * 1500]
    assert (work["delayed"]["due_at"], work["retried later"]["due_at"]) == (1050.5, 1070)
    assert work["priority 5"]["dying"] == "rejected"
    assert by_body(closed, "full")["refused"]["dying"] == "maxlen"
    assert (letter["exchange"], letter["routing_key"], letter["ttl"]) == ("events", "job.a", 90_000)
    assert [death["queue"] for death in letter["history"]["deaths"]] == ["second", "work"]
    assert "routing_key='dead' deaths='second':rejected:1,'work'" in run("dump", closed).stdout


def test_dump_names_the_fields_of_each_record(closed):
    frames = [frame["records"] for frame in listed(closed, "--frames")]
    first = {record["type"]: record for records in reversed(frames) for record in records}
    assert first["declare"]["exchange"]["name"] == "events"
    assert (first["dead_letter"]["reason"], first["delay"]["due"]) == ("reject", 1070)
    move = first["move"]
    assert (move["id"], move["first_id"], move["size"] - move["envelope_size"]) == (1, 2, 9000)
    assert (first["history"]["id"], len(first["history"]["targets"])) == (2, 2)
    assert len(first["key"]["digest"]) == 48
    assert ["remove", "publish", "publish"] in ([r["type"] for r in records] for records in frames)
    assert "(dying)" in run("dump", closed, "--frames").stdout


def test_stored_routing_cannot_drive_a_terminal(path):
    evil = "\x1b[2J\x07\x9b\u202e"
    with open_small(path) as store:
        store.declare_exchange(evil, "direct", alternate=evil)
        queue = store.declare_queue(evil, dead_letter_exchange=evil)
        store.bind(evil, evil, evil, {evil: evil})
        store.publish(evil, evil, b"")
        queue.reject(queue.fetch())
    for words in (["info"], ["dump"], ["dump", "--frames"], ["export", "-"]):
        output = run(words[0], path, *words[1:]).output_bytes.decode()
        assert "[2J" in output
        assert output.replace("\n", "").isprintable()


# ---- Nothing happens that was not asked for ----


@pytest.fixture
def overfull(path):
    """An open would trim one queue, and move a dead letter."""
    with open_small(path) as store:
        queue = store.declare_queue("q", max_length=2, **TO_DEAD)
        store.declare_queue("dead")
        stop_routing(store)
        for body in (b"held", b"rejected"):
            queue.enqueue(body)
            held = queue.fetch()
        queue.reject(held)
        queue.enqueue_many([b"third", b"fourth"])
    return path


def test_commands_that_write_trim_nothing_and_move_nothing(overfull, new, tmp_path):
    before = listed(overfull)
    assert len(before) == 4
    report("compact", overfull)
    assert report("repair", overfull, new)["queues"][0]["over_limit"] == "max_length=2"
    assert transfer(overfull, tmp_path / "in", "--create")["over_limit"] == {"q": "max_length=2"}
    open_small(tmp_path / "empty").close()
    transfer(tmp_path / "empty", overfull)
    assert listed(overfull) == listed(new) == listed(tmp_path / "in") == before
    life = life_of(new)[1000]
    assert [(m["body"], m["deaths"][0].time) for m in life["dead"]] == [
        (b"rejected", 1000),
        (b"held", 1000),
    ]


def test_an_import_that_would_push_messages_out_is_refused(overfull):
    before = fingerprint(overfull)
    result = run("import", overfull, "-", input=run("export", overfull, "-").stdout)
    assert (result.exit_code, fingerprint(overfull)) == (5, before)
    assert "would be over max_length=2" in result.stderr


# ---- Damage ----


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        (
            Kind.QUEUE,
            add_one(64),
            "counts 2 dying and 2 delayed messages, but has entries for 1 and 2",
        ),
        (Kind.QUEUE, add_one(72), "counts 1 dying and 3 delayed"),
        (Kind.LANE, add_one(32), "counts 3 messages of priority 2, but has entries for 2"),
        (Kind.OUTBOX_ENTRY, add_one(40, -1), "no outbox entry names 1 dying"),
        (Kind.SHARED, add_one(40, 1), "counts 2 references, but has 1"),
    ],
)
def test_counts_that_disagree_are_found(closed, new, kind, change, words):
    life = life_of(copy_of(closed))
    forge(closed, kind, change)
    (finding,) = report("verify", closed, code=1)["findings"]
    assert words in finding["what"]
    report("repair", closed, new)
    assert life_of(new) == life


def test_a_binding_without_an_end_is_only_garbage(path, new, monkeypatch):
    with open_small(path) as store:
        store.declare_exchange("x", "fanout")
        store.declare_queue("q")
        store.bind("x", "q")
        with monkeypatch.context() as patch:  # as if killed before the unbinding
            patch.setattr("spillq._routing.Topology._discard", lambda *_: None)
            store.delete_queue("q")
        store.declare_queue("q")
    assert len(list(Index(path).items(Kind.DECLARATION))) == 2
    assert report("verify", path)["bindings"] == report("repair", path, new)["bindings"] == 0


def test_an_exchange_that_cannot_be_decoded_is_lost_with_its_bindings(closed, new):
    forge(closed, Kind.DECLARATION, add_one(32))
    for found in (report("verify", closed, code=1), report("repair", closed, new, code=1)):
        assert [finding["kind"] for finding in found["findings"]] == ["declarations"] * 3
        assert "to 'audit' with key 'job.#' has lost an end" in found["findings"][-1]["what"]
    assert life_of(new)["exchanges"].keys() == {"rest", "graves"}


def test_a_damaged_history_costs_only_itself(closed, new):
    before = by_body(closed, "dead")["rejected alone"]
    history = before.pop("history")
    deaths = [list(death.values()) for death in history["deaths"]]
    file, offset = damage_body(closed, msgspec.msgpack.encode(["graves", "work", deaths]))
    (finding,) = report("verify", closed, code=1)["findings"]
    assert (finding["file"], finding["offset"], finding["queue"]) == (file, offset, "dead")
    assert run("dump", closed).exit_code == 1
    assert report("repair", closed, new, code=1)["queues"][3]["history_lost"]["count"] == 1
    assert by_body(new, "dead")["rejected alone"] == before


def test_a_damaged_body_names_its_dead_letters(closed):
    damage_body(closed, b"large large")
    found = report("verify", closed, code=1)["findings"]
    assert sorted((f["queue"], f["first_id"], f["last_id"]) for f in found) == [
        ("audit", 1, 1),
        ("dead", 2, 3),
    ]


@pytest.mark.parametrize("ruined", [False, True], ids=["a flipped bit", "a ruined page"])
def test_routing_that_only_a_damaged_page_had_is_reported(path, new, ruined):
    with open_small(path) as store:
        ruled(store)
        reclaim_what_came_before(store)
    life = life_of(copy_of(path))
    index, file = Index(path), path / "spillq.index"
    damaged = pages_of(path, Kind.DECLARATION)
    for page in range(len(index.data) // PAGE):
        if page not in [*index.pages, index.map_page] or (ruined and page in damaged):
            index.data[page * PAGE : (page + 1) * PAGE] = b"\xff" * PAGE
    file.write_bytes(index.data)
    for page in damaged:
        flip(file, page * PAGE + 10)

    found = report("repair", path, new, code=1)

    after = life_of(new)
    if ruined:
        assert "declarations" in [finding["kind"] for finding in found["findings"]]
        assert after["exchanges"] == {}
        assert {b"refused", b"priority 5"} <= {m["body"] for m in after[1000]["lost+found"]}
        assert sum(queue.get("stranded", {"count": 0})["count"] for queue in found["queues"]) == 2
    else:
        assert (after["exchanges"], after["bindings"]) == (life["exchanges"], life["bindings"])
        assert [unsure["unchecked"] for unsure in found["unsure_routing"]] == [True] * 8


def test_an_old_definition_in_the_log_does_not_replace_the_one_in_the_index(path, new):
    with open_small(path) as store:
        queue = store.declare_queue("q", max_length=5)
        queue.enqueue(b"pins the first segment " * 150)
        store.declare_queue("filler").enqueue(bytes(3500))
        queue.configure(max_length=9)
        store.declare_queue("wide", metadata={"between it and the damage": "." * 9000})
        reclaim_what_came_before(store)
    records = [record for frame in listed(path, "--frames") for record in frame["records"]]
    assert sum(record.get("name") == "q" for record in records) == 1
    flip(path / "spillq.index", Index(path).leaves[-2] * PAGE + 10)
    run("repair", path, new)
    assert life_of(new)["options"]["q"].max_length == 9


def test_a_letter_whose_move_was_reclaimed_finds_its_body_without_the_index(path, new):
    with open_small(path) as store:
        queue = store.declare_queue("q", **TO_DEAD)
        dead = store.declare_queue("dead")
        queue.enqueue(b"stays where it is " * 200)
        for name in "abc":
            store.declare_queue(name)
        for _ in range(60):  # so that the shared items have a page to themselves
            store.fanout([store.queues[name] for name in "abc"], b"")
        store.declare_queue("filler").enqueue(bytes(4000))
        queue.reject(queue.fetch())
        for _ in range(8):  # sparse segments, though less so than the one with the history
            store.queues["filler"].enqueue(bytes(3000))
            queue.enqueue(bytes(300))
        reclaim_what_came_before(store)
        assert len(dead) == 1
    assert segments(path)[0].name == "0000000000000000.seg"
    assert "MOVE" not in run("dump", path, "--frames").stdout
    expected = listed(path, "--queue", "dead")
    flip(path / "spillq.index", list(Index(path).items(Kind.SHARED))[-1] // PAGE * PAGE + 10)
    run("repair", path, new)
    assert listed(new, "--queue", "dead") == expected


@pytest.mark.parametrize("command", ["import", "repair"])
def test_the_metadata_of_an_exchange_is_carried_over(path, new, command):
    with open_small(path) as store:
        store.declare_exchange("kept", "direct", metadata={"owner": b"\xff"})
    if command == "import":
        transfer(path, new, "--create")
    else:
        report("repair", path, new)
    assert report("info", new)["exchanges"][0]["metadata"] == {"owner": {"$bytes": "/w=="}}
    with open_small(new) as store:
        assert store.exchanges["kept"].metadata == {"owner": b"\xff"}
