"""Times and sizes as they are written in the cells of a trace. Each error is a `ValueError`.

Some cells can be judged only by the rest of their column, so a reader's `finish` may refuse it yet.
"""

import contextlib
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from spillq import parse_size
from spillq.lab import _text
from spillq.lab._workload import units
from spillq.lab._workload.definition import MAX_BODY, MAX_PRIORITY, MAX_QUEUES
from spillq.lab._workload.replay import NEVER
from spillq.lab._workload.units import TIME_UNITS

_NUMBER = re.compile(r"[+-]?(\d{1,20}(\.\d{0,20})?|\.\d{1,20})(e[+-]?\d{1,2})?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([\s'\u2019_.,])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # a fraction, or thousands
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)[ T]+(\d\d?)(:.*?)(?: ?(UTC|GMT))?")
_BEYOND_MICROSECONDS = re.compile(r"(?<=[.,]\d{6})\d{1,3}\b")
_ADJACENT_FIELDS = re.compile(r"(?:%[YymdHIMS]){2,}")
_COMPACT_PATTERNS = (
    "%Y%m%d%H%M%S",
    "%Y%m%d%H%M",
    "%Y%m%d%H",
    "%Y%m%d",
    "%y%m%d%H%M%S",
    "%y%m%d%H%M",
    "%d%m%Y%H%M%S",
    "%d%m%Y%H%M",
    "%d%m%Y",
    "%m%d%Y",
    "%H%M%S",
)
_SPREADSHEET_DAYS = (25_569, 73_051)  # 1970 to 2100
_UNIX_SECONDS = (631_152_000, 4_102_444_800)  # 1990 to 2100
_MAX_BARE_SECONDS = 10**8
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR = 365 * TIME_UNITS["days"]
_MAX_YEARS = 20
# The longest field that a pattern has, and how often its times start again.
_PERIODS = (
    ("YyGcx", None),
    ("mbBj", _YEAR),
    ("d", 28 * TIME_UNITS["days"]),
    ("HIX", TIME_UNITS["days"]),
    ("M", TIME_UNITS["h"]),
    ("S", TIME_UNITS["min"]),
)


_WITH_A_UNIT = re.compile(r"(.*\d) ?([^\W\d]+)")
_NO_DURATION = ("", "none", "null", "na", "n/a", "-")


class SpreadingError(ValueError):
    """The rows that follow are in doubt too, so skipping this one would not help."""


class _Numbers:
    """Reads 1,250 and 1.250 as fractions, which the column's other cells must bear out."""

    def __init__(self, separator: str) -> None:
        # Semicolons come from places where a point may group thousands.
        self._usual_marks = set() if separator == ";" else {"."}
        self._decimal_marks: set[str] = set()
        self._doubtful: dict[str, tuple[int, str]] = {}

    def read(self, cell: str, line: int) -> Decimal | None:
        if _EITHER_WAY.fullmatch(cell):
            self._doubtful.setdefault(cell[-4], (line, cell))
            return Decimal(cell.replace(",", "."))
        if grouped := _GROUPED.fullmatch(cell):
            cell = cell.replace(grouped[1], "")
            if grouped[1] == ".":
                self._decimal_marks.add(",")
        plain = cell.replace(",", ".")
        if not _NUMBER.fullmatch(plain):
            return None
        if "." in plain:
            self._decimal_marks.add(cell[plain.index(".")])
        return Decimal(plain)

    def finish(self, noun: str) -> None:
        for mark, (line, cell) in self._doubtful.items():
            if (self._decimal_marks or self._usual_marks) != {mark}:
                raise ValueError(f"line {line}: {_ambiguous(noun, cell)}")


def _ambiguous(noun: str, cell: str) -> str:
    whole, part = cell[:-4], cell[-3:]
    return f"the {noun} {cell!r} is ambiguous. Write it as {whole}{part} or as {whole}.{part}0"


class SizeReader:
    """Reads one column as bytes."""

    def __init__(self, heading: str, separator: str) -> None:
        self.unit = units.size_unit_in(heading)
        self._separator = separator
        self._numbers = _Numbers(separator)

    def read(self, cell: str, line: int) -> int:
        size: Decimal | int | None = self._numbers.read(self._ungrouped(cell), line)
        if size is None:
            with contextlib.suppress(ValueError):
                size = parse_size(cell)
        elif self.unit > 1 and size >= 0:
            size = round(size * self.unit)
        if size is None or size != int(size) or not 0 <= size <= MAX_BODY:
            unit = f", in units of {self.unit:,} bytes," if self.unit > 1 else ""
            raise ValueError(
                f"the size {_text.quoted(cell)}{unit} is not a whole number of bytes from 0 to "
                f"{MAX_BODY:,}"
            )
        return int(size)

    def _ungrouped(self, cell: str) -> str:
        """Bytes have no fractions, so the mark in 4,808 groups thousands where that is usual."""
        if self.unit > 1 or not _EITHER_WAY.fullmatch(cell):
            return cell
        if self._separator != ";":
            return cell.replace(",", "")
        if "," in cell or cell.endswith("000"):
            raise ValueError(_ambiguous("size", cell))
        return cell.replace(".", "")

    def finish(self) -> None:
        self._numbers.finish("size")


