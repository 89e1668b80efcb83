"""The operations that only look. Each must give the answer that the model gives."""

from crash import keys
from crash.checker import require
from crash.producer import Producer
from crash.referee import ids_of, released
from crash.simulator import ffi, lib


class Lookups(Producer):
    def _shows(self, queue, message):
        """A delayed message is not judged until it is due."""
        return message.due or self.is_fit(queue, message)

    def peek(self, queue, id_=0, key=0):
        delivery, which = ffi.new("sq_delivery *"), [id_, keys.digest_of(key)]
        status = self._look("peek", lib.sq_peek, self.handles[queue], which, delivery)
        if status == lib.SQ_OK:
            message = queue.waiting(id_, key)
            expected = message._replace(tag=0) if message and self._shows(queue, message) else None
            require(released(delivery) == expected, f"a peek at {id_} or key {key} went wrong")
            self.tally["peeks that found"] += bool(expected)
        return self.conclude_on([queue], status)

    def browse(self, queue, most, of_delayed):
        bookmark = ffi.new("sq_bookmark *", {"of_delayed": of_delayed})
        delivery, status = ffi.new("sq_delivery *"), lib.SQ_OK
        waiting = queue.delayed() if of_delayed else queue.ready()
        fit = [message._replace(tag=0) for message in waiting if self._shows(queue, message)]
        for expected in [*fit, None][:most]:
            status = self._look("browse", lib.sq_browse, self.handles[queue], bookmark, delivery)
            if status != lib.SQ_OK:
                break
            require(released(delivery) == expected, f"a browse strayed from {ids_of(fit[:most])}")
        return self.conclude_on([queue], status)

    def find_receipt(self, queue, id_):
        receipt = ffi.new("sq_receipt *")
        is_unacked = id_ in queue.held and not self.is_stale(queue, id_)
        call = lib.sq_find_receipt, self.handles[queue], id_, receipt
        status = self._look("find", *call, answers=[lib.SQ_STALE] * (not is_unacked))
        if status == lib.SQ_OK:
            found = [receipt.id, receipt.deliveries, receipt.lane]
            require(is_unacked and found == self.receipt(queue, id_), f"a wrong receipt: {found}")
            self.tally["receipts found"] += 1
        return self.conclude_on([queue], status)

    def list_keys(self, table, start=b"", prefix_size=0, most=10):
        key, found = ffi.new("sq_key_text *", [len(start), start]), ffi.new("bool *")
        live = sorted(keys.text_of(row) for row in table.ready() if not self.has_expired(row))
        rest = [text for text in live if text >= start and text.startswith(start[:prefix_size])]
        for expected in [*rest, None][:most]:
            status = self._look(
                "seek", lib.sq_table_seek, self.handles[table], key, prefix_size, found
            )
            if status != lib.SQ_OK:
                break
            text = ffi.buffer(key.bytes, key.size)[:] if found[0] else None
            require(text == expected, f"listed {text!r:.60} in place of {expected!r:.60}")
            if found[0]:
                key.bytes[key.size] = 0
                key.size += 1
                self.tally["keys listed"] += 1
        return self.conclude_on([table], status)

    def _look(self, doing, *call, answers=()):
        return self.attempt(doing, *call, tolerate=self.false_damage(), answers=answers)
