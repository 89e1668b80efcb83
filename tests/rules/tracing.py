"""Stepping in before one line of spillq's own Python code."""

import itertools
import linecache
import sys


def at_line(within, number, action, function, *arguments):
    """Runs the action before that line of the code under a path. Returns whether it came to it."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(within):
            return None
        # A tracer can stop a `with` just before it lets go of its lock, which no signal does.
        if event == "line" and "with " not in source_of(frame) and next(lines) == number:
            action()
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*arguments)
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(previous)
    return next(lines) > number


def source_of(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno)


def interrupt():
    raise KeyboardInterrupt
