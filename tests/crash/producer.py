"""The operations that place messages: enqueues, transactions and the moves of dead letters."""

from collections import Counter
from contextlib import nullcontext
from typing import NamedTuple

from crash import model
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


class Native:
    """A posting as the core takes it, along with all that it points to."""

    def __init__(self, posting, handles):
        self.buffers = [ffi.from_buffer(data) for data in (*posting.bodies, posting.envelope)]
        self.bodies = ffi.new("sq_bytes[]", [as_bytes(buffer) for buffer in self.buffers[:-1]])
        self.key = ffi.new("sq_digest *", [[posting.key] * 24]) if posting.key else ffi.NULL
        self.queues = ffi.new("sq_queue *[]", [handles[queue] for queue in posting.queues])
        self.verdicts = ffi.new("uint8_t[]", len(posting.queues))
        self.messages = {
            "bodies": self.bodies,
            "count": len(posting.bodies),
            "envelope": as_bytes(self.buffers[-1]),
            "key": self.key,
        } | {name: getattr(posting, name) for name in ("ttl", "delay", "priority", "persistent")}


def verdict_of(queue, posting, more=0, more_bytes=0):
    """`more` were accepted earlier in the same transaction."""
    old = queue.keyed(posting.key) if posting.key else None
    if queue.policy.overflow in (model.REFUSE, model.REFUSE_AND_DEAD_LETTER):
        staying = [message.body_size for message in queue.ready() if message is not old]
        if len(staying) + len(posting.bodies) + more > queue.policy.max_length:
            return lib.SQ_TOO_MANY
        if sum(staying) + sum(map(len, posting.bodies)) + more_bytes > queue.policy.max_bytes:
            return lib.SQ_TOO_MANY_BYTES
    return lib.SQ_COALESCED if old else lib.SQ_ACCEPTED


class Producer(Referee):
    def enqueue(self, queues, bodies):
        return self.post(Posting(queues, bodies))

    def post(self, posting):
        native, first = Native(posting, self.handles), lib.sim_next_id(self.store)
        messages = ffi.new("sq_messages *", native.messages)
        arguments = native.queues, len(native.queues), messages, native.verdicts, self.number
        status = self.attempt("enqueue", lib.sq_enqueue, self.store, *arguments)
        require(status != lib.SQ_OK or self.number[0] == first, "an enqueue gave the wrong id")
        self.follow(before_id=first)
        if status in MAY_HAVE_HAPPENED:
            self._place_as_judged(posting, first, native.verdicts, status)
        return self._conclude_placing(posting.queues, first, status)

    def transact(self, postings, acks):
        """`acks` are pairs of a queue and an id."""
        natives, first = [Native(p, self.handles) for p in postings], lib.sim_next_id(self.store)
        given = ffi.new(
            "sq_posting[]", [[n.queues, len(n.queues), n.messages, n.verdicts] for n in natives]
        )
        acked = ffi.new("sq_ack[]", [[self.handles[q], self.receipt(q, id_)] for q, id_ in acks])
        stale = any(self.is_stale(queue, id_) for queue, id_ in acks)
        arguments = given, len(given), acked, len(acked)
        answers = [lib.SQ_REFUSED] + [lib.SQ_STALE] * stale
        status = self.attempt("transact", lib.sq_transact, self.store, *arguments, answers=answers)
        steps = lib.sim_traced.count
        self.follow(before_id=first)
        if not steps:  # a sweep between two of its verdicts may have changed the first
            refused = self._would_refuse(postings)
            require(status != (lib.SQ_OK if refused else lib.SQ_REFUSED), "a wrong verdict")
        require(not stale or status != lib.SQ_OK, "a lease that is over was honoured")
        if status in MAY_HAVE_HAPPENED and not stale:
            for queue, id_ in acks:
                queue.remove([id_])
            for id_, posting in enumerate(postings, first):
                require(status != lib.SQ_OK or given[id_ - first].first_id == id_, "a wrong id")
                self._place(posting, id_, [lib.SQ_ACCEPTED] * len(posting.queues))
            self._record_ids(first, len(postings), status)
        self.tally["transactions refused"] += status == lib.SQ_REFUSED
        queues = [queue for posting in postings for queue in posting.queues]
        return self._conclude_placing(queues, first, status, [queue for queue, _ in acks])

    @staticmethod
    def _would_refuse(postings):
        counts, sizes = Counter(), Counter()
        for posting in postings:
            for queue in posting.queues:
                if verdict_of(queue, posting, counts[queue], sizes[queue]) != lib.SQ_ACCEPTED:
                    return True
                counts[queue] += not posting.delay
                sizes[queue] += 0 if posting.delay else len(posting.bodies[0])
        return False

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
        native, first = Native(posting, self.handles), lib.sim_next_id(self.store)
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
        expected = [verdict_of(queue, posting) for queue in posting.queues]
        if status == lib.SQ_OK:
            require(list(verdicts) == expected, f"the verdicts {list(verdicts)}, not {expected}")
        stored = self._place(posting, first, expected)
        self._record_ids(first, len(posting.bodies) * stored, status)

    def _place(self, posting, first, verdicts):
        """Returns whether any queue stores the messages."""
        stored = False
        for queue, verdict in zip(posting.queues, verdicts, strict=True):
            policy, accepted = queue.policy, verdict in (lib.SQ_ACCEPTED, lib.SQ_COALESCED)
            self.tally["coalesced"] += verdict == lib.SQ_COALESCED
            self.tally["refused"] += not accepted
            if verdict == lib.SQ_COALESCED:
                queue.remove([queue.keyed(posting.key).id])
            if accepted or (
                policy.overflow == model.REFUSE_AND_DEAD_LETTER and policy.dead_letters
            ):
                messages = self._messages_for(policy, posting, first)
                for message in messages:
                    queue.put(message, posting.persistent)
                if not accepted:
                    self.send_off(queue, messages, lib.SQ_REMOVED_BY_OVERFLOW)
                stored = True
        return stored

    def _messages_for(self, policy, posting, first):
        now = self.clock[0]
        common = model.Message(
            posting.priority,
            min(posting.priority, policy.max_priority),
            enqueued_at=now,
            expires_at=min(now + min(posting.ttl, policy.message_ttl), model.NEVER),
            due=now + posting.delay if posting.delay else 0,
            tag=posting.key,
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
