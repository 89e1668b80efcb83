"""The `spillq` command."""

import click

from spillq._cli.backup import backup
from spillq._cli.bench import bench
from spillq._cli.cluster import cluster
from spillq._cli.compact import compact
from spillq._cli.dump import dump
from spillq._cli.exits import Commands
from spillq._cli.export import export
from spillq._cli.importing import import_
from spillq._cli.info import info
from spillq._cli.move import move
from spillq._cli.plan import plan
from spillq._cli.purge import purge
from spillq._cli.recording import record
from spillq._cli.repair import repair
from spillq._cli.serve import serve
from spillq._cli.top import top
from spillq._cli.verify import verify


@click.group(
    cls=Commands,
    commands=[
        info,
        top,
        dump,
        verify,
        repair,
        compact,
        backup,
        purge,
        move,
        export,
        import_,
        serve,
        cluster,
        bench,
        record,
        plan,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="spillq")
def main() -> None:
    """Look into, check, repair and move a spillq store.

    All but repair also work while a server, or a program with
    shared=True, has the store open. serve is an AMQP broker. bench compares
    paging strategies, in stores of its own, record makes a trace for it from a
    store that is in use, and plan needs none.

    \b
    Exit codes:
      0  success
      1  live data is damaged, or repair or export could not save it all
      2  a wrong argument, such as a path that holds no store
      3  there is damage, but only to bytes that nothing needs
      4  the store is in use
      5  the file to import, a workload or a trace is refused; nothing changed
      6  a system error, such as a full disk, or a newer format
    """
