# What Cython cannot be asked for, on the commonest calls of all.
#
# It fills in every default before a method's first line runs, which for `enqueue(body)` and
# `fetch()` is a tenth of the call. So their entries in the type's table are led through functions
# that look first. And it makes every attribute a getter, where the interpreter reads a member
# without a call.

cdef extern from "Python.h":
    enum:
        METH_FASTCALL
        METH_KEYWORDS

    ctypedef struct PyMethodDef:
        void *ml_meth
        int ml_flags

    ctypedef struct PyMethodDescrObject:
        PyMethodDef *d_method

    void PyType_Modified(type)


cdef extern from "structmember.h":
    enum:
        T_OBJECT_EX
        READONLY

    ctypedef struct PyMemberDef:
        const char *name
        int type
        Py_ssize_t offset
        int flags
        const char *doc

    object PyDescr_NewMember(type, PyMemberDef *)


cdef extern from *:
    """
    #define dict_of_type(type) (((PyTypeObject *)(type))->tp_dict)
    """
    PyObject *dict_of_type(type)


ctypedef object (*Method)(object, PyObject **, Py_ssize_t, PyObject *)


cdef Method lead_through(str name, Method shortcut) except? NULL:
    """Returns the entry as it was. A method that was compiled in another way is left alone."""
    descriptor = Queue.__dict__[name]
    if type(descriptor) is not type(str.join):
        return NULL
    cdef PyMethodDef *method = (<PyMethodDescrObject *>descriptor).d_method
    cdef Method usual = <Method><void *>method.ml_meth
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


cdef PyMemberDef body_member = PyMemberDef(
    b"body", T_OBJECT_EX, 0, READONLY, b"The body as bytes. For a large one, `view` saves a copy."
)


cdef int add_body_member() except -1:
    """Cython has no offsetof, so the field is found by its value."""
    cdef Delivery sample = Delivery.__new__(Delivery)
    cdef PyObject **fields = <PyObject **><PyObject *>sample
    cdef Py_ssize_t place = 0
    sample.copied_body = b"sample"
    while fields[place] != <PyObject *>sample.copied_body:
        place += 1
    body_member.offset = place * sizeof(PyObject *)
    (<dict>dict_of_type(Delivery))["body"] = PyDescr_NewMember(Delivery, &body_member)
    PyType_Modified(Delivery)
    return 0


add_body_member()
