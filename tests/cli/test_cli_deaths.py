"""Dying messages leave a copy of a store in the order in which they died."""

import shutil
import signal

import pytest
from cli_stores import DEATHS, dying_store
from cli_tools import (
    PAGE,
    Index,
    bodies,
    exported,
    flip,
    open_small,
    pages_of,
    reclaim_what_came_before,
    report,
    run,
    text_of,
    transfer,
)

import spillq

OUTBOX_ENTRY = 8


def letters(path):
    assert report("verify", path)["findings"] == []
    with open_small(path) as store:
        return [(each.deaths[0].queue, each.body) for each in store.queues["dead"].browse()]


@pytest.fixture
def recipe():
    return dying_store


@pytest.mark.parametrize("way", ["repair", "import", "import with new ids"])
def test_a_copy_keeps_the_order(either, new, way):
    if way == "repair":
        report("repair", either, new)
    elif way == "import":
        transfer(either, new, "--create")
    else:
        with open_small(new) as store:
            store.declare_queue("other").enqueue_many([b""] * 500)
        assert not transfer(either, new)["kept_ids"]
    assert len(list(Index(new).items(OUTBOX_ENTRY))) == len(DEATHS)
    assert letters(new) == letters(either) == DEATHS


def test_the_log_alone_keeps_it_in_a_store_and_in_its_repaired_copy(either, new, tmp_path):
    for source, target in ((either, new), (new, tmp_path / "newer")):
        (source / "spillq.index").unlink()
        report("repair", source, target)
    assert letters(target) == DEATHS


def test_those_that_were_dying_there_already_go_first(either, new):
    dying_store(new, False).close()
    transfer(new, either)
    assert letters(either) == DEATHS * 2


def test_a_file_that_gives_no_order_has_that_of_ids(closed, new):
    lines = exported(closed)
    by_id = []
    for line in (line for line in lines if line["type"] == "message"):
        for place in line["queues"]:
            del place["death_order"]
            by_id.append((place["name"], line["body"].encode()))
    report("import", new, "-", "--create", input=text_of(*lines))
    assert letters(new) == by_id != DEATHS


def test_an_import_that_is_stopped_orders_what_it_has(closed, new, monkeypatch):
    restore, text = spillq._core.restore_message, run("export", closed, "-").stdout

    def restore_and_signal(queues, message, *rest):
        if message.body == b"90":
            signal.raise_signal(signal.SIGTERM)
        return restore(queues, message, *rest)

    open_small(new).close()
    monkeypatch.setattr(spillq._core, "restore_message", restore_and_signal)
    assert run("import", new, "-", input=text).exit_code == 130
    assert letters(new) == [each for each in DEATHS if each[1].isdigit() and int(each[1]) <= 90]


@pytest.mark.parametrize("reclaimed", [False, True], ids=["logged", "reclaimed"])
def test_a_damaged_page_of_outbox_costs_only_the_order_that_the_log_lacks(path, new, reclaimed):
    with dying_store(path, False, spacing=400 * reclaimed) as store:
        if reclaimed:
            reclaim_what_came_before(store)
    assert (run("dump", path, "--frames").stdout.count("DEAD_LETTER") < 100) == reclaimed
    others = set().union(*(pages_of(path, kind) for kind in range(1, 11) if kind != OUTBOX_ENTRY))
    flip(path / "spillq.index", min(pages_of(path, OUTBOX_ENTRY) - others) * PAGE + 10)
    found = report("repair", path, new, code=int(reclaimed))
    assert any("order_lost" in queue for queue in found["queues"]) == reclaimed
    assert sorted(letters(shutil.copytree(new, new.with_name("copy")))) == sorted(DEATHS)
    assert (bodies(new)["dead"] == [body for _, body in DEATHS]) != reclaimed
