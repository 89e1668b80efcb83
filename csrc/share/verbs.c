#include "share/verbs.h"

#include "queue/deliveries.h"
#include "store/sharing.h"

/* No call waits for longer, so none outlives its client by more. */
#define LONGEST_WAIT SQ_SECOND

static sq_store *store_of(const sq_serving *s)
{
    return s->catalog->store;
}

static int64_t timeout_of(uint64_t asked)
{
    return (int64_t)asked <= 0 ? 0 : (int64_t)sq_min(asked, LONGEST_WAIT);
}

static sq_bytes rest_of(const sq_serving *s)
{
    return (sq_bytes){s->in.at, (size_t)(s->in.end - s->in.at)};
}

/* A copy of the request's data, which may not be aligned, as `*count` items. */
static sq_status get_array(sq_serving *s, size_t item_size, void *items, size_t *count)
{
    sq_bytes rest = rest_of(s);
    *count = rest.size / item_size;
    if (rest.size % item_size != 0)
        return sq_fail_as_malformed(&s->call);
    sq_put_bytes(&s->scratch, rest.data, rest.size);
    memcpy(items, (void *)&s->scratch.data, sizeof s->scratch.data);
    return s->scratch.failed ? SQ_FAIL_MEMORY(&s->call) : SQ_OK;
}

/* ---- The store ---- */

static sq_status check(sq_serving *s)
{
    return sq_store_check(store_of(s), &s->call);
}

static sq_status sync_all(sq_serving *s)
{
    return sq_store_sync(store_of(s), &s->call);
}

static sq_status confirmed(sq_serving *s)
{
    return sq_store_confirmed(store_of(s), &s->reply.numbers[0], &s->call);
}

static sq_status wait_confirmed(sq_serving *s)
{
    bool is_confirmed = false;
    SQ_TRY(sq_store_wait_confirmed(store_of(s), s->request.numbers[0],
                                   timeout_of(s->request.numbers[1]), &is_confirmed, &s->call));
    s->reply.numbers[0] = is_confirmed;
    return SQ_OK;
}

static sq_status sweep(sq_serving *s)
{
    return sq_store_sweep(store_of(s), s->request.numbers[0], &s->reply.numbers[0], &s->call);
}

static sq_status catch_up(sq_serving *s)
{
    return sq_store_catch_up(store_of(s), &s->call);
}

static sq_status compact(sq_serving *s)
{
    sq_compaction progress;
    bool done = false;
    SQ_GET_VALUE(&s->in, &progress);
    SQ_TRY(sq_store_compact(store_of(s), &progress, &done, &s->call));
    s->reply.numbers[0] = done;
    SQ_PUT_VALUE(s->out, &progress);
    return SQ_OK;
}

static sq_status stats(sq_serving *s)
{
    sq_store_stats figures;
    SQ_TRY(sq_store_get_stats(store_of(s), &figures, &s->call));
    SQ_PUT_VALUE(s->out, &figures);
    return SQ_OK;
}

static sq_status next_notice(sq_serving *s)
{
    sq_notice notice = {0};
    SQ_TRY(sq_next_notice(store_of(s), &notice, &s->call));
    SQ_PUT_VALUE(s->out, &notice);
    return SQ_OK;
}

static sq_status pin(sq_serving *s)
{
    return sq_peer_pin(s->peer, s->out, &s->call);
}

static sq_status unpin(sq_serving *s)
{
    return sq_peer_unpin(s->peer, &s->call);
}

static sq_status leave(sq_serving *s)
{
    (void)sq_store_release_client(store_of(s), s->peer->client, false, &s->call);
    sq_status status = sync_all(s);
    SQ_TRY(confirmed(s));
    return status;
}

/* ---- Messages ---- */

