# Logging what the core has to say about dead letters.

cdef object log = logging.getLogger("spillq")


cdef object name_of(dict origins, uint64_t number):
    origin = origins.get(number)
    return "'(deleted)'" if origin is None else origin.quoted


cdef str cause_of_loss(sq_notice *notice, dict origins):
    exchange = notice.exchange.decode("utf-8", "replace")
    if notice.kind == SQ_LOST_NO_EXCHANGE:
        return f"there is no exchange {exchange!r}"
    if notice.kind == SQ_LOST_UNROUTABLE:
        return f"exchange {exchange!r} has no route for {notice.key.decode('utf-8', 'replace')!r}"
    if notice.kind == SQ_LOST_TO_FULL_QUEUE:
        return f"queue {name_of(origins, notice.target)} is full"
    if notice.kind == SQ_LOST_IN_CYCLE:
        return "it would go round in a cycle"
    return "the queue has no dead-letter exchange any more"


cdef int log_notice(sq_notice *notice, dict origins) except -1:
    queue = name_of(origins, notice.queue)
    if notice.kind == SQ_LETTERS_CANNOT_MOVE:
        log.warning(
            "Queue %s: Dead letters are kept until they can be moved: %s",
            queue, notice.error.decode("utf-8", "replace"),
        )
    elif notice.kind == SQ_LETTERS_AWAIT_EXCHANGE:
        log.warning(
            "Queue %s: dead letters wait until exchange %r is declared and bound again. "
            "If it is gone for good, delete_exchange() has them dropped.",
            queue, notice.exchange.decode("utf-8", "replace"),
        )
    elif notice.kind == SQ_LOST_WITH_QUEUE:
        log.warning("Queue %s is deleted with %d waiting dead letters.", queue, notice.losses)
    elif notice.kind == SQ_LETTER_IS_DAMAGED:
        log.error(
            "Queue %s: dead letter %d is damaged, and is routed by what is left of it.",
            queue, notice.letter,
        )
    else:
        log.warning(
            "Queue %s: dead letter %d (%s) is dropped, since %s. That makes %d.",
            queue, notice.letter, _history.reason_of(notice.reason),
            cause_of_loss(notice, origins), notice.losses,
        )
    return 0
