"""Compares paging strategies, and other engines, under load. docs/lab.md is the guide."""

from spillq.lab._api import Results, calibrate, compare, load, reproduce
from spillq.lab._contender import Contender, Setup
from spillq.lab._disk import Disk
from spillq.lab._workload.replay import Trace

__all__ = [
    "Contender",
    "Disk",
    "Results",
    "Setup",
    "Trace",
    "calibrate",
    "compare",
    "load",
    "reproduce",
]