static sq_status post_parsed(sq_serving *s)
{
    sq_parsed_postings *p = &s->parsed;
    sq_posting *first = p->postings;
    for (size_t i = 0; i < p->queue_count; i++) {
        if (i > 0 && p->ids[i] == p->ids[i - 1])
            p->queues[i] = sq_queue_retain(p->queues[i - 1]);
        else
            SQ_TRY(sq_queue_find(store_of(s), p->ids[i], &p->queues[i], &s->call));
    }
    for (size_t i = 0; i < p->ack_count; i++)
        p->acks[i].queue = p->queues[p->verdicts.size + i];
    s->caller.verdicts = p->verdicts;
    if (s->request.verb == SQ_VERB_TRANSACT)
        return sq_transact(store_of(s), first, p->count, p->acks, p->ack_count, &s->call);
    if (p->count != 1)
        return sq_fail_as_malformed(&s->call);
    return sq_enqueue(store_of(s), first->queues, first->queue_count, &first->messages,
                      first->verdicts, &first->first_id, &s->call);
}

static sq_status post(sq_serving *s)
{
    sq_parsed_postings *p = &s->parsed;
    SQ_TRY(sq_get_postings(&s->in, p, &s->call));
    sq_status status = post_parsed(s);
    for (size_t i = 0; i < p->queue_count; i++)
        sq_queue_release(p->queues[i]);
    s->reply.numbers[0] = p->count > 0 ? p->postings[0].first_id : 0;
    sq_put_bytes(s->out, p->verdicts.data, p->verdicts.size);
    sq_buffer_reset(&p->memory);
    return status;
}

/* A demand that comes with a fetch lasts until some fetch with it has taken a message. */
static sq_status fetch_anew(sq_serving *s, sq_deliveries *taken)
{
    const uint64_t *n = s->request.numbers;
    sq_fetch_limits limits = {n[0], n[1], timeout_of(n[2]), .lease = (int64_t)n[3]};
    limits.demand = n[4] != 0 ? sq_peer_take_demand(s->peer, n[4]) : NULL;
    if (n[4] != 0 && !limits.demand)
        SQ_TRY(sq_demand_open(store_of(s), &s->queue, 1, limits.count, &limits.demand, &s->call));
    sq_status status = sq_fetch(s->queue, &limits, taken, &s->call);
    if (limits.demand && taken->count > 0)
        (void)sq_demand_close(limits.demand, &(sq_call){0});
    else if (limits.demand)
        (void)sq_peer_keep_demand(s->peer, n[4], limits.demand, &(sq_call){0});
    return status;
}

static sq_status fetch(sq_serving *s)
{
    sq_deliveries taken;
    sq_deliveries_start(&taken);
    if (s->request.flags & SQ_SENT_BEFORE)
        SQ_TRY(sq_fetch_again(s->queue, &taken, &s->call));
    if (taken.count == 0)
        SQ_TRY(fetch_anew(s, &taken));
    for (size_t i = 0; i < taken.count; i++) {
        SQ_PUT_VALUE(&s->scratch, &taken.items[i].receipt);
        sq_put_delivery(s->out, &taken.items[i]);
    }
    s->reply.numbers[0] = taken.count;
    s->has_fetched = taken.count > 0;
    sq_deliveries_free(&taken);
    return SQ_OK;
}

static sq_status settle(sq_serving *s)
{
    const uint64_t *n = s->request.numbers;
    sq_receipt *receipts = NULL;
    size_t count;
    SQ_TRY(get_array(s, sizeof *receipts, (void *)&receipts, &count));
    if (n[0] > SQ_TAKE_BACK)
        return sq_fail_as_malformed(&s->call);
    return n[1] > 0 ? sq_requeue_later(s->queue, receipts, count, (int64_t)n[1], &s->call)
                    : sq_settle(s->queue, (sq_settlement)n[0], receipts, count, &s->call);
}

static sq_status extend_lease(sq_serving *s)
{
    sq_receipt receipt;
    SQ_GET_VALUE(&s->in, &receipt);
    return sq_extend_lease(s->queue, receipt, (int64_t)s->request.numbers[0], &s->call);
}

static sq_status find_receipt(sq_serving *s)
{
    sq_receipt receipt;
    SQ_TRY(sq_find_receipt(s->queue, s->request.numbers[0], &receipt, &s->call));
    SQ_PUT_VALUE(s->out, &receipt);
    return SQ_OK;
}

