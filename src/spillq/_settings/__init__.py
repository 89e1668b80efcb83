"""What a queue is declared with: its options, their checks, and its paging strategy."""
