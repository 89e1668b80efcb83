# Looking at waiting messages, and cancelling one.

cdef object wrap_found(QueueHandle queue, sq_delivery *found):
    try:
        return None if found.payload == NULL else wrap_delivery(found, queue.origin, False)
    finally:
        release_payloads(found)


cdef object look(QueueHandle queue, sq_bookmark *bookmark):
    cdef sq_call call
    cdef sq_delivery found
    queue.finish(sq_browse(queue.handle, bookmark, &found, begin(&call)), &call)
    return wrap_found(queue, &found)


cdef object peek_at(QueueHandle queue, sq_selector which):
    cdef sq_call call
    cdef sq_delivery found
    queue.finish(sq_peek(queue.handle, which, &found, queue.begin(&call)), &call)
    return wrap_found(queue, &found)


cdef bint cancel_one(QueueHandle queue, sq_selector which) except -1:
    cdef sq_call call
    cdef sq_bool removed = False
    queue.finish(sq_cancel(queue.handle, which, &removed, queue.begin(&call)), &call)
    return removed


@cython.final
@cython.no_gc
@cython.internal
cdef class Browser:
    """Not a generator, so that it can go on after it has reported a damaged message."""

    cdef QueueHandle queue
    cdef sq_bookmark bookmark

    def __cinit__(self, QueueHandle queue not None, bint of_delayed):
        self.queue, self.bookmark.of_delayed = queue, of_delayed

    def __iter__(self):
        return self

    def __next__(self):
        delivery = look(self.queue, &self.bookmark)
        if delivery is None:
            raise StopIteration
        return delivery
