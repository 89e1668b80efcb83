"""A whole comparison, from what was asked to what was found."""

import contextlib
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from spillq import parse_size
from spillq.lab import _disk, _text
from spillq.lab._errors import ChoiceError, InputError, RunError
from spillq.lab._report import terminal
from spillq.lab._request import MAX_REPEATS, Request
from spillq.lab._run import machine, provenance, runner, strategies, sweeps
from spillq.lab._run.model import Results, Settings
from spillq.lab._workload import definition, trace_file
from spillq.lab._workload.definition import Workload
from spillq.lab._workload.replay import Replay, TraceFacts

FORMAT = 2
DEFAULT_WORKLOAD = "burst"
DEFAULT_DISK = "nvme"
DEFAULT_REPEATS = 3
BUDGET_RANGE = (64 << 10, 1 << 40)
BYTES_BESIDE_A_BODY = 256  # about what a message in RAM takes in the stages and the index
MAX_RUNS = 10_000
MAX_RESULTS_SIZE = 4 << 30


class Bench:
    """Making one checks all that it needs, so that nothing is refused after a long wait."""

    def __init__(
        self, settings: Settings, workloads: list[Workload], replay: Replay | None, directory: Path
    ) -> None:
        self._settings, self._workloads = settings, workloads
        self._replay, self._directory = replay, directory
        file_system, _ = machine.mount_of(directory)
        if settings.cold and file_system in machine.IN_MEMORY:
            raise ChoiceError(f"--cold needs a disk, not {file_system}. Name one with --dir.")
        entrants = {x: strategies.load_quietly(spec) for x, spec in settings.strategies.items()}
        for workload in workloads:
            for label, entrant in entrants.items():
                if workload.expires and not entrant.engine.has_ttl:
                    raise ChoiceError(f"{label} has no times to live, and {workload.name} has.")
                if max(workload.priority) and not entrant.engine.has_priorities:
                    raise ChoiceError(f"{label} has no priorities, and {workload.name} has.")
        self.provenance = provenance.of(
            {label: entrant.source for label, entrant in entrants.items()},
            workloads,
            Path(settings.trace.request.path) if settings.trace else None,
        )

    def run(self, command: str, *, shows_progress: bool = True) -> Results:
        """After Ctrl-C it returns the runs that had ended, if any had: they may be hours' work."""
        planned = list(runner.plan(self._workloads, self._settings))
        results = Results(
            format=FORMAT,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            command=_text.printable(command),
            machine=machine.describe(self._directory),
            provenance=self.provenance,
            settings=self._settings,
            workloads=self._workloads,
            planned_runs=len(planned),
            runs=[],
        )
        dismissed: set[str] = set()
        progress = terminal.progress_of(len(planned))
        try:
            with progress if shows_progress else contextlib.nullcontext(repr) as begin:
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


# ---- A new comparison ----


def prepare(request: Request, directory: Path) -> Bench:
    virtual = request.virtual or request.disk is not None
    if request.cold and virtual:
        raise ChoiceError("--cold changes only timings on a real disk, and not in virtual time.")
    trace, replay = trace_file.read(request.trace) if request.trace else (None, None)
    workloads = _load_workloads(request, trace, replay)
    swept = sweeps.parse(request.sweeps)
    budgets = set(map(_budget, (*request.budgets, *swept.pop(sweeps.BUDGET, ()))))
    chosen, variants = strategies.choose(request.strategies, swept)
    disk = request.disk or DEFAULT_DISK
    settings = Settings(
        strategies=chosen,
        budgets=tuple(sorted(budgets)),
        repeats=request.repeats or (1 if virtual else DEFAULT_REPEATS),
        seed=request.seed,
        sync=request.sync,
        cold=request.cold,
        virtual=virtual,
        trace=trace,
        disk=(_disk.load(disk) if isinstance(disk, str) else disk) if virtual else None,
        variants=variants,
        without_budget=tuple(
            label
            for label, spec in chosen.items()
            if not strategies.load_quietly(spec).engine.takes_budget
        ),
    )
    _check_runs(settings, workloads)
    if not budgets:
        by_workload = {x.name: _budgets_for(x, replay, request.seed) for x in workloads}
        every = tuple(sorted({budget for each in by_workload.values() for budget in each}))
        settings = replace(settings, budgets=every, chosen_budgets=by_workload)
    return Bench(settings, workloads, replay, directory)


def _check_runs(settings: Settings, workloads: Sequence[Workload]) -> None:
    budgets = sum(len(settings.budgets_of(workload.name)) or 3 for workload in workloads)
    if budgets * len(settings.strategies) * settings.repeats > MAX_RUNS:
        raise ChoiceError(f"That is more than {MAX_RUNS:,} runs.")


def _load_workloads(
    request: Request, trace: TraceFacts | None, replay: Replay | None
) -> list[Workload]:
    named = list(dict.fromkeys(request.workloads))
    if "all" in named:
        named = list(dict.fromkeys([*definition.built_in_names(), *named]))
        named.remove("all")
    if trace and replay and not named:
        if (request.scale, request.load) != (1, 1):
            raise ChoiceError("--scale and --load change a workload. A trace takes --speedup.")
        workloads = [trace_file.workload_for(trace, replay, None)]
    else:
        workloads = [
            definition.scaled(definition.load(name), length=request.scale, load=request.load)
            for name in named or [DEFAULT_WORKLOAD]
        ]
        if trace and replay:
            workloads = [trace_file.workload_for(trace, replay, each) for each in workloads]
    _check_workloads(workloads, trace)
    return workloads


