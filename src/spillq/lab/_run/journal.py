"""The times of a run's calls, kept outside its memory and analysed only after it has ended."""

from array import array
from typing import BinaryIO

from spillq.lab._errors import RunError

# A row is (kind, due, began, ended, id), in nanoseconds. Rows of the kinds up to STATS are calls.
ENQUEUE, REJECTED, FETCH, SETTLE, UPKEEP, STATS, ACKED, CONFIRMED = range(8)
# The history of each body, with its stamp for `due` and its size for `id`. One that is TAKEN is
# held until it is LET_GO, and one that is DELIVERED is settled at once.
SENT, DELIVERED, TAKEN, LET_GO = range(8, 12)
WIDTH = 5

MAX_ROWS = 100_000_000
FLUSH_AT = 256 * WIDTH


class Journal:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._written = 0
        self._rows = array("q")
        self.add = self._rows.extend

    def flush(self, at_least: int = 1) -> None:
        if len(self._rows) >= at_least:
            self._written += len(self._rows) // WIDTH
            if self._written > MAX_ROWS:
                raise RunError(
                    f"The run passed {MAX_ROWS:,} events. Shorten it, or lower its rates."
                )
            self._file.write(self._rows)
            self._file.flush()
            del self._rows[:]
