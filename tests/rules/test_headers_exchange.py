"""What a headers exchange takes for equal, and the headers that a dead letter gains."""

import itertools

import pytest

# The values on one row match each other, and no others.
ALIKE = [
    ["1", b"1"],
    ["é", b"\xc3\xa9"],
    [b"\xe9"],
    ["", b""],
    ["v" * 300, b"v" * 300],
    [1],
    [1.0],
    [True],
    [0],
    [0.0],
    [False],
    [-1],
    [2**64 - 1],
    [float("nan")],
    [[]],
    [{}],
    [[1, 2]],
    [[2, 1]],
    [[None]],
    [["1"]],
    [[b"1"]],
    [{"a": 1, "b": [{"c": 2, "d": 3}]}, {"b": [{"d": 3, "c": 2}], "a": 1}],
    [{"a": 1, "b": [{"c": 3, "d": 2}]}],
    [{"a": 1}],
    [{"a": None}],
]
VALUES = [(row, value) for row, values in enumerate(ALIKE) for value in values]


@pytest.fixture
def exchange(store):
    store.declare_exchange("x", "headers")


@pytest.mark.usefixtures("exchange", "queue")
@pytest.mark.parametrize("mode", ["all", "any"])
def test_which_values_match(store, mode):
    for (row, wanted), (other_row, sent) in itertools.product(VALUES, repeat=2):
        store.bind("x", "q", arguments={"x-match": mode, "h": wanted})
        accepted = store.publish("x", "", b"", headers={"h": sent}).accepted
        assert accepted == (row == other_row), (wanted, sent)
        store.unbind("x", "q", arguments={"x-match": mode, "h": wanted})


@pytest.mark.usefixtures("exchange", "queue")
def test_none_asks_only_that_the_header_be_there(store):
    store.bind("x", "q", arguments={"h": None})
    for _, value in [*VALUES, (None, None)]:
        assert store.publish("x", "", b"", headers={"h": value}).accepted == 1
    assert store.publish("x", "", b"", headers={"i": None}).accepted == 0


@pytest.mark.usefixtures("exchange", "queue")
@pytest.mark.parametrize("mode", [b"any", None, 1])
def test_x_match_must_be_text(store, mode):
    with pytest.raises(TypeError, match="x-match"):
        store.bind("x", "q", arguments={"x-match": mode})


@pytest.mark.usefixtures("exchange", "queue")
@pytest.mark.parametrize("order", [("v", b"v"), (b"v", "v")])
def test_stored_bindings_on_text_and_on_bytes_stay_two(store, reopen, order):
    for value in order:
        store.bind("x", "q", arguments={"h": value})
    for left, value in zip((2, 1), order, strict=True):
        store = reopen(store)
        assert len(store.bindings()) == left
        assert store.publish("x", "", b"", headers={"h": value}).accepted == 1
        store.unbind("x", "q", arguments={"h": value})
    assert store.publish("x", "", b"", headers={"h": "v"}).accepted == 0
    assert reopen(store).bindings() == []


def death(which, queue, reason, exchange):
    fields = {"queue": queue, "reason": reason, "exchange": exchange}
    return {f"x-{which}-death-{name}": value for name, value in fields.items()}


@pytest.mark.usefixtures("exchange")
@pytest.mark.parametrize("reason", ["rejected", "expired", "maxlen", "delivery_limit"])
def test_a_letter_is_routed_by_its_death(store, reason):
    work = store.declare_queue("work", dead_letter_exchange="x", max_length=1, delivery_limit=0)
    for each in ("rejected", "expired", "maxlen", "delivery_limit"):
        store.declare_queue(each)
        wanted = death("first", "work", each, "") | death("last", "work", each, "")
        store.bind("x", each, arguments={"x-match": "all-with-x", "mine": 1, **wanted})
    work.enqueue(b"letter", headers={"mine": 1}, ttl=0 if reason == "expired" else None)
    if reason == "maxlen":
        work.enqueue(b"next")
    elif reason == "expired":
        store.sweep()
    else:
        (work.reject if reason == "rejected" else work.requeue)(work.fetch())
    assert [name for name, queue in store.queues.items() if queue is not work and len(queue)] == [
        reason
    ]
    assert store.queues[reason].fetch().headers == {"mine": 1}


def test_the_first_death_stays_and_the_last_moves_on(store, clock):
    store.declare_exchange("in", "fanout")
    store.declare_exchange("x", "headers")
    work = store.declare_queue("work", dead_letter_exchange="x")
    store.declare_queue("retry", dead_letter_exchange="x", message_ttl=5)
    given_up = store.declare_queue("given up")
    store.bind("in", "work")
    first = {"x-match": "all-with-x", **death("first", "work", "rejected", "in")}
    store.bind("x", "retry", arguments=first | death("last", "work", "rejected", "in"))
    store.bind("x", "work", arguments=first | death("last", "retry", "expired", "x"))
    store.bind("x", "given up", arguments=first | death("last", "work", "rejected", "x"))

    store.publish("in", "", b"job")
    work.reject(work.fetch())
    clock.advance(6)
    store.sweep()
    work.reject(work.fetch())
    assert [len(queue) for queue in store.queues.values()] == [0, 0, 1]
    assert [each.count for each in given_up.fetch().deaths] == [2, 1]


@pytest.mark.usefixtures("exchange")
def test_a_death_takes_the_place_of_headers_of_its_names(store):
    work = store.declare_queue("work", dead_letter_exchange="x")
    claimed = death("first", "old", "expired", "old") | death("last", "old", "expired", "old")
    misled, right = store.declare_queue("misled"), store.declare_queue("right")
    store.bind("x", "misled", arguments={"x-match": "any-with-x", **claimed})
    store.bind("x", "right", arguments={"x-match": "all-with-x", "x-first-death-queue": b"work"})
    work.enqueue(b"", headers=claimed)
    work.reject(work.fetch())
    assert (len(misled), len(right)) == (0, 1)
    store.publish("x", "", b"", headers=claimed)
    assert (len(misled), len(right)) == (1, 1)
