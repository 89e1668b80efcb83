# A queue's figures, in Python's terms.

# In the order of sq_removal.
cdef tuple REMOVAL_COUNTS = (
    "acked", "nacked", "expired", "cancelled", "dropped", "exhausted", "coalesced"
)
cdef tuple WAIT_BOUNDS = (*[bound / 1e6 for bound in sq_wait_bounds], INFINITY)


cdef object describe_paging(sq_queue_stats *stats, dict figures):
    cdef const uint64_t *size = stats.stages
    figures["ram_target"] = None if stats.ram_target == UINT64_MAX else stats.ram_target
    figures["paging_error"] = stats.paging_error.decode("utf-8", "replace") or None
    # Messages that the strategy has yet to place count with the end of the queue that they are at.
    figures["stages"] = None if not figures.pop("staged") else Stages(
        size[SQ_STAGE_Q1] + size[SQ_STAGE_ARRIVED], size[SQ_STAGE_Q2], size[SQ_STAGE_DISK],
        size[SQ_STAGE_Q3], size[SQ_STAGE_Q4] + size[SQ_STAGE_REQUEUED],
    )


cdef object describe_queue(sq_queue_stats *stats, Origin origin):
    cdef dict figures = stats[0]
    cdef double gain = stats.completion_rate - stats.enqueue_rate
    figures["oldest_age"] = None if stats.oldest_age < 0 else stats.oldest_age / 1e6
    figures["waits"] = Waits(WAIT_BOUNDS, tuple(figures["waits"]["counts"]), stats.waits.seconds)
    figures["drain_time"] = stats.ready / gain if gain > 0 else INFINITY if stats.ready else 0.0
    figures["rejected"] = figures.pop("refused") + origin.gave_up
    figures["blocked_seconds"] = origin.blocked_seconds
    figures["dead_letters_lost"] = figures.pop("unroutable")
    figures.update(zip(REMOVAL_COUNTS, figures.pop("removed")))
    describe_paging(stats, figures)
    return QueueStats(**figures)
