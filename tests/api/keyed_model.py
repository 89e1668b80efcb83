"""A model of what keys, windows, order and signed priorities do to a queue, and of a table."""

import copy
from dataclasses import dataclass, field

import spillq

NEVER = float("inf")


@dataclass
class Message:
    body: bytes
    priority: int
    due: float
    deadline: float
    key: str | None
    id: int | None = None
    deliveries: int = 0
    unacked: bool = False


@dataclass
class Queue:
    lifo: bool = False
    signed: bool = False
    messages: list = field(default_factory=list)  # oldest first
    named: dict = field(default_factory=dict)  # the latest message with each key
    windows: dict = field(default_factory=dict)

    def remove(self, message):
        self.messages = [each for each in self.messages if each is not message]
        self.named = {key: each for key, each in self.named.items() if each is not message}

    def expire(self, now):
        for message in self.ready(now):
            if message.deadline <= now:
                self.remove(message)

    def level(self, message):
        return message.priority if self.signed else 0

    def ready(self, now):
        found = [each for each in self.messages if not each.unacked and each.due <= now]
        return sorted(reversed(found) if self.lifo else found, key=lambda each: -self.level(each))

    def delayed(self, now):
        found = [each for each in self.messages if each.due > now]
        return sorted(found, key=lambda each: -self.level(each))

    def waiting(self, id=None, key=None):
        found = [self.named.get(key)] if id is None else [m for m in self.messages if m.id == id]
        return next((each for each in found if each and not each.unacked), None)

    def enqueue(self, now, body, *, priority=0, delay=0, ttl=NEVER, **keys):
        """The message, or None for a duplicate."""
        key = keys.get("key") or keys.get("coalesce_key")
        if "dedup" in keys:
            if self.windows.get(key, 0) > now:
                return None
            self.windows[key] = now + keys["dedup"]
        old = self.waiting(key=keys.get("coalesce_key"))
        if old and old.deliveries == 0:
            self.remove(old)
        self.messages.append(Message(body, priority, now + delay, now + ttl, key))
        if key:
            self.named[key] = self.messages[-1]
        return self.messages[-1]


@dataclass
class Store:
    queues: dict
    rows: dict = field(default_factory=dict)  # a value and a deadline for each key

    def expire(self, now):
        self.rows = {key: row for key, row in self.rows.items() if row[1] > now}
        for queue in self.queues.values():
            queue.expire(now)

    def put(self, now, key, value, ttl=NEVER, if_absent=False):
        if if_absent and key in self.rows:
            return False
        self.rows[key] = value, now + ttl
        return True

    def transact(self, now, steps):
        """The store afterwards, and the message of each enqueue."""
        after, made = copy.deepcopy(self), []
        for verb, target, *arguments, options in steps:
            if verb == "enqueue":
                made.append(after.queues[target].enqueue(now, *arguments, **options))
            elif verb == "delete":
                after.rows.pop(arguments[0], None)
            elif verb == "put":
                if not after.put(now, *arguments, **options):
                    raise spillq.ConflictError
            elif message := after.queues[target].waiting(**options):
                after.queues[target].remove(message)
            else:
                raise spillq.ConflictError
        return after, made
