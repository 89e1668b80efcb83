"""`spillq bench`. The lab is imported only when it is used, since it is an optional extra."""

import math
import os
import shlex
import signal
import sys
import time
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from spillq._cli import paths, terminal
from spillq._cli.exits import CommandError, Exit, abandon_stdout, explain, fail
from spillq._cli.extras import require_extra

_LAB_MODULES = ("hdrh", "lmdb", "matplotlib", "numpy", "rich", "scipy")
_OF_A_TRACE = (
    "time_column",
    "time_format",
    "size_column",
    "queue_column",
    "priority_column",
    "ttl_column",
    "service_column",
    "consumers",
    "speedup",
    "skip_bad_rows",
)
# These say only where the stores and the results go.
_PLACES = ("directory", "out", "as_json")


class _Factor(click.FloatRange):
    def __init__(self) -> None:
        super().__init__(0.001, 1_000_000)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail("it must be a number.", param, ctx)
        return number


@click.command()
@click.argument("workloads", nargs=-1, metavar="[WORKLOAD]...")
@click.option(
    "--strategy",
    "strategies",
    multiple=True,
    metavar="NAME",
    help="v1, lazy, v2, lmdb, trickle, optimal, FILE.py:CLASS, MODULE:CLASS or LIBRARY.so, with "
    "any parameters after it, as in v1:embed_below=0. May be repeated. The first four all run, "
    "unless some of them are named.",
)
@click.option(
    "--budget",
    "budgets",
    multiple=True,
    metavar="SIZE",
    help="A memory budget. May be repeated. By default, three that suit the peak backlog.",
)
@click.option(
    "--sweep",
    "sweeps",
    multiple=True,
    metavar="NAME=VALUES",
    help="Try each value of a parameter, as in share=0.25,0.5, or each doubling, as in "
    "budget=1MiB..64MiB. May be repeated.",
)
@click.option(
    "--repeats",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Runs of each, with consecutive seeds. By default 3, or 1 in virtual time.",
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=1, metavar="N", help="By default 1.")
@click.option(
    "--sync",
    type=click.Choice(["background", "always"]),
    default="background",
    help="As in spillq.open. LMDB is synced to match.",
)
@click.option("--cold", is_flag=True, help="Keep the store's files out of the page cache.")
@click.option("--virtual", is_flag=True, help="Virtual time: the same figures on every run.")
@click.option(
    "--disk",
    metavar="MODEL",
    help="What calls cost in virtual time, which this implies: nvme (the default), cloud, hdd, "
    "none, or a file from --calibrate.",
)
@click.option(
    "--scale", type=_Factor(), default=1.0, metavar="X", help="Multiply each phase's length."
)
@click.option("--load", type=_Factor(), default=1.0, metavar="X", help="Multiply each rate.")
@click.option(
    "--trace",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Take the arrivals from this CSV file, which may be a .gz, .bz2, .xz or .zst.",
)
@click.option("--time-column", metavar="NAME", help="The trace's times, by heading or number.")
@click.option("--size-column", metavar="NAME", help="The trace's body sizes, by heading or number.")
@click.option("--queue-column", metavar="NAME", help="The trace's names of queues.")
@click.option("--priority-column", metavar="NAME", help="The trace's priorities, from 0 to 255.")
@click.option("--ttl-column", metavar="NAME", help="The trace's times to live.")
@click.option("--service-column", metavar="NAME", help="The trace's times from fetch to ack.")
@click.option(
    "--consumers",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="How many of the trace's messages each queue serves at once. By default 1.",
)
@click.option("--skip-bad-rows", is_flag=True, help="Skip and count the trace's bad rows.")
@click.option(
    "--time-format", metavar="FORMAT", help="ns, us, ms, s, min, h, days, or a strptime pattern."
)
@click.option(
    "--speedup",
    type=_Factor(),
    metavar="X",
    help="Replay the trace this much faster. By default it takes a few seconds.",
)
@click.option(
    "--dir",
    "directory",
    type=click.Path(exists=True, file_okay=False, writable=True, path_type=Path),
    default=".",
    help="Where the stores are made, and so which disk is measured. By default, here.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Where the results go. By default, a new spillq-bench-DATE-TIME.",
)
@click.option("--show", metavar="WORKLOAD", help="Print a built-in workload's TOML, and stop.")
@click.option(
    "--calibrate",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Measure the disk of --dir, write its model to this file for --disk, and stop.",
)
@click.option(
    "--reproduce",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run the comparison of this results.json again.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the results in JSON, not as tables.")
def bench(
    directory: Path,
    out: Path | None,
    show: str | None,
    calibrate: Path | None,
    reproduce: Path | None,
    as_json: bool,
    **request: Any,
) -> None:
    """Compare paging strategies under load.

    \b
    A WORKLOAD is a TOML file, `all`, or one of:
      burst (the default), steady, slow-consumer, fanout, requeue-storm,
      mixed-ttl, many-queues, retry, retry-backoff
    """
    from spillq.lab._errors import ChoiceError, InputError

    # So that the run's process is ended and its store removed, as after Ctrl-C.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if show is not None:
            code = _show(show)
        elif calibrate:
            code = _calibrate(directory, calibrate)
        else:
            code = _compare(request, reproduce, directory, out, as_json)
        sys.stdout.flush()
    except BrokenPipeError:
        code = abandon_stdout()
    except ChoiceError as error:
        fail(Exit.USAGE, str(error), as_json)
    except InputError as error:
        fail(Exit.BAD_INPUT, str(error), as_json)
    except (CommandError, OSError, MemoryError, KeyboardInterrupt) as error:
        fail(*explain(error, directory), as_json)
    finally:
        signal.signal(signal.SIGTERM, handler)
    sys.exit(code)


def _show(name: str) -> Exit:
    from spillq.lab._workload.definition import built_in_text

    sys.stdout.write(built_in_text(name))
    return Exit.OK


def _calibrate(directory: Path, target: Path) -> Exit:
    _refuse_beside("calibrate", ("directory",))
    require_extra("bench", "lab", _LAB_MODULES)
    from msgspec.structs import replace

    from spillq.lab import _disk
    from spillq.lab._errors import InputError
    from spillq.lab._run.calibration import calibrate

    paths.check_new_file(target, replace=True)
    if target.is_file() and target.stat().st_size:
        try:
            _disk.load(str(target.absolute()))
        except InputError:
            cause = f"{str(target)!r} exists, and is not a disk model. Name another file."
            raise CommandError(Exit.USAGE, cause) from None
    is_busy = os.getloadavg()[0] > len(os.sched_getaffinity(0)) / 2
    text = _disk.as_toml(replace(calibrate(directory), name=target.stem[:60]))
    target.write_text(text, "utf-8")
    sys.stdout.write(text)
    terminal.show(f"To use this model, add --disk {shlex.quote(str(target))}.", err=True)
    if is_busy:
        terminal.show("The machine was busy, so measure again when it is idle.", err=True)
    return Exit.OK


def _refuse_beside(option: str, allowed: tuple[str, ...]) -> None:
    for parameter in _given():
        if parameter.name not in (option, *allowed):
            other = parameter.opts[0] if isinstance(parameter, click.Option) else "a workload"
            raise CommandError(Exit.USAGE, f"--{option} cannot go with {other}.")


def _with_trace(request: dict[str, Any]) -> dict[str, Any]:
    of_trace = {name: request.pop(name) for name in _OF_A_TRACE}
    if request["trace"]:
        return request | {"trace": of_trace | {"path": request["trace"]}}
    for parameter in _given():
        if parameter.name in of_trace:
            raise CommandError(Exit.USAGE, f"Options such as {parameter.opts[0]} need --trace.")
    return request


def _compare(
    request: dict[str, Any], again: Path | None, directory: Path, out: Path | None, as_json: bool
) -> Exit:
    require_extra("bench", "lab", _LAB_MODULES)
    from spillq.lab import _bench, _request

    earlier = None
    if again:
        _refuse_beside("reproduce", _PLACES)
        earlier = _bench.read_results(again)
        comparison = _bench.prepare_again(earlier, directory)
    else:
        comparison = _bench.prepare(_request.checked(**_with_trace(request)), directory)
    from spillq.lab._report import files, summary
    from spillq.lab._report.terminal import show as show_tables

    out = out or Path(time.strftime("spillq-bench-%Y%m%d-%H%M%S"))
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    try:
        results = comparison.run(earlier.command if earlier else _command_line())
    except BaseException:
        if is_new:
            out.rmdir()
        raise
    summaries = summary.compare(results)
    files.write(out, results, summaries)
    if as_json:
        terminal.show_json(files.as_document(results, summaries))
    else:
        show_tables(results, summaries)
        terminal.show()
        terminal.show(f"The plots are in {out / files.REPORT}, beside the results in JSON and CSV.")
    if results.interrupted:
        return Exit.INTERRUPTED
    if earlier and results.provenance.spillq != earlier.provenance.spillq:
        click.echo("The earlier results came from another build of spillq.", err=True)
    if earlier and results.settings.virtual:
        if differing := _bench.what_differs(earlier, results):
            click.echo(f"These figures came out differently: {', '.join(differing)}.", err=True)
            return Exit.DAMAGED
        click.echo("Every figure of every run came out the same.", err=True)
    return Exit.SYSTEM if any(run.error for run in results.runs) else Exit.OK


def _given() -> list[click.Parameter]:
    context = click.get_current_context()
    return [
        parameter
        for parameter in context.command.params
        if context.get_parameter_source(parameter.name or "") is ParameterSource.COMMANDLINE
    ]


def _command_line() -> str:
    values, words = click.get_current_context().params, ["spillq", "bench"]
    for parameter in _given():
        if parameter.name not in _PLACES:
            value = values[parameter.name or ""]
            for each in value if isinstance(value, tuple) else [value]:
                words += parameter.opts if isinstance(parameter, click.Option) else []
                words += [] if each is True else [str(each)]
    return shlex.join(words)
