"""Paging strategies of your own, in Python or in C. docs/strategies.md is the guide."""

import os

from spillq._settings._strategy import Activity, Message, Moved, Pager, Stage, StageSize, Strategy

__all__ = ["Activity", "Message", "Moved", "Pager", "Stage", "StageSize", "Strategy", "load"]


def load(path: str | os.PathLike[str]) -> Strategy:
    """Loads a shared library that exports `spillq_strategy`, to be passed as `paging=`."""
    from spillq._settings import _plugins  # cffi takes a while to load, and few programs need it

    return _plugins.Library(path)
