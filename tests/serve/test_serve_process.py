"""`spillq serve` as a process: its flags, its signals, TLS, metrics and `kill -9`."""

import contextlib
import itertools
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import tomllib
import urllib.request
from pathlib import Path

import pytest
import trustme
from pamqp.commands import Basic, Queue, Tx
from servers import command, environment, in_process
from store_tools import PATIENCE, body_for, drain, wait_until
from wire_client import LOOPBACK, HungUp, closing_the

import spillq
from spillq.amqp._broker.settings import Settings
from spillq.amqp._server import server as serving
from spillq.amqp._server.listening import listen
from spillq.amqp._session.credentials import credentials_in, read_credentials


def refusal(path, *flags, **variables):
    done = subprocess.run(
        command(path, *flags),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        env=environment(**variables),
    )
    assert "Traceback" not in done.stderr
    assert done.stdout == ""
    return done.returncode, done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly(path, dial, number):
    with in_process(path) as server:
        assert server.announcement == f"spillq: listening on amqp://{LOOPBACK}:{server.port}"
        channel = dial(server).open().channel()
        dial(server)  # it never says a word
        channel.declare("q", durable=True)
        channel.fill("q", [b"unacked", b"ready"], delivery_mode=2)
        channel.get("q")
        server.send_signal(number)
        with closing_the("connection", 320, "shutting down"):
            channel.next()
        assert server.wait(PATIENCE) == 0
        lines = [line.split(" ", 2)[2] for line in server.log.read_text().splitlines()]
    events = ["is starting", "opened the store", "listening on", "user 'guest', vhost '/'"]
    for line, event in zip(lines, [*events, "stopping", "has ended", "stopped"], strict=True):
        assert line.startswith("INFO ")
        assert event in line
    with spillq.open(path) as store:
        found = [(each.body, each.redelivered) for each in store.queues["q"].fetch_many(9)]
    assert found == [(b"unacked", True), (b"ready", False)]


def flood(channel, queue):
    with contextlib.suppress(OSError):
        for start in itertools.count(0, 50):
            channel.fill(queue, map(body_for, range(start, start + 50)), delivery_mode=2)


@pytest.mark.parametrize("confirms_before_kill", [1, 700, 9000])
def test_a_kill_under_load_loses_no_confirmed_message(path, dial, confirms_before_kill):
    confirmed = {"a": 0, "b": 0}
    with in_process(path) as server:
        channels = {queue: dial(server).open().channel(confirms=True) for queue in confirmed}
        for queue, channel in channels.items():
            channel.declare(queue, durable=True)
        floods = [threading.Thread(target=flood, args=(c, q)) for q, c in channels.items()]
        for each in floods:
            each.start()
        for queue, channel in channels.items():
            while confirmed[queue] < confirms_before_kill:
                confirmed[queue] = channel.expect(Basic.Ack).delivery_tag
        server.kill()
        for queue, channel in channels.items():
            with contextlib.suppress(HungUp):
                while True:
                    confirmed[queue] = channel.expect(Basic.Ack).delivery_tag
        for each in floods:
            each.join()
    with spillq.open(path) as store:
        for queue, count in confirmed.items():
            found = drain(store.queues[queue])
            assert len(found) >= count
            assert found == [body_for(number) for number in range(len(found))]


def test_a_kill_undoes_nothing_that_was_answered(path, dial):
    with in_process(path) as server:
        channel = dial(server).open().channel()
        for queue in ("q", "purged", "deleted"):
            channel.declare(queue, durable=True)
            channel.publish(queue, b"old", delivery_mode=2)
        channel.call(Queue.Purge(queue="purged"))
        channel.call(Queue.Delete(queue="deleted"))
        channel.call(Tx.Select())
        channel.ack(channel.get("q").tag)
        channel.publish("q", b"new", delivery_mode=2)
        channel.call(Tx.Commit())
        channel.declare_exchange("x", durable=True)
        channel.bind("q", "x", "key")
        server.kill()
    with spillq.open(path) as store:
        assert {name: drain(each) for name, each in store.queues.items()} == {
            "q": [b"new"],
            "purged": [],
        }
        assert [each.key for each in store.bindings("x")] == ["key"]


