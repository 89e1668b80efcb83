"""The server serves the default namespace, and leaves the others alone."""

from namespace_tools import contents, furnish
from pamqp.commands import Queue


def test_another_namespace_is_out_of_reach(server, dial):
    before = contents(furnish(server.store.namespace("a")))
    server.restart()
    channel = dial(server).open().channel()
    channel.declare("jobs", durable=True)
    assert len(server.store.queues["jobs"]) == 0
    channel.send(Queue.Delete(queue="jobs"))
    channel.expect(Queue.DeleteOk)
    assert not server.store.queues
    assert contents(server.store.namespaces["a"]) == before
