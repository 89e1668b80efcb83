"""Times and sizes as they are written in the cells of a trace. Each error is a `ValueError`."""

import contextlib
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from spillq._sizes import parse_size
from spillq.lab import _text
from spillq.lab._workload import MAX_BODY

UNITS = {"days": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

_NUMBER = re.compile(r"[+-]?(\d{1,20}(\.\d{0,20})?|\.\d{1,20})(e[+-]?\d{1,2})?", re.IGNORECASE)
_SPACED_DIGITS = re.compile(r"(?<=\d)[\s'\u2019_](?=\d{3}(\D|$))")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)[ T]+(\d\d?)(:.*?)(?: ?(UTC|GMT))?")
_BEYOND_MICROSECONDS = re.compile(r"(?<=[.,]\d{6})\d{1,3}\b")
_UNIT_IN_HEADING = re.compile(r"[\W_](s|ms|us|ns)\W*$")
_SPREADSHEET_DAYS = (25_569, 73_051)  # 1970 to 2100
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _number(cell: str, decimal_comma: bool) -> Decimal | None:
    """`decimal_comma` settles what 1,234 and 1.234,5 mean. Other commas speak for themselves."""
    if not _NUMBER.fullmatch(cell):
        cell = _SPACED_DIGITS.sub("", cell)
        if not decimal_comma and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", cell):
            cell = cell.replace(",", "")
        elif re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+(,\d*)?", cell):
            cell = cell.replace(".", "")
        cell = cell.replace(",", ".")
    return Decimal(cell) if _NUMBER.fullmatch(cell) else None


def size_in(cell: str, decimal_comma: bool) -> int:
    if decimal_comma and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
        if cell.endswith("000") or "," in cell:
            raise ValueError(f"the size {cell!r} is ambiguous. Write it with digits alone")
        cell = cell.replace(".", "")
    size: Decimal | int | None = _number(cell, decimal_comma)
    if size is None:
        with contextlib.suppress(ValueError):
            size = parse_size(cell)
    if size is None or size != int(size) or not 0 <= size <= MAX_BODY:
        raise ValueError(
            f"the size {_text.quoted(cell)} is not a whole number of bytes from 0 to {MAX_BODY:,}"
        )
    return int(size)


class TimeReader:
    """Reads one column as nanoseconds. Its first cell fixes the kind that all must be of."""

    def __init__(self, heading: str, time_format: str | None, decimal_comma: bool) -> None:
        self._pattern = None if time_format in UNITS else time_format
        self._unit = time_format if time_format in UNITS else None
        if time_format is None and (named := _UNIT_IN_HEADING.search(heading.lower())):
            self._unit = named[1]
        self._decimal_comma = decimal_comma
        self.kind = ""

    def read(self, cell: str) -> int:
        number = None if self._pattern else _number(cell, self._decimal_comma)
        kind, time = self._from_date(cell) if number is None else self._from_number(cell, number)
        self.kind = self.kind or kind
        if kind != self.kind:
            raise ValueError(
                f"the time {_text.quoted(cell)} is unlike those above it, which are {self.kind}"
            )
        if abs(time) >= 1 << 62:
            raise ValueError(f"the time {_text.quoted(cell)} is out of range")
        return time

    def _from_number(self, cell: str, number: Decimal) -> tuple[str, int]:
        if not self._decimal_comma and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
            raise ValueError(f"the time {cell!r} is ambiguous. Write it without the comma")
        unit = self._unit or self._unit_by_magnitude(cell, number)
        last_digit = Decimal(1).scaleb(int(number.as_tuple().exponent))
        if number >= 10**9 and last_digit * UNITS[unit] > 100 * _text.SECOND:
            raise ValueError(
                f"the time {cell!r} has lost its last digits, as a spreadsheet does to long "
                "numbers. Export the column in full"
            )
        return f"numbers in {unit}", round(number * UNITS[unit])

    def _unit_by_magnitude(self, cell: str, number: Decimal) -> str:
        """Since 1973 each unit of Unix time has had a range of its own."""
        if not self.kind and _SPREADSHEET_DAYS[0] <= number < _SPREADSHEET_DAYS[1]:
            raise ValueError(
                f"the time {cell!r} may be seconds or a spreadsheet's date. "
                "Say which, with --time-format s or --time-format days"
            )
        for unit, least in (("ns", 10**17), ("us", 10**14), ("ms", 10**11)):
            if number >= least:
                return unit
        return "s"

    def _from_date(self, cell: str) -> tuple[str, int]:
        try:
            if self._pattern:
                moment = datetime.strptime(_BEYOND_MICROSECONDS.sub("", cell), self._pattern)
            else:
                moment = datetime.fromisoformat(_as_iso(cell))
        except (ValueError, re.error):
            raise ValueError(self._refusal(cell)) from None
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


def _as_iso(cell: str) -> str:
    if not (parts := _YEAR_FIRST.fullmatch(cell.upper())):
        return cell
    year, month, day, hour, rest, zone = parts.groups()
    return f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}{'Z' if zone else ''}"
