"""What a store should hold, in plain Python, and which states a crash may leave."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

NEVER = 2**63 - 1
ROW = struct.Struct("<HHIQqqII")  # sim_row
QUEUE, MESSAGE, DAMAGED_BODY, DAMAGED_REST = range(4)


class Message(NamedTuple):
    priority: int
    deliveries: int
    id: int
    enqueued_at: int
    expires_at: int
    body_size: int
    payload: bytes

    def row(self):
        return ROW.pack(MESSAGE, *self[:-1], len(self.payload)) + self.payload


@dataclass(eq=False)
class Queue:
    definition: bytes
    durable: bool
    messages: dict = field(default_factory=dict)  # by id, in order
    lasting: dict = field(default_factory=dict)  # the rows of those that a reopen keeps
    held: set = field(default_factory=set)
    damaged: set = field(default_factory=set)

    def add(self, message, persistent):
        self.messages[message.id] = message
        if persistent and self.durable:
            self.lasting[message.id] = message.row()

    def ready(self):
        aside = self.held | self.damaged
        return (message for message in self.messages.values() if message.id not in aside)

    def ready_count(self):
        return len(self.messages) - len(self.held) - len(self.damaged)

    def deliver(self, message):
        message = message._replace(deliveries=message.deliveries + 1)
        self.add(message, message.id in self.lasting)
        self.held.add(message.id)
        return message

    def remove(self, ids):
        for id_ in ids:
            del self.messages[id_]
            self.lasting.pop(id_, None)
            self.held.discard(id_)
            self.damaged.discard(id_)


def encode(queues):
    """What a reopen would find, in the form in which the simulator reads a store out."""
    parts = []
    for queue in queues:
        if queue.durable:
            parts.append(ROW.pack(QUEUE, 0, 0, len(queue.lasting), 0, 0, 0, len(queue.definition)))
            parts.append(queue.definition)
            parts += queue.lasting.values()
    return b"".join(parts)


def rows(state):
    """Yields the kind of each row, and its fields."""
    at = 0
    while at < len(state):
        kind, *fields, size = ROW.unpack_from(state, at)
        at += ROW.size + size
        yield kind, Message(*fields, state[at - size : at])


def decode(state):
    queues = []
    for kind, fields in rows(state):
        if kind == QUEUE:
            queues.append(Queue(fields.payload, durable=True))
        else:
            queues[-1].add(fields, persistent=True)
    return queues


def agrees_despite_damage(found, expected, *, whole):
    """Whether every row found is the one expected, or a report of damage in its place."""
    wanted = rows(expected)
    skipping = False
    for kind, fields in rows(found):
        if kind == DAMAGED_REST:
            skipping = True
            continue
        row = next((row for row in wanted if row[0] == QUEUE or not skipping), None)
        skipping = False
        if kind == DAMAGED_BODY:
            if row is None or (row[0], row[1].id) != (MESSAGE, fields.id):
                return False
        elif row != (kind, fields):
            return False
    return not whole or all(skipping and kind == MESSAGE for kind, _ in wanted)


def difference(found, expected):
    def outline(row):
        kind, fields = row
        name = ("queue of", "message", "damaged", "unreadable")[kind]
        return f"{name} {fields.id} ({len(fields.payload)} bytes, delivered {fields.deliveries})"

    have, want = list(rows(found)), list(rows(expected))
    extra, missing = set(have) - set(want), set(want) - set(have)
    return (
        f"unexpected {[outline(row) for row in have if row in extra][:5]}, "
        f"missing {[outline(row) for row in want if row in missing][:5]}"
    )


@dataclass
class History:
    """The state after each operation, numbered from the last open."""

    states: dict
    latest: int = 0
    returned: int = 0
    confirmed: int = 0
    highest_id: int = 0
    unconfirmed_ids: tuple = ()  # each enqueue's last id, and the number of its state

    def record(self, state):
        if state != self.states[self.latest]:
            self.latest += 1
            self.states[self.latest] = state

    def confirm(self, number):
        while self.confirmed < number:
            del self.states[self.confirmed]
            self.confirmed += 1

    def confirm_id(self, confirmed_id):
        while self.unconfirmed_ids and self.unconfirmed_ids[0][0] <= confirmed_id:
            self.confirm(self.unconfirmed_ids[0][1])
            self.unconfirmed_ids = self.unconfirmed_ids[1:]

    def allowed(self, lost_cache):
        """The states that a crash may leave now, newest first."""
        oldest = self.confirmed if lost_cache else max(self.confirmed, self.returned)
        return [self.states[number] for number in range(self.latest, oldest - 1, -1)]

    def after_crash(self, lost_cache):
        states = dict(self.states)
        returned = self.confirmed if lost_cache else self.returned
        return History(states, self.latest, returned, self.confirmed, self.highest_id)
