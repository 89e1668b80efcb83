"""The fingerprints of the requests that a crawl has seen."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator

from scrapy import Request
from scrapy.dupefilters import RFPDupeFilter
from scrapy.utils.request import RequestFingerprinterProtocol

import spillq
from spillq.contrib.scrapy._jobdir import open_store

MAX_KEY = 255


class Fingerprints:
    """A set. Each is the key of an empty message, which takes half the index that a table would."""

    def __init__(self, store: spillq.Store) -> None:
        self._queue = store.declare_queue("seen")
        self._unstored: set[bytes] = set()
        self._held_back: list[bytes] | None = None

    def add(self, fingerprint: bytes) -> bool:
        """Returns whether it is new."""
        key = fingerprint if len(fingerprint) <= MAX_KEY else hashlib.sha256(fingerprint).digest()
        if key in self._unstored or self._queue.peek(key=key) is not None:
            return False
        if self._held_back is None:
            self._queue.enqueue(b"", key=key)
        else:
            self._held_back.append(key)
        return True

    @contextlib.contextmanager
    def held_back(self) -> Iterator[list[bytes]]:
        """Gathers what is added meanwhile, for `store_with` or `keep_in_memory`."""
        self._held_back = []
        try:
            yield self._held_back
        finally:
            self._held_back = None

    def store_with(self, transaction: spillq.Transaction, keys: list[bytes]) -> None:
        for key in keys:
            transaction.enqueue(self._queue, b"", key=key)

    def keep_in_memory(self, keys: list[bytes]) -> None:
        self._unstored.update(keys)


class DupeFilter(RFPDupeFilter):
    """Scrapy's filter, with the fingerprints in the JOBDIR's store rather than in memory."""

    def __init__(
        self,
        path: str | None = None,
        debug: bool = False,
        *,
        fingerprinter: RequestFingerprinterProtocol | None = None,
    ) -> None:
        super().__init__(None, debug, fingerprinter=fingerprinter)
        self._jobdir = path
        self._own_store: spillq.Store | None = None
        self._stored: Fingerprints | None = None

    def open(self) -> None:
        if self._jobdir and self._stored is None:
            self._own_store = open_store(self._jobdir)
            self._stored = Fingerprints(self._own_store)

    def request_seen(self, request: Request) -> bool:
        if self._stored is None:
            return super().request_seen(request)
        return not self._stored.add(bytes.fromhex(self.request_fingerprint(request)))

    def close(self, reason: str) -> None:
        if self._own_store is not None:
            self._own_store.close()
