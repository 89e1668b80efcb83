"""Judges each step that a store takes of its own accord, and has the model take it too."""

from itertools import groupby

from crash import model
from crash.checker import ViolationError, require
from crash.machine import Machine
from crash.simulator import describe, ffi, lib, text

MAY_HAVE_HAPPENED = (lib.SQ_OK, lib.SQ_FAILED)
EXITS = {
    lib.SQ_REMOVED_BY_EXPIRY: "expired",
    lib.SQ_REMOVED_BY_OVERFLOW: "dropped",
    lib.SQ_REMOVED_BY_DELIVERY_LIMIT: "spent",
}


def as_bytes(buffer):
    return {"data": buffer, "size": len(buffer)}


def contents(payload):
    if not payload:
        return b""
    span = lib.sq_payload_bytes(payload)
    return ffi.buffer(span.data, span.size)[:]


def as_message(delivery):
    return model.Message(
        delivery.priority,
        delivery.receipt.lane,
        delivery.receipt.deliveries,
        delivery.receipt.id,
        delivery.enqueued_at,
        delivery.expires_at,
        body_size=delivery.body_size,
        payload=contents(delivery.payload),
        history=contents(delivery.history),
    )


def released(delivery):
    """The message that a browse or a peek has read, or None."""
    if not delivery.payload:
        return None
    message = as_message(delivery)._replace(due=delivery.due_at * delivery.is_delayed)
    lib.sq_payload_release(delivery.payload)
    lib.sq_payload_release(delivery.history)
    return message


def past_limits(queue):
    """The messages that a queue which drops must drop, in order."""
    policy = queue.policy
    if policy.overflow not in (model.DROP_HEAD, model.DROP_LOWEST):
        return []
    ready = model.in_order(queue.ready())
    if policy.overflow == model.DROP_LOWEST:
        ready = sorted(ready, key=lambda message: message.lane)
    count, size = 0, queue.ready_bytes()
    while len(ready) - count > policy.max_length or size > policy.max_bytes:
        size -= ready[count].body_size
        count += 1
    return ready[:count]


def ids_of(messages):
    return [message.id for message in messages]


def come_first(ids, messages, newest_first=False):
    """A record names consecutive ids from the lowest up, even if they were taken downwards."""
    first = ids_of(messages[: len(ids)])
    return sorted(ids) == sorted(first) if newest_first else ids == first


