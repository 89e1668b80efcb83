"""A whole comparison, from what was asked to what was found."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from spillq import parse_size
from spillq.lab import _text
from spillq.lab._errors import ChoiceError
from spillq.lab._report import terminal
from spillq.lab._run import machine, runner, strategies
from spillq.lab._run.model import Results, Settings
from spillq.lab._workload import definition, trace_file
from spillq.lab._workload.definition import Workload
from spillq.lab._workload.replay import Replay, TraceFacts

FORMAT = 1
DEFAULT_WORKLOAD = "burst"
DEFAULT_BUDGETS = ("8MiB", "32MiB", "128MiB")
DEFAULT_REPEATS = 2
BUDGET_RANGE = (64 << 10, 1 << 40)
MAX_RUNS = 10_000


@dataclass(frozen=True)
class Request:
    workloads: Sequence[str]
    strategies: Sequence[str]
    budgets: Sequence[str]
    repeats: int | None
    seed: int
    sync: Literal["background", "always"]
    cold: bool
    virtual: bool
    scale: float
    load: float
    trace: Path | None
    time_column: str | None
    size_column: str | None
    time_format: str | None
    speedup: float | None
    directory: Path


class Bench:
    """Making one checks the whole request, so that nothing is refused after a long wait."""

    def __init__(self, request: Request) -> None:
        self._directory = request.directory
        self._check_options(request)
        trace, self._replay = self._read_trace(request)
        self._workloads = self._load_workloads(request, trace)
        self._settings = Settings(
            strategies=strategies.choose(request.strategies),
            budgets=tuple(sorted(set(map(_budget, request.budgets or DEFAULT_BUDGETS)))),
            repeats=request.repeats or (1 if request.virtual else DEFAULT_REPEATS),
            seed=request.seed,
            sync=request.sync,
            cold=request.cold,
            virtual=request.virtual,
            trace=trace,
        )
        contenders = len(self._settings.strategies) * len(self._settings.budgets)
        if len(self._workloads) * contenders * self._settings.repeats > MAX_RUNS:
            raise ChoiceError(f"That is more than {MAX_RUNS:,} runs.")

    @staticmethod
    def _check_options(request: Request) -> None:
        of_trace = (request.time_column, request.size_column, request.time_format, request.speedup)
        if request.trace is None and any(option is not None for option in of_trace):
            raise ChoiceError(
                "--time-column, --size-column, --time-format and --speedup need --trace."
            )
        if request.cold and request.virtual:
            raise ChoiceError("--cold changes only timings, and --virtual takes none.")
        file_system, _ = machine.mount_of(request.directory)
        if request.cold and file_system in machine.IN_MEMORY:
            raise ChoiceError(f"--cold needs a disk, not {file_system}. Name one with --dir.")

    @staticmethod
    def _read_trace(request: Request) -> tuple[TraceFacts | None, Replay | None]:
        if request.trace is None:
            return None, None
        columns = trace_file.Columns(request.time_column, request.size_column, request.time_format)
        return trace_file.read(request.trace, columns, request.speedup)

    @staticmethod
    def _load_workloads(request: Request, trace: TraceFacts | None) -> list[Workload]:
        named = list(dict.fromkeys(request.workloads))
        if "all" in named:
            named = list(dict.fromkeys([*definition.built_in_names(), *named]))
            named.remove("all")
        if trace and not named:
            if (request.scale, request.load) != (1, 1):
                raise ChoiceError("--scale and --load change a workload. A trace takes --speedup.")
            workloads = [trace_file.workload_for(trace, None)]
        else:
            workloads = [
                definition.scaled(definition.load(name), length=request.scale, load=request.load)
                for name in named or [DEFAULT_WORKLOAD]
            ]
            if trace:
                workloads = [trace_file.workload_for(trace, workload) for workload in workloads]
        names = [workload.name for workload in workloads]
        for workload in workloads:
            definition.check_size(workload, trace.rows if trace else workload.messages)
            if names.count(workload.name) > 1:
                raise ChoiceError(
                    f"Two workloads are named {workload.name!r}. Give one another `name`."
                )
        return workloads

    def run(self, command: str) -> Results:
        """After Ctrl-C it returns the runs that had ended, if any had: they may be hours' work."""
        planned = list(runner.plan(self._workloads, self._settings))
        results = Results(
            format=FORMAT,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            command=_text.printable(command),
            machine=machine.describe(self._directory),
            settings=self._settings,
            workloads=self._workloads,
            planned_runs=len(planned),
            runs=[],
        )
        dismissed: set[str] = set()
        try:
            with terminal.progress_of(len(planned)) as begin:
                for workload, run in planned:
                    begin(run)
                    if run.strategy not in dismissed:
                        runner.carry_out(
                            run, workload, self._replay, self._settings, self._directory
                        )
                    if run.dismissed:
                        dismissed.add(run.strategy)
                    results.runs.append(run)
        except KeyboardInterrupt:
            if not results.runs:
                raise
        results.runs = runner.withdraw_dismissed(results.runs)
        return results


def _budget(text: str) -> int:
    try:
        budget = parse_size(text)
    except ValueError as error:
        raise ChoiceError(f"--budget: {error}.") from None
    least, most = BUDGET_RANGE
    if not least <= budget <= most:
        raise ChoiceError(
            f"--budget must be from {_text.size(least)} to {_text.size(most)}, not "
            f"{_text.size(budget)}. Give it a unit, as in 64MiB."
        )
    return budget
