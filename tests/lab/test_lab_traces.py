"""Reading arrival traces, as people save them."""

import bz2
import gzip
import importlib
import lzma
import re
from array import array

import pytest

from spillq.lab import Trace
from spillq.lab._errors import InputError
from spillq.lab._report import tables
from spillq.lab._workload import definition, trace_file

zstd = importlib.import_module(trace_file.DECOMPRESSORS[".zst"])

ISO = ["2024-03-05 09:59:59.500", "2024-03-05 10:00:00.000", "2024-03-05 10:00:01.750"]
EPOCH = ["1709632799.5", "1709632800", "1709632801.75"]
SIZES = ["100", "4808", "3"]
OFFSETS = ["0.0", "0.5", "2.25"]
COMMAS = ["0,0", "0,5", "2,250"]
MILLIS = ["0", "500", "2250"]
APART = [time.replace(" ", ",") for time in ISO]
NUMBERED = {"time": "1", "size": "2"}
EXPECTED = ([0, 500_000_000, 2_250_000_000], [100, 4808, 8])


def table(times=ISO, sizes=SIZES, header="Time,Size", separator=","):
    rows = [header.replace(",", separator), *map(separator.join, zip(times, sizes, strict=True))]
    return "\n".join(rows) + "\n"


def read(tmp_path, text, *, encoding="utf-8", speedup=1, size="size", **columns):
    path = tmp_path / "trace.csv"
    path.write_bytes(text.encode(encoding))
    named = {key if "_" in key else f"{key}_column": value for key, value in columns.items()}
    return trace_file.read(Trace(str(path), size_column=size, speedup=speedup, **named))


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
    "spaces alone": (table(EPOCH, separator="   "), {}),
    "spaces, with dates": (table(separator=" "), {}),
    "spaces, with zones": (table([f"{time} +0100" for time in ISO], separator=" "), {}),
    "spaces and a title": ("The time of each call\n# x\n# " + table(EPOCH, separator=" "), {}),
    "spaces and a unit": (table(MILLIS, header="time (ms),size", separator=" "), {}),
    "spaces, no header": (table(OFFSETS, header="", separator=" "), NUMBERED),
    "spaces, dates, no header": (table(header="", separator=" "), {"time": "1", "size": "3"}),
    "spaces, dates, numbered": (table(separator=" "), NUMBERED),
    "spaces, decimal commas": (table(COMMAS, separator=" "), {}),
    "spaces, decimal commas, no header": (table(COMMAS, header="", separator=" "), NUMBERED),
    "tabs, decimal commas": (table(COMMAS, separator="\t"), {}),
    "date beside time": (table(APART, header="Date,Time,Size"), {}),
    "date beside clock": (table(APART, header="Date,Clock,Size"), {}),
    "dated title": ("Date,2024-03-05\n" + table(), {}),
    "compact": (
        table(["20240305095959.5", "20240305100000.0", "20240305100001.75"]),
        {"time_format": "%Y%m%d%H%M%S.%f"},
    ),
    "six digits": (table(["181559", "181559.5", "181561.25"]), {}),
    "time of day": (table([time[11:] for time in ISO]), {"time_format": "%H:%M:%S.%f"}),
    "kilobytes": (table(sizes=["0.1", "4.808", "0.003"], header="time,size_kb"), {"size": "2"}),
    "a cell's own unit": (table(sizes=["0.1", "4.808", "3 B"], header="time,kB"), {"size": "kb"}),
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
    (table(["202311161859", "202311161900", "202311161901"]), {}, "--time-format '%Y%m%d%H%M' "),
    (table(["20231116181559"] * 3), {}, "--time-format '%Y%m%d%H%M%S' "),
    (table(["231116181559"] * 3), {}, "--time-format '%y%m%d%H%M%S' "),
    (table(["2023111618", "2023111619", "2023111700"]), {}, "--time-format '%Y%m%d%H' "),
    (table(["20231130", "20231201", "20231202"]), {}, "line 2: the time '20231130' may be"),
    (table(["181559.5", "181600.0", "181601.5"]), {}, "--time-format '%H%M%S.%f' "),
    (table(["20231116181559123"] * 3), {}, "not a Unix time"),
    (table(["161120231859"] * 3), {}, "or '%d%m%Y%H%M' "),
    (table(["202311161859"] * 3), {"time_format": "%Y%m%d%H%M%S"}, "does not match"),
    (table(["23:59:59", "00:00:01", "00:00:02"]), {"time_format": "%H:%M:%S"}, "wrapped round"),
    (table(["12:59", "01:00", "01:01"]), {"time_format": "%I:%M"}, "needs %p"),
    (table([EPOCH[0], "0", EPOCH[2]]), {}, "line 3: the time '0' is over 20 years from"),
    (table(MILLIS, header="time_ticks,size"), {"time": "1"}, "'time_ticks' is unclear"),
    (table(MILLIS, header="time (100 ns),size"), {"time": "1"}, "'time (100 ns)' is unclear"),
    (table(MILLIS, header="interarrival_ms,size"), {"time": "1"}, "the gaps between arrivals"),
    (table(header="time,size_bits"), {"size": "size_bits"}, "Convert the column to bytes"),
    (table(header="time,size_mb"), {"size": "2"}, "'100', in units of 1,000,000 bytes, is not"),
    (table(["500", "1.250", "2.000"], separator=";"), {}, "Write it as 1250 or as 1.2500"),
    (table(["500", "1,250", "2,000"], separator=";"), {}, "line 3: the time '1,250' is amb"),
    (table(["0,5", "1.250", "2.000"], separator="\t"), {}, "line 3: the time '1.250' is amb"),
    (table(sizes=["1", '"1,250"', "2"], header="time,kb"), {"size": "2"}, "'1,250' is amb"),
    (table(MILLIS, header="time,arrival"), {}, "columns 1 and 2 could both hold the times"),
    (table(MILLIS), {"size": "time"}, "which holds the times"),
    ("id,time,size\na,1,8\nb,2,8\nTotal,3,16\n", {}, "line 4: 'Total' marks a summary"),
    (table() + table(header="Time,Id,Size"), {}, "line 5: this header differs"),
    (table(header="") + table(), {}, "line 2 has data above the header on line 5"),
    (table(["NaN", "1", "2"], header=""), NUMBERED, "line 2: 'NaN' is not a time"),
    ("time id size\n1 a 100\n2 200\n", {}, "line 3: its spaces make 2 cells"),
    (table(EPOCH, header="When,Size", separator=" "), {}, "Line 1 has 'When', 'Size'"),
    (table(EPOCH, separator="^"), {}, "Separate columns with commas, semicolons"),
    ('{"time": 1, "size": 2}\n', {}, "it is JSON"),
]


