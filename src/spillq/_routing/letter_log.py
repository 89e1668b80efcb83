"""The thread that logs what the timer has to say about dead letters."""

import contextlib
import threading
import weakref

from spillq import _core
from spillq._data._errors import SpillqError
from spillq._flow._forks import renew_in_children
from spillq._flow._wake_up import WakeUpPipe


class LetterLog:
    """A store has one, for all of its namespaces."""

    def __init__(self) -> None:
        self._is_running = False

    def _after_fork(self) -> None:
        self._is_running = False

    def start(self, engine: _core.Engine) -> None:
        if self._is_running or not engine.has_timer:
            return
        pipe = WakeUpPipe()
        watch = _core.Watch(pipe, "notices")
        watch.start(engine)
        threading.Thread(
            target=_log_notices,
            args=(weakref.ref(engine), pipe, watch),
            name="spillq-dead-letters",
            daemon=True,
        ).start()
        self._is_running = True
        renew_in_children(engine, self)


def _log_notices(
    reference: weakref.ref[_core.Engine], pipe: WakeUpPipe, watch: _core.Watch
) -> None:
    """It holds the store only while it works, so that dropping the store still closes it."""
    while True:
        pipe.wait(None)
        if (engine := reference()) is None:
            return
        try:
            with contextlib.suppress(MemoryError):
                engine.refresh()
                engine.log_notices()
            watch.start(engine)
        except SpillqError:
            return
        del engine
