"""The operations that place messages: enqueues, transactions and the moves of dead letters."""

from contextlib import nullcontext
from typing import NamedTuple

from crash import keys, model
from crash.checker import require
from crash.referee import MAY_HAVE_HAPPENED, Referee, as_bytes, as_message
from crash.simulator import ffi, lib


class Posting(NamedTuple):
    queues: list
    bodies: list
    envelope: bytes = b""
    ttl: int = model.NEVER
    delay: int = 0
    priority: int = 0
    persistent: bool = True
    key: int = 0
    history: bytes = b""
    key_use: int = lib.SQ_KEY_REPLACES
    window: int = 0
    due_at: int = 0


class Cancel(NamedTuple):
    """A step of a transaction."""

    queues: list
    id: int = 0
    key: int = 0
    step: int = lib.SQ_CANCEL


OPTIONS = ("ttl", "delay", "due_at", "window", "key_use", "priority", "persistent")
ACCEPTED = (lib.SQ_ACCEPTED, lib.SQ_COALESCED)
NO_ROOM = (lib.SQ_TOO_MANY, lib.SQ_TOO_MANY_BYTES)
TALLIED = {
    lib.SQ_COALESCED: "coalesced",
    lib.SQ_SUPERSEDED: "superseded",
    lib.SQ_DUPLICATE: "duplicates",
    lib.SQ_KEY_TAKEN: "keys taken",
} | dict.fromkeys(NO_ROOM, "refused")


def row(table, text, value=b"", **options):
    return Posting([table], [value], keys.envelope_of(text), key=keys.key_of(text), **options)


class Native:
    """A posting as the core takes it, along with all that it points to."""

    def __init__(self, posting, handles):
        self.key = keys.digest_of(posting.key)
        self.queues = ffi.new("sq_queue *[]", handles)
        self.verdicts = ffi.new("uint8_t[]", len(posting.queues))
        self.step = {
            "queues": self.queues,
            "queue_count": len(self.queues),
            "verdicts": self.verdicts,
        }
        if isinstance(posting, Cancel):
            self.step |= {"step": posting.step, "cancelled": [posting.id, self.key]}
            return
        self.buffers = [ffi.from_buffer(data) for data in (*posting.bodies, posting.envelope)]
        self.bodies = ffi.new("sq_bytes[]", [as_bytes(buffer) for buffer in self.buffers[:-1]])
        self.step["messages"] = {
            "bodies": self.bodies,
            "count": len(posting.bodies),
            "envelope": as_bytes(self.buffers[-1]),
            "key": self.key,
        } | {name: getattr(posting, name) for name in OPTIONS}


def last_verdict(queue, id_, verdict):
    """That of a posting, once the rest of its transaction has been done."""
    if verdict not in ACCEPTED:
        return verdict
    return lib.SQ_ACCEPTED if id_ in queue.messages else lib.SQ_SUPERSEDED


