"""SQLite in WAL mode, with an exclusive lock and one table keyed by rowid."""

import sqlite3
import threading

INSERT = "INSERT INTO queue VALUES (?, ?)"
# NORMAL syncs only around a checkpoint, which a synced batch needs if it is to stay on disk.
SYNCHRONOUS = {"calls": "OFF", "batches": "NORMAL", "producers": "FULL"}


class SqliteQueue:
    def __init__(self, directory, pattern):
        self.connection = sqlite3.connect(
            directory / "queue.db", isolation_level=None, check_same_thread=False
        )
        self.cursor = self.connection.cursor()
        self.cursor.executescript(f"""
            PRAGMA page_size = {16384 if pattern == "batches" else 4096};
            PRAGMA locking_mode = EXCLUSIVE;
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = {SYNCHRONOUS[pattern]};
            PRAGMA cache_size = -65536;
            PRAGMA secure_delete = OFF;
            CREATE TABLE queue (id INTEGER PRIMARY KEY, body BLOB);
        """)
        self.writing = threading.Lock()
        self.head = self.tail = 0

    def cycle_calls(self, bodies):
        execute, head, tail = self.cursor.execute, self.head, self.tail
        for body in bodies:
            execute(INSERT, (tail, body))
            tail += 1
            key = (head,)
            assert execute("SELECT body FROM queue WHERE id = ?", key).fetchone()[0] == body
            execute("DELETE FROM queue WHERE id = ?", key)
            head += 1
        self.head, self.tail = head, tail

    def store_batch(self, bodies):
        execute = self.cursor.execute
        execute("PRAGMA synchronous = FULL")
        self.fill(bodies)
        execute("PRAGMA synchronous = NORMAL")

    def drain_batch(self, bodies):
        execute = self.cursor.execute
        self.head += len(bodies)
        rows = execute("SELECT body FROM queue WHERE id < ? ORDER BY id", (self.head,))
        assert [body for (body,) in rows] == bodies
        execute("DELETE FROM queue WHERE id < ?", (self.head,))

    def produce(self, bodies):
        execute = self.cursor.execute
        for body in bodies:
            with self.writing:
                execute(INSERT, (self.tail, body))
                self.tail += 1

    def fill(self, bodies):
        self.cursor.execute("BEGIN")
        self.cursor.executemany(INSERT, enumerate(bodies, self.tail))
        self.cursor.execute("COMMIT")
        self.tail += len(bodies)

    def contents(self):
        return (body for (body,) in self.cursor.execute("SELECT body FROM queue ORDER BY id"))

    def close(self):
        self.connection.close()
