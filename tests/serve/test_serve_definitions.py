"""Loading and exporting RabbitMQ's definitions."""

import contextlib
import itertools
import json
import math
import subprocess

import pytest
from http_client import Api
from servers import InThread, command, environment, in_process
from store_tools import PATIENCE
from wire_client import closing_the

from spillq import DiskFullError, aio
from spillq.amqp._broker.records import Records
from spillq.amqp._management.definitions import Definitions
from spillq.amqp._management.forms import parse_json
from spillq.amqp._wire.faults import ChannelFault

SHOP = {"vhost": "/shop"}
DEFINITIONS = {
    "rabbit_version": "3.13.7",
    "vhosts": [{"name": "/shop"}],
    "users": [{"name": "worker", "password": "example", "tags": ""}],
    "permissions": [
        {"user": "worker", "configure": "", "write": "^orders$", "read": "^orders\\..*"} | SHOP
    ],
    "global_parameters": [{"name": "cluster_name", "value": "rabbit@host"}, {"name": "own"}],
    "topic_permissions": [{"user": "worker", "exchange": "", "write": ".*", "read": ".*"} | SHOP],
    "parameters": [],
    "policies": [
        {"name": "strays", "pattern": "^orders$", "definition": {"alternate-exchange": "strays"}}
        | SHOP,
        {"name": "ha", "pattern": "^(?!amq\\.).*", "definition": {"ha-mode": "all"}, "vhost": "/"},
    ],
    "exchanges": [
        {"name": "orders", "type": "topic", "durable": True, "arguments": {}} | SHOP,
        {"name": "strays", "type": "fanout", "auto_delete": False} | SHOP,
        {"name": "later", "type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}}
        | SHOP,
    ],
    "queues": [
        {"name": "orders.new", "arguments": {"x-queue-type": "quorum", "x-message-ttl": 86400000}}
        | SHOP,
        {"name": "orders.strays"} | SHOP,
    ],
    "bindings": [
        {"source": "orders", "destination": "orders.new", "routing_key": "new.#"} | SHOP,
        {"source": "strays", "destination": "orders.strays", "destination_type": "queue"} | SHOP,
    ],
}
UNHONOURED = {
    "vhosts": [{"name": "fine"}],
    "users": [{"name": "ann", "password_hash": "secret!"}],
    "permissions": [{"user": "bob", "vhost": "/", "configure": "", "write": "", "read": ""}],
    "topic_permissions": [{"user": "ann", "exchange": "amq.topic"}],
    "parameters": [{"component": "shovel", "name": "mover", "value": {"uri": "amqp://u:secret@h"}}],
    "exchanges": [{"name": "hashed", "type": "x-consistent-hash"}, "text"],
    "queues": [
        {"name": "fine"},
        {"name": "log", "arguments": {"x-queue-type": "stream"}},
        {"name": "lost", "vhost": "nowhere"},
        {"name": "q", "arguments": {"x-max-length": "ten"}},
    ],
    "bindings": [
        {"source": "hashed", "destination": "fine"},
        {"source": "gone", "destination": "q"},
    ],
}
TOO_LARGE = {"source": "amq.topic", "destination": "q", "arguments": {"a": "." * 200_000}}
WORDS = "base64 'bob' topic_perm shovel consistent-hash object stream nowhere x-max-length 'gone'"


@pytest.fixture
def server(managed):
    return managed


def test_a_file_is_loaded_at_each_start(path, dial):
    file = path.with_name("definitions.json")
    file.write_text(json.dumps(DEFINITIONS))
    login = {"vhost": "/shop", "user": "worker", "password": "example"}
    for count in (1, 2):
        with in_process(path, "--definitions", file) as server:
            channel = dial(server).open(**login).channel(confirms=True)
            for key in ("new.book", "misspelt"):
                channel.publish(key, exchange="orders", delivery_mode=2)
            assert channel.confirms(2) == [True, True]
            assert [channel.depth(name) for name in ("orders.new", "orders.strays")] == [count] * 2
            with closing_the("connection", 403):
                dial(server).log_in()


def test_one_message_names_all_that_cannot_be_honoured(path):
    file = path.with_name("definitions.json")
    file.write_text(json.dumps(UNHONOURED))
    done = subprocess.run(
        command(path, "--definitions", file),
        capture_output=True,
        text=True,
        env=environment(),
        timeout=PATIENCE,
    )
    assert (done.returncode, path.exists(), "secret" in done.stderr) == (2, False, False)
    assert [word for word in WORDS.split() if word not in done.stderr] == []
    assert done.stderr.count(" #") == len(WORDS.split())
    assert len(done.stderr.splitlines()) == 1 + len(WORDS.split())


@pytest.mark.parametrize(
    "fault",
    [
        {"queues": [*DEFINITIONS["queues"], {"name": "q", "durable": False}]},
        # Only the store refuses this one, when all else has been made.
        {
            "bindings": [
                {"source": "amq.topic", "destination": "q", "routing_key": "old"},
                {"source": "amq.topic", "destination": "q", "routing_key": "new"},
                {"source": "unbound", "destination": "q"},
                TOO_LARGE,
            ]
        },
    ],
)
def test_a_refusal_changes_nothing(api, channel, fault):
    channel.bind("q", "amq.topic", "old")
    api.put("exchanges/%2F/unbound", {"type": "fanout", "auto_delete": True})
    before = api.get("definitions")
    assert api.ask("POST", "definitions", DEFINITIONS | fault).status == 400
    assert api.get("definitions") == before


def in_any_order(exported):
    lists = {name: items for name, items in exported.items() if isinstance(items, list) and items}
    return {name: sorted(map(str, items)) for name, items in lists.items()}


class Killed(BaseException):
    """No handler tidies up after it, as after a kill."""


def stop_after(monkeypatch, steps):
    """So many changes of the store take effect, and then loading ends at once."""
    done = itertools.count(1)

    def counted(real):
        async def change(*arguments, **options):
            result = await real(*arguments, **options)
            if next(done) == steps:
                raise Killed
            return result

        return change

    for name in ("declare_queue", "declare_exchange", "bind", "unbind", "delete_queue"):
        monkeypatch.setattr(aio.Namespace, name, counted(getattr(aio.Namespace, name)))
    monkeypatch.setattr(Records, "change", counted(Records.change))


def load_until_killed(server, document, steps):
    async def load():
        with contextlib.suppress(Killed):
            with contextlib.suppress(ChannelFault):
                await Definitions(document).load(server._server._broker)
            return False
        return True

    with pytest.MonkeyPatch.context() as monkeypatch:
        stop_after(monkeypatch, steps)
        return server.run(load())


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_kill_while_loading_leaves_all_or_nothing(server, api, is_refused):
    document = DEFINITIONS | {"queues": [*DEFINITIONS["queues"], {"name": "q"}]}
    document["bindings"] = DEFINITIONS["bindings"] + [TOO_LARGE] * is_refused
    document["users"] = [{"name": "worker", "password_hash": ""}]
    api.put("users/guest", {"password": "guest"})

    def export_and_clear():
        exported = api.get("definitions")
        for path in ("vhosts/%2Fshop", "users/worker", "queues/%2F/q", "policies/%2F/ha"):
            api.ask("DELETE", path)
        return in_any_order(exported)

    assert api.ask("POST", "definitions", document).status == (400 if is_refused else 204)
    expected = export_and_clear()
    assert ("queues" in expected) != is_refused
    for steps in itertools.count(1):
        if not load_until_killed(server, document, steps):
            break
        server.restart()
        assert export_and_clear() == expected, steps
    assert steps > 12


@pytest.mark.parametrize("is_unacked", [False, True])
def test_a_load_that_is_undone_keeps_a_queue_that_has_been_sent_messages(
    server, api, monkeypatch, is_unacked
):
    held = []

    async def bind(*_):
        server.store.queues["used"].enqueue(b"confirmed")
        if is_unacked:
            held.append(server.store.queues["used"].fetch())
        raise ValueError("refused")

    monkeypatch.setattr(aio.Namespace, "bind", bind)
    document = {"queues": [{"name": "used"}, {"name": "unused"}]}
    document["bindings"] = [{"source": "amq.fanout", "destination": "used"}]
    assert api.ask("POST", "definitions", document).status == 400
    assert [(each["name"], each["messages"]) for each in api.get("queues")] == [("used", 1)]


async def fill_the_disk(*_, **__):
    raise DiskFullError("No space left on device")


@pytest.mark.parametrize("asked", [("POST", "definitions", DEFINITIONS), ("PUT", "vhosts/new")])
def test_a_full_disk_leaves_no_half_of_a_vhost(server, api, monkeypatch, asked):
    monkeypatch.setattr(aio.Namespace, "declare_exchange", fill_the_disk)
    assert api.ask(*asked).status == 507
    assert list(server.store.namespaces) == []


@pytest.mark.parametrize("step", ["unbind", "delete_queue", "delete_exchange"])
def test_a_refused_load_is_not_finished_later_if_undoing_it_fails(
    server, api, channel, monkeypatch, step
):
    document = DEFINITIONS | {"bindings": [*DEFINITIONS["bindings"], TOO_LARGE]}
    monkeypatch.setattr(aio.Namespace, step, fill_the_disk)
    assert api.ask("POST", "definitions", document).status == 400
    assert server._server._broker.records.loading == b""


def test_a_refusal_spares_a_namespace_that_a_program_has_just_made(server, api, channel):
    shop = server.store.namespace("/shop")
    shop.declare_queue("orders.strays")
    document = DEFINITIONS | {"bindings": [TOO_LARGE]}
    assert api.ask("POST", "definitions", document).status == 400
    assert list(server.store.namespaces["/shop"].queues) == ["orders.strays"]


@pytest.mark.parametrize(
    "asked", [("POST", "definitions", {"vhosts": [{"name": "v"}]}), ("PUT", "vhosts/v")]
)
def test_a_vhost_that_is_served_late_gets_its_policies(server, api, asked):
    api.put("vhosts/v")
    api.put("policies/v/p", {"pattern": "", "definition": {"max-length": 5}})
    server.store.delete_namespace("v")
    server.restart()
    queue = server.store.namespace("v").declare_queue("q")
    assert api.ask(*asked).status < 300
    assert queue.options.max_length == 5


def test_binding_arguments_that_json_cannot_hold_survive_an_export(server, api, channel):
    arguments = {"raw": b"\xff", "nested": [b"a", math.inf]}
    server.store.bind("amq.headers", "q", "", arguments)
    exported = api.get("definitions")
    for _ in range(2):
        api.post("definitions", exported)
        assert [dict(each.arguments) for each in server.store.bindings()] == [arguments]
        api.delete("queues/%2F/q")
    exported["bindings"][0]["arguments"]["raw"] = "edited"
    assert "remove arguments_msgpack" in api.ask("POST", "definitions", exported).body["reason"]


def test_an_export_loads_into_another_server(api, tmp_path, channel):
    api.post("definitions", DEFINITIONS)
    api.put("users/guest", {"password": "guest", "tags": "administrator"})
    channel.bind(channel.declare(exclusive=True), "amq.direct")
    exported = api.get("definitions")
    assert [each["arguments"] for each in exported["queues"]] == [
        {},
        DEFINITIONS["queues"][0]["arguments"],
        {},
    ]
    with InThread(tmp_path / "other", definitions=exported, http_port=0) as other:
        assert Api(other).get("definitions") == exported
    api.put("vhosts/copy")
    api.post("definitions/copy", api.get("definitions/%2Fshop"))
    assert len(api.get("definitions/copy")["bindings"]) == 2


def test_a_backup_has_all_that_was_defined(server, api, tmp_path):
    api.post("definitions", DEFINITIONS)
    api.put("users/guest", {"password": "guest"})
    server.store.backup(tmp_path / "copy")
    with InThread(tmp_path / "copy", http_port=0) as restored:
        assert in_any_order(Api(restored).get("definitions")) == in_any_order(
            api.get("definitions")
        )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_may_be_saved_by_any_editor(encoding):
    text = '\r\n{"vhosts": [{"name": "é"}]}\r\n'
    assert parse_json(text.encode(encoding)) == {"vhosts": [{"name": "é"}]}


@pytest.mark.parametrize(
    "text", [b"", b"[]", b"\xff", b'{"a": NaN}', b'{"a": "\\ud800"}', b"[" * 9999]
)
def test_what_is_no_json_object_is_refused(text):
    with pytest.raises(ValueError, match="JSON"):
        parse_json(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_mistake_in_the_json_is_named_by_its_line(encoding):
    with pytest.raises(ValueError, match=r"trailing comma.*\(line 3\)"):
        parse_json('{"ééééééééé":\n[\n1,]\n\n}'.encode(encoding))


def test_a_whole_number_may_have_a_point(server, api):
    policy = {"name": "p", "pattern": "", "definition": {"max-length": 5.0}, "priority": 1.0}
    queue = {"name": "q", "arguments": {"x-message-ttl": 2e3}}
    api.post("definitions", {"policies": [policy], "queues": [queue]})
    options = server.store.queues["q"].options
    assert (options.max_length, options.message_ttl) == (5, 2)


def test_no_wrong_value_gets_past_the_checks(api):
    for section, items in DEFINITIONS.items():
        for field in items[0] if isinstance(items, list) and items else ():
            for value in (None, [[]], {"a": {}}, -1.5, "x" * 300):
                changed = DEFINITIONS | {section: [items[0] | {field: value}], "unknown": [1]}
                answer = api.ask("POST", "definitions", changed)
                assert (answer.status, "unknown #1" in answer.body["reason"]) == (400, True)
