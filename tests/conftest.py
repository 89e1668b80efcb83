import contextlib
import signal

import pytest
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