class Producer(Referee):
    def enqueue(self, queues, bodies):
        return self.post(Posting(queues, bodies))

    def _native(self, posting):
        return Native(posting, [self.handles[queue] for queue in posting.queues])

    def post(self, posting):
        native, first = self._native(posting), lib.sim_next_id(self.store)
        messages = ffi.new("sq_messages *", native.step["messages"])
        arguments = native.queues, len(native.queues), messages, native.verdicts, self.number
        status = self.attempt("enqueue", lib.sq_enqueue, self.store, *arguments)
        require(status != lib.SQ_OK or self.number[0] == first, "an enqueue gave the wrong id")
        self.follow(before_id=first)
        if status in MAY_HAVE_HAPPENED:
            self._place_as_judged(posting, first, native.verdicts, status)
        return self._conclude_placing(posting.queues, first, status)

    def transact(self, steps, acks):
        """`steps` are postings and cancels. `acks` are pairs of a queue and an id."""
        natives, first = list(map(self._native, steps)), lib.sim_next_id(self.store)
        given = ffi.new("sq_posting[]", [native.step for native in natives])
        acked = ffi.new("sq_ack[]", [[self.handles[q], self.receipt(q, id_)] for q, id_ in acks])
        stale = any(self.is_stale(queue, id_) for queue, id_ in acks)
        arguments = self.store, given, len(given), acked, len(acked)
        answers = [lib.SQ_REFUSED] + [lib.SQ_STALE] * stale
        only_removes = all(isinstance(step, Cancel) for step in steps)
        attempt = self._drain if only_removes else self.attempt
        status = attempt("transact", lib.sq_transact, *arguments, answers=answers)
        self.follow(before_id=first)
        queues = [queue for step in steps for queue in step.queues]
        expected = self._take_steps(steps, first, {q: q.copy() for q in dict.fromkeys(queues)})
        require(
            status != (lib.SQ_REFUSED if expected is not None else lib.SQ_OK), "a wrong verdict"
        )
        require(not stale or status != lib.SQ_OK, "a lease that is over was honoured")
        if status == lib.SQ_OK:
            verdicts = [list(native.verdicts) for native in natives]
            require(verdicts == expected, f"the verdicts {verdicts}, not {expected}")
            require(all(s.first_id == id_ for id_, s in enumerate(given, first)), "a wrong id")
            self._count([verdict for each in verdicts for verdict in each])
        if status in MAY_HAVE_HAPPENED and not stale and expected is not None:
            self._take_steps(steps, first, {queue: queue for queue in queues})
            for queue, id_ in acks:
                queue.remove([id_])
            self._record_ids(first, len(steps), status)
        self.tally["transactions refused"] += status == lib.SQ_REFUSED
        posted = [queue for step in steps if isinstance(step, Posting) for queue in step.queues]
        return self._conclude_placing(posted, first, status, queues + [q for q, _ in acks])

    def _take_steps(self, steps, first, stand_ins):
        """Takes them one by one, as if each were a call, on the queues that stand in for theirs.
        Returns the verdicts of each, or None if one is refused."""
        judged = []
        for id_, step in enumerate(steps, first):
            queues = [stand_ins[queue] for queue in step.queues]
            if isinstance(step, Cancel):
                message = queues[0].waiting(step.id, step.key)
                if step.step == lib.SQ_CANCEL and not self.counts_as_cancelled(queues[0], message):
                    return None
                queues[0].remove([message.id] if message else [])
                judged.append(None)
                continue
            verdicts = [self._verdict_of(queue, step) for queue in queues]
            if any(verdict > lib.SQ_SKIPPED for verdict in verdicts):
                return None
            self._place(step._replace(queues=queues), id_, verdicts)
            judged.append(list(zip(queues, verdicts, strict=True)))
        return [
            [lib.SQ_ACCEPTED] if each is None else [last_verdict(q, id_, v) for q, v in each]
            for id_, each in enumerate(judged, first)
        ]

    def _verdict_of(self, queue, posting):
        if posting.window and queue.window_end(posting.key, posting.persistent) > self.clock[0]:
            return lib.SQ_DUPLICATE
        old = None if posting.key_use == lib.SQ_KEY_NAMES else queue.waiting(key=posting.key)
        if old and posting.key_use == lib.SQ_KEY_IF_ABSENT and not self.has_expired(old):
            return lib.SQ_KEY_TAKEN
        old = old if old and not old.deliveries else None
        if queue.policy.overflow in (model.REFUSE, model.REFUSE_AND_DEAD_LETTER):
            staying = [message.body_size for message in queue.ready() if message is not old]
            if len(staying) + len(posting.bodies) > queue.policy.max_length:
                return lib.SQ_TOO_MANY
            if sum(staying) + sum(map(len, posting.bodies)) > queue.policy.max_bytes:
                return lib.SQ_TOO_MANY_BYTES
        return lib.SQ_COALESCED if old else lib.SQ_ACCEPTED

    def _count(self, verdicts):
        self.tally.update(TALLIED[verdict] for verdict in verdicts if verdict in TALLIED)

    def move_letter(self, queues, history):
        """Moves the oldest dead letter. Returns whether there was one, and it has moved."""
        letter = ffi.new("sq_dead_letter *")
        status = self.attempt("next", lib.sq_dead_letter_next, self.store, letter)
        if status != lib.SQ_OK or not self._check_letter(letter):
            self.conclude(status)
            return False
        home, message, _, persistent = self.model.letters[0]
        body, envelope = message.payload[: message.body_size], message.payload[message.body_size :]
        posting = Posting(
            queues, [body], envelope, model.NEVER, 0, message.priority, persistent, 0, history
        )
        native, first = self._native(posting), lib.sim_next_id(self.store)
        data = ffi.from_buffer(history)
        arguments = letter, native.queues, len(queues), as_bytes(data), native.verdicts
        # One that is to last from here on stays transient if it cannot be read.
        with nullcontext() if home.durable else self.undisturbed(self.disk.unwatched):
            status = self.attempt("move", lib.sq_dead_letter_move, self.store, *arguments)
        require(status == lib.SQ_FAILED or letter.moved == (status == lib.SQ_OK), "a wrong `moved`")
        self.follow(before_id=first)
        if status in MAY_HAVE_HAPPENED:
            del self.model.letters[0]
            self._place_as_judged(posting, first, native.verdicts, status)
            self.tally["letters moved" if home.durable else "transient letters moved"] += 1
        return self._conclude_placing(queues, first, status, [home], commits=False)

    def _check_letter(self, letter):
        found, letters = as_message(letter.message), self.model.letters
        lib.sq_payload_release(letter.message.payload)
        lib.sq_payload_release(letter.message.history)
        require(bool(letter.queue) == bool(letters), f"{len(letters)} dead letters should wait")
        if not letters:
            return False
        expected = letters[0]
        if len(expected.message.payload) == found.body_size and not found.payload:
            found = found._replace(payload=expected.message.payload)
        if letter.damaged and self.troubled:
            found = found._replace(payload=expected.message.payload)
            found = found._replace(history=expected.message.history)
        queue = self.queue_numbered(letter.queue)
        require(
            (queue, found, letter.reason, letter.message.persistent) == expected,
            f"dead letter {found.id} came in place of {expected.message.id}, or differs from it",
        )
        return True

    def _place_as_judged(self, posting, first, verdicts, status):
        expected = [self._verdict_of(queue, posting) for queue in posting.queues]
        if status == lib.SQ_OK:
            require(list(verdicts) == expected, f"the verdicts {list(verdicts)}, not {expected}")
        self._count(expected)
        stored = self._place(posting, first, expected)
        self._record_ids(first, len(posting.bodies) * stored, status)

    def _place(self, posting, first, verdicts):
        """Returns whether any queue stores the messages."""
        stored = False
        for queue, verdict in zip(posting.queues, verdicts, strict=True):
            policy, accepted = queue.policy, verdict in ACCEPTED
            if verdict == lib.SQ_COALESCED:
                queue.remove([queue.keys[posting.key]])
            if accepted and posting.window:
                windows = queue.windows if posting.persistent else queue.transient_windows
                queue.transient_windows.pop(posting.key, None)
                windows[posting.key] = self.clock[0] + posting.window
            dies = policy.overflow == model.REFUSE_AND_DEAD_LETTER and policy.dead_letters
            if accepted or (dies and verdict in NO_ROOM):
                messages = self._messages_for(queue, posting, first, posting.key * accepted)
                for message in messages:
                    queue.put(message, posting.persistent)
                if not accepted:
                    self.send_off(queue, messages, lib.SQ_REMOVED_BY_OVERFLOW)
                stored = True
        return stored

    def _messages_for(self, queue, posting, first, key):
        now, policy = self.clock[0], queue.policy
        priority = posting.priority if queue.wide else min(max(posting.priority, 0), 255)
        common = model.Message(
            priority,
            priority if queue.wide else min(priority, policy.max_priority),
            enqueued_at=now,
            expires_at=min(now + min(posting.ttl, policy.message_ttl), model.NEVER),
            due=max(now + posting.delay, posting.due_at) if posting.delay else 0,
            tag=key,
            history=posting.history,
        )
        return [
            common._replace(id=id_, body_size=len(body), payload=body + posting.envelope)
            for id_, body in enumerate(posting.bodies, first)
        ]

    def _record_ids(self, first, count, status):
        history, before = self.history, self.history.latest
        require(first > history.highest_id, f"id {first} was given out twice")
        self.record()
        if status == lib.SQ_OK and count:
            history.highest_id = first + count - 1
            if history.latest > before and self._holds_lasting(first, count):
                history.unconfirmed_ids += ((history.highest_id, history.latest),)

    def _holds_lasting(self, first, count):
        durable = [queue for queue in self.model.queues if queue.durable]
        ids = (first, first + count - 1)
        return any(id_ in q.messages and id_ not in q.transient for q in durable for id_ in ids)

    def _conclude_placing(self, queues, first, status, others=(), commits=True):
        self.follow(from_id=first)
        if status == lib.SQ_OK:
            self.require_trimmed(queues)
        return self.conclude_on(dict.fromkeys([*queues, *others]), status, commits)
