"""The units that a trace's headings name. Each error is a `ValueError`."""

import re

from spillq import parse_size
from spillq.lab import _text

TIME_UNITS = {
    "days": 86_400 * _text.SECOND,
    "h": 3600 * _text.SECOND,
    "min": 60 * _text.SECOND,
    "s": _text.SECOND,
    "ms": _text.MILLISECOND,
    "us": 1000,
    "ns": 1,
}


def _by_word(**spellings: str) -> dict[str, str]:
    return {word: unit for unit, words in spellings.items() for word in words.split()}


TIME_WORDS = _by_word(
    days="d day days",
    h="h hr hrs hour hours",
    min="min mins minute minutes",
    s="s sec secs second seconds",
    ms="ms msec msecs milli millis millisec millisecs millisecond milliseconds",
    us="us usec usecs micro micros microsec microsecs microsecond microseconds",
    ns="ns nsec nsecs nano nanos nanosec nanosecs nanosecond nanoseconds",
)
_SIZE_WORDS = _by_word(
    B="b byte bytes octets",
    kB="kb kbyte kbytes kilobyte kilobytes",
    KiB="k kib kibibyte kibibytes",
    MB="mb mbyte mbytes megabyte megabytes",
    MiB="m mib mebibyte mebibytes",
    GB="gb gbyte gbytes gigabyte gigabytes",
    GiB="g gib gibibyte gibibytes",
)
# Before a heading's last word these mean something else, as in `min_time` and `day_start`.
_ONLY_LAST = re.compile(r".|min|us|day|hour|minute|second|milli|micro|nano")
_OTHER_TIME_UNITS = re.compile(r"m|ps|cs|ticks?|cycles|jiffies|weeks?|months?|years?")
_OTHER_SIZE_UNITS = re.compile(r"(k|m|g|kilo|mega|giga)?bits?|blocks|sectors|pages|words|ti?b")
_GAPS = re.compile(
    r"\b(inter ?arrivals?|iat|gaps?|deltas?|intervals?|since (prev|previous|last))\b"
)


def _words(heading: str) -> list[str]:
    """Of `Size (KiB)`, `size_kib` and `sizeKiB` alike."""
    heading = re.sub("[\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]", "u", heading)
    heading = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading).lower()
    heading = re.sub(r"\b(timestamp|time|arrival|size|length)(?!s\b|stamp)", r"\1 ", heading)
    return re.findall(r"[^\W_]+", re.sub(r"(?<=\d)[\W_]+(?=[a-z])", "", heading))


def _unit_in(heading: str, known: dict[str, str], others: re.Pattern[str], fix: str) -> str | None:
    words = _words(heading)
    if words[-2:-1] == ["of"]:  # time_of_day
        words = words[:-1]
    words = [word for word in words[:-1] if not _ONLY_LAST.fullmatch(word)] + words[-1:]
    units = {known[word] for word in words if word in known}
    multiples = (word for word in words if word not in known and word.lstrip("0123456789") in known)
    if len(units) > 1 or any(multiples) or any(map(others.fullmatch, words)):
        raise ValueError(f"the unit of column {_text.quoted(heading)} is unclear. {fix}")
    return units.pop() if units else None


def time_unit_in(heading: str, fix: str) -> str | None:
    return _unit_in(heading, TIME_WORDS, _OTHER_TIME_UNITS, fix)


def size_unit_in(heading: str) -> int:
    fix = "Convert the column to bytes, and head it `bytes`"
    return parse_size(f"1 {_unit_in(heading, _SIZE_WORDS, _OTHER_SIZE_UNITS, fix) or 'B'}")


def names_gaps(heading: str) -> bool:
    """Whether the column holds the time from each arrival to the next."""
    return _GAPS.search(" ".join(_words(heading))) is not None