def test_tls_credentials_and_metrics(path, dial, tmp_path):
    authority, pem, users = trustme.CA(), tmp_path / "server.pem", tmp_path / "users"
    authority.issue_cert(LOOPBACK).private_key_and_cert_chain_pem.write_to_path(pem)
    context = ssl.create_default_context()
    authority.configure_trust(context)
    users.write_text("ann:se:cret\n")
    with in_process(path, "--tls-cert", pem, "--credentials", users, "--metrics-port", 0) as server:
        assert "amqps://" in server.announcement
        with pytest.raises(HungUp):
            dial(server).greet()
        with closing_the("connection", 403):
            dial(server, tls=context).log_in(password="se:cret")
        channel = dial(server, tls=context).open(user="ann", password="se:cret").channel()
        channel.declare("q")
        sent = [body_for(size, size) for size in (1, 1 << 20, 2)]
        channel.fill("q", sent)
        assert [channel.get("q").body for _ in range(2)] == sent[:2]

        url = server.stdout.readline().split()[-1]
        assert url.startswith(f"http://{LOOPBACK}:")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url, timeout=PATIENCE) as page:
            lines = page.read().decode().splitlines()
        assert 'spillq_queue_messages{queue="q",state="ready"} 1.0' in lines
        wait_until(lambda: "login was refused" in server.log.read_text())
        assert "se:cret" not in server.log.read_text()


def hang_up(server, *lines):
    """Sends SIGHUP, and waits for the log to gain each of these."""
    known = len(server.log.read_text())
    server.send_signal(signal.SIGHUP)
    wait_until(lambda: all(line in server.log.read_text()[known:] for line in lines))


def test_sighup_reloads_credentials_and_certificates_and_keeps_the_old_for_bad_ones(
    path, dial, tmp_path
):
    pem, users = tmp_path / "server.pem", tmp_path / "users"

    def renew(password):
        authority, context = trustme.CA(), ssl.create_default_context()
        authority.issue_cert(LOOPBACK).private_key_and_cert_chain_pem.write_to_path(pem)
        authority.configure_trust(context)
        users.write_text(f"ann:{password}")
        return context

    old = renew("old")
    with in_process(path, "--tls-cert", pem, "--credentials", users) as server:
        earlier = dial(server, tls=old).open(user="ann", password="old")
        new = renew("new")
        hang_up(server, "reloaded the credentials", "reloaded the certificate")
        with pytest.raises(ssl.SSLCertVerificationError):
            dial(server, tls=old)
        with closing_the("connection", 403):
            dial(server, tls=new).log_in("ann", "old")

        users.write_text("ann newer")
        pem.write_text("half a file")
        hang_up(server, "keeping the old credentials: line 1", "keeping the old certificate")
        users.unlink()
        os.mkfifo(users)
        pem.unlink()
        hang_up(server, "keeping the old credentials", "keeping the old certificate")
        dial(server, tls=new).open(user="ann", password="new")
        earlier.channel().sync()
        assert "newer" not in server.log.read_text()


def test_sighup_never_kills_it_from_its_start_to_its_exit(path, tmp_path):
    users = tmp_path / "users"
    os.mkfifo(users)  # which holds the start up
    with subprocess.Popen(
        command(path, "--credentials", users),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment(),
    ) as server:
        try:
            with users.open("w") as pipe:
                users.unlink()
                users.write_text("ann:new")
                server.send_signal(signal.SIGHUP)
                pipe.write("ann:old")
            assert "listening" in server.stdout.readline()
            assert any("reloaded the credentials" in line for line in server.stderr)
            server.terminate()
            while server.poll() is None:
                server.send_signal(signal.SIGHUP)
                time.sleep(0.002)
            assert server.returncode == 0
        finally:
            server.kill()


HANG_UP_AT_AN_IMPORT = """
import os, pkgutil, runpy, signal, sys
entry, module = sys.argv.pop(1), sys.argv.pop(1)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

def hang_up(event, arguments):
    if event == "import" and arguments[0] == module:
        print("sending SIGHUP", flush=True)
        os.kill(os.getpid(), signal.SIGHUP)

sys.addaudithook(hang_up)
if entry == "-m":
    runpy.run_module("spillq", run_name="__main__")
else:
    pkgutil.resolve_name(entry)()
"""


