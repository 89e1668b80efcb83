"""export and import."""

import codecs
import json
import signal
import time

import pytest
from cli_stores import numbered
from cli_tools import (
    bodies,
    contents,
    damage_body,
    fingerprint,
    listed,
    open_small,
    report,
    run,
    text_of,
)

import spillq

HEADER = {"type": "spillq-export", "version": 1}
QUEUE = {"type": "queue", "name": "q"}
MESSAGE = {"type": "message", "id": 1, "queues": [{"name": "q"}], "body": "one"}
EXCHANGE = {"type": "exchange", "name": "x", "exchange_type": "headers"}
BINDING = {"type": "binding", "source": "x", "destination": "q"}
DEATH = {"queue": "q", "reason": "expired", "count": 1, "exchange": "", "routing_key": "q"}
END = {"type": "end", "queues": 1, "messages": 1}


def with_message(**fields):
    return text_of(HEADER, QUEUE, MESSAGE | fields, END)


def with_place(**fields):
    return with_message(queues=[{"name": "q"} | fields])


def with_death(**fields):
    death = DEATH | {"time": 1.5, "original_ttl": None} | fields
    return with_message(history={"exchange": "", "routing_key": "q", "deaths": [death]})


def nested(depth):
    return {"k": nested(depth - 1)} if depth else None


def test_everything_survives_a_round_trip(store, new, tmp_path):
    file = tmp_path / "export.jsonl"
    assert report("export", store, file)["saved_messages"] == 8
    assert file.stat().st_mode & 0o077 == 0
    assert report("import", new, file, "--create") == {
        "queues": 3,
        "exchanges": 0,
        "bindings": 0,
        "messages": 8,
        "kept_ids": True,
        "coalesced": 0,
        "over_limit": {},
    }
    assert report("info", new)["live_bytes"] == report("info", store)["live_bytes"]
    assert run("verify", new).exit_code == 0
    assert contents(new) == contents(store)


def test_an_export_survives_tools_that_read_numbers_as_doubles(store, new):
    def refuse(constant):
        raise AssertionError(constant)

    lines = [
        json.loads(line, parse_int=lambda text: int(float(text)), parse_constant=refuse)
        for line in run("export", store, "-").stdout.splitlines()
    ]
    assert run("import", new, "-", "--create", input=text_of(*lines)).exit_code == 0
    assert contents(new) == contents(store)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n \t\r\n\n"),
        lambda data: data.rstrip(),
    ],
    ids=["BOM", "CRLF", "blank lines", "no last newline"],
)
def test_what_editors_do_to_a_file_is_taken(store, new, change):
    exported = run("export", store, "-").stdout_bytes
    assert run("import", new, "-", "--create", input=change(exported)).exit_code == 0
    assert contents(new) == contents(store)