static sq_status put_found(sq_serving *s, sq_status status, const sq_delivery *found)
{
    if (status == SQ_OK && found->payload) {
        sq_put_delivery(s->out, found);
        sq_payload_release(found->payload);
        sq_payload_release(found->history);
    }
    return status;
}

static sq_status browse(sq_serving *s)
{
    const uint64_t *n = s->request.numbers;
    sq_bookmark bookmark = {n[0], n[1], (int32_t)n[2], n[3] != 0};
    sq_delivery found;
    sq_status status = sq_browse(s->queue, &bookmark, &found, &s->call);
    s->reply.numbers[0] = bookmark.next_id;
    s->reply.numbers[1] = bookmark.end_id;
    s->reply.numbers[2] = (uint32_t)bookmark.lane;
    return put_found(s, status, &found);
}

static sq_selector selector_of(const sq_serving *s)
{
    sq_bytes rest = rest_of(s);
    return (sq_selector){s->request.numbers[0], rest.size == sizeof(sq_digest) ? rest.data : NULL};
}

static sq_status peek(sq_serving *s)
{
    sq_delivery found;
    return put_found(s, sq_peek(s->queue, selector_of(s), &found, &s->call), &found);
}

static sq_status cancel(sq_serving *s)
{
    bool removed;
    SQ_TRY(sq_cancel(s->queue, selector_of(s), &removed, &s->call));
    s->reply.numbers[0] = removed;
    return SQ_OK;
}

static sq_status seek(sq_serving *s)
{
    sq_key_text key = {.size = rest_of(s).size};
    bool found;
    sq_get_copy(&s->in, key.bytes, sq_min(key.size, sizeof key.bytes));
    SQ_TRY(sq_table_seek(s->queue, &key, s->request.numbers[0], &found, &s->call));
    s->reply.numbers[0] = found;
    sq_put_bytes(s->out, key.bytes, key.size);
    return SQ_OK;
}

/* ---- Queues ---- */

static sq_status purge(sq_serving *s)
{
    return s->request.numbers[0] ? sq_queue_purge_delayed(s->queue, &s->reply.numbers[0], &s->call)
                                 : sq_queue_purge(s->queue, &s->reply.numbers[0], &s->call);
}

static sq_status sweep_queue(sq_serving *s)
{
    return sq_queue_sweep(s->queue, s->request.numbers[0], &s->reply.numbers[0], &s->call);
}

static sq_status length(sq_serving *s)
{
    return sq_queue_length(s->queue, &s->reply.numbers[0], &s->reply.numbers[1], &s->call);
}

static sq_status queue_stats(sq_serving *s)
{
    sq_queue_stats figures;
    SQ_TRY(sq_queue_get_stats(s->queue, &figures, &s->call));
    SQ_PUT_VALUE(s->out, &figures);
    return SQ_OK;
}

static sq_status page_out(sq_serving *s)
{
    return sq_queue_page_out(s->queue, &s->call);
}

/* ---- Restoring ---- */

static sq_status restore_parsed(sq_serving *s, const sq_message_facts *message)
{
    size_t count = message->placement_count, found = 0;
    if (!sq_buffer_reserve(&s->scratch, count * sizeof(sq_queue *)))
        return SQ_FAIL_MEMORY(&s->call);
    sq_queue **queues = (sq_queue **)s->scratch.data;
    sq_restored restored = {0};
    sq_status status = SQ_OK;
    for (; status == SQ_OK && found < count; found++)
        status =
            sq_queue_find(store_of(s), message->placements[found].queue, &queues[found], &s->call);
    if (status == SQ_OK)
        status = sq_restore_message(store_of(s), queues, NULL, message, &restored, &s->call);
    while (found > 0)
        sq_queue_release(queues[--found]);
    s->reply.numbers[0] = restored.id;
    return status;
}

static sq_status restore(sq_serving *s)
{
    sq_buffer placements = {0};
    sq_message_facts message;
    sq_status status = sq_get_restored(&s->in, &placements, &message, &s->call);
    if (status == SQ_OK)
        status = restore_parsed(s, &message);
    sq_buffer_free(&placements);
    return status;
}

