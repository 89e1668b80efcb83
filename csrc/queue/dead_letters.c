#include "queue/dead_letters.h"

#include "queue/letter_route.h"
#include "queue/request.h"
#include "state/outbox.h"
#include "state/reading.h"
#include "wal/selection.h"

enum {
    /* A move may pass `disk_limit` while its queues hold fewer messages than this. Otherwise a
     * store that held only dying messages could never be drained. */
    FEW_MESSAGES = 64,
    LONGEST_CHAIN = 64, /* of queues whose letters wait for one another */
};

/* ---- The next letter ---- */

/* Where there is no room to remove it, it is only passed over. */
static sq_status discard_outbox_entry(sq_engine *engine, sq_queue_state *queue, sq_call *call)
{
    sq_tree_forget_claims(&engine->state->tree);
    if (sq_has_room_to_claim(engine->journal->space, call))
        return sq_outbox_discard(engine->state, sq_outbox_key(queue->id, queue->outbox_from), call);
    sq_outbox_skip(engine->state, queue);
    return SQ_OK;
}

/* Sets `*found` if there was an outbox entry to look at. */
static sq_status follow_first(sq_engine *engine, sq_queue_state *queue, bool *found,
                              sq_item **entry, sq_call *call)
{
    sq_item *first;
    *entry = NULL;
    SQ_TRY(sq_outbox_first(engine->state, queue, &first, call));
    *found = first != NULL;
    if (!first)
        return SQ_OK;
    sq_status status = sq_outbox_follow(engine->state, queue, first->outbox_entry, entry, call);
    if (status == SQ_CORRUPT)
        sq_outbox_skip(engine->state, queue);
    return status != SQ_OK || *entry ? status : discard_outbox_entry(engine, queue, call);
}

sq_status sq_find_letter(sq_engine *engine, sq_queue *queue, uint64_t *number, sq_item **entry,
                         sq_call *call)
{
    bool found;
    do {
        sq_count_work(call, 1);
        SQ_TRY_IO(call, follow_first(engine, &queue->state, &found, entry, call));
    } while (found && !*entry);
    *number = found ? queue->state.outbox_from : SQ_NO_LETTER;
    return SQ_OK;
}

sq_status sq_read_letter(sq_engine *engine, sq_queue *queue, sq_item entry, sq_dead_letter *letter,
                         sq_call *call)
{
    sq_delivery *message = &letter->message;
    sq_status history = SQ_OK, payload = SQ_OK;
    sq_describe_entry(&entry, message);
    if (entry.entry.size > entry.entry.body_size) /* first, since a pause may move it */
        payload = sq_read_payload(engine->state, &queue->state, &entry, &message->payload, call);
    SQ_TRY(payload == SQ_CORRUPT ? SQ_OK : payload);
    if (sq_history_of(&entry))
        history = sq_read_history(engine->state, entry.entry.history, &message->history, call);
    if (history != SQ_OK && history != SQ_CORRUPT) {
        sq_payload_release(message->payload);
        message->payload = NULL;
        return history;
    }
    letter->queue = queue->state.id;
    letter->reason = entry.seq < SQ_REMOVALS ? (sq_removal)entry.seq : SQ_REMOVED_BY_REJECT;
    letter->damaged = history != SQ_OK || payload != SQ_OK;
    return SQ_OK;
}

/* ---- Moving it ---- */

typedef struct move {
    sq_letter_move *order;
    sq_dead_letter *letter;
    sq_request request;
    sq_messages messages;
    sq_bytes body; /* only its size */
    sq_queue *home;
    sq_item source;
    uint64_t position; /* of its payload, as the MOVE has it */
    sq_payload *copy;  /* if it is written afresh */
} move;

static sq_status get_source(sq_engine *engine, move *m, sq_item **entry, sq_call *call)
{
    const sq_receipt *receipt = &m->letter->message.receipt;
    return sq_entry_get(engine->state, &m->home->state, &m->home->state.cursor,
                        sq_entry_key(m->home->state.generation, receipt->lane, receipt->id), entry,
                        call);
}

static sq_status claim_source(sq_engine *engine, move *m, sq_call *call)
{
    sq_item *entry;
    SQ_TRY(get_source(engine, m, &entry, call));
    SQ_ASSERT(entry);
    m->source = *entry;
    return sq_entry_claim_removal(engine->state, &m->home->state.cursor, entry, call);
}

