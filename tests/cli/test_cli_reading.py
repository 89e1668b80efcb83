"""info and dump, and what all commands have in common."""

import json
import os
import pty
import subprocess
import sys
import time

import pytest
from cli_stores import build_and_kill, numbered, unsynced
from cli_tools import contents, damage_body, fingerprint, listed, open_small, report, run
from store_tools import segments

import spillq

READ_ONLY = [
    ["info"],
    ["dump"],
    ["dump", "--frames"],
    ["verify"],
    ["export", "out"],
    ["repair", "out"],
]
ALL = [*READ_ONLY, ["compact"], ["import", "-"]]
COMMAND = [sys.executable, "-m", "spillq"]


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    return build_and_kill(unsynced, tmp_path_factory.mktemp("killed") / "store")


def on(path, words):
    return run(words[0], path, *words[1:])


@pytest.mark.parametrize("words", READ_ONLY, ids=" ".join)
def test_reading_changes_nothing_even_where_recovery_would(words, store, killed):
    (store / "spillq.lock").unlink()
    for path, output in ((store, "first"), (killed, "second")):
        before = fingerprint(path)
        result = on(path, [output if word == "out" else word for word in words])
        assert result.exit_code == 0, result.output
        assert result.stderr == ""
        assert fingerprint(path) == before


def test_a_killed_store_is_shown_as_recovered(killed):
    assert report("info", killed)["closed_cleanly"] is False
    assert [message["body"] for message in listed(killed)] == ["last words"]
    assert report("repair", killed, "new")["saved_messages"] == 1


def test_reading_needs_no_right_to_write(killed, tmp_path):
    """Root is never refused, so it gives up that power first."""
    drop = "import ctypes; ctypes.CDLL(None).prctl(24, 1)\n" if os.geteuid() == 0 else ""
    script = f"{drop}import os, sys; os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    command = [sys.executable, "-c", script, "-m", "spillq"]
    paths = [killed, *killed.iterdir()]
    try:
        for path in paths:
            path.chmod(0o500)
        for words in (["verify", killed], ["dump", killed], ["repair", killed, tmp_path / "new"]):
            assert subprocess.run([*command, *words], capture_output=True).returncode == 0
    finally:
        for path in paths:
            path.chmod(0o700)


@pytest.mark.parametrize("words", ALL, ids=" ".join)
def test_no_store_is_made_at_a_mistyped_path(words, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    for name in ("missing", "empty", "file"):
        result = on(tmp_path / name, words)
        assert (result.exit_code, result.stdout) == (2, "")
        assert "No store at" in result.stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["empty", "file"]


@pytest.mark.parametrize("words", ALL, ids=" ".join)
def test_a_store_in_use_is_refused(words, store, tmp_path):
    with open_small(store):
        result = on(store, [*words, "--json"])
    assert result.exit_code == json.loads(result.stderr)["exit_code"] == 4
    assert "is in use" in result.stderr
    assert list(tmp_path.iterdir()) == [store]


def test_an_owner_is_kept_out_and_a_closed_pipe_is_quiet(tmp_path):
    with spillq.open(tmp_path / "store") as store:
        store.declare_queue("q").enqueue_many([b"x"] * 20_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "dump", "store"], **pipes) as dump:
        dump.stdout.readline()
        with pytest.raises(spillq.StoreLockedError):
            spillq.open(tmp_path / "store")
        assert run("info", "store").exit_code == 0
        dump.stdout.close()
        assert (dump.wait(), dump.stderr.read()) == (141, b"")


def test_info_agrees_with_the_library(store):
    found = report("info", store)
    with open_small(store) as opened:
        opened.compact()
        expected = {name: queue.stats() for name, queue in opened.queues.items()}
        assert found["live_bytes"] == opened.stats().live_bytes
    assert {q["name"]: (q["messages"], q["body_bytes"]) for q in found["queues"]} == {
        name: (stats.ready, stats.ready_bytes) for name, stats in expected.items()
    }
    jobs, _, empty = found["queues"]
    assert jobs["oldest_age"] == pytest.approx(time.time() - 1000, abs=600)
    assert jobs["options"]["message_ttl"] == 3600.000001
    assert empty["oldest_age"] is None


def test_info_divides_each_segment_into_live_dead_and_unused(tmp_path):
    with numbered(tmp_path / "store", False) as store:
        queue = store.queues["q"]
        queue.ack_many(queue.fetch_many(5))
    found = report("info", "store")["segments"]
    assert sum(segment["live_bytes"] for segment in found) == 55 * 180
    assert found[0]["dead_bytes"] > 5 * 180
    assert {s["file"]: s["live_bytes"] + s["dead_bytes"] + s["unused_bytes"] for s in found} == {
        file.name: file.stat().st_size for file in segments(tmp_path / "store")
    }


def test_info_notices_a_missing_segment(tmp_path):
    numbered(tmp_path / "store", False).close()
    file = segments(tmp_path / "store")[1]
    file.unlink()
    assert [found["file"] for found in report("info", "store", code=1)["findings"]] == [file.name]
    assert "is missing. This alone loses nothing" not in run("verify", "store").stdout


def test_info_lines_up_wide_names_and_marks_what_it_cuts():
    with open_small("store") as store:
        store.declare_queue("\u65e5\u672c\u8a9e")
        store.declare_queue("abcde\u0301f", metadata={"k": "v" * 100})
    wide, accented = run("info", "store").stdout.splitlines()[4:6]
    assert accented[7:].startswith(wide[3:])
    assert accented.endswith("v...")


