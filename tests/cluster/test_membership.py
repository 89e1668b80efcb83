"""Joining a cluster, being refused by it, and what happens when etcd fails."""

import contextlib
import http.server
import json
import shutil
import subprocess
import sys
import threading

import msgspec
import pytest
import trustme
from click.testing import CliRunner
from etcd_server import EtcdServer, free_port
from store_tools import drain, wait_until

import spillq
from cluster.conftest import Nodes
from cluster.test_replication import NO_ROOM, fail_on, fill
from spillq import _cli
from spillq.cluster import Cluster, ClusterError, Tls
from spillq.cluster._etcd import Etcd, OutageError, Put, _span
from spillq.cluster._record import Registry


def command(nodes, *words, code=0):
    where = () if words[0] == "log-end" else ("--etcd", nodes.url, "--cluster", nodes.name)
    result = CliRunner().invoke(_cli.main, ["cluster", *map(str, words), *where])
    assert result.exit_code == code, result.output
    return json.loads(result.output) if "--json" in words else result.output


def everything(nodes):
    files = {file: file.read_bytes() for file in nodes.home.glob("[bcdx]/*")}
    return files, {*nodes.home.iterdir()}, Etcd([nodes.url], None, None).read("/spillq/")


def test_a_wrong_join_names_its_cause_and_changes_nothing(nodes):
    nodes.start("a", address="here:1")
    taken = nodes.cluster.status().nodes[0].peer_address
    with Nodes(nodes.url, nodes.home) as other:
        other.start("x")
    spillq.open(nodes.home / "d").close()
    shutil.copytree(nodes.home / "x", nodes.home / "c")
    file = nodes.home / "c" / "spillq.node"
    file.write_text(file.read_text().replace(other.name, nodes.name).replace('"x"', '"c"'))
    before = everything(nodes)
    nowhere = f"http://127.0.0.1:{free_port()}"
    misspelt = {"cluster": Cluster("shpo", nodes.url), "new_cluster": False}
    for cause, name, options in [
        ("no cluster named 'shpo', only 'shop-", "b", misspelt),
        ("no cluster named 'shpo', only 'shop-", "d", misspelt),
        ("belongs to node 'x'", "x", misspelt),
        ("timeout must be", "b", {"timeout": -1}),
        ("etcd does not answer at", "b", {"cluster": Cluster(nodes.name, nowhere)}),
        ("another secret", "b", {"cluster": Cluster(nodes.name, nodes.url, secret="guess")}),
        ("has 3 replicas, not 5", "b", {"replicas": 5}),
        ("Cannot listen on", "b", {"peer_address": taken}),
        ("is not loopback, so it needs TLS", "b", {"peer_address": "192.0.2.1:7001"}),
        ("that the others can dial", "b", {"peer_address": "0.0.0.0:7001"}),
        ("a host and a port", "b", {"peer_address": "7001"}),
        ("memory_budget", "b", {"memory_budget": 0}),
        (f"belongs to node 'x' of cluster '{other.name}'", "x", {}),
        ("another cluster that was also named", "c", {}),
        ("Only the first node may bring a store", "d", {}),
        ("A node is running in", "a", {}),
    ]:
        with pytest.raises((spillq.SpillqError, ValueError), match=cause):
            nodes.start(name, **options)
    with pytest.raises(ClusterError, match="is running already"):
        nodes.cluster.join(nodes.home / "b", node="a", peer_address="127.0.0.1:0")
    assert everything(nodes) == before


