/* Enqueues, cancels and acks over several queues, in one frame. */
#include <stdlib.h>

#include "queue/arrivals.h"
#include "queue/keys.h"
#include "queue/perform.h"
#include "queue/unacked.h"
#include "state/placements.h"
#include "wal/selection.h"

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
    uint64_t first_id;
    sq_pending *pending;
    uint64_t freed; /* bytes of the disk, by the frame's acks and removals */
    bool scatters;  /* by keys or signed priorities, so that each message may split a page */
} transaction;

/* That of a cancel has a queue, and no message. */
static sq_request request_of(const transaction *t, const sq_posting *posting)
{
    static const sq_messages none = {.ttl = SQ_NEVER};
    return (sq_request){posting->queues, posting->queue_count,
                        posting->step == SQ_POST ? &posting->messages : &none, posting->verdicts,
                        .pending = t->pending};
}

static sq_status hold(sq_engine *engine, const transaction *t, sq_call *call)
{
    for (size_t i = 0; i < t->posting_count; i++, sq_count_work(call, 1)) {
        sq_request request = request_of(t, &t->postings[i]);
        SQ_TRY(sq_request_hold(engine, &request, call));
    }
    for (size_t i = 0; i < t->ack_count; i++)
        if (i == 0 || t->acks[i].queue != t->acks[i - 1].queue)
            SQ_TRY(sq_hold(engine->lock, &t->acks[i].queue->state, call));
    return SQ_OK;
}

/* ---- Judging: each message is weighed along with those before it ---- */

static sq_status judge_cancel(sq_engine *engine, const transaction *t, const sq_posting *posting,
                              sq_call *call)
{
    sq_waiting message;
    SQ_TRY(sq_find_waiting(engine, t->pending, posting->queues[0], posting->cancelled, &message,
                           call));
    bool counts = message.exists && !(posting->queues[0]->policy.is_table && message.has_expired);
    if (message.exists)
        sq_pending_remove(t->pending, posting->queues[0], &message, SQ_REMOVED_BY_CANCEL);
    posting->verdicts[0] = counts || posting->step != SQ_CANCEL ? SQ_ACCEPTED : SQ_MISSING;
    return posting->verdicts[0] == SQ_MISSING ? SQ_FAIL(call, SQ_REFUSED, "a message is not there")
                                              : SQ_OK;
}

static sq_status judge_posting(sq_engine *engine, transaction *t, const sq_posting *posting,
                               sq_call *call)
{
    sq_request request = request_of(t, posting);
    sq_count_work(call, 1);
    if (posting->step != SQ_POST)
        return judge_cancel(engine, t, posting, call);
    SQ_TRY(sq_request_judge(engine, &request, call));
    for (size_t i = 0; i < posting->queue_count; i++) {
        sq_queue *queue = posting->queues[i];
        t->scatters |= posting->messages.key || sq_is_wide(queue->state.generation);
        if (posting->verdicts[i] > SQ_SKIPPED) {
            queue->refused += posting->verdicts[i] != SQ_KEY_TAKEN &&
                              !posting->messages.will_retry && !t->pending->is_outdated;
            return SQ_FAIL(call, SQ_REFUSED, "a queue has refused a message");
        }
        if (posting->messages.delay == 0 && posting->verdicts[i] == SQ_ACCEPTED) {
            size_t size = posting->messages.bodies[0].size;
            if (queue->state.counts.ready + queue->requested < sq_unmet_demand(queue))
                queue->requested_bytes_in_demand += size;
            queue->requested++;
            queue->requested_bytes += size;
        }
    }
    return SQ_OK;
}

static sq_status judge_in_turn(sq_engine *engine, transaction *t, sq_call *call)
{
    sq_status status = SQ_OK;
    size_t judged = 0;
    sq_pending_clear(t->pending, call);
    t->pending->is_outdated = false;
    while (status == SQ_OK && judged < t->posting_count)
        status = judge_posting(engine, t, &t->postings[judged++], call);
    while (judged-- > 0) {
        for (size_t i = 0; i < t->postings[judged].queue_count; i++, sq_count_work(call, 1)) {
            sq_queue *queue = t->postings[judged].queues[i];
            queue->requested = queue->requested_bytes = queue->requested_bytes_in_demand = 0;
            queue->requested_removals = 0;
            queue->pending = NULL;
        }
    }
    return status;
}

static sq_status judge(sq_engine *engine, transaction *t, sq_call *call)
{
    t->pending->is_final = false;
    sq_status status = judge_in_turn(engine, t, call);
    t->pending->is_final = t->pending->is_outdated && (status == SQ_OK || status == SQ_REFUSED);
    return t->pending->is_final ? judge_in_turn(engine, t, call) : status;
}

