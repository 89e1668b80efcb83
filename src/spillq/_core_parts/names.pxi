# Names and routing keys, which the core takes as UTF-8.
#
# The bytes of each span here belong to the str, and are good for as long as that is kept.

cdef inline sq_bytes utf8_of(object text) except *:
    cdef Py_ssize_t size = 0
    cdef const char *data = PyUnicode_AsUTF8AndSize(text, &size)
    return sq_bytes(data, size)


cdef inline str str_of(sq_bytes span):
    return (<const char *>span.data)[:span.size].decode()


cpdef str quoted(name, namespace):
    """How a message names a queue or an exchange."""
    return f"{name!r} in namespace {namespace!r}" if namespace else repr(name)


cdef object wrong_name(object value, str name, size_t least):
    if not isinstance(value, str):
        return TypeError(f"{name} must be a str, not {type_of(value)}")
    try:
        size = len(str.encode(value))
    except UnicodeEncodeError as error:
        return ValueError(f"{name} cannot be encoded as UTF-8: {error.reason}")
    return ValueError(
        f"{name} must be from {least} to {<int>SQ_MAX_NAME} bytes of UTF-8, not {size}"
    )


cdef extern from "Python.h":
    const char *utf8_or_null "PyUnicode_AsUTF8AndSize"(object, Py_ssize_t *) noexcept


cdef inline int locate_name(object value, str name, size_t least, sq_bytes *span) except -1:
    cdef Py_ssize_t size = 0
    span.data = utf8_or_null(value, &size)
    span.size = size
    if span.data != NULL and least <= span.size <= SQ_MAX_NAME:
        return 0
    PyErr_Clear()
    raise wrong_name(value, name, least)


cdef inline int locate_address(
    object exchange, object routing_key, sq_bytes *name, sq_bytes *key
) except -1:
    locate_name(exchange, "an exchange's name", 0, name)
    return locate_name(routing_key, "a routing key", 0, key)


def checked_name(value, str name, size_t least):
    """As a plain str."""
    cdef sq_bytes span
    locate_name(value, name, least, &span)
    return str_of(span)
