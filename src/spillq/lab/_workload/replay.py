"""What is kept of a trace once it has been read."""

from msgspec import Struct


class Replay(Struct, frozen=True):
    """A trace's arrivals, as native 64-bit integers. `sizes` is empty if it has none."""

    due: bytes
    sizes: bytes


class TraceFacts(Struct, frozen=True):
    file: str
    rows: int
    rows_out_of_order: int  # Those that are earlier than the row above.
    seconds: float
    times: str
    body_bytes: int | None
    size_unit: int | None
    sizes_raised: int
    speedup: float
    arrivals_sha256: str
