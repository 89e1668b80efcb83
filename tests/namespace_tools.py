"""Namespaces whose members all have the same names, and ways to look at them."""

from store_tools import bodies

import spillq


def furnish(namespace):
    """Each body names its namespace, so that any mix-up shows."""
    tag = namespace.name.encode()
    namespace.declare_exchange("events", "topic", alternate="rest")
    namespace.declare_exchange("rest", "fanout")
    namespace.declare_exchange("graves", "fanout", metadata={"of": namespace.name})
    jobs = namespace.declare_queue("jobs", dead_letter_exchange="graves")
    namespace.declare_queue("strays", dead_letter_exchange="missing")
    namespace.declare_queue("dead")
    namespace.bind("events", "jobs", "job.#")
    namespace.bind("rest", "strays")
    namespace.bind("graves", "dead")
    namespace.publish("events", "job.1", b"rejected in " + tag)
    namespace.publish("events", "job.2", b"job in " + tag)
    namespace.publish("events", "other", b"stray in " + tag)
    jobs.reject(jobs.fetch())
    return namespace


def contents(namespace):
    queues = {name: bodies(queue.browse()) for name, queue in namespace.queues.items()}
    return queues, dict(namespace.exchanges), namespace.bindings()


def everything(store):
    return {each.name: contents(each) for each in (store, *store.namespaces.values())}


def delete_without_clearing(store, name):
    """Leaves what a crash does just after the deletion has been logged."""
    record = spillq._routing.records.DeletedNamespaceRecord(name)
    spillq._core.declare(store._engine, spillq._routing.records.Stored(), record.encode())