static sq_status restore_window(sq_serving *s)
{
    sq_digest key;
    SQ_GET_VALUE(&s->in, &key);
    return sq_restore_window(store_of(s), s->queue, &key, (int64_t)s->request.numbers[0], &s->call);
}

/* ---- Waiting ---- */

static sq_status open_demand(sq_serving *s, sq_demand **demand)
{
    size_t count = rest_of(s).size / sizeof(uint64_t), found = 0;
    if (count >= SQ_MAX_WAITS)
        return sq_fail_as_malformed(&s->call);
    if (!sq_buffer_reserve(&s->scratch, count * sizeof(sq_queue *)))
        return SQ_FAIL_MEMORY(&s->call);
    sq_queue **queues = (sq_queue **)s->scratch.data;
    sq_status status = SQ_OK;
    for (uint64_t id; status == SQ_OK && found < count; found++) {
        SQ_GET_VALUE(&s->in, &id);
        status = sq_queue_find(store_of(s), id, &queues[found], &s->call);
    }
    if (status == SQ_OK)
        status = sq_demand_open(store_of(s), queues, count, 0, demand, &s->call);
    while (found > 0)
        sq_queue_release(queues[--found]);
    return status;
}

static sq_status set_demand(sq_serving *s)
{
    sq_demand *demand = sq_peer_take_demand(s->peer, s->request.numbers[0]);
    if (!demand)
        SQ_TRY(open_demand(s, &demand));
    sq_demand_set_room(demand, s->request.numbers[1]);
    return sq_peer_keep_demand(s->peer, s->request.numbers[0], demand, &s->call);
}

static sq_status end_demand(sq_serving *s)
{
    sq_demand *demand = sq_peer_take_demand(s->peer, s->request.numbers[0]);
    return demand ? sq_demand_close(demand, &s->call) : SQ_OK;
}

static sq_status watch(sq_serving *s)
{
    const uint64_t *n = s->request.numbers;
    sq_watch wanted = {.count = n[3], .bytes = n[4]};
    if (n[2] > SQ_HAS_NOTICES)
        return sq_fail_as_malformed(&s->call);
    wanted.event = (sq_event)n[2];
    if (s->request.queue != 0)
        SQ_TRY(sq_queue_find(store_of(s), s->request.queue, &wanted.queue, &s->call));
    return sq_peer_watch(s->peer, n[0], n[1], wanted, &s->call);
}

static sq_status unwatch(sq_serving *s)
{
    sq_peer_unwatch(s->peer, s->request.numbers[0]);
    return SQ_OK;
}

static sq_status notified(sq_serving *s)
{
    sq_peer_put_notified(s->peer, s->out);
    return SQ_OK;
}

/* ---- The catalog. What follows an effect here may be done twice. ---- */

static sq_status changes(sq_serving *s)
{
    bool is_whole;
    SQ_TRY(sq_catalog_put_changes(s->catalog, s->request.numbers[0], &is_whole, s->out, &s->call));
    s->reply.numbers[0] = s->catalog->version;
    s->reply.numbers[1] = is_whole;
    return SQ_OK;
}

static sq_status put_transient_text(sq_serving *s, uint64_t number)
{
    sq_bytes text = rest_of(s);
    if (text.size > SQ_MAX_DEFINITION)
        return SQ_FAIL(&s->call, SQ_INVALID, "a declaration takes from 1 byte to 1 MiB");
    return sq_store_put_note(store_of(s), (sq_map_key){number, SQ_TRANSIENT_TEXT}, text, &s->call);
}

static sq_status create(sq_serving *s)
{
    sq_queue *queue;
    SQ_TRY(sq_queue_create(store_of(s), (unsigned)s->request.numbers[0], rest_of(s), &queue,
                           &s->call));
    s->reply.numbers[0] = sq_queue_id(queue);
    sq_queue_release(queue);
    return SQ_OK;
}

static sq_status after_create(sq_serving *s)
{
    if (!(s->request.numbers[0] & SQ_DURABLE))
        SQ_TRY(put_transient_text(s, s->reply.numbers[0]));
    sq_catalog_changed(s->catalog, s->reply.numbers[0]);
    return SQ_OK;
}

