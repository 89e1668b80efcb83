#include "queue/listing.h"

enum {
    LEAST_READY = 256,
    FIRST_STRAYS = 64,
    WASTED_FOR_EACH_STRAY = 4, /* a stray costs more than listing and sieving so many */
    STEP_ENTRIES = SQ_TURN,
    STEP_PAGE_READS = 8,
};

static bool is_out_of_order(const sq_queue *queue)
{
    return queue->state.lanes.table || sq_is_wide(queue->state.generation) ||
           queue->policy.newest_first;
}

static bool is_growing(const sq_engine *engine, const sq_queue *queue)
{
    return engine->listing.is_growing && sq_has_sieve(&engine->state->reader, &queue->state.stream);
}

/* A list is given up only once the strays have cost more than the work that is lost with it. So
 * however soon lists go out of date, they add only a fraction to the cost of reading. */
bool sq_is_worth_listing(const sq_engine *engine, const sq_queue *queue)
{
    const sq_reader *reader = &engine->state->reader;
    const sq_stream *stream = &queue->state.stream;
    const sq_sieve *sieve = &reader->sieve;
    if (!is_out_of_order(queue) || sq_paged_of(&queue->state))
        return false;
    if (is_growing(engine, queue))
        return true;
    if (queue->state.counts.ready < LEAST_READY)
        return false;
    if (!sieve->list)
        return stream->strays >= FIRST_STRAYS;
    bool is_used_up = sieve->next == sieve->count && !engine->listing.is_growing;
    uint64_t used = is_used_up ? sieve->count : sieve->taken;
    if (used + (stream->strays - UINT64_C(1)) * WASTED_FOR_EACH_STRAY <= engine->listing.examined)
        return false;
    return sq_has_sieve(reader, stream) || (is_used_up && stream->strays >= FIRST_STRAYS);
}

static void start_list(sq_engine *engine, sq_queue *queue, const sq_query *next)
{
    const sq_queue_counts *counts = &queue->state.counts;
    if (sq_reader_start_sieve(&engine->state->reader, &queue->state.stream,
                              sq_sieve_size_for(counts->ready, counts->ready_bytes)))
        engine->listing = (sq_listing){*next, .is_growing = true};
}

/* A shared payload is left out, since finding it would take a search of its own. */
static sq_status list_one(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    sq_listing *listing = &engine->listing;
    sq_sieve *sieve = &engine->state->reader.sieve;
    sq_item *entry;
    if (!is_growing(engine, queue)) /* the sieve may be lost in a pause */
        return SQ_OK;
    SQ_TRY(sq_next_item(&engine->state->tree, &queue->state.cursor, &listing->rest, &entry, call));
    listing->is_growing = entry && listing->examined < sieve->capacity;
    if (listing->is_growing && !(entry->flags & SQ_FLAG_SHARED) &&
        sq_can_be_sieved(entry->entry.size))
        listing->is_growing = sq_sieve_add(sieve, entry->entry.address, entry->entry.size);
    listing->examined += listing->is_growing;
    return SQ_OK;
}

SQ_HOT void sq_list_ahead(sq_engine *engine, sq_queue *queue, const sq_query *next, sq_call *call)
{
    const sq_pages *pages = &engine->state->tree.nodes.pages;
    uint64_t reads_before = pages->reads;
    sq_status status = SQ_OK;
    unsigned steps = 0;
    sq_call inner;
    if (!is_growing(engine, queue))
        start_list(engine, queue, next);
    sq_begin_inner_call(&inner, call);
    for (; status == SQ_OK && is_growing(engine, queue) && steps < STEP_ENTRIES &&
           pages->reads - reads_before < STEP_PAGE_READS;
         steps++)
        SQ_WITH_IO(status, &inner, list_one(engine, queue, &inner));
    sq_end_inner_call(call, &inner);
    if (status != SQ_OK && status != SQ_WOULD_BLOCK && is_growing(engine, queue))
        engine->listing.is_growing = false;
    sq_count_work(call, steps);
}