class Referee(Machine):
    had_backlog = False

    # The rules

    def has_expired(self, message):
        return message.expires_at <= self.clock[0]

    def is_fit(self, queue, message):
        return not self.has_expired(message) and not queue.is_spent(message)

    def is_stale(self, queue, id_):
        return queue.held[id_] <= self.clock[0]

    def lease_end(self, lease):
        return self.clock[0] + lease if lease else model.NEVER

    def counts_as_cancelled(self, queue, message):
        return bool(message) and not (queue.is_table and self.has_expired(message))

    def false_damage(self):
        """A body that the disk fails to read is reported as damaged."""
        return [lib.SQ_CORRUPT] if self.disk.plan.failure_odds else []

    def overdue_sleepers(self, queue):
        due = [message.id for message in queue.delayed() if message.due <= self.clock[0]]
        return due + [id_ for id_ in queue.held if self.is_stale(queue, id_)]

    @staticmethod
    def receipt(queue, id_):
        return [id_, queue.messages[id_].deliveries, queue.messages[id_].lane]

    # The steps

    def follow(self, *, before_id=None, from_id=0, lease=0, requeued=()):
        """Takes the latest call's steps, or those on one side of its giving out an id. Returns the
        messages that they delivered."""
        trace, delivered = lib.sim_traced, []
        events = [trace.events[i] for i in range(trace.count)]
        events = [e for e in events if from_id < e.next_id <= (before_id or model.NEVER)]
        for _, (*runs,) in groupby(events, lambda event: event.step):
            kind, queue = runs[0].kind, self.queue_numbered(runs[0].queue)
            ids = [id_ for run in runs for id_ in range(run.first, run.first + run.count)]
            if kind == lib.SIM_RETURNED:
                self._end_lease(queue, ids[0], requeued)
                continue
            if kind == lib.SIM_SET_ASIDE:
                require(self.troubled, "a sound message was set aside")
                queue.set_aside(ids[0])
            elif kind == lib.SIM_DELIVERED:
                delivered += self.deliver(queue, ids, lease)
            elif kind == lib.SIM_WOKEN:
                self._wake(queue, ids)
            else:
                self._exit(queue, ids, runs[0].reason, doomed=kind == lib.SIM_DOOMED)
            self.record()
        return delivered

    def queue_numbered(self, number):
        return next(q for q, handle in self.handles.items() if lib.sq_queue_id(handle) == number)

    def deliver(self, queue, ids, lease):
        first = queue.ready()[: len(ids)]
        in_turn = come_first(ids, first, queue.policy.newest_first)
        require(in_turn, f"delivered {ids[:5]} ahead of {ids_of(first)[:5]}")
        require(all(self.is_fit(queue, message) for message in first), "delivered the unfit")
        return [queue.deliver(message, self.lease_end(lease)) for message in first]

    def _end_lease(self, queue, id_, requeued):
        if id_ not in requeued:
            require(self.is_stale(queue, id_), f"the lease of {id_} was ended early")
            require(not queue.is_spent(queue.messages[id_]), f"{id_} is past its delivery limit")
            queue.give_back(id_)
            self.tally["leases ended"] += 1

    def _wake(self, queue, ids):
        for id_ in ids:
            require(0 < queue.messages[id_].due <= self.clock[0], f"{id_} was woken early")
            queue.put(queue.messages[id_]._replace(due=0))
        self.tally["woken"] += len(ids)

    def _exit(self, queue, ids, reason, doomed):
        leaving = [queue.messages[id_] for id_ in ids]
        if reason == lib.SQ_REMOVED_BY_OVERFLOW:
            lawful = come_first(ids, past_limits(queue))
        elif reason == lib.SQ_REMOVED_BY_EXPIRY:
            lawful = come_first(ids, queue.ready(), queue.policy.newest_first)
            if not queue.policy.expire_at_head_only:
                lawful |= come_first(ids, model.in_order(filter(self.has_expired, queue.ready())))
            lawful &= all(map(self.has_expired, leaving))
        else:
            in_use = [id_ for id_ in ids if id_ in queue.held and not self.is_stale(queue, id_)]
            lawful = all(map(queue.is_spent, leaving)) and not in_use
        require(lawful and doomed == queue.policy.dead_letters, f"wrongly {EXITS[reason]}: {ids}")
        self.send_off(queue, leaving, reason)
        self.tally["rows expired" if queue.is_table else EXITS[reason]] += len(ids)

    def send_off(self, queue, messages, reason):
        for message in messages if queue.policy.dead_letters else ():
            persistent = message.id not in queue.transient
            letter = model.Letter(queue, message._replace(due=0, tag=0), reason, persistent)
            self.model.letters.append(letter)
        queue.remove(ids_of(messages))

    # What must hold afterwards

    def _drain(self, doing, function, *arguments, answers=()):
        """Makes one of the calls that a full disk must not stop."""
        plan = self.disk.plan
        tolerate = self.false_damage() if doing == "fetch" else []
        status = self.attempt(doing, function, *arguments, tolerate=tolerate, answers=answers)
        unreliable = plan.failure_odds or plan.sync_failure_odds or plan.memory_failure_odds
        excused = unreliable or plan.fill_at or (doing != "sweep" and self._routing_is_stuck())
        if status not in (lib.SQ_OK, *answers) and not excused:
            raise ViolationError(f"on a full disk {doing} gave {describe(status, self.call)}")
        return status

    def _routing_is_stuck(self):
        """Whether the disk may have no room for another dead letter. Until the next open, a sweep
        that met that may have been put off."""
        self.had_backlog |= bool(self.disk.plan.capacity) and lib.sim_routing_is_behind(self.store)
        return self.had_backlog

    def went_smoothly(self):
        """Otherwise a call may leave some of that work for later."""
        return not self.troubled and not self.config.disk_limit

    def require_trimmed(self, queues):
        if self.went_smoothly():
            require(not any(map(past_limits, queues)), f"{self.doing} left a queue past its limits")

    def conclude_on(self, queues, status, commits=True):
        for queue in () if lib.sim_has_failed(self.store) else queues:
            self._check_counts(queue)
        return self.conclude(status, commits=commits)

    def _check_counts(self, queue):
        stats, call = ffi.new("sq_queue_stats *"), ffi.new("sq_call *")
        with self.undisturbed():
            status = lib.sq_queue_get_stats(self.handles[queue], stats, call)
        if status == lib.SQ_FAILED:
            return
        require(not text(stats.paging_error), text(stats.paging_error))
        found = [stats.ready, stats.ready_bytes, stats.unacked, stats.delayed, stats.dying]
        dying = sum(letter.queue is queue for letter in self.model.letters)
        ready, delayed = len(queue.ready()), len(queue.delayed())
        expected = [ready, queue.ready_bytes(), len(queue.held), delayed, dying]
        require(found == expected, f"{self.doing} left the counts {found}, not {expected}")
