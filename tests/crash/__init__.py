"""Runs the core on a simulated disk, crashes it, and checks what is left against a model."""
