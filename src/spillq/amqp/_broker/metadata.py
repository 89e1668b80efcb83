"""What the server keeps in the metadata of a queue or an exchange."""

from collections.abc import Mapping
from typing import Any

METADATA_KEY = "amqp"

Metadata = Mapping[str, Any] | None


def flags_in(metadata: Metadata) -> Mapping[str, Any]:
    flags = (metadata or {}).get(METADATA_KEY)
    return flags if isinstance(flags, Mapping) else {}


def with_flags(metadata: Metadata, **flags: object) -> Metadata:
    """One that is None or False is removed. What a Python program has put there stays."""
    changed = {**flags_in(metadata), **flags}
    kept = {name: value for name, value in changed.items() if value not in (None, False)}
    others = {key: value for key, value in (metadata or {}).items() if key != METADATA_KEY}
    return (others | {METADATA_KEY: kept} if kept else others) or None