@pytest.mark.parametrize(("text", "options", "cause"), REFUSALS, ids=[x[2] for x in REFUSALS])
def test_a_refusal_names_the_line_and_the_cause(tmp_path, text, options, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(tmp_path, text, **options)


@pytest.mark.parametrize(
    ("heading", "seconds"),
    [
        *((heading, 1e-3) for heading in ("timeMs", "TIMEMS", "Time [msec]", "timestamp_millis")),
        *((heading, 1e-6) for heading in ("time (µs)", "arrival_time_us", "timeMicroseconds")),
        ("ms_since_start", 1e-3),
        ("arrival_min", 60),
        ("Time (hours)", 3600),
        *((heading, 1) for heading in ("min_time", "time_of_day", "times", "Time(s)", "items")),
    ],
)
def test_a_heading_gives_the_unit_of_time(tmp_path, heading, seconds):
    facts, _ = read(tmp_path, f"{heading}\n0\n1\n", time=heading, size=None)
    assert facts.seconds == seconds


@pytest.mark.parametrize(
    ("heading", "size"),
    [
        *((heading, 2000) for heading in ("size_kb", "sizeKB", "SIZEKB", "kilobytes", "kb_sent")),
        *((heading, 2048) for heading in ("Size (KiB)", "bodyKiB", "size_k")),
        ("payload [MB]", 2_000_000),
        *((heading, 2) for heading in ("size", "Bytes", "ContextTokens", "m_length", "block_size")),
    ],
)
def test_a_heading_gives_the_unit_of_size(tmp_path, heading, size):
    facts, _ = read(tmp_path, f"time,{heading}\n0,2\n1,0\n", size=heading)
    assert facts.body_bytes == size


def test_compact_times_are_read_by_the_pattern_that_the_refusal_gives(tmp_path):
    text = "time\n202311161859\n202311161900\n"
    with pytest.raises(InputError) as refusal:
        read(tmp_path, text, size=None)
    pattern = re.search("--time-format '(.*?)'", str(refusal.value))[1]
    assert read(tmp_path, text, size=None, time_format=pattern)[0].seconds == 60


@pytest.mark.parametrize(
    ("ending", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma), ("zst", zstd)]
)
def test_a_compressed_trace_is_read_unless_it_is_damaged(tmp_path, ending, module):
    def read_as(name, data):
        (tmp_path / name).write_bytes(data)
        return trace_file.read(Trace(str(tmp_path / name), size_column="size", speedup=1))

    name, packed = f"calls.csv.{ending}", module.compress(table().encode())
    facts, replay = read_as(name, packed)
    assert replay == read(tmp_path, table())[1]
    assert trace_file.workload_for(facts, replay, None).name == "calls"
    for damaged in (packed[:-9], packed[:4] + bytes(34) + packed[38:], table().encode()):
        with pytest.raises(InputError, match="cannot be decompressed"):
            read_as(name, damaged)
    with pytest.raises(InputError, match="If it is compressed, its name must end in"):
        read_as("calls.csv", packed)


def test_a_speedup_divides_the_times(tmp_path):
    assert arrivals(tmp_path, table(), speedup=10, size=None) == ([0, 50_000_000, 225_000_000], [])


