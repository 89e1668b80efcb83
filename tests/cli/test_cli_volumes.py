"""A new store on a new volume, which is a mount point and may hold lost+found."""

import contextlib
import errno
from pathlib import Path

import pytest
from cli_stores import numbered
from cli_tools import bodies, contents, open_small, report, run

from spillq._cli import writing


@pytest.fixture
def recipe():
    return numbered


@pytest.fixture(params=["repair", "import"])
def copy_to(request, closed):
    def copy_to(target):
        if request.param == "repair":
            return run("repair", closed, target)
        return run("import", target, "-", "--create", input=run("export", closed, "-").stdout)

    return copy_to


@pytest.fixture
def volume(new):
    (new / "lost+found").mkdir(parents=True)
    return new


def names_in(directory):
    return {entry.name for entry in directory.iterdir()} - {"spillq.lock"}


def test_a_directory_with_only_lost_and_found_is_empty(closed, copy_to, volume):
    (found := volume / "lost+found" / "#12").write_bytes(b"from fsck")
    assert copy_to(volume).exit_code == 0
    assert report("verify", volume)["findings"] == []
    assert contents(volume) == contents(closed)
    assert [entry.name for entry in volume.iterdir() if entry.is_dir()] == ["lost+found"]
    assert found.read_bytes() == b"from fsck"


def test_a_mount_point_takes_a_store(closed, copy_to, mount):
    point = mount("tmpfs", tmpfs_size="256m")
    assert copy_to(point).exit_code == 0
    assert contents(point) == contents(closed)


def test_anything_else_in_it_is_named_and_refused(copy_to, volume):
    (volume / "notes").touch()
    result = copy_to(volume)
    assert (result.exit_code, names_in(volume)) == (2, {"lost+found", "notes"})
    assert "it holds 'notes'" in result.stderr


def test_the_root_comes_last_and_a_failure_leaves_it_empty(copy_to, volume, monkeypatch):
    replace, left_to_move = Path.replace, []

    def fail_at_the_root(file, target):
        if file.name == "spillq.root":
            left_to_move.extend(names_in(file.parent))
            raise OSError(errno.EIO, "Input/output error")
        return replace(file, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_at_the_root)
        assert copy_to(volume).exit_code == 6
    assert (left_to_move, names_in(volume)) == (["spillq.root"], {"lost+found"})
    assert copy_to(volume).exit_code == 0


@pytest.mark.parametrize(("still_open", "code"), [(True, 4), (False, 2)])
def test_a_store_that_is_made_there_meanwhile_stays(copy_to, volume, monkeypatch, still_open, code):
    def make_another_store(writer):
        store = opened.enter_context(open_small(volume))
        store.declare_queue("other").enqueue(b"kept")
        if not still_open:
            store.close()

    monkeypatch.setattr(writing.Writer, "order_deaths", make_another_store)
    with contextlib.ExitStack() as opened:
        assert copy_to(volume).exit_code == code
    assert bodies(volume) == {"other": [b"kept"]}
