"""Progress and tables in the terminal. Everything is given to rich as `Text`, never as markup."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from spillq.lab._report import tables
from spillq.lab._report.summary import Comparison, title_of
from spillq.lab._run.model import Results, Run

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
    for line in tables.conditions(results):
        console.print(_text(line))
    for comparison in comparisons:
        workload = comparison.workload
        console.print(Text("\n") + _text(workload.name, "bold") + _text(f"  {workload.about}"))
        for table in tables.tables_of(comparison, results.settings):
            console.print(Text("\n") + _text(table.title, "bold"))
            for columns in _columns_that_fit(table, console.width if console.is_terminal else None):
                # A line that the terminal wraps is better than a figure cut short.
                Console(width=UNLIMITED_WIDTH).print(_grid(table, columns))
        if rankings := tables.rankings_of(comparison):
            console.print(Text("\n") + _text("Rankings", "bold"))
            console.print(_text(tables.key_to_rankings(results.settings), "dim"))
            width = max(len(title) for title, _ in rankings)
            for title, order in rankings:
                console.print(_text(f"{title:{width}}  {order}"), soft_wrap=not console.is_terminal)
        for note in comparison.notes:
            console.print(Text("\n") + _text(note, "yellow"))


def _columns_that_fit(table: tables.Table, width: int | None) -> Iterator[list[int]]:
    """Splits a table that is too wide into several, which each begin with the rows' names."""
    measure = Console(width=UNLIMITED_WIDTH).measure
    names = list(range(tables.NAMING_COLUMNS))
    columns = names
    for column in range(len(names), len(table.headings)):
        if width and columns != names and measure(_grid(table, [*columns, column])).maximum > width:
            yield columns
            columns = names
        columns = [*columns, column]
    yield columns


def _grid(table: tables.Table, columns: list[int]) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for at in columns:
        grid.add_column(table.headings[at], justify="right" if at else "left", header_style="dim")
    for number, rows in enumerate(table.groups):
        for row in rows:
            cells = (
                _text(row[at].value) + _text(row[at].margin and f" {row[at].margin}", "dim")
                for at in columns
            )
            grid.add_row(*cells, style="cyan" if number % 2 else None)
    return grid


def _text(text: str, style: str = "") -> Text:
    encoding = sys.stdout.encoding or "ascii"
    if not encoding.startswith("utf"):
        text = text.translate(str.maketrans("\N{MICRO SIGN}\N{MULTIPLICATION SIGN}", "ux"))
        text = text.replace("\N{PLUS-MINUS SIGN}", "+-")
    return Text(text.encode(encoding, "backslashreplace").decode(encoding), style)
