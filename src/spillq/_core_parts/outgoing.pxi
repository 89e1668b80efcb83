# The options of a message that is being enqueued.

cdef inline object describe_messages(
    sq_messages *messages, object headers, object properties, object priority, object ttl,
    object persistent,
):
    """Fills in all but the bodies. Keep the object returned until the core has the message."""
    messages.priority = 0 if priority is ZERO else to_priority(priority)
    messages.ttl = to_limit_micros(ttl, "ttl")
    if persistent is not True and persistent is not False:
        raise TypeError(f"persistent must be True or False, not {type_of(persistent)}")
    messages.persistent = persistent is True
    if headers is None and properties is None:
        messages.envelope = sq_bytes(NULL, 0)
        return None
    return hold_buffer(make_envelope(headers, properties), &messages.envelope, "envelope")


cdef int to_priority(object value) except -1:
    priority = to_int(value, "priority")
    if not 0 <= priority <= 255:
        raise ValueError("priority must be from 0 to 255")
    return priority
