"""The settings of v1 paging."""

from dataclasses import dataclass

from spillq._settings import _checks

MAX_SEGMENT_ENTRIES = 1 << 24
MAX_EMBED_BELOW = 1 << 30


@dataclass(frozen=True, slots=True)
class V1:
    """RabbitMQ's five-stage paging. `"v1"` and `"lazy"` are its two presets."""

    lazy: bool = False
    segment_entries: int = 2048
    embed_below: int = 4096

    def __post_init__(self) -> None:
        _checks.flag(self.lazy, "lazy")
        entries = _checks.count(self.segment_entries, "segment_entries", 1, MAX_SEGMENT_ENTRIES)
        embed_below = _checks.size(self.embed_below, "embed_below", 0, MAX_EMBED_BELOW)
        object.__setattr__(self, "segment_entries", entries)
        object.__setattr__(self, "embed_below", embed_below)
