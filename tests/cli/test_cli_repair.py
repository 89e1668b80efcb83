"""verify and repair, on damage whose exact effect is known."""

import shutil
import struct

import pytest
from cli_stores import build_and_kill, numbered, varied_store
from cli_tools import (
    PAGE,
    Index,
    Kind,
    add_one,
    bodies,
    contents,
    damage_body,
    flip,
    forge,
    listed,
    open_small,
    report,
    run,
)
from store_tools import segments

import spillq


def ids(path, queue="q"):
    return [id for id, _ in contents(path)[queue][1]]


def all_but(*lost):
    return [id for id in range(1, 61) if id not in lost]


def pick(finding, *keys):
    return tuple(finding[key] for key in keys)


def next_id(path):
    with open_small(path) as store:
        return store.declare_queue("q").enqueue(b"")


def publish_frames(path):
    frames = listed(path, "--frames")
    return {f["records"][0]["first_id"]: f for f in frames if f["records"][0]["type"] == "publish"}


def repacked_store(path):
    """Its first segments, with the queues' definitions and the publish records, are reclaimed."""
    with open_small(path) as store:
        q, r = store.declare_queue("q", message_ttl=99), store.declare_queue("r")
        q.enqueue(b"own \x01\x02", headers={"k": 1}, properties=b"p", priority=4)
        store.fanout([q, r], b"fanned out", headers={"k": 2})
        filler = store.declare_queue("filler")
        for _ in range(12):
            filler.enqueue_many([b"x" * 1000] * 3)
            filler.enqueue(b"stays" * 150)
        for delivery in filler.fetch_many(100):
            if delivery.body.startswith(b"x"):
                filler.ack(delivery)
        store.compact()
    assert not (path / "0000000000000000.seg").exists()


def test_a_whole_store_is_copied_exactly(path, new):
    varied_store(path, False).close()
    assert report("verify", path)["findings"] == []
    assert report("repair", path, new)["complete"]
    assert report("info", new)["live_bytes"] == report("info", path)["live_bytes"] < 20_000
    assert contents(new) == contents(path)
    assert next_id(new) == next_id(path)


def test_a_damaged_body_loses_just_that_message(path, new):
    numbered(path, False).close()
    places = [damage_body(path, b"message %03d " % id) for id in (7, 40)]
    for found in (report("verify", path, code=1), report("repair", path, new, code=1)):
        keys = ("file", "offset", "kind", "queue", "first_id", "last_id")
        assert [pick(finding, *keys) for finding in found["findings"]] == [
            (*place, "messages", "q", id, id) for place, id in zip(places, (7, 40), strict=True)
        ]
        assert found["lost_messages"] == 2
    assert ids(new) == all_but(7, 40)
    assert "Lost: 1 message of queue 'q', id 7." in run("verify", path).stdout


def test_a_damaged_shared_body_names_each_queue(path):
    varied_store(path, False).close()
    damage_body(path, b"shared shared")
    found = report("verify", path, code=1)["findings"]
    assert sorted(pick(f, "queue", "first_id") for f in found) == [("jobs", 4), ("mail \u2709", 4)]


def test_damage_to_dead_bytes_is_told_apart(path, new):
    with numbered(path, False) as store:
        store.queues["q"].cancel(2)
    frame = publish_frames(path)[30]
    place = damage_body(path, b"message 002 ")
    flip(path / frame["file"], frame["offset"])
    flip(path / "spillq.root", PAGE + 50)
    found = report("verify", path, code=3)["findings"]
    assert [pick(f, "file", "offset", "live") for f in found] == [
        ("spillq.root", PAGE, False),
        (*place, False),
        (frame["file"], frame["offset"], False),
    ]
    assert report("repair", path, new)["complete"]
    assert ids(new) == all_but(2)


