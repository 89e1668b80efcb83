"""What etcd holds of a cluster: one record, and beside it a leased key that only times elections.

Every change to the record compares its revision, so a leader that has been deposed changes nothing.
"""

from typing import NamedTuple

import msgspec
from msgspec import Struct, structs

from spillq._data._errors import ClusterError
from spillq.cluster._etcd import Etcd, Put

VERSION = 1
LEASE_SECONDS = 2  # the least that etcd grants by default
TERMS_KEPT = 64
CLUSTERS = "/spillq/"


class Member(Struct, frozen=True):
    peer_address: str = ""  # empty until a replacement has joined
    address: str | None = None


class Record(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    id: str
    lineage: str  # new at each founding. A log of another lineage has to be replaced.
    secret_check: str
    has_tls: bool
    replicas: int
    serial: int = 1  # of this change. Unlike etcd's revision, it shows a restore.
    term: int = 0
    leader: str | None = None
    successor: str | None = None  # whom an operator has asked the leader to hand over to
    members: dict[str, Member]
    in_sync: dict[str, int]  # the disk id of each node that has all that is confirmed
    # Where each term's frames start. A term is here once the in-sync set has all that precedes it.
    terms: list[tuple[int, int]] = []
    oldest_epoch: int = 0  # a log that stops in an earlier one cannot be cut by `terms`

    @property
    def majority(self) -> int:
        return self.replicas // 2 + 1

    @property
    def has_begun(self) -> bool:
        """Whether the term's leader has got as far as opening the store."""
        return bool(self.terms) and self.terms[-1][0] == self.term

    def term_after(self, epoch: int) -> tuple[int, int] | None:
        return next((start for start in self.terms if start[0] > epoch), None)

    def starting_term_at(self, position: int) -> "Record":
        terms = [*self.terms, (self.term, position)]
        oldest = terms.pop(0)[0] if len(terms) > TERMS_KEPT else self.oldest_epoch
        return structs.replace(self, terms=terms, oldest_epoch=oldest)


class View(NamedTuple):
    record: Record
    revision: int
    is_leased: bool


class Registry:
    def __init__(self, etcd: Etcd, cluster: str) -> None:
        self.etcd, self.cluster = etcd, cluster
        self._prefix = f"{CLUSTERS}{cluster}/"
        self._record_key, self._lease_key = f"{self._prefix}record", f"{self._prefix}lease"

    def read(self) -> View | None:
        found = self.etcd.read(self._prefix)
        if (stored := found.get(self._record_key)) is None:
            return None
        try:
            record = msgspec.json.decode(stored.data, type=Record)
        except msgspec.DecodeError as error:
            raise ClusterError(f"etcd's {self._record_key} cannot be read: {error}") from None
        if record.version != VERSION:
            raise ClusterError(f"cluster {self.cluster!r} needs another version of spillq")
        return View(record, stored.revision, self._lease_key in found)

    def require(self) -> View:
        if (view := self.read()) is None:
            raise ClusterError(f"etcd has no cluster named {self.cluster!r}")
        return view

    def clusters(self) -> list[str]:
        """The names of all in this etcd."""
        return sorted({key.split("/")[2] for key in self.etcd.read(CLUSTERS)})

    def write(
        self, view: View | None, record: Record, lease: int = 0, *, as_first: bool = False
    ) -> View | None:
        """None if the record has changed since `view`.

        Likewise if a `lease` is given and one is held, or `as_first` and etcd has any cluster.
        """
        record = structs.replace(
            record, serial=max(record.serial, view.record.serial + 1 if view else 0)
        )
        revisions = {CLUSTERS if as_first else self._record_key: view.revision if view else 0}
        puts = [Put(self._record_key, msgspec.json.encode(record))]
        if lease:
            revisions[self._lease_key] = 0
            puts.append(Put(self._lease_key, b"", lease))
        revision = self.etcd.put_if(revisions, puts)
        is_leased = bool(lease or (view and view.is_leased))
        return None if revision is None else View(record, revision, is_leased)

    def lease_again(self, view: View) -> int:
        """For a leader whose lease has run out. Returns 0 if the record has changed."""
        lease = self.etcd.grant(LEASE_SECONDS)
        puts = [Put(self._lease_key, b"", lease)]
        return lease if self.etcd.put_if({self._record_key: view.revision}, puts) else 0
