import contextlib
import itertools
import shutil

import pytest
from store_tools import KIB, wait_until

from spillq.cluster import Cluster, _etcd, _in_sync, _node, _record

NUMBERS = itertools.count()


@pytest.fixture(autouse=True)
def _patience(monkeypatch):
    """Nodes in this process stop in good order, so only a busy machine would run these out."""
    monkeypatch.setattr(_node, "LEASE_SECONDS", 60)
    monkeypatch.setattr(_record, "LEASE_SECONDS", 60)
    monkeypatch.setattr(_etcd, "TIMEOUT", 20)
    monkeypatch.setattr(_in_sync, "PATIENCE", 60)


class Nodes(contextlib.ExitStack):
    """Some nodes of one cluster, all in this process."""

    def __init__(self, url, home, **options):
        super().__init__()
        self.name, self.url, self.home, self.running = f"shop-{next(NUMBERS)}", url, home, {}
        self.cluster = Cluster(self.name, url, **options)

    def start(self, names, cluster=None, **options):
        options = {"peer_address": "127.0.0.1:0", "segment_size": 64 * KIB} | options
        options.setdefault("new_cluster", True)  # since most tests share one etcd
        for name in names:
            node = (cluster or self.cluster).join(self.home / name, node=name, **options)
            self.running[name] = self.enter_context(node)

    def stop(self, names):
        for name in names:
            self.running.pop(name).close()

    def stop_together(self):
        """So that the set stays as it is."""
        for node in self.running.values():
            node._stop()
        self.stop([*self.running])

    def wipe(self, name):
        self.stop(name)
        shutil.rmtree(self.home / name)

    def leader(self):
        """Its name and its store."""
        found = {}

        def look():
            found.update({name: node.wait_to_lead(0) for name, node in self.running.items()})
            return any(found.values())

        wait_until(look)
        return next(pair for pair in found.items() if pair[1])

    def await_in_sync(self, names):
        def is_so():
            status = self.cluster.status()
            lags = {node.name: node.lag for node in status.nodes}
            is_level = all(lags.get(name) == 0 for name in names)
            return status.leader and status.in_sync == tuple(names) and is_level

        wait_until(is_so)

    @contextlib.contextmanager
    def without_etcd(self, name):
        def fail(*_):
            raise _etcd.OutageError("etcd does not answer")

        node = self.running[name]
        usual = node._registry
        node._registry = cut_off = _record.Registry(_etcd.Etcd([self.url], None, None), self.name)
        cut_off.etcd._call = fail
        wait_until(lambda: not node._has_etcd)
        try:
            yield
        finally:
            node._registry = usual

    def lead_with(self, name):
        self.await_in_sync(sorted(self.running))
        assert self.cluster.hand_over(name) == name
        return self.running[name].wait_to_lead(30)


@pytest.fixture
def nodes(etcd, tmp_path):
    with Nodes(etcd.url, tmp_path) as made:
        yield made


@pytest.fixture
def three(nodes):
    """In sync, and led by a."""
    nodes.start("abc")
    nodes.await_in_sync("abc")
    nodes.running["a"].wait_to_lead()
    return nodes
