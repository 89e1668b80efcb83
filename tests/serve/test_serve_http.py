"""The management API and the metrics port."""

import socket
import ssl
from http.client import HTTPSConnection

import pytest
import trustme
from http_client import fetch
from pamqp.commands import Basic
from store_tools import PATIENCE, wait_until
from wire_client import LOOPBACK, closing_the

from spillq.amqp._http import metrics, sites
from spillq.amqp._management import figures
from spillq.amqp._session import sessions


@pytest.fixture
def server(monkeypatch, request):
    monkeypatch.setattr(sessions, "LOOK_INTERVAL", 0.01)
    monkeypatch.setattr(figures, "SAMPLE_INTERVAL", 0.02)
    return request.getfixturevalue("managed")


def test_what_clients_do_is_shown(api, channel):
    channel.fill("q", [b"1", b"2", b"3"])
    channel.qos(1)
    channel.consume("q", "tag")
    channel.deliveries(1)
    [queue], [connection] = api.get("queues/"), api.get("connections")
    figures = [queue[f"messages{name}"] for name in ("", "_ready", "_unacknowledged")]
    assert (figures, queue["consumers"], queue["message_stats"]["publish"]) == ([3, 2, 1], 1, 3)
    assert (connection["user"], connection["channels"]) == ("guest", 1)
    [shown], [consumer] = api.get("channels"), api.get("consumers/%2F")
    assert (shown["prefetch_count"], shown["messages_unacknowledged"]) == (1, 1)
    assert (consumer["consumer_tag"], consumer["channel_details"]["name"]) == ("tag", shown["name"])
    assert api.get("queues/%2F/q")["consumer_details"] == [consumer]
    assert api.get("overview")["queue_totals"]["messages"] == api.get("vhosts")[0]["messages"] == 3
    assert api.get("nodes")[0]["mem_used"] > 1 << 20
    wait_until(lambda: api.get("queues/%2F/q")["oldest_unacked_age"])
    for path in ("history", "queues/%2F/q/history"):
        wait_until(lambda path=path: api.get(path)["ready"][-2:] == [2, 2])
    api.ask(
        "DELETE", f"connections/{connection['name'].replace(' ', '%20')}", **{"X-Reason": "why"}
    )
    with closing_the("connection", 320, "why"):
        channel.next()


def test_paging_sorting_filtering_and_columns(api, channel):
    for count in range(1, 6):
        channel.fill(channel.declare(f"Job{count}"), [b""] * count)
    channel.sync()
    query = "queues?name=job&sort=messages&sort_reverse=true&page_size=2"
    query += "&columns=name,message_stats.publish"
    assert api.get(f"{query}&page=3") == {
        "items": [{"name": "Job1", "message_stats": {"publish": 1}}],
        **{"item_count": 1, "filtered_count": 5, "total_count": 6},
        **{"page": 3, "page_size": 2, "page_count": 3},
    }
    assert api.get("queues?name=[45]$&use_regex=true&columns=name") == [
        {"name": "Job4"},
        {"name": "Job5"},
    ]
    for wrong in (f"{query}&page=4", "queues?page=0", "queues?page=1&page_size=501"):
        assert api.ask("GET", wrong).status == 400


def test_columns_of_a_single_object(api, channel):
    assert api.get("queues/%2F/q?columns=name,messages") == {"name": "q", "messages": 0}
    assert api.get("overview?columns=object_totals.queues") == {"object_totals": {"queues": 1}}


def test_an_unknown_path_or_method_is_refused_in_json(api):
    missing = 404, {"error": "Object Not Found", "reason": "Not Found"}
    assert api.ask("GET", "shovels")[:2] == api.ask("GET", "queues/%2F/none")[:2] == missing
    status, body, headers = api.ask("POST", "overview")
    assert (status, body["error"], headers["Allow"]) == (405, "Method Not Allowed", "GET")