def _check_workloads(workloads: Sequence[Workload], trace: TraceFacts | None) -> None:
    names = [workload.name for workload in workloads]
    for workload in workloads:
        definition.check_size(workload, trace.rows if trace else workload.messages)
        if names.count(workload.name) > 1:
            raise ChoiceError(
                f"Two workloads are named {workload.name!r}. Give one another `name`."
            )


def _budget(given: str | int) -> int:
    try:
        budget = parse_size(given) if isinstance(given, str) else given
    except ValueError as error:
        raise ChoiceError(f"--budget: {error}.") from None
    least, most = BUDGET_RANGE
    if not least <= budget <= most:
        raise ChoiceError(
            f"--budget must be from {_text.size(least)} to {_text.size(most)}, not "
            f"{_text.size(budget)}. Give it a unit, as in 64MiB."
        )
    return budget


def _budgets_for(workload: Workload, replay: Replay | None, seed: int) -> tuple[int, ...]:
    """One that holds the peak backlog with room to spare, and two that cannot hold it."""
    try:
        peaks = runner.dry_run(workload, replay, seed)
    except RunError as error:
        raise InputError(f"Workload {workload.name!r}: {error}") from None
    backlog = (peaks["peak_backlog_bytes"] or 0) + BYTES_BESIDE_A_BODY * (peaks["peak_ready"] or 0)
    too_small = 1 << max(0, math.ceil(math.log2(max(1, backlog))) - 1)
    least, most = BUDGET_RANGE
    ample = max(4 * too_small, _text.MIB)
    return tuple(sorted({min(most, max(least, x)) for x in (too_small // 4, too_small, ample)}))


# ---- An earlier one ----


def read_results(path: Path) -> Results:
    try:
        if path.stat().st_size > MAX_RESULTS_SIZE:
            raise InputError(f"it is larger than {_text.size(MAX_RESULTS_SIZE)}")
        data = path.read_bytes()
        found = msgspec.json.decode(data, type=_Versioned).format
        if found != FORMAT:
            raise InputError(f"its format is {found}, and this release reads only {FORMAT}")
        results = msgspec.json.decode(data, type=Results)
    except (InputError, msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InputError(
            f"{str(path)!r} is not the results.json of a comparison: {error}."
        ) from None
    named = (results.settings.strategies.keys(), [x.name + x.about for x in results.workloads])
    phases = (phase.name for workload in results.workloads for phase in workload.phase)
    if not all(text.isprintable() for texts in (*named, phases) for text in texts):
        raise InputError(f"{str(path)!r} has a name that cannot be printed.")
    return results


class _Versioned(msgspec.Struct):
    format: int


def prepare_again(earlier: Results, directory: Path) -> Bench:
    """Refuses if a strategy of the user's, or the trace, is not the one that was measured."""
    settings, replay, then = earlier.settings, None, earlier.provenance
    if not 1 <= settings.repeats <= MAX_REPEATS:
        raise InputError(f"The results' repeats must be from 1 to {MAX_REPEATS:,}.")
    for budgets in (settings.budgets, *settings.chosen_budgets.values()):
        list(map(_budget, budgets))
    _check_runs(settings, earlier.workloads)
    if settings.trace:
        _check_file("trace", Path(settings.trace.request.path), then.trace)
        trace, replay = trace_file.read(settings.trace.request)
        settings = replace(settings, trace=trace)
    _check_workloads(earlier.workloads, settings.trace)
    for label, spec in settings.strategies.items():
        # Before it is loaded, which runs it.
        if path := strategies.file_named_in(spec):
            _check_file("strategy", path, then.strategies.get(label))
    bench = Bench(settings, earlier.workloads, replay, directory)
    for label, digest in bench.provenance.strategies.items():
        if digest not in (bench.provenance.spillq, then.strategies.get(label)):
            raise InputError(f"The strategy {label} has changed since these results were made.")
    return bench


def _check_file(kind: str, path: Path, digest: str | None) -> None:
    if not path.is_file():
        raise InputError(
            f"The {kind} {str(path)!r} is missing. Run this from the directory where the results "
            "were made, or put the file there."
        )
    if provenance.hash_of(path) != digest:
        raise InputError(f"The {kind} {str(path)!r} has changed since these results were made.")


def what_differs(earlier: Results, results: Results) -> list[str]:
    """The figures that a repeat in virtual time did not get the same."""

    def by_run(each: Results) -> dict[tuple[Any, ...], Any]:
        return {(r.workload, r.strategy, r.budget, r.repeat): r.figures for r in each.runs}

    then = by_run(earlier)
    return sorted(
        {
            _text.printable(name)
            for run, figures in by_run(results).items()
            if run in then
            for name in figures.keys() | then[run].keys()
            if figures.get(name) != then[run].get(name)
        }
    )
