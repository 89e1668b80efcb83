"""Virtual hosts, users and permissions."""

import base64
import hashlib
import re
import socket
import types

import pytest
from http_client import EVERYTHING, Api, fetch
from pamqp.commands import Exchange, Queue, Tx
from wire_client import closing_the

from spillq.amqp._broker import patterns
from spillq.amqp._broker.patterns import matcher
from spillq.amqp._http import calls
from spillq.amqp._http.api import ROUTES
from spillq.amqp._server import listening
from spillq.amqp._session.channel import HANDLERS
from spillq.amqp._wire.faults import ConnectionFault


@pytest.fixture
def server(managed):
    return managed


def test_virtual_hosts_are_the_stores_namespaces_and_share_nothing(server, api, connect):
    server.store.namespace("old").declare_queue("q").enqueue(b"from Python")
    server.restart()
    api.put("vhosts/%2Fshop")
    channels = {name: connect(vhost=name).channel(confirms=True) for name in ("/", "/shop", "old")}
    for name, channel in channels.items():
        channel.declare("q", durable=True)
        channel.bind("q", "amq.fanout")
        channel.publish("", name.encode(), exchange="amq.fanout")
        assert channel.confirms(1) == [True]
    found = [[each.body for each in channel.drain("q")] for channel in channels.values()]
    assert found == [[b"/"], [b"/shop"], [b"from Python", b"old"]]
    channels["/"].declare("only")
    with closing_the("channel", 404, "'only' in vhost '/shop'"):
        channels["/shop"].look_up("only")


def test_a_deleted_virtual_host_leaves_nothing(server, api, connect, caplog):
    caplog.set_level("INFO", "spillq.amqp")
    api.put("vhosts/shop")
    api.add_user("ann", vhost="shop", **EVERYTHING)
    api.put("policies/shop/p", {"pattern": "", "definition": {"max-length": 1}})
    channel = connect(vhost="shop", user="ann", password="ann").channel()
    for queue in (channel.declare("q", auto_delete=True), channel.declare(exclusive=True)):
        channel.publish(queue)
        channel.consume(queue)
    channel.deliveries(2)
    api.delete("vhosts/shop")
    with closing_the("connection", 320, "'shop' is deleted"):
        channel.next()
    api.put("vhosts/shop")
    assert [api.get(path) for path in ("permissions", "policies", "queues")] == [[], [], []]
    assert api.ask("DELETE", "vhosts/%2F").status == 400
    assert [each for each in caplog.records if each.levelname == "ERROR"] == []
    assert re.search(r"closing connection .*'shop' is deleted", caplog.text)


def test_a_new_virtual_host_inherits_nothing_from_one_that_a_program_deleted(server, api):
    api.put("users/guest", {"password": "guest", "tags": "administrator"})
    api.put("vhosts/shop")
    api.add_user("ann", vhost="shop", **EVERYTHING)
    api.put("policies/shop/p", {"pattern": "", "definition": {"max-length": 1}})
    server.store.delete_namespace("shop")
    server.restart()
    api.put("vhosts/shop")
    assert "ann" not in [each["user"] for each in api.get("permissions")]
    assert api.get("policies") == []


def test_stored_users_outlast_a_restart_and_replace_guest(server, api, connect):
    api.add_user("ann", **EVERYTHING)
    api.add_user("bob")
    connect()
    server.restart()
    connect(user="ann", password="ann")
    for login in ({}, {"user": "ann", "password": "bob"}):
        with closing_the("connection", 403):
            connect(**login)
    with closing_the("connection", 530, "access to vhost '/' refused for user 'bob'"):
        connect(user="bob", password="bob")
    assert b"password_hash" in b"".join(
        value for _, value in server.store.tables["amq.server"].items()
    )


@pytest.mark.parametrize("digest", ["sha256", "sha512", "md5"])
@pytest.mark.parametrize("is_named", [True, False])
def test_rabbitmqs_hashes_log_in(api, connect, digest, is_named):
    salt = bytes.fromhex("908DC60A")
    hashed = base64.b64encode(salt + hashlib.new(digest, salt + b"test12").digest()).decode()
    if digest == "sha256":  # the example in RabbitMQ's guide to passwords
        assert hashed == "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"
    algorithm = f"rabbit_password_hashing_{digest}" if is_named else None
    api.put("users/ann", {"password_hash": hashed, "hashing_algorithm": algorithm})
    api.put("permissions/%2F/ann", EVERYTHING)
    connect(user="ann", password="test12")
    api.put("users/ann", {"password_hash": ""})
    for password in ("test12", ""):
        with closing_the("connection", 403):
            connect(user="ann", password=password)


def test_guest_logs_in_only_from_loopback(server, api):
    api.put("users/guest", {"password": "guest", "tags": "administrator"})
    with pytest.raises(ConnectionFault):
        server._server._broker.accounts.log_in({}, "guest", b"guest", is_local=False)
    assert api.ask("GET", "whoami", Host="rebound.example").status == 401
    assert api.ask("GET", "whoami", Host="localhost:1").status == 200


