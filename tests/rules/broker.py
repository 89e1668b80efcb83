"""A plain model of RabbitMQ's classic queues, which answers the steps of a scenario.

As in the broker, each queue takes its mail in its own time, and each step takes a little time. A
seed decides both, so a scenario whose answers change with the seed is a race.
"""

import collections
import dataclasses
import math
import random


@dataclasses.dataclass(frozen=True)
class Message:
    body: str
    exchange: str
    key: str
    ttl_ms: float = math.inf
    priority: int = 0
    persistent: bool = True
    headers: dict = dataclasses.field(default_factory=dict)
    deaths: tuple = ()  # of queue, reason and count


@dataclasses.dataclass(order=True)
class Entry:
    place: tuple
    deadline: float
    message: Message
    redelivered: bool = False


class Queue:
    def __init__(self, name, arguments):
        self.name, self.arguments = name, arguments
        self.overflow = arguments.get("x-overflow", "drop-head")
        self.ready, self.mail = [], collections.deque()

    def limit(self, name):
        return self.arguments.get(name, math.inf)

    def overflows(self, *more):
        bodies = [entry.message.body for entry in self.ready] + list(more)
        too_many = len(bodies) > self.limit("x-max-length")
        return too_many or sum(map(len, bodies)) > self.limit("x-max-length-bytes")


