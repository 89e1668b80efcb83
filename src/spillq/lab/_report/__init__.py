"""Sums up the runs, and shows them in the terminal, a page and files."""
