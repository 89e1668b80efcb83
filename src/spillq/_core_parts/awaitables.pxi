# The hot calls of spillq.aio.Queue, whose coroutines run no Python frame if they need not wait.

@cython.final
@cython.no_gc
@cython.internal
cdef class Yield:
    """Gives the loop's other tasks a turn, as `asyncio.sleep(0)` does."""

    def __await__(self):
        return iter((None,))


cdef class QuickCalls:
    cdef Queue queue

    def _attach(self, Queue queue not None):
        if queue.hurry is None or self.queue is not None:
            raise TypeError("a Queue comes from Store.declare_queue()")
        self.queue = queue

    cdef inline int check_attached(self) except -1:
        if self.queue is None:
            raise TypeError("a Queue comes from Store.declare_queue()")
        return 0

    cdef inline bint has_run_long(self) except -1:
        self.check_attached()
        return self.queue.hurry.should_give_way(1)

    async def enqueue(self, body, *, timeout=None, **message):
        """Adds a message, and returns its id. Only under overflow="block" does it wait."""
        if self.has_run_long():
            await Yield()
        try:
            if message or timeout is not None:
                id = self.queue.enqueue(body, timeout=timeout, **message)
            else:
                id = self.queue.enqueue_plainly(body)
        except (_errors.WouldBlockError, _errors.NoRoomError):
            id = None
        except _errors.QueueFullError:
            if self.queue.hurry.owes:  # for the dead letter of a refusal
                await self._catch_up()
            raise
        if id is None:
            return await self._put("enqueue", body, timeout, message)
        if self.queue.hurry.owes:
            await self._catch_up()
        return id

    async def fetch(self, timeout=0, *, lease=None):
        """Takes the next ready message, which becomes unacked; None if there is none in time."""
        if self.has_run_long():
            await Yield()
        if timeout is not ZERO and timeout is not None:
            to_micros(timeout, "timeout")
        try:
            delivery = self.queue.take_one(ZERO, lease)
            if self.queue.hurry.owes:
                delivery = await self._hand_over(delivery)
            if delivery is not None or timeout is ZERO:
                return delivery
        except _errors.WouldBlockError:
            pass
        return await self._fetch(timeout, lease)

    async def ack(self, delivery):
        """Removes the message for good."""
        self.check_attached()
        try:
            self.queue.settle(SQ_ACK, delivery)
        except _errors.WouldBlockError:
            pass
        else:
            if self.queue.hurry.owes:
                await self._catch_up()
            return
        await self._ack(delivery)