def test_only_the_first_cluster_of_an_etcd_is_founded_unasked(own_etcd, tmp_path, monkeypatch):
    with Nodes(own_etcd.url, tmp_path) as shop, Nodes(own_etcd.url, tmp_path) as mail:
        shop.start("ab", new_cluster=False)
        shop.await_in_sync("ab")
        flags = {"etcd": mail.url, "cluster": mail.name, "node": "x", "peer-address": "127.0.0.1:0"}
        words = [f"--{flag}={value}" for flag, value in flags.items()]
        serve = [sys.executable, "-m", "spillq", "serve", tmp_path / "x", "--port=0", *words]
        done = subprocess.run(serve, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode == 6
        assert f"no cluster named '{mail.name}', only '{shop.name}'. To found it" in done.stderr
        assert not (tmp_path / "x").exists()

        clusters, answers = Registry.clusters, [[]]  # as if it had looked just before the founding
        monkeypatch.setattr(
            Registry, "clusters", lambda r: answers.pop() if answers else clusters(r)
        )
        with pytest.raises(ClusterError, match="no cluster named"):
            mail.start("x", new_cluster=False)
        assert ([*(tmp_path / "x").iterdir()], answers) == ([], [])

        mail.start("x")
        mail.start("y", new_cluster=False)
        fill(mail.leader()[1], [b"mail"])
        assert "q" not in shop.leader()[1].queues


@contextlib.contextmanager
def answering(*responses):
    """A server that gives these in turn. Yields its URL, and the paths that it is asked for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            asked.append(self.path)
            if response := responses[len(asked) - 1]:
                self.wfile.write(b"HTTP/1.0 %d Words\r\n\r\n%s" % response)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        handle = server.handle_request
        threading.Thread(target=lambda: [handle() for _ in responses], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked


@pytest.mark.parametrize(
    ("response", "cause", "is_outage"),
    [
        ((503, b'{"code": 14, "message": "etcdserver: no leader"}'), "no leader", True),
        ((502, b"<h1>Bad Gateway</h1>"), "HTTP status 502", True),
        ((403, b'{"code": 7, "message": "etcdserver: permission denied"}'), "denied", False),
    ],
)
def test_a_refusal_is_told_from_an_outage(response, cause, is_outage):
    """From 3.6 on, etcd's errors have no field `error`."""
    with answering(response) as (url, _), pytest.raises(ClusterError, match=cause) as raised:
        Etcd([url], None, None).read("/")
    assert isinstance(raised.value, OutageError) == is_outage


def test_a_token_that_etcd_hangs_up_on_is_not_used_again():
    login, keys = (200, b'{"header": {}, "token": "t"}'), (200, b'{"header": {}}')
    with answering(login, None, login, keys) as (url, asked):
        etcd = Etcd([url], None, ("root", "word"))
        with pytest.raises(OutageError):
            etcd.read("/")
        assert etcd.read("/") == {}
    assert asked == ["/v3/auth/authenticate", "/v3/kv/range"] * 2


@pytest.mark.parametrize("page", [b"{}", b"404 page not found"])
def test_another_server_does_not_pass_for_an_empty_etcd(tmp_path, page):
    with (
        answering((200, page)) as (url, _),
        pytest.raises(ClusterError, match="not the client port of etcd"),
    ):
        Cluster("shop", url).join(tmp_path / "a", node="a", peer_address="127.0.0.1:0")
    assert not (tmp_path / "a").exists()
    with pytest.raises(ValueError, match="not with commas"):
        Cluster("shop", f"{url},{url}")
    with pytest.raises(TypeError, match="secret must be a str"):
        Cluster("shop", url, secret=b"bytes")


def test_the_commands_show_hand_over_and_replace(three):
    fill(three.leader()[1], [b"kept"])
    three.await_in_sync("abc")
    status = command(three, "status", "--json")
    assert (status["leader"], status["term"], status["in_sync"]) == ("a", 2, ["a", "b", "c"])
    assert [(node["name"], node["lag"]) for node in status["nodes"]] == [(n, 0) for n in "abc"]
    assert "is led by a" in command(three, "status")
    assert "is not a follower that is in sync" in command(three, "hand-over", "d", code=6)
    assert "Hand over first" in command(three, "replace", "a", "d", code=6)
    with pytest.raises(ClusterError, match="has all of its nodes: a, b, c"):
        three.start("d")
    assert command(three, "hand-over", "--json") == {"leader": "b"}
    command(three, "replace", "a", "d")
    with pytest.raises(ClusterError, match="has been replaced"):
        three.running.pop("a").wait_to_lead()
    three.start("d")
    assert drain(three.lead_with("d").queues["q"]) == [b"kept"]
    three.name = "misspelt"
    assert "no cluster named 'misspelt'" in command(three, "status", code=6)


def test_while_etcd_is_down_a_whole_set_goes_on_and_a_restart_waits(own_etcd, tmp_path, caplog):
    with Nodes(own_etcd.url, tmp_path) as nodes:
        nodes.start("abc")
        nodes.await_in_sync("abc")
        _, store = nodes.leader()
        own_etcd.stop()
        fill(store, [b"without etcd"])
        nodes.stop("c")
        id = store.queues["q"].enqueue(b"without a follower too")
        wait_until(lambda: store.stats().alarms == ("majority",))
        assert not store.wait_confirmed(id, 0.2)
        own_etcd.start().wait()
        assert store.wait_confirmed(id, 30)
        assert nodes.cluster.status().in_sync == ("a", "b")

        own_etcd.stop()
        elsewhere = Cluster(nodes.name, f"http://127.0.0.1:{free_port()}")
        for name, options in [("c", {"cluster": elsewhere}), ("d", {}), ("c", {"timeout": 0})]:
            with pytest.raises(ClusterError, match="etcd does not answer at"):
                nodes.start(name, **options)
        restart = threading.Thread(target=nodes.start, args=("c",), daemon=True)
        restart.start()
        wait_until(lambda: "waits to start, since etcd does not answer" in caplog.text)
        own_etcd.start().wait()
        restart.join()
        nodes.await_in_sync("abc")


def test_after_etcd_is_wiped_nodes_stop_until_the_cluster_is_founded_again(own_etcd, tmp_path):
    with Nodes(own_etcd.url, tmp_path) as nodes:
        nodes.start("abc")
        nodes.await_in_sync("abc")
        fill(nodes.leader()[1], [b"on all"])
        nodes.stop("c")
        fill(nodes.leader()[1], [b"on two"])
        own_etcd.stop()
        shutil.rmtree(own_etcd.directory)
        own_etcd.start().wait()
        with pytest.raises(ClusterError, match=r"has no record .* wiped or restored"):
            nodes.running["b"].wait_to_lead()
        nodes.stop("ab")
        with pytest.raises(ClusterError, match="wiped or restored"):
            nodes.start("a")
        ends = {name: command(nodes, "log-end", tmp_path / name, "--json") for name in "bc"}
        assert ends["b"]["position"] > ends["c"]["position"]
        assert "--yes" in command(nodes, "refound", tmp_path / "b", code=2)
        command(nodes, "refound", tmp_path / "b", "--yes")
        nodes.start("cb")
        assert drain(nodes.lead_with("c").queues["q"]) == [b"on all", b"on two"]
        nodes.stop("b")
        assert "leads the cluster" in command(nodes, "refound", tmp_path / "b", "--yes", code=6)


@pytest.mark.parametrize("has_room", [True, False])
def test_a_record_that_was_restored_stops_the_node(nodes, monkeypatch, has_room):
    nodes.start("a", replicas=1)
    nodes.leader()
    if not has_room:
        fail_on(monkeypatch, nodes.home, "_write_identity", NO_ROOM)
        changed = nodes.cluster._change(lambda record: record)
        wait_until(lambda: nodes.running["a"]._following.serial == changed.serial)
    etcd, key = Etcd([nodes.url], None, None), f"/spillq/{nodes.name}/record"
    record = json.loads(etcd.read("/spillq/")[key].data)
    etcd.put_if({}, [Put(key, json.dumps(record | {"serial": record["serial"] - 1}).encode())])
    wait_until(lambda: nodes.running["a"]._failure)
    with pytest.raises(ClusterError, match="has an old record"):
        nodes.running["a"].wait_to_lead()


def test_a_restore_that_undoes_a_leaders_write_before_its_next_read_stops_it(nodes, monkeypatch):
    write = Registry.write

    def write_and_restore(registry, view, record, *arguments, **options):
        written = write(registry, view, record, *arguments, **options)
        if record.has_begun:
            key = f"/spillq/{nodes.name}/record"
            registry.etcd.put_if({}, [Put(key, msgspec.json.encode(view.record))])
        return written

    monkeypatch.setattr(Registry, "write", write_and_restore)
    nodes.start("a", replicas=1)
    wait_until(lambda: nodes.running["a"]._failure)
    with pytest.raises(ClusterError, match="has an old record"):
        nodes.running["a"].wait_to_lead()


@pytest.mark.parametrize("follower_has_etcd", [True, False])
def test_a_restore_within_one_term_is_noticed_after_a_restart(three, follower_has_etcd):
    etcd, key = Etcd([three.url], None, None), f"/spillq/{three.name}/record"
    snapshot = etcd.read("/spillq/")[key].data
    with contextlib.nullcontext() if follower_has_etcd else three.without_etcd("b"):
        three.stop("c")
        for body in (b"not on c", b"nor this"):
            fill(three.leader()[1], [body])
        three.stop_together()
    etcd.put_if({}, [Put(key, snapshot)])
    for name in "ab":
        with pytest.raises(ClusterError, match="has an old record"):
            three.start(name)


def lose_the_answer_to_a_win(monkeypatch, then=lambda: None):
    ask = Etcd._ask

    def ask_unanswered(etcd, url, path, body):
        answer = ask(etcd, url, path, body)
        if answer.get("succeeded") and len(body["success"]) == 2:  # the record and the lease
            monkeypatch.setattr(Etcd, "_ask", ask)
            then()
            raise OutageError("it has timed out")
        return answer

    monkeypatch.setattr(Etcd, "_ask", ask_unanswered)


@pytest.mark.parametrize("members_of_etcd", [1, 2])
def test_a_win_that_etcd_does_not_report_leaves_no_lease_behind(
    nodes, monkeypatch, members_of_etcd
):
    lose_the_answer_to_a_win(monkeypatch)
    nodes.start("a", Cluster(nodes.name, [nodes.url] * members_of_etcd), replicas=1)
    assert nodes.running["a"].wait_to_lead(20)  # a lease lasts longer in these tests
    assert nodes.cluster.status().term == 3


def test_a_node_without_etcd_knows_the_address_of_a_new_leader(nodes):
    for name in "abc":
        nodes.start(name, address=f"at {name}")
    nodes.lead_with("a")
    with nodes.without_etcd("c"):
        assert nodes.cluster.hand_over("b") == "b"
        wait_until(lambda: nodes.running["c"].leader_address == "at b")
    assert nodes.running["b"].leader_address is None


def test_no_two_nodes_take_each_other_for_the_leader(nodes, monkeypatch):
    for name in "ab":
        nodes.start(name, address=f"at {name}")
    nodes.lead_with("a")
    a, b = nodes.running.values()
    term, released = nodes.cluster.status().term, threading.Event()
    nodes.callback(released.set)
    lose_the_answer_to_a_win(monkeypatch, then=released.wait)
    nodes.cluster._change(lambda record: msgspec.structs.replace(record, successor="b"))
    wait_until(lambda: a.status().term > term)
    assert (a.leader_address, b.leader_address) == (None, "at a")


def issue(directory, name, authority=None):
    authority, files = authority or trustme.CA(), [directory / f"{name}.{x}" for x in ("ca", "pem")]
    authority.cert_pem.write_to_path(files[0])
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(files[1])
    return Tls(*files)


def test_nodes_prove_their_certificates_and_their_secret(etcd, tmp_path):
    ours, theirs = issue(tmp_path, "ours"), issue(tmp_path, "theirs")
    with Nodes(etcd.url, tmp_path, tls=ours, secret="shared") as nodes:
        nodes.start("ab")
        fill(nodes.leader()[1], [b"private"])
        for cause, tls in [("with TLS", None), ("TLS with node", Tls(ours.ca, theirs.cert))]:
            with pytest.raises(ClusterError, match=cause):
                nodes.start("c", Cluster(nodes.name, etcd.url, tls=tls, secret="shared"))
        guess = Cluster(nodes.name, etcd.url, tls=ours, secret="guess")
        for call in (guess.status, guess.hand_over, lambda: guess.replace("b", "d")):
            with pytest.raises(ClusterError, match="another secret"):
                call()
        stranger = Cluster(nodes.name, etcd.url, tls=ours)
        assert [node.lag for node in stranger.status().nodes] == [None, None]
        assert drain(nodes.lead_with("b").queues["q"]) == [b"private"]


def test_etcd_may_ask_for_tls_and_a_login(has_etcd, tmp_path):
    tls, url = issue(tmp_path, "etcd"), f"https://127.0.0.1:{free_port()}"
    flags = ("--cert-file", tls.cert, "--key-file", tls.cert, "--bcrypt-cost", "4")
    server = EtcdServer(tmp_path / "etcd", *flags, url=url)
    try:
        server.start().wait(Tls(tls.ca))
        admin = Etcd([url], Tls(tls.ca), None)
        admin._call("auth/user/add", {"name": "root", "password": "word"})
        admin._call("auth/role/add", {"name": "root"})
        admin._call("auth/user/grant", {"user": "root", "role": "root"})
        admin._call("auth/user/add", {"name": "own", "password": "word"})
        admin._call("auth/role/add", {"name": "own"})
        keys = {"permType": "READWRITE", **_span("/spillq/own/")}
        admin._call("auth/role/grant", {"name": "own", "perm": keys})
        admin._call("auth/user/grant", {"user": "own", "role": "own"})
        admin._call("auth/enable", {})
        for cause, options in [
            ("certificate verify failed", {}),
            ("user name is empty", {"etcd_tls": Tls(tls.ca)}),
            ("authentication failed", {"etcd_tls": Tls(tls.ca), "etcd_login": ("root", "no")}),
        ]:
            with pytest.raises(ClusterError, match=cause):
                Cluster("shop", url, **options).status()
        urls = [f"http://127.0.0.1:{free_port()}", url]
        with Nodes(urls, tmp_path, etcd_tls=Tls(tls.ca), etcd_login=("root", "word")) as nodes:
            nodes.start("a", replicas=1)
            fill(nodes.leader()[1], [b"logged in"])
            login = {"etcd_tls": Tls(tls.ca), "etcd_login": ("own", "word")}
            for name, cause in [("own", "does not show this user"), ("onw", "permission denied")]:
                with pytest.raises(ClusterError, match=cause):
                    nodes.start("b", Cluster(name, url, **login), new_cluster=False)
            nodes.start("b", Cluster("own", url, **login), replicas=1)
            assert nodes.running["b"].wait_to_lead(30)
    finally:
        server.stop()
