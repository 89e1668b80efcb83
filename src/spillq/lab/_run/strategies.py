"""From the text of a --strategy option to what runs under that name."""

import contextlib
import functools
import importlib
import inspect
import itertools
import runpy
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import spillq
from spillq import paging, parse_size
from spillq.lab import _text
from spillq.lab._contender import Contender, Setup
from spillq.lab._errors import ChoiceError
from spillq.lab._run.ideal import IdealEngine, IdealProbe
from spillq.lab._run.model import BASELINE, OPTIMAL, Value, Variant
from spillq.lab._run.on_spillq import SpillqEngine, SpillqProbe, check_not_dismissed
from spillq.lab._run.probe import Probe
from spillq.lab._run.sweeps import value_of

DEFAULTS = ("v1", "lazy", "v2", BASELINE)
BUILT_IN = (*DEFAULTS, "trickle", OPTIMAL)
V1_OPTIONS = ("segment_entries", "embed_below")
MAX_VARIANTS = 200


@dataclass(frozen=True)
class Entrant:
    """A strategy of spillq's, or another engine, with its code loaded."""

    engine: type[Contender]
    arguments: Mapping[str, Any]
    probe: type[Probe] = Probe
    takes: Sequence[str] = ()  # The names of its parameters.
    source: Path | None = None  # Unless it is a part of spillq.

    def open(self, setup: Setup) -> Probe:
        return self.probe(self.engine(setup, **self.arguments))


def choose(
    asked: Sequence[str], sweeps: Mapping[str, Sequence[str]]
) -> tuple[dict[str, str], dict[str, Variant]]:
    """By label. The four defaults all take part, unless some of them are named."""
    specs = list(dict.fromkeys(asked))
    if not any(spec in DEFAULTS for spec in specs):
        specs = [*DEFAULTS, *specs]
    short = [_short_name(spec) for spec in specs]
    chosen, variants = {}, {}
    for name, spec in zip(short, specs, strict=True):
        label = name if short.count(name) == 1 and name not in BUILT_IN else spec
        takes, (_, given) = load_quietly(spec).takes, _split(spec)
        swept = [each for each in sweeps if each in takes and each not in given]
        for values in itertools.product(*(sweeps[each] for each in swept)):
            pairs = list(zip(swept, values, strict=True))
            more = ",".join(f"{each}={value}" for each, value in pairs)
            ending = more and ("," if given else ":") + more
            chosen[full := _text.printable(label + ending)] = spec + ending
            if more:
                parameters: dict[str, Value] = {each: value_of(value) for each, value in pairs}
                variants[full] = Variant(_text.printable(label), parameters)
            if len(chosen) > MAX_VARIANTS:
                raise ChoiceError(f"That is more than {MAX_VARIANTS} strategies.")
    for each in sweeps:
        if not any(each in variant.parameters for variant in variants.values()):
            raise ChoiceError(f"--sweep {each}: no strategy has that parameter left to set.")
    return chosen, variants


def _split(spec: str) -> tuple[str, dict[str, str]]:
    name, _, last = spec.rpartition(":")
    if not name or "=" not in last:
        return spec, {}
    pairs = (text.partition("=") for text in last.split(","))
    return name, {key.strip(): value.strip() for key, _, value in pairs}


def file_named_in(spec: str) -> Path | None:
    name, _ = _split(spec)
    source = name if name.endswith(".so") else name.rpartition(":")[0]
    return Path(source) if source.endswith((".py", ".so")) else None


def _short_name(spec: str) -> str:
    name, _ = _split(spec)
    short = Path(name).stem if name.endswith(".so") else name.rpartition(":")[2]
    return spec if short in BUILT_IN else short + spec.removeprefix(name)


def load_quietly(spec: str) -> Entrant:
    """Whatever the user's code prints must stay out of --json."""
    with contextlib.redirect_stdout(sys.stderr):
        return load(spec)


