import pytest
from store_tools import drain, numbered

import spillq

ARGUMENTS = {
    "x-message-ttl": 1500,
    "x-max-length": 5,
    "x-max-length-bytes": 6,
    "x-overflow": "reject-publish",
    "x-max-priority": 7,
    "x-dead-letter-exchange": "",
    "x-dead-letter-routing-key": "k",
    "x-delivery-limit": 2,
}
OPTIONS = {
    "message_ttl": 1.5,
    "max_length": 5,
    "max_bytes": 6,
    "overflow": "reject-publish",
    "max_priority": 7,
    "dead_letter_exchange": "",
    "dead_letter_routing_key": "k",
    "delivery_limit": 2,
}


def test_arguments_and_options_are_two_spellings_that_survive_a_reopen(store, reopen):
    queue = store.declare_queue("q", arguments=ARGUMENTS)
    assert (
        store.declare_queue("q", **OPTIONS)
        is store.declare_queue("q", arguments=ARGUMENTS, **OPTIONS)
        is queue
    )
    options = reopen(store).queues["q"].options
    assert {name: getattr(options, name) for name in OPTIONS} == OPTIONS


@pytest.mark.parametrize(
    ("arguments", "paging"),
    [
        ({"x-queue-version": 1}, "v1"),
        ({"x-queue-mode": "lazy"}, "lazy"),
        ({"x-queue-mode": "lazy", "x-queue-version": 1}, "lazy"),
        ({"x-queue-mode": "lazy", "x-queue-version": 2}, "v2"),
        ({"x-queue-mode": "default"}, "v2"),
    ],
)
def test_version_and_mode_choose_the_paging(store, arguments, paging):
    assert store.declare_queue("q", arguments=arguments).options.paging == paging


def test_an_unknown_argument_is_logged_and_ignored(store, queue, caplog):
    assert store.declare_queue("q", arguments={"x-what\n": object()}) is queue
    assert caplog.messages == ["Queue 'q': the argument 'x-what\\n' is ignored."]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"max_length": -1}, "max_length"),
        ({"max_length": True}, "max_length"),
        ({"max_bytes": 1.5}, "max_bytes"),
        ({"overflow": "drop-tail"}, "overflow"),
        ({"max_priority": 256}, "max_priority"),
        ({"max_priority": -1}, "max_priority"),
        ({"order": "random"}, "order"),
        ({"delivery_limit": -1}, "delivery_limit"),
        ({"dead_letter_exchange": "x" * 256}, "dead_letter_exchange"),
        ({"dead_letter_routing_key": "k"}, "dead_letter_exchange"),
        ({"max_lenght": 1}, "max_lenght"),
        ({"arguments": [1]}, "arguments"),
        ({"arguments": {"x-max-length": "5"}}, "x-max-length"),
        ({"arguments": {"x-max-length": None}}, "x-max-length"),
        ({"arguments": {"x-message-ttl": 0.5}}, "x-message-ttl"),
        ({"arguments": {"x-queue-version": 3}}, "x-queue-version"),
        ({"arguments": {"x-max-length": 1}, "max_length": 2}, "x-max-length"),
    ],
)
def test_an_invalid_option_is_refused_by_name_and_changes_nothing(store, queue, options, named):
    before = queue.options, store.stats().appended_bytes
    with pytest.raises((TypeError, ValueError), match=named):
        store.declare_queue("new", message_ttl=5, **options)
    with pytest.raises((TypeError, ValueError), match=named):
        queue.configure(message_ttl=5, **options)
    assert (queue.options, store.stats().appended_bytes) == before
    assert list(store.queues) == ["q"]


def test_configure_changes_what_is_named_for_good(store, dead, reopen):
    queue, sent = store.declare_queue("q", metadata={"a": 1}, max_bytes=10**6), numbered(10)
    queue.enqueue_many(sent)
    queue.configure(
        max_length=3, arguments={"x-dead-letter-exchange": "dlx"}, max_bytes=None, paging="v1"
    )
    assert (drain(dead), queue.stats().stages.q4 + queue.stats().stages.q3) == (sent[:7], 3)
    with pytest.raises(spillq.ConflictError, match="max_length=3"):
        store.declare_queue("q", metadata={"a": 1})
    assert reopen(store).queues["q"].options == queue.options
    assert (queue.options.metadata, queue.options.max_bytes) == ({"a": 1}, None)


def test_messages_keep_the_deadline_and_level_that_they_were_given(store, clock):
    queue = store.declare_queue("q", max_priority=9)
    queue.enqueue(b"low")
    queue.enqueue(b"high", priority=9)
    queue.configure(max_priority=0, message_ttl=5)
    queue.enqueue(b"brief", priority=9)
    assert [delivery.body for delivery in queue.browse()] == [b"high", b"low", b"brief"]
    clock.advance(5)
    assert drain(queue) == [b"high", b"low"]


def test_configure_refuses_durability_and_a_deleted_queue(store, queue):
    with pytest.raises(ValueError, match="durable"):
        queue.configure(durable=False)
    store.delete_queue("q")
    with pytest.raises(spillq.NotFoundError):
        queue.configure(max_length=1)


def test_a_change_that_cannot_be_stored_is_not_made(store, queue, reopen):
    queue = reopen(store, min_free_disk=2**59).queues["q"]
    for _ in range(2):
        with pytest.raises(spillq.DiskFullError):
            queue.configure(paging="v1", max_length=0)
    assert (queue.options.paging, queue.options.max_length, queue.stats().stages) == (
        "v2",
        None,
        None,
    )


def test_a_hook_cannot_switch_its_queue_while_that_is_being_declared(store):
    class Fickle(spillq.paging.Strategy):
        def rebalance(self, pager, activity):
            store.declare_queue("q", paging="v1")

    assert "cannot switch" in store.declare_queue("q", paging=Fickle()).stats().paging_error


@pytest.mark.parametrize(
    ("paging", "arguments", "agreed"),
    [
        ("lazy", {"x-queue-version": 1}, True),
        ("v1", {"x-queue-mode": "default"}, True),
        ("v2", {"x-queue-version": 2, "x-queue-mode": "lazy"}, True),
        (spillq.V1(lazy=True, segment_entries=64), {"x-queue-mode": "lazy"}, True),
        ("lazy", {"x-queue-version": 1, "x-queue-mode": "default"}, False),
        ("v1", {"x-queue-mode": "lazy"}, False),
        ("v1", {"x-queue-version": 2}, False),
        ("v2", {"x-queue-version": 1}, False),
        ("v2", {"x-queue-mode": "lazy"}, False),
    ],
)
def test_paging_may_say_more_than_the_arguments_but_not_otherwise(store, paging, arguments, agreed):
    if agreed:
        assert store.declare_queue("q", paging=paging, arguments=arguments).options.paging == paging
    else:
        with pytest.raises(ValueError, match="paging contradicts the argument x-queue-"):
            store.declare_queue("q", paging=paging, arguments=arguments)
        assert not store.queues
