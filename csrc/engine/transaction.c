/* Enqueues and acks over several queues, in one frame. */
#include <stdlib.h>

#include "engine/arrivals.h"
#include "engine/held.h"

enum {
    LONG_TRANSACTION = 4096 /* postings and acks */
};

typedef struct transaction {
    sq_posting *postings;
    size_t posting_count;
    const sq_ack *acks; /* by queue, and then in the order of their entries */
    size_t ack_count;
    sq_bytes *bodies, *envelopes; /* room for one of each posting */
    int64_t now;
} transaction;

static sq_offer offer_of(const sq_posting *posting)
{
    return (sq_offer){posting->queues, posting->queue_count, &posting->messages, posting->verdicts};
}

/* ---- Judging: each message is weighed along with those before it ---- */

static sq_status judge_posting(sq_store *store, const sq_posting *posting, sq_call *call)
{
    sq_offer offer = offer_of(posting);
    SQ_TRY(sq_offer_judge(store, &offer, call));
    for (size_t i = 0; i < posting->queue_count; i++) {
        sq_queue_runtime *runtime = &posting->queues[i]->runtime;
        if (posting->verdicts[i] > SQ_SKIPPED) {
            runtime->refused++;
            return SQ_FAIL(call, SQ_REFUSED, "a queue is full");
        }
        if (posting->messages.delay == 0) {
            const sq_queue *queue = posting->queues[i];
            size_t size = posting->messages.bodies[0].size;
            if (queue->counts.ready + runtime->offered < sq_unmet_demand(queue))
                runtime->offered_bytes_in_demand += size;
            runtime->offered++;
            runtime->offered_bytes += size;
        }
    }
    return SQ_OK;
}

static sq_status judge(sq_store *store, const transaction *t, sq_call *call)
{
    sq_status status = SQ_OK;
    size_t judged = 0;
    while (status == SQ_OK && judged < t->posting_count)
        status = judge_posting(store, &t->postings[judged++], call);
    while (judged-- > 0) {
        for (size_t i = 0; i < t->postings[judged].queue_count; i++) {
            sq_queue_runtime *runtime = &t->postings[judged].queues[i]->runtime;
            runtime->offered = runtime->offered_bytes = runtime->offered_bytes_in_demand = 0;
        }
    }
    return status;
}

/* ---- The frame ---- */

/* Puts one record, for the acks of a queue from `*next` on. */
static sq_status put_acks(sq_store *store, const transaction *t, size_t *next, sq_change *change,
                          sq_call *call)
{
    sq_queue *queue = t->acks[*next].queue;
    sq_selection acked = sq_select_more(store, queue, sq_removal_record(SQ_REMOVED_BY_ACK));
    const sq_receipt *previous = NULL;
    for (; *next < t->ack_count && t->acks[*next].queue == queue; ++*next) {
        const sq_receipt *receipt = &t->acks[*next].receipt;
        sq_item *entry;
        SQ_TRY(sq_get_held(store, queue, receipt, previous, &entry, call));
        SQ_TRY(sq_select_to_remove(store, &acked, sq_held_cursor(queue, receipt), entry, call));
        previous = receipt;
    }
    sq_end_runs(&acked.runs);
    change->durable |= acked.durable;
    return SQ_OK;
}

static sq_status put_posting(sq_store *store, const transaction *t, const sq_posting *posting,
                             sq_change *change, sq_call *call)
{
    sq_offer offer = offer_of(posting);
    sq_record record = {.type = SQ_RECORD_PUBLISH,
                        .publish = sq_offer_publish(&offer, posting->first_id, t->now)};
    if (record.publish.target_count == 0)
        return SQ_OK;
    t->bodies[change->draft.body_count] = posting->messages.bodies[0];
    t->envelopes[change->draft.body_count++] = posting->messages.envelope;
    change->adds = true;
    sq_put_record(&store->records, &record);
    return sq_offer_put_targets(store, &offer, &record.publish, change, call);
}

