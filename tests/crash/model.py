"""What a store should hold, in plain Python, and which states a crash may leave."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

NEVER = 2**63 - 1
ROW = struct.Struct("<HBBIQqqqIIII")  # sim_row
QUEUE, MESSAGE, DAMAGED_BODY, DAMAGED_REST, LETTER, DECLARATION = range(6)
UNBOUNDED, DROP_HEAD, DROP_LOWEST, REFUSE, REFUSE_AND_DEAD_LETTER = range(5)


class Message(NamedTuple):
    priority: int = 0
    lane: int = 0
    deliveries: int = 0
    id: int = 0
    enqueued_at: int = 0
    expires_at: int = 0
    due: int = 0  # the end of its delay
    body_size: int = 0
    tag: int = 0  # its coalescing key, for as long as that can replace it
    payload: bytes = b""
    history: bytes = b""

    def row(self, kind=MESSAGE):
        sizes = len(self.payload), len(self.history)
        return ROW.pack(kind, *self[:-2], *sizes) + self.payload + self.history


class Policy(NamedTuple):
    message_ttl: int = NEVER
    expire_at_head_only: bool = False
    max_priority: int = 0
    dead_letters: bool = False
    overflow: int = UNBOUNDED
    max_length: int = NEVER
    max_bytes: int = NEVER
    max_deliveries: int = 0


def in_order(messages):
    return sorted(messages, key=lambda message: message.id - (message.lane << 64))


@dataclass(eq=False)
class Queue:
    definition: bytes
    durable: bool
    policy: Policy = field(default_factory=Policy)
    messages: dict = field(default_factory=dict)  # by id; dead letters are no longer among them
    transient: set = field(default_factory=set)  # the ids that were not sent as persistent
    held: dict = field(default_factory=dict)  # the end of each one's lease
    damaged: set = field(default_factory=set)
    _ready: list | None = None
    _rows: tuple | None = None

    def put(self, message, persistent=True):
        """Adds a message, or changes it."""
        self.messages[message.id] = message
        if not persistent:
            self.transient.add(message.id)
        self._ready = self._rows = None

    def remove(self, ids):
        for id_ in ids:
            del self.messages[id_]
            self.held.pop(id_, None)
            self.damaged.discard(id_)
            self.transient.discard(id_)
        self._ready = self._rows = None

    def deliver(self, message, lease_end):
        message = message._replace(deliveries=message.deliveries + 1, tag=0)
        self.put(message)
        self.held[message.id] = lease_end
        return message

    def give_back(self, id_, due=0):
        del self.held[id_]
        self.put(self.messages[id_]._replace(due=due))

    def set_aside(self, id_):
        self.damaged.add(id_)
        self._ready = None

    def ready(self):
        if self._ready is None:
            aside = self.held.keys() | self.damaged
            self._ready = in_order(
                [m for m in self.messages.values() if not m.due and m.id not in aside]
            )
        return self._ready

    def delayed(self):
        return [message for message in self.messages.values() if message.due]

    def ready_bytes(self):
        return sum(message.body_size for message in self.ready())

    def keyed(self, key):
        return next((message for message in self.messages.values() if message.tag == key), None)

    def is_spent(self, message):
        return 0 < self.policy.max_deliveries <= message.deliveries

    def rows(self):
        """How many messages a reopen would find ready and delayed, and their rows."""
        if self._rows is None:
            kept = in_order([m for m in self.messages.values() if m.id not in self.transient])
            ready, delayed = [m.row() for m in kept if not m.due], [m.row() for m in kept if m.due]
            self._rows = len(ready), len(delayed), b"".join(ready + delayed)
        return self._rows


class Letter(NamedTuple):
    queue: Queue
    message: Message
    reason: int
    persistent: bool


@dataclass
class Store:
    queues: list = field(default_factory=list)
    letters: list = field(default_factory=list)
    declarations: dict = field(default_factory=dict)

    def encode(self):
        """What a reopen would find, in the form in which the simulator reads a store out."""
        parts = [Message(id=n, payload=t).row(DECLARATION) for n, t in self.declarations.items()]
        durable = [queue for queue in self.queues if queue.durable]
        letters = [letter for letter in self.letters if letter.persistent and letter.queue.durable]
        for queue in durable:
            ready, delayed, messages = queue.rows()
            dying = sum(letter.queue is queue for letter in letters)
            heading = Message(id=ready, due=delayed, tag=dying, payload=queue.definition)
            parts += heading.row(QUEUE), messages
        for queue, message, reason, _ in letters:
            parts.append(message._replace(due=durable.index(queue), tag=reason).row(LETTER))
        return b"".join(parts)


def rows(state):
    """Yields the kind of each row, and its fields."""
    at = 0
    while at < len(state):
        kind, *fields, size, history_size = ROW.unpack_from(state, at)
        start = at + ROW.size
        at = start + size + history_size
        yield kind, Message(*fields, state[start : start + size], state[start + size : at])


def decode(state):
    store = Store()
    for kind, fields in rows(state):
        if kind == QUEUE:
            store.queues.append(Queue(fields.payload, durable=True))
        elif kind == MESSAGE:
            store.queues[-1].put(fields)
        elif kind == LETTER:
            message = fields._replace(due=0, tag=0)
            store.letters.append(Letter(store.queues[fields.due], message, fields.tag, True))
        else:
            store.declarations[fields.id] = fields.payload
    return store


def agrees_despite_damage(found, expected, *, whole):
    """Whether every row found is the one expected, or a report of damage in its place."""
    wanted = rows(expected)
    skipping = False
    for kind, fields in rows(found):
        if kind == DAMAGED_REST:
            skipping = True
            continue
        row = next((row for row in wanted if row[0] != MESSAGE or not skipping), None)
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
        name = ("queue of", "message", "damaged", "unreadable", "letter", "declaration")[kind]
        details = f"delivered {fields.deliveries}, due {fields.due}, tag {fields.tag}"
        return f"{name} {fields.id} ({len(fields.payload)} bytes, {details})"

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
