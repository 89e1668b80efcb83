"""`closed` and `either` are built by the module's `recipe`, one of those in cli_stores.py."""

import pytest
from cli_stores import build_and_kill, varied_store


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


@pytest.fixture
def store(path):
    """To a command, a store is the directory of a closed one."""
    varied_store(path, False).close()
    return path


@pytest.fixture
def closed(recipe, path):
    recipe(path, False).close()
    return path


@pytest.fixture(params=["closed", "killed"])
def either(request, recipe, path):
    if request.param == "killed":
        return build_and_kill(recipe, path)
    return request.getfixturevalue("closed")
