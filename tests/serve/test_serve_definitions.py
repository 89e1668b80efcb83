"""Loading and exporting RabbitMQ's definitions."""

import json
import subprocess

import pytest
from http_client import Api
from servers import InThread, command, environment, in_process
from store_tools import PATIENCE
from wire_client import closing_the

from spillq.amqp._management.forms import parse_json

SHOP = {"vhost": "/shop"}
DEFINITIONS = {
    "rabbit_version": "3.13.7",
    "vhosts": [{"name": "/shop"}],
    "users": [{"name": "worker", "password": "example", "tags": ""}],
    "permissions": [
        {"user": "worker", "configure": "", "write": "^orders$", "read": "^orders\\..*"} | SHOP
    ],
    "global_parameters": [{"name": "cluster_name", "value": "rabbit@host"}],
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


@pytest.mark.parametrize(
    "fault",
    [
        {"queues": [*DEFINITIONS["queues"], {"name": "q", "durable": False}]},
        # Only the store refuses this one, when all else has been made.
        {
            "bindings": [
                {"source": "amq.topic", "destination": "q", "routing_key": "old"},
                {"source": "amq.topic", "destination": "q", "routing_key": "new"},
                {"source": "amq.topic", "destination": "q", "arguments": {"a": "." * 200_000}},
            ]
        },
    ],
)
def test_a_refusal_changes_nothing(api, channel, fault):
    channel.bind("q", "amq.topic", "old")
    before = api.get("definitions")
    assert api.ask("POST", "definitions", DEFINITIONS | fault).status == 400
    assert api.get("definitions") == before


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


def test_no_wrong_value_gets_past_the_checks(api):
    for section, items in DEFINITIONS.items():
        for field in items[0] if isinstance(items, list) and items else ():
            for value in (None, [[]], {"a": {}}, -1.5, "x" * 300):
                changed = DEFINITIONS | {section: [items[0] | {field: value}], "unknown": [1]}
                answer = api.ask("POST", "definitions", changed)
                assert (answer.status, "unknown #1" in answer.body["reason"]) == (400, True)