static void put_removal(sq_engine *engine, const move *m)
{
    sq_selection one =
        sq_select_more(engine->journal, &m->home->state, sq_removal_record(m->letter->reason));
    sq_select(&one, &m->source);
    sq_end_runs(&one.runs);
}

static sq_status put_reference(sq_engine *engine, move *m, sq_record *record, sq_call *call)
{
    sq_state *state = engine->state;
    sq_item *shared;
    record->type = SQ_RECORD_MOVE;
    record->object = m->home->state.id;
    record->transfer.source = (sq_run){m->source.key.minor, 1, sq_lane_of(m->source.key)};
    record->transfer.address = sq_stable_address(&m->source);
    SQ_TRY(sq_references_locate(state, &m->source, &record->transfer.payload, call));
    SQ_TRY(sq_references_get_shared(state, record->transfer.address, &shared, call));
    sq_tree_claim(&state->tree, &state->shared_cursor);
    m->position = record->transfer.payload.position;
    return SQ_OK;
}

/* Compaction may have moved it during a pause. */
static bool payload_is_in_place(void *context, sq_call *call)
{
    move *m = context;
    sq_engine *engine = m->home->engine;
    sq_item *entry;
    sq_extent payload;
    return get_source(engine, m, &entry, call) == SQ_OK &&
           sq_references_locate(engine->state, entry, &payload, call) == SQ_OK &&
           payload.position == m->position;
}

static void put_history(sq_engine *engine, const sq_request *request, const sq_publish *publish,
                        sq_call *call)
{
    sq_put_record(&engine->journal->records,
                  &(sq_record){.type = SQ_RECORD_HISTORY, .publish = *publish});
    for (size_t i = 0; i < request->queue_count; i++, sq_count_target(request, call)) {
        sq_target target = sq_request_target(request, i, publish->enqueued_at);
        if (sq_request_stores_on(request, i))
            sq_put_target(
                &engine->journal->records, publish,
                (sq_target){target.queue, SQ_NEVER, target.lane, .transient = target.transient});
    }
}

static bool may_pass_limits(const sq_request *request)
{
    bool few = true;
    for (size_t i = 0; few && i < request->queue_count; i++)
        few = request->queues[i]->state.counts.ready + request->queues[i]->state.counts.unacked <
              FEW_MESSAGES;
    return few;
}

static sq_status write_move(sq_engine *engine, move *m, sq_publish *publish, sq_call *call)
{
    sq_bytes payloads[] = {m->copy ? sq_payload_bytes(m->copy) : (sq_bytes){0}, m->order->history};
    sq_change change = {
        .draft = {.bodies = m->copy ? payloads : payloads + 1, .body_count = m->copy ? 2 : 1},
        .need = {.new_items = 2,
                 .places = 2,
                 .adds = true,
                 .moves = true,
                 .passes_limits = may_pass_limits(&m->request)},
        .durable = sq_entry_is_durable(&m->source),
        .still_holds = m->copy ? NULL : payload_is_in_place,
        .context = m,
    };
    publish->first_id = sq_change_gives_ids(engine->journal, &change, 1);
    sq_record record = {.type = SQ_RECORD_PUBLISH, .publish = *publish};
    sq_journal_begin(engine->journal);
    SQ_TRY(claim_source(engine, m, call));
    if (!m->copy)
        SQ_TRY(put_reference(engine, m, &record, call));
    SQ_TRY(sq_request_put(engine, &m->request, &record, &change, call));
    put_history(engine, &m->request, publish, call);
    if (m->copy)
        put_removal(engine, m);
    SQ_TRY(sq_journal_write(engine->journal, &change, call));
    publish->first_id = change.first;
    return SQ_OK;
}

static sq_status write_loss(sq_engine *engine, move *m, sq_call *call)
{
    sq_journal_begin(engine->journal);
    SQ_TRY(claim_source(engine, m, call));
    put_removal(engine, m);
    return sq_journal_write(engine->journal,
                            &(sq_change){.durable = sq_entry_is_durable(&m->source)}, call);
}

/* A replay knows nothing of a transient message, so one that is to last from here on is written
 * again, as is one that has never been written. If it cannot be read, it stays transient. */
static sq_status copy_if_need_be(sq_engine *engine, move *m, sq_call *call)
{
    bool needed = sq_is_memory_only(&m->source);
    for (size_t i = 0; i < m->request.queue_count && !sq_entry_is_durable(&m->source); i++)
        needed |=
            sq_request_stores_on(&m->request, i) && !sq_request_target(&m->request, i, 0).transient;
    if (needed) /* a pause may have moved its payload */
        SQ_TRY(claim_source(engine, m, call));
    sq_status status =
        needed ? sq_read_payload(engine->state, &m->home->state, &m->source, &m->copy, call)
               : SQ_OK;
    m->messages.persistent &= status != SQ_CORRUPT;
    return status == SQ_CORRUPT ? SQ_OK : status;
}

