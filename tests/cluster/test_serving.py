"""`spillq serve` in a cluster. cluster/soak.py does the same under many more faults."""

import base64
import contextlib
import json
import signal
import subprocess
import sys
import urllib.request

import pika
import pytest
from store_tools import PATIENCE, wait_until

from cluster.history import History, body_of

pytestmark = pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")

PERSISTENT = pika.BasicProperties(delivery_mode=2)
LOGIN = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode()}


class Served:
    def __init__(self, process):
        self.process = process
        self.amqp, self.metrics, self.http = (process.stdout.readline().split()[-1] for _ in "123")

    def connect(self):
        return pika.BlockingConnection(pika.URLParameters(self.amqp))


def get(url):
    with urllib.request.urlopen(urllib.request.Request(url, headers=LOGIN)) as response:
        return response.read().decode()


@pytest.fixture
def serve(nodes):
    def serve(name, *more):
        flags = {"etcd": nodes.url, "cluster": nodes.name, "node": name}
        flags |= {"peer-address": "127.0.0.1:0", "port": 0, "http-port": 0, "metrics-port": 0}
        words = [f"--{flag}={value}" for flag, value in flags.items()]
        words += ["--new-cluster"] * (not (nodes.home / "a").exists())
        command = [sys.executable, "-m", "spillq", "serve", nodes.home / name, *words, *more]
        process = nodes.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        nodes.callback(process.kill)
        return Served(process)

    return serve


def publish(served, body):
    """As a client does that connects again until it has a confirm."""

    def is_confirmed():
        with contextlib.suppress(pika.exceptions.AMQPError), served.connect() as connection:
            channel = connection.channel()
            channel.queue_declare("q", durable=True, arguments={"x-queue-type": "quorum"})
            channel.confirm_delivery()
            channel.basic_publish("", "q", body, PERSISTENT)
            return True
        return False

    wait_until(is_confirmed)


def test_clients_of_any_node_outlive_a_kill_a_stop_and_the_loss_of_a_majority(nodes, serve):
    servers = {name: serve(name) for name in "abc"}
    nodes.await_in_sync("abc")
    nodes.cluster.hand_over("a")
    publish(servers["b"], b"1")

    def follower_has_heard():
        overview = json.loads(get(f"{servers['c'].http}/api/overview"))["cluster"]
        return (overview["leader"], overview["in_sync"]) == ("a", ["a", "b", "c"])

    wait_until(follower_has_heard)
    assert 'spillq_cluster_lag_bytes{node="b"}' in get(servers["a"].metrics)
    assert "spillq_cluster_leads 0.0" in get(servers["b"].metrics)

    servers.pop("a").process.kill()
    publish(servers["b"], b"2")
    servers["a"] = serve("a")
    nodes.await_in_sync("abc")
    leader = servers.pop(nodes.cluster.status().leader)
    leader.process.send_signal(signal.SIGTERM)
    publish(servers["a"], b"3")
    assert leader.process.wait() == 0
    publish(servers["a"], b"4")  # the old leader may have confirmed the last, but not this

    leader = servers.pop(nodes.cluster.status().leader)
    servers.popitem()[1].process.kill()
    wait_until(lambda: "spillq_cluster_has_majority 0.0" in get(leader.metrics))
    with leader.connect() as connection:
        reasons, channel = [], connection.channel()
        got = [
            channel.basic_get("q")[2]
            for _ in range(channel.queue_declare("q", True).method.message_count)
        ]
        assert [*dict.fromkeys(got)] == [b"1", b"2", b"3", b"4"]
    connection = leader.connect()
    connection.add_on_connection_blocked_callback(
        lambda _, frame: reasons.append(frame.method.reason)
    )
    channel = connection.channel()

    def is_told():
        channel.basic_publish("", "q", b"5", PERSISTENT)
        connection.process_data_events(0.1)
        return reasons

    wait_until(is_told)
    assert reasons == ["too few nodes of the cluster can be reached"]
    leader.process.kill()
    with pytest.raises(pika.exceptions.AMQPError):
        connection.process_data_events(30)


def test_definitions_that_the_store_has_outgrown_stop_no_takeover(nodes, serve):
    file = nodes.home / "definitions.json"
    binding = {"source": "amq.fanout", "destination": "not in the file"}
    file.write_text(json.dumps({"queues": [{"name": "q"}], "bindings": [binding]}))
    first = serve("a")
    second = serve("b", "--definitions", file)
    nodes.await_in_sync("ab")
    publish(first, b"to a quorum queue")
    assert nodes.cluster.hand_over("b") == "b"
    publish(second, b"served all the same")
    assert second.process.poll() is None


def test_a_node_checks_its_definitions_before_it_joins(nodes):
    file = nodes.home / "definitions.json"
    file.write_text(json.dumps({"queues": [{"name": "log", "type": "stream"}]}))
    flags = f"--etcd={nodes.url} --cluster={nodes.name} --node=a --peer-address=127.0.0.1:0"
    words = [*flags.split(), "--new-cluster", "--port=0", "--definitions", file]
    command = [sys.executable, "-m", "spillq", "serve", nodes.home / "a", *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, "stream" in done.stderr) == (2, True)
    assert not (nodes.home / "a").exists()


@pytest.mark.parametrize(
    ("deliveries", "fault"),
    [
        ([0, 1, 2, None, 0, 1, 2], None),
        ([0, 2], "1 are lost"),
        ([0, 2, 1], "reordered"),
        ([0, 1, 2, 9], "9 is unexpected"),
        ([0, 1, 1, 2], "1 is there twice"),
        ([0, 1, None, 0, 2], "1 was delivered, and then taken back"),
    ],
)
def test_the_soak_can_tell_each_kind_of_fault(deliveries, fault):
    history = History(published=3, confirmed={0, 1, 2})
    for number in deliveries:
        history.session.clear() if number is None else history.deliver(body_of(number))
    assert [fault in each for each in history.verdict()] == [True] * bool(fault)
