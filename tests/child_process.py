"""Runs one function of a test in a fresh interpreter.

Only the function's source is sent. It may use its arguments, which must be paths or literals, and
the names that PRELUDE imports.
"""

import contextlib
import inspect
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from store_tools import PATIENCE

PRELUDE = f"""
import atexit, itertools, os, resource, signal, sys, threading, time
from pathlib import PosixPath
sys.path.append({str(Path(__file__).parent)!r})
import spillq
from store_tools import *
"""


@contextlib.contextmanager
def started(function, *arguments):
    """The running child. It and any process that it forks are killed on leaving."""
    source = textwrap.dedent(inspect.getsource(function))
    program = f"{PRELUDE}\n{source}\n{function.__name__}(*{arguments!r})"
    with subprocess.Popen(
        [sys.executable, "-u", "-W", "ignore::DeprecationWarning", "-c", program],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as child:
        try:
            yield child
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def run(function, *arguments, status=0):
    """What the child printed. It must end with that status, and print no error."""
    with started(function, *arguments) as child:
        output, errors = child.communicate(timeout=PATIENCE)
    assert (child.returncode, errors) == (status, ""), f"status {child.returncode}: {errors}"
    return output.strip()


def run_until_killed(function, *arguments):
    """For a function that ends with `die()`."""
    return run(function, *arguments, status=-signal.SIGKILL)
