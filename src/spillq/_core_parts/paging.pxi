# Giving a queue its paging strategy.

cdef extern from "Python.h":
    int Py_AddPendingCall(int (*)(void *) except -1, void *)


def page_by(Queue queue not None, paging):
    """`paging` is None for v2, "trickle", a V1, or a Plugin."""
    cdef sq_call call
    cdef sq_v1_settings v1
    cdef const sq_strategy *strategy = &sq_strategy_v2
    cdef const void *settings = NULL
    owner = None
    if isinstance(paging, tuple):
        table_address, settings_address, table, owner = paging
        strategy = <const sq_strategy *><size_t>table_address
        settings = <const void *><size_t>settings_address
        queue.engine.strategy_tables[table_address] = table
    elif paging == "trickle":
        strategy = &sq_strategy_trickle
    elif paging is not None:
        v1 = sq_v1_settings(paging.segment_entries, paging.embed_below, paging.lazy)
        strategy, settings = &sq_strategy_v1, &v1
    queue.finish(sq_queue_page_by(queue.handle, strategy, settings, begin(&call)), &call)
    queue.strategy_owner = owner


cdef list interruptions = []


cdef int raise_interruption(void *unused) except -1:
    raise interruptions.pop(0)


def raise_later(kind, error, traceback):
    """Raises the error in the main thread, at its next Python instruction.

    It is compiled so that it has no such instruction of its own.
    """
    interruptions.append(error)
    if Py_AddPendingCall(raise_interruption, NULL) != 0:
        interruptions.pop()
