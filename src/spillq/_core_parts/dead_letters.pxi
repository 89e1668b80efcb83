# Taking dead letters from the core, and moving them to where they are routed.

cdef tuple describe_death(sq_death *facts, object death):
    """Keep what is returned for as long as the facts are used."""
    queue, reason, exchange = death.queue, death.reason, death.exchange
    facts[0] = sq_death(utf8_of(queue), utf8_of(reason), utf8_of(exchange))
    return queue, reason, exchange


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
    def ttl(self):
        """The message's own, which its first death clears."""
        micros = find_ttl(self.message.envelope) if self.message.history is None else None
        return None if micros is None else micros / 1e6

    def history(self):
        if self.message.history is None:
            return _history.History(*self.message.route(), ())
        return _history.decode(self.message.history)

    def route(self, Engine engine not None, Router router not None, history, last_death):
        """Where it goes with this history, of which `last_death` is the newest part."""
        cdef sq_route_request request
        cdef sq_death first, last
        exchange, key = history.exchange, history.routing_key
        describe_request(&request, exchange, key, self.message.envelope)
        _first = describe_death(&first, _history.first_death(history.deaths))
        _last = describe_death(&last, last_death)
        request.first_death, request.last_death = &first, &last
        cdef Route route = Route()
        router.route(engine, &request, &route.targets)
        return route

    def move(self, Engine engine not None, Route route not None, bytes history not None):
        """Returns an Outcome without an id, or None if another thread has moved it."""
        cdef sq_call call
        cdef sq_bytes span = span_of(history)
        cdef bytearray verdicts = bytearray(route.targets.count)
        cdef uint8_t *first = <uint8_t *><char *>verdicts
        cdef sq_status status = sq_dead_letter_move(
            engine.store, &self.letter, route.targets.handles, route.targets.count, span, first,
            begin_in(&call, self.hurry),
        )
        end(status, &call)
        self.doomed = call.doomed
        if call.unfinished:
            self.hurry.owes = self.hurry.trim = True
        if status != SQ_OK:
            raise error_from(status, &call, engine.path, self.message.queue_name())
        return outcome_of(&route.targets, 0, first) if self.letter.moved else None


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
