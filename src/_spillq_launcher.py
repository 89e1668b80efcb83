"""The entry point of the `spillq` command. It lies outside the package so that it runs first."""

import signal
import sys


def main() -> None:
    # SIGHUP would kill the server during its imports. The files that the signal reloads are read
    # only once the server has its own handler, so ignoring it until then leaves none stale.
    if sys.argv[1:2] == ["serve"]:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    from spillq import _cli

    _cli.main(prog_name="spillq")