class DurationReader:
    """Reads one column as nanoseconds. They are seconds unless the heading or the cell says."""

    def __init__(self, heading: str, separator: str, noun: str, *words_for_none: str) -> None:
        fix = "Convert the column to seconds, and head it `seconds`"
        self._unit, self._noun = units.time_unit_in(heading, fix) or "s", noun
        self._words_for_none = (*_NO_DURATION, *words_for_none)
        self._numbers = _Numbers(separator)

    def read(self, cell: str, line: int) -> int:
        if cell.lower() in self._words_for_none:
            return NEVER
        digits, unit = cell, self._unit
        if parts := _WITH_A_UNIT.fullmatch(cell):
            word = parts[2].casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
            digits, unit = parts[1], units.TIME_WORDS.get(word, "")
        number = self._numbers.read(digits, line) if unit else None
        if number is None or not 0 <= number * TIME_UNITS[unit] <= _MAX_YEARS * _YEAR:
            raise ValueError(
                f"the {self._noun} {_text.quoted(cell)} is not a duration from 0 to {_MAX_YEARS} "
                "years"
            )
        return round(number * TIME_UNITS[unit])

    def finish(self) -> None:
        self._numbers.finish(self._noun)


class PriorityReader:
    def read(self, cell: str, line: int) -> int:
        whole = re.fullmatch(r"\+?(\d{1,3})([.,]0{0,2})?", cell or "0")
        if not whole or int(whole[1]) > MAX_PRIORITY:
            raise ValueError(
                f"the priority {_text.quoted(cell)} is not a whole number from 0 to {MAX_PRIORITY}"
            )
        return int(whole[1])

    def finish(self) -> None:
        pass


