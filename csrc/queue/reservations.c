#include "queue/reservations.h"

#include <stdlib.h>

#include "queue/limits.h"
#include "queue/pending.h"
#include "queue/removal.h"

/* ---- The list of reserved messages ---- */

static bool make_room(sq_receipts *list, size_t more)
{
    if (list->first > list->count) {
        memmove(list->items, list->items + list->first, list->count * sizeof *list->items);
        list->first = 0;
    }
    return sq_array_reserve((void *)&list->items, &list->capacity,
                            (size_t)list->first + list->count + more, sizeof *list->items);
}

void sq_reserved_remove(sq_queue *queue, size_t count)
{
    sq_receipts *list = &queue->reserved;
    list->first += (uint32_t)count;
    list->count -= (uint32_t)count;
    if (list->count == 0) {
        free(list->items);
        *list = (sq_receipts){0};
    }
}

bool sq_reserved_prepend(sq_queue *queue, const sq_receipt *receipts, size_t count)
{
    sq_receipts *list = &queue->reserved;
    if (!make_room(list, count))
        return false;
    sq_receipt *first = list->items + list->first;
    memmove(first + count, first, list->count * sizeof *first);
    memcpy(first, receipts, count * sizeof *first);
    list->count += (uint32_t)count;
    return true;
}

/* ---- Reserving ---- */

void sq_demand_set_room(sq_demand *demand, uint64_t room)
{
    if (room > 0 && demand->room == 0)
        demand->since = sq_now(demand->engine);
    demand->room = sq_min(room, SQ_MAX_RESERVED);
}

void sq_demand_free(sq_demand *demand)
{
    for (size_t i = 0; i < demand->queue_count; i++)
        sq_queue_release(demand->subscriptions[i].queue);
    free(demand);
}

typedef struct total {
    uint64_t unmet;
    int64_t since; /* the earliest */
} total;

static total add_up(const sq_queue *queue)
{
    total sum = {0, SQ_NEVER};
    for (const sq_subscription *each = queue->subscriptions; each; each = each->next) {
        uint64_t room = each->demand->room;
        int64_t since = each->demand->since;
        sum.unmet = sq_min(sum.unmet + room, SQ_MAX_RESERVED);
        sum.since = room > 0 && since < sum.since ? since : sum.since;
    }
    sum.unmet -= sq_min(sum.unmet, queue->reserved.count);
    return sum;
}

uint64_t sq_unmet_demand(const sq_queue *queue)
{
    return add_up(queue).unmet;
}

/* Whether it was ready and alive at some moment while a consumer had room. It is not known when a
 * requeued message came back, so that has to be alive now. */
static bool is_deliverable(const sq_queue *queue, const sq_item *entry, int64_t since, int64_t now)
{
    if (sq_is_exhausted(queue, entry->entry.deliveries))
        return false;
    if (entry->deadline > now)
        return true;
    return entry->entry.deliveries == 0 && entry->deadline >= since &&
           entry->deadline >= entry->entry.due;
}

static sq_status reserve(sq_engine *engine, sq_queue *queue, sq_item *entry, sq_call *call)
{
    sq_receipts *list = &queue->reserved;
    if (!make_room(list, 1))
        return SQ_FAIL_MEMORY(call);
    sq_tree_forget_claims(&engine->state->tree);
    sq_entry_claim(engine->state, &queue->state.cursor, entry);
    SQ_TRY(sq_ensure_pages(engine->journal->space, 0, call));
    sq_entry_mark(engine->state, &queue->state, &queue->state.cursor, entry, SQ_MARK_UNACKED);
    entry->entry.due = SQ_RESERVED;
    list->items[list->first + list->count++] = sq_receipt_of(entry);
    queue->undelivered++;
    return SQ_OK;
}

typedef struct reserving {
    sq_queue *queue;
    uint64_t count, bytes; /* that are about to be added */
    int64_t now;
    sq_query rest; /* the ready messages that have not been looked at */
} reserving;

static sq_status find_risk(sq_engine *engine, const reserving *r, bool *at_risk, sq_call *call)
{
    sq_queue *queue = r->queue;
    sq_query due = r->rest;
    sq_item *entry = NULL;
    due.due = r->now;
    *at_risk = sq_exceeds_limits(queue, r->count, r->bytes);
    if (!*at_risk && queue->sweep_at <= r->now)
        SQ_TRY_IO(call, sq_entry_find(engine->state, &queue->state, &queue->state.cursor, &due,
                                      &entry, call));
    *at_risk |= entry != NULL;
    return SQ_OK;
}

static sq_status reserve_from_head(sq_engine *engine, reserving *r, sq_call *call)
{
    sq_queue *queue = r->queue;
    total demand = add_up(queue);
    for (unsigned passed = 0; demand.unmet > 0 && passed < SQ_STEP;) {
        bool at_risk;
        sq_item *entry = NULL;
        SQ_TRY(find_risk(engine, r, &at_risk, call));
        if (at_risk)
            SQ_TRY(sq_next_entry(engine, queue, &r->rest, &entry, call));
        if (!entry)
            break;
        if (queue->pending && sq_pending_removes(queue->pending, queue, entry->key.minor))
            continue;
        if (is_deliverable(queue, entry, demand.since, r->now)) {
            SQ_TRY(reserve(engine, queue, entry, call));
            demand.unmet--;
        } else {
            passed++;
        }
    }
    return SQ_OK;
}

sq_status sq_reserve_some(sq_engine *engine, sq_queue *queue, uint64_t count, uint64_t bytes,
                          sq_call *call)
{
    int64_t now = SQ_CLOCK_UNREAD;
    size_t before = queue->reserved.count;
    if (queue->state.deleted || queue->state.counts.ready == 0 ||
        !(sq_has_passed(engine, queue->sweep_at, &now) || sq_exceeds_limits(queue, count, bytes)))
        return SQ_OK;
    SQ_TRY(sq_tell_strategies(engine->paging,
                              call)); /* of arrivals, which must be in their stages first */
    reserving r = {queue, count, bytes, sq_now(engine), sq_query_next(queue)};
    sq_status status = reserve_from_head(engine, &r, call);
    if (queue->reserved.count > before)
        sq_ready_left(engine, queue, call);
    return status;
}
