"""Benchmarks: `make bench`, or `python -m pytest bench [--quick] [-k NAME]`.

Each `bench_*` function measures one round, checks the answers that it got, and records its figures.
Its module's `summarise` turns all the rounds into lines of the closing table. A missed target is
reported there, and fails nothing.

`make bench-compare BASE=COMMIT` sets the same figures beside those of another commit.
"""
