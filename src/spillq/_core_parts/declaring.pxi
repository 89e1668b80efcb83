# Queues and declarations: making, changing and removing them.
#
# Each records its own result, so that Ctrl-C cannot come between that and the store.

cdef Origin new_origin(Engine engine):
    cdef Origin origin = Origin(MADE_BY_SPILLQ)
    origin.clock = engine.clock
    return origin


cdef Queue new_queue(Engine engine):
    cdef Queue queue = Queue(MADE_BY_SPILLQ, engine)
    queue.origin = new_origin(engine)
    return queue


cdef int register(Queue queue, dict registry, object definition) except -1:
    cdef Origin origin = queue.origin
    queue.handle = origin.handle
    origin.define(definition)
    queue.engine.origins[origin.number] = origin
    adopt_definition(queue, definition, definition.options())
    registry[origin.name] = queue
    return 0


cdef int forget_origin(Engine engine, Origin origin) except -1:
    origin.deleted = True
    with cython.critical_section(engine):
        engine.deletions += 1
    del engine.origins[origin.number]
    engine.letter_routers.pop(origin.number, None)
    return 0


cdef int adopt_definition(Queue queue, object definition, object options) except -1:
    cdef sq_call call
    cdef sq_policy policy = policy_of(definition)
    queue.origin.define(definition)
    with cython.critical_section(queue):
        queue.own_options = options
    return queue.finish(sq_queue_set_policy(queue.handle, policy, begin(&call)), &call)


def load_queues(Engine engine not None, place):
    """`place` takes a queue's number and stored bytes, and gives its Definition and registry."""
    cdef sq_call call
    cdef sq_payload *stored = NULL
    cdef sq_queue *previous = NULL
    cdef Queue queue
    while True:
        queue = new_queue(engine)
        engine.finish(
            sq_queue_next(engine.store, previous, &queue.origin.handle, &stored, begin(&call)),
            &call,
        )
        previous = queue.origin.handle
        if previous == NULL:
            return
        definition, registry = place(sq_queue_id(previous), take_bytes(stored))
        if definition.name in registry:
            raise _errors.CorruptionError(
                f"Store {engine.path!r} has two queues "
                f"{quoted(definition.name, definition.namespace)}."
            )
        register(queue, registry, definition)


def create_queue(Engine engine not None, dict registry not None, definition, bytes stored not None):
    """It starts under v2, whatever the definition says."""
    cdef sq_call call
    cdef unsigned flags = SQ_DURABLE if definition.durable else 0
    flags |= SQ_WIDE if definition.max_priority is None else 0
    cdef sq_bytes span = span_of(stored)
    cdef Queue queue = new_queue(engine)
    engine.finish(
        sq_queue_create(engine.store, flags, span, &queue.origin.handle, begin(&call)), &call
    )
    register(queue, registry, definition)
    return queue


def redefine_queue(Queue queue not None, definition, options, set_route):
    """`set_route` gives it the route of the definition, for as long as it makes dead letters."""
    cdef sq_call call
    cdef bytes stored = definition.encode()
    cdef sq_bytes span = span_of(stored)
    if stored != queue.origin.defined().encode():
        queue.finish(sq_queue_redefine(queue.handle, span, begin(&call)), &call)
    if definition.dead_letter_exchange is not None:
        set_route()
    adopt_definition(queue, definition, options)
    if definition.dead_letter_exchange is None:
        set_route()


def delete_queue(dict registry not None, Queue queue not None, bint if_empty):
    cdef sq_call call
    cdef uint64_t removed = 0, waiting = 0
    if if_empty:
        queue.finish(sq_queue_delete_if_empty(queue.handle, &waiting, begin(&call)), &call)
    else:
        queue.finish(sq_queue_delete(queue.handle, &removed, begin(&call)), &call)
    if waiting:
        raise _errors.ConflictError(f"queue {queue.origin.quoted} is not empty")
    forget_origin(queue.engine, queue.origin)
    del registry[queue.origin.name]
    return removed


def origin_of(Queue queue not None):
    return queue.origin


def non_blocking_twin(Queue queue not None, NonBlocking non_blocking not None):
    """A twin for an event loop, which may only use messages and rows, and never waits."""
    cdef Queue twin = Queue(MADE_BY_SPILLQ, queue.engine)
    twin.origin, twin.handle, twin.non_blocking = queue.origin, queue.handle, non_blocking
    return twin


def belongs_to(Queue queue not None, Engine engine):
    return queue.engine is engine


def declare(Engine engine not None, record, bytes text not None, bint is_deletion=False):
    """Stores the text, and sets `record.number`."""
    cdef sq_call call
    cdef uint64_t number = 0
    cdef sq_bytes span = span_of(text)
    if is_deletion:
        engine.finish(sq_declare_deletion(engine.store, span, &number, begin(&call)), &call)
    else:
        engine.finish(sq_declare(engine.store, span, &number, begin(&call)), &call)
    record.number = number


def undeclare(Engine engine not None, records):
    """Removes what was stored for each record, and sets its `number` to 0."""
    cdef sq_call call
    cdef tuple batch = tuple(records)
    cdef size_t count = len(batch), i
    cdef uint64_t *numbers = <uint64_t *>allocate(count, sizeof(uint64_t))
    try:
        for i in range(count):
            numbers[i] = batch[i].number
        engine.finish(sq_undeclare(engine.store, numbers, count, begin(&call)), &call)
    finally:
        PyMem_Free(numbers)
    for record in batch:
        record.number = 0


def declarations(Engine engine not None):
    """The text of each by its number, oldest first."""
    cdef sq_call call
    cdef uint64_t number = 0
    cdef sq_payload *text = NULL
    cdef dict found = {}
    while True:
        engine.finish(sq_declaration_next(engine.store, &number, &text, begin(&call)), &call)
        if text == NULL:
            return found
        found[number] = take_bytes(text)
