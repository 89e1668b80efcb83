"""`spillq record`: a trace for the lab, from the log of a store that is in use."""

import math
import signal
import time
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import click

from spillq import _core
from spillq._cli import paths, terminal
from spillq._cli.exits import CommandError, Exit, store_command

HEADER = "time_ms,queue,size_bytes,priority,ttl_ms,service_ms\n"
POLL = 0.001  # seconds
GRACE = 2  # seconds in which to catch up at the end
MAX_ROWS = 20_000_000  # as many as the lab replays
MAX_WAITING = 1_000_000
MAX_PRIORITY = 255
ARRIVAL, FETCH, SETTLEMENT, DROP, ROW = range(5)  # as in sq_logged_kind


@dataclass(slots=True)
class _Row:
    start: str
    fetched_at: float | None = None
    service: str = ""
    is_over: bool = False


class _Recording:
    """Writes rows in order of arrival, each once its message is gone or has waited too long."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._waiting: OrderedDict[tuple[int, int], _Row] = OrderedDict()
        self._origin: int | None = None
        self.rows = self.with_service = 0
        file.write(HEADER)

    def note(self, events: list[tuple[int, int, int, int, int, int, int, int | None]]) -> None:
        now, waiting = time.monotonic(), self._waiting
        for kind, queue, first, count, size, priority, micros, ttl in events:
            if kind == ARRIVAL:
                self._origin = micros if self._origin is None else self._origin
                level = min(max(priority, 0), MAX_PRIORITY)
                lasts = "" if ttl is None else _in_ms(max(0, ttl) / 1e6)
                at = _in_ms((micros - self._origin) / 1e6)
                waiting[queue, first] = _Row(f"{at},q{queue},{size},{level},{lasts},")
            elif kind == ROW:
                waiting.pop((queue, first), None)
            else:
                ids = range(first, first + min(count, MAX_ROWS))
                for row in filter(None, (waiting.get((queue, each)) for each in ids)):
                    if kind == SETTLEMENT and row.fetched_at is not None:
                        row.service = _in_ms(now - row.fetched_at)
                    row.fetched_at, row.is_over = now, kind != FETCH
        self.write(MAX_WAITING)

    def write(self, leave: int) -> None:
        waiting = self._waiting
        while waiting and self.rows < MAX_ROWS:
            if len(waiting) <= leave and not next(iter(waiting.values())).is_over:
                break
            _, row = waiting.popitem(last=False)
            self._file.write(f"{row.start}{row.service}\n")
            self.rows += 1
            self.with_service += bool(row.service)


def _in_ms(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}"


def _follow(follower: _core.Follower, recording: _Recording, seconds: float) -> float:
    """Returns the longest time for which it did not see the end of the log."""
    stopped: list[float] = []
    handlers = {
        number: signal.signal(number, lambda *_: stopped.append(time.monotonic()))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        terminal.show("Recording. Ctrl-C ends it.", err=True)
        caught_up = time.monotonic()
        end, longest = caught_up + seconds, 0.0
        while recording.rows < MAX_ROWS:
            end = min(end, stopped[0]) if stopped else end
            overtime = time.monotonic() - end
            recording.note(follower.read())
            longest = max(longest, time.monotonic() - caught_up)
            if not follower.is_behind:
                caught_up = time.monotonic()
                time.sleep(POLL)
            if overtime >= (GRACE if follower.is_behind else 0):
                break
        return longest
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@click.command()
@store_command
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--seconds",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help="Stop after this long. By default, at Ctrl-C or SIGTERM.",
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def record(store: Path, as_json: bool, file: Path, seconds: float | None, force: bool) -> Exit:
    """Record a running store's traffic, with no bodies, as a trace for `spillq bench`."""
    if paths.is_stdout(file) or (seconds and math.isnan(seconds)):
        raise CommandError(Exit.USAGE, "FILE must be a file, and --seconds a number.")
    paths.check_outside(file, store)
    paths.check_new_file(file, replace=force)
    try:
        follower = _core.Follower(str(store))
        with paths.new_file(file) as opened:
            recording = _Recording(opened)
            lag = _follow(follower, recording, seconds or math.inf)
            recording.write(0)
    except FileNotFoundError as error:
        raise CommandError(Exit.USAGE, str(error)) from None
    if as_json:
        counts = {"messages": recording.rows, "with_service_time": recording.with_service}
        terminal.show_json(counts | {"longest_lag": lag, "missed_log_bytes": follower.lost_bytes})
    else:
        terminal.show(
            f"Recorded {terminal.counted(recording.rows, 'message')}, {recording.with_service:,} "
            f"of them with a service time. Those are accurate to {lag * 1e3:,.0f} ms at worst."
        )
        if follower.lost_bytes:
            terminal.show(
                f"The trace has gaps: {terminal.size(follower.lost_bytes)} of the log were "
                "reclaimed before they could be read."
            )
    return Exit.DAMAGED if follower.lost_bytes else Exit.OK
