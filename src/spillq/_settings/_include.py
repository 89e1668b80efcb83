"""Where the installed C header is."""

from pathlib import Path


def get_include() -> str:
    """The directory that holds `spillq_paging.h`, for building a paging strategy in C."""
    return str(Path(__file__).parents[1] / "include")
