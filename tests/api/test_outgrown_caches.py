"""Priorities, keys, rows and wide fanouts together, in a store that outgrows its caches."""

import pytest
from api.outgrown_store import carry_on
from child_process import run_until_killed
from cli.cli_tools import run
from store_tools import die

KILLS, STEPS = 3, 30


def work_and_die(path, saved, seed, steps):
    from api.outgrown_store import carry_on

    still_open = carry_on(path, saved, seed, steps)  # noqa: F841
    die()


@pytest.mark.parametrize("seed", range(2))
def test_it_agrees_with_a_model_through_kills(path, tmp_path, seed):
    saved = tmp_path / "model"
    for _ in range(KILLS):
        run_until_killed(work_and_die, path, saved, seed, STEPS)
        assert run("verify", path).exit_code == 0
    last = carry_on(path, saved, seed, STEPS)
    with last.store as store:
        last.check()
        stats = store.stats()
        assert stats.pages_read > 1000
        assert stats.background_error is None
    assert run("verify", path).exit_code == 0
