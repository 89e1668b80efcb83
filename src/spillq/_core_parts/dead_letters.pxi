# Taking dead letters from the core, for the Python layer to route.


@cython.final
@cython.no_gc
cdef class Letter:
    """A message that has died, and waits to be moved. Its body is not read."""

    cdef sq_dead_letter letter
    cdef Delivery message
    cdef Hurry hurry
    cdef readonly Origin origin  # None if its queue is being deleted
    cdef readonly uint64_t doomed  # as in a call, once it has been moved

    def __cinit__(self, token=None):
        refuse_outsiders(token, "a Letter comes from next_letter()")

    @property
    def id(self):
        return self.letter.message.receipt.id

    @property
    def reason(self):
        return _history.reason_of(self.letter.reason)

    @property
    def damaged(self):
        return self.letter.damaged

    @property
    def packed_headers(self):
        return find_field(self.message.envelope, HEADERS_TAG)

    @property
    def ttl(self):
        """The message's own, which its first death clears."""
        micros = find_ttl(self.message.envelope) if self.message.history is None else None
        return None if micros is None else micros / 1e6

    def history(self):
        if self.message.history is None:
            return _history.History(*self.message.route(), ())
        return _history.decode(self.message.history)

    def move(self, Engine engine not None, Route route not None, bytes history not None):
        """Returns an Outcome without an id, or None if another thread has moved it."""
        cdef sq_call call
        cdef sq_bytes span = span_of(history)
        cdef bytearray verdicts = bytearray(route.count)
        cdef uint8_t *first = <uint8_t *><char *>verdicts
        cdef sq_status status = sq_dead_letter_move(
            engine.store, &self.letter, route.handles, route.count, span, first,
            begin_in(&call, self.hurry),
        )
        end(status, &call)
        self.doomed = call.doomed
        if call.unfinished:
            self.hurry.owes = self.hurry.trim = True
        if status != SQ_OK:
            raise error_from(status, &call, engine.path, self.message.queue_name())
        return route.outcome(0, first) if self.letter.moved else None


def next_letter(Engine engine not None, uint64_t doomed, Hurry hurry):
    """The oldest of the dead letters that `doomed` stands for, or None."""
    cdef sq_call call
    cdef Letter letter = Letter(MADE_BY_SPILLQ)
    letter.hurry = hurry
    engine.finish(
        sq_dead_letter_next(engine.store, doomed, &letter.letter, begin_in(&call, hurry)), &call
    )
    if letter.letter.queue == 0:
        return None
    try:
        letter.origin = engine.origins.get(letter.letter.queue)
        letter.message = Delivery.__new__(Delivery)
        fill_details(letter.message, &letter.letter.message, letter.origin)
    finally:
        release_payloads(&letter.letter.message)
    return letter