def test_only_a_store_with_users_is_served_beyond_loopback(server, api, monkeypatch):
    class Public(socket.socket):
        """It is on loopback, and says otherwise."""

        def getsockname(self):
            return "192.0.2.1", super().getsockname()[1]

    def listen_in_public(*_):
        listener = Public(fileno=real_listen(*_)[0].detach())
        listener.setblocking(False)
        return [listener]

    real_listen = listening._listen
    with monkeypatch.context() as patch:
        patch.setattr(listening, "_listen", listen_in_public)
        with pytest.raises(ValueError, match="needs credentials"):
            server.restart()
    server.run(server.aio_store.close())
    server.start()
    api.add_user("ann")
    monkeypatch.setattr(listening, "_listen", listen_in_public)
    server.restart()
    assert not server._server._broker.accounts.has_default_user


def test_a_change_reaches_open_connections(api, connect):
    api.add_user("ann", **EVERYTHING)
    client = connect(user="ann", password="ann")
    channel = client.channel()
    channel.publish(channel.declare("q"))
    channel.sync()
    api.delete("permissions/%2F/ann")
    channel.publish("q")
    with closing_the("channel", 403, "write access to exchange 'amq.default'"):
        channel.sync()
    api.delete("users/ann")
    with closing_the("connection", 320, "'ann' is deleted"):
        client.control.next()


def call(method):
    return lambda channel: channel.call(method)


def in_transaction(channel):
    channel.call(Tx.Select())
    channel.publish("k", exchange="x")
    channel.call(Tx.Commit())


# What each needs, from the table in RabbitMQ's guide to access control.
NEEDS = [
    ("BASIC_PUBLISH", lambda c: c.publish("k", exchange="x"), {"write": "x"}),
    ("BASIC_PUBLISH", lambda c: c.publish("q", headers={"CC": ["k"]}), {"write": "amq.default"}),
    ("TX_COMMIT", in_transaction, {"write": "x"}),
    ("BASIC_GET", lambda c: c.get("q"), {"read": "q"}),
    ("BASIC_CONSUME", lambda c: c.consume("q"), {"read": "q"}),
    ("QUEUE_PURGE", call(Queue.Purge(queue="q")), {"read": "q"}),
    ("QUEUE_DECLARE", lambda c: c.declare("new"), {"configure": "new"}),
    ("QUEUE_DECLARE", lambda c: c.declare(), {"configure": "amq.gen-.*"}),
    (
        "QUEUE_DECLARE",
        lambda c: c.declare("lossy", {"x-dead-letter-exchange": "x"}),
        {"configure": "lossy", "read": "lossy", "write": "x"},
    ),
    ("EXCHANGE_DECLARE", lambda c: c.declare_exchange("new"), {"configure": "new"}),
    (
        "EXCHANGE_DECLARE",
        lambda c: c.declare_exchange("lossy", arguments={"alternate-exchange": "x"}),
        {"configure": "lossy", "read": "lossy", "write": "x"},
    ),
    ("QUEUE_BIND", lambda c: c.bind("q", "x"), {"write": "q", "read": "x"}),
    ("QUEUE_UNBIND", call(Queue.Unbind(0, "q", "x")), {"write": "q", "read": "x"}),
    ("EXCHANGE_BIND", call(Exchange.Bind(0, "new", "x")), {"write": "new", "read": "x"}),
    ("EXCHANGE_UNBIND", call(Exchange.Unbind(0, "new", "x")), {"write": "new", "read": "x"}),
    ("QUEUE_DELETE", call(Queue.Delete(queue="q")), {"configure": "q"}),
    ("EXCHANGE_DELETE", call(Exchange.Delete(exchange="x")), {"configure": "x"}),
]
# These name no queue and no exchange.
FREE = {
    *("ACCESS_REQUEST", "CHANNEL_FLOW", "CONFIRM_SELECT", "TX_SELECT", "TX_ROLLBACK", "BASIC_QOS"),
    *("BASIC_ACK", "BASIC_NACK", "BASIC_REJECT", "BASIC_RECOVER", "BASIC_RECOVER_ASYNC"),
    "BASIC_CANCEL",
}


def test_every_method_needs_just_its_permissions(api, channel, connect):
    assert {name for name, _, _ in NEEDS} | FREE == {"BASIC_PUBLISH", *(m.name for m in HANDLERS)}
    channel.declare_exchange("x")
    api.add_user("ann", **EVERYTHING)
    client = connect(user="ann", password="ann")
    for _, act, needs in NEEDS:
        for right, name in needs.items():
            api.add_user("ann", **EVERYTHING | {right: f"^(?!{name}$)"})
            with closing_the("channel", 403, f"{right} access", "refused for user 'ann'"):
                act(refused := client.channel())
                refused.sync()
        api.add_user("ann", **{right: f"^{name}$" for right, name in needs.items()})
        act(allowed := client.channel())
        allowed.close()


# Whoever has the tag `management` may ask these, and is shown only what is its own.
FILTERED = {
    *("overview", "history", "whoami", "cluster-name", "vhosts", "queues", "exchanges", "bindings"),
    *("connections", "channels", "consumers"),
}
# A body that every route would take.
BODY = {
    **{"type": "direct", "routing_key": "q", "payload": "", "password": "x", "queues": []},
    **{"pattern": "", "definition": {}, **EVERYTHING},
}


