"""What all connections share."""

from pathlib import Path

from spillq import aio
from spillq.amqp._broker.changes import Changes
from spillq.amqp._broker.disk import Disk
from spillq.amqp._broker.dispatch import Fetcher
from spillq.amqp._broker.exchanges import Exchanges
from spillq.amqp._broker.flow import Backpressure, Commits
from spillq.amqp._broker.queues import Queues
from spillq.amqp._broker.settings import Settings
from spillq.amqp._broker.tasks import Tasks
from spillq.amqp._wire.outbox import SendBudget


class Broker:
    def __init__(self, store: aio.Store, path: Path, settings: Settings, tasks: Tasks) -> None:
        self.store = store
        self.settings = settings
        self.commits = Commits(store, tasks)
        self.backpressure = Backpressure()
        self.disk = Disk(
            store, path, self.backpressure, has_default_alarm="disk_free" not in settings.alarms
        )
        self.send_budget = SendBudget()
        self.fetcher = Fetcher(self.send_budget)
        self.changes = Changes(store)
        self.exchanges = Exchanges(store, self.changes)
        self.queues = Queues(
            store, self.changes, self.exchanges, self.fetcher, tasks, settings.expiry
        )
        self.connection_count = 0
        self.ended = 0  # connections whose last messages wait for room
        self.leftover_bytes = 0  # which those hold
        self.is_stopping = False
