"""More routing keys for one message, and changing an exchange that has bindings."""

import pytest
from cli.cli_tools import report, transfer
from store_tools import drain

import spillq


@pytest.fixture
def routed(store):
    store.declare_exchange("x", "direct", metadata={"own": 1})
    store.declare_exchange("spare", "fanout")
    for name, exchange, keys in (("a", "x", "12"), ("b", "x", "2"), ("strays", "spare", "0")):
        store.declare_queue(name)
        for key in keys:
            store.bind(exchange, name, key)
    return store


def test_cc_gives_each_queue_one_copy_with_the_routing_key(routed):
    assert routed.publish("x", "1", b"", cc=["2", "2", "none"]).accepted == 2
    with routed.transaction() as steps:
        steps.publish("x", "none", b"", cc=iter("12"), mandatory=True)
    for name in "ab":
        assert [each.routing_key for each in routed.queues[name].fetch_many(9)] == ["1", "none"]


def test_a_copy_by_the_default_exchange_keeps_its_key_through_an_export(routed, path, open_store):
    routed.publish("", "a", b"", cc=["b"])
    routed.close()
    transfer(path, path.with_name("copy"), "--create")
    assert open_store(path.with_name("copy")).queues["b"].fetch().routing_key == "a"


@pytest.mark.parametrize("cc", ["2", b"2", 2, ["2", 3], ["2", "k" * 256]])
def test_a_wrong_cc_stores_nothing(routed, cc):
    with pytest.raises((TypeError, ValueError)):
        routed.publish("x", "1", b"", cc=cc)
    assert routed.stats().ready == 0


def test_a_changed_exchange_keeps_its_bindings_and_its_other_options(routed, reopen):
    routed.configure_exchange("x", alternate="nowhere")
    routed.configure_exchange("x", alternate="spare")
    for _ in range(2):
        routed.publish("x", "1", b"bound")
        routed.publish("x", "9", b"stray")
        assert [drain(routed.queues[name]) for name in ("a", "strays")] == [[b"bound"], [b"stray"]]
        routed = reopen(routed)
    routed.declare_exchange("x", "direct", alternate="spare", metadata={"own": 1})
    routed.configure_exchange("x", alternate=None, metadata=None)
    assert routed.publish("x", "9", b"").accepted == 0
    reopen(routed).declare_exchange("x", "direct")


def test_a_change_ends_with_its_exchange(routed, reopen):
    routed.configure_exchange("x", alternate="spare")
    routed.delete_exchange("x")
    with pytest.raises(spillq.NotFoundError):
        routed.configure_exchange("x", alternate="spare")
    routed.declare_exchange("x", "topic")
    assert reopen(routed).exchanges["x"].alternate is None


def test_the_command_sees_the_change(routed, path):
    routed.configure_exchange("x", alternate="spare")
    routed.close()
    info = report("info", path)
    assert {each["name"]: each["alternate"] for each in info["exchanges"]}["x"] == "spare"
    assert len(info["bindings"]) == 4
