"""What a store should hold, in plain Python, and which states a crash may leave."""

import struct
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from crash import keys

NEVER = 2**63 - 1
ROW = struct.Struct("<IiiIQqqqIIII")  # sim_row
QUEUE, MESSAGE, DAMAGED_BODY, DAMAGED_REST, LETTER, DECLARATION, WINDOW, LISTED = range(8)
UNBOUNDED, DROP_HEAD, DROP_LOWEST, REFUSE, REFUSE_AND_DEAD_LETTER = range(5)
# A policy is not stored, so the start of a definition tells the read-out what a queue is for.
TABLE, STACK = b"table", b"stack"


class Message(NamedTuple):
    priority: int = 0
    lane: int = 0
    deliveries: int = 0
    id: int = 0
    enqueued_at: int = 0
    expires_at: int = 0
    due: int = 0  # the end of its delay
    body_size: int = 0
    tag: int = 0  # its key, until another message takes that over
    payload: bytes = b""
    history: bytes = b""

    def row(self, kind=MESSAGE):
        sizes = len(self.payload), len(self.history)
        return ROW.pack(kind, *self[:-2], *sizes) + self.payload + self.history


class Policy(NamedTuple):
    message_ttl: int = NEVER
    expire_at_head_only: bool = False
    newest_first: bool = False
    is_table: bool = False
    max_priority: int = 0
    dead_letters: bool = False
    overflow: int = UNBOUNDED
    max_length: int = NEVER
    max_bytes: int = NEVER
    max_deliveries: int = 0


def in_order(messages, newest_first=False):
    sign = -1 if newest_first else 1
    return sorted(messages, key=lambda message: sign * message.id - (message.lane << 64))


@dataclass(eq=False)
class Queue:
    definition: bytes
    durable: bool
    wide: bool = False
    policy: Policy = field(default_factory=Policy)
    messages: dict = field(default_factory=dict)  # by id; dead letters are no longer among them
    transient: set = field(default_factory=set)  # the ids that were not sent as persistent
    held: dict = field(default_factory=dict)  # the end of each one's lease
    damaged: set = field(default_factory=set)
    keys: dict = field(default_factory=dict)  # the id of the message that has each
    windows: dict = field(default_factory=dict)  # the end of each key's, even if that has passed
    transient_windows: dict = field(default_factory=dict)
    _ready: list | None = None
    _rows: tuple | None = None

    @property
    def is_table(self):
        return self.definition.startswith(TABLE)

    @property
    def is_stack(self):
        return self.definition.startswith(STACK)

    def copy(self):
        parts = {name: part for name, part in vars(self).items() if isinstance(part, dict | set)}
        return replace(self, **{name: part.copy() for name, part in parts.items()})

    def set_policy(self, policy):
        self.policy, self._ready = policy, None

    def put(self, message, persistent=True):
        """Adds a message, or changes it."""
        if message.tag:
            if former := self.messages.get(self.keys.get(message.tag)):
                self.messages[former.id] = former._replace(tag=0)
            self.keys[message.tag] = message.id
        self.messages[message.id] = message
        if not persistent:
            self.transient.add(message.id)
        self._ready = self._rows = None

    def remove(self, ids):
        for id_ in ids:
            self.keys.pop(self.messages.pop(id_).tag, None)
            self.held.pop(id_, None)
            self.damaged.discard(id_)
            self.transient.discard(id_)
        self._ready = self._rows = None

    def deliver(self, message, lease_end):
        message = message._replace(deliveries=message.deliveries + 1)
        self.put(message)
        self.held[message.id] = lease_end
        return message._replace(tag=0)

    def give_back(self, id_, due=0):
        del self.held[id_]
        self.put(self.messages[id_]._replace(due=due))

    def set_aside(self, id_):
        self.damaged.add(id_)
        self._ready = None

    def ready(self):
        """In the order of their delivery."""
        if self._ready is None:
            aside = self.held.keys() | self.damaged
            self._ready = in_order(
                [m for m in self.messages.values() if not m.due and m.id not in aside],
                self.policy.newest_first,
            )
        return self._ready

    def delayed(self):
        return in_order(message for message in self.messages.values() if message.due)

    def ready_bytes(self):
        return sum(message.body_size for message in self.ready())

    def waiting(self, id_=0, key=0):
        """The message with that key, or else with that id, unless it is unacked."""
        id_ = self.keys.get(key) if key else id_
        return None if id_ in self.held else self.messages.get(id_)

    def window_end(self, key, persistent):
        """A transient message cannot stand in for one that has to survive a reopen."""
        transient = {} if persistent and self.durable else self.transient_windows
        return max(self.windows.get(key, 0), transient.get(key, 0))

    def is_spent(self, message):
        return 0 < self.policy.max_deliveries <= message.deliveries

    def rows(self):
        """How many messages a reopen would find ready and delayed, and their rows."""
        if self._rows is None:
            kept = [m for m in self.messages.values() if m.id not in self.transient]
            ready = [m.row() for m in in_order(kept, self.is_stack) if not m.due]
            delayed = [m.row() for m in in_order(m for m in kept if m.due)]
            texts = sorted(map(keys.text_of, kept)) if self.is_table else []
            listed = [Message(payload=text).row(LISTED) for text in texts]
            self._rows = len(ready), len(delayed), b"".join(ready + delayed + listed)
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
        durable = [queue for queue in self.queues if queue.durable]
        windows = [(end, n, key) for n, q in enumerate(durable) for key, end in q.windows.items()]
        parts = [Message(due=end, id=n, tag=key).row(WINDOW) for end, n, key in sorted(windows)]
        parts += [Message(id=n, payload=t).row(DECLARATION) for n, t in self.declarations.items()]
        letters = [letter for letter in self.letters if letter.persistent and letter.queue.durable]
        for queue in durable:
            ready, delayed, messages = queue.rows()
            dying = sum(letter.queue is queue for letter in letters)
            heading = Message(
                queue.wide, id=ready, due=delayed, tag=dying, payload=queue.definition
            )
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


def as_of(now, state):
    """Leaves out the windows that have ended, which a store may forget at any moment."""
    at = 0
    for kind, fields in rows(state):
        if kind != WINDOW or fields.due > now:
            break
        at += ROW.size
    return state[at:]


def decode(state):
    store, windows = Store(), []
    for kind, fields in rows(state):
        if kind == QUEUE:
            store.queues.append(Queue(fields.payload, durable=True, wide=bool(fields.priority)))
        elif kind == MESSAGE:
            store.queues[-1].put(fields)
        elif kind == LETTER:
            message = fields._replace(due=0, tag=0)
            store.letters.append(Letter(store.queues[fields.due], message, fields.tag, True))
        elif kind == DECLARATION:
            store.declarations[fields.id] = fields.payload
        elif kind == WINDOW:
            windows.append(fields)
    for window in windows:
        store.queues[window.id].windows[window.tag] = window.due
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
        names = "queue of", "message", "damaged", "unreadable", "letter", "declaration"
        name = (*names, "window on queue", "listed key")[kind]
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