def test_the_ring_makes_up_for_a_damaged_segment(path, new):
    build_and_kill(numbered, path, ring=True)
    damage_body(path, b"message 003 ")
    segments(path)[-1].unlink()
    report("verify", path, code=1)
    assert report("repair", path, new)["queues"][0]["from_ring"]["first_id"] == 3
    assert bodies(new) == {"q": [b"message %03d " % id * 15 for id in all_but()]}


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("kept", [None, 2000], ids=["missing", "cut"])
def test_a_missing_or_cut_segment(path, new, killed, kept):
    build_and_kill(numbered, path) if killed else numbered(path, False).close()
    file = segments(path)[1]
    lost = [
        id
        for id, frame in publish_frames(path).items()
        if frame["file"] == file.name and frame["offset"] + frame["size"] > (kept or 0)
    ]
    file.write_bytes(file.read_bytes()[:kept]) if kept else file.unlink()
    (finding,) = report("repair", path, new, code=1)["findings"]
    assert pick(finding, "first_id", "last_id") == (lost[0], lost[-1])
    assert file.name in finding["file"] + finding["what"]
    assert ids(new) == all_but(*lost)


def test_a_broken_frame_below_the_stamp_is_stepped_over(path, new, tmp_path):
    build_and_kill(numbered, path)
    frame = publish_frames(path)[25]
    flip(path / frame["file"], frame["offset"] + 9)
    with pytest.raises(spillq.CorruptionError):
        open_small(shutil.copytree(path, tmp_path / "copy"))
    assert "spillq repair" in run("info", path).stderr
    found = report("repair", path, new, code=1)
    assert [
        pick(f, "file", "offset", "size", "first_id", "last_id") for f in found["findings"]
    ] == [(*pick(frame, "file", "offset", "size"), 25, 25)]
    assert found["queues"][0]["doubtful"] == {"count": 24, "first_id": 1, "last_id": 24}
    assert ids(new) == all_but(25)


def test_a_killed_store_without_its_ring_says_so(path, new):
    build_and_kill(numbered, path, ring=True)
    (path / "spillq.ring").write_bytes(b"")
    assert report("verify", path, code=1)["findings"][0]["file"] == "spillq.ring"
    report("repair", path, new, code=1)
    assert ids(new) == all_but()


