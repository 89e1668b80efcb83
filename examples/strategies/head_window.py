"""A paging strategy in Python: keep the next few messages in RAM, and all the rest on disk."""

import tempfile

import spillq
from spillq.paging import Activity, Pager, Stage, Strategy


class HeadWindow(Strategy):
    batch = 100

    def __init__(self, size: int = 1000) -> None:
        self.size = size

    def rebalance(self, pager: Pager, activity: Activity) -> None:
        # Oldest first, so that the window is the head of the queue.
        for source in (Stage.REQUEUED, Stage.DISK, Stage.ARRIVED):
            room = self.size - pager.size(Stage.Q4).messages
            pager.move(source, Stage.Q4, max(room, 0))
        pager.move(Stage.REQUEUED, Stage.DISK)
        pager.move(Stage.ARRIVED, Stage.DISK)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as path, spillq.open(path) as store:
        queue = store.declare_queue("jobs", paging=HeadWindow())
        queue.enqueue_many([b"job"] * 5000, persistent=False)
        print(queue.stats().stages)
