"""Policies, on what exists and on what is declared later."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from store_tools import wait_until
from wire_client import closing_the

from spillq.amqp._broker import policies


@pytest.fixture
def server(managed):
    return managed


def test_a_policy_changes_a_queue_but_not_its_declaration(server, api, channel, connect):
    channel.declare("dead", durable=True)
    channel.fill("q", [b"1", b"2", b"3"], delivery_mode=2)
    channel.sync()
    limit = {"max-length": 1, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
    api.set_policy("limit", "^q", limit)
    wait_until(lambda: channel.depth("dead") == 2)
    channel.declare("q2", durable=True)
    server.restart()
    channel = connect().channel()
    for name in ("q", "q2"):
        channel.declare(name, durable=True)
        assert server.store.queues[name].options.max_length == 1
        assert api.get(f"queues/%2F/{name}")["policy"] == "limit"
    with closing_the("channel", 406, "'x-max-length'"):
        channel.declare("q", {"x-max-length": 1}, durable=True)
    api.delete("policies/%2F/limit")
    assert server.store.declare_queue("q").options == server.store.declare_queue("q2").options


def test_the_lower_limit_wins_and_otherwise_the_argument(server, api, channel):
    own = {"x-max-length": 5, "x-message-ttl": 9000, "x-dead-letter-exchange": "own"}
    channel.declare("both", own)
    before = server.store.queues["both"].options
    policy = {"max-length": 7, "message-ttl": 0, "dead-letter-exchange": "x", "delivery-limit": 1}
    api.set_policy("p", "both", policy | {"overflow": "reject-publish", "ha-mode": "all"})
    now = server.store.queues["both"].options
    assert (now.max_length, now.message_ttl, now.dead_letter_exchange) == (5, 0, "own")
    assert (now.overflow, now.delivery_limit) == ("reject-publish", None)
    channel.declare("both", own)
    api.delete("policies/%2F/p")
    assert server.store.queues["both"].options == before


def test_only_the_policy_with_the_highest_priority_applies(server, api, channel):
    api.set_policy("low", "q", {"max-length": 1, "message-ttl": 1})
    api.set_policy("high", "q", {"max-length": 2}, priority=1)
    for kind in ("exchanges", "quorum_queues"):
        api.set_policy(kind, "q", {"max-length": 3}, priority=2, **{"apply-to": kind})
    options = server.store.queues["q"].options
    assert (options.max_length, options.message_ttl) == (2, None)


def test_a_policy_lets_an_idle_queue_expire(server, api, channel):
    api.set_policy("p", "q", {"expires": 1})
    wait_until(lambda: "q" not in server.store.queues)


def test_a_policy_gives_an_exchange_an_alternate(server, api, channel, connect):
    channel.declare_exchange("x", durable=True)
    channel.declare_exchange("own", arguments={"alternate-exchange": "nowhere"}, durable=True)
    channel.bind("q", "amq.fanout")
    api.set_policy("strays", "^(x|own|later)$", {"alternate-exchange": "amq.fanout"})
    server.restart()
    channel = connect().channel()
    for name in ("x", "later"):
        channel.declare_exchange(name, durable=True)
    for _ in range(2):
        for name in ("x", "own", "later"):
            channel.publish("key", exchange=name)
        channel.sync()
        api.ask("DELETE", "policies/%2F/strays")
    assert [each.method.exchange for each in channel.drain("q")] == ["x", "later"]
    with closing_the("channel", 406, "'alternate-exchange'"):
        channel.declare_exchange("own", durable=True)


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"pattern": "("}, "pattern"),
        ({"apply-to": "both"}, "apply-to"),
        ({"definition": {"max-length": -1}}, "max-length"),
        ({"definition": {"message-ttl": True}}, "message-ttl"),
        ({"definition": {"federation-upstream-set": "all"}}, "federation-upstream-set"),
    ],
)
def test_a_policy_that_cannot_be_honoured_is_refused(api, change, word):
    answer = api.ask("PUT", "policies/%2F/p", {"pattern": "", "definition": {}} | change)
    assert (answer.status, word in answer.body["reason"], api.get("policies")) == (400, True, [])


def test_the_options_that_a_program_gave_outlast_starts_and_policies(server, api, connect):
    server.store.declare_queue(
        "own", dead_letter_exchange="x", dead_letter_strategy="at-least-once"
    )
    server.restart()
    connect().channel().declare("own", {"x-dead-letter-exchange": "x"}, durable=True)
    server.store.queues["own"].configure(max_length=5)
    api.set_policy("p", "own", {"message-ttl": 1000})
    server.restart()
    api.delete("policies/%2F/p")
    options = server.store.queues["own"].options
    assert (options.dead_letter_strategy, options.max_length) == ("at-least-once", 5)


@pytest.mark.parametrize("arguments", [{}, {"x-queue-type": "quorum"}])
def test_a_program_configures_a_queue_as_if_it_had_been_declared_so(
    server, api, channel, arguments
):
    def options():
        found = server.store.queues["own"].options
        return found.max_length, found.message_ttl, found.max_bytes, found.delivery_limit

    api.set_policy("p", "own", {"max-length": 9, "message-ttl": 1000})
    channel.declare("own", arguments | {"x-max-length-bytes": 50}, durable=True)
    changes = {"max_length": 5, "message_ttl": 7, "max_bytes": None, "delivery_limit": None}
    server.store.queues["own"].configure(**changes)
    server.restart()
    assert options() == (5, 1, None, None)
    api.delete("policies/%2F/p")
    server.restart()
    assert options() == (5, 7, None, None)


def test_clients_declare_while_a_slow_policy_is_applied(server, api, channel, monkeypatch):
    names, matched = [channel.declare(f"q{number}") for number in range(100)], []
    is_slow = threading.Event()

    def matches(name):
        matched.append(name)
        time.sleep(0.1 * is_slow.is_set())
        return True

    monkeypatch.setattr(policies, "matcher", lambda _: matches)
    is_slow.set()
    with ThreadPoolExecutor() as pool:
        setting = pool.submit(api.set_policy, "p", "", {"max-length": 1}, **{"apply-to": "queues"})
        wait_until(lambda: matched)
        channel.declare("meanwhile")
        is_slow.clear()
        setting.result()
    assert matched.index("meanwhile") < matched.index(names[-1])
    assert {queue.options.max_length for queue in server.store.queues.values()} == {1}


def test_a_listing_of_exchanges_matches_no_pattern(api, channel, monkeypatch):
    api.set_policy("p", "^(amq.topic|later)$", {"alternate-exchange": "x"})
    channel.declare_exchange("later")
    monkeypatch.delattr(policies, "matcher")
    listed = [each["name"] for each in api.get("exchanges") if each.get("policy") == "p"]
    assert listed == ["amq.topic", "later"]


def test_a_client_cannot_give_a_classic_queue_a_dead_letter_strategy(server, api, channel):
    arguments = {"x-dead-letter-exchange": "x", "x-dead-letter-strategy": "at-least-once"}
    for _ in range(2):
        channel.declare("classic", arguments)
        api.set_policy("p", "classic", {"dead-letter-strategy": "at-least-once"})
    assert server.store.queues["classic"].options.dead_letter_strategy == "at-most-once"
