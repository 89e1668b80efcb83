"""Where a trace's table begins, what separates its columns, and which rows hold data."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from spillq.lab import _text
from spillq.lab._errors import InputError
from spillq.lab._workload.cells import SpreadingError
from spillq.lab._workload.units import TIME_WORDS

HEADER_WITHIN = 100  # lines
SEPARATORS = ";\t|,"
SPACE = " "
TIME_HEADINGS = ("timestamp", "time", "arrival", "arrivaltime", "datetime", "date", "ts", "t")

_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}")
_CLOCK = re.compile(r"\d\d?:\d\d.*")
_VALUE = re.compile(r"[+-]?[.,]?\d[\d\s.,:/+\-TZe]*")
_TOTAL = re.compile(r"((?i:(grand |sub)?totals?)|Sum|Average|Mean):?")
# Between spaces. A time keeps its zone or its AM, and a heading keeps its unit in brackets.
_WORD = re.compile(
    r'"([^"]*)"(?!\S)'
    r"|(\S*\d:\d\d\S*(?: (?:[AP]M|UTC|GMT|[+-]\d\d:?\d\d)(?!\S))*|\S+(?: [(\[][^\W\d]+[)\]])?)",
    re.IGNORECASE,
)


class _Row(NamedTuple):
    number: int  # counted from 0
    separator: str
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    first_line: int  # counted from 0
    separator: str
    headings: list[str]  # Each is empty if there is no header.
    time: int

    def has(self, heading: str) -> bool:
        return bool(_named(self.headings, heading))

    def column(self, name: str) -> int:
        at = _position(self.headings, name)
        if at is None:
            raise InputError(_no_column(name, self.first_line, self.headings))
        return at

    def rows(
        self, lines: Iterable[str], refuse: Callable[[int, ValueError], None]
    ) -> Iterator[tuple[int, list[str]]]:
        """The rows of data among `lines`, which begin at `first_line`, with their line numbers."""
        for line, row in self._all_rows(lines):
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells[0].startswith("# "):
                continue
            try:
                if not self._is_header(cells):
                    yield line, self._fitted(cells)
            except ValueError as error:
                refuse(line, error)

    def time_columns(self, cells: list[str]) -> tuple[int, ...]:
        """A date and a time of day that stand side by side are one time."""
        for at in (self.time, self.time - 1):
            if _is_date_and_clock(cells, at):
                return at, at + 1
        return (self.time,)

    def time_in(self, cells: list[str]) -> str:
        return " ".join([cells[at] for at in self.time_columns(cells)])

    def _all_rows(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        line = self.first_line + 1
        if self.separator == SPACE:
            for number, text in enumerate(lines, line):
                if not text.lstrip().startswith("#"):
                    yield number, _words(text)
            return
        rows = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        try:
            for row in rows:
                yield line, row
                line = self.first_line + rows.line_num + 1
        except csv.Error as error:
            raise InputError(f"line {line}: its quotes do not pair up ({error})") from None

    def _is_header(self, cells: list[str]) -> bool:
        heading = self.headings[self.time]
        if not heading or self.time >= len(cells) or _VALUE.fullmatch(cells[self.time]):
            return False
        if _plain(cells[self.time]) != _plain(heading):
            return False
        if any(_plain(a) != _plain(b) for a, b in zip(cells, self.headings, strict=False)):
            raise SpreadingError(
                "this header differs from the first. Give all rows the same columns"
            )
        return True

    def _fitted(self, cells: list[str]) -> list[str]:
        width = len(self.headings)
        if self.separator == SPACE:
            cells = _with_times_joined(cells, width)
            if len(cells) != width:
                raise ValueError(
                    f"its spaces make {len(cells)} cells, and the first row has {width}. "
                    "Separate the columns with commas or tabs"
                )
        if any(cells[width:]):
            raise ValueError(
                f"it has {len(cells)} cells, and the first row has {width}. Put quotes round a "
                f"cell that holds {self.separator!r}"
            )
        label = next(cell for cell in cells if cell)
        cells += [""] * (width - len(cells))
        # A sum of numeric times would pass for a time.
        if _TOTAL.fullmatch(label) and not _DATE.match(self.time_in(cells)):
            raise ValueError(f"{label!r} marks a summary and not an arrival. Delete the row")
        return cells


def find_layout(top: list[str], time_column: str | None, time_format: str | None) -> Layout:
    """`top` is the file's first lines. `time_column` is a heading, or a position from 1."""

    def split_by(split: Callable[[str], tuple[str, list[str]]]) -> list[_Row]:
        return [_Row(number, *split(line)) for number, line in enumerate(top) if line.strip()]

    rows = split_by(_split)
    if not rows:
        raise InputError("it is empty")
    if time_column is not None and time_column.isdecimal():
        words_in_a_time = len((time_format or "").split())
        return _by_position(split_by(lambda x: _split_data(x, words_in_a_time)), time_column)
    layout = _by_heading(rows, time_column)
    if layout is None:
        spaced = split_by(lambda line: (SPACE, _words(line)))
        if len(rows[-1].cells) == 1 or _has_decimal_commas(spaced[-1].cells):
            rows, layout = spaced, _by_heading(spaced, time_column)
    if layout is None:
        usual = len(rows[-1].cells)
        row = max(rows, key=lambda row: min(usual, sum(map(bool, row.cells))))
        raise InputError(_no_column(time_column, row.number, row.cells))
    return layout


