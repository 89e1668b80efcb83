"""`spillq compact`."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import click

from spillq import _core
from spillq._cli import terminal
from spillq._cli.exits import Exit, store_command
from spillq._cli.opening import engine_of
from spillq._cli.paths import bytes_in

POLL = 0.1  # seconds


def _compact_and_close(store: _core.Engine) -> None:
    """Closing the store is also what stops the work after Ctrl-C."""
    with ThreadPoolExecutor(1) as pool, closing(store), terminal.Progress() as progress:
        start = store.stats()
        work = pool.submit(store.compact)
        while wait([work], POLL).not_done:
            now = store.stats()
            done = now.repacked_bytes + max(0, start.log_bytes - now.log_bytes)
            progress.update("compacting", done, start.log_bytes)
        work.result()


@click.command()
@store_command
def compact(store: Path, as_json: bool) -> Exit:
    """Give back the disk space of removed messages."""
    before = bytes_in(store) if store.is_dir() else 0
    with engine_of(store) as engine:
        _compact_and_close(engine)
    after = bytes_in(store)
    if as_json:
        terminal.show_json({"disk_bytes_before": before, "disk_bytes_after": after})
    else:
        terminal.show(f"The store took {terminal.size(before)}, and takes {terminal.size(after)}.")
    return Exit.OK
