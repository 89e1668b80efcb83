"""Alarms on memory and disk, which hold producers back."""

import inspect
import logging
import os
import shutil
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args

from spillq import _core
from spillq._data._errors import SpillqError
from spillq._flow._forks import renew_in_children
from spillq._settings import _checks

Kind = Literal["memory", "disk_free", "store_size"]

CHECK_EVERY = 0.1
MAX_SIZE = 1 << 62

log = logging.getLogger("spillq")


class Alarm:
    """From `Store.add_alarm`. Once raised past `limit`, it stays so until it is at `clear`."""

    def __init__(
        self,
        kind: object,
        limit: object,
        clear: object,
        callback: "Callable[[Alarm], object] | None",
    ) -> None:
        self._kind: Kind = _checks.choice(kind, "kind", get_args(Kind))
        self._limit = _checks.size(limit, "limit", 0, MAX_SIZE)
        self._sign = -1 if self.kind == "disk_free" else 1
        if clear is None:
            clear = min(MAX_SIZE, self.limit - self._sign * (self.limit // 10))
        least, most = (0, self.limit) if self._sign > 0 else (self.limit, MAX_SIZE)
        self._clear = _checks.size(clear, "clear", least, most)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable or None, not {type(callback).__name__}")
        if inspect.iscoroutinefunction(callback):
            raise TypeError("callback cannot be `async def`: have a plain function start a task")
        self._callback = callback
        self._identity = object()  # which a copy shares
        self._raised = False
        self._value = 0

    @property
    def kind(self) -> Kind:
        return self._kind

    @property
    def limit(self) -> int:
        return self._limit

    @property
    def clear(self) -> int:
        return self._clear

    @property
    def raised(self) -> bool:
        return self._raised

    @property
    def value(self) -> int:
        """In bytes, at the latest check."""
        return self._value

    def __repr__(self) -> str:
        state = "raised" if self.raised else "clear"
        return f"<spillq alarm on {self.kind}, {state} at {self.value:,} bytes>"

    def _take(self, value: int) -> bool:
        """Returns whether that raised or cleared it."""
        was_raised, self._value = self.raised, value
        self._raised = self._sign * (value - (self.clear if was_raised else self.limit)) > 0
        return self.raised != was_raised

    def _announce(self) -> None:
        log.log(logging.WARNING if self.raised else logging.INFO, "%r", self)
        try:
            if self._callback:
                self._callback(self)
        except Exception:
            log.exception("The callback of %r has failed.", self)


class Alarms:
    def __init__(self, engine: _core.Engine) -> None:
        self._engine = engine
        self._directory = Path(engine.path).absolute()
        self._alarms: list[Alarm] = []
        self._lock = threading.RLock()
        self._publishing = threading.RLock()  # which, unlike the other, no callback holds
        self._has_thread = False
        self._lacks_majority = False
        self.raised: tuple[str, ...] = ()
        self.waiting: set[Callable[[], object]] = set()  # each is called when that may have changed
        renew_in_children(engine, self)

    def _after_fork(self) -> None:
        self._lock, self.waiting, self._has_thread = threading.RLock(), set(), False
        self._publishing = threading.RLock()
        self._monitor_if_needed()

    def _monitor_if_needed(self) -> None:
        if self._alarms and self._engine.has_timer and not self._has_thread:
            self._has_thread = True
            threading.Thread(
                target=_monitor, args=(weakref.ref(self),), name="spillq-alarms", daemon=True
            ).start()

    def add(self, alarm: Alarm) -> None:
        self._engine.check()
        self._measure(alarm.kind)  # so that one which cannot work is refused
        with self._lock:
            self._alarms.append(alarm)
            self._monitor_if_needed()
        self.check()

    def remove(self, alarm: Alarm) -> None:
        if not isinstance(alarm, Alarm):
            raise TypeError(f"expected an Alarm, not {type(alarm).__name__}")
        self._engine.check_owner()
        with self._lock:
            self._alarms = [each for each in self._alarms if each._identity is not alarm._identity]
            self._publish()

    def check(self) -> None:
        if not self._alarms:
            return
        with self._lock:
            changed = [alarm for alarm in self._alarms if alarm._take(self._measure(alarm.kind))]
            self._publish()
            for alarm in changed:
                alarm._announce()

    def set_lacks_majority(self, lacks: bool) -> None:
        """For a cluster's leader, whose thread must not wait for a callback that waits for it."""
        self._lacks_majority = lacks
        self._publish()

    def _publish(self) -> None:
        with self._publishing:
            kinds: list[str] = [alarm.kind for alarm in self._alarms if alarm.raised]
            raised = tuple(dict.fromkeys(kinds + ["majority"] * self._lacks_majority))
            if raised != self.raised:
                self.raised = raised
                self.wake_all()

    def wake_all(self) -> None:
        for wake in self.waiting.copy():
            wake()

    def _measure(self, kind: Kind) -> int:
        if kind == "memory":
            return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        if kind == "disk_free":
            return shutil.disk_usage(self._directory).free
        return self._engine.stats().disk_bytes

    def _tick(self) -> bool:
        """Returns whether the store is still open."""
        try:
            self._engine.check()
            self.check()
        except SpillqError:
            self.wake_all()
            return False
        except OSError as error:  # as for want of a descriptor; the alarms stay as they are
            log.debug("The alarms cannot be checked: %s", str(error))
        return True


def _monitor(reference: weakref.ref[Alarms]) -> None:
    """It holds the store only while it looks, so that dropping the store still closes it."""
    while (alarms := reference()) and alarms._tick():
        del alarms
        time.sleep(CHECK_EVERY)