def _split(line: str) -> tuple[str, list[str]]:
    """By the separator that gives the most cells. Commas lose a tie, as they may be decimal."""
    splits = (
        (separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for separator in SEPARATORS
        if separator in line or separator == ","
    )
    separator, cells = max(splits, key=lambda split: len(split[1]))
    return separator, [cell.strip() for cell in cells]


def _split_data(line: str, words_in_a_time: int) -> tuple[str, list[str]]:
    (separator, cells), words = _split(line), _words(line)
    only_spaces = len(cells) == 1 or (separator == "," and _has_decimal_commas(words))
    if only_spaces and len(words) > max(1, words_in_a_time):
        return SPACE, words
    return separator, cells


def _has_decimal_commas(words: list[str]) -> bool:
    return len(words) > 1 and all(re.fullmatch(r"[\d.]+(,\d+)?", word) for word in words)


def _words(line: str) -> list[str]:
    return [quoted or bare for quoted, bare in _WORD.findall(line.lstrip().removeprefix("#"))]


def _is_date_and_clock(cells: list[str], at: int) -> bool:
    return 0 <= at < len(cells) - 1 and bool(
        _DATE.fullmatch(cells[at]) and _CLOCK.fullmatch(cells[at + 1])
    )


def _with_times_joined(words: list[str], width: int) -> list[str]:
    """Under a single heading, a date and its time of day are one cell."""
    words = words.copy()
    for at in range(len(words)):
        if len(words) > width and _is_date_and_clock(words, at):
            words[at : at + 2] = [f"{words[at]} {words[at + 1]}"]
    return words


def _holds_a_value(cells: list[str], at: int) -> bool:
    return at < len(cells) and _VALUE.fullmatch(cells[at]) is not None


def _by_heading(rows: list[_Row], name: str | None) -> Layout | None:
    found: list[tuple[int, list[int]]] = []  # Each row that names the column, and where.
    for index, row in enumerate(rows):
        if columns := _time_columns(row.cells, name):
            found.append((index, columns))
        elif found and _holds_a_value(row.cells, found[-1][1][0]):
            break
    if not found:
        return None
    index, columns = max(found, key=lambda each: _likeness_to_a_header(rows, each[0]))
    header = rows[index]
    # Some data may follow, to show whether two columns are a date and a time of day.
    paired = columns == [columns[0], columns[0] + 1] and any(
        _is_date_and_clock(row.cells, columns[0]) for row in rows[index + 1 :]
    )
    if len(columns) > 1 and not paired:
        raise InputError(
            f"columns {columns[0] + 1} and {columns[1] + 1} could both hold the times. "
            "Give the number of one with --time-column"
        )
    for row in rows[:index]:
        if len(row.cells) == len(header.cells) > 1 and all(
            _holds_a_value(row.cells, at) for at in {0, *columns}
        ):
            raise InputError(
                f"line {row.number + 1} has data above the header on line {header.number + 1}. "
                "Move the header to the top"
            )
    return Layout(*header, columns[0])


def _likeness_to_a_header(rows: list[_Row], index: int) -> tuple[bool, bool, int]:
    """A comment may mention the column too, and so may a title, which fills fewer cells."""
    _, separator, cells = rows[index]
    words = sum(bool(cell) and not _VALUE.fullmatch(cell) for cell in cells)
    width = len(rows[-1].cells)
    fits_the_data = separator != SPACE or len(cells) <= width
    return fits_the_data, not cells[0].startswith("# "), words


def _time_columns(cells: list[str], name: str | None) -> list[int]:
    if name is not None:
        return _named(cells, name)
    return [at for at, cell in enumerate(cells) if _is_time_heading(_plain(cell))]


def _is_time_heading(heading: str) -> bool:
    endings = (heading.removeprefix(name) for name in TIME_HEADINGS if heading.startswith(name))
    return any(not ending or ending in TIME_WORDS for ending in endings)


def _by_position(rows: list[_Row], column: str) -> Layout:
    """The data begin where the column's cell starts with a digit. A header is optional."""
    for index, (number, separator, cells) in enumerate(rows):
        time = _position(cells, column)
        if time is None or not re.match(r"[+-]?[.,]?\d", cells[time]):
            continue
        above = rows[index - 1].cells if index else []
        fitted = _with_times_joined(cells, len(above)) if separator == SPACE else cells
        if len(above) != len(fitted) or time >= len(above):
            above = [""] * len(cells)
        elif any(map(_VALUE.fullmatch, above)):
            # No header, but a row whose time is bad. Reading it will say so.
            number, above = rows[index - 1].number, [""] * len(cells)
        return Layout(number, separator, above, time)
    raise InputError(f"column {column} holds no times")


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")


def _named(headings: list[str], name: str) -> list[int]:
    return [
        at for at, heading in enumerate(headings) if heading and _plain(heading) == _plain(name)
    ]


def _position(headings: list[str], name: str) -> int | None:
    if name.isdecimal():
        return int(name) - 1 if len(name) < 9 and 1 <= int(name) <= len(headings) else None
    found = _named(headings, name)
    if len(found) > 1:
        raise InputError(
            f"columns {found[0] + 1} and {found[1] + 1} could both be {name!r}. Give its number"
        )
    return found[0] if found else None


def _no_column(name: str | None, line: int, cells: list[str]) -> str:
    listed = f"Line {line + 1} has {', '.join(map(_text.quoted, cells[:20]))}"
    if len(cells) == 1:
        listed += (
            " as its only cell. Separate columns with commas, semicolons, tabs, bars or spaces"
        )
    if name is None:
        return f"name the column of times with --time-column. {listed}"
    return f"there is no column {name!r}. {listed}"
