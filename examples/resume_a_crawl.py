"""Crawls a local site with Scrapy, kills the crawl twice, and finds that no page is missing.

It needs the extra spillq[scrapy].
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

PAGES = 200
KILL_AT = {20, 90}  # requests served


class Site(ThreadingHTTPServer):
    """A tree, so that there is one way to each page, and a lost request would lose a branch."""

    served = 0
    crawler: subprocess.Popen[bytes]
    counting = threading.Lock()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # which each kill causes
            super().handle_error(request, client_address)


class Page(BaseHTTPRequestHandler):
    server: Site

    def do_GET(self) -> None:
        with self.server.counting:
            self.server.served += 1
            if self.server.served in KILL_AT:
                self.server.crawler.kill()
        number = int(self.path[1:])
        links = [0, *range(3 * number + 1, min(3 * number + 4, PAGES))]
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write("".join(f'<a href="/{link}">more</a>' for link in links).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def crawl(url: str, folder: Path) -> None:
    import scrapy
    from scrapy.crawler import AsyncCrawlerProcess
    from scrapy.http import Response

    # Unbuffered, so that what has been scraped survives a kill as the requests do.
    scraped = os.open(folder / "scraped", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    class Tree(scrapy.Spider):
        name = "tree"

        def parse(self, response: Response) -> Iterator[scrapy.Request]:
            os.write(scraped, f"{response.url}\n".encode())
            yield from response.follow_all(response.css("a::attr(href)").getall())

    process = AsyncCrawlerProcess(
        {
            "SCHEDULER": "spillq.contrib.scrapy.Scheduler",
            "JOBDIR": str(folder / "job"),
            "LOG_LEVEL": "WARNING",
            "REMOTE_CONTROL_ENABLED": False,
            "TELNETCONSOLE_ENABLED": False,
        }
    )
    process.crawl(Tree, start_urls=[url])
    process.start()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Site(("127.0.0.1", 0), Page) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        command = [sys.executable, __file__, f"http://127.0.0.1:{site.server_port}/0", folder]
        kills = 0
        while True:
            site.crawler = subprocess.Popen(command)
            if site.crawler.wait() != -signal.SIGKILL:
                break
            kills += 1
        site.shutdown()
        scraped = Path(folder, "scraped").read_text().split()
    print(f"Killed {kills} times. Scraped {len(set(scraped))} of {PAGES} pages.")
    print(f"{len(scraped) - len(set(scraped))} were scraped again.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        crawl(sys.argv[1], Path(sys.argv[2]))
    else:
        main()