def test_declaring_binding_and_deleting(api):
    odd = "%7Ba%7D%2F%20%25"
    assert [api.ask("PUT", f"queues/%2F/{odd}", {"durable": "true"}).status for _ in "12"] == [
        201,
        204,
    ]
    assert api.get(f"queues/%2F/{odd}")["name"] == "{a}/ %"
    assert api.ask("PUT", f"queues/%2F/{odd}", {"durable": False}).status == 400
    api.put("exchanges/%2F/x", {"type": "headers"})
    for end in (f"q/{odd}", "e/amq.direct"):
        between = f"bindings/%2F/e/x/{end}"
        made = [
            api.ask("POST", between, body).headers["Location"].split("/")[1]
            for body in ({}, {"routing_key": "a/~#"}, {"arguments": {"b": 1, "a": "2"}})
        ]
        assert len(api.get(between)) == len(api.get("exchanges/%2F/x/bindings/source")) == 3
        for key in made:
            api.delete(f"{between}/{key}")
    assert [each["source"] for each in api.get("bindings")] == [""]
    for path in (f"queues/%2F/{odd}", "exchanges/%2F/x"):
        assert [api.ask(method, path).status for method in ("DELETE", "DELETE", "GET")] == [
            204,
            404,
            404,
        ]


def test_publishing_getting_and_purging(api, channel):
    properties = {"headers": {"a": [1]}, "delivery_mode": 2, "timestamp": 9, "app_id": "é"}
    path, get = "exchanges/%2F/amq.default/publish", "queues/%2F/q/get"
    message = {"routing_key": "q", "payload": "/wA=", "payload_encoding": "base64"}
    for _ in range(4):
        assert api.post(path, message | {"properties": properties}) == {"routed": True}
    assert api.post(path, message | {"routing_key": "none"}) == {"routed": False}
    for wrong in ({"user_id": "bob"}, {"expiration": "x"}, {"priority": 256}, {"colour": 1}):
        assert api.ask("POST", path, message | {"properties": wrong}).status == 400
    for headers in ({"n" * 256: 1}, {"outer": [{"é" * 128: 1}]}):
        assert api.ask("POST", path, message | {"properties": {"headers": headers}}).status == 400
    first, _ = api.post(get, {"count": 2, "ackmode": "ack_requeue_true"})
    assert (first["properties"], first["payload"], first["message_count"]) == (
        properties,
        "/wA=",
        3,
    )
    taken = channel.get("q", no_ack=True)
    assert (taken.body, taken.headers, taken.method.redelivered) == (b"\xff\0", {"a": [1]}, False)
    assert len(api.post(get, {"count": "2", "ackmode": "ack_requeue_false"})) == 2
    assert channel.depth("q") == 1
    api.delete("queues/%2F/q/contents")
    assert api.get("queues/%2F/q")["messages"] == 0


