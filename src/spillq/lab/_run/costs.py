"""Makes a store's calls take virtual time, by what each has done. docs/lab.md has the formula."""

from spillq.lab._disk import Disk
from spillq.lab._run.clocks import VirtualTime
from spillq.lab._run.on_spillq import SpillqEngine
from spillq.lab._text import SECOND


class Costs:
    def __init__(self, disk: Disk, engine: SpillqEngine, time: VirtualTime) -> None:
        self._disk, self._engine, self._time = disk, engine, time
        self._traffic = engine.store.traffic
        self._last, self._hooks_run = self._traffic(), engine.hooks_run
        self._unsynced_bytes = 0
        self.disk_free_at = 0

    def charge(self, size: int = 0, messages: int = 1, *, in_background: bool = False) -> None:
        """For the call that has just been made, which passed `size` bytes of bodies."""
        disk, last, now = self._disk, self._last, self._traffic()
        hooks, self._hooks_run = self._engine.hooks_run - self._hooks_run, self._engine.hooks_run
        seconds = hooks * disk.hook
        if not in_background:
            seconds += disk.call + (messages - 1) * disk.move + size / disk.copy_bandwidth
        if now == last:
            self._time.spend(round(seconds * SECOND))
            return
        self._last = now
        page_ins, page_outs, syncs, written, read, seeks = map(int.__sub__, now, last)
        seconds += (page_ins + page_outs) * disk.move
        # Otherwise the bytes are the ring's, which a thread writes out.
        if page_outs and not self._engine.setup.persistent:
            seconds += written / disk.cache_bandwidth
        self._time.spend(round(seconds * SECOND))
        self._unsynced_bytes += written
        if read:
            seconds = seeks * disk.read_latency + read / disk.read_bandwidth
            if disk.parallel and not in_background:
                self._time.spend(round(seconds * SECOND))
            else:
                self._use_disk(seconds, waits=not in_background)
        if syncs:
            seconds = syncs * disk.sync_latency + self._unsynced_bytes / disk.write_bandwidth
            self._unsynced_bytes = 0
            self._use_disk(seconds, waits=not in_background)

    def _use_disk(self, seconds: float, *, waits: bool) -> None:
        now = self._time.now()
        self.disk_free_at = max(self.disk_free_at, now) + round(seconds * SECOND)
        if waits:
            self._time.spend(self.disk_free_at - now)
