"""The scheduler: filtering, statistics, and the choice between the store and memory."""

from __future__ import annotations

import logging
from typing import Any, Self

from scrapy import Request, Spider
from scrapy.core import scheduler
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.utils.misc import build_from_crawler, load_object
from twisted.internet.defer import Deferred

import spillq
from spillq.contrib.scrapy._dupefilter import DupeFilter
from spillq.contrib.scrapy._job import Job

logger = logging.getLogger("spillq.contrib.scrapy")


class Scheduler(scheduler.Scheduler):
    """Scrapy's scheduler, with the requests in the JOBDIR's store. Without a JOBDIR, the same."""

    supports_skip_dupefilter_once = True
    _job: Job | None = None
    _has_logged_refusal = False

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        settings = crawler.settings
        dupefilter: Any = load_object(settings["DUPEFILTER_CLASS"])
        return cls(
            build_from_crawler(DupeFilter if dupefilter is RFPDupeFilter else dupefilter, crawler),
            mqclass=load_object(settings["SCHEDULER_MEMORY_QUEUE"]),
            logunser=settings.getbool("SCHEDULER_DEBUG"),
            stats=crawler.stats,
            pqclass=load_object(settings["SCHEDULER_PRIORITY_QUEUE"]),
            crawler=crawler,
        )

    def open(self, spider: Spider) -> Deferred[None] | None:
        assert self.crawler is not None
        if jobdir := self.crawler.settings["JOBDIR"]:
            self._job = Job(self.crawler, spider, jobdir)
            if isinstance(self.df, DupeFilter):
                self.df._stored = self._job.seen
            if waiting := self._job.frontier.length:
                logger.info("Resuming crawl (%d requests scheduled)", waiting)
        else:
            logger.warning("JOBDIR is not set, so requests stay in memory, and a kill loses them.")
        return super().open(spider)

    def close(self, reason: str) -> Deferred[None] | None:
        if self._job is not None:
            with self._job.store:
                self._job.remove_finished(is_closing=True)
        return super().close(reason)

    def __len__(self) -> int:
        return super().__len__() + (0 if self._job is None else self._job.frontier.length)

    def enqueue_request(self, request: Request) -> bool:
        if (job := self._job) is None:
            return super().enqueue_request(request)
        is_exempt = request.meta.pop("skip_dupefilter_once", False) or request.dont_filter
        with job.seen.held_back() as fingerprints:
            if not is_exempt and self.df.request_seen(request):
                self.df.log(request, self.spider)
                return False
        if self._store(job, request, fingerprints):
            self._count("enqueued", "disk")
        else:
            self.mqs.push(request)
            job.pushed_to_memory(request, fingerprints)
            self._count("enqueued", "memory")
        return True

    def _store(self, job: Job, request: Request, fingerprints: list[bytes]) -> bool:
        """Returns whether it could. Scrapy would only log an error, and go on without the page."""
        try:
            body = job.encode(request)
        except ValueError as error:
            self._count_unserializable(request, error)
            return False
        try:
            job.push(request, body, fingerprints)
        except (spillq.SpillqError, ValueError) as error:
            if not self._has_logged_refusal:
                self._has_logged_refusal = True
                logger.error("Requests that cannot be stored now wait in memory. %s", error)
            return False
        return True

    def next_request(self) -> Request | None:
        if (job := self._job) is None:
            return super().next_request()
        job.remove_finished()
        rank = self.mqs.next_priority()  # a priority, negated
        if (rank is None or job.has_one_above(-rank)) and (request := job.pop()) is not None:
            self._count("dequeued", "disk")
        elif (request := super().next_request()) is not None:
            job.popped_from_memory(request)
        return request

    def _count(self, event: str, place: str) -> None:
        assert self.stats is not None
        self.stats.inc_value(f"scheduler/{event}/{place}")
        self.stats.inc_value(f"scheduler/{event}")

    def _count_unserializable(self, request: Request, error: ValueError) -> None:
        assert self.stats is not None
        self.stats.inc_value("scheduler/unserializable")
        if self.logunser:
            self.logunser = False
            logger.warning(
                "Unable to serialize request %s, so it and others like it wait in memory: %s",
                request,
                error,
            )
