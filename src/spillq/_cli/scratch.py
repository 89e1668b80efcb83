"""Tables that may have a row for each message, and so must not be kept in memory."""

from __future__ import annotations

import contextlib
import errno
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import sqlite3


@contextlib.contextmanager
def database(schema: str) -> Iterator[sqlite3.Connection]:
    """What outgrows its cache goes to a nameless temporary file."""
    import sqlite3  # few runs need it

    try:
        with contextlib.closing(sqlite3.connect("")) as connection:
            connection.execute(schema)
            yield connection
    except sqlite3.OperationalError as error:
        cause = f"A temporary file in TMPDIR cannot be written ({error})"
        raise OSError(errno.EIO, cause, tempfile.gettempdir()) from None
