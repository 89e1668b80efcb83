# The commonest enqueue has only a body. A method of Cython's would first take a reference to the
# default of every option, and drop them all afterwards, which is a tenth of the call.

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

cdef object enqueue_with_options
cdef PyMethodDef enqueue_definition
cdef bytes enqueue_doc


cdef object enqueue_by_short_cut(queue, PyObject **arguments, Py_ssize_t count, PyObject *names):
    if count == 1 and names == NULL:
        return enqueue_plainly(<QueueHandle>queue, <object>arguments[0])
    cdef PyObject *with_queue[1 + MOST_ARGUMENTS]
    cdef size_t total = count + (0 if names == NULL else len(<tuple>names)), i
    if total > MOST_ARGUMENTS:
        return PyObject_Vectorcall(enqueue_with_options.__get__(queue), arguments, count, names)
    with_queue[0] = <PyObject *>queue
    for i in range(total):
        with_queue[1 + i] = arguments[i]
    return PyObject_Vectorcall(enqueue_with_options, with_queue, 1 + count, names)


cdef object with_short_cut(method):
    """Decorates Queue.enqueue, which keeps its signature and gets every other call."""
    global enqueue_with_options, enqueue_definition, enqueue_doc
    enqueue_with_options = method
    enqueue_doc = f"enqueue{method.__text_signature__}\n--\n\n{method.__doc__}".encode()
    enqueue_definition = define_method(b"enqueue", <void *>enqueue_by_short_cut, enqueue_doc)
    return PyDescr_NewMethod(method.__objclass__, &enqueue_definition)
