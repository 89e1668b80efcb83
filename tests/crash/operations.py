"""Each operation, done to both the store and the model."""

from itertools import groupby, islice

from crash import model
from crash.checker import ViolationError, require
from crash.machine import Machine
from crash.simulator import describe, ffi, lib

MAY_HAVE_HAPPENED = (lib.SQ_OK, lib.SQ_FAILED)


def as_bytes(buffer):
    return {"data": buffer, "size": len(buffer)}


def as_message(delivery):
    payload = lib.sq_payload_bytes(delivery.payload)
    return model.Message(
        delivery.priority,
        delivery.receipt.deliveries,
        delivery.receipt.id,
        delivery.enqueued_at,
        delivery.expires_at,
        delivery.body_size,
        ffi.buffer(payload.data, payload.size)[:],
    )


class Driver(Machine):
    """A crash that the run carries on from replaces every queue, so look them up afresh."""

    @property
    def queues(self):
        return list(self.handles)

    def create(self, definition=b"", durable=True):
        made, data = ffi.new("sq_queue **"), ffi.from_buffer(definition)
        status = self.attempt(
            "create", lib.sq_queue_create, self.store, durable, as_bytes(data), made
        )
        if status in MAY_HAVE_HAPPENED:
            self.handles[model.Queue(definition, durable)] = made[0]
            self.record()
        return self.conclude(status)

    def enqueue(self, queues, bodies, *, envelope=b"", ttl=None, priority=0, persistent=True):
        *buffers, suffix = (ffi.from_buffer(data) for data in (*bodies, envelope))
        array = ffi.new("sq_bytes[]", [as_bytes(buffer) for buffer in buffers])
        lifetime = model.NEVER if ttl is None else ttl
        fields = [array, len(bodies), as_bytes(suffix), lifetime, 0, ffi.NULL, priority, persistent]
        messages, first = ffi.new("sq_messages *", fields), ffi.new("uint64_t *")
        handles = [self.handles[queue] for queue in queues]
        status = self.attempt(
            "enqueue",
            lib.sq_enqueue,
            self.store,
            handles,
            len(handles),
            messages,
            ffi.new("uint8_t[]", len(handles)),
            first,
        )
        if status in MAY_HAVE_HAPPENED and first[0]:
            history, now = self.history, self.clock[0]
            require(first[0] > history.highest_id, f"id {first[0]} was given out twice")
            expires_at = model.NEVER if ttl is None else now + ttl
            for id_, body in enumerate(bodies, first[0]):
                fields = priority, 0, id_, now, expires_at, len(body), body + envelope
                for queue in queues:
                    queue.add(model.Message(*fields), persistent)
            self.record()
            if status == lib.SQ_OK:
                history.highest_id = first[0] + len(bodies) - 1
                if history.latest > history.returned:
                    history.unconfirmed_ids += ((history.highest_id, history.latest),)
        return self.conclude(status)

    # Taking

    def fetch(self, queue, count):
        """Returns the messages that were delivered."""
        limits = ffi.new("sq_fetch_limits *", [count, 2**63, 0])
        deliveries = ffi.new("sq_deliveries *")
        handle, ready = self.handles[queue], queue.ready_count()
        self.call.message = b""
        status = self._drain("fetch", lib.sq_fetch, handle, limits, deliveries)
        got = [as_message(deliveries.items[i]) for i in range(deliveries.count)]
        lib.sq_deliveries_free(deliveries)
        met = list(self._met_by_fetch(queue, count))
        # As on a full disk, a batch ends where its next frame finds no room under the limit.
        troubled = self.troubled or bool(got and b"disk_limit" in ffi.string(self.call.message))
        if troubled and lib.sq_store_check(self.store, ffi.new("sq_call *")) == lib.SQ_OK:
            set_aside = self._note_set_aside(queue) if status == lib.SQ_CORRUPT else 0
            met = met[: ready - set_aside - self._length(queue)]
        expected = self._take(queue, met, singly=troubled)
        if status != lib.SQ_FAILED:
            require(
                got == expected, f"fetched {[m[:3] for m in got]} for {[m[:3] for m in expected]}"
            )
        self._conclude_on(queue, status)
        return got

    def _met_by_fetch(self, queue, count):
        for message in queue.ready():
            if count == 0:
                return
            count -= message.expires_at > self.clock[0]
            yield message

    def _note_set_aside(self, queue):
        """A body that the disk fails to read counts as damaged until the next open."""
        id_, stats = self.call.message_id, ffi.new("sq_queue_stats *")
        with self.undisturbed():
            lib.sq_queue_get_stats(self.handles[queue], stats, self.call)
        if stats.damaged == len(queue.damaged):
            return 0
        queue.damaged.add(id_)
        return 1

    def _take(self, queue, messages, singly):
        """Each run of deliveries or of expiries is atomic. Trouble can cut a run anywhere."""
        delivered = []
        for expired, run in groupby(messages, lambda message: message.expires_at <= self.clock[0]):
            for message in run:
                if expired:
                    queue.remove([message.id])
                    self.tally["expired"] += 1
                else:
                    delivered.append(queue.deliver(message))
                if singly:
                    self.record()
            self.record()
        return delivered

    def sweep(self, queue, limit):
        expired = ffi.new("uint64_t *")
        status = self._drain("sweep", lib.sq_queue_sweep, self.handles[queue], limit, expired)
        due = (message for message in queue.ready() if message.expires_at <= self.clock[0])
        due = list(islice(due, limit))
        if status == lib.SQ_OK:
            require(expired[0] == len(due), f"swept {expired[0]} of {len(due)}")
        self._take(queue, due if status == lib.SQ_FAILED else due[: expired[0]], self.troubled)
        return self._conclude_on(queue, status)

    # Removing

    def settle(self, queue, ids, how=lib.SQ_ACK):
        receipts = ffi.new("sq_receipt[]", [[id_, queue.messages[id_].deliveries] for id_ in ids])
        status = self._drain("settle", lib.sq_settle, self.handles[queue], how, receipts, len(ids))
        if status in MAY_HAVE_HAPPENED and how == lib.SQ_REQUEUE:
            queue.held.difference_update(ids)
        elif status in MAY_HAVE_HAPPENED:
            queue.remove(ids)
            self.record()
        return self._conclude_on(queue, status)

    def cancel(self, queue, id_):
        removed = ffi.new("bool *")
        status = self._drain("cancel", lib.sq_cancel, self.handles[queue], id_, removed)
        if status == lib.SQ_OK:
            require(removed[0] == (id_ not in queue.held), f"cancel gave {removed[0]}")
        if status in MAY_HAVE_HAPPENED and id_ not in queue.held:
            queue.remove([id_])
            self.record()
        return self._conclude_on(queue, status)

    def purge(self, queue):
        status = self._clear("purge", lib.sq_queue_purge, queue)
        if status in MAY_HAVE_HAPPENED:
            queue.remove(queue.messages.keys() - queue.held)
            self.record()
        return self._conclude_on(queue, status)

    def delete(self, queue):
        status = self._clear("delete", lib.sq_queue_delete, queue)
        if status in MAY_HAVE_HAPPENED:
            lib.sq_queue_release(self.handles.pop(queue))
            self.record()
        return self.conclude(status)

    def _clear(self, doing, function, queue):
        status = self._drain(doing, function, self.handles[queue], self.number)
        if status == lib.SQ_OK:
            require(self.number[0] == queue.ready_count(), f"{doing} counted {self.number[0]}")
        return status

    def _drain(self, doing, function, *arguments):
        """Makes one of the calls that a full disk must not stop."""
        plan = self.disk.plan
        tolerate = [lib.SQ_CORRUPT] if doing == "fetch" and plan.failure_odds else []
        status = self.attempt(doing, function, *arguments, tolerate=tolerate)
        unreliable = plan.failure_odds or plan.sync_failure_odds or plan.memory_failure_odds
        if status != lib.SQ_OK and not (unreliable or plan.fill_at):
            raise ViolationError(f"on a full disk {doing} gave {describe(status, self.call)}")
        return status

    def _length(self, queue):
        status = lib.sq_queue_length(self.handles[queue], self.number, ffi.new("sq_call *"))
        return self.number[0] if status == lib.SQ_OK else None

    def _check_strategy(self, queue):
        stats = ffi.new("sq_queue_stats *")
        with self.undisturbed():
            lib.sq_queue_get_stats(self.handles[queue], stats, ffi.new("sq_call *"))
        require(not ffi.string(stats.paging_error), ffi.string(stats.paging_error).decode())

    def _conclude_on(self, queue, status):
        self._check_strategy(queue)
        length = self._length(queue)
        require(length in (None, queue.ready_count()), f"{self.doing} left {length} ready")
        return self.conclude(status)

    # Paging, none of which may change a queue

    def page(self, queue, function, *arguments):
        return self._conclude_on(
            queue, self.attempt("paging", function, self.handles[queue], *arguments)
        )

    # Background work

    def sync(self):
        return self.conclude(
            self.attempt("sync", lib.sq_store_sync, self.store), self.history.latest
        )

    def flush(self):
        return self.conclude(self.attempt("flush", lib.sim_flush, self.store))

    def checkpoint(self):
        before = self.history.latest
        status = self.attempt("checkpoint", lib.sq_store_checkpoint, self.store)
        return self.conclude(status, before)

    def step(self, idle=True, commit=True):
        """Returns whether there may be more to do."""
        worked, before = ffi.new("bool *"), self.stats()
        function = lib.sq_store_step if commit else lib.sim_step_uncommitted
        status = self.attempt("step", function, self.store, idle, worked)
        after = self.stats()
        if after.repacked_bytes > before.repacked_bytes:
            self.doing = "repack"
        elif after.checkpoints > before.checkpoints:
            self.doing = "checkpoint"
        return self.conclude(status) and worked[0]
