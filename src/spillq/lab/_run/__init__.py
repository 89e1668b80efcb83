"""Runs a workload on one engine in a process of its own, and measures it."""