@pytest.mark.parametrize(("way", "module"), [("script", "spillq._core"), ("-m", "click")])
@pytest.mark.parametrize(("name", "status"), [("serve", 0), ("verify", -signal.SIGHUP)])
def test_sighup_during_the_imports_spares_only_the_server(way, module, name, status):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    entry = project["project"]["scripts"]["spillq"] if way == "script" else way
    done = subprocess.run(
        [sys.executable, "-c", HANG_UP_AT_AN_IMPORT, entry, module, name, "--help"],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.stdout.startswith("sending SIGHUP")
    assert done.returncode == status


def test_sighup_with_nothing_to_reload_says_so(path, dial):
    with in_process(path) as server:
        hang_up(server, "no credentials file or certificate to reload")
        dial(server).open()


def test_a_stop_does_not_wait_for_a_tls_handshake(start_server, dial, monkeypatch):
    monkeypatch.setattr(serving, "STOP_TIMEOUT", 3600)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server = start_server(tls=context, handshake_timeout=3600)
    silent = dial(server)
    wait_until(lambda: server._server._links)
    server.stop()
    silent.wait_for_hang_up()


def test_credentials_from_the_environment_replace_guest(path, dial):
    with in_process(path, SPILLQ_AMQP_USER="ann", SPILLQ_AMQP_PASSWORD="secret") as server:
        dial(server).open(user="ann", password="secret").close()
        with closing_the("connection", 403):
            dial(server).log_in()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1"])
def test_any_host_but_loopback_is_refused_before_it_is_bound(monkeypatch, host):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it was bound"))
    with pytest.raises(ValueError, match="needs credentials"):
        listen(Settings(host=host, port=0))


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["--frame-max", "1KiB"], "--frame-max must be from 4,096"),
        (["--max-message-size", "big"], "--max-message-size"),
        (["--handshake-timeout", "nan"], "--handshake-timeout"),
        (["--max-store-size", "9000000000GiB"], "at most"),
        (["--tls-cert", __file__], "PEM"),
        (["--tls-key", __file__], "needs --tls-cert"),
        (["--credentials", __file__], "is not user:password"),
    ],
)
def test_a_wrong_flag_is_named_and_leaves_no_store(path, flags, word):
    code, said = refusal(path, *flags)
    assert (code, word in said, path.exists()) == (2, True, False), said


@pytest.mark.parametrize("flag", ["--port", "--metrics-port", "--http-port"])
def test_a_port_in_use_is_named_and_leaves_no_store(path, flag):
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        code, said = refusal(path, flag, port)
    assert (code, path.exists()) == (6, False)
    assert "in use" in said
    assert str(port) in said


def test_a_store_in_use_is_refused(path, store):
    code, said = refusal(path)
    assert (code, "in use" in said) == (4, True)


@pytest.mark.parametrize(
    "content",
    [b"ann:a b\nbob:c:d", b"\xef\xbb\xbf# users\r\n\r\n ann : a b \r\nbob:c:d\r\n\r\n"],
)
def test_a_credentials_file_may_be_saved_by_any_editor(tmp_path, content):
    (tmp_path / "users").write_bytes(content)
    assert read_credentials(tmp_path / "users") == {"ann": "a b", "bob": "c:d"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "names no user"),
        (b"ann,secret", "line 1"),
        (b"ann:", "line 1"),
        (b"ann:secret\nann:secret", "line 2"),
        ("ann:secret".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_credentials_file_is_explained_and_not_quoted(tmp_path, content, cause):
    (tmp_path / "users").write_bytes(content)
    with pytest.raises(ValueError, match=cause) as raised:
        read_credentials(tmp_path / "users")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ann:secret # ops", "looks like a comment"),
        ("ann:secret\t; ops", "looks like a comment"),
        ('ann:"secret"', "quotes are read as part of the password"),
        ("ann:'secret' # ops", "quotes are read as part of the password"),
        ("ann:\u201csecret\u201d", "quotes are read as part of the password"),
        ('"ann":secret', "quotes are read as part of the user's name"),
        (";ann:secret", "A comment starts with #"),
        ("user:password", "heading"),
    ],
)
def test_a_doubtful_line_keeps_its_meaning_and_the_log_says_which(tmp_path, caplog, line, words):
    (tmp_path / "users").write_text(f"bob:it's#fine\n{line}", "utf-8")
    user, _, password = line.partition(":")
    assert read_credentials(tmp_path / "users") == {"bob": "it's#fine", user: password}
    assert words in caplog.text
    assert all(each.startswith("line 2 of") and "secret" not in each for each in caplog.messages)


def test_a_doubtful_line_is_logged_at_the_start(path, tmp_path):
    (tmp_path / "users").write_text("ann:pw # ops")
    with in_process(path, "--credentials", tmp_path / "users") as server:
        assert "WARNING line 1 of" in server.log.read_text()


def test_half_of_the_credentials_is_an_error():
    with pytest.raises(ValueError, match="both"):
        credentials_in({"SPILLQ_AMQP_USER": "ann"})
