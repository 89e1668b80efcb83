# The core's router. Against the store, which routes dead letters, it has a lock. Against other
# Python threads it has the GIL, or else a critical section.
#
# Any Python code may come back in to change it, be that a finalizer or another thread. So between
# taking a pointer from the router and the last use of that, nothing here runs Python code or makes
# an object that the garbage collector tracks.

cdef enum:
    ORPHANS_AT_A_TIME = 1024

cdef dict EXCHANGE_TYPES = {
    "direct": SQ_EXCHANGE_DIRECT,
    "fanout": SQ_EXCHANGE_FANOUT,
    "topic": SQ_EXCHANGE_TOPIC,
    "headers": SQ_EXCHANGE_HEADERS,
}


cpdef object undeclared(str kind, str name, str namespace):
    return _errors.NotFoundError(f"There is no {kind} {quoted(name, namespace)}. Declare it first.")


cdef int check_change(sq_status status, sq_call *call) except -1:
    if status == SQ_NOT_FOUND:
        raise _errors.NotFoundError("An end of the binding has been deleted. Declare it again.")
    if status != SQ_OK:
        raise error_from(status, call, None, None)
    return 0


def check_headers_arguments(bytes packed not None):
    cdef sq_call call
    check_change(sq_check_headers_arguments(span_of(packed), &call), &call)


cdef tuple describe_binding(sq_binding_facts *facts, object binding):
    """Keep what is returned for as long as the facts are used."""
    source, destination, key = binding.source, binding.destination, binding.key
    cdef bytes arguments = <bytes?>binding.arguments
    facts.source, facts.destination, facts.key = utf8_of(source), utf8_of(destination), utf8_of(key)
    facts.arguments = span_of(arguments)
    facts.to_exchange, facts.number = binding.to_exchange, binding.number
    return source, destination, key, arguments


cdef inline int describe_request(
    sq_route_request *request, object exchange, object routing_key, bytes envelope
) except -1:
    """It points into the arguments."""
    locate_address(exchange, routing_key, &request.exchange, &request.key)
    request.headers = sq_bytes(NULL, 0)
    if envelope is not None:
        locate_field(envelope, SQ_ENVELOPE_HEADERS, &request.headers)
    request.first_death = request.last_death = NULL
    request.on_match = NULL
    return 0


cdef struct Matches:
    const sq_binding **items  # or NULL, while they are only counted
    size_t count


cdef void note_match(void *context, const sq_binding *binding) noexcept:
    cdef Matches *matches = <Matches *>context
    if matches.items != NULL:
        matches.items[matches.count] = binding
    matches.count += 1


cdef int describe_into(list fields, const sq_binding *binding) except -1:
    """One after another, since the garbage collector would track a tuple for each binding."""
    cdef sq_binding_facts facts = sq_binding_describe(binding)
    fields.append(str_of(facts.source))
    fields.append(str_of(facts.destination))
    fields.append(facts.to_exchange)
    fields.append(str_of(facts.key))
    fields.append((<const char *>facts.arguments.data)[:facts.arguments.size])
    fields.append(facts.number)
    return 0


cdef object rows_of(list fields):
    """The source, destination, `to_exchange`, key, arguments and number of each binding."""
    return zip(*[iter(fields)] * 6)


