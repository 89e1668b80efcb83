"""One self-contained page. Every text passes through `escape`, and plots are inert images."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from html import escape

import msgspec

from spillq.lab import _text
from spillq.lab._report import tables
from spillq.lab._report.plots import Plot
from spillq.lab._report.summary import Comparison
from spillq.lab._run.model import Results
from spillq.lab._workload.definition import Phase, Workload

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>spillq bench</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2024; background: #fff;
       max-width: 1100px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h2 { border-bottom: 2px solid #1c2024; margin-top: 3rem; }
h3 { margin: 2rem 0 .3rem; }
p { margin: .4rem 0; }
figure { margin: 2rem 0; }
img { width: 100%; }
small, .aside { color: #5c6670; }
.note { background: #fff4d6; padding: .5rem .8rem; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .6rem; text-align: right; vertical-align: top; white-space: nowrap; }
th:first-child, td:first-child { text-align: left; }
h2 ~ .aside + .scroll table { width: auto; }
tbody { border-top: 1px solid #c9cdd2; }
tbody tr:hover { background: #f3f5f7; }
small { display: block; font-size: 11px; line-height: 1.1; }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .3rem 1.2rem; }
dt { font-weight: 600; }
dd { margin: 0; }
</style>
<h1>Paging strategies compared</h1>"""

_METHOD = {
    "Load": "Open loop: one thread makes each call at a time fixed beforehand, and latency counts "
    "from that time. Each run has its own process and store, and the runs are interleaved.",
    "Repeats": "Each figure is the mean of the runs, and the small print is its 95% confidence "
    "interval. Rankings use paired t-tests, seed by seed, with Holm's correction.",
    "Budget": "Covers the store's caches, its stages and its ring, which has up to an eighth.",
    "Miss": "A delivery whose body had to be read back from the log, on demand or ahead, whether a "
    "file, the ring or a cache supplied it.",
    "Read back": "The bytes of bodies read from the log, for each byte delivered.",
    "Optimal": "The least that any strategy could have read back with the same budget, had it "
    "known the future. Each distance is from the bound for that run's own order of deliveries.",
    "Fetch": "Includes the ack or requeue, unless the workload holds deliveries.",
    "Confirm": "From the intended send until the message is known to be on disk.",
    "End to end": "From the first intended send until the ack.",
    "Lag": "The part of a latency that the generator caused: all but the time in the store's calls "
    "and the wait behind them.",
    "RSS": "Growth since just before the store was opened. All but the anonymous part is mapped "
    "files, which the kernel can drop.",
    "Amplification": "Bytes written for each body byte published, bytes read for each delivered, "
    "and the peak size of the files over the peak backlog. The figures for files leave out the "
    "ring's reads and any other engine's mapped files; the device's include them.",
    "Recovery": "The store is refilled to the run's deepest backlog and its process killed. The "
    "time is from the next open until every queue has made a delivery.",
    "LMDB": "One transaction for each call, synced as often as spillq. It takes no memory budget, "
    "keeps no checksums or delivery counts, and copies a fanout.",
}


def page(results: Results, sections: Sequence[tuple[Comparison, list[Plot]]]) -> str:
    parts = [_HEAD, f"<p><code>{escape(results.command)}</code></p>"]
    parts += [f'<p class="aside">{escape(line)}</p>' for line in tables.conditions(results)]
    if len(sections) > 1:
        links = (
            f'<a href="#w{number}">{escape(comparison.workload.name)}</a>'
            for number, (comparison, _) in enumerate(sections)
        )
        parts.append(f"<nav>{' &middot; '.join(links)}</nav>")
    for number, (comparison, plots) in enumerate(sections):
        parts.append(f'<h2 id="w{number}">{escape(comparison.workload.name)}</h2>')
        parts += _section(results, comparison, plots)
    machine = {
        name.replace("_", " ").removesuffix(" bytes"): (
            _text.size(float(value)) if name.endswith("_bytes") else str(value)
        )
        for name, value in results.machine.items()
        if value is not None
    }
    parts += ["<h2>Method</h2>", _definitions(_METHOD)]
    origin = results.provenance
    hashes = {"commit": origin.commit or "unknown", "spillq": origin.spillq}
    hashes |= {f"strategy {x}": y for x, y in origin.strategies.items() if y != origin.spillq}
    hashes |= {f"workload {name}": digest for name, digest in origin.workloads.items()}
    hashes |= {"trace": origin.trace} if origin.trace else {}
    parts += ["<h2>Commit and SHA-256 hashes</h2>", _definitions(hashes)]
    if disk := results.settings.disk:
        numbers = {name: str(value) for name, value in msgspec.structs.asdict(disk).items()}
        parts += ["<h2>Disk model</h2>", _definitions(numbers)]
    parts += ["<h2>Machine</h2>", _definitions(machine | {"started": results.started})]
    return "\n".join(parts) + "\n"


def _section(results: Results, comparison: Comparison, plots: list[Plot]) -> Iterator[str]:
    yield f"<p>{escape(comparison.workload.about)}</p>"
    yield from _workload(comparison.workload, results)
    for note in comparison.notes:
        yield f'<p class="note">{escape(note)}</p>'
    for plot in plots:
        source = f"data:image/svg+xml;base64,{base64.b64encode(plot.svg).decode()}"
        yield f'<figure><img alt="{escape(plot.title)}" src="{source}"></figure>'
    for table in tables.tables_of(comparison, results.settings):
        yield f"<h3>{escape(table.title)}</h3>{_table(table)}"
    if rankings := tables.rankings_of(comparison):
        key = escape(tables.key_to_rankings(results.settings))
        yield f'<h3>Rankings</h3><p class="aside">{key}</p>{_definitions(dict(rankings))}'


def _workload(workload: Workload, results: Results) -> Iterator[str]:
    """In the words of its TOML file, without what a trace has replaced."""
    trace = results.settings.trace
    hidden = {"name", "about", "phase"} | ({"arrivals"} if trace else set())
    hidden |= {"body" if name == "size" else name for name in trace.columns} if trace else set()
    options = ", ".join(
        f"{key} = {msgspec.json.encode(value).decode()}"
        for key, value in msgspec.structs.asdict(workload).items()
        if key not in hidden and value is not None
    )
    yield f'<p class="aside"><code>{escape(options)}</code></p>'
    default = Phase(seconds=0)
    keys = [
        key
        for key in dict.fromkeys(("name", *Phase.__struct_fields__))
        if any(getattr(phase, key) != getattr(default, key) for phase in workload.phase)
    ]
    rows = [[tables.Cell(_plain(getattr(phase, key))) for key in keys] for phase in workload.phase]
    yield _table(tables.Table("", ["phase" if key == "name" else key for key in keys], [rows]))


def _plain(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return str(value or tables.ABSENT)


def _table(table: tables.Table) -> str:
    def cell(cell: tables.Cell) -> str:
        spread = f"<small>{escape(cell.interval)}</small>" if cell.interval else ""
        return f"<td>{escape(cell.value)}{spread}</td>"

    headings = (heading.replace("-\n", "-") for heading in table.headings)
    head = "".join(f"<th>{escape(heading)}</th>" for heading in headings)
    body = "".join(
        "<tbody>" + "".join(f"<tr>{''.join(map(cell, row))}</tr>\n" for row in rows) + "</tbody>"
        for rows in table.groups
    )
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead>{body}</table></div>'


def _definitions(entries: Mapping[str, str]) -> str:
    items = (f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>\n" for term, text in entries.items())
    return f"<dl>{''.join(items)}</dl>"
