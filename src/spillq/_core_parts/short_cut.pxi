# The commonest enqueue has only a body. A method of Cython's would first take a reference to the
# default of every option, and drop them all afterwards, which is a tenth of the call.

cdef extern from "Python.h":
    enum:
        METH_FASTCALL
        METH_KEYWORDS

    ctypedef PyObject *(*PyCFunction)(PyObject *, PyObject *)

    ctypedef struct PyMethodDef:
        const char *ml_name
        PyCFunction ml_meth
        int ml_flags
        const char *ml_doc

    object PyDescr_NewMethod(type, PyMethodDef *)
    PyCFunction PyCFunction_GetFunction(object) except NULL
    int PyCFunction_GetFlags(object) except -1

ctypedef object (*FastCall)(object, PyObject **, Py_ssize_t, PyObject *)

cdef FastCall enqueue_with_options
cdef PyMethodDef enqueue_definition
cdef bytes enqueue_doc


cdef object enqueue_by_short_cut(queue, PyObject **arguments, Py_ssize_t count, PyObject *names):
    if count == 1 and names == NULL:
        return enqueue_plainly(<QueueHandle>queue, <object>arguments[0])
    return enqueue_with_options(queue, arguments, count, names)


cdef object with_short_cut(method):
    """Decorates Queue.enqueue, which keeps its signature and gets every other call."""
    global enqueue_with_options, enqueue_definition, enqueue_doc
    bound = method.__get__(method.__objclass__(MADE_BY_SPILLQ))
    cdef int flags = PyCFunction_GetFlags(bound)
    if flags != METH_FASTCALL | METH_KEYWORDS:
        return method
    enqueue_with_options = <FastCall><void *>PyCFunction_GetFunction(bound)
    enqueue_doc = f"enqueue{method.__text_signature__}\n--\n\n{method.__doc__}".encode()
    enqueue_definition = PyMethodDef(
        b"enqueue", <PyCFunction><void *>enqueue_by_short_cut, flags, enqueue_doc
    )
    return PyDescr_NewMethod(method.__objclass__, &enqueue_definition)
