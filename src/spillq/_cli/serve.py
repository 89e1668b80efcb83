"""`spillq serve`. The server is imported only when it is used, since it is an optional extra."""

import logging
import os
from pathlib import Path
from typing import Any

import click

from spillq import SpillqError
from spillq._cli.cluster import OPTION_NAMES, cluster_options, take_cluster
from spillq._cli.exits import CommandError, Exit, explain, fail
from spillq._cli.extras import require_extra
from spillq._data._sizes import parse_size
from spillq._open import Role

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_JOINING = ("node", "peer_address", "replicas", "new_cluster")
_ALARMS = {"memory": "memory_limit", "disk_free": "min_free_disk", "store_size": "max_store_size"}


@click.command()
@click.argument("store", type=click.Path(path_type=Path, readable=False))
@click.option("--host", help="By default 127.0.0.1. Any but loopback needs credentials.")
@click.option("--port", type=int, metavar="N", help="By default 5672. 0 takes a free one.")
@click.option("--credentials", type=_FILE, help="A file with lines of user:password.")
@click.option(
    "--definitions",
    type=_FILE,
    help="RabbitMQ's export of virtual hosts, users, policies, queues and more, to load first.",
)
@click.option(
    "--http-port",
    type=click.IntRange(0, 65_535),
    metavar="N",
    help="Serve the management API and the dashboard on this port. RabbitMQ's is 15672.",
)
@click.option("--tls-cert", type=_FILE, help="A certificate chain in PEM. It turns TLS on.")
@click.option("--tls-key", type=_FILE, help="The private key, unless --tls-cert holds it.")
@click.option(
    "--metrics-port",
    type=click.IntRange(0, 65_535),
    metavar="N",
    help="Serve Prometheus metrics on this port of 127.0.0.1.",
)
@click.option(
    "--memory-budget", type=parse_size, metavar="SIZE", help="As in spillq.open, such as 256MiB."
)
@click.option(
    "--memory-limit",
    type=parse_size,
    metavar="SIZE",
    help="Block publishers while the process has more in RAM.",
)
@click.option(
    "--min-free-disk",
    type=parse_size,
    metavar="SIZE",
    help="Block publishers while less is free. By default a third of what the messages take, "
    "up to 256MiB.",
)
@click.option(
    "--max-store-size",
    type=parse_size,
    metavar="SIZE",
    help="Block publishers while the files are larger.",
)
@click.option("--heartbeat", type=int, metavar="SECONDS", help="To propose. By default 60.")
@click.option("--frame-max", type=parse_size, metavar="SIZE", help="By default 128KiB.")
@click.option("--max-message-size", type=parse_size, metavar="SIZE", help="By default 128MiB.")
@click.option("--max-channels", type=int, metavar="N", help="On a connection. By default 2047.")
@click.option("--max-connections", type=int, metavar="N", help="By default 4096.")
@click.option("--handshake-timeout", type=float, metavar="SECONDS", help="By default 10.")
@click.option(
    "--consumer-timeout",
    type=float,
    metavar="SECONDS",
    help="Close a channel that holds a message unacked for longer. By default there is no limit.",
)
@cluster_options
@click.option("--node", metavar="NAME", help="This server's name in the cluster.")
@click.option("--peer-address", metavar="HOST:PORT", help="Where the other nodes reach it.")
@click.option("--replicas", type=int, metavar="N", help="The nodes of a new cluster. By default 3.")
@click.option(
    "--new-cluster",
    is_flag=True,
    default=None,
    help="Found the cluster if etcd lacks it, even beside other clusters.",
)
def serve(store: Path, **options: Any) -> None:
    """Serve a store over AMQP 0-9-1, until SIGTERM or Ctrl-C.

    The store is made if it does not exist. Users come from the store, and from
    --credentials or else SPILLQ_AMQP_USER and SPILLQ_AMQP_PASSWORD. With none,
    guest/guest may log in, and the host must be loopback. SIGHUP reloads the
    credentials file and the certificate.
    """
    try:
        require_extra("serve", "amqp", ("uvloop", "prometheus_client", "aiohttp", "re2"))
        _serve(store, {name: value for name, value in options.items() if value not in (None, ())})
    except (CommandError, SpillqError, OSError, MemoryError, KeyboardInterrupt) as error:
        fail(*explain(error, store), as_json=False)
    except ValueError as error:
        cause, *items = str(error).split("\n  ")
        fail(Exit.USAGE, cause if items else f"{cause.rstrip('.')}.", as_json=False, items=items)


def _take_membership(given: dict[str, Any]) -> Any:
    joining = {key: given.pop(key) for key in _JOINING if key in given}
    if not joining and not given.keys() & OPTION_NAMES:
        return None
    if not joining.keys() >= {"node", "peer_address"}:
        raise ValueError("a node of a cluster needs --etcd, --cluster, --node and --peer-address")
    return take_cluster(given), joining


def _serve(store: Path, given: dict[str, Any]) -> None:
    from spillq.amqp._broker.settings import Settings
    from spillq.amqp._server import main
    from spillq.amqp._server.reloading import Reloader
    from spillq.amqp._session import credentials

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for name in ("spillq.amqp", "spillq.cluster"):
        logging.getLogger(name).setLevel(logging.INFO)
    membership = _take_membership(given)
    files = [given.pop(name, None) for name in ("credentials", "tls_cert", "tls_key")]
    alarms: Any = {kind: given.pop(flag) for kind, flag in _ALARMS.items() if flag in given}
    store_options = {name: given.pop(name) for name in ("memory_budget",) if name in given}
    store_options["shared"] = True if membership else Role.SERVER
    definitions = given.pop("definitions", None)
    with Reloader(*files) as reloader:
        users = reloader.read_users() or credentials.credentials_in(os.environ)
        settings = Settings(users=users, tls=reloader.read_tls(), alarms=alarms, **given)
        main.serve(store, settings, store_options, definitions, reloader, membership)
