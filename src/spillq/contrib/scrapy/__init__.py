"""A Scrapy scheduler and duplicate filter whose crawl resumes after a kill."""

from spillq.contrib.scrapy._dupefilter import DupeFilter
from spillq.contrib.scrapy._scheduler import Scheduler

__all__ = ["DupeFilter", "Scheduler"]
