"""No engine at all: what `write`, `fdatasync` and `read` of the bodies cost by themselves."""

import os

REGION = 32 << 20


class PlainFile:
    """One gathering write for a batch, one sync, and a read for each body. It keeps no checksums
    and no index. If it `overwrites`, it goes round a region of the file, and so after the first lap
    a sync has no allocation to record."""

    def __init__(self, directory, overwrites):
        self.file = os.open(directory / "plain", os.O_RDWR | os.O_CREAT, 0o600)
        self.overwrites = overwrites
        self.start = self.end = 0

    def store_batch(self, bodies):
        self.start = 0 if self.overwrites and self.end >= REGION else self.end
        self.end = self.start + os.pwritev(self.file, bodies, self.start)
        os.fdatasync(self.file)

    def drain_batch(self, bodies):
        start = self.start
        for body in bodies:
            assert os.pread(self.file, len(body), start) == body
            start += len(body)

    def close(self):
        os.close(self.file)
