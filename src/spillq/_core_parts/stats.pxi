# A queue's figures, in Python's terms.

# In the order of sq_removal.
cdef tuple REMOVAL_COUNTS = (
    "acked", "nacked", "expired", "cancelled", "dropped", "exhausted", "coalesced"
)
cdef tuple WAIT_BOUNDS = (*[bound / 1e6 for bound in sq_wait_bounds], INFINITY)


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
