# Inspecting a store that is not in use. The GIL is kept throughout, for the callbacks.

cdef tuple DETAILS = tuple(_facts.Details), HARMS = tuple(_facts.Harm)
cdef tuple REMOVALS = tuple(_facts.Removal)


@cython.final
@cython.internal
cdef class Listener:
    """Messages reach the visitor with times by the wall clock, which suit any other store."""

    cdef object visitor
    cdef int64_t skew


cdef inline int64_t shift(int64_t instant, int64_t by) noexcept:
    """A due time of 0 is none, and stays so."""
    return instant if instant <= 0 or instant > 2 * SQ_MAX_TIME else max(1, instant + by)


cdef bytes copy_span(sq_bytes span):
    return PyBytes_FromStringAndSize(<const char *>span.data, span.size)


cdef str text_of(const char *text):
    return text.decode("utf-8", "replace")


cdef object unless_negative(int64_t value):
    return None if value < 0 else value


cdef sq_bool tell_progress(
    void *listener, const char *stage, uint64_t done, uint64_t total
) except False:
    PyErr_CheckSignals()
    (<Listener>listener).visitor.on_progress(text_of(stage), done, total)
    return True


cdef sq_bool tell_store(void *listener, const sq_store_facts *f) except False:
    (<Listener>listener).skew = f.skew
    (<Listener>listener).visitor.on_store(
        _facts.Store(f.version, f.next_id, f.segment_size, f.closed, f.has_ring)
    )
    return True


cdef sq_bool tell_queue(void *listener, const sq_queue_facts *f) except False:
    oldest = unless_negative(shift(f.oldest, -(<Listener>listener).skew))
    (<Listener>listener).visitor.on_queue(
        _facts.Queue(
            f.id, copy_span(f.definition), f.messages, f.body_bytes, f.delayed, f.dying,
            oldest, unless_negative(f.revived), f.unchecked, f.outdated, f.is_wide, f.has_rows,
        )
    )
    return True


cdef sq_bool tell_declaration(void *listener, const sq_declaration_facts *f) except False:
    (<Listener>listener).visitor.on_declaration(
        _facts.Declaration(f.number, copy_span(f.text), f.doubtful, f.unchecked)
    )
    return True


cdef sq_bool tell_window(void *listener, const sq_window_facts *f) except False:
    until = shift(f.until, -(<Listener>listener).skew)
    (<Listener>listener).visitor.on_window(_facts.Window(f.queue, copy_digest(&f.key), until))
    return True


cdef sq_bool tell_segment(void *listener, const sq_segment_facts *f) except False:
    (<Listener>listener).visitor.on_segment(
        _facts.Segment(text_of(f.file), f.size, f.capacity, f.live_payloads, f.live_bytes)
    )
    return True


cdef sq_bool tell_frame(void *listener, const sq_frame_facts *f) except False:
    (<Listener>listener).visitor.on_frame(
        _facts.Frame(text_of(f.file), f.offset, f.position, f.size, f.synced, f.payloads, f.epoch)
    )
    return True


cdef sq_bool tell_record(void *listener, const sq_record_facts *f) except False:
    cdef size_t i
    fields = [f.fields[i] for i in range(<size_t>SQ_RECORD_FIELDS)]
    rows = [f.list[i] for i in range(f.list_size)]
    (<Listener>listener).visitor.on_record(
        _facts.Record(f.type, f.object, fields, copy_span(f.text), rows)
    )
    return True


cdef object wrap_placement(const sq_placement *p, int64_t skew):
    deadline = None if p.deadline == SQ_NEVER else shift(p.deadline, -skew)
    due = shift(p.due, -skew) or None
    dying = None if p.reason == SQ_REMOVED_BY_ACK else REMOVALS[<int>p.reason]
    key = copy_digest(&p.key) if p.keyed else None
    return _facts.Placement(
        p.queue, deadline, p.deliveries, p.lane, due, dying, p.death_order, key,
        p.rebuilt, p.doubtful, p.undercounted, p.key_unsure, p.order_lost,
    )


cdef sq_bool tell_message(void *listener, const sq_message_facts *f) except False:
    cdef size_t i
    cdef int64_t skew = (<Listener>listener).skew, enqueued_at = shift(f.enqueued_at, -skew)
    placements = [wrap_placement(&f.placements[i], skew) for i in range(f.placement_count)]
    (<Listener>listener).visitor.on_message(
        _facts.Message(
            f.id, copy_span(f.payload), f.body_size, f.priority, enqueued_at, placements,
            copy_span(f.history), f.twin, f.has_later_twin, DETAILS[<int>f.details], f.from_ring,
            f.history_lost,
        )
    )
    return True


cdef sq_bool tell_finding(void *listener, const sq_finding *f) except False:
    (<Listener>listener).visitor.on_finding(
        _facts.Finding(
            HARMS[<int>f.harm], text_of(f.file), text_of(f.what), f.offset, f.size, f.queue,
            f.count, f.first_id, f.last_id, None if f.key.data == NULL else copy_span(f.key),
        )
    )
    return True


cdef sq_inspector inspector_for(Listener listener) except *:
    visitor = listener.visitor
    cdef sq_inspector inspector
    inspector.context = <void *>listener
    inspector.progress = tell_progress
    inspector.store = tell_store
    inspector.queue = tell_queue
    inspector.declaration = tell_declaration
    inspector.finding = tell_finding
    inspector.frame = tell_frame
    inspector.record = tell_record
    inspector.segment = NULL
    inspector.message = NULL
    inspector.window = NULL
    if hasattr(visitor, "on_window"):
        inspector.window = tell_window
    if hasattr(visitor, "on_segment"):
        inspector.segment = tell_segment
    if hasattr(visitor, "on_message"):
        inspector.message = tell_message
    return inspector


def inspect(str task not None, str path not None, str scratch not None, visitor, uint64_t only=0):
    """Calls the visitor's `on_` methods. It skips the work for those that are optional."""
    cdef sq_call call
    cdef sq_status status
    cdef bytes encoded_path = os.fsencode(path), encoded_scratch = os.fsencode(scratch)
    cdef Listener listener = Listener()
    listener.visitor = visitor
    cdef sq_inspector inspector = inspector_for(listener)
    inspector.path = encoded_path
    inspector.scratch = encoded_scratch
    begin(&call).before_blocking = NULL
    if task == "contents":
        status = sq_inspect_contents(&inspector, only, &call)
    elif task == "frames":
        status = sq_inspect_frames(&inspector, &call)
    elif task == "verify":
        status = sq_inspect_verify(&inspector, &call)
    elif task == "salvage":
        status = sq_inspect_salvage(&inspector, &call)
    else:
        raise ValueError(f"there is no task {task!r}")
    if status == SQ_NOT_FOUND:
        raise FileNotFoundError(f"No store at {path!r}: {text_of(call.message)}.")
    if status == SQ_DISK_FULL:  # the store's own files are never written
        raise OSError(call.os_error, "No room for a temporary file in TMPDIR", scratch)
    if status != SQ_OK:
        raise error_from(status, &call, path, None)
