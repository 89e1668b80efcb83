"""Messages are restored in order of id, but the dying ones must leave in the order of death."""

import struct
import tempfile
from collections.abc import Iterator
from typing import IO

from spillq._cli import scratch

ROW = struct.Struct("qqq")
SCHEMA = "CREATE TABLE deaths (death_order, queue, outbox_entry)"


class Deaths:
    def __init__(self) -> None:
        self._rows: IO[bytes] = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self._latest = 0
        self._in_order = True

    def add(self, death_order: int, queue: int, outbox_entry: int) -> None:
        self._rows.write(ROW.pack(death_order, queue, outbox_entry))
        self._in_order &= death_order >= self._latest
        self._latest = death_order

    def outbox_to_renew(self) -> Iterator[tuple[int, int]]:
        """The queue and number of each, in the order of death; or none, if they are in it."""
        if self._in_order:
            return
        self._in_order = True  # an outbox entry can be renewed only once
        self._rows.seek(0)
        rows = map(ROW.unpack, iter(lambda: self._rows.read(ROW.size), b""))
        with scratch.database(SCHEMA) as table:
            table.executemany("INSERT INTO deaths VALUES (?, ?, ?)", rows)
            yield from table.execute(
                "SELECT queue, outbox_entry FROM deaths ORDER BY death_order, 2"
            )

    def close(self) -> None:
        self._rows.close()