static sq_status redefine(sq_serving *s)
{
    SQ_TRY(sq_queue_redefine(s->queue, rest_of(s), &s->call));
    if (!s->queue->state.durable)
        SQ_TRY(put_transient_text(s, s->request.queue));
    sq_catalog_changed(s->catalog, s->request.queue);
    return SQ_OK;
}

static sq_status delete_queue(sq_serving *s)
{
    return s->request.numbers[0]
               ? sq_queue_delete_if_empty(s->queue, &s->reply.numbers[0], &s->call)
               : sq_queue_delete(s->queue, &s->reply.numbers[0], &s->call);
}

static sq_status forget(sq_serving *s, uint64_t number)
{
    sq_status status = sq_rules_forget(&s->catalog->rules, number, &s->call);
    sq_catalog_changed(s->catalog, number);
    return status == SQ_DISK_FULL && !(number & SQ_TRANSIENT_NUMBER) ? SQ_OK : status;
}

static sq_status after_delete(sq_serving *s)
{
    bool is_kept = s->request.numbers[0] && s->reply.numbers[0] > 0;
    return is_kept ? SQ_OK : forget(s, s->request.queue);
}

static sq_status declare(sq_serving *s)
{
    return s->request.numbers[0]
               ? sq_declare_deletion(store_of(s), rest_of(s), &s->reply.numbers[0], &s->call)
               : sq_declare(store_of(s), rest_of(s), &s->reply.numbers[0], &s->call);
}

static sq_status after_declare(sq_serving *s)
{
    sq_catalog_changed(s->catalog, s->reply.numbers[0]);
    return SQ_OK;
}

static bool is_transient(uint64_t number)
{
    return number / SQ_TRANSIENT_NUMBER == 1;
}

static sq_status declare_transient(sq_serving *s)
{
    if (!is_transient(s->request.queue))
        return sq_fail_as_malformed(&s->call);
    SQ_TRY(put_transient_text(s, s->request.queue));
    sq_catalog_changed(s->catalog, s->request.queue);
    return SQ_OK;
}

static sq_status undeclare(sq_serving *s)
{
    uint64_t *numbers = NULL;
    size_t count, durable = 0;
    SQ_TRY(get_array(s, sizeof *numbers, (void *)&numbers, &count));
    for (size_t i = 0; i < count; i++) {
        uint64_t number = numbers[i];
        if (number == 0)
            return sq_fail_as_malformed(&s->call);
        if (!is_transient(number)) {
            numbers[i] = numbers[durable];
            numbers[durable++] = number;
        }
    }
    SQ_TRY(sq_undeclare(store_of(s), numbers, durable, &s->call));
    for (size_t i = 0; i < count; i++)
        SQ_TRY(forget(s, numbers[i]));
    return SQ_OK;
}

static sq_status routes_changed(sq_serving *s)
{
    return sq_store_routes_changed(store_of(s), &s->call);
}

static sq_status set_rule(sq_serving *s)
{
    return sq_rules_set(&s->catalog->rules, s->request.queue, s->request.numbers[0], rest_of(s),
                        &s->call);
}

/* ---- The table ---- */

#define ON_MESSAGES (SQ_ON_QUEUE | SQ_MAY_NOT_BLOCK)