def fits_topic(pattern, words):
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(fits_topic(pattern[1:], words[skip:]) for skip in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and fits_topic(pattern[1:], words[1:])


def words_of(key):
    return key.split(".") if key else []


def same_header(*values):
    """Text is its bytes, though not within a list or a table."""
    first, second = (typed(each.encode() if isinstance(each, str) else each) for each in values)
    return first == second


def typed(value):
    if isinstance(value, dict):
        return {name: typed(each) for name, each in value.items()}
    return list(map(typed, value)) if isinstance(value, list) else repr(value)


def fits(type, key, arguments, message):
    if type == "topic":
        return fits_topic(words_of(key), words_of(message.key))
    if type != "headers":
        return type == "fanout" or key == message.key
    mode = arguments.get("x-match", "all")
    met = [
        name in message.headers and (value is None or same_header(value, message.headers[name]))
        for name, value in arguments.items()
        if name != "x-match" and (mode.endswith("-x") or not name.startswith("x-"))
    ]
    return all(met) if mode.startswith("all") else any(met)


def binding_of(exchange, queue=None, to_exchange=None, key="", arguments=None):
    return exchange, queue, to_exchange, key, repr(sorted((arguments or {}).items()))


class Broker:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.queues, self.exchanges, self.bindings, self.held = {}, {}, {}, {}
        self.now = self.serial = 0

    def answer(self, step):
        fields = {name: step[name] for name in step.keys() - {"op", "expect"}}
        answer = getattr(self, step["op"])(*[fields.pop("as")] if "as" in fields else [], **fields)
        self.advance(self.chance.uniform(1, 3))
        return answer

    # ---- Inside the broker ----

    def route(self, message):
        found, names = set(), [message.exchange]
        if not message.exchange:
            found.add(message.key)
        for name in filter(self.exchanges.__contains__, names):
            type, arguments = self.exchanges[name]
            ends = [
                (queue, onward)
                for (source, queue, onward, key, _), wanted in self.bindings.items()
                if source == name and fits(type, key, wanted, message)
            ]
            for queue, onward in ends or [(None, arguments.get("alternate-exchange"))]:
                found.add(queue)
                names += [] if onward in names else [onward]
        return [queue for name, queue in self.queues.items() if name in found]

    def bury(self, queue, message, reason):
        if (exchange := queue.arguments.get("x-dead-letter-exchange")) is None:
            return
        counts = {death[:2]: death[2] for death in message.deaths}
        count = counts.pop((queue.name, reason), 0) + 1
        deaths = ((queue.name, reason, count), *((*death, n) for death, n in counts.items()))
        key = queue.arguments.get("x-dead-letter-routing-key", message.key)
        letter = dataclasses.replace(
            message, exchange=exchange, key=key, ttl_ms=math.inf, deaths=deaths
        )
        places, reasons, _ = zip(*deaths, strict=True)
        for target in self.route(letter):
            if target.name not in places or "rejected" in reasons[: places.index(target.name) + 1]:
                target.mail.append(letter)

    def take(self, queue, message):
        if queue.overflow != "drop-head" and queue.overflows(message.body):
            if queue.overflow == "reject-publish-dlx":
                self.bury(queue, message, "maxlen")
            return False
        self.serial += 1
        level = min(message.priority, queue.arguments.get("x-max-priority", 0))
        deadline = self.now + min(message.ttl_ms, queue.limit("x-message-ttl"))
        self.insert(queue, Entry((-level, self.serial), deadline, message))
        return True

    def insert(self, queue, *entries):
        queue.ready = sorted([*queue.ready, *entries])
        while queue.overflow == "drop-head" and queue.overflows():
            self.bury(queue, queue.ready.pop(0).message, "maxlen")
        self.expire(queue)

    def expire(self, queue):
        while queue.ready and queue.ready[0].deadline <= self.now:
            self.bury(queue, queue.ready.pop(0).message, "expired")

    # ---- The steps ----

    def advance(self, ms):
        end = self.now + ms
        while self.now < end:
            while busy := [queue for queue in self.queues.values() if queue.mail]:
                queue = self.chance.choice(busy)
                self.take(queue, queue.mail.popleft())
            due = [queue.ready[0].deadline for queue in self.queues.values() if queue.ready]
            self.now = min([end, *due])
            for queue in self.queues.values():
                self.expire(queue)

    def declare_queue(self, queue, arguments=None):
        declared = self.queues.setdefault(queue, Queue(queue, arguments or {}))
        return "ok" if declared.arguments == (arguments or {}) else "precondition_failed"

    def declare_exchange(self, exchange, type, arguments=None):
        wanted = type, arguments or {}
        same = self.exchanges.setdefault(exchange, wanted) == wanted
        return "ok" if same else "precondition_failed"

    def delete_queue(self, queue):
        self.bindings = {ends: table for ends, table in self.bindings.items() if ends[1] != queue}
        return len(self.queues.pop(queue).ready)

    def delete_exchange(self, exchange):
        self.exchanges.pop(exchange, None)
        self.bindings = {
            ends: table
            for ends, table in self.bindings.items()
            if exchange not in (ends[0], ends[2])
        }

    def bind(self, **binding):
        self.bindings[binding_of(**binding)] = binding.get("arguments") or {}

    def unbind(self, **binding):
        self.bindings.pop(binding_of(**binding), None)

    def publish(self, **fields):
        message = Message(**fields)
        if message.exchange and message.exchange not in self.exchanges:
            return "not_found"
        taken = [self.take(queue, message) for queue in self.route(message)]
        return "unroutable" if not taken else "confirmed" if all(taken) else "rejected"

    def get(self, name, queue):
        queue = self.queues[queue]
        if not queue.ready:
            return None
        entry = queue.ready.pop(0)
        self.held[name] = queue, dataclasses.replace(entry, redelivered=True)
        self.expire(queue)
        return {
            "body": entry.message.body,
            "redelivered": entry.redelivered,
            "exchange": entry.message.exchange,
            "key": entry.message.key,
            "deaths": [{"queue": q, "reason": r, "count": n} for q, r, n in entry.message.deaths],
        }

    def settle(self, delivery):
        """Gives nothing if its queue has gone."""
        queue, entry = self.held.pop(delivery, (None, None))
        return [(queue, entry)] if queue in self.queues.values() else []

    def ack(self, delivery):
        self.settle(delivery)

    def requeue(self, delivery):
        for queue, entry in self.settle(delivery):
            self.insert(queue, entry)

    def reject(self, delivery):
        for queue, entry in self.settle(delivery):
            self.bury(queue, entry.message, "rejected")

    def depth(self, queue):
        return len(self.queues[queue].ready)

    def purge(self, queue):
        count, self.queues[queue].ready = self.depth(queue), []
        return count

    def restart(self):
        for queue in self.chance.sample(list(self.queues.values()), len(self.queues)):
            self.insert(queue, *(entry for home, entry in self.held.values() if home is queue))
            self.advance(self.chance.choice([0, 1]))
        self.held.clear()
        self.advance(1)
        for queue in self.queues.values():
            queue.ready = [entry for entry in queue.ready if entry.message.persistent]
            self.expire(queue)


def answers(scenario, seed=0):
    return list(map(Broker(seed).answer, scenario["steps"]))
