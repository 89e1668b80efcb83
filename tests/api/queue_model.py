"""What a queue should do, in plain Python."""

import math
from dataclasses import dataclass, field


@dataclass
class Message:
    id: int
    body: bytes
    headers: dict | None
    persistent: bool
    enqueued_at: int
    deadline: float
    ttl: int | None
    deliveries: int = 0
    held: bool = False

    def seen(self):
        expires_at = None if self.deadline == math.inf else self.deadline
        return self.id, self.body, self.headers, self.enqueued_at, expires_at, self.deliveries


@dataclass
class QueueModel:
    durable: bool
    message_ttl: int | None
    expiry: str
    messages: dict[int, Message] = field(default_factory=dict)  # in the order of their ids

    def ready(self):
        return [message for message in self.messages.values() if not message.held]

    def unexpired(self, now):
        return [message for message in self.ready() if now < message.deadline]

    def add(self, id, body, now, headers, ttl, persistent):
        lifetime = min(math.inf if limit is None else limit for limit in (ttl, self.message_ttl))
        self.messages[id] = Message(id, body, headers, persistent, now, now + lifetime, ttl)

    def remove(self, messages):
        for message in messages:
            del self.messages[message.id]
        return len(messages)

    def fetch(self, count, max_bytes, now):
        taken, size = [], 0
        for message in self.ready():
            if len(taken) == count:
                break
            if now >= message.deadline:
                self.remove([message])
                continue
            size += len(message.body)
            if taken and max_bytes is not None and size > max_bytes:
                break
            message.held = True
            message.deliveries += 1
            taken.append(message)
        return taken

    def sweep(self, now, limit=None):
        due = []
        for message in self.ready():
            if now >= message.deadline:
                due.append(message)
            elif self.expiry == "head":
                break
        return self.remove(due[:limit])

    def reopen(self):
        self.remove([message for message in self.messages.values() if not message.persistent])
        for message in self.messages.values():
            message.held = False