const sq_handler SQ_HANDLERS[SQ_VERBS] = {
    [SQ_VERB_CHECK] = {check, SQ_MAY_NOT_BLOCK, NULL},
    [SQ_VERB_SYNC] = {sync_all, 0, NULL},
    [SQ_VERB_CONFIRMED] = {confirmed, SQ_MAY_NOT_BLOCK, NULL},
    [SQ_VERB_WAIT_CONFIRMED] = {wait_confirmed, 0, NULL},
    [SQ_VERB_SWEEP] = {sweep, SQ_CHANGES, NULL},
    [SQ_VERB_CATCH_UP] = {catch_up, 0, NULL},
    [SQ_VERB_COMPACT] = {compact, 0, NULL},
    [SQ_VERB_STATS] = {stats, 0, NULL},
    [SQ_VERB_NEXT_NOTICE] = {next_notice, SQ_MAY_NOT_BLOCK, NULL},
    [SQ_VERB_PIN] = {pin, 0, NULL},
    [SQ_VERB_UNPIN] = {unpin, 0, NULL},
    [SQ_VERB_LEAVE] = {leave, 0, NULL},
    [SQ_VERB_HAND_OVER] = {check, 0, NULL}, /* the service sees to the rest */

    [SQ_VERB_ENQUEUE] = {post, SQ_MAY_NOT_BLOCK | SQ_CHANGES | SQ_ANSWERED, NULL},
    [SQ_VERB_TRANSACT] = {post, SQ_MAY_NOT_BLOCK | SQ_CHANGES | SQ_ANSWERED, NULL},
    [SQ_VERB_FETCH] = {fetch, ON_MESSAGES | SQ_CHANGES | SQ_HOLDS, NULL},
    [SQ_VERB_SETTLE] = {settle, ON_MESSAGES | SQ_CHANGES | SQ_ANSWERED | SQ_HOLDS, NULL},
    [SQ_VERB_EXTEND_LEASE] = {extend_lease, ON_MESSAGES | SQ_ANSWERED | SQ_HOLDS, NULL},
    [SQ_VERB_FIND_RECEIPT] = {find_receipt, ON_MESSAGES, NULL},
    [SQ_VERB_BROWSE] = {browse, ON_MESSAGES, NULL},
    [SQ_VERB_PEEK] = {peek, ON_MESSAGES, NULL},
    [SQ_VERB_CANCEL] = {cancel, ON_MESSAGES | SQ_CHANGES | SQ_ANSWERED, NULL},
    [SQ_VERB_SEEK] = {seek, ON_MESSAGES, NULL},
    [SQ_VERB_PURGE] = {purge, SQ_ON_QUEUE | SQ_CHANGES | SQ_ANSWERED, NULL},
    [SQ_VERB_SWEEP_QUEUE] = {sweep_queue, SQ_ON_QUEUE | SQ_CHANGES, NULL},
    [SQ_VERB_LENGTH] = {length, ON_MESSAGES, NULL},
    [SQ_VERB_QUEUE_STATS] = {queue_stats, SQ_ON_QUEUE, NULL},
    [SQ_VERB_PAGE_OUT] = {page_out, SQ_ON_QUEUE, NULL},
    [SQ_VERB_RESTORE] = {restore, SQ_CHANGES | SQ_ANSWERED, NULL},
    [SQ_VERB_RESTORE_WINDOW] = {restore_window, SQ_ON_QUEUE | SQ_CHANGES, NULL},

    [SQ_VERB_DEMAND] = {set_demand, 0, NULL},
    [SQ_VERB_END_DEMAND] = {end_demand, 0, NULL},
    [SQ_VERB_WATCH] = {watch, 0, NULL},
    [SQ_VERB_UNWATCH] = {unwatch, 0, NULL},
    [SQ_VERB_NOTIFIED] = {notified, 0, NULL},

    [SQ_VERB_CHANGES] = {changes, SQ_CATALOG, NULL},
    [SQ_VERB_CREATE] = {create, SQ_CATALOG | SQ_CHANGES | SQ_ANSWERED, after_create},
    [SQ_VERB_REDEFINE] = {redefine, SQ_CATALOG | SQ_ON_QUEUE | SQ_CHANGES, NULL},
    [SQ_VERB_DELETE] = {delete_queue, SQ_CATALOG | SQ_ON_QUEUE | SQ_CHANGES | SQ_ANSWERED,
                        after_delete},
    [SQ_VERB_DECLARE] = {declare, SQ_CATALOG | SQ_CHANGES | SQ_ANSWERED, after_declare},
    [SQ_VERB_DECLARE_TRANSIENT] = {declare_transient, SQ_CATALOG, NULL},
    [SQ_VERB_UNDECLARE] = {undeclare, SQ_CATALOG | SQ_CHANGES, NULL},
    [SQ_VERB_ROUTES_CHANGED] = {routes_changed, 0, NULL},
    [SQ_VERB_SET_RULE] = {set_rule, SQ_CATALOG, NULL},
};