def test_dead_letters_go_back_to_where_they_died(api, channel):
    for name in ("a", "b", "gone"):
        channel.declare(name, {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"})
        channel.publish(name, name.encode(), app_id="kept")
        channel.send(Basic.Reject(channel.get(name).tag, False))
    channel.publish("q", b"never died")
    channel.sync()
    api.delete("queues/%2F/gone")
    assert api.post("queues/%2F/q/get")[0]["properties"]["headers"]["x-death"][0]["queue"] == "a"
    assert api.post("queues/%2F/q/send-back") == {"moved": 2, "skipped": 2}
    found = [[(m.body, m.properties.app_id) for m in channel.drain(name)] for name in "abq"]
    assert found == [[(b"a", "kept")], [(b"b", "kept")], [(b"gone", "kept"), (b"never died", None)]]


@pytest.mark.parametrize("limit", ["x-max-length", "x-max-length-bytes"])
def test_a_dead_letter_pushes_no_message_out_of_a_full_queue(api, channel, limit):
    channel.declare("a", {limit: 2, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"})
    channel.fill("a", [b"1", b"2", b"3", b"4"])
    wait_until(lambda: channel.depth("q") == 2)
    assert channel.get("a", no_ack=True).body == b"3"
    assert api.post("queues/%2F/q/send-back") == {"moved": 1, "skipped": 1}
    assert [[m.body for m in channel.drain(name)] for name in "aq"] == [[b"4", b"1"], [b"2"]]


def test_unusual_properties_are_published(api, channel):
    for properties in ([], {"headers": {"a": -1 << 70}}):
        message = {"routing_key": "q", "payload": "", "properties": properties}
        api.post("exchanges/%2F/amq.default/publish", message)
    assert [each.headers or {} for each in channel.drain("q")] == [{}, {"a": str(-1 << 70)}]


def test_health_checks_follow_the_alarms(server, api):
    for check in (
        "alarms",
        "virtual-hosts",
        f"port-listener/{server.port}",
        "protocol-listener/amqp",
    ):
        assert api.get(f"health/checks/{check}") == {"status": "ok"}
    assert api.ask("GET", "health/checks/protocol-listener/mqtt").status == 503
    server._server._broker.backpressure.alarms["memory"] = "low on memory"
    assert api.ask("GET", "health/checks/alarms")[:2] == (
        503,
        {"status": "failed", "reason": "low on memory"},
    )
    message = {"routing_key": "", "payload": ""}
    assert api.ask("POST", "exchanges/%2F/amq.default/publish", message).status == 503
    assert fetch(server.metrics_url.replace("metrics", "health")).status == 200


def test_a_scrape_of_many_queues_has_only_the_busiest(server, api, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_QUEUES", 2)
    server.restart()
    for name in ("idle", "oldest", "older", "young"):
        api.put(f"queues/%2F/{name}")
        if name != "idle":
            server.store.queues[name].enqueue(b"")
    page, whole = (fetch(server.metrics_url + more).body.decode() for more in ("", "/per-object"))
    names = ("idle", "oldest", "older", "young")
    assert [f'queue="{name}"' in page for name in names] == [False, True, True, False]
    assert all(f'queue="{name}"' in whole for name in names)
    assert 'spillq_store_messages{state="ready"} 3.0' in page
    assert fetch(server.metrics_url + "/other").status == 404


def test_metrics_of_clients_and_of_the_process(server, channel, connect, caplog):
    channel.publish("q")
    channel.consume("q")
    with closing_the("connection", 403):
        connect(password="wrong")

    def scrape():
        lines = fetch(server.metrics_url).body.decode().splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if line[0] != "#"}

    wait_until(lambda: scrape()['spillq_queue_oldest_unacked_seconds{queue="q"}'] > 0)
    found = scrape()
    names = ("connections", "channels", "consumers", "refused_logins_total")
    assert [found[f"spillq_server_{name}"] for name in names] == [1, 1, 1, 1]
    assert found["process_resident_memory_bytes"] > 1 << 20
    assert "login was refused for user 'guest'" in caplog.text


def test_the_dashboard_needs_no_login_and_may_load_nothing_foreign(server):
    for name in ("", "dashboard.js", "widgets.js", "dashboard.css"):
        answer = fetch(f"{server.http_url}/{name}")
        assert answer.status == 200
        assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_silent_connections_make_way_for_a_request(server, api, stack, monkeypatch):
    monkeypatch.setattr(sites, "MAX_HTTP_CONNECTIONS", 4)
    address = LOOPBACK, int(server.http_url.rpartition(":")[2])
    silent = []
    for _ in range(4):
        silent.append(stack.enter_context(socket.create_connection(address, PATIENCE)))
        assert api.get("whoami")["name"] == "guest"
    assert silent[0].recv(1) == b""


def test_the_api_speaks_tls_if_amqp_does(start_server, stack):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(LOOPBACK).configure_cert(context)
    authority.configure_trust(trusting)
    url = start_server(tls=context, http_port=0).http_url
    with pytest.raises(ConnectionError):
        fetch(url)
    connection = HTTPSConnection(url.removeprefix("https://"), context=trusting, timeout=PATIENCE)
    stack.callback(connection.close)
    connection.request("GET", "/api/overview")
    assert connection.getresponse().status == 401
