# The hot calls of spillq.aio.Queue, which run no Python frame if they need not wait. Making and
# running a coroutine of `async def` costs as much as the call itself, so they return a lighter one.

cdef extern from "Python.h":
    """
    /* Cython has no syntax for am_send, and its `raise StopIteration` builds a traceback. */
    static PyObject *next_by_sending(PyObject *self)
    {
        PyObject *result;
        if (PyIter_Send(self, Py_None, &result) != PYGEN_RETURN)
            return result;
        if (result == Py_None) {
            Py_DECREF(result);
            return NULL;
        }
        /* From Python 3.12 each await ends here, so the exception is made by the shortest way. */
        PyTypeObject *type = (PyTypeObject *)PyExc_StopIteration;
        PyObject *arguments = PyTuple_New(0), *stop = type->tp_new(type, arguments, NULL);
        Py_DECREF(arguments);
        if (stop) {
            ((PyStopIterationObject *)stop)->value = Py_NewRef(result);
            PyErr_Restore(Py_NewRef(PyExc_StopIteration), stop, NULL);
        }
        Py_DECREF(result);
        return NULL;
    }

    static void set_send_slots(PyObject *type, sendfunc send)
    {
        ((PyTypeObject *)type)->tp_as_async->am_send = send;
        ((PyTypeObject *)type)->tp_iternext = next_by_sending;
    }
    """
    ctypedef enum PySendResult:
        PYGEN_RETURN
        PYGEN_ERROR
        PYGEN_NEXT
    ctypedef PySendResult (*sendfunc)(PyObject *, PyObject *, PyObject **) except PYGEN_ERROR
    void set_send_slots(object, sendfunc)
    PySendResult PyIter_Send(object, object, PyObject **) except PYGEN_ERROR
    int PyErr_WarnEx(object, const char *, Py_ssize_t) except -1
    void Py_XINCREF(PyObject *)
    void Py_XDECREF(PyObject *)


cdef enum QuickKind:
    QUICK_ENQUEUE
    QUICK_FETCH
    QUICK_ACK


@cython.final
@cython.internal
@cython.freelist(8)
cdef class QuickCall:
    """A coroutine that tries its call at once, and hands over to `rest` if there is more to do."""

    cdef QuickCalls calls
    cdef QuickKind kind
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

    def __next__(self):
        return self.send(None)

    def send(self, value):
        result = self.advance(value)
        if self.running:
            return result
        raise StopIteration(result)

    def throw(self, error, *details):
        self.unawaited = self.running = False
        if self.rest is None:
            raise details[0] if details and isinstance(details[0], BaseException) else error
        awaited = self.rest.throw(error, *details)
        self.running = True
        return awaited

    def close(self):
        self.unawaited = self.running = False
        if self.rest is not None:
            self.rest.close()

    cdef inline object advance(self, value):
        """What it yields if it is then `running`, or else its result."""
        cdef PyObject *reference
        if not self.running:
            raise RuntimeError("cannot reuse already awaited coroutine")
        self.unawaited = False
        if self.rest is None:
            if self.kind != QUICK_ACK and self.calls.queue.hurry.should_give_way(1):
                return None  # as `asyncio.sleep(0)` does
            self.running = False
            result = self.attempt(self.calls.queue)
            if self.rest is None:
                return result
        self.running = False
        self.running = PyIter_Send(self.rest, value, &reference) == PYGEN_NEXT
        result = <object>reference
        Py_XDECREF(reference)
        return result

    cdef inline object attempt(self, Queue queue):
        if self.kind == QUICK_ENQUEUE:
            return self.enqueue(queue)
        return self.fetch(queue) if self.kind == QUICK_FETCH else self.ack(queue)

    cdef inline object enqueue(self, Queue queue):
        try:
            if self.message or self.timeout is not None:
                id = queue.enqueue(self.subject, timeout=self.timeout, **self.message)
            else:
                id = queue.enqueue_plainly(self.subject)
        except (_errors.WouldBlockError, _errors.NoRoomError):
            id = None
        except _errors.QueueFullError as refusal:
            if not queue.hurry.owes:
                raise
            self.rest = self.calls._catch_up_and_raise(refusal)
            return None
        if id is None:
            self.rest = self.calls._put("enqueue", self.subject, self.timeout, self.message)
        elif queue.hurry.owes:
            self.rest = self.calls._catch_up_and_return(id)
        return id

    cdef inline object fetch(self, Queue queue):
        timeout, lease = self.timeout, self.subject
        if timeout is not ZERO and timeout is not None:
            to_micros(timeout, "timeout")
        if self.calls._returning:
            self.rest = self.calls._fetch(timeout, lease)
            return None
        try:
            delivery = queue.take_one(ZERO, lease)
        except _errors.WouldBlockError:
            self.rest = self.calls._fetch(timeout, lease)
            return None
        if delivery is None and timeout is not ZERO:
            self.rest = self.calls._fetch(timeout, lease)
        elif queue.hurry.owes:
            self.rest = self.calls._hand_over(delivery)
        return delivery

    cdef inline object ack(self, Queue queue):
        try:
            queue.settle(SQ_ACK, self.subject)
        except _errors.WouldBlockError:
            self.rest = self.calls._ack(self.subject)
            return None
        if queue.hurry.owes:
            self.rest = self.calls._catch_up_and_return(None)
        return None


cdef PySendResult send_to_call(PyObject *call, PyObject *value, PyObject **out) except PYGEN_ERROR:
    out[0] = NULL
    result = (<QuickCall>call).advance(<object>value)
    out[0] = <PyObject *>result
    Py_XINCREF(out[0])
    return PYGEN_NEXT if (<QuickCall>call).running else PYGEN_RETURN


set_send_slots(QuickCall, send_to_call)


cdef class QuickCalls:
    cdef Queue queue
    # The chores that give back what cancelled fetches took. No fetch may overtake them.
    cdef readonly set _returning

    def _attach(self, Queue queue not None):
        if queue.hurry is None or self.queue is not None:
            raise TypeError("a Queue comes from Store.declare_queue()")
        self.queue, self._returning = queue, set()

    cdef inline QuickCall call(self, QuickKind kind, subject, timeout, dict message):
        if self.queue is None:
            raise TypeError("a Queue comes from Store.declare_queue()")
        cdef QuickCall call = QuickCall.__new__(QuickCall)
        call.calls, call.kind = self, kind
        call.subject, call.timeout, call.message = subject, timeout, message
        call.unawaited = call.running = True
        return call

    def enqueue(self, body, *, timeout=None, **message):
        """Adds a message, and returns its id. Only under overflow="block" does it wait."""
        return self.call(QUICK_ENQUEUE, body, timeout, message)

    def fetch(self, timeout=0, *, lease=None):
        """Takes the next ready message, which becomes unacked; None if there is none in time."""
        return self.call(QUICK_FETCH, lease, timeout, None)

    def ack(self, delivery):
        """Removes the message for good."""
        return self.call(QUICK_ACK, delivery, None, None)
