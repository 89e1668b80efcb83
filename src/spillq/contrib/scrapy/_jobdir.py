"""The store in a crawl's JOBDIR."""

from pathlib import Path

import spillq


def open_store(jobdir: str) -> spillq.Store:
    path, seen = Path(jobdir, "spillq"), Path(jobdir, "requests.seen")
    if not path.exists() and seen.exists() and seen.stat().st_size:
        raise ValueError(
            f"JOBDIR {jobdir!r} holds a crawl of Scrapy's own scheduler, which spillq cannot "
            "resume. Finish that crawl with the settings that began it, or use a new JOBDIR."
        )
    return spillq.open(path)
