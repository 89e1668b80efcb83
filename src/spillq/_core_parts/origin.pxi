cdef dict OVERFLOWS = {
    "drop-head": SQ_DROP_HEAD,
    "drop-lowest": SQ_DROP_LOWEST,
    "reject-publish": SQ_REFUSE,
    "reject-publish-dlx": SQ_REFUSE_AND_DEAD_LETTER,
    "block": SQ_BLOCK,
}


@cython.final
@cython.no_gc
cdef class Origin:
    """One queue in one open of a store. Unlike a Queue it does not keep that store open, so
    deliveries and routing tables hold this."""

    cdef sq_queue *handle
    cdef sq_clock clock  # the store's; only its skew may be asked for
    cdef readonly str name, namespace
    cdef readonly uint64_t number
    cdef readonly object definition
    cdef object options  # of the definition, once a shared store has been asked for them
    cdef readonly bint deleted
    cdef dict holders  # of what its consumers hold, by `holder_key`; or None
    cdef readonly uint64_t duplicate_id  # once this is confirmed, so is the first of each duplicate
    # For overflow="block":
    cdef bint blocks
    cdef readonly list line  # of the enqueues that wait
    cdef uint64_t gave_up  # messages
    cdef double blocked_seconds
    cdef readonly double retry_after  # as of the latest refusal

    def __cinit__(self, token=None):
        refuse_outsiders(token, "an Origin comes with its Queue")

    def __dealloc__(self):
        sq_queue_release(self.handle)

    cdef int define(self, object definition) except -1:
        cdef bint blocks = definition.overflow == "block" and not (
            definition.max_length is None and definition.max_bytes is None
        )
        if self.name is None:  # only once, since spans point into it
            self.name, self.namespace = definition.name, definition.namespace
            self.number = sq_queue_id(self.handle)
        with cython.critical_section(self):
            if blocks and self.line is None:
                self.line = []
            self.definition, self.options, self.blocks = definition, None, blocks
        return 0

    cdef object shared_options(self):
        with cython.critical_section(self):
            definition, options = self.definition, self.options
        if options is None:
            options = definition.options()
            with cython.critical_section(self):
                if self.definition is definition:
                    self.options = options
        return options

    @property
    def durable(self):
        return self.defined().durable

    @property
    def quoted(self):
        return quoted(self.name, self.namespace)

    @cython.critical_section
    cdef object defined(self):
        return self.definition

    @cython.critical_section
    cdef dict holders_by_key(self):
        if self.holders is None:
            self.holders = {}
        return self.holders

    @cython.critical_section
    cdef bint has_line(self) noexcept:
        return self.line is not None and len(self.line) > 0

    @cython.critical_section
    cdef void note_duplicate(self, uint64_t id) noexcept:
        self.duplicate_id = max(self.duplicate_id, id)

    @cython.critical_section
    cpdef count_given_up(self, uint64_t messages):
        self.gave_up += messages

    @cython.critical_section
    def count_blocked(self, double seconds):
        self.blocked_seconds += seconds

    cdef object refusal(self, uint8_t verdict, double retry_after):
        if verdict == SQ_KEY_TAKEN:
            return _errors.ConflictError(
                f"Table {self.quoted} already has a key that was to be put only if absent. "
                "Nothing has been done."
            )
        if verdict == SQ_MISSING:
            return _errors.ConflictError(
                f"Queue {self.quoted} has no waiting message to cancel by that id or key. "
                "Nothing has been done."
            )
        if verdict == SQ_TOO_SLOW:
            cause = f"is too far behind for max_wait={self.defined().options().max_wait}"
        elif verdict == SQ_TOO_MANY_LETTERS:
            cause = f"has {SQ_MAX_WAITING_LETTERS:,} dead letters that cannot be moved yet"
        else:
            limit = "max_length" if verdict == SQ_TOO_MANY else "max_bytes"
            cause = f"has no room within {limit}={getattr(self.defined(), limit)}"
        return _errors.refusal(f"Queue {self.quoted} {cause}", retry_after)


cdef sq_policy policy_of(object definition) except *:
    cdef sq_policy policy
    ttl, length, size = definition.message_ttl_micros, definition.max_length, definition.max_bytes
    policy.message_ttl = SQ_NEVER if ttl is None else ttl
    policy.expire_at_head_only = definition.expiry == "head"
    policy.newest_first = definition.order == "lifo"
    policy.is_table = definition.table
    policy.max_priority = definition.max_priority or 0
    policy.dead_letters = definition.dead_letter_exchange is not None
    policy.keeps_letters = definition.dead_letter_strategy == "at-least-once"
    policy.overflow = (
        SQ_UNBOUNDED if length is None and size is None else OVERFLOWS[definition.overflow]
    )
    policy.max_length = UINT64_MAX if length is None else length
    policy.max_bytes = UINT64_MAX if size is None else size
    limit = definition.delivery_limit
    policy.max_wait = definition.max_wait_micros or 0
    policy.max_deliveries = 0 if limit is None else limit + 1
    return policy
