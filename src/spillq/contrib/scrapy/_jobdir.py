"""The store in a crawl's JOBDIR."""

from pathlib import Path

import spillq


def open_store(jobdir: str) -> spillq.Store:
    path, seen = Path(jobdir, "spillq"), Path(jobdir, "requests.seen")
    if not path.exists() and seen.exists() and seen.stat().st_size:
        raise _begun_by_scrapy(jobdir)
    return spillq.open(path)


def refuse_scrapys_requests(jobdir: str) -> None:
    """They would never be crawled. Which filter that crawl had makes no difference."""
    files = Path(jobdir, "requests.queue").rglob("*")
    if any(file.is_file() and file.name != "active.json" for file in files):
        raise _begun_by_scrapy(jobdir)


def _begun_by_scrapy(jobdir: str) -> ValueError:
    return ValueError(
        f"JOBDIR {jobdir!r} holds a crawl of Scrapy's own scheduler, which spillq cannot "
        "resume. Finish that crawl with the settings that began it, or use a new JOBDIR."
    )
