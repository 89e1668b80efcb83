import contextlib
import shutil
import signal
import subprocess

import pytest
from etcd_server import PROGRAM, EtcdServer
from store_tools import KIB, START

import spillq


@pytest.fixture(autouse=True, scope="session")
def _stop_signals():
    """A shell starts a background job with SIGINT ignored, which Python and its children keep."""
    for number, usual in (
        (signal.SIGINT, signal.default_int_handler),
        (signal.SIGTERM, signal.SIG_DFL),
    ):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, usual)


@pytest.fixture
def path(tmp_path):
    """Where the test's store lives. It does not exist yet."""
    return tmp_path / "store"


@pytest.fixture
def clock():
    return spillq.ManualClock(start=START)


@pytest.fixture
def open_store(path, clock):
    """Opens the test's store, and closes it after the test.

    Unless told otherwise it runs on the manual clock, with segments small enough to make quickly.
    """
    defaults = {"clock": clock, "segment_size": 256 * KIB}
    with contextlib.ExitStack() as opened:

        def open_store(directory=path, **options):
            return opened.enter_context(spillq.open(directory, **defaults | options))

        yield open_store


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture
def queue(store):
    return store.declare_queue("q")


@pytest.fixture
def reopen(open_store):
    def reopen(store, **options):
        store.close()
        return open_store(**options)

    return reopen


def _run_or_skip(*words):
    """Skips the test where this machine will not make or mount a file system."""
    if shutil.which(words[0]) is None:
        pytest.skip(f"needs {words[0]}")
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        pytest.skip(f"cannot mount a small file system here: {done.stderr.strip()}")


@pytest.fixture
def mount(tmp_path):
    """Mounts a small, new file system of a kind, and returns its mount point."""
    point, image = tmp_path / "small", tmp_path / "image"
    point.mkdir()

    def mount(kind, tmpfs_size="3m"):
        if kind == "tmpfs":
            _run_or_skip("mount", "-t", "tmpfs", "-o", f"size={tmpfs_size}", "tmpfs", point)
        elif kind == "btrfs":
            _run_or_skip("truncate", "--size", "160M", image)
            _run_or_skip("mkfs.btrfs", "-q", image)
            _run_or_skip("mount", "-o", "loop", image, point)
        else:
            _run_or_skip(
                "mkfs.ext4", "-q", "-m", "0", "-b", "4096", "-O", "^has_journal", image, "4M"
            )
            _run_or_skip("mount", "-o", "loop", image, point)
        return point

    yield mount
    if point.is_mount():
        subprocess.run(["umount", "--lazy", point], check=True)


@pytest.fixture(scope="session")
def has_etcd():
    if PROGRAM is None:
        pytest.skip("needs etcd")


@pytest.fixture(scope="session")
def etcd(has_etcd, tmp_path_factory):
    server = EtcdServer(tmp_path_factory.mktemp("etcd") / "data")
    try:
        yield server.start().wait()
    finally:
        server.stop()


@pytest.fixture
def own_etcd(has_etcd, tmp_path):
    """For a test that needs it empty, or stops or wipes it."""
    server = EtcdServer(tmp_path / "etcd")
    try:
        yield server.start().wait()
    finally:
        server.stop()
