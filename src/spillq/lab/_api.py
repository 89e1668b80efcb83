"""The lab's functions for programs. What they need of the `lab` extra is imported on use."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from spillq.lab import _request
from spillq.lab._disk import Disk
from spillq.lab._errors import ChoiceError, InputError
from spillq.lab._workload.replay import Trace

if TYPE_CHECKING:
    from spillq.lab._run import model

AnyPath = str | os.PathLike[str]
Rows = list[dict[str, Any]]


class Results:
    """A comparison. Each table is a list of rows with the same keys, for `pandas.DataFrame`."""

    def __init__(self, found: "model.Results") -> None:
        from spillq.lab._report import summary, tidy

        self._found, self._comparisons, self._tidy = found, summary.compare(found), tidy

    def runs(self) -> Rows:
        """A row for each run, with a column for each figure."""
        return self._tidy.runs(self._found)

    def summary(self) -> Rows:
        """A row for each figure of each strategy and budget, with its 95% confidence interval."""
        return self._tidy.summary(self._found, self._comparisons)

    def differences(self) -> Rows:
        """A row for each pair of strategies and each ranked figure, with its significance."""
        return self._tidy.differences(self._comparisons)

    def samples(self) -> Rows:
        """A row for each look at the store during each run."""
        return self._tidy.samples(self._found)

    def notes(self) -> Rows:
        """The warnings that belong beside the figures."""
        return [
            {"workload": c.workload.name, "note": x} for c in self._comparisons for x in c.notes
        ]

    def save(self, directory: AnyPath) -> None:
        """Writes the files that `spillq bench --out` does."""
        from spillq.lab._report import files

        Path(directory).mkdir(parents=True, exist_ok=True)
        files.write(Path(directory), self._found, self._comparisons)


def compare(
    *workloads: AnyPath,
    strategies: Sequence[str] = (),
    budgets: Sequence[str | int] = (),
    sweep: Mapping[str, Iterable[object]] | None = None,
    repeats: int | None = None,
    seed: int = 1,
    sync: Literal["background", "always"] = "background",
    cold: bool = False,
    virtual: bool = False,
    disk: str | Disk | None = None,
    scale: float = 1,
    load: float = 1,
    trace: Trace | AnyPath | None = None,
    directory: AnyPath = ".",
) -> Results:
    """Runs what `spillq bench` would with the options of these names, and prints nothing."""
    from spillq.lab import _bench

    with _as_value_errors():
        request = _request.checked(
            workloads=workloads,
            strategies=strategies,
            budgets=budgets,
            sweeps=[] if sweep is None else _as_options(sweep),
            repeats=repeats,
            seed=seed,
            sync=sync,
            cold=cold,
            virtual=virtual,
            disk=disk,
            scale=scale,
            load=load,
            trace=Trace(os.fspath(trace)) if isinstance(trace, str | os.PathLike) else trace,
        )
        bench = _bench.prepare(request, Path(directory))
    return _whole(bench.run("spillq.lab.compare", shows_progress=False))


def load(path: AnyPath) -> Results:
    """Reads a `results.json`."""
    from spillq.lab import _bench

    with _as_value_errors():
        return Results(_bench.read_results(Path(path)))


def reproduce(path: AnyPath, *, directory: AnyPath = ".") -> Results:
    """Runs the comparison of a `results.json` again."""
    from spillq.lab import _bench

    with _as_value_errors():
        earlier = _bench.read_results(Path(path))
        bench = _bench.prepare_again(earlier, Path(directory))
    return _whole(bench.run(earlier.command, shows_progress=False))


def calibrate(directory: AnyPath = ".") -> Disk:
    """Measures the disk that holds `directory`, and this processor, in a few seconds."""
    from spillq.lab._run import calibration

    with _as_value_errors():
        return calibration.calibrate(Path(directory))


def _as_options(sweep: object) -> list[str]:
    if not isinstance(sweep, Mapping) or not all(isinstance(x, Iterable) for x in sweep.values()):
        raise ChoiceError("`sweep` must map names to lists, as in {'share': [0.25, 0.5]}.")
    return [
        f"{name}={values if isinstance(values, str) else ','.join(map(str, values))}"
        for name, values in sweep.items()
    ]


def _whole(found: "model.Results") -> Results:
    if found.interrupted:
        raise KeyboardInterrupt
    return Results(found)


@contextlib.contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except (ChoiceError, InputError) as error:
        raise ValueError(str(error)) from None
