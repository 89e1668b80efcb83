"""What a workload is, and how one is read from TOML."""

import re
import tomllib
import unicodedata
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from spillq import parse_size
from spillq.lab import _text
from spillq.lab._errors import ChoiceError, InputError

MAX_FILE_SIZE = _text.MIB
MAX_SECONDS = 86_400
MAX_MESSAGES = 20_000_000
MIN_RATE = 1e-9  # Apart from 0. Far below it, the gap between two calls overflows.
MAX_RATE = 10_000_000
MAX_QUEUES = 100_000
MAX_PRIORITY = 255
MIN_BODY = 8  # A body begins with the time at which it was meant to be sent.
MAX_BODY = 64 * _text.MIB

_BUILT_IN = resources.files("spillq.lab._workload") / "built_in"

Name = Annotated[str, Meta(max_length=60)]
Seconds = Annotated[float, Meta(ge=1e-6, le=MAX_SECONDS)]
Rate = Annotated[float, Meta(ge=0, le=MAX_RATE)]
Pace = Rate | Literal["max"]
Ttl = Seconds | Literal["never"]
Priority = Annotated[int, Meta(ge=0, le=MAX_PRIORITY)]


class Phase(Struct, frozen=True, forbid_unknown_fields=True):
    seconds: Seconds
    name: Name = ""
    publish: Rate = 0
    consume: Pace = 0
    straggler: Pace | None = None
    batch: Annotated[int, Meta(ge=1, le=100_000)] = 1
    hold: Annotated[float, Meta(ge=0, le=MAX_SECONDS)] = 0
    requeue: Annotated[float, Meta(ge=0, le=1)] = 0
    ram_target: Annotated[int, Meta(ge=0, le=1 << 40)] | Literal["unlimited"] | None = None


class Admission(Struct, frozen=True, forbid_unknown_fields=True):
    limit: Annotated[int, Meta(ge=1)]
    retry_after: Seconds = 0.001
    backoff: bool = False
    max_backoff: Seconds = 1
    attempts: Annotated[int, Meta(ge=1, le=1000)] = 10


class Workload(Struct, frozen=True, forbid_unknown_fields=True):
    phase: Annotated[tuple[Phase, ...], Meta(min_length=1, max_length=1000)]
    name: Name = ""
    about: Annotated[str, Meta(max_length=1000)] = ""
    queues: Annotated[int, Meta(ge=1, le=MAX_QUEUES)] = 1
    consumers: Annotated[int, Meta(ge=1, le=1_000_000)] = 1
    routing: Literal["spread", "fanout"] = "spread"
    arrivals: Literal["poisson", "even"] = "poisson"
    body: Annotated[
        tuple[Annotated[int, Meta(ge=MIN_BODY, le=MAX_BODY)], ...], Meta(min_length=1)
    ] = (1024,)
    ttl: Annotated[tuple[Ttl, ...], Meta(min_length=1)] = ("never",)
    priority: Annotated[tuple[Priority, ...], Meta(min_length=1)] = (0,)
    persistent: bool = True
    admission: Admission | None = None

    @property
    def seconds(self) -> float:
        return sum(phase.seconds for phase in self.phase)

    @property
    def copies(self) -> int:
        """How many queues each message goes to."""
        return self.queues if self.routing == "fanout" else 1

    @property
    def messages(self) -> float:
        return sum(phase.seconds * phase.publish for phase in self.phase)

    @property
    def expires(self) -> bool:
        return any(ttl != "never" for ttl in self.ttl)

    def phase_starts(self) -> list[int]:
        """In nanoseconds, followed by the end of the last phase."""
        starts = [0]
        for phase in self.phase:
            starts.append(starts[-1] + round(phase.seconds * _text.SECOND))
        return starts


def built_in_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _BUILT_IN.iterdir())


def built_in_text(name: str) -> str:
    if name not in built_in_names():
        raise ChoiceError(
            f"There is no workload {name!r}. Give a TOML file, or one of: "
            f"{', '.join(built_in_names())}."
        )
    return (_BUILT_IN / f"{name}.toml").read_text("utf-8")


def load(name_or_path: str) -> Workload:
    path = Path(name_or_path)
    if name_or_path in built_in_names() or not path.exists() or path.is_dir():
        return parse(built_in_text(name_or_path), name_or_path)
    if path.suffix.lower() in (".csv", ".tsv", ".gz", ".bz2", ".xz", ".zst"):
        raise ChoiceError(f"{name_or_path!r} looks like a trace: put --trace before it.")
    with path.open("rb") as file:
        data = file.read(MAX_FILE_SIZE + 1)
    try:
        if len(data) > MAX_FILE_SIZE:
            raise InputError(f"it is larger than {_text.size(MAX_FILE_SIZE)}")
        return parse(data.decode("utf-8-sig"), path.stem)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"line {line} is not UTF-8. Save the file as UTF-8"
    except InputError as error:
        cause = str(error)
    raise InputError(f"Workload {name_or_path!r}: {cause}.")


