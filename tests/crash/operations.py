"""Each operation, done to both the store and the model."""

from crash import keys, model
from crash.checker import require
from crash.lookups import Lookups
from crash.referee import MAY_HAVE_HAPPENED, as_bytes, as_message, ids_of
from crash.simulator import ffi, lib


class Driver(Lookups):
    """A crash that the run carries on from replaces every queue, so look them up afresh."""

    @property
    def queues(self):
        return [queue for queue in self.model.queues if not queue.is_table]

    @property
    def tables(self):
        return [queue for queue in self.model.queues if queue.is_table]

    # Declaring

    def create(self, definition=b"", durable=True, wide=False):
        made, data = ffi.new("sq_queue **"), ffi.from_buffer(definition)
        flags = lib.SQ_DURABLE * durable | lib.SQ_WIDE * wide
        status = self.attempt(
            "create", lib.sq_queue_create, self.store, flags, as_bytes(data), made
        )
        if status in MAY_HAVE_HAPPENED:
            self.model.queues.append(model.Queue(definition, durable, wide))
            self.handles[self.model.queues[-1]] = made[0]
            self.record()
        return self.conclude(status)

    def choose_policy(self, queue):
        return model.Policy(newest_first=queue.is_stack, is_table=queue.is_table)

    def choose_strategy(self, _):
        """As the arguments of sq_queue_page_by."""
        return ffi.addressof(lib, "sq_strategy_v2"), ffi.NULL

    def take_up(self, queue):
        self.had_backlog = False
        self._set_policy(queue, self.choose_policy(queue))
        strategy = self.choose_strategy(queue)
        self.attempt("page_by", lib.sq_queue_page_by, self.handles[queue], *strategy)

    def configure(self, queue, policy):
        return self.conclude_on([queue], self._set_policy(queue, policy), commits=False)

    def _set_policy(self, queue, policy):
        given = ffi.new("sq_policy *", policy._asdict())
        status = self.attempt("policy", lib.sq_queue_set_policy, self.handles[queue], given[0])
        queue.set_policy(policy)
        self.follow()
        self.require_trimmed([queue])
        return status

    def declare(self, text):
        data, number = ffi.from_buffer(text), ffi.new("uint64_t *")
        status = self.attempt("declare", lib.sq_declare, self.store, as_bytes(data), number)
        if status in MAY_HAVE_HAPPENED and number[0]:
            require(number[0] not in self.model.declarations, "two declarations have one number")
            self.model.declarations[number[0]] = text
            self.record()
        return self.conclude(status)

    def undeclare(self, numbers):
        status = self._drain("undeclare", lib.sq_undeclare, self.store, numbers, len(numbers))
        if status in MAY_HAVE_HAPPENED:
            for number in numbers:
                del self.model.declarations[number]
            self.record()
        return self.conclude(status)

    # Taking

    def fetch(self, queue, count, lease=0):
        """Returns the messages that were delivered."""
        limits = ffi.new("sq_fetch_limits *", [count, 2**63, 0, lease])
        deliveries = ffi.new("sq_deliveries *")
        status = self._drain("fetch", lib.sq_fetch, self.handles[queue], limits, deliveries)
        got = [as_message(deliveries.items[i]) for i in range(deliveries.count)]
        lib.sq_deliveries_free(deliveries)
        expected = self.follow(lease=lease)
        may_be_express = count == 1 and not expected and (got or status == lib.SQ_FAILED)
        if may_be_express and queue.ready() and self.is_fit(queue, queue.ready()[0]):
            expected = self.deliver(queue, [queue.ready()[0].id], lease)
            self.record()
        if status != lib.SQ_FAILED:
            require(
                got == expected, f"fetched {[m[:4] for m in got]} for {[m[:4] for m in expected]}"
            )
        if self.went_smoothly():
            require(len(got) == count or not queue.ready(), "a fetch left messages behind")
            require(got or not self.overdue_sleepers(queue), "a fetch woke nothing")
        self.conclude_on([queue], status)
        return got

    def sweep(self, queue, limit):
        expired, kind = ffi.new("uint64_t *"), "rows expired" if queue.is_table else "expired"
        before = self.tally[kind]
        status = self._drain("sweep", lib.sq_queue_sweep, self.handles[queue], limit, expired)
        self.follow()
        count = self.tally[kind] - before
        if status == lib.SQ_OK:
            require(expired[0] == count <= limit, f"a sweep of {count} counted {expired[0]}")
        if status == lib.SQ_OK and count < limit and not self._routing_is_stuck():
            watched = queue.ready()[: 1 if queue.policy.expire_at_head_only else None]
            late = [message.id for message in watched if self.has_expired(message)]
            require(not late + self.overdue_sleepers(queue), "a sweep left something due")
            self.require_trimmed([queue])
        return self.conclude_on([queue], status)

    # Settling

    def settle(self, queue, ids, how=lib.SQ_ACK, delay=0):
        receipts = ffi.new("sq_receipt[]", [self.receipt(queue, id_) for id_ in ids])
        handle, stale = self.handles[queue], any(self.is_stale(queue, id_) for id_ in ids)
        call = (lib.sq_settle, handle, how, receipts, len(ids))
        if delay:
            call = (lib.sq_requeue_later, handle, receipts, len(ids), delay)
        # A delay has a body written if it is only in RAM, for which there may be no room.
        lasting = queue.durable and queue.transient.isdisjoint(ids)
        attempt = self.attempt if delay and not lasting else self._drain
        status = attempt("settle", *call, answers=[lib.SQ_STALE] * stale)
        require(not stale or status != lib.SQ_OK, "a lease that is over was honoured")
        if status in MAY_HAVE_HAPPENED and not stale:
            self._note_settled(queue, ids, how, delay)
        self.follow(requeued=ids if how == lib.SQ_REQUEUE else ())
        if how == lib.SQ_REQUEUE and ids and status == lib.SQ_OK and self.went_smoothly():
            back = [queue.messages[id_] for id_ in ids if id_ in queue.messages]
            require(not any(map(queue.is_spent, back)), "a message is past its delivery limit")
            self.require_trimmed([queue])
        return self.conclude_on([queue], status)

    def _note_settled(self, queue, ids, how, delay):
        if how == lib.SQ_REQUEUE:
            for id_ in ids:
                queue.give_back(id_, self.clock[0] + delay if delay else 0)
        elif how == lib.SQ_REJECT:
            rejected = model.in_order([queue.messages[id_] for id_ in ids])
            self.send_off(queue, rejected, lib.SQ_REMOVED_BY_REJECT)
        else:
            queue.remove(ids)
        self.record()

    def extend_lease(self, queue, id_, lease):
        receipt, stale = (
            ffi.new("sq_receipt *", self.receipt(queue, id_)),
            self.is_stale(queue, id_),
        )
        call = lib.sq_extend_lease, self.handles[queue], receipt[0], lease
        status = self._drain("extend", *call, answers=[lib.SQ_STALE] * stale)
        if status == lib.SQ_OK:
            require(not stale, "a lease that is over was extended")
            queue.held[id_] = self.lease_end(lease)
        return self.conclude_on([queue], status)

    # Removing

    def cancel(self, queue, id_=0, key=0):
        removed, which = ffi.new("bool *"), [id_, keys.digest_of(key)]
        status = self._drain("cancel", lib.sq_cancel, self.handles[queue], which, removed)
        message = queue.waiting(id_, key)
        if status == lib.SQ_OK:
            counts = self.counts_as_cancelled(queue, message)
            require(removed[0] == counts, f"cancel gave {removed[0]}")
            self.tally["cancelled by key"] += bool(key and message)
        if status in MAY_HAVE_HAPPENED and message:
            queue.remove([message.id])
            self.record()
        return self.conclude_on([queue], status)

    def purge_delayed(self, queue):
        delayed = queue.delayed()
        status = self._clear("purge_delayed", lib.sq_queue_purge_delayed, queue, delayed)
        if status in MAY_HAVE_HAPPENED:
            queue.remove(ids_of(delayed))
            self.record()
        return self.conclude_on([queue], status)

    def purge(self, queue):
        status = self._clear("purge", lib.sq_queue_purge, queue, queue.ready())
        if status in MAY_HAVE_HAPPENED:
            queue.remove([*queue.damaged, *(message.id for message in queue.ready())])
            self.record()
        return self.conclude_on([queue], status)

    def delete(self, queue):
        status = self._clear("delete", lib.sq_queue_delete, queue, queue.ready())
        if status in MAY_HAVE_HAPPENED:
            lib.sq_queue_release(self.handles.pop(queue))
            self.model.queues.remove(queue)
            self.model.letters = [one for one in self.model.letters if one.queue is not queue]
            self.record()
        return self.conclude(status)

    def _clear(self, doing, function, queue, counted):
        status = self._drain(doing, function, self.handles[queue], self.number)
        if status == lib.SQ_OK:
            require(self.number[0] == len(counted), f"{doing} counted {self.number[0]}")
        return status

    # Paging, none of which may change a queue

    def page(self, queue, function, *arguments):
        status = self.attempt("paging", function, self.handles[queue], *arguments)
        return self.conclude_on([queue], status)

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