/* ---- The frame ---- */

/* Puts one record, for the acks of a queue from `*next` on. */
static sq_status put_acks(sq_engine *engine, transaction *t, size_t *next, sq_change *change,
                          sq_call *call)
{
    sq_queue *queue = t->acks[*next].queue;
    sq_selection acked =
        sq_select_more(engine->journal, &queue->state, sq_removal_record(SQ_REMOVED_BY_ACK));
    const sq_receipt *previous = NULL;
    SQ_TRY(sq_hold_to_settle(engine, queue, call));
    for (; *next < t->ack_count && t->acks[*next].queue == queue; ++*next) {
        const sq_receipt *receipt = &t->acks[*next].receipt;
        sq_item *entry;
        SQ_TRY(sq_get_unacked(engine, queue, receipt, previous, &entry, call));
        t->freed += sq_bytes_freed_by(entry);
        SQ_TRY(sq_select_to_remove(engine->journal, &acked, sq_unacked_cursor(queue, receipt),
                                   entry, call));
        previous = receipt;
    }
    sq_end_runs(&acked.runs);
    change->durable |= acked.durable;
    return SQ_OK;
}

static sq_status put_posting(sq_engine *engine, const transaction *t, const sq_posting *posting,
                             uint64_t id, sq_change *change, sq_call *call)
{
    sq_request request = request_of(t, posting);
    sq_record record = {.type = SQ_RECORD_PUBLISH,
                        .publish = sq_request_publish(&request, id, t->now, call)};
    if (record.publish.count * record.publish.target_count > 0) {
        t->bodies[change->draft.body_count] = posting->messages.bodies[0];
        t->envelopes[change->draft.body_count++] = posting->messages.envelope;
        change->need.adds = true;
        SQ_TRY(sq_request_put(engine, &request, &record, change, call));
        /* Its claim is for full leaves, which the other postings may yet split. */
        if (sq_is_bulk(&record.publish))
            change->need.new_items += record.publish.target_count;
    }
    return request.messages->key
               ? sq_request_put_keys(engine, &request, &record.publish, change, call)
               : SQ_OK;
}

static sq_status put_removals(sq_engine *engine, transaction *t, sq_change *change, sq_call *call)
{
    for (size_t i = 0; i < t->pending->removal_count; i++) {
        const sq_pending_removal *removal = &t->pending->removals[i];
        sq_count_work(call, 1);
        t->freed += removal->freed;
        if (removal->receipt.id != 0)
            SQ_TRY(sq_put_removal(engine, removal->queue, removal->receipt, removal->reason, change,
                                  call));
    }
    return SQ_OK;
}

static uint64_t bytes_added(const sq_engine *engine, const sq_change *change)
{
    uint64_t bytes = SQ_FRAME_OVERHEAD + engine->journal->records.size +
                     change->need.new_items * sizeof(sq_item);
    for (size_t i = 0; i < change->draft.body_count; i++)
        bytes += change->draft.bodies[i].size + change->draft.suffixes[i].size;
    return bytes;
}

static sq_status write_frame(sq_engine *engine, transaction *t, sq_call *call)
{
    sq_state *state = engine->state;
    sq_change change = {.draft = {.bodies = t->bodies, .suffixes = t->envelopes}};
    sq_journal_begin(engine->journal);
    t->freed = 0;
    for (size_t next = 0; next < t->ack_count;)
        SQ_TRY(put_acks(engine, t, &next, &change, call));
    SQ_TRY(put_removals(engine, t, &change, call));
    uint64_t first_id = sq_change_gives_ids(engine->journal, &change, t->posting_count);
    for (size_t i = 0; i < t->posting_count; i++, sq_count_work(call, 1))
        SQ_TRY(put_posting(engine, t, &t->postings[i], first_id + i, &change, call));
    if (engine->journal->records.size == 0 && !engine->journal->records.failed) {
        t->first_id = state->next_id;
        sq_skip_ids(state, t->posting_count);
        return SQ_OK;
    }
    if (!t->scatters)
        change.need.places =
            sq_min(change.need.places, state->queues.count + state->queues.lane_count);
    /* One that frees more than it adds is a drain. It still leaves the reserve to plain acks, since
     * what it frees may not come back until much else has been acked. */
    change.need.passes_limits = t->freed > bytes_added(engine, &change);
    change.has_notes = sq_note_ids(state, first_id, call);
    SQ_TRY(sq_journal_write(engine->journal, &change, call));
    t->first_id = change.first;
    return SQ_OK;
}

/* ---- Afterwards ---- */

