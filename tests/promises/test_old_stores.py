"""A store written by a release opens in every later one. Those in stores/ are never replaced."""

import lzma
import re
import shutil
from pathlib import Path

import pytest
from cli.cli_tools import run, transfer
from format.plain_reader import PlainReader
from promises import served_specimens, specimens, varied_specimens
from store_tools import bodies, drain, overwrite

import spillq

PAGE = (Path(__file__).parents[2] / "docs/format.md").read_text("utf-8")
VERSION = int(re.search(r"\*\*format version (\d+)\*\*", PAGE)[1])
MAKERS = {
    "": specimens,
    "varied-": varied_specimens,
    "ringless-": varied_specimens,
    "served-": served_specimens,
}
STORES = {
    f"format-{version}-{prefix}{end}": maker
    for version in range(1, VERSION + 1)
    for prefix, maker in MAKERS.items()
    for end in ("closed", "killed")
}

each_store = pytest.mark.parametrize("name", STORES)


def unpack(name, path):
    return specimens.unpack(specimens.FOLDER / f"{name}.tar.xz", path)


def listed(name):
    return (specimens.FOLDER / f"{name}.txt").read_text("utf-8").splitlines()


def numbers_in_table(heading):
    section = PAGE.partition(f"### {heading}\n")[2].partition("\n#")[0]
    first_table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0]
    return {int(number) for number in re.findall(r"^\| (\d+) ", first_table, re.MULTILINE)}


@each_store
def test_it_holds_what_it_held(name, path):
    assert STORES[name].contents(unpack(name, path)) == listed(name)


@pytest.mark.parametrize("name", [name for name in STORES if "served" not in name])
def test_it_can_be_used_and_drained(name, path, open_store, reopen):
    store = open_store(unpack(name, path))
    plain = store.queues["plain"]
    highest = max(each.id for queue in store.queues.values() for each in queue.browse())
    assert plain.enqueue(b"newer", coalesce_key="k") > highest
    assert bodies(plain.browse()) == [b"delivered twice", b"", b"fanned out", b"newer"]
    assert store.publish("events", "job.c", b"routed").accepted == 2

    store = reopen(store, clock=spillq.ManualClock(specimens.START + specimens.MOMENTS[-1]))
    store.sweep()
    assert drain(store.queues["audit"]) == [b"in a transaction", b"routed"]
    for queue in store.queues.values():
        drain(queue)
    for table in store.tables.values():
        table.clear()
    for namespace in list(store.namespaces):
        store.delete_namespace(namespace)
    store.compact()
    assert (store.stats().ready, store.stats().live_bytes) == (0, 0)
    store.close()
    assert run("verify", path).exit_code == 0


@each_store
def test_repair_keeps_all_of_it(name, path, tmp_path):
    assert run("verify", unpack(name, path)).exit_code == 0
    assert run("repair", path, tmp_path / "repaired").exit_code == 0
    assert STORES[name].contents(tmp_path / "repaired") == listed(name)


@each_store
def test_an_export_keeps_all_of_it(name, path, tmp_path):
    transfer(unpack(name, path), tmp_path / "imported", "--create")
    assert STORES[name].contents(tmp_path / "imported") == listed(name)


def test_an_export_by_an_earlier_release_imports(path):
    text = lzma.decompress((specimens.FOLDER / "export-1.jsonl.xz").read_bytes())
    assert run("import", path, "-", "--create", input=text).exit_code == 0
    assert specimens.contents(path) == listed("format-1-closed")


def test_recovery_of_the_killed_store_meets_every_record(path):
    reader = PlainReader(unpack(f"format-{VERSION}-killed", path))
    assert reader.replayed == numbers_in_table("Records") - {21, 22}  # of a shared store


def test_the_killed_store_ends_in_its_ring(path, tmp_path):
    without = shutil.copytree(unpack(f"format-{VERSION}-killed", path), tmp_path / "without")
    ring = without / "spillq.ring"
    overwrite(ring, 4096, bytes(ring.stat().st_size - 4096))
    assert (len(PlainReader(path).dying()), len(PlainReader(without).dying())) == (2, 0)


def test_the_index_of_the_closed_store_has_every_kind_of_item_and_a_branch(path):
    reader = PlainReader(unpack(f"format-{VERSION}-closed", path))
    assert (reader.kinds, reader.replayed) == (numbers_in_table("Items"), set())
    assert len(reader.pages) > 1
