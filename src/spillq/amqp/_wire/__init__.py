"""Frames, fields and reply codes, and the socket that carries them."""
