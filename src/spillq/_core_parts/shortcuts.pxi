# Entry points for `enqueue(body)` and `fetch()` with no options.
#
# Cython fills in every default before a method's first line runs, which for these two costs a tenth
# of the call. So each method's entry in the type's table is led through a function that looks first.

cdef extern from "Python.h":
    enum:
        METH_FASTCALL
        METH_KEYWORDS

    ctypedef struct PyMethodDef:
        void *ml_meth
        int ml_flags

    ctypedef struct PyMethodDescrObject:
        PyMethodDef *d_method


ctypedef object (*Method)(object, PyObject **, Py_ssize_t, PyObject *)


cdef Method lead_through(str name, Method shortcut) except? NULL:
    """Returns the entry as it was. A method that was compiled in another way is left alone."""
    descriptor = Queue.__dict__[name]
    if type(descriptor) is not type(str.join):
        return NULL
    cdef PyMethodDef *method = (<PyMethodDescrObject *>descriptor).d_method
    cdef Method usual = <Method>method.ml_meth
    if method.ml_flags == METH_FASTCALL | METH_KEYWORDS:
        method.ml_meth = <void *>shortcut
    return usual


cdef object enqueue_shortcut(queue, PyObject **arguments, Py_ssize_t count, PyObject *names):
    if count == 1 and names == NULL and not (<Queue>queue).origin.blocks:
        return (<Queue>queue).enqueue_plainly(<object>arguments[0])
    return usual_enqueue(queue, arguments, count, names)


cdef object fetch_shortcut(queue, PyObject **arguments, Py_ssize_t count, PyObject *names):
    if count == 0 and names == NULL:
        return (<Queue>queue).fetch_plainly()
    return usual_fetch(queue, arguments, count, names)


cdef Method usual_enqueue = lead_through("enqueue", enqueue_shortcut)
cdef Method usual_fetch = lead_through("fetch", fetch_shortcut)