def test_every_route_refuses_a_user_without_the_permission(server, api, channel):
    channel.declare_exchange("q")
    channel.bind("q", "q", "q")
    channel.publish("q", b"secret")
    channel.consume(channel.declare("busy"))
    connection = api.get("connections")[0]["name"].replace(" ", "%20")
    untagged = api.add_user("untagged", **EVERYTHING)
    outsider = api.add_user("outsider", "policymaker")
    powerless = api.add_user("powerless", "management", read="")
    watcher = api.add_user("watcher", "monitoring")
    before = api.get("definitions")
    for method, template, role, _ in ROUTES:
        own = {"vhost": "%2F", "kind": "q", "user": "watcher", "port": server.port}
        if template.startswith(("connections/", "channels/")):
            own["name"] = connection + "%20(1)" * template.startswith("channels/")
        path = re.sub(r"\{(\w+)\}", lambda found, own=own: str(own.get(found[1], "q")), template)
        refused = [untagged, Api(server, "guest", "wrong")]
        if template in FILTERED:
            assert "busy" not in str(shown := outsider.get(path))
            assert shown == [] or isinstance(shown, dict)
        elif not template.startswith("health") and template != "policies":
            refused.append(outsider)
        if method != "GET" or role != "management":
            refused += [powerless] if role == "monitoring" else [powerless, watcher]
        assert fetch(f"{server.http_url}/api/{path}", method).status == 401
        for user in refused:
            is_hidden = "name" in own and user in (outsider, powerless)
            assert user.ask(method, path, BODY).status == (404 if is_hidden else 401), (
                method,
                path,
            )
        for foreign in ({"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}):
            assert api.ask(method, path, BODY, **foreign).status == 403
    assert outsider.get("overview")["object_totals"]["queues"] == 0
    assert (api.get("definitions"), channel.depth("q")) == (before, 1)


def test_a_user_without_the_role_makes_the_server_do_no_work(server, api, monkeypatch):
    untagged, looks = api.add_user("untagged"), []
    monkeypatch.setattr(server._server._broker, "follow_others", lambda: looks.append(1))
    assert (untagged.ask("GET", "queues").status, looks) == (401, [])
    assert (api.get("queues"), looks) == ([], [1])


def test_peeking_and_sending_back_need_their_permissions(api, channel):
    reader = api.add_user("reader", "management", read="^q$")
    assert reader.post("queues/%2F/q/get") == []
    assert reader.ask("POST", "queues/%2F/q/send-back").status == 401


@pytest.mark.parametrize(
    "pattern",
    [
        *("", "a", "^a$", "^(amq\\.gen.*|amq\\.default)$", "^(?!amq\\.).*", "^(?!a)(?!b).+"),
        *("^(?!(a|[)])$)", "^((?!ab).)*$", "^(?:(?!a|b).)*$", "(?i)^AB"),
    ],
)
def test_a_pattern_means_what_it_does_elsewhere(pattern):
    names = ["", "a", "b", "c", ")", "ab", "cab", "amq.default", "amq.gen-1", "amqx", "é"]
    assert [*filter(matcher(pattern), names)] == [*filter(re.compile(pattern).search, names)]


@pytest.mark.parametrize(
    "pattern", ["(", "(a)\\1", "^(?!a)b|c", "^(?!a)?", "(a{999}){999}", "(.?){999}", "a" * 5000]
)
def test_a_pattern_that_cannot_be_matched_in_linear_time_is_refused(pattern):
    with pytest.raises(ValueError, match="pattern"):
        matcher(pattern)


def test_a_pattern_that_would_backtrack_for_ever_does_not():
    assert not matcher("^(a+)+$")("a" * 254 + "b")


def test_a_pattern_is_read_a_fixed_number_of_times(monkeypatch):
    real, tokens = patterns._TOKEN, []

    def finditer(text):
        for token in real.finditer(text):
            tokens.append(token)
            yield token

    monkeypatch.setattr(patterns, "_TOKEN", types.SimpleNamespace(finditer=finditer))
    with pytest.raises(ValueError, match="pattern"):
        matcher("^" + "(?!a)" * 20 + "[" * 500)
    assert len(tokens) < 200


def test_a_filter_that_takes_too_long_is_refused(api, monkeypatch):
    monkeypatch.setattr(calls, "MAX_FILTER_TIME", -1)
    answer = api.ask("GET", "exchanges?name=amq&use_regex=true")
    assert (answer.status, "too long" in answer.body["reason"]) == (400, True)


def test_a_new_password_takes_no_rights_away(server, api, connect):
    api.add_user("ann", "monitoring")
    api.put("users/ann", {"password": "new"})
    assert api.get("users/ann")["tags"] == ["monitoring"]
    api.put("users/ann", {"tags": ""})
    assert api.get("users/ann")["tags"] == []
    api.put("users/guest", {"password": "new"})
    server.restart()
    assert Api(server, "guest", "new").get("whoami")["tags"] == ["administrator"]
    assert connect(password="new").channel().declare("q") == "q"
