"""Reading arrival traces, as people save them."""

import re
from array import array

import pytest

from spillq.lab import _trace, _workload
from spillq.lab._errors import InputError

ISO = ["2024-03-05 09:59:59.500", "2024-03-05 10:00:00.000", "2024-03-05 10:00:01.750"]
EPOCH = ["1709632799.5", "1709632800", "1709632801.75"]
SIZES = ["100", "4808", "3"]
EXPECTED = ([0, 500_000_000, 2_250_000_000], [100, 4808, 8])


def table(times=ISO, sizes=SIZES, header="Time,Size", separator=","):
    rows = [header.replace(",", separator), *map(separator.join, zip(times, sizes, strict=True))]
    return "\n".join(rows) + "\n"


def read(tmp_path, text, *, encoding="utf-8", speedup=1, size="size", **columns):
    path = tmp_path / "trace.csv"
    path.write_bytes(text.encode(encoding))
    return _trace.read(path, _trace.Columns(size=size, **columns), speedup)


def arrivals(*arguments, **options):
    _, replay = read(*arguments, **options)
    return array("q", replay.due).tolist(), array("q", replay.sizes).tolist()


SPELLINGS = {
    "clean": (table(), {}),
    "semicolons": (table(separator=";"), {}),
    "tabs": (table(separator="\t"), {}),
    "bars": (table(separator="|"), {}),
    "spaces": (table(separator=" , "), {}),
    "byte-order mark": (table(), {"encoding": "utf-8-sig"}),
    "crlf": (table().replace("\n", "\r\n"), {}),
    "cr": (table().replace("\n", "\r"), {}),
    "empty rows": ("\n" + table().replace("\n", "\n\n,\n"), {}),
    "title": ("Time,\nArrivals à Paris; March\n\n" + table(), {"encoding": "cp1252"}),
    "separator hint": ("sep=;\n" + table(separator=";"), {}),
    "comments": ("# time, size and more\n" + table() + "# end\n", {}),
    "commented header": ("# " + table(), {}),
    "ids like comments": (table([f"#1,{time}" for time in ISO], header="id,time,size"), {}),
    "joined files": (table(ISO[:1], SIZES[:1]) + table(ISO[1:], SIZES[1:]), {}),
    "unsorted": (table(ISO[::-1], SIZES[::-1]), {}),
    "quoted": (table([f'"{time}"' for time in ISO], ["100", '"4,808"', "3"]), {}),
    "heading's case": (table(header="SENT_AT,SIZE"), {"time": "Sent at"}),
    "no header": (table(header=""), {"time": "1", "size": "2"}),
    "numbered with a header": (table(), {"time": "1"}),
    "seven digits": (table([f"{time}0000" for time in ISO]), {}),
    "zones": (
        table(["2024-03-05T09:59:59.5Z", "2024-03-05T11:00+01:00", f"{ISO[2]} UTC"]),
        {},
    ),
    "slashes": (table([time.replace("-0", "/").replace(" 0", " ") for time in ISO]), {}),
    "pattern": (
        table([time.replace("2024-03-05", "05/03/2024") + "0000" for time in ISO]),
        {"time_format": "%d/%m/%Y %H:%M:%S.%f"},
    ),
    "epoch": (table(EPOCH), {}),
    "epoch in ms": (table([f"{float(time) * 1e3:.0f}" for time in EPOCH]), {}),
    "epoch in us": (table([f"{float(time) * 1e6:.0f}" for time in EPOCH]), {}),
    "epoch in ns": (table([f"{float(time) * 1e3:.0f}000000" for time in EPOCH]), {}),
    "offsets": (table(["0", ".5", "2.25"]), {}),
    "unit in heading": (table(["0", "500", "2250"], header="time (ms),size"), {}),
    "unit given": (table(["0", "500", "2250"]), {"time_format": "ms"}),
    "decimal commas": (table(["0", "0,5", "2,250"], ["100,0", "4.808", "3"], separator=";"), {}),
    "sizes as floats": (table(sizes=["100.0", "4 808", "3 B"]), {}),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_arrivals(tmp_path, name):
    text, options = SPELLINGS[name]
    assert arrivals(tmp_path, text, **options) == EXPECTED


REFUSALS = [
    ("", {}, "it is empty"),
    ("Time,Size\n", {}, "at least two rows"),
    (table([ISO[0]] * 3), {}, "different times"),
    (table(header="When,Size"), {}, "--time-column. Line 1 has 'When', 'Size'"),
    (table(), {"size": "bytes"}, "no column 'bytes'. Line 1 has 'Time', 'Size'"),
    (table(header="Time,time"), {}, "columns 1 and 2"),
    (table(), {"encoding": "utf-16"}, "line 1 is not UTF-8"),
    ("\n\n" + table([ISO[0], "soon", ISO[2]]), {}, "line 5: 'soon' is not a time"),
    (table([ISO[0], "", ISO[2]]), {}, "line 3: the time is missing"),
    (table(["05/03/2024 10:00"] * 3), {}, "line 2: the time '05/03/2024 10:00' is neither"),
    (table(), {"time_format": "%H %H"}, "does not match --time-format"),
    (
        table([ISO[0], ISO[1] + "Z", ISO[2]]),
        {},
        "line 3: the time '2024-03-05 10:00:00.000Z' is un",
    ),
    (table([EPOCH[0], "1709632800000", EPOCH[2]]), {}, "which are numbers in s"),
    (table(["45356.41", "45356.42", "45356.43"]), {}, "a spreadsheet's date"),
    (table(["1.70963E+12"] * 3), {}, "lost its last digits"),
    (table(["0", '"1,250"', "2"]), {}, "line 3: the time '1,250' is ambiguous"),
    (table(["0", "0,5", "2"]), {}, "line 3: it has 3 cells"),
    (table(["0", "nan", "2"]), {}, "line 3"),
    (table(["0001-01-01", *ISO[1:]]), {}, "line 2: the time '0001-01-01' is out of range"),
    (table(sizes=["1", "-1", "1"]), {}, "line 3: the size '-1'"),
    (table(sizes=["1", "1.5", "1"]), {}, "line 3: the size '1.5'"),
    (table(sizes=["1", "1e12", "1"]), {}, "line 3: the size '1e12'"),
    (table(sizes=["1", "4.000", "1"], separator=";"), {}, "ambiguous"),
    (table(sizes=["1", '"1', "1"]), {}, "line 3: its quotes do not pair up"),
    (table() + "x" * 200_000, {}, "line 5 is longer"),
    (table(["0", "1", "90000"]), {}, "Raise --speedup"),
]


@pytest.mark.parametrize(("text", "options", "cause"), REFUSALS, ids=[x[2] for x in REFUSALS])
def test_a_refusal_names_the_line_and_the_cause(tmp_path, text, options, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(tmp_path, text, **options)


def test_a_speedup_divides_the_times(tmp_path):
    assert arrivals(tmp_path, table(), speedup=10, size=None) == ([0, 50_000_000, 225_000_000], [])


def test_by_default_a_long_trace_is_fitted_into_a_few_seconds(tmp_path):
    facts, _ = read(tmp_path, table(["0", "1", "3600"]), speedup=None)
    assert (facts.rows, facts.seconds, facts.speedup, facts.body_bytes) == (3, 3600, 1200, 4911)


def test_a_workload_is_stretched_to_the_end_of_its_trace(tmp_path):
    facts, _ = read(tmp_path, table())
    base = _workload.parse("[[phase]]\nseconds = 1\npublish = 9\nconsume = 5", "w")
    (phase,) = _trace.workload_for(facts, base).phase
    assert (phase.publish, phase.consume) == (0, 5)
    assert 2.25 < phase.seconds < 2.26
