"""The Scrapy scheduler. `make host-suites` runs Scrapy's own tests of it as well."""

import functools
import random
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from scrapy import Request, Spider, signals
from scrapy.core import scheduler as scrapys
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.statscollectors import MemoryStatsCollector
from scrapy.utils.request import RequestFingerprinter
from store_tools import flip_bit, locate

import spillq
from spillq.contrib.scrapy import Scheduler

ONE_LINE = {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}


class Crawl:
    """A scheduler beside an engine that holds each request until the test says otherwise."""

    def __init__(self, jobdir, kind=Scheduler, **settings):
        self.downloader = SimpleNamespace(
            active=set(), slots={}, get_slot_key=lambda request: urlsplit(request.url).hostname
        )
        self.scraper = SimpleNamespace(active=set(), queue=[])
        crawler = Crawler(Spider, {"JOBDIR": str(jobdir), **settings})
        crawler.engine = SimpleNamespace(
            downloader=self.downloader, scraper=SimpleNamespace(slot=self.scraper)
        )
        crawler.stats = MemoryStatsCollector(crawler)
        crawler.request_fingerprinter = RequestFingerprinter()
        self.signals = crawler.signals
        self.spider = Spider.from_crawler(crawler, name="spider")
        self.scheduler = kind.from_crawler(crawler)
        self.scheduler.open(self.spider)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.scheduler.close("shutdown")

    def add(self, name, **options):
        return self.scheduler.enqueue_request(Request(f"http://{name}", **options))

    def take(self, is_answered=True):
        if (request := self.scheduler.next_request()) is not None:
            self.downloader.active.add(request)
            if is_answered:
                self.signals.send_catch_log(signals.response_received, request=request)
        return request

    def drain(self):
        return [request.url.removeprefix("http://") for request in iter(self.take, None)]


def left_in(jobdir):
    with Crawl(jobdir) as crawl:
        return sorted(crawl.drain())


def test_a_real_crawl_that_is_killed_twice_loses_no_page():
    example = Path(__file__).parents[2] / "examples/resume_a_crawl.py"
    output = subprocess.check_output([sys.executable, example], text=True).splitlines()
    assert output[0] == "Killed 2 times. Scraped 200 of 200 pages."
    assert int(output[1].split()[0]) < 60


def test_a_request_stays_stored_at_each_stage_of_the_engine(tmp_path):
    with Crawl(tmp_path) as crawl:
        for name in ("a/downloading", "a/queued", "a/scraping", "a/finished"):
            crawl.add(name)
        _, scraping, queued, downloading = iter(crawl.take, None)
        crawl.downloader.active = {downloading}
        crawl.scraper.queue.append((None, queued, None))
        crawl.scraper.active.add(scraping)
    assert left_in(tmp_path) == ["a/downloading", "a/queued", "a/scraping"]


def test_what_a_fast_stop_cuts_short_stays_stored(tmp_path):
    with Crawl(tmp_path) as crawl:
        for name in ("a/finished", "a/interrupted", "a/dropped"):
            crawl.add(name)
        _, interrupted, _ = crawl.take(is_answered=False), crawl.take(), crawl.take()
        response = Response(interrupted.url, request=interrupted)
        crawl.signals.send_catch_log(signals.spider_error, response=response)
        crawl.downloader.active.clear()
    assert left_in(tmp_path) == ["a/dropped", "a/interrupted"]


def test_a_fingerprint_is_stored_only_with_its_request(tmp_path, monkeypatch):
    with Crawl(tmp_path) as crawl:
        assert [crawl.add("a/1"), crawl.add("a/1")] == [True, False]
        with monkeypatch.context() as patch:
            patch.setattr(spillq.Transaction, "commit", lambda self: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                crawl.add("a/2")
    with Crawl(tmp_path) as crawl:
        assert [crawl.add("a/1"), crawl.add("a/2")] == [False, True]
        assert crawl.add("a/1", dont_filter=True)
        assert crawl.add("a/1", meta={"skip_dupefilter_once": True})
        assert crawl.take().meta == {}


@pytest.mark.parametrize(("finished", "left"), [(0, ["a/parent"]), (1, ["a/parent"]), (2, [])])
def test_a_page_stays_stored_while_requests_from_it_are_only_in_memory(tmp_path, finished, left):
    with Crawl(tmp_path) as crawl:
        crawl.add("a/parent"), crawl.add("a/other")
        other, request = iter(crawl.take, None)
        for depth in range(2):
            crawl.downloader.active.remove(request)
            assert crawl.add(f"a/{depth}", callback=lambda response: None)
            assert not crawl.add(f"a/{depth}")
            request = crawl.take()
            if depth == finished:
                break
        crawl.downloader.active -= {other, request} if finished == 2 else {other}
    assert left_in(tmp_path) == left
    with Crawl(tmp_path) as crawl:
        assert crawl.add("a/0")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"SCHEDULER_DISK_QUEUE": "scrapy.squeues.PickleFifoDiskQueue"},
        {"SCHEDULER_START_DISK_QUEUE": None},
    ],
    ids=["depth first", "breadth first", "no start queue"],
)
def test_the_order_is_that_of_scrapys_own_scheduler(tmp_path, settings):
    def order(kind):
        chance, taken = random.Random(17), []
        for run in range(2):
            with Crawl(tmp_path / kind.__module__, kind, **ONE_LINE, **settings) as crawl:
                for number in range(60):
                    meta = {"is_start_request": chance.random() < 0.3}
                    crawl.add(
                        f"h{number % 3}/{run}/{number}", priority=chance.randint(-2, 2), meta=meta
                    )
                taken += [crawl.take().url for _ in range(40 + 40 * run)]
                crawl.downloader.active.clear()
        return taken

    assert order(Scheduler) == order(scrapys.Scheduler)