def test_by_default_a_long_trace_is_fitted_into_a_few_seconds(tmp_path):
    facts, _ = read(tmp_path, table(["0", "1", "3600"]), speedup=None)
    assert (facts.rows, facts.seconds, facts.speedup, facts.body_bytes) == (3, 3600, 1200, 4911)


def test_a_workload_is_stretched_to_the_end_of_its_trace(tmp_path):
    facts, replay = read(tmp_path, table())
    base = definition.parse("[[phase]]\nseconds = 1\npublish = 9\nconsume = 5", "w")
    (phase,) = trace_file.workload_for(facts, replay, base).phase
    assert (phase.publish, phase.consume) == (0, 5)
    assert 2.25 < phase.seconds < 2.26


# ---- More than times and sizes ----

RICH = """time;Queue;prio;TTL (ms);service
2;b;0;;1,5
0;mail;7;250;20 ms
2;mail;;never;0
"""
RICH_COLUMNS = {"queue": "queue", "priority": "prio", "ttl": "ttl (ms)", "service": "5"}


def test_each_message_has_its_queue_priority_ttl_and_service_time(tmp_path):
    facts, replay = read(tmp_path, RICH, size=None, speedup=2, **RICH_COLUMNS)
    names = ("due", "queues", "priorities", "ttls", "services")
    assert [array("q", getattr(replay, name)).tolist() for name in names] == [
        [0, 10**9, 10**9 + 1],
        [1, 0, 1],
        [7, 0, 0],
        [125_000_000, -1, -1],
        [10_000_000, 750_000_000, 0],
    ]
    workload = trace_file.workload_for(facts, replay, None)
    assert (workload.queues, workload.priority, workload.expires) == (2, (0, 7), True)
    assert workload.seconds > 1.75


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("soon;b;0;;1", "'soon' is not a time"),
        ("3;;0;;1", "the queue is missing"),
        ("3;b;256;;1", "the priority '256'"),
        ("3;b;0;-1;1", "the TTL '-1'"),
        ("3;b;0;;2 weeks", "the service time '2 weeks'"),
        ("3;b;0;inf;inf", "the service time 'inf'"),
        ("3;b;0;;1;9", "it has 6 cells"),
    ],
)
def test_a_bad_row_is_refused_or_else_skipped_and_counted(tmp_path, row, cause):
    options = {"size": None, **RICH_COLUMNS}
    with pytest.raises(InputError, match=f"line 5: {cause}"):
        read(tmp_path, RICH + row, **options)
    facts, replay = read(tmp_path, f"{RICH}{row}\n{row}", skip_bad_rows=True, **options)
    assert (facts.rows_skipped, facts.first_skipped.startswith(f"line 5: {cause}")) == (2, True)
    assert replay == read(tmp_path, RICH, **options)[1]


@pytest.mark.parametrize(
    ("times", "options", "cause"),
    [
        (["7", *ISO], {}, "half of its rows or more are bad"),
        (["23:58", "23:59", "23:59", "00:01"], {"time_format": "%H:%M"}, "wrapped round"),
    ],
)
def test_skipping_does_not_hide_a_trace_that_is_misread(tmp_path, times, options, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, table(times, ["9"] * 4), skip_bad_rows=True, **options)


def test_the_columns_of_a_recorded_trace_are_read_in_any_order(tmp_path):
    text = "Service (ms),Queue,Time (ms),TTL (ms),Size (bytes),Priority\n3,a,0,,50,1\n4,b,2,9,60,0"
    facts, replay = read(tmp_path, text, size=None)
    assert (facts.columns, facts.not_read) == (trace_file.FURTHER_COLUMNS, ())
    assert array("q", replay.sizes).tolist() == [50, 60]
    assert array("q", replay.services).tolist() == [3_000_000, 4_000_000]


def test_the_output_names_the_columns_that_were_not_read(tmp_path):
    facts, _ = read(tmp_path, table(APART, header="Date,Time,Size"), size=None)
    assert any(line.startswith("Not read: 'Size'. ") for line in tables._changes_to(facts))


def test_a_missing_service_time_is_drawn_from_those_of_its_queue(tmp_path):
    served = "0,a,1\n0,b,5\n0,a,2\n0,c,0\n"
    left = "1,a,\n1,b,\n1,c,\n1,never served,\n" * 50
    options = {"size": None, "queue": "q", "service": "work", "speedup": 1}
    facts, replay = read(tmp_path, f"t,q,work\n{served}{left}", **options)
    seconds = [each // 10**9 for each in array("q", replay.services)]
    assert seconds[:4] == [1, 5, 2, 0]
    assert [{*seconds[4 + at :: 4]} for at in range(4)] == [{1, 2}, {5}, {0}, {0, 1, 2, 5}]
    assert "Rows with no service time, which draw another's: 200." in tables._changes_to(facts)

    _, replay = read(tmp_path, "t,work\n0,1\n1,\n", size=None, service="work", speedup=1)
    assert array("q", replay.services).tolist() == [10**9] * 2