def parse(text: str, default_name: str) -> Workload:
    try:
        table = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"it is not valid TOML: {error}{_unseen_cause(text, error)}") from None
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    if "phase" not in table and "phases" not in table:
        raise InputError("it has no [[phase]]")
    if isinstance(table.get("phase"), dict):
        raise InputError("write [[phase]], with double brackets")
    for key in ("body", "ttl", "priority"):
        if key in table and not isinstance(table[key], list):
            table[key] = [table[key]]
    if "body" in table:
        table["body"] = [_in_bytes(size) for size in table["body"]]
    try:
        workload = msgspec.convert(table, Workload)
    except msgspec.ValidationError as error:
        raise InputError(_explain(str(error))) from None
    return replace(
        workload,
        name=_text.printable(workload.name or default_name),
        about=_text.printable(" ".join(workload.about.split())),
        phase=tuple(replace(phase, name=_text.printable(phase.name)) for phase in workload.phase),
    )


def _unseen_cause(text: str, error: ValueError) -> str:
    """Names a character on the faulty line that looks right in an editor."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    if "\r" in line.removesuffix("\r"):
        return ". Its lines end in CR alone. Save it with LF or CRLF"
    if odd := re.search(r"[\xa0\u2000-\u200b\u2018-\u201e\u202f\u3000]", line):
        return f". That line has a {unicodedata.name(odd[0]).lower()}. Retype it in plain ASCII"
    return ""


def _in_bytes(size: Any) -> Any:
    try:
        return parse_size(size) if isinstance(size, str) else size
    except ValueError as error:
        raise InputError(f"body: {error}") from None


_WORDS = {
    "consume": 'a rate or "max"',
    "straggler": 'a rate or "max"',
    "ram_target": 'a count or "unlimited"',
    "ttl": 'seconds or "never"',
    "routing": '"spread" or "fanout"',
    "arrivals": '"poisson" or "even"',
}


def _explain(complaint: str) -> str:
    """Puts msgspec's complaint in the terms of the file, with phases counted from 1."""
    cause, _, path = complaint.partition(" - at `$.")
    keys = re.findall(r"[a-z_]+", path)
    place = re.sub(r"\[(\d+)\]", lambda index: f" {int(index[1]) + 1}", path.rstrip("`"))
    if unknown := re.fullmatch(r"Object contains unknown field (.*)", cause, re.DOTALL):
        table = {"phase": Phase, "admission": Admission}[keys[0]] if keys else Workload
        cause = f"unknown key {unknown[1]}. The keys are {', '.join(table.__struct_fields__)}"
    elif cause.startswith("Invalid enum value"):
        cause = f"expected {_WORDS[keys[-1]]}, not {cause.removeprefix('Invalid enum value ')}"
    elif re.fullmatch(r"Expected `(int|float|bool).*`, got `str`", cause):
        cause += ". Write the value with no quotes and no unit"
    cause = cause.replace("Object missing required field", "missing key").replace(" | null", "")
    cause = cause[0].lower() + cause[1:]
    return f"{place.replace('.', ', ')}: {cause}" if place else cause


def scaled(workload: Workload, *, length: float, load: float) -> Workload:
    def faster(pace: Any) -> Any:
        return pace * load if isinstance(pace, int | float) else pace

    phases = (
        replace(
            phase,
            seconds=phase.seconds * length,
            publish=faster(phase.publish),
            consume=faster(phase.consume),
            straggler=faster(phase.straggler),
        )
        for phase in workload.phase
    )
    return replace(workload, phase=tuple(phases))


def check_size(workload: Workload, messages: float) -> None:
    rates = (rate for x in workload.phase for rate in (x.publish, x.consume, x.straggler))
    if any(isinstance(rate, float) and 0 < rate < MIN_RATE for rate in rates):
        cause = f"a rate must be 0, or at least {MIN_RATE}"
    elif messages < 1:
        cause = "it publishes nothing. Give a phase a `publish` rate"
    elif messages * workload.copies > MAX_MESSAGES:
        cause = (
            f"it puts {messages * workload.copies:,.0f} messages on queues, "
            f"and the limit is {MAX_MESSAGES:,}"
        )
    elif workload.seconds > MAX_SECONDS:
        cause = f"it lasts {workload.seconds:,.0f} s, and the limit is {MAX_SECONDS:,}"
    else:
        return
    raise InputError(f"Workload {workload.name!r}: {cause}.")
