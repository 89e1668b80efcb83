"""Compares paging strategies under load. `spillq bench` and its output files are the interface."""

__all__: list[str] = []
