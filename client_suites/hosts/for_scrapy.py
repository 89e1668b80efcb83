"""Has Scrapy's tests use spillq's scheduler and duplicate filter."""

from types import SimpleNamespace

import pytest
from scrapy.settings import default_settings

from spillq.contrib.scrapy import Scheduler

default_settings.SCHEDULER = "spillq.contrib.scrapy.Scheduler"


@pytest.fixture(autouse=True)
def _on_spillq(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(request.module, "Scheduler", Scheduler)
    if (crawler := getattr(request.module, "MockCrawler", None)) is None:
        return
    make = crawler.__init__

    def make_with_an_idle_engine(self: object, *arguments: object, **settings: object) -> None:
        """Scrapy's own scheduler never asks what the engine is working on."""
        make(self, *arguments, **settings)
        self.engine.downloader.active = set()
        self.engine.scraper.slot = SimpleNamespace(active=set(), queue=[])

    monkeypatch.setattr(crawler, "__init__", make_with_an_idle_engine)