/* Whether its letters wait for `other`, or for a queue whose letters do. Past LONGEST_CHAIN it says
 * so too, since a wrong no could make a ring of queues that wait for ever. */
static bool may_wait_for(const sq_engine *engine, const sq_queue *queue, const sq_queue *other)
{
    for (unsigned i = 0; i < LONGEST_CHAIN && queue != other; i++) {
        if (!queue || queue->obstacle != SQ_AWAITS_ROOM || !queue->route)
            return false;
        queue = sq_queue_of(sq_queues_find(&engine->state->queues, queue->route->blocked_by));
    }
    return true;
}

/* One that could never take the letter refuses it instead. */
static sq_queue *find_blocker(const sq_engine *engine, const move *m)
{
    for (size_t i = 0; i < m->request.queue_count; i++) {
        sq_queue *queue = m->request.queues[i];
        uint8_t verdict = m->request.verdicts[i];
        if (verdict > SQ_SKIPPED
                ? (queue->policy.overflow == SQ_BLOCK || m->home->policy.keeps_letters) &&
                      !sq_can_never_fit(queue, 1, m->body.size)
                : verdict != SQ_SKIPPED && sq_has_too_many_letters(queue) &&
                      !may_wait_for(engine, queue, m->home))
            return queue;
    }
    return NULL;
}

static sq_status place(sq_engine *engine, move *m, sq_call *call)
{
    SQ_TRY(sq_request_check(&m->request, call));
    SQ_TRY(sq_request_hold(engine, &m->request, call));
    SQ_TRY(sq_request_judge(engine, &m->request, call));
    m->order->blocker = find_blocker(engine, m);
    if (m->order->blocker)
        return SQ_FAIL(call, SQ_REFUSED, "a queue is full");
    sq_publish publish = sq_request_publish(&m->request, 0, sq_now(engine), call);
    bool is_stored = publish.target_count > 0;
    if (is_stored)
        SQ_TRY_IO(call, copy_if_need_be(engine, m, call));
    SQ_TRY_IO(call,
              is_stored ? write_move(engine, m, &publish, call) : write_loss(engine, m, call));
    m->letter->moved = true;
    m->order->is_stored = is_stored;
    m->home->dead_lettered += is_stored;
    m->home->unroutable += !is_stored;
    sq_request_placed(engine, &m->request, &publish, call);
    return sq_request_trim(engine, &m->request, call);
}

/* Another thread may have passed over it already, and then the first outbox entry is not its own.
 */
static void pass_over(sq_state *state, const move *m, sq_call *call)
{
    sq_call aside = sq_aside(call);
    sq_item *first;
    if (sq_outbox_first(state, &m->home->state, &first, &aside) == SQ_OK && first &&
        m->letter->message.receipt.id - first->outbox_entry.first < first->outbox_entry.count)
        sq_outbox_skip(state, &m->home->state);
}

sq_status sq_move_letter(sq_engine *engine, void *arguments, sq_call *call)
{
    sq_letter_move *order = arguments;
    move m = {order,
              order->letter,
              {order->queues, order->queue_count, &m.messages, order->verdicts, .is_letter = true},
              {.bodies = &m.body, .count = 1, .ttl = SQ_NEVER, .skip_deleted = true},
              .home = sq_queue_of(sq_queues_find(&engine->state->queues, order->letter->queue))};
    sq_item *entry = NULL;
    for (size_t i = 0; i < order->queue_count; i++)
        order->verdicts[i] = SQ_SKIPPED;
    if (!m.home)
        return SQ_OK;
    SQ_TRY(sq_hold(engine->lock, &m.home->state, call));
    sq_status status = get_source(engine, &m, &entry, call);
    if (entry && entry->mark == SQ_MARK_DYING) {
        m.source = *entry;
        m.body.size = entry->entry.body_size;
        m.messages.envelope.size = entry->entry.size - entry->entry.body_size;
        m.messages.priority = sq_priority_of(entry);
        m.messages.persistent = sq_was_persistent(entry);
        status = place(engine, &m, call);
    }
    sq_payload_release(m.copy);
    if (status == SQ_CORRUPT)
        pass_over(engine->state, &m, call);
    return status;
}
