"""What a call costs in virtual time: the numbers of the model, its presets and its file."""

import tomllib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from spillq.lab import _text
from spillq.lab._errors import ChoiceError, InputError

MAX_FILE_SIZE = 1 << 16
NONE = "none"

Seconds = Annotated[float, Meta(ge=0, le=10)]
BytesASecond = Annotated[float, Meta(ge=1e3, le=1e15)]


class Disk(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A disk, and the processor in front of it. Times are in seconds, and sizes in bytes."""

    name: Annotated[str, Meta(max_length=60)] = "custom"
    read_latency: Seconds
    read_bandwidth: BytesASecond
    write_bandwidth: BytesASecond
    sync_latency: Seconds
    parallel: bool = True
    call: Seconds = 1e-6
    move: Seconds = 0.2e-6
    hook: Seconds = 15e-6
    copy_bandwidth: BytesASecond = 2e9
    cache_bandwidth: BytesASecond = 1e9


PRESETS = {
    disk.name: disk
    for disk in (
        Disk(
            name="nvme",
            read_latency=80e-6,
            read_bandwidth=3e9,
            write_bandwidth=2e9,
            sync_latency=0.5e-3,
        ),
        Disk(
            name="cloud",
            read_latency=0.7e-3,
            read_bandwidth=250e6,
            write_bandwidth=250e6,
            sync_latency=2e-3,
        ),
        Disk(
            name="hdd",
            read_latency=12e-3,
            read_bandwidth=180e6,
            write_bandwidth=180e6,
            sync_latency=20e-3,
            parallel=False,
        ),
    )
}


def load(name_or_path: str) -> Disk | None:
    if name_or_path == NONE or name_or_path in PRESETS:
        return PRESETS.get(name_or_path)
    path = Path(name_or_path)
    if not path.is_file():
        raise ChoiceError(
            f"There is no disk {name_or_path!r}. Give one of {', '.join(PRESETS)} and {NONE}, or a "
            "file from --calibrate."
        )
    with path.open("rb") as file:
        data = file.read(MAX_FILE_SIZE + 1)
    try:
        if len(data) > MAX_FILE_SIZE:
            raise ValueError(f"it is larger than {_text.size(MAX_FILE_SIZE)}")
        table = {"name": path.stem[:60]} | tomllib.loads(data.decode("utf-8-sig"))
        disk = msgspec.convert(table, Disk)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"Disk {name_or_path!r}: {error}.") from None
    return msgspec.structs.replace(disk, name=_text.printable(disk.name))


def as_toml(disk: Disk) -> str:
    fields = msgspec.structs.asdict(disk).items()
    lines = (f"{key} = {msgspec.json.encode(value).decode()}\n" for key, value in fields)
    return "# Times are in seconds, and bandwidths in bytes a second.\n" + "".join(lines)
