"""Progress and tables in the terminal. Everything is given to rich as `Text`, never as markup."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from spillq.lab import _tables
from spillq.lab._model import Results, Run
from spillq.lab._summary import Comparison, title_of

UNLIMITED_WIDTH = 1000


@contextmanager
def progress_of(total: int) -> Iterator[Callable[[Run], None]]:
    """Draws only between runs, so as to take no processor time from them."""
    console = Console(stderr=True)
    with progress.Progress(
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
        speed_estimate_period=float("inf"),
        disable=not console.is_terminal,
    ) as bar:
        task, numbers = bar.add_task("", total=total), itertools.count(1)

        def begin(run: Run) -> None:
            doing = f"{run.workload}: {title_of(run.strategy, run.budget)}, seed {run.seed}"
            number = next(numbers)
            bar.update(task, completed=number - 1, description=doing, refresh=True)
            if not console.is_terminal:
                console.print(Text(f"[{number}/{total}] {doing}"), soft_wrap=True)

        yield begin


def show(results: Results, comparisons: Sequence[Comparison]) -> None:
    console = Console(highlight=False)
    for line in _tables.conditions(results):
        console.print(_text(line))
    for comparison in comparisons:
        workload = comparison.workload
        console.print(Text("\n") + _text(workload.name, "bold") + _text(f"  {workload.about}"))
        for table in _tables.tables_of(comparison, results.settings.virtual):
            # A line that the terminal wraps is better than a figure cut short.
            Console(width=UNLIMITED_WIDTH).print(
                Text("\n") + _text(table.title, "bold"), _grid(table)
            )
        for note in comparison.notes:
            console.print(Text("\n") + _text(note, "yellow"))


def _grid(table: _tables.Table) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for number, heading in enumerate(table.headings):
        grid.add_column(heading, justify="right" if number else "left", header_style="dim")
    for number, rows in enumerate(table.groups):
        for row in rows:
            grid.add_row(*(_text(cell.value) for cell in row), style="cyan" if number % 2 else None)
    return grid


def _text(text: str, style: str = "") -> Text:
    encoding = sys.stdout.encoding or "ascii"
    if not encoding.startswith("utf"):
        text = text.translate(str.maketrans("\N{MICRO SIGN}\N{MULTIPLICATION SIGN}", "ux"))
    return Text(text.encode(encoding, "backslashreplace").decode(encoding), style)