def test_a_wrong_argument_is_reported_like_any_other_error(store):
    result = run("import", store, "missing", "--json")
    assert result.exit_code == json.loads(result.stderr)["exit_code"] == 2
    assert "\\x1b]0;title" in run("info", store, "\x1b]0;title\x07").stderr


@pytest.mark.parametrize("closed", [">&-", "2>&-"])
def test_a_closed_stream_does_not_pass_for_damage(closed, store):
    command = ["sh", "-c", f'"$@" {closed}', "sh", *COMMAND, "verify", store]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 0


def test_a_full_temporary_directory_is_not_blamed_on_the_store(killed):
    command = ["sh", "-c", 'ulimit -f 1; "$@"', "sh", *COMMAND, "info", killed]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 6
    assert "TMPDIR" in result.stderr


def test_an_export_to_stdout_by_name_holds_no_report(store):
    command = [*COMMAND, "export", store, "/dev/stdout"]
    exported = subprocess.run(command, capture_output=True, check=True).stdout
    assert run("import", "new", "-", "--create", input=exported).exit_code == 0


def test_dump_lists_messages_in_order(store):
    found = listed(store)
    assert [(m["queue"], m["id"]) for m in found] == [
        (name, id) for name, (_, messages) in contents(store).items() for id, _ in messages
    ]
    assert found[0] == {
        "queue": "jobs",
        "id": 3,
        "enqueued_at": 1000.0,
        "expires_at": 1060.0,
        "priority": 7,
        "delivery_count": 3,
        "ttl": 60.0,
        "body": "retried",
    }
    assert [m["id"] for m in listed(store, "--queue", "mail \u2709", "--limit", 2)] == [4, 5]
    assert listed(store, "--limit", 0) == []
    assert run("dump", store, "--queue", "nope").exit_code == 2
    assert "...(14,000 bytes)" in run("dump", store).stdout
    assert "shared " * 2000 in run("dump", store, "--full").stdout


def test_dump_goes_on_past_a_damaged_body(tmp_path):
    numbered(tmp_path / "store", False).close()
    damage_body(tmp_path / "store", b"message 002 ")
    result = run("dump", "store", "--json")
    assert result.exit_code == 1
    assert [json.loads(line)["id"] for line in result.stdout.splitlines()] == [1, *range(3, 61)]
    assert json.loads(result.stderr)["first_id"] == 2


def test_dump_lists_frames_and_their_records(tmp_path):
    with open_small("store") as store:
        a, b = store.declare_queue("a"), store.declare_queue("b")
        store.fanout([a, b], b"body", ttl=5, priority=2)
        a.reject(a.fetch())
    frames = listed("store", "--frames")
    assert [f["offset"] + f["size"] for f in frames[:-1]] == [f["offset"] for f in frames[1:]]
    target, run_of_one = (
        {"lane": 0, "transient": False, "persistent": False, "dying": False, "expires_at": 1005.0},
        [{"first_id": 1, "count": 1, "lane": 0}],
    )
    assert [record for frame in frames for record in frame["records"]] == [
        {"type": "segment", "version": 2, "capacity": 4096},
        {"type": "create_queue", "queue": 1, "durable": True},
        {"type": "define", "queue": 1, "name": "a"},
        {"type": "create_queue", "queue": 2, "durable": True},
        {"type": "define", "queue": 2, "name": "b"},
        {"type": "publish", "first_id": 1, "count": 1, "enqueued_at": 1000.0, "priority": 2}
        | {"delay": 0.0, "envelope_size": 13}
        | {"targets": [{"queue": 1} | target, {"queue": 2} | target]},
        {"type": "deliver", "queue": 1, "runs": run_of_one},
        {"type": "remove", "queue": 1, "reason": "reject", "runs": run_of_one},
    ]
    assert listed("store", "--frames", "--limit", 2) == frames[:2]


@pytest.mark.parametrize("json_flag", [[], ["--json"]], ids=["text", "json"])
def test_stored_bytes_cannot_drive_a_terminal(json_flag, tmp_path):
    evil = "\x1b[2J\x07\r\x08\x7f\x9b\u202e\u2028"
    with open_small("store") as store:
        queue = store.declare_queue(evil, metadata={evil: evil})
        queue.enqueue(evil.encode(), headers={evil: evil}, properties=evil.encode())
        queue.enqueue(b"to be damaged")
    damage_body(tmp_path / "store", b"to be damaged")
    for words in (["info"], ["dump"], ["dump", "--frames"], ["verify"], ["export", "-"]):
        output = on("store", [*words, *json_flag]).output_bytes.decode()
        assert "[2J" in output
        assert output.replace("\n", "").isprintable()


def test_progress_bars_go_to_stderr_only_on_a_terminal(store):
    script = "import spillq._cli as c; c.terminal.SHOW_BAR_AFTER = -1; c.main()"
    command = [sys.executable, "-c", script, "verify", store, "--json"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    ours, theirs = pty.openpty()
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, check=True)
    os.set_blocking(ours, False)
    assert b"%" in os.read(ours, 1 << 16)
    assert json.loads(result.stdout)["ok"]
    os.close(ours)
    os.close(theirs)


def test_compact_shrinks_the_store_and_expires_nothing(tmp_path):
    with open_small("store") as store:
        queue = store.declare_queue("q")
        queue.enqueue(b"due long ago", ttl=1)
        queue.enqueue_many([b"x" * 100] * 20_000)
        held, *rest = queue.fetch_many(30_000)
        queue.ack_many(rest[1:])
    found = report("compact", "store")
    assert found["disk_bytes_after"] == report("info", "store")["disk_bytes"]
    assert found["disk_bytes_after"] < found["disk_bytes_before"] / 4
    assert [message["id"] for message in listed("store")] == [held.id, rest[0].id]
