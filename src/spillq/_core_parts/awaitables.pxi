# The hot calls of spillq.aio.Queue, which run no Python frame if they need not wait. Making and
# running a coroutine of `async def` costs as much as the call itself, so they return a lighter one.

cdef extern from "Python.h":
    enum:
        Py_am_send
        Py_tp_iternext
        Py_TPFLAGS_DEFAULT
        Py_TPFLAGS_IMMUTABLETYPE

    ctypedef enum PySendResult:
        PYGEN_RETURN
        PYGEN_ERROR
        PYGEN_NEXT

    ctypedef struct PyType_Slot:
        int slot
        void *pfunc

    ctypedef struct PyType_Spec:
        const char *name
        int basicsize
        int itemsize
        unsigned int flags
        PyType_Slot *slots

    object PyType_FromSpecWithBases(PyType_Spec *, object)
    PySendResult PyIter_Send(object, object, PyObject **) except PYGEN_ERROR
    void PyErr_Restore(PyObject *, PyObject *, PyObject *)
    Py_ssize_t Py_REFCNT(object)
    int PyErr_WarnEx(object, const char *, Py_ssize_t) except -1


cdef extern from *:
    """
    #ifdef Py_GIL_DISABLED
    #define HAS_GIL 0
    #else
    #define HAS_GIL 1
    #endif
    """
    const bint HAS_GIL


cdef enum Verb:
    VERB_ENQUEUE
    VERB_FETCH
    VERB_ACK


@cython.internal
cdef class FastPathCall:
    """A coroutine that tries its call at once, and hands over to `rest` if there is more to do.

    Every instance is of the subtype FastPathCoroutine.
    """

    cdef FastPathQueue calls
    cdef Verb verb
    cdef object subject  # the body, the lease or the delivery
    cdef object timeout
    cdef dict message
    cdef object rest
    cdef bint unawaited, running

    def __dealloc__(self):
        if self.unawaited:
            PyErr_WarnEx(RuntimeWarning, "a call on a spillq.aio.Queue was never awaited", 1)

    def __await__(self):
        return self

    def send(self, value):
        result = self.advance(value)
        if self.running:
            return result
        raise StopIteration(result)

    def throw(self, error, *details):
        if (rest := self.stop()) is None:
            raise details[0] if details and isinstance(details[0], BaseException) else error
        awaited = rest.throw(error, *details)
        self.running = True
        return awaited

    def close(self):
        if (rest := self.stop()) is not None:
            rest.close()

    @cython.final
    @cython.critical_section
    cdef object stop(self):
        self.unawaited = self.running = False
        return self.rest

    @cython.final
    @cython.critical_section
    cdef inline object advance(self, value):
        """What it yields if it is then `running`, or else its result."""
        cdef PyObject *reference
        if not self.running:
            raise RuntimeError("cannot reuse already awaited coroutine")
        self.unawaited = False
        if self.rest is None:
            if self.verb != VERB_ACK and self.calls.queue.non_blocking.should_give_way(1):
                return None  # as `asyncio.sleep(0)` does
            self.running = False
            result = self.attempt(self.calls.queue)
            if self.rest is None:
                if HAS_GIL:  # without which a count of references proves nothing
                    self.calls.spare = self
                self.calls = self.subject = self.timeout = self.message = None
                return result
        self.running = False
        self.running = PyIter_Send(self.rest, value, &reference) == PYGEN_NEXT
        result = <object>reference
        Py_XDECREF(reference)
        return result

    @cython.final
    cdef inline object attempt(self, Queue queue):
        if self.verb == VERB_ENQUEUE:
            return self.enqueue(queue)
        return self.fetch(queue) if self.verb == VERB_FETCH else self.ack(queue)

    @cython.final
    cdef inline object enqueue(self, Queue queue):
        try:
            if self.message or self.timeout is not None:
                id = queue.enqueue(self.subject, timeout=self.timeout, **self.message)
            else:
                id = enqueue_plainly(queue, self.subject)
        except (_errors.WouldBlockError, _errors.NoRoomError):
            self.rest = self.calls._put("enqueue", self.subject, self.timeout, self.message)
            return None
        except _errors.QueueFullError as refusal:
            if not queue.non_blocking.owes:
                raise
            self.rest = self.calls._catch_up_and_raise(refusal)
            return None
        if queue.non_blocking.owes:
            self.rest = self.calls._catch_up_and_return(id)
        return id

    @cython.final
    cdef inline object fetch(self, Queue queue):
        timeout, lease = self.timeout, self.subject
        if timeout is not ZERO and timeout is not None:
            to_micros(timeout, "timeout")
        if self.calls._returning:
            self.rest = self.calls._fetch(timeout, lease)
            return None
        try:
            delivery = fetch_one(queue, ZERO, lease)
        except _errors.WouldBlockError:
            self.rest = self.calls._fetch(timeout, lease)
            return None
        if delivery is None and timeout is not ZERO:
            self.rest = self.calls._fetch(timeout, lease)
        elif queue.non_blocking.owes:
            self.rest = self.calls._hand_over(delivery)
        return delivery

    @cython.final
    cdef inline object ack(self, Queue queue):
        try:
            settle(queue, SQ_ACK, self.subject)
        except _errors.WouldBlockError:
            self.rest = self.calls._ack(self.subject)
            return None
        if queue.non_blocking.owes:
            self.rest = self.calls._catch_up_and_return(None)
        return None


