import contextlib
import multiprocessing
import signal

import pytest
from store_tools import KIB, PATIENCE

import spillq


@pytest.fixture
def join(path):
    """Opens the test's store with sharing. Two opens in one process are two clients."""
    with contextlib.ExitStack() as opened:

        def join(directory=path, **options):
            options = {"shared": True, "segment_size": 256 * KIB} | options
            return opened.enter_context(spillq.open(directory, **options))

        yield join


def _report_a_wait(pipe):
    """A call that waits runs signal handlers now and then. One may have run before it began."""
    alarms = []

    def count(*_):
        alarms.append(None)
        if len(alarms) < 3:
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        else:
            pipe.send(None)

    signal.signal(signal.SIGALRM, count)
    count()


def _obey(path, options, pipe):
    names = {"spillq": spillq, "path": path, "store": spillq.open(path, shared=True, **options)}
    names["report_a_wait"] = lambda: _report_a_wait(pipe)
    while True:
        *steps, last = pipe.recv().split("; ")
        exec("\n".join(steps), names)
        pipe.send(eval(last, names))


class Other:
    """Another process, with the store open as `store`."""

    def __init__(self, path, options):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["spillq", __name__])
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=_obey, args=(path, options, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self("None")

    def start(self, code):
        """Statements with "; " between them, and then an expression for `result`."""
        self._pipe.send(code)

    def start_waiting(self, code):
        """Returns once the expression, which is a call that blocks, is waiting."""
        *steps, last = code.split("; ")
        self("; ".join([*steps, f"report_a_wait() or {last}"]))

    def result(self):
        assert self._pipe.poll(PATIENCE)
        return self._pipe.recv()

    def __call__(self, code):
        self.start(code)
        return self.result()

    def kill(self):
        self.process.kill()
        self.process.join()
        self._pipe.close()


@pytest.fixture
def other(path):
    started = []

    def other(directory=path, **options):
        started.append(Other(directory, {"segment_size": 256 * KIB} | options))
        return started[-1]

    yield other
    for each in started:
        each.kill()
