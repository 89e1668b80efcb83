"""The server's own state, which it keeps in a table of the store."""

import hashlib
from collections import defaultdict
from collections.abc import Collection
from typing import Any, Self

import msgspec

from spillq import aio

TABLE = "amq.server"
_LOADING = "loading"  # the key of the one row that is no record


class _Record(msgspec.Struct, frozen=True, tag_field="is"):
    pass


class User(_Record, frozen=True, tag="user"):
    name: str
    password_hash: str  # or none, if it cannot log in
    hashing_algorithm: str
    tags: tuple[str, ...]


class Permission(_Record, frozen=True, tag="permission"):
    user: str
    vhost: str
    configure: str
    write: str
    read: str

    @classmethod
    def for_everything(cls, user: str, vhost: str) -> Self:
        return cls(user, vhost, ".*", ".*", ".*")


class Policy(_Record, frozen=True, tag="policy", rename={"apply_to": "apply-to"}):
    vhost: str
    name: str
    pattern: str
    definition: dict[str, Any]
    apply_to: str = "all"
    priority: int = 0


Record = User | Permission | Policy


def as_json(record: Record) -> dict[str, Any]:
    """As RabbitMQ shows it."""
    fields: dict[str, Any] = msgspec.to_builtins(record)
    del fields["is"]
    return fields


class Records:
    """They are read from memory. Whoever changes them is inside `Changes.making`."""

    def __init__(self, store: aio.Store) -> None:
        self.users: dict[str, User] = {}
        self.permissions: dict[tuple[str, str], Permission] = {}  # by user and virtual host
        self._policies: defaultdict[str, dict[str, Policy]] = defaultdict(dict)
        self.version = 0
        self.loading = b""  # what a load of definitions is in the middle of adding
        self._store = store

    def policies(self, vhost: str) -> dict[str, Policy]:
        return self._policies.get(vhost, {})

    async def load(self) -> None:
        if (table := self._store.tables.get(TABLE)) is not None:
            async for row, value in table.items():
                if row == _LOADING:
                    self.loading = value
                    continue
                record = msgspec.json.decode(value, type=Record)
                index, key = self._place_of(record)
                index[key] = record

    async def change(
        self,
        put: Collection[Record] = (),
        delete: Collection[Record] = (),
        loading: bytes | None = None,
    ) -> None:
        """In one step, which is on disk before it is in force."""
        if not put and not delete and loading is None:
            return
        table = await self._store.table(TABLE)
        async with self._store.transaction() as steps:
            for key in set(map(_key_of, delete)):
                steps.delete(table, key)
            for key, record in {_key_of(each): each for each in put}.items():
                steps.put(table, key, msgspec.json.encode(record))
            if loading:
                steps.put(table, _LOADING, loading)
            elif loading is not None:
                steps.delete(table, _LOADING)
        await self._store.sync()
        self.loading = self.loading if loading is None else loading
        self.version += 1
        for index, name in map(self._place_of, delete):
            index.pop(name, None)
        for record in put:
            index, name = self._place_of(record)
            index[name] = record

    def _place_of(self, record: Record) -> tuple[dict[Any, Any], object]:
        if isinstance(record, User):
            return self.users, record.name
        if isinstance(record, Permission):
            return self.permissions, (record.user, record.vhost)
        return self._policies[record.vhost], record.name


def _key_of(record: Record) -> str:
    """A digest, since two names together can be longer than a key may be."""
    fields = msgspec.to_builtins(record)
    identity = [fields.get(name) for name in ("is", "vhost", "user", "name")]
    return hashlib.sha256(msgspec.json.encode(identity)).hexdigest()
