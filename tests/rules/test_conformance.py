"""RabbitMQ's answers, and spillq's own where it differs on purpose."""

import functools

import broker
import pytest
from inventing import invent
from scenarios import SCENARIOS, Replay, recorded

QUIRKS = {name for name in SCENARIOS if name.startswith("artefact_")} | {
    "default_exchange_as_alternate",
    "redeclare_queue",
}


@pytest.fixture
def replay(open_store, clock):
    def replay(scenario, **queue_options):
        quick = functools.partial(open_store, segment_size=16384, background=False)
        return Replay(quick, clock, **queue_options).run(scenario)

    return replay


def runs():
    for name in sorted(SCENARIOS.keys() - QUIRKS):
        for expiry in ["head"] if SCENARIOS[name].get("head_only_expiry") else ["head", "anywhere"]:
            yield name, expiry


@pytest.mark.parametrize("paging", ["v2", "v1", "lazy"])
@pytest.mark.parametrize(("name", "expiry"), list(runs()))
def test_scenario_gives_the_recorded_answers(replay, name, expiry, paging):
    assert replay(SCENARIOS[name], expiry=expiry, paging=paging) == recorded(SCENARIOS[name])


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name.startswith("random_")])
def test_the_model_of_the_broker_gives_the_recorded_answers(name):
    assert broker.answers(SCENARIOS[name]) == recorded(SCENARIOS[name])


@pytest.mark.parametrize("seed", range(150))
def test_an_invented_scenario_gets_the_answers_of_the_model(replay, seed):
    scenario = next(filter(None, map(invent, range(seed, 10_000, 150))))
    paging = ["v2", "v1", "lazy"][seed % 3]
    assert replay(scenario, expiry="head", paging=paging) == recorded(scenario)


def differences(name, answers):
    """By the number of the step. For a message, only the fields that differ."""
    found = {}
    for number, (theirs, ours) in enumerate(zip(recorded(SCENARIOS[name]), answers, strict=True)):
        if isinstance(theirs, dict) and isinstance(ours, dict):
            ours = {field: ours[field] for field in ours if ours[field] != theirs[field]} or theirs
        if ours != theirs:
            found[number] = ours
    return found


def message(body, exchange="", deaths=()):
    return {
        "body": body,
        "redelivered": False,
        "exchange": exchange,
        "key": "q",
        "deaths": list(deaths),
    }


EXPIRED = {"queue": "q", "reason": "expired", "count": 1}
IN_ORDER = ["m1-p0", "m2-p1", "m3-pNone", "m4-p9", "m5-p0", "m6-p4"]
OWN_ANSWERS = {
    # An expired message is never delivered.
    "artefact_expiring_message_jumps_ahead": {
        7: 1,
        8: message("high", "dlx", [EXPIRED]),
        9: 1,
        10: {"body": "low"},
        12: None,
    },
    # A queue with no priorities has none, however that is spelt.
    "artefact_max_priority_zero": {8 + 2 * n: {"body": body} for n, body in enumerate(IN_ORDER)},
    # `redelivered` is exact.
    "artefact_restart_after_purge": {11: {"redelivered": False}, 13: {"redelivered": False}},
    "artefact_restart_forgets_delivery": {6: {"redelivered": True}, 9: {"redelivered": True}},
    # A transient exchange goes at a restart.
    "artefact_restart_transient_exchange": {5: "not_found", 6: 1, 9: None},
    # No confirmed message is trimmed from a queue that refuses rather than drops.
    "artefact_restart_trims_reject_publish": {
        8: 4,
        9: {"body": "a", "redelivered": True},
        11: {"body": "b", "redelivered": True},
        13: message("c"),
    },
    # The default exchange is an alternate like any other.
    "default_exchange_as_alternate": {2: "confirmed", 4: 1, 5: message("a", "x")},
    # Spelling out a default is no conflict.
    "redeclare_queue": {6: "ok", 7: "ok"},
}


@pytest.mark.parametrize("paging", ["v2", "v1", "lazy"])
@pytest.mark.parametrize("name", sorted(QUIRKS))
def test_quirk_gets_the_answer_of_spillq(replay, name, paging):
    assert differences(name, replay(SCENARIOS[name], paging=paging)) == OWN_ANSWERS[name]
