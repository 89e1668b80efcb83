"""The Scrapy scheduler beside Scrapy's own with a JOBDIR, which is queuelib and is not kill-safe.

Each request is made, filtered and stored, and later taken and finished, with no download between.
The backlog is built in a fresh process, over 100 sites. Its fingerprints are hashes of the URL as
it is written, which saves most of the time and changes nothing that is stored.
"""

import hashlib
import time
from types import SimpleNamespace

from bench.children import in_fresh_process, watch_memory
from bench.report import Line, compare, select
from bench.scale import MIB, in_turns
from bench.timing import time_steps

SCHEDULERS = {
    "spillq": "spillq.contrib.scrapy.Scheduler",
    "queuelib": "scrapy.core.scheduler.Scheduler",
}
MOST_GROWTH = (64 + 24) * MIB  # the default budget, and what docs/api.md allows beside it
SITES = 100


def plan(scale):
    for turn, engine in in_turns(SCHEDULERS, scale.few_rounds):
        yield {"work": "cycles", "turn": turn, "engine": engine}
    yield {"work": "backlog", "turn": 0, "engine": "spillq"}


def open_scheduler(engine, directory, fingerprinter=None):
    """Scrapy is imported only now, so that it is in no other benchmark's process."""
    from scrapy import Spider
    from scrapy.crawler import Crawler
    from scrapy.statscollectors import MemoryStatsCollector
    from scrapy.utils.misc import load_object
    from scrapy.utils.request import RequestFingerprinter

    crawler = Crawler(Spider, {"JOBDIR": str(directory)})
    crawler.engine = SimpleNamespace(
        downloader=SimpleNamespace(
            active=set(), slots={}, get_slot_key=lambda request: request.url.split("/")[2]
        ),
        scraper=SimpleNamespace(slot=SimpleNamespace(active=set(), queue=[])),
    )
    crawler.stats = MemoryStatsCollector(crawler)
    crawler.request_fingerprinter = fingerprinter or RequestFingerprinter()
    scheduler = load_object(SCHEDULERS[engine]).from_crawler(crawler)
    scheduler.open(Spider.from_crawler(crawler, name="bench"))
    return scheduler


def add(scheduler, numbers):
    from scrapy import Request

    for number in numbers:
        assert scheduler.enqueue_request(Request(f"http://site{number % SITES}.test/{number}"))


def build_backlog(directory, counts):
    """Returns the growth of RSS at each count, and the rate over all."""
    quick = SimpleNamespace(fingerprint=lambda request: hashlib.sha1(request.url.encode()).digest())
    scheduler = open_scheduler("spillq", directory, quick)
    growth, start, grown = watch_memory(), time.perf_counter(), []
    for count in counts:
        add(scheduler, range(len(scheduler), count))
        grown.append(growth())
    seconds = time.perf_counter() - start
    assert all(scheduler.next_request() for _ in range(SITES))
    scheduler.close("shutdown")
    return grown, counts[-1] / seconds


def bench_scheduler(benchmark, record, directory, scale, work, turn, engine):
    if work == "backlog":
        counts = scale.pending_requests
        grown, rate = benchmark.pedantic(in_fresh_process, (build_backlog, directory, counts))
        disk = sum(file.stat().st_size for file in (directory / "spillq").iterdir())
        record(fewer=counts[0], more=counts[1], early=grown[0], late=grown[1], rate=rate, disk=disk)
        return
    scheduler, count, added = open_scheduler(engine, directory), scale.standing_backlog // 20, 0

    def step():
        nonlocal added
        add(scheduler, range(added, added := added + count))
        assert sum(1 for _ in iter(scheduler.next_request, None)) == count

    time_steps(benchmark, step, scale.round_seconds)
    scheduler.close("finished")
    record(rate=count / benchmark.stats["mean"])


def summarise(rounds):
    ours, theirs = (select(rounds, "rate", work="cycles", engine=each) for each in SCHEDULERS)
    yield from compare("Scrapy's requests, beside its own scheduler", ours, theirs, None)
    for each in (each for each in rounds if each["work"] == "backlog"):
        yield Line(
            f"RSS growth at {each['fewer']:,} and {each['more']:,} pending requests",
            f"{each['rate'] / 1000:.1f} added; {each['disk'] / MIB:,.0f} MiB on disk",
            f"{each['early'] / MIB:.1f} and {each['late'] / MIB:.1f} MiB",
            f"≤ {MOST_GROWTH // MIB} MiB",
            each["late"] <= MOST_GROWTH,
        )
