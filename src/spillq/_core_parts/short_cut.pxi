# Most calls of enqueue, fetch and ack name few options or none. A method of Cython's would still
# take a reference to the default of each, and drop them all afterwards: a tenth of an enqueue.

cdef extern from "Python.h":
    """
    #define define_method(name, function, doc) \
        ((PyMethodDef){name, (PyCFunction)(function), METH_FASTCALL | METH_KEYWORDS, doc})
    """
    ctypedef struct PyMethodDef:
        pass

    PyMethodDef define_method(const char *, void *, const char *)
    object PyDescr_NewMethod(type, PyMethodDef *)
    object PyObject_Vectorcall(object, PyObject **, size_t, PyObject *)

cdef enum:
    MOST_ARGUMENTS = 16
    OPTION_COUNT = 11


@cython.final
@cython.no_gc
@cython.internal
cdef class ShortCut:
    """Puts a function of C in front of a method, whose signature it keeps."""

    cdef void *function
    cdef object method
    cdef bytes name, doc
    cdef PyMethodDef definition

    cdef object before(self, method):
        self.method, self.name = method, method.__name__.encode()
        self.doc = f"{method.__name__}{method.__text_signature__}\n--\n\n{method.__doc__}".encode()
        self.definition = define_method(self.name, self.function, self.doc)
        return PyDescr_NewMethod(method.__objclass__, &self.definition)

    cdef object pass_on(self, queue, PyObject **arguments, Py_ssize_t count, PyObject *names):
        """For any call that the function does not answer."""
        cdef PyObject *with_queue[1 + MOST_ARGUMENTS]
        cdef size_t total = count + (0 if names == NULL else len(<tuple>names)), i
        if total > MOST_ARGUMENTS:
            return PyObject_Vectorcall(self.method.__get__(queue), arguments, count, names)
        with_queue[0] = <PyObject *>queue
        for i in range(total):
            with_queue[1 + i] = arguments[i]
        return PyObject_Vectorcall(self.method, with_queue, 1 + count, names)


cdef ShortCut ENQUEUE = ShortCut(), FETCH = ShortCut(), ACK = ShortCut()


# The options of an enqueue, in the order in which `enqueue_one` takes them.
cdef tuple OPTION_NAMES = tuple(map(sys.intern, (
    "headers", "properties", "priority", "ttl", "delay", "due_at", "persistent", "key",
    "coalesce_key", "dedup", "timeout",
)))
cdef tuple DEFAULTS = (None, None, ZERO, None, None, None, True, None, None, None, None)
cdef PyObject *option_names[OPTION_COUNT]
cdef PyObject *defaults[OPTION_COUNT]
for _place in range(OPTION_COUNT):
    option_names[_place] = <PyObject *>OPTION_NAMES[_place]
    defaults[_place] = <PyObject *>DEFAULTS[_place]


cdef inline bint sort_options(tuple names, PyObject **values, PyObject **options) except -1:
    """Takes no references. False if a name is unknown, or is not interned as those in code are."""
    cdef Py_ssize_t given = 0, place
    memcpy(options, defaults, sizeof(defaults))
    for name in names:
        for place in range(OPTION_COUNT):
            if option_names[place] == <PyObject *>name:
                options[place] = values[given]
                break
        else:
            return False
        given += 1
    return True


cdef object enqueue_by_short_cut(queue, PyObject **arguments, Py_ssize_t count, PyObject *names):
    if count == 1 and names == NULL:
        return enqueue_plainly(<QueueHandle>queue, <object>arguments[0])
    cdef PyObject *options[OPTION_COUNT]
    if count != 1 or not sort_options(<tuple>names, arguments + 1, options):
        return ENQUEUE.pass_on(queue, arguments, count, names)
    return enqueue_one(
        <QueueHandle>queue, <object>arguments[0], <object>options[0], <object>options[1],
        <object>options[2], <object>options[3], <object>options[4], <object>options[5],
        <object>options[6], <object>options[7], <object>options[8], <object>options[9],
        <object>options[10],
    )


cdef object fetch_by_short_cut(queue, PyObject **arguments, Py_ssize_t count, PyObject *names):
    if count == 0 and names == NULL:
        return fetch_one(<QueueHandle>queue, ZERO, None)
    return FETCH.pass_on(queue, arguments, count, names)


cdef object ack_by_short_cut(queue, PyObject **arguments, Py_ssize_t count, PyObject *names):
    if count == 1 and names == NULL:
        settle(<QueueHandle>queue, SQ_ACK, <object>arguments[0])
        return None
    return ACK.pass_on(queue, arguments, count, names)


ENQUEUE.function = <void *>enqueue_by_short_cut
FETCH.function = <void *>fetch_by_short_cut
ACK.function = <void *>ack_by_short_cut


cdef object with_short_cut(method):
    """Decorates one of those methods of Queue."""
    short_cuts = {"enqueue": ENQUEUE, "fetch": FETCH, "ack": ACK}
    return (<ShortCut>short_cuts[method.__name__]).before(method)
