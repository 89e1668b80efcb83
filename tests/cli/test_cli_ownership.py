"""A command that root runs leaves a store that its own user can still open."""

import os

import pytest
from cli_stores import three_phases
from cli_tools import report, transfer

OWNER = (4321, 8765)

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


def owners(*files):
    return {(file.stat().st_uid, file.stat().st_gid) for file in files}


@pytest.fixture
def theirs(path):
    three_phases(path, False).close()
    for file in (path, *path.iterdir()):
        os.chown(file, *OWNER)
    return path


@pytest.mark.parametrize("directory", [OWNER, (0, 0)], ids=["their directory", "a volume"])
@pytest.mark.parametrize("command", ["compact", "import"])
def test_new_files_of_a_store_go_to_its_owner(theirs, command, directory):
    os.chown(theirs, *directory)
    before = set(theirs.iterdir())
    report("compact", theirs) if command == "compact" else transfer(theirs, theirs)
    assert set(theirs.iterdir()) - before
    assert (owners(*theirs.iterdir()), owners(theirs)) == ({OWNER}, {directory})


def test_a_repaired_store_has_the_owner_of_the_damaged_one(theirs, tmp_path):
    (theirs / "spillq.root").unlink()
    report("repair", theirs, new := tmp_path / "new", code=1)
    assert owners(new, *new.iterdir()) == {OWNER}


def test_a_created_store_has_the_owner_of_the_empty_directory(theirs, tmp_path):
    given, made = tmp_path / "given", tmp_path / "made"
    given.mkdir()
    os.chown(given, *OWNER)
    for new, owner in ((given, OWNER), (made, (0, os.getegid()))):
        transfer(theirs, new, "--create")
        assert owners(new, *new.iterdir()) == {owner}


@pytest.mark.parametrize("command", ["repair", "import"])
def test_a_store_on_a_new_volume_has_the_same_owner_as_elsewhere(theirs, new, command):
    (new / "lost+found").mkdir(parents=True)
    if command == "repair":
        report("repair", theirs, new)
    else:
        os.chown(new, *OWNER)
        transfer(theirs, new, "--create")
    assert owners(new, *new.glob("*.*")) == {OWNER}
    assert owners(new / "lost+found") == {(0, os.getegid())}


def test_nothing_else_is_given_away(theirs, tmp_path):
    files = [tmp_path / "by a symbolic link", tmp_path / "by a hard link", theirs / "notes"]
    for file in files:
        file.touch()
    (theirs / "spillq.symbolic").symlink_to(files[0])
    (theirs / "spillq.hard").hardlink_to(files[1])
    report("compact", theirs)
    assert owners(*files) == {(0, os.getegid())}
