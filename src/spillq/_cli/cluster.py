"""`spillq cluster`, and the options with which `spillq serve` reaches a cluster too."""

import dataclasses
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from spillq import SpillqError
from spillq._cli import terminal
from spillq._cli.exits import CommandError, Exit, explain, fail
from spillq._cli.extras import require_extra

if TYPE_CHECKING:
    from spillq.cluster import Cluster, Tls

Command = TypeVar("Command", bound=Callable[..., Any])

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_STORE = click.argument("store", type=click.Path(exists=True, file_okay=False, path_type=Path))
_OPTIONS = (
    click.option("--etcd", multiple=True, metavar="URL", help="Of a cluster. Give each member."),
    click.option("--cluster", metavar="NAME", help="Its name in that etcd."),
    click.option("--secret-file", type=_FILE, help="Holds the secret that its nodes share."),
    click.option("--peer-ca", type=_FILE, help="The authority of the nodes' certificates."),
    click.option("--peer-cert", type=_FILE, help="A certificate to show to the nodes."),
    click.option("--peer-key", type=_FILE, help="Its key, unless --peer-cert holds it."),
    click.option("--etcd-ca", type=_FILE, help="The authority of etcd's certificate."),
    click.option("--etcd-cert", type=_FILE, help="A certificate to show to etcd."),
    click.option("--etcd-key", type=_FILE, help="Its key, unless --etcd-cert holds it."),
    click.option("--etcd-user", metavar="NAME", help="Its password is in SPILLQ_ETCD_PASSWORD."),
)
OPTION_NAMES = {"etcd", "cluster", "secret_file", "etcd_user"} | {
    f"{of}_{part}" for of in ("peer", "etcd") for part in ("ca", "cert", "key")
}


def cluster_options(command: Command) -> Command:
    return functools.reduce(lambda done, option: option(done), reversed(_OPTIONS), command)


def _take_tls(options: dict[str, Any], of: str) -> "Tls | None":
    from spillq.cluster import Tls

    ca, cert, key = (options.pop(f"{of}_{part}", None) for part in ("ca", "cert", "key"))
    if ca is None and (cert or key):
        raise ValueError(f"--{of}-cert and --{of}-key need --{of}-ca")
    return ca and Tls(ca, cert, key)


def _read_secret(file: Path) -> str:
    try:
        secret = file.read_text("utf-8-sig").strip()
    except UnicodeError:
        raise ValueError(f"the secret in {str(file)!r} is not UTF-8 text") from None
    if not secret:
        raise ValueError(f"{str(file)!r} holds no secret")
    return secret


def take_cluster(options: dict[str, Any]) -> "Cluster":
    """Takes its own options out of those given."""
    require_extra("cluster", "cluster", ("urllib3",))
    from spillq.cluster import Cluster

    name, urls = options.pop("cluster", None), options.pop("etcd", None)
    if not name or not urls:
        raise ValueError("a cluster needs both --etcd and --cluster")
    file, user = options.pop("secret_file", None), options.pop("etcd_user", None)
    password = os.environ.get("SPILLQ_ETCD_PASSWORD")
    if user and not password:
        raise ValueError("--etcd-user needs a password in SPILLQ_ETCD_PASSWORD")
    return Cluster(
        name,
        urls,
        secret=file and _read_secret(file),
        tls=_take_tls(options, "peer"),
        etcd_tls=_take_tls(options, "etcd"),
        etcd_login=(user, password) if user and password else None,
    )


def _reporting(run: Callable[..., tuple[object, str | None]]) -> Callable[..., None]:
    """`run` returns its report for --json, and in words unless it has shown those itself."""

    @click.option("--json", "as_json", is_flag=True, help="Report in JSON.")
    @functools.wraps(run)
    def command(**options: Any) -> None:
        as_json = options["as_json"]
        try:
            report, words = run(**options)
        except (CommandError, SpillqError, OSError, KeyboardInterrupt) as error:
            fail(*explain(error, options.get("store", Path())), as_json)
        except ValueError as error:
            fail(Exit.USAGE, f"{str(error).rstrip('.')}.", as_json)
        if as_json:
            terminal.show_json(report)
        elif words:
            terminal.show(words)

    return command


@click.group()
def cluster() -> None:
    """Look at a cluster, and look after it. `spillq serve` runs its nodes."""


@cluster.command()
@cluster_options
@_reporting
def status(as_json: bool, **options: Any) -> tuple[object, None]:
    """Show the leader, the nodes that are in sync, and how far each is behind."""
    found = take_cluster(options).status()
    if not as_json:
        leader = f"is led by {found.leader}" if found.leader else "has no leader"
        terminal.show(f"In term {found.term}, the cluster of {found.replicas} {leader}.")
        rows = [("node", "in sync", "lag", "addresses")]
        for node in found.nodes:
            lag = "unknown" if node.lag is None else terminal.size(node.lag)
            where = " ".join(filter(None, (node.peer_address, node.address))) or "yet to join"
            rows.append((node.name, "yes" if node.name in found.in_sync else "no", lag, where))
        terminal.show_table(rows)
    return dataclasses.asdict(found), None


@cluster.command()
@click.argument("node", required=False)
@cluster_options
@_reporting
def hand_over(node: str | None, **options: Any) -> tuple[object, str]:
    """Make NODE the leader, or else any follower that is in sync."""
    leader = take_cluster(options).hand_over(node)
    return {"leader": leader}, f"Node {leader} leads."


@cluster.command()
@click.argument("old")
@click.argument("new")
@cluster_options
@_reporting
def replace(old: str, new: str, **options: Any) -> tuple[object, str]:
    """Give the place of the node OLD to a node named NEW."""
    take_cluster(options).replace(old, new)
    return {"old": old, "new": new}, f"Start node {new} with an empty directory."


@cluster.command()
@_STORE
@_reporting
def log_end(store: Path, **_: Any) -> tuple[object, str]:
    """Show how far the log of a stopped node reaches. The highest is the best."""
    require_extra("cluster", "cluster", ("urllib3",))
    from spillq.cluster import log_end

    term, position = log_end(store)
    return {"term": term, "position": position}, f"Term {term}, position {position}."


@cluster.command()
@_STORE
@click.option("--replicas", type=int, metavar="N", help="By default as before, or else 3.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@cluster_options
@_reporting
def refound(store: Path, replicas: int | None, yes: bool, **options: Any) -> tuple[object, str]:
    """Found the cluster again from a stopped node's STORE, in place of the others'."""
    reached = take_cluster(options)
    warning = "The other nodes will lose whatever this one lacks."
    if not yes and not (sys.stdin.isatty() and click.confirm(f"{warning} Go on?", err=True)):
        raise ValueError(f"{warning} Nothing is done without a yes, or --yes")
    reached.refound(store, replicas=replicas)
    return {"store": str(store)}, "Start this node, and then the others."
