# Giving a queue its paging strategy.

cdef extern from "Python.h":
    int Py_AddPendingCall(int (*)(void *) except -1, void *)


def page_by(Queue queue not None, paging):
    """`paging` is None for v2, a V1, or a Plugin."""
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
    elif paging is not None:
        v1 = sq_v1_settings(paging.segment_entries, paging.embed_below, paging.lazy)
        strategy, settings = &sq_strategy_v1, &v1
    queue.finish(sq_queue_page_by(queue.handle, strategy, settings, begin(&call)), &call)
    queue.strategy_owner = owner


cdef object describe_paging(sq_queue_stats *stats, dict figures):
    cdef const uint64_t *size = stats.stages
    figures["ram_target"] = None if stats.ram_target == UINT64_MAX else stats.ram_target
    figures["paging_error"] = stats.paging_error.decode("utf-8", "replace") or None
    # Messages that the strategy has yet to place count with the end of the queue that they are at.
    figures["stages"] = None if not figures.pop("staged") else Stages(
        size[SQ_STAGE_Q1] + size[SQ_STAGE_ARRIVED], size[SQ_STAGE_Q2], size[SQ_STAGE_DISK],
        size[SQ_STAGE_Q3], size[SQ_STAGE_Q4] + size[SQ_STAGE_REQUEUED],
    )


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
