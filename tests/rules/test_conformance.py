"""RabbitMQ's answers, and spillq's own where it differs on purpose."""

import functools

import broker
import pytest
from inventing import invent
from scenarios import OWN_ANSWERS, SCENARIOS, Replay, differences, recorded


@pytest.fixture
def replay(open_store, clock):
    def replay(scenario, **queue_options):
        quick = functools.partial(open_store, segment_size=16384, background=False)
        return Replay(quick, clock, **queue_options).run(scenario)

    return replay


def runs():
    for name in sorted(SCENARIOS.keys() - OWN_ANSWERS.keys()):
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


@pytest.mark.parametrize("paging", ["v2", "v1", "lazy"])
@pytest.mark.parametrize("name", sorted(OWN_ANSWERS))
def test_quirk_gets_the_answer_of_spillq(replay, name, paging):
    assert differences(name, replay(SCENARIOS[name], paging=paging)) == OWN_ANSWERS[name]