def test_a_truncated_export_is_noticed_wherever_it_ends(new):
    whole = with_message(headers={"k": [1.5, "\u00e9", None, True]}).rstrip()
    for size in range(len(whole)):
        result = run("import", new, "-", "--create", input=whole[:size])
        assert result.exit_code == 5
        assert size < whole.index("\n") or "cut short" in result.stderr
    assert list(new.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "empty"),
        ("id,body\n1,one\n", 1, "not an export"),
        (text_of(HEADER | {"version": 2, "more": 1}), 1, "version 2"),
        (with_message().encode("utf-16"), 1, "UTF-16"),
        (with_message().encode().replace(b"one", b"\xe9"), 3, "UTF-8"),
        (text_of(HEADER, "", "{oops"), 3, "malformed"),
        (text_of(HEADER | {"version": "1"}), 1, "version '1'"),
        (with_message().replace("\n", "\r"), 1, "CR alone"),
        (with_message(headers={"k": float("nan")}), 3, '{"$float":"nan"}'),
        (text_of(HEADER, HEADER), 2, "second export"),
        (with_message() * 2, 5, "after the"),
        (text_of(HEADER, QUEUE, QUEUE), 3, "twice"),
        (text_of(HEADER, QUEUE | {"name": "n" * 256}), 2, "255 bytes"),
        (text_of(HEADER, QUEUE | {"message_ttl_us": 5}), 2, "the store has queue 'q' with"),
        (text_of(HEADER, MESSAGE), 2, "declares 'q'"),
        (text_of(HEADER, QUEUE, MESSAGE, MESSAGE), 4, "must grow"),
        (text_of(HEADER, QUEUE, END), 3, "counts 1 queues and 1 messages"),
        (text_of(HEADER, QUEUE | {"max_priority": 256}), 2, "max_priority: "),
        (text_of(HEADER, QUEUE | {"durable": False}), 2, "unknown field `durable`"),
        (text_of(HEADER, QUEUE | {"dead_letter_routing_key": "k"}), 2, "needs a dead_letter_ex"),
        (text_of(HEADER, QUEUE | {"dead_letter_exchange": "x" * 256}), 2, "255 bytes"),
        (text_of(HEADER, EXCHANGE | {"name": ""}), 2, "exchange's name"),
        (text_of(HEADER, EXCHANGE | {"exchange_type": "ring"}), 2, "exchange_type"),
        (
            text_of(HEADER, EXCHANGE | {"name": "there"}),
            2,
            "has exchange 'there' with type='topic'",
        ),
        (text_of(HEADER, EXCHANGE, EXCHANGE), 3, "twice"),
        (text_of(HEADER, QUEUE, BINDING), 3, '"exchange" line declares'),
        (text_of(HEADER, EXCHANGE, BINDING), 3, '"queue" line declares'),
        (text_of(HEADER, QUEUE, EXCHANGE, BINDING | {"arguments": {"x-match": 1}}), 4, "x-match"),
        (text_of(HEADER, QUEUE, EXCHANGE, MESSAGE, END), 5, "counts 0 exchanges"),
        (with_message(routing_key="k" * 256), 3, "routing_key"),
        (with_message(same_body_as=1), 3, "earlier message"),
        (with_message(queues=[{"name": "q", "dying": "acked"}]), 3, "dying"),
        (with_message(queues=[{"name": "q", "dying": "maxlen", "due_at_us": 1}]), 3, "cannot have"),
        (with_place(key_digest="k"), 3, "key_digest must be 48 hexadecimal digits, not 'k'"),
        (with_place(key_digest=""), 3, "48 hexadecimal"),
        (with_place(key_digest="a" * 47), 3, "48 hexadecimal"),
        (with_place(key_digest="a" * 50), 3, "48 hexadecimal"),
        (with_place(key_digest="g" * 48), 3, "48 hexadecimal"),
        (with_place(key_digest="aa " * 16), 3, "48 hexadecimal"),
        (with_place(key_digest="a" * 48 + "\n"), 3, "48 hexadecimal"),
        (with_place(key_digest="k", delivery_count=1), 3, "48 hexadecimal"),
        (with_place(key_digest=7), 3, "key_digest"),
        (
            with_death().replace('"q"}]', f'"q","key_digest":"{"a" * 48}"}}]'),
            3,
            "dead letter cannot",
        ),
        (with_place(dying="maxlen", death_order=-1), 3, "death_order"),
        (with_death(time="noon"), 3, "`time`"),
        (with_death(count=0), 3, "count is out of range"),
        (with_death(why="?"), 3, "no others"),
        (with_message(prority=1), 3, "unknown field `prority`"),
        (with_message(priority=256), 3, "priority"),
        (with_message(queues=[]), 3, "queues"),
        (with_message(queues=[{"name": "q"}] * 2), 3, "twice"),
        (with_message(body=None), 3, "either body"),
        (with_message(body_base64="AA=="), 3, "either body"),
        (with_message(body=None, body_base64="A!"), 3, "not base64"),
        (with_message(enqueued_at_us=9, queues=[{"name": "q", "expires_at_us": 8}]), 3, "before"),
        (with_message(headers={"k": 2**64}), 3, "64 bits"),
        (with_message(headers={"k": {"$float": "1"}}), 3, "$float"),
        (with_message(headers={"$bytes": ""}), 3, "must be a mapping"),
        (with_message(headers=nested(33)), 3, "32 levels"),
        (with_message(headers={"k": "x" * 140_000}), 3, "128 KiB"),
        (with_message(headers={"k": "@"}).replace('"@"', "[" * 5000 + "]" * 5000), 3, "deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 35 else "",
)
def test_bad_input_is_named_and_changes_nothing(text, line, cause, tmp_path):
    with open_small(tmp_path / "store") as store:
        store.declare_queue("q")
        store.declare_exchange("there", "topic")
    before = fingerprint(tmp_path / "store")
    result = run("import", tmp_path / "store", "-", input=text)
    assert result.exit_code == 5
    assert f"stdin, line {line}: " in result.stderr
    assert cause in result.stderr
    assert fingerprint(tmp_path / "store") == before


def test_ids_that_the_store_has_used_are_replaced(store):
    before = bodies(store)
    result = run("import", store, "-", input=run("export", store, "-").stdout)
    assert "with new ids" in result.stdout
    assert bodies(store) == {name: found * 2 for name, found in before.items()}
    assert run("verify", store).exit_code == 0