@cython.final
@cython.no_gc
cdef class Router:
    """A namespace's queues, exchanges and bindings. A change that is made twice is made once."""

    cdef readonly str namespace
    cdef public bint deleted
    cdef sq_routes *routes
    cdef sq_router *router
    cdef bint is_shared  # some queue has a dead-letter exchange, so the store may be routing
    # By name. The core's router points at the Origins' queues, which `origins` keeps alive.
    cdef dict origins
    cdef readonly dict exchanges

    def __cinit__(self, str namespace not None):
        cdef sq_call call
        cdef sq_hash_seed seed
        cdef bytes random = os.urandom(sizeof(seed))
        memcpy(&seed, PyBytes_AS_STRING(random), sizeof(seed))
        self.namespace, self.origins, self.exchanges = namespace, {}, {}
        check_change(sq_routes_new(&seed, &self.routes, &call), &call)
        self.router = sq_routes_router(self.routes)

    def __dealloc__(self):
        sq_routes_free(self.routes)

    cdef inline void lock(self) noexcept:
        if self.is_shared:
            sq_routes_lock(self.routes)

    cdef inline void unlock(self) noexcept:
        if self.is_shared:
            sq_routes_unlock(self.routes)

    @property
    def queues(self):
        return MappingProxyType(self.origins)

    cpdef check(self):
        if self.deleted:
            raise _errors.NotFoundError(
                f"Namespace {self.namespace!r} has been deleted. "
                "Make it again with store.namespace()."
            )

    cdef object error_of(self, int status, sq_bytes exchange):
        """For a routing that has failed."""
        if status == SQ_NOT_FOUND:
            return undeclared("exchange", str_of(exchange), self.namespace)
        return _errors.CorruptionError("Stored headers cannot be decoded.")

    @cython.critical_section
    cdef inline int route(self, const sq_route_request *request, Targets *targets) except -1:
        """Returns the status. If that is SQ_OK, the targets are the caller's to release."""
        cdef sq_call call
        cdef sq_route found
        cdef size_t i
        self.lock()
        try:
            status = sq_router_route(self.router, request, &found, &call)
            if status == SQ_OK:
                reserve_targets(targets, found.count)
                for i in range(found.count):
                    add_target(targets, <PyObject *>sq_queue_context(<sq_queue *>found.queues[i]))
        finally:
            self.unlock()
        return status

    # ---- Queues and exchanges ----

    @cython.critical_section
    def add_queue(self, Origin origin not None):
        cdef sq_call call
        cdef sq_bytes name = utf8_of(origin.name)
        if self.origins.get(origin.name) is origin:
            return
        self.remove_named_queue(name)
        self.origins[origin.name] = origin
        sq_queue_set_context(origin.handle, <void *>origin)
        self.lock()
        cdef sq_status status = sq_router_add_queue(self.router, name, origin.handle, &call)
        self.unlock()
        if status != SQ_OK:
            del self.origins[origin.name]
        check_change(status, &call)

    cdef void remove_named_queue(self, sq_bytes name) noexcept:
        self.lock()
        sq_router_remove_queue(self.router, name)
        self.unlock()

    @cython.critical_section
    def remove_queue(self, Origin origin not None):
        if self.origins.get(origin.name) is origin:
            self.remove_named_queue(utf8_of(origin.name))
            del self.origins[origin.name]

    def add_exchange(self, exchange):
        cdef sq_call call
        cdef sq_bytes alternate_span
        cdef sq_exchange_type kind = EXCHANGE_TYPES[exchange.listed.type]
        name, alternate = exchange.listed.name, exchange.listed.alternate
        cdef sq_bytes name_span = utf8_of(name)
        if alternate is not None:
            alternate_span = utf8_of(alternate)
        with cython.critical_section(self):
            if name in self.exchanges:
                return
            self.exchanges[name] = exchange
            self.lock()
            status = sq_router_add_exchange(
                self.router, name_span, kind, NULL if alternate is None else &alternate_span, &call
            )
            self.unlock()
            if status != SQ_OK:
                del self.exchanges[name]
        check_change(status, &call)

    @cython.critical_section
    def set_alternate(self, str name not None, str alternate):
        cdef sq_call call
        cdef sq_bytes name_span = utf8_of(name), alternate_span = utf8_of(alternate or "")
        self.lock()
        cdef sq_status status = sq_router_set_alternate(
            self.router, name_span, NULL if alternate is None else &alternate_span, &call
        )
        self.unlock()
        check_change(status, &call)

    def remove_exchange(self, exchange):
        name = exchange.listed.name
        cdef sq_bytes span = utf8_of(name)
        with cython.critical_section(self):
            if self.exchanges.get(name) is exchange:
                self.lock()
                sq_router_remove_exchange(self.router, span)
                self.unlock()
                del self.exchanges[name]

    @cython.critical_section
    def free_orphans(self):
        """Frees some of the bindings that have lost an end, and returns their numbers."""
        cdef uint64_t freed[ORPHANS_AT_A_TIME]
        self.lock()
        cdef size_t count = sq_router_free_orphans(self.router, freed, ORPHANS_AT_A_TIME), i
        self.unlock()
        return [freed[i] for i in range(count)]

    # ---- Bindings ----

    @cython.critical_section
    def bind(self, binding):
        cdef sq_call call
        cdef sq_binding_facts facts
        _held = describe_binding(&facts, binding)
        if sq_router_find_binding(self.router, &facts) == NULL:
            self.lock()
            status = sq_router_bind(self.router, &facts, &call)
            self.unlock()
            check_change(status, &call)

    cdef sq_binding *find(self, object binding) except? NULL:
        cdef sq_binding_facts facts
        _held = describe_binding(&facts, binding)
        return sq_router_find_binding(self.router, &facts)

    @cython.critical_section
    def unbind(self, binding):
        cdef sq_binding *found = self.find(binding)
        if found != NULL:
            self.lock()
            sq_binding_remove(found)
            self.unlock()

    @cython.critical_section
    def number_of(self, binding):
        """The number that it was bound with, or None if it is not bound."""
        cdef sq_binding *found = self.find(binding)
        return None if found == NULL else sq_binding_describe(found).number

    @cython.critical_section
    def bindings(self, str exchange not None):
        """Those from the exchange, as they are now."""
        cdef list fields = []
        cdef const sq_binding *binding = sq_router_first_binding(self.router, utf8_of(exchange))
        while binding != NULL:
            describe_into(fields, binding)
            binding = sq_binding_next(binding)
        return rows_of(fields)

    cdef sq_status match(self, sq_route_request *request, Matches *matches) noexcept:
        cdef sq_call call
        cdef sq_route found
        matches.count = 0
        request.on_match, request.context = note_match, matches
        self.lock()
        cdef sq_status status = sq_router_route(self.router, request, &found, &call)
        self.unlock()
        return status

    @cython.critical_section
    def matching_bindings(self, exchange, routing_key, headers):
        """Those that a publish would follow. It routes twice: first to count them."""
        cdef sq_route_request request
        cdef Matches matches = Matches(NULL, 0)
        cdef size_t i
        cdef list fields = []
        cdef bytes envelope = make_envelope(headers, None)
        describe_request(&request, exchange, routing_key, envelope)
        self.check()
        cdef sq_status status = self.match(&request, &matches)
        if status != SQ_OK:
            raise self.error_of(status, request.exchange)
        matches.items = <const sq_binding **>allocate(matches.count, sizeof(sq_binding *))
        try:
            self.match(&request, &matches)
            for i in range(matches.count):
                describe_into(fields, matches.items[i])
        finally:
            PyMem_Free(matches.items)
        return rows_of(fields)
