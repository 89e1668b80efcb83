"""Headers and properties."""

import enum
import math
from types import MappingProxyType

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from store_tools import KIB, MIB, body_for

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text()
    | st.binary()
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


def nested(levels, wrap):
    value = 1
    for _ in range(levels - 1):
        value = wrap(value)
    return {"k": value}


@settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(headers=st.dictionaries(st.text(), VALUES, max_size=4), properties=st.none() | st.binary())
def test_values_keep_their_types_and_order(queue, headers, properties):
    queue.enqueue(b"body", headers=headers, properties=properties)
    delivery = queue.fetch()
    assert repr(delivery.headers) == repr(headers)  # `==` confuses 1 with True, and fails on NaN
    assert (delivery.body, delivery.properties) == (b"body", properties)


@pytest.mark.parametrize("size", [0, 8 * KIB])
@pytest.mark.parametrize("properties", [None, b"", b"\x01\x00opaque"])
@pytest.mark.parametrize("headers", [None, {}, {"": [math.inf, {"é": b"\xff"}]}])
def test_absent_and_empty_stay_apart_across_a_reopen(
    store, queue, reopen, headers, properties, size
):
    queue.enqueue(bytes(size), headers=headers, properties=properties)
    queue = reopen(store).queues["q"]
    assert queue.stats().ready_bytes == size
    delivery = queue.fetch()
    assert (delivery.headers, delivery.properties) == (headers, properties)
    assert delivery.view.nbytes == size


def test_headers_are_copied_both_ways(queue):
    headers = {"list": [1]}
    queue.enqueue(b"", headers=headers)
    headers["list"].append(2)
    queue.peek().headers["list"].append(3)
    assert queue.fetch().headers == {"list": [1]}


def test_mappings_and_subclasses_are_stored_as_plain_values(queue):
    number, word = enum.IntEnum("Number", "ONE").ONE, enum.StrEnum("Word", "two").two
    queue.enqueue(b"", headers=MappingProxyType({word: number}), properties=bytearray(b"p"))
    delivery = queue.fetch()
    assert repr((delivery.headers, delivery.properties)) == "({'two': 1}, b'p')"


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"k": v}], ids=["lists", "dicts"])
def test_headers_may_be_32_levels_deep(queue, wrap):
    queue.enqueue(b"", headers=nested(32, wrap))
    with pytest.raises(ValueError, match="32 levels"):
        queue.enqueue(b"", headers=nested(33, wrap))
    assert [d.headers for d in queue.fetch_many(9)] == [nested(32, wrap)]


def test_headers_may_take_128_kibibytes(queue):
    largest = {"k": bytes(128 * KIB - 8)}  # the key and the framing take 8 bytes
    queue.enqueue(b"", headers=largest)
    for value in (bytes(128 * KIB - 7), "é" * 64 * KIB, [0.5] * 20_000):
        with pytest.raises(ValueError, match="128 KiB"):
            queue.enqueue(b"", headers={"k": value})
    assert [d.headers for d in queue.fetch_many(9)] == [largest]


def test_cyclic_and_exploding_headers_are_refused_at_once(queue):
    cyclic, exploding = [], []
    cyclic.append(cyclic)
    for _ in range(25):
        exploding = [exploding] * 10
    for value in (cyclic, exploding):
        with pytest.raises(ValueError, match="headers"):
            queue.enqueue(b"", headers={"k": value})
    assert len(queue) == 0


def test_properties_may_take_a_mebibyte(queue):
    largest = body_for(1, MIB)
    queue.enqueue(b"", properties=largest, headers={"k": bytes(127 * KIB)})
    with pytest.raises(ValueError, match="1 MiB"):
        queue.enqueue(b"", properties=largest + b"!")
    assert [d.properties for d in queue.fetch_many(9)] == [largest]