static void note_posted(sq_engine *engine, const transaction *t, const sq_posting *posting,
                        sq_call *call)
{
    sq_request request = request_of(t, posting);
    sq_publish publish = sq_request_publish(&request, posting->first_id, t->now, call);
    sq_arrivals arrivals;
    if (posting->step != SQ_POST)
        return;
    sq_arrivals_prepare(engine, &request, false, &arrivals, call);
    sq_arrivals_keep(engine, &arrivals, posting->first_id, call);
    sq_arrivals_free(&arrivals);
    sq_request_placed(engine, &request, &publish, call);
}

static sq_status transact_action(sq_engine *engine, void *arguments, sq_call *call)
{
    transaction *t = arguments;
    SQ_TRY(hold(engine, t, call));
    SQ_TRY(judge(engine, t, call));
    if (sq_needs_rebalancing(engine->paging))
        sq_rebalance(engine->paging, call);
    SQ_TRY(sq_check_healthy(engine->lock, call));
    t->now = sq_now(engine);
    SQ_TRY(write_frame(engine, t, call));
    for (size_t i = 0; i < t->ack_count; i++, sq_count_work(call, 1)) {
        t->acks[i].queue->removed[SQ_REMOVED_BY_ACK]++;
        sq_note_completion(engine, t->acks[i].queue);
    }
    for (size_t i = 0; i < t->pending->removal_count; i++, sq_count_work(call, 1)) {
        const sq_pending_removal *removal = &t->pending->removals[i];
        removal->queue->removed[removal->reason]++;
        sq_ready_left(engine, removal->queue, call);
    }
    for (size_t i = 0; i < t->posting_count; i++, sq_count_work(call, 1)) {
        t->postings[i].first_id = t->first_id + i;
        note_posted(engine, t, &t->postings[i], call);
    }
    for (size_t i = 0; i < t->posting_count; i++, sq_count_work(call, 1)) {
        sq_request request = request_of(t, &t->postings[i]);
        SQ_TRY(sq_request_trim(engine, &request, call));
    }
    return SQ_OK;
}

static int compare_acks(const void *left, const void *right)
{
    const sq_ack *a = left, *b = right;
    if (a->queue != b->queue)
        return a->queue->state.id < b->queue->state.id ? -1 : 1;
    return sq_compare_receipts(&a->receipt, &b->receipt);
}

/* It also makes room for what the keys and the cancels will need. */
static sq_status check(const sq_engine *engine, transaction *t, sq_call *call)
{
    uint64_t work = t->ack_count + t->posting_count;
    size_t most_pending = 0;
    bool foreign = false;
    for (size_t i = 0; i < t->posting_count; i++) {
        const sq_posting *posting = &t->postings[i];
        sq_request request = request_of(t, posting);
        if (posting->step == SQ_POST ? posting->messages.count != 1 : posting->queue_count != 1)
            return SQ_FAIL(call, SQ_INVALID, "a posting is one message, or cancels on one queue");
        most_pending +=
            posting->step != SQ_POST || posting->messages.key ? posting->queue_count : 0;
        SQ_TRY(sq_request_check(&request, call));
        work += posting->queue_count - (posting->queue_count > 0);
        for (size_t q = 0; q < posting->queue_count; q++) {
            foreign |= posting->queues[q]->engine != engine;
            posting->verdicts[q] = SQ_ACCEPTED;
        }
    }
    for (size_t i = 0; i < t->ack_count; i++)
        foreign |= t->acks[i].queue->engine != engine;
    if (work > SQ_MAX_BATCH)
        return SQ_FAIL(call, SQ_INVALID, "a transaction can place and ack at most %d messages",
                       SQ_MAX_BATCH);
    if (foreign)
        return SQ_FAIL(call, SQ_INVALID, "a queue belongs to another store");
    return sq_pending_reserve(t->pending, most_pending, call);
}

static sq_status check_and_perform(sq_engine *engine, transaction *t, sq_ack *acks, sq_call *call)
{
    SQ_TRY(check(engine, t, call));
    if (t->ack_count > 1)
        qsort(acks, t->ack_count, sizeof *acks, compare_acks);
    t->bodies = malloc((2 * t->posting_count + 1) * sizeof(sq_bytes));
    if (!t->bodies)
        return SQ_FAIL_MEMORY(call);
    t->envelopes = t->bodies + t->posting_count;
    return sq_perform(engine, transact_action, t, call);
}

sq_status sq_transact(sq_store *store, sq_posting *postings, size_t posting_count, sq_ack *acks,
                      size_t ack_count, sq_call *call)
{
    sq_pending pending = {0};
    transaction t = {postings, posting_count, acks, ack_count, .pending = &pending};
    if (posting_count + ack_count > LONG_TRANSACTION)
        sq_blocking(call);
    sq_status status = check_and_perform(sq_engine_of(store), &t, acks, call);
    sq_pending_free(&pending);
    free(t.bodies);
    return status;
}