static sq_status write_frame(sq_store *store, const transaction *t, sq_call *call)
{
    sq_change change = {.draft = {.bodies = t->bodies, .suffixes = t->envelopes}};
    uint64_t first_id = store->state.next_id;
    sq_journal_begin(store);
    for (size_t next = 0; next < t->ack_count;)
        SQ_TRY(put_acks(store, t, &next, &change, call));
    for (size_t i = 0; i < t->posting_count; i++) {
        t->postings[i].first_id = first_id + i;
        SQ_TRY(put_posting(store, t, &t->postings[i], &change, call));
    }
    change.places =
        (uint32_t)sq_min(change.places, store->state.queues.count + store->state.queues.lane_count);
    if (t->ack_count + change.draft.body_count > 0)
        SQ_TRY(sq_journal_write(store, &change, call));
    sq_skip_ids(store, first_id + t->posting_count - store->state.next_id);
    return SQ_OK;
}

/* ---- Afterwards ---- */

static void note_posted(sq_store *store, const transaction *t, const sq_posting *posting,
                        sq_call *call)
{
    sq_offer offer = offer_of(posting);
    sq_publish publish = sq_offer_publish(&offer, posting->first_id, t->now);
    sq_arrivals arrivals;
    sq_arrivals_prepare(store, &offer, false, &arrivals, call);
    sq_arrivals_keep(store, &arrivals, posting->first_id, call);
    sq_arrivals_free(&arrivals);
    sq_offer_placed(store, &offer, &publish, call);
}

static sq_status transact_action(sq_store *store, void *arguments, sq_call *call)
{
    transaction *t = arguments;
    SQ_TRY(judge(store, t, call));
    sq_rebalance(store, call);
    SQ_TRY(sq_check_healthy(store, call));
    t->now = sq_now(store);
    SQ_TRY(write_frame(store, t, call));
    for (size_t i = 0; i < t->ack_count; i++) {
        t->acks[i].queue->runtime.removed[SQ_REMOVED_BY_ACK]++;
        sq_pace_completed(store, t->acks[i].queue);
    }
    for (size_t i = 0; i < t->posting_count; i++)
        note_posted(store, t, &t->postings[i], call);
    for (size_t i = 0; i < t->posting_count; i++) {
        sq_offer offer = offer_of(&t->postings[i]);
        SQ_TRY(sq_offer_trim(store, &offer, call));
    }
    return SQ_OK;
}

static int compare_acks(const void *left, const void *right)
{
    const sq_ack *a = left, *b = right;
    if (a->queue != b->queue)
        return a->queue->id < b->queue->id ? -1 : 1;
    return sq_compare_receipts(&a->receipt, &b->receipt);
}

static sq_status check(const sq_store *store, const transaction *t, sq_call *call)
{
    uint64_t work = t->ack_count + t->posting_count;
    bool foreign = false;
    for (size_t i = 0; i < t->posting_count; i++) {
        const sq_posting *posting = &t->postings[i];
        sq_offer offer = offer_of(posting);
        if (posting->messages.count != 1 || posting->messages.key)
            return SQ_FAIL(call, SQ_INVALID, "a posting is one message, without a key");
        SQ_TRY(sq_offer_check(&offer, call));
        work += posting->queue_count - (posting->queue_count > 0);
        for (size_t q = 0; q < posting->queue_count; q++) {
            foreign |= posting->queues[q]->runtime.store != store;
            posting->verdicts[q] = SQ_ACCEPTED;
        }
    }
    for (size_t i = 0; i < t->ack_count; i++)
        foreign |= t->acks[i].queue->runtime.store != store;
    if (work > SQ_MAX_BATCH)
        return SQ_FAIL(call, SQ_INVALID, "a transaction can place and ack at most %d messages",
                       SQ_MAX_BATCH);
    return foreign ? SQ_FAIL(call, SQ_INVALID, "a queue belongs to another store") : SQ_OK;
}

sq_status sq_transact(sq_store *store, sq_posting *postings, size_t posting_count, sq_ack *acks,
                      size_t ack_count, sq_call *call)
{
    transaction t = {postings, posting_count, acks, .ack_count = ack_count};
    if (posting_count + ack_count > LONG_TRANSACTION)
        sq_blocking(call);
    SQ_TRY(check(store, &t, call));
    if (ack_count > 1)
        qsort(acks, ack_count, sizeof *acks, compare_acks);
    t.bodies = malloc((2 * posting_count + 1) * sizeof(sq_bytes));
    if (!t.bodies)
        return SQ_FAIL_MEMORY(call);
    t.envelopes = t.bodies + posting_count;
    sq_status status = sq_run_action(store, transact_action, &t, call);
    free(t.bodies);
    return status;
}
