"""Where the installed C headers are."""

from pathlib import Path


def get_include() -> str:
    """The directory that holds `spillq_paging.h` and `spillq_batch.h`, for building in C."""
    return str(Path(__file__).parents[1] / "include")
