"""How a trace is to be read, and what is kept of it."""

from typing import Annotated

from msgspec import Meta, Struct

NEVER = -1

Factor = Annotated[float, Meta(ge=0.001, le=1_000_000)]


class Trace(Struct, frozen=True, forbid_unknown_fields=True):
    """A CSV file of arrivals. A column is given by its heading, or by its number from 1."""

    path: str
    time_column: str | None = None
    time_format: str | None = None
    size_column: str | None = None
    queue_column: str | None = None
    priority_column: str | None = None
    ttl_column: str | None = None
    service_column: str | None = None
    consumers: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    speedup: Factor | None = None
    skip_bad_rows: bool = False


class Replay(Struct, frozen=True):
    """A trace's columns, as native 64-bit integers. Each but `due` is empty if it has none."""

    due: bytes
    sizes: bytes
    queues: bytes = b""
    priorities: bytes = b""
    ttls: bytes = b""
    services: bytes = b""


class TraceFacts(Struct, frozen=True):
    file: str
    rows: int
    rows_out_of_order: int  # Those that are earlier than the row above.
    rows_skipped: int
    first_skipped: str | None  # Its line, and what was wrong with it.
    seconds: float
    times: str
    columns: tuple[str, ...]  # What was read besides the times.
    body_bytes: int | None
    size_unit: int | None
    sizes_raised: int
    speedup: float
    arrivals_sha256: str
    request: Trace
    rows_without_service: int = 0
    not_read: tuple[str, ...] = ()  # The headings of the other columns.
