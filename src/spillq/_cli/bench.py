"""`spillq bench`. The lab is imported only when it is used, since it is an optional extra."""

import math
import shlex
import signal
import sys
import time
from pathlib import Path
from typing import Any

import click

from spillq._cli import terminal
from spillq._cli.exits import CommandError, Exit, abandon_stdout, explain, fail
from spillq._cli.extras import require_extra

_LAB_MODULES = ("hdrh", "lmdb", "matplotlib", "numpy", "rich")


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
    help="v1, lazy, v2, lmdb, v1:OPTION=NUMBER, FILE.py:CLASS, MODULE:CLASS or LIBRARY.so. "
    "May be repeated. The first four all run, unless some of them are named.",
)
@click.option(
    "--budget",
    "budgets",
    multiple=True,
    metavar="SIZE",
    help="A memory budget. May be repeated. By default 8MiB, 32MiB and 128MiB.",
)
@click.option(
    "--repeats",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Runs of each, with consecutive seeds. By default 2, or 1 in virtual time.",
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=1, metavar="N", help="By default 1.")
@click.option(
    "--sync",
    type=click.Choice(["background", "always"]),
    default="background",
    help="As in spillq.open. LMDB is synced to match.",
)
@click.option("--cold", is_flag=True, help="Keep the store's files out of the page cache.")
@click.option("--virtual", is_flag=True, help="Virtual time: the same counters on every run.")
@click.option(
    "--scale", type=_Factor(), default=1.0, metavar="X", help="Multiply each phase's length."
)
@click.option("--load", type=_Factor(), default=1.0, metavar="X", help="Multiply each rate.")
@click.option(
    "--trace",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Take the arrivals from this CSV file, which may be a .gz, .bz2 or .xz.",
)
@click.option("--time-column", metavar="NAME", help="The trace's times, by heading or number.")
@click.option("--size-column", metavar="NAME", help="The trace's body sizes, by heading or number.")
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
@click.option("--json", "as_json", is_flag=True, help="Print the results in JSON, not as tables.")
def bench(out: Path | None, show: str | None, as_json: bool, **request: Any) -> None:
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
        code = _compare(request, out, as_json) if show is None else _show(show)
        sys.stdout.flush()
    except BrokenPipeError:
        code = abandon_stdout()
    except ChoiceError as error:
        fail(Exit.USAGE, str(error), as_json)
    except InputError as error:
        fail(Exit.BAD_INPUT, str(error), as_json)
    except (CommandError, OSError, MemoryError, KeyboardInterrupt) as error:
        fail(*explain(error, request["directory"]), as_json)
    finally:
        signal.signal(signal.SIGTERM, handler)
    sys.exit(code)


def _show(name: str) -> Exit:
    from spillq.lab._workload.definition import built_in_text

    sys.stdout.write(built_in_text(name))
    return Exit.OK


def _compare(request: dict[str, Any], out: Path | None, as_json: bool) -> Exit:
    require_extra("bench", "lab", _LAB_MODULES)
    from spillq.lab._bench import Bench, Request

    comparison = Bench(Request(**request))
    from spillq.lab._report import files, summary
    from spillq.lab._report.terminal import show as show_tables

    out = out or Path(time.strftime("spillq-bench-%Y%m%d-%H%M%S"))
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    try:
        results = comparison.run(_command_line())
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
    return Exit.SYSTEM if any(run.error for run in results.runs) else Exit.OK


def _command_line() -> str:
    """The arguments that repeat the comparison, without those that only say where its files go."""
    context, words = click.get_current_context(), ["spillq", "bench"]
    for parameter in context.command.params:
        name = parameter.name or ""
        given = context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        if given and name not in ("directory", "out", "as_json"):
            value = context.params[name]
            for each in value if isinstance(value, tuple) else [value]:
                words += parameter.opts if isinstance(parameter, click.Option) else []
                words += [] if each is True else [str(each)]
    return shlex.join(words)