class QueueReader:
    """Numbers the names in the order in which they first appear."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def read(self, cell: str, line: int) -> int:
        if not cell:
            raise ValueError("the queue is missing")
        if (number := self._numbers.setdefault(cell, len(self._numbers))) == MAX_QUEUES:
            raise SpreadingError(f"a trace may have at most {MAX_QUEUES:,} queues")
        return number

    def finish(self) -> None:
        pass


class TimeReader:
    """Reads one column as nanoseconds. Its first cell fixes the kind that all must be of."""

    def __init__(self, heading: str, time_format: str | None, separator: str) -> None:
        if units.names_gaps(heading):
            raise ValueError(
                f"column {_text.quoted(heading)} seems to hold the gaps between arrivals. Add them "
                "up into a column of times, or rename it if it holds times already"
            )
        self._pattern = "" if time_format in TIME_UNITS else time_format or ""
        if "%I" in self._pattern and "%p" not in self._pattern:
            raise ValueError("--time-format has %I, which needs %p. For 24 hours, use %H")
        self._unit = time_format if time_format in TIME_UNITS else None
        self._heading = heading
        self._fields = _ADJACENT_FIELDS.findall(self._pattern)
        used = set(re.findall("%(.)", self._pattern))
        self._period = next((period for of, period in _PERIODS if used.intersection(of)), None)
        self._numbers = _Numbers(separator)
        self._compact: list[str] = []  # The patterns that every cell so far has fitted.
        self._first_cell = self.kind = ""
        self._first_line = self._first = self._last = 0

    def read(self, cell: str, line: int) -> int:
        number = None if self._pattern else self._numbers.read(cell, line)
        kind, time = self._from_date(cell) if number is None else self._from_number(cell, number)
        if not self.kind:
            self.kind, self._first_cell, self._first_line = kind, cell, line
            self._first = self._last = time
        if kind != self.kind:
            fault = f"is unlike those above it, which are {self.kind}"
        elif abs(time) >= 1 << 62:
            fault = f"is out of range for {kind}"
        elif abs(time - self._first) > _MAX_YEARS * _YEAR:
            fault = f"is over {_MAX_YEARS} years from the first, {_text.quoted(self._first_cell)}"
        elif self._period and self._last - time > self._period // 2:
            raise SpreadingError(
                f"the time {_text.quoted(cell)} seems to have wrapped round, as at midnight. Add "
                "the full date to each time"
            )
        else:
            self._last = time
            return time
        raise ValueError(f"the time {_text.quoted(cell)} {fault}")

    def finish(self) -> None:
        self._numbers.finish("time")
        if self._compact:
            question = _ask_for_format(self._first_cell, self._compact)
            raise ValueError(f"line {self._first_line}: {question}")

    def _from_number(self, cell: str, number: Decimal) -> tuple[str, int]:
        if not self.kind:
            fix = f"Give --time-format with one of {', '.join(TIME_UNITS)}, or convert the column"
            self._unit = self._unit or units.time_unit_in(self._heading, f"{fix} to one")
        unit = self._unit or self._unit_by_magnitude(cell, number)
        last_digit = Decimal(1).scaleb(int(number.as_tuple().exponent))
        if number >= 10**9 and last_digit * TIME_UNITS[unit] > 100 * _text.SECOND:
            raise ValueError(
                f"the time {cell!r} has lost its last digits, as a spreadsheet does to long "
                "numbers. Export the column in full"
            )
        return f"numbers in {unit}", round(number * TIME_UNITS[unit])

    def _unit_by_magnitude(self, cell: str, number: Decimal) -> str:
        """Each unit of Unix time has a range of its own."""
        if not self.kind and _SPREADSHEET_DAYS[0] <= number < _SPREADSHEET_DAYS[1]:
            raise ValueError(
                f"the time {cell!r} may be seconds or a spreadsheet's date. "
                "Say which, with --time-format s or --time-format days"
            )
        if self._compact or not self.kind:
            self._compact = [x for x in self._compact or _COMPACT_PATTERNS if _fits(cell, x)]
        if abs(number) < _MAX_BARE_SECONDS:
            return "s"
        for unit in ("s", "ms", "us", "ns"):
            if _UNIX_SECONDS[0] <= number * TIME_UNITS[unit] / _text.SECOND < _UNIX_SECONDS[1]:
                return unit
        raise ValueError(_ask_for_format(cell, self._compact))

    def _from_date(self, cell: str) -> tuple[str, int]:
        try:
            if self._pattern:
                moment = datetime.strptime(_BEYOND_MICROSECONDS.sub("", cell), self._pattern)
            else:
                moment = datetime.fromisoformat(_as_iso(cell))
        except (ValueError, re.error):
            raise ValueError(self._refusal(cell)) from None
        # strptime takes one digit for two, and would read 1859 by %H%M%S as 18:05:09.
        if any(moment.strftime(fields) not in cell for fields in self._fields):
            raise ValueError(self._refusal(cell))
        kind = "dates with a time zone" if moment.tzinfo else "dates with no time zone"
        since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
        return kind, since // timedelta(microseconds=1) * 1000

    def _refusal(self, cell: str) -> str:
        if not cell:
            return "the time is missing"
        if not re.search(r"\d", cell):
            return f"{_text.quoted(cell)} is not a time"
        if self._pattern:
            return f"the time {_text.quoted(cell)} does not match --time-format {self._pattern!r}"
        return (
            f"the time {_text.quoted(cell)} is neither ISO 8601 nor a number. "
            "Give its pattern, as in --time-format '%d/%m/%Y %H:%M:%S.%f'"
        )


def _fits(cell: str, pattern: str) -> bool:
    """Whether a number could be a date and time that was written with no separators."""
    digits = cell.partition(".")[0]
    with contextlib.suppress(ValueError):
        moment = datetime.strptime(digits, pattern)
        return 1900 <= moment.year < 2100 and moment.strftime(pattern) == digits
    return False


def _ask_for_format(cell: str, patterns: list[str]) -> str:
    if not patterns:
        return (
            f"the time {cell!r} is not a Unix time from 1990 to 2100. Give its unit or its "
            "pattern, as in --time-format ns or --time-format '%Y%m%d%H%M%S%f'"
        )
    listed = " or ".join(repr(pattern + (".%f" if "." in cell else "")) for pattern in patterns)
    return (
        f"the time {cell!r} may be a number, or a date or time with no separators. Say which, "
        f"as in --time-format {listed} or, for a number, --time-format s"
    )


def _as_iso(cell: str) -> str:
    if not (parts := _YEAR_FIRST.fullmatch(cell.upper())):
        return cell
    year, month, day, hour, rest, zone = parts.groups()
    rest = re.sub(r" (?=[+-]\d)", "", rest)
    return f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}{'Z' if zone else ''}"