def test_a_damaged_page_names_its_queue_and_ids(path, new):
    numbered(path, False).close()
    index = Index(path)
    page = index.leaves[-1]
    hidden = [at for at in index.items(Kind.ENTRY) if at // PAGE == page]
    flip(path / "spillq.index", page * PAGE + 100)
    (finding,) = report("verify", path, code=1)["findings"]
    assert pick(finding, "offset", "queue", "first_id") == (page * PAGE, "q", 61 - len(hidden))
    assert report("repair", path, new)["queues"][0]["rebuilt"]["count"] == len(hidden)
    assert ids(new) == all_but()


@pytest.mark.parametrize("missing", ["index", "root", "index root ring lock"])
def test_a_whole_log_rebuilds_everything(path, new, tmp_path, missing):
    with varied_store(path, False) as store:
        store.declare_queue("deleted").enqueue(b"gone")
        store.delete_queue("deleted")
        purged = store.declare_queue("purged")
        purged.enqueue_many([b"held", b"gone"])
        purged.fetch()
        purged.purge()
    copy = shutil.copytree(path, tmp_path / "copy")
    for name in missing.split():
        (path / f"spillq.{name}").unlink()
    report("verify", path, code=1)
    assert report("repair", path, new)["complete"]
    assert contents(new) == contents(copy)
    assert next_id(new) >= next_id(copy)


def test_without_the_index_repacked_messages_keep_their_bytes(path, new):
    repacked_store(path)
    (path / "spillq.index").unlink()
    result = run("repair", path, new)
    assert result.exit_code == 1
    assert "Queue 'lost+found.1': its own name was lost" in result.stdout
    found = contents(new)
    ((id, own),), ((_, shared),) = found["lost+found.1"][1], found["lost+found"][1]
    assert (id, *pick(own, "body", "headers", "properties")) == (
        1,
        b"own \x01\x02",
        "{'k': 1}",
        b"p",
    )
    assert pick(shared, "body", "headers") == (b"fanned out", "{'k': 2}")


def test_without_the_root_the_index_file_still_gives_names_and_details(path, new, tmp_path):
    repacked_store(path)
    options, messages = contents(shutil.copytree(path, tmp_path / "copy"))["q"]
    (path / "spillq.root").unlink()
    accounts = {queue["name"]: queue for queue in report("repair", path, new, code=1)["queues"]}
    assert accounts["q"]["name_unchecked"]
    assert contents(new)["q"] == (options, messages[:1])


def test_acked_messages_that_come_back_are_owned_up_to(path, new):
    with numbered(path, False) as store:
        q, filler = store.queues["q"], store.declare_queue("filler")
        filler.enqueue(b"x" * 5000)
        q.ack(q.fetch())
        filler.enqueue(b"x" * 5000)
        filler.purge()
        store.compact()
    (path / "spillq.index").unlink()
    result = run("repair", path, new)
    assert result.exit_code == 1
    assert "Queue 'q': 60 messages (ids 1 to 60) may have been acked" in result.stdout
    assert ids(new) == all_but()


def test_more_messages_than_fit_in_memory(path, new):
    with open_small(path, segment_size=1 << 23) as store:
        queues = [store.declare_queue(name) for name in "ab"]
        for start in range(0, 160_000, 500):
            queues[start // 500 % 2].enqueue_many(
                [b"%d" % id for id in range(start + 1, start + 501)]
            )
        queues[0].ack_many(queues[0].fetch_many(80_000)[::1000])
    damage_body(path, b"159998159999")
    flip(path / "spillq.index", Index(path).leaves[-20] * PAGE + 99)
    assert report("repair", path, new, code=1)["lost_messages"] == 1
    with open_small(new) as store:
        found = [queue.fetch_many(80_000) for queue in store.queues.values()]
    assert [len(deliveries) for deliveries in found] == [79_920, 79_999]
    assert all(int(d.body) == d.id for deliveries in found for d in deliveries)


def test_ids_are_not_reused_when_only_the_root_knew_them(path, new):
    with numbered(path, False) as store:
        store.queues["q"].purge()
    for _ in range(2):
        build_and_kill(numbered, path)
    with open_small(path) as store:
        last = store.fanout([], b"placed nowhere").id
    (path / "spillq.root").unlink()
    run("repair", path, new)
    assert next_id(new) > last > 2**29


@pytest.mark.parametrize(
    ("kind", "field", "words"),
    [
        (Kind.QUEUE, 40, "a queue counts 4 messages"),
        (Kind.QUEUE, 48, "a queue counts 3 messages of 14008 bytes"),
        (Kind.SHARED, 40, "counts 3 references, but has 2"),
        (Kind.SEGMENT, 48, "are off by 1 bodies and 0 bytes"),
        (Kind.SEGMENT, 56, "are off by 0 bodies and 1 bytes"),
    ],
)
def test_counts_that_disagree_are_found(path, new, tmp_path, kind, field, words):
    varied_store(path, False).close()
    expected = contents(shutil.copytree(path, tmp_path / "copy"))
    forge(path, kind, add_one(field))
    (finding,) = report("verify", path, code=1)["findings"]
    assert words in finding["what"]
    report("repair", path, new)
    assert contents(new) == expected


@pytest.mark.parametrize(
    ("used", "code", "words"), [(True, 1, "are in use"), (False, 3, "nothing")]
)
def test_a_wrong_free_map_is_found(path, used, code, words):
    numbered(path, False).close()
    index = Index(path)
    page = index.top if used else 63
    index.data[index.map_page * PAGE + 8 + page // 8] ^= 1 << page % 8
    index.save_with_checksums()
    (finding,) = report("verify", path, code=code)["findings"]
    assert finding["offset"] == page * PAGE
    assert words in finding["what"]


def test_an_entry_with_impossible_times_does_not_stop_a_repair(path, new):
    numbered(path, False).close()
    index = Index(path)
    struct.pack_into("<q", index.data, next(index.items(Kind.ENTRY)) + 16, 5)
    index.save_with_checksums()
    assert report("repair", path, new, code=1)["queues"][0]["guessed"]["count"] == 1
    assert ids(new) == all_but()


@pytest.mark.parametrize(("fault", "code"), [(KeyboardInterrupt, 130), (spillq.DiskFullError, 6)])
def test_a_repair_that_is_stopped_leaves_nothing_behind(path, new, monkeypatch, fault, code):
    def stop(*arguments):
        raise fault

    numbered(path, False).close()
    monkeypatch.setattr(spillq._core, "restore_message", stop)
    assert run("repair", path, new).exit_code == code
    assert list(path.parent.iterdir()) == [path]
    assert ids(path) == all_but()


def test_a_newer_format_is_refused(path, new):
    numbered(path, False).close()
    index = Index(path)
    struct.pack_into("<I", index.root, 8, 3)
    index.save_with_checksums()
    result = run("repair", path, new)
    assert (result.exit_code, new.exists()) == (6, False)
    assert "format version 3" in result.stderr


def test_repair_writes_only_into_a_new_directory(path, new, tmp_path):
    numbered(path, False).close()
    (tmp_path / "link").symlink_to(path)
    for wrong in (path, path / "inside", tmp_path / "link" / "x", tmp_path, tmp_path / "no" / "x"):
        assert run("repair", path, wrong).exit_code == 2
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["link", "store"]
    new.mkdir()
    assert report("repair", path, new)["saved_messages"] == 60


def repack_old_messages_and_ack_a_new_one(path):
    """Returns the segments that hold the copies and the ack. The others all stay."""
    with open_small(path) as store:
        store.declare_queue("wide", metadata={"between queues and segments": "." * 5000})
        padding, junk, queue = (store.declare_queue(name) for name in ("padding", "junk", "q"))
        for number in range(4):
            queue.enqueue(b"old %d" % number)
            for _ in range(10):
                junk.enqueue(bytes(1000))
        junk.purge()
        store.compact()
        held = queue.fetch_many(4)
        for step in range(180):
            padding.enqueue(bytes(200))
            if step == 60:
                queue.enqueue_many([b"acked"] * len(held))
            if step == 120:
                queue.ack_many(queue.fetch_many(len(held)))
    return {
        frame["file"]
        for frame in listed(path, "--frames")
        if any(record["type"] in ("compact_owned", "remove") for record in frame["records"])
    }


@pytest.mark.parametrize("counted", [True, False], ids=["queue's record kept", "and lost"])
def test_messages_that_come_back_do_not_hide_the_loss_of_repacked_ones(tmp_path, counted):
    path, new = tmp_path / "store", tmp_path / "new"
    for name in repack_old_messages_and_ack_a_new_one(path):
        (path / name).unlink()
    leaves = Index(path).leaves
    for page in [leaves[-1]] if counted else [leaves[0], leaves[-1]]:
        flip(path / "spillq.index", page * PAGE + 100)

    findings = report("repair", path, new, code=1)["findings"]

    saved = [body for found in bodies(new).values() for body in found]
    assert sum(body.startswith(b"old") for body in saved) < saved.count(b"acked") == 4
    (warning,) = (
        finding
        for finding in findings
        if "compacted" in finding["what"] and finding["queue"] == ("q" if counted else None)
    )
    assert (warning["kind"], warning["count"], warning["first_id"]) == ("messages", None, None)
    assert warning["what"].endswith("up to 4" if counted else "lost count of them")
    assert not (path / warning["file"]).exists()
    assert "are lost, ids unknown" in run("verify", path).stdout