def load(spec: str) -> Entrant:
    name, given = _split(spec)
    if name.endswith(".py"):
        raise ChoiceError(f"Name the class too, as in {name + ':Mine'!r}.")
    owner, _, last = name.rpartition(":")
    if owner in ("v1", "lazy") or ".py:" in owner:
        raise ChoiceError(f"Write parameters as NAME=VALUE with commas between, not as {last!r}.")
    if given and (name in ("v2", "trickle", OPTIMAL) or name.endswith(".so")):
        raise ChoiceError(f"Strategy {name} takes no options.")
    if name not in BUILT_IN and ":" not in name and not name.endswith(".so"):
        raise ChoiceError(
            f"There is no strategy {name!r}. Give one of {', '.join(BUILT_IN)}, or "
            "FILE.py:CLASS, MODULE:CLASS or LIBRARY.so."
        )
    try:
        return _entrant(name, given)
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        raise ChoiceError(
            f"Strategy {spec!r} cannot be loaded: {type(error).__name__}: {error}"
        ) from None


def _entrant(name: str, given: dict[str, str]) -> Entrant:
    in_spillq: Callable[..., Entrant] = functools.partial(Entrant, SpillqEngine, probe=SpillqProbe)
    if name == OPTIMAL:
        return Entrant(IdealEngine, {}, IdealProbe)
    if name in ("v2", "trickle"):
        return in_spillq({"paging": name})
    if name in ("v1", "lazy"):
        _check_names(given, V1_OPTIONS)
        sizes = {key: parse_size(value) for key, value in given.items()}
        return in_spillq({"paging": spillq.V1(lazy=name == "lazy", **sizes)}, takes=V1_OPTIONS)
    if name.endswith(".so"):
        return in_spillq({"paging": paging.load(Path(name).absolute())}, source=Path(name))
    found, probe, source = _class_named(name)
    is_engine = issubclass(found, Contender)
    parameters = list(inspect.signature(found).parameters.values())[is_engine:]
    takes = [x.name for x in parameters if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)]
    if not any(x.kind is x.VAR_KEYWORD for x in parameters):
        _check_names(given, takes)
    arguments = {key: value_of(value) for key, value in given.items()}
    if not is_engine:
        return in_spillq({"paging": found(**arguments)}, takes=takes, source=source)
    if inspect.isabstract(found):
        raise TypeError(f"it lacks {', '.join(sorted(found.__abstractmethods__))}")
    return Entrant(found, arguments, probe, takes, source)


def _check_names(given: Mapping[str, str], known: Sequence[str]) -> None:
    for key in given:
        if key not in known:
            raise ValueError(f"there is no option {key!r}. It takes {', '.join(known) or 'none'}")


def _class_named(name: str) -> tuple[Any, type[Probe], Path | None]:
    if name == BASELINE:
        from spillq.lab._run.on_lmdb import LmdbEngine, LmdbProbe

        return LmdbEngine, LmdbProbe, None
    source, _, member = name.rpartition(":")
    if source.endswith(".py"):
        sys.path.append(str(Path(source).absolute().parent))
        names = runpy.run_path(source)
    else:
        sys.path.append(str(Path.cwd()))
        names = vars(importlib.import_module(source))
    found = names.get(member)
    if not (isinstance(found, type) and issubclass(found, paging.Strategy | Contender)):
        raise TypeError(
            f"{source} has no subclass of spillq.paging.Strategy or spillq.lab.Contender named "
            f"{member!r}"
        )
    return found, Probe, Path(names["__file__"])


def warm_up(entrant: Entrant) -> None:
    """The first use of a plug-in loads cffi, which takes more time and memory than an open."""
    if isinstance(strategy := entrant.arguments.get("paging"), paging.Strategy):
        with (
            tempfile.TemporaryDirectory() as directory,
            spillq.open(directory, segment_size=4096, ring=False, background=False) as store,
        ):
            check_not_dismissed(store.declare_queue("q", paging=strategy))
