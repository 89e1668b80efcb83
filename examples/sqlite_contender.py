"""Another engine in the lab: queues in one SQLite table.

spillq bench --strategy v2 --strategy sqlite_contender.py:Sqlite
"""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from spillq.lab import Contender, Setup


class Row(NamedTuple):
    id: int
    body: bytes


class Sqlite(Contender):
    has_priorities = True

    def __init__(self, setup: Setup, page_size: int = 4096) -> None:
        super().__init__(setup)
        self.db = sqlite3.connect(
            setup.directory / "queues.db", isolation_level=None, check_same_thread=False
        )
        self.db.executescript(f"""
            PRAGMA page_size = {page_size:d};
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = {"FULL" if setup.sync == "always" else "NORMAL"};
            CREATE TABLE IF NOT EXISTS messages (
                id INTEGER PRIMARY KEY AUTOINCREMENT, queue, priority, held, body);
            CREATE INDEX IF NOT EXISTS ready ON messages (queue, held, priority DESC, id);
            UPDATE messages SET held = 0 WHERE held;
        """)

    def enqueue(self, queue: int, body: memoryview, ttl: float | None, priority: int) -> int:
        insert = "INSERT INTO messages VALUES (NULL, ?, ?, 0, ?)"
        return self.db.execute(insert, (queue, priority, body)).lastrowid or 0

    def fetch(self, queue: int, count: int) -> list[Row]:
        first = "SELECT id, body FROM messages WHERE queue = ? AND held = 0"
        found = self.db.execute(f"{first} ORDER BY priority DESC, id LIMIT ?", (queue, count))
        rows = [Row(*row) for row in found]
        self._change("UPDATE messages SET held = 1", rows)
        return rows

    def ack(self, queue: int, deliveries: Sequence[Row]) -> None:
        self._change("DELETE FROM messages", deliveries)

    def requeue(self, queue: int, deliveries: Sequence[Row]) -> None:
        self._change("UPDATE messages SET held = 0", deliveries)

    def _change(self, statement: str, rows: Sequence[Row]) -> None:
        self.db.execute(f"{statement} WHERE id IN ({','.join(str(row.id) for row in rows)})")

    def length(self, queue: int) -> int:
        count = "SELECT count(*) FROM messages WHERE queue = ? AND held = 0"
        return int(self.db.execute(count, (queue,)).fetchone()[0])

    def sync(self) -> None:
        self.db.execute("PRAGMA wal_checkpoint(FULL)")

    def close(self) -> None:
        self.db.close()
