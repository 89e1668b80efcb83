"""What the queue rules should do, in plain Python. A message is known by its body, not its id."""

import itertools
import math
from collections import deque
from dataclasses import dataclass, field, replace

FANOUT = "everyone"  # an exchange to which every queue is bound


def or_endless(limit):
    return math.inf if limit is None else limit


@dataclass(eq=False)
class Message:
    body: bytes
    priority: int = 0
    ttl: int | None = None
    delay: int | None = None
    persistent: bool = True
    coalesce_key: str | None = None
    deaths: tuple = ()  # of a queue, a reason and a count, newest first
    place: tuple = ()  # in the order of delivery
    deadline: float = math.inf
    deliveries: int = 0
    state: str = "ready"  # or "delayed", or "held"
    until: float = math.inf  # the end of its delay or its lease
    id: int | None = None  # if a call has told it

    def seen(self):
        expires_at = None if self.deadline == math.inf else self.deadline
        return self.body, self.priority, expires_at, self.deliveries, self.deaths


@dataclass(eq=False)
class Queue:
    name: str
    options: dict
    messages: list = field(default_factory=list)
    limit_swept: int | None = None

    def __getattr__(self, option):
        if option not in self.options:
            raise AttributeError(option)
        return self.options[option]

    def in_state(self, state):
        return sorted((m for m in self.messages if m.state == state), key=lambda m: m.place)

    def ready(self):
        return self.in_state("ready")

    def fits(self, messages):
        size = sum(len(message.body) for message in messages)
        return len(messages) <= or_endless(self.max_length) and size <= or_endless(self.max_bytes)

    def refuses(self):
        return self.overflow.startswith("reject")

    def is_spent(self, message):
        return message.deliveries > or_endless(self.delivery_limit)

    def replaced_by(self, message):
        key = message.coalesce_key
        return [m for m in self.messages if key and m.coalesce_key == key and not m.deliveries]