def stop_and_finish_an_import(source, target, stop, code):
    """`stop` runs the import that is to fail. Returns how many lines that one kept."""
    exported = run("export", source, "-").stdout
    result = stop(exported)
    assert result.exit_code == code
    skip = int(result.stderr.partition("--skip ")[2].split()[0])
    assert run("verify", target).exit_code == 0
    assert len({message["id"] for message in listed(target)}) == skip
    assert run("import", target, "-", "--skip", skip, input=exported).exit_code == 0
    assert bodies(target) == bodies(source)
    return skip


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_import_that_is_interrupted_can_be_finished(number, store, new, monkeypatch):
    restore = spillq._core.restore_message

    def restore_and_signal(queues, *rest):
        restored = restore(queues, *rest)
        if len(queues) > 1:
            signal.raise_signal(number)
        return restored

    def stop(exported):
        with monkeypatch.context() as patch:
            patch.setattr(spillq._core, "restore_message", restore_and_signal)
            return run("import", new, "-", input=exported)

    open_small(new).close()
    handler = signal.getsignal(number)
    assert stop_and_finish_an_import(store, new, stop, 130) == 2
    assert signal.getsignal(number) == handler


def test_an_import_that_was_started_with_ctrl_c_ignored_goes_on(store, new, monkeypatch):
    restore, exported = spillq._core.restore_message, run("export", store, "-").stdout

    def restore_and_signal(*arguments):
        signal.raise_signal(signal.SIGINT)
        return restore(*arguments)

    open_small(new).close()
    monkeypatch.setattr(spillq._core, "restore_message", restore_and_signal)
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        assert run("import", new, "-", input=exported).exit_code == 0
    finally:
        signal.signal(signal.SIGINT, handler)
    assert bodies(new) == bodies(store)


def test_an_import_that_fills_the_disk_can_be_finished(tmp_path, new, monkeypatch):
    def with_little_room(path, engine=spillq._core.Engine, **options):
        return engine(path, **options | {"disk_limit": 2 << 20})

    def stop(exported):
        with monkeypatch.context() as patch:
            patch.setattr(spillq._core, "Engine", with_little_room)
            result = run("import", new, "-", input=exported)
        assert "Make more room" in result.stderr
        return result

    with open_small(tmp_path / "source") as source:
        source.declare_queue("q").enqueue_many([b"%03d" % i * 10_000 for i in range(100)])
    open_small(new, segment_size=1 << 16).close()
    assert 0 < stop_and_finish_an_import(tmp_path / "source", new, stop, 6) < 100


def test_no_more_can_be_skipped_than_there_is(store):
    assert report("import", store, "-", "--skip", 1, input=with_message())["messages"] == 0
    assert run("import", store, "-", "--skip", 2, input=with_message()).exit_code == 2


def test_a_huge_delivery_count_is_kept(new):
    text = with_message(queues=[{"name": "q", "delivery_count": 2**32 - 1}])
    assert run("import", new, "-", "--create", input=text).exit_code == 0
    assert listed(new)[0]["delivery_count"] == 2**32 - 1


def test_a_ttl_can_be_paused(new):
    message = MESSAGE | {
        "enqueued_at_us": 0,
        "queues": [{"name": "q", "expires_at_us": 70 * 10**6}],
    }
    text = text_of(HEADER | {"exported_at_us": 10 * 10**6}, QUEUE, message, END)
    start = time.time()
    assert run("import", new, "-", "--create", "--pause-ttl", input=text).exit_code == 0
    assert start + 59 < listed(new)[0]["expires_at"] < time.time() + 61


def test_a_damaged_store_exports_the_rest_and_says_so(tmp_path, new):
    numbered(tmp_path / "store", False).close()
    damage_body(tmp_path / "store", b"message 009 ")
    result = run("export", tmp_path / "store", "-")
    assert result.exit_code == 1
    assert "id 9" in result.stderr
    assert run("import", new, "-", "--create", input=result.stdout).exit_code == 0
    assert len(listed(new)) == 59


def test_nothing_is_overwritten_unasked(store, tmp_path):
    file = tmp_path / "precious"
    file.write_text("keep")
    assert run("export", store, file).exit_code == 2
    assert run("export", tmp_path / "missing", file, "--force").exit_code == 2
    assert run("export", store, store / "spillq.root", "--force").exit_code == 2
    assert file.read_text() == "keep"
    assert run("export", store, file, "--force").exit_code == 0
    assert run("import", store, file, "--create").exit_code == 2