def test_the_site_with_the_fewest_downloads_goes_first_and_equals_take_turns(tmp_path):
    with Crawl(tmp_path) as crawl:
        for name in ("busy/1", "b/1", "b/2", "c/1", "c/2", "busier/1"):
            crawl.add(name)
        crawl.downloader.slots = {
            "busy": SimpleNamespace(active=[1]),
            "busier": SimpleNamespace(active=[1, 2]),
        }
        assert crawl.drain() == ["b/2", "c/2", "b/1", "c/1", "busy/1", "busier/1"]


def test_a_site_that_is_done_leaves_no_queue(tmp_path):
    with Crawl(tmp_path) as crawl:
        crawl.add("a/1", priority=1 << 40), crawl.add(f"{'long.' * 60}example/1")
        assert len(crawl.drain()) == 2
        crawl.downloader.active.clear()
    with spillq.open(tmp_path / "spillq") as store:
        assert list(store.queues) == ["seen"]


def test_a_request_that_cannot_be_loaded_is_logged_and_kept(tmp_path, caplog):
    class Old(Spider):
        def old(self, response): ...

    with Crawl(tmp_path) as crawl:
        crawl.add("a/good"), crawl.add("a/damaged")
        crawl.spider.__class__ = Old
        crawl.add("a/renamed", callback=crawl.spider.old)
    flip_bit(*locate(tmp_path / "spillq", b"a/damaged"))
    with Crawl(tmp_path) as crawl:
        assert (crawl.drain(), len(crawl.scheduler)) == (["a/good"], 0)
        crawl.downloader.active.clear()
    assert re.search("(?s)cannot be loaded.*'old' not found.*is damaged", caplog.text)
    with Crawl(tmp_path) as crawl:
        assert len(crawl.scheduler) == 2


@pytest.mark.parametrize("is_finished", [False, True])
def test_a_full_disk_loses_no_request(tmp_path, monkeypatch, caplog, is_finished):
    limited = functools.partial(spillq.open, disk_limit=8 << 20, segment_size=1 << 20)
    monkeypatch.setattr(spillq, "open", limited)
    names = [f"a/{number}" for number in range(10, 50)]
    with Crawl(tmp_path) as crawl:
        crawl.add("a/parent")
        crawl.take()
        crawl.downloader.active.clear()
        assert all(crawl.add(name, body=bytes(300_000)) for name in names)
        if is_finished:
            assert sorted(crawl.drain()) == names
            crawl.downloader.active.clear()
    assert caplog.text.count("disk_limit is") == 1
    assert left_in(tmp_path)[-1:] == ([] if is_finished else ["a/parent"])


@pytest.mark.parametrize(
    "dupefilter",
    [
        "scrapy.dupefilters.RFPDupeFilter",
        "scrapy.dupefilters.DiskDupeFilter",
        "spillq.contrib.scrapy.DupeFilter",
    ],
)
def test_a_crawl_that_scrapys_scheduler_began_is_refused(tmp_path, dupefilter):
    with Crawl(tmp_path, scrapys.Scheduler, DUPEFILTER_CLASS=dupefilter) as crawl:
        crawl.add("a/1")
    with pytest.raises(ValueError, match="Scrapy's own scheduler"):
        Crawl(tmp_path)


@pytest.mark.parametrize("name", ["SCHEDULER_PRIORITY_QUEUE", "SCHEDULER_DISK_QUEUE"])
def test_an_order_that_it_cannot_keep_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match=name):
        Crawl(tmp_path, **{name: "collections.deque"})