cdef inline PyObject *new_reference(value) noexcept:
    Py_XINCREF(<PyObject *>value)
    return <PyObject *>value


cdef PySendResult send_to_call(FastPathCall call, value, PyObject **result) except PYGEN_ERROR:
    result[0] = NULL
    result[0] = new_reference(call.advance(value))
    return PYGEN_NEXT if call.running else PYGEN_RETURN


cdef type STOP = StopIteration


cdef PyObject *next_of_call(FastPathCall call) except? NULL:
    """From Python 3.12 every await ends here, and `raise` would cost as much as the call."""
    result = call.advance(None)
    if call.running:
        return new_reference(result)
    if result is not None:
        stop = STOP.__new__(STOP)
        stop.value = result
        PyErr_Restore(new_reference(STOP), new_reference(stop), NULL)
    return NULL


cdef type make_coroutine_type():
    """Adds the slots that Cython has no syntax for. Sending gives a result with no exception."""
    cdef PyType_Slot[3] slots = [
        PyType_Slot(Py_am_send, <void *>send_to_call),
        PyType_Slot(Py_tp_iternext, <void *>next_of_call),
        PyType_Slot(0, NULL),
    ]
    cdef PyType_Spec spec = PyType_Spec(
        name=b"spillq._core.FastPathCoroutine", basicsize=0, itemsize=0,
        flags=Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE, slots=&slots[0],
    )
    return PyType_FromSpecWithBases(&spec, FastPathCall)


cdef type FastPathCoroutine = make_coroutine_type()


cdef class FastPathQueue:
    cdef Queue queue
    # The chores that give back what cancelled fetches took. No fetch may overtake them.
    cdef readonly set _returning
    cdef FastPathCall spare  # the last that ended at once

    @cython.critical_section
    def _attach(self, Queue queue not None):
        if queue.non_blocking is None or self.queue is not None:
            raise TypeError("a Queue comes from Store.declare_queue()")
        self.queue, self._returning = queue, set()

    cdef inline FastPathCall call(self, Verb verb, subject, timeout, dict message):
        if self.queue is None:
            raise TypeError("a Queue comes from Store.declare_queue()")
        cdef FastPathCall call = self.spare
        if HAS_GIL:
            self.spare = None
        # Making one is a tenth of a call, so the spare is used again if nothing else refers to it.
        if call is None or Py_REFCNT(call) != 1:
            call = <FastPathCall>FastPathCoroutine.__new__(FastPathCoroutine)
        call.calls, call.verb = self, verb
        call.subject, call.timeout, call.message = subject, timeout, message
        call.unawaited = call.running = True
        return call

    def enqueue(self, body, *, timeout=None, **message):
        """Adds a message, and returns its id. Only under overflow="block" does it wait."""
        return self.call(VERB_ENQUEUE, body, timeout, message)

    def fetch(self, timeout=0, *, lease=None):
        """Takes the next ready message, which becomes unacked; None if there is none in time."""
        return self.call(VERB_FETCH, lease, timeout, None)

    def ack(self, delivery):
        """Removes the message for good."""
        return self.call(VERB_ACK, delivery, None, None)
