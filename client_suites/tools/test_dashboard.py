"""The dashboard, in Chromium."""

import re
import shutil
import time

import pytest
from pamqp.commands import Basic, Queue
from playwright.sync_api import expect, sync_playwright
from servers import InThread
from store_tools import PATIENCE

from spillq.amqp._management import figures

MARKUP = "<img src=x onerror=alert(1)>\"'</td><script>alert(2)</script>/#%"

expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need the program `chromium`"
    # It may reach nothing but the servers of these tests.
    alone = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=alone)


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context(viewport={"width": 1180, "height": 640}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


def log_in(page, server, password="guest"):
    page.goto(server.http_url)
    page.get_by_label("User").fill("guest")
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()


def test_markup_stays_text_and_dead_letters_go_back(page, server, channel):
    dialogs, requests = [], []
    page.on("dialog", lambda dialog: (dialogs.append(dialog.type), dialog.accept()))
    page.on("request", lambda request: requests.append(request.url))
    name = MARKUP.encode()
    declaration = bytes(2) + bytes([len(name)]) + name + bytes(5)
    channel.send_raw(Queue.Declare, declaration)  # pamqp refuses such a name
    channel.expect(Queue.DeclareOk)
    channel.declare("jobs", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": MARKUP})
    channel.publish("jobs", name, headers={"h": MARKUP})
    channel.send(Basic.Reject(channel.get("jobs").tag, False))
    channel.consume("jobs", MARKUP)
    log_in(page, server)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    page.get_by_role("button", name="Peek").click()
    expect(page.locator("pre").last).to_have_text(MARKUP)
    assert page.locator("main img, main script").count() == 0
    page.get_by_role("button", name="Send dead letters back").click()
    expect(page.get_by_role("status")).to_have_text("Sent back 1, and skipped 0.")
    assert channel.deliveries(1)[0].body == name
    for link, text in (("Consumers", MARKUP), ("Connections", "running"), ("Nodes", "spillq@")):
        page.get_by_role("link", name=link).click()
        expect(page.locator("tbody")).to_contain_text(text)
    assert dialogs == ["confirm"]
    assert [url for url in requests if not url.startswith(server.http_url)] == []


def test_a_wrong_password_and_an_alarm_are_shown(page, server):
    log_in(page, server, "wrong")
    expect(page.locator("#trouble")).to_have_text("Login failed")
    server._server._broker.backpressure.alarms["memory"] = "low on memory"
    log_in(page, server)
    expect(page.locator("#alarms")).to_have_text("Publishers are blocked: low on memory.")


def test_the_paging_stages_are_shown(page, server):
    server.store.declare_queue("paged", paging="v1").enqueue_many([b""] * 37)
    log_in(page, server)
    page.get_by_role("link", name="paged").click()
    expect(page.locator("main")).to_contain_text(re.compile(r"Paging stages.*(q4\s*37|37\s*q4)"))


def test_the_members_of_a_cluster_are_shown(page, server):
    """A real cluster's overview is checked in tests/cluster/test_serving.py."""
    nodes = [{"name": name, "address": None, "lag": None} for name in "abc"]
    cluster = {"term": 7, "leader": "a", "in_sync": ["a", "b"], "nodes": nodes}
    page.route(
        "**/api/overview",
        lambda route: route.fulfill(json=route.fetch().json() | {"cluster": cluster}),
    )
    log_in(page, server)
    page.get_by_role("link", name="Nodes").click()
    rows = page.locator("tbody").last.locator("tr")
    expect(rows).to_contain_text(["aLeader", "bIn sync", "cNot in sync"])
    page.unroute_all(behavior="wait")


def test_another_origin_cannot_use_a_login_that_the_browser_remembers(page, server, api, tmp_path):
    api.put("queues/%2F/q")
    publish = f"{server.http_url}/api/exchanges/%2F/amq.default/publish"
    post = """url => fetch(url, {method: "POST", mode: "no-cors", credentials: "include",
        body: '{"routing_key": "q", "payload": ""}'}).then(() => null, () => null)"""
    page.goto(server.http_url.replace("//", "//guest:guest@") + "/api/whoami")
    with InThread(tmp_path / "other", metrics_port=0) as other:
        page.goto(other.metrics_url)
        with page.expect_response(publish) as refused:
            page.evaluate(post, publish)
    assert (refused.value.status, len(server.store.queues["q"])) == (403, 0)
    page.goto(server.http_url)  # the same request works from the dashboard's own origin
    page.evaluate(post.replace("no-cors", "same-origin"), publish)
    assert len(server.store.queues["q"]) == 1


def test_ten_thousand_queues_are_shown_a_page_at_a_time(page, server):
    for number in range(10_000):
        server.store.declare_queue(f"queue-{number:05}").enqueue(b"")
    server.store.queues["queue-04321"].enqueue(b"")
    server.restart()
    log_in(page, server)
    expect(page.locator("tbody tr")).to_have_count(50)
    expect(page.locator("tbody a").first).to_have_text("queue-04321")
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_text("Page 2 of 200")).to_be_visible()
    page.get_by_label("Filter by name").fill("0999")
    expect(page.locator("tbody tr")).to_have_count(11)


def test_the_charts_follow_the_traffic_for_the_picture(page, server, channel, monkeypatch, request):
    monkeypatch.setattr(figures, "SAMPLE_INTERVAL", 0.2)
    time.sleep(5)  # until the sample that is due under the usual interval
    rates = {"orders": 9, "emails": 4, "thumbnails": 6, "invoices": 2, "orders.dead": 0}
    for name in rates:
        channel.declare(name, durable=True)
    for name in ("emails", "invoices"):
        channel.consume(name, no_ack=True)
    for step in range(100):
        for name, rate in rates.items():
            channel.fill(name, [b"job"] * rate * (3 if 25 < step < 50 else 1))
        for name in ("orders", "thumbnails"):
            queue = server.store.queues[name]
            queue.ack_many(queue.fetch_many(rates[name] * (2 if step > 65 else 1) - 1))
        channel.pending()
        time.sleep(0.1)
    log_in(page, server)
    expect(page.locator("polyline")).to_have_count(5)
    depths = page.locator("polyline").first.get_attribute("points").split()
    assert len({point.split(",")[1] for point in depths}) > 5
    if picture := request.config.getoption("--picture"):
        page.screenshot(path=picture)