class Broker:
    def __init__(self, now):
        self.now = now
        self.queues = {}  # oldest first
        self.letters = deque()
        self.serials = itertools.count()

    def declare(self, name, options):
        self.queues.pop(name, None)
        self.queues[name] = Queue(name, dict(options))

    def configure(self, queue, options):
        queue.options |= options
        self._trim(queue)
        self._route()

    def reopen(self):
        self.queues = {name: queue for name, queue in self.queues.items() if queue.durable}
        for queue in self.queues.values():
            queue.messages = [message for message in queue.messages if message.persistent]
            queue.limit_swept = None
            for message in queue.in_state("held"):
                message.state = "ready"
            self._trim(queue)
        self._route()

    # Producing

    def enqueue(self, queues, messages):
        """Returns the queues that refuse them."""
        refusing = self._offer(queues, messages)
        self._route()
        return refusing

    def transact(self, postings, acks):
        """Returns why it fails, if it does."""
        failure = self._judge_transaction(postings, acks)
        if not failure:
            for queue, message in acks:
                queue.messages.remove(message)
            for queue, message in postings:
                self._place(queue, message)
            for queue, _ in postings:
                self._trim(queue)
        self._route()
        return failure

    def _judge_transaction(self, postings, acks):
        for i, (queue, message) in enumerate(postings):
            earlier = [m for target, m in postings[:i] if target is queue and not m.delay]
            if not self._accepts(queue, [*earlier, message]):
                return "full"
        return "stale" if any(self.is_stale(message) for _, message in acks) else None

    def _accepts(self, queue, messages):
        if not queue.fits(queue.ready() + messages):
            self._sweep(queue)
        staying = [m for m in queue.ready() if m not in queue.replaced_by(messages[0])]
        return not queue.refuses() or queue.fits(staying + messages)

    def _offer(self, queues, messages):
        refusing = [queue for queue in queues if not self._accepts(queue, messages)]
        for queue in queues:
            if queue not in refusing:
                for old in queue.replaced_by(messages[0]):
                    queue.messages.remove(old)
                for message in messages:
                    self._place(queue, message)
            elif queue.overflow == "reject-publish-dlx":
                self._kill(queue, [self._place(queue, message) for message in messages], "maxlen")
        for queue in queues:
            self._trim(queue)
        return refusing

    def _place(self, queue, message):
        placed = replace(
            message,
            place=(-min(message.priority, queue.max_priority), next(self.serials)),
            deadline=self.now + min(or_endless(message.ttl), or_endless(queue.message_ttl)),
        )
        queue.messages.append(placed)
        self._give_back(placed, message.delay)
        return placed

    # Consuming

    def has_expired(self, message):
        return message.deadline <= self.now

    def is_stale(self, message):
        return message.state != "held" or message.until <= self.now

    def browse(self, queue):
        return [m for m in queue.ready() if not self.has_expired(m) and not queue.is_spent(m)]

    def fetch(self, queue, count, lease):
        self._wake(queue)
        self._trim(queue)
        taken = []
        while len(taken) < count and (ready := queue.ready()):
            if self.has_expired(ready[0]):
                self._kill(queue, itertools.takewhile(self.has_expired, ready), "expired")
            elif queue.is_spent(ready[0]):
                self._kill(queue, itertools.takewhile(queue.is_spent, ready), "delivery_limit")
            else:
                ready[0].state, ready[0].until = "held", self.now + or_endless(lease)
                ready[0].deliveries += 1
                taken.append(ready[0])
        self._route()
        return taken

    def reject(self, queue, message):
        self._kill(queue, [message], "rejected")
        self._route()

    def requeue(self, queue, messages, delay):
        self._take_back(queue, messages, delay)
        self._trim(queue)
        self._route()

    def _give_back(self, message, delay):
        message.state, message.until = (
            ("delayed", self.now + delay) if delay else ("ready", math.inf)
        )

    def _take_back(self, queue, messages, delay=None):
        for message in messages:
            self._give_back(message, delay)
        spent = sorted(filter(queue.is_spent, messages), key=lambda message: message.place)
        self._kill(queue, spent, "delivery_limit")

    # What a queue does by itself

    def sweep(self, queue):
        expired = self._sweep(queue)
        while self.letters:
            self._route()
            expired += self._sweep(queue)
        return expired

    def _sweep(self, queue):
        self._wake(queue)
        if queue.limit_swept != queue.delivery_limit:
            queue.limit_swept = queue.delivery_limit
            for _, level in itertools.groupby(queue.ready(), lambda message: message.place[0]):
                delivered = itertools.takewhile(lambda message: message.deliveries, level)
                self._kill(queue, filter(queue.is_spent, delivered), "delivery_limit")
        self._trim(queue)
        select = itertools.takewhile if queue.expiry == "head" else filter
        due = list(select(self.has_expired, queue.ready()))
        self._kill(queue, due, "expired")
        return len(due)

    def _wake(self, queue):
        self._take_back(queue, [m for m in queue.in_state("held") if m.until <= self.now])
        for message in queue.in_state("delayed"):
            if message.until <= self.now:
                self._give_back(message, None)

    def _trim(self, queue):
        ready = queue.ready()
        if queue.overflow == "drop-lowest":
            ready.sort(key=lambda message: -message.place[0])
        while not queue.refuses() and not queue.fits(ready):
            self._kill(queue, [ready.pop(0)], "maxlen")

    # Dead letters

    def _kill(self, queue, messages, reason):
        for message in list(messages):
            queue.messages.remove(message)
            message.state = "dead"
            if queue.dead_letter_exchange is not None:
                self.letters.append((queue, message, reason))

    def _route(self):
        while self.letters:
            queue, message, reason = self.letters.popleft()
            counts = {(name, why): count for name, why, count in message.deaths}
            latest = queue.name, reason, counts.pop((queue.name, reason), 0) + 1
            deaths = (latest, *((*death, count) for death, count in counts.items()))
            unasked = itertools.takewhile(lambda death: death[1] != "rejected", deaths)
            cycle = {name for name, _, _ in unasked}
            to_all = queue.dead_letter_exchange == FANOUT
            targets = [
                target
                for name, target in self.queues.items()
                if (to_all or name == queue.dead_letter_routing_key) and name not in cycle
            ]
            letter = Message(message.body, message.priority, persistent=message.persistent)
            self._offer(targets, [replace(letter, deaths=deaths)])
