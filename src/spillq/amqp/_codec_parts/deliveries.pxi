# Fetching from the store and settling there. What takes a `queue` last is for `run_batch`.

def fetch(size_t count, uint64_t size, queue):
    """Bodies of `size` bytes in all. One as large as that is checked, and left in the store."""
    return spillq_api.fetch(queue, count, size, size)


def take_delivery(batch, size_t index):
    return spillq_api.take(batch, index)


# The deliveries of a batch that go to one consumer.
cdef struct Part:
    size_t start, step, count


cdef inline Part part_of(object indexes) except *:
    """From a range."""
    cdef Part part
    part.start, part.step, part.count = indexes.start, indexes.step, len(indexes)
    return part


cdef inline int read_part(batch, Part part, size_t place, sq_batch_delivery *delivery) except -1:
    return spillq_api.read(batch, part.start + place * part.step, delivery)


def count_fresh(batch, part):
    """How many of a range of the batch come before the first that is redelivered."""
    cdef sq_batch_delivery delivery
    cdef Part chosen = part_of(part)
    cdef size_t place
    for place in range(chosen.count):
        read_part(batch, chosen, place, &delivery)
        if delivery.redelivered:
            return place
    return chosen.count


@cython.final
@cython.no_gc
cdef class Receipts:
    """Of deliveries from one queue. One that is stale, or whose queue is gone, needs no verdict."""

    cdef bytearray tags, receipts

    def __cinit__(self):
        self.tags, self.receipts = bytearray(), bytearray()

    def __len__(self):
        return len(self.tags) // sizeof(uint64_t)

    cdef inline sq_batch_receipt *items(self) noexcept:
        return <sq_batch_receipt *>PyByteArray_AS_STRING(self.receipts)

    cdef inline int append(self, uint64_t tag, sq_batch_receipt receipt) except -1:
        extend(self.receipts, &receipt, sizeof(receipt))
        return extend(self.tags, &tag, sizeof(tag))

    def add(self, batch, part):
        """For deliveries that no client is to settle."""
        cdef sq_batch_delivery delivery
        cdef Part chosen = part_of(part)
        for place in range(chosen.count):
            read_part(batch, chosen, place, &delivery)
            self.append(0, delivery.receipt)

    def join(self, Receipts other not None):
        self.receipts += other.receipts
        self.tags += other.tags

    def ack(self, queue):
        self.settle(queue, SQ_BATCH_ACK)

    def requeue(self, queue):
        self.settle(queue, SQ_BATCH_REQUEUE)

    def reject(self, queue):
        """One by one, so that the dead letters are in the order of the deliveries."""
        self.settle_each(queue, SQ_BATCH_REJECT)

    cdef int settle(self, queue, sq_batch_settlement how) except -1:
        try:
            return spillq_api.settle(queue, how, self.items(), len(self))
        except NotFoundError:
            return 0
        except StaleDeliveryError:
            pass
        return self.settle_each(queue, how)

    cdef int settle_each(self, queue, sq_batch_settlement how) except -1:
        """If it is called again after an error, those that it had settled are stale."""
        cdef Py_ssize_t index
        for index in range(len(self)):
            try:
                spillq_api.settle(queue, how, self.items() + index, 1)
            except (NotFoundError, StaleDeliveryError):
                pass
        return 0

    def deliveries(self, queue):
        cdef Py_ssize_t index
        return [spillq_api.delivery_of(queue, self.items()[index]) for index in range(len(self))]
