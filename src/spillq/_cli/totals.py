"""How much a command has checked, saved or imported."""

from dataclasses import dataclass

from spillq._cli import terminal


@dataclass
class Totals:
    queues: int
    messages: int
    tables: int
    rows: int
    windows: int

    def others(self) -> dict[str, int]:
        """All but the queues and the messages, and only those that the store uses."""
        of_tables = {"tables": self.tables, "rows": self.rows} if self.tables else {}
        return of_tables | ({"windows": self.windows} if self.windows else {})

    def in_words(self) -> str:
        counted = terminal.counted
        parts = [f"{counted(self.messages, 'message')} in {counted(self.queues, 'queue')}"]
        if self.tables:
            parts.append(f"{counted(self.rows, 'row')} in {counted(self.tables, 'table')}")
        if self.windows:
            parts.append(counted(self.windows, "deduplication window"))
        *first, last = parts
        return f"{', '.join(first)} and {last}" if first else last
