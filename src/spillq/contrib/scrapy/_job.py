"""Storing requests, and removing each only once Scrapy has finished with it."""

from __future__ import annotations

import logging
import pickle
from collections import Counter

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.pqueues import DownloaderAwarePriorityQueue, ScrapyPriorityQueue
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object
from scrapy.utils.request import request_from_dict

import spillq
from spillq.contrib.scrapy._dupefilter import Fingerprints
from spillq.contrib.scrapy._frontier import Frontier, Line, Order
from spillq.contrib.scrapy._jobdir import open_store, refuse_scrapys_requests

logger = logging.getLogger("spillq.contrib.scrapy")

ORDERS: dict[str, Order] = {
    f"scrapy.squeues.{codec}{order.title()}DiskQueue": order
    for codec in ("Pickle", "Marshal")
    for order in ("fifo", "lifo")
}


def _order_of(settings: BaseSettings, name: str) -> Order:
    for path, order in ORDERS.items():
        if load_object(settings[name]) is load_object(path):
            return order
    raise ValueError(f"With spillq's scheduler, {name} must be one of {', '.join(ORDERS)}.")


class Job:
    """A crawl's store, and which of its requests the engine is working on."""

    def __init__(self, crawler: Crawler, spider: Spider, jobdir: str) -> None:
        settings = crawler.settings
        kind = load_object(settings["SCHEDULER_PRIORITY_QUEUE"])
        if kind not in (DownloaderAwarePriorityQueue, ScrapyPriorityQueue):
            raise ValueError(
                "With spillq's scheduler, SCHEDULER_PRIORITY_QUEUE must be Scrapy's own "
                "DownloaderAwarePriorityQueue or ScrapyPriorityQueue."
            )
        self._by_slot = kind is DownloaderAwarePriorityQueue
        self._order = _order_of(settings, "SCHEDULER_DISK_QUEUE")
        start = "SCHEDULER_START_DISK_QUEUE"
        self._start_order = _order_of(settings, start) if settings[start] else None
        self._engine, self._spider = crawler.engine, spider
        # Each request keeps some deliveries unacked until it is finished: a stored one its own, and
        # one in memory those of the pages that may have led to it, since a kill would lose it.
        self._taken: dict[Request, list[spillq.Delivery]] = {}
        self._in_memory: dict[Request, list[spillq.Delivery]] = {}
        self._keepers: Counter[spillq.Delivery] = Counter()
        self._answered: set[Request] = set()  # of those taken, and their callbacks have not raised
        crawler.signals.connect(self._on_response, signals.response_received)
        crawler.signals.connect(self._on_spider_error, signals.spider_error)
        refuse_scrapys_requests(jobdir)
        self.store = open_store(jobdir)
        self.seen = Fingerprints(self.store)
        self.frontier = Frontier(self.store)

    def encode(self, request: Request) -> bytes:
        """Raises ValueError, as Scrapy's disk queues do, for a request that cannot be stored."""
        try:
            return pickle.dumps(request.to_dict(spider=self._spider), protocol=5)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ValueError(str(error)) from error

    def push(self, request: Request, body: bytes, fingerprints: list[bytes]) -> None:
        """In one step, since a fingerprint without its request would hide a page for good."""
        slot = str(self._engine.downloader.get_slot_key(request)) if self._by_slot else ""
        line = Line(slot, False, self._order)
        if self._start_order and request.meta.get("is_start_request"):
            line = Line(slot, True, self._start_order)
        transaction = self.store.transaction()
        self.seen.store_with(transaction, fingerprints)
        self.frontier.push(transaction, line, body, request.priority)

    def pop(self) -> Request | None:
        while (delivery := self.frontier.take(self._downloads_in)) is not None:
            try:
                request = request_from_dict(pickle.loads(delivery.body), spider=self._spider)
            except Exception:
                logger.exception("A stored request cannot be loaded, and is kept for the next run.")
                continue
            delivery.drop_payload()
            self._taken[request] = [delivery]
            self._keepers[delivery] = 1
            return request
        return None

    def has_one_above(self, priority: int) -> bool:
        stored = self.frontier.next_priority(self._downloads_in)
        return stored is not None and stored > priority

    def pushed_to_memory(self, request: Request, fingerprints: list[bytes]) -> None:
        self.seen.keep_in_memory(fingerprints)
        parents = self._taken.keys() - self._engine.downloader.active
        kept = {delivery for parent in parents for delivery in self._taken[parent]}
        self._in_memory.setdefault(request, []).extend(kept)
        self._keepers.update(kept)

    def popped_from_memory(self, request: Request) -> None:
        self._taken.setdefault(request, []).extend(self._in_memory.pop(request, ()))

    def _on_response(self, request: Request) -> None:
        if request in self._taken:
            self._answered.add(request)

    def _on_spider_error(self, response: object) -> None:
        if isinstance(response, Response):
            self._answered.discard(response.request)

    def remove_finished(self, *, is_closing: bool = False) -> None:
        """Scrapy has no signal for this, so it looks at what the downloader and the scraper hold.

        A fast stop drops downloads without a word, so at the close only answered requests count.
        """
        if not self._taken or (scraper := self._engine.scraper.slot) is None:
            return
        taken = self._answered if is_closing else self._taken.keys()
        finished = taken - self._engine.downloader.active - scraper.active
        for request in finished - {request for _, request, _ in scraper.queue}:
            self._answered.discard(request)
            for delivery in self._taken.pop(request):
                self._keepers[delivery] -= 1
                if not self._keepers[delivery]:
                    del self._keepers[delivery]
                    self.frontier.remove(delivery)

    def _downloads_in(self, slot: str) -> int:
        found = self._engine.downloader.slots.get(slot)
        return 0 if found is None else len(found.active)
