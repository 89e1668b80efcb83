#include "queue/forwarding.h"

#include <stdio.h>
#include <stdlib.h>

#include "paging/spill.h"
#include "queue/dead_letters.h"
#include "queue/expiry.h"
#include "queue/letter_route.h"
#include "queue/notices.h"
#include "queue/routes.h"
#include "state/reading.h"

enum {
    LETTERS_TO_A_TURN = 64,
    MOST_IN_A_SHORT_CALL = 512,
    WORK_OF_A_MOVE = 16,
    FIRST_LOSSES = 10,
    LATER_LOSSES = 10000,
};

typedef struct forwarder {
    sq_queue *source;
    uint64_t number;      /* of the outbox entry of its next letter */
    sq_obstacle obstacle; /* that this has met */
    sq_dead_letter letter;
    sq_history history; /* that it is to have */
    sq_buffer history_bytes, verdicts;
    sq_destinations targets;
} forwarder;

/* ---- Notices ---- */

static void copy_name(char *to, sq_bytes name)
{
    if (name.size > 0)
        memcpy(to, name.data, name.size);
}

static sq_notice *note_letter(sq_engine *engine, const forwarder *f, sq_notice_kind kind,
                              sq_call *call)
{
    sq_notice *notice = sq_add_notice(engine, kind, f->source, call);
    if (!notice)
        return NULL;
    notice->letter = f->letter.message.receipt.id;
    notice->reason = f->letter.reason;
    notice->losses = f->source->unroutable;
    copy_name(notice->exchange, f->history.exchange);
    copy_name(notice->key, f->history.key);
    return notice;
}

static void note_loss(sq_engine *engine, const forwarder *f, sq_call *call)
{
    const sq_queue_list *targets = &f->targets.queues;
    uint64_t losses = f->source->unroutable;
    size_t full = 0;
    if (losses > FIRST_LOSSES && losses % LATER_LOSSES != 0)
        return;
    while (full < targets->count && f->verdicts.data[full] == SQ_SKIPPED)
        full++;
    sq_notice_kind kind = full < targets->count ? SQ_LOST_TO_FULL_QUEUE
                          : targets->count > 0  ? SQ_LOST_UNROUTABLE
                                                : f->targets.loss;
    sq_notice *notice = note_letter(engine, f, kind, call);
    if (notice && full < targets->count)
        notice->target = targets->items[full]->state.id;
}

/* ---- One letter ---- */

static sq_bytes envelope_of(const sq_dead_letter *letter)
{
    const sq_payload *payload = letter->message.payload;
    uint32_t body_size = letter->message.body_size;
    return payload ? (sq_bytes){payload->bytes + body_size, payload->size - body_size}
                   : (sq_bytes){0};
}

static sq_bytes field_of(sq_dead_letter *letter, sq_envelope_tag tag)
{
    sq_bytes field;
    letter->damaged |= !sq_envelope_find(envelope_of(letter), tag, &field);
    return field;
}

static sq_status route_by_headers(sq_routes *routes, forwarder *f, const sq_death *last,
                                  sq_call *call)
{
    sq_bytes headers;
    sq_status status = sq_envelope_copy_headers(envelope_of(&f->letter), &headers, call);
    if (status == SQ_NO_MEMORY)
        return status;
    f->letter.damaged |= status == SQ_CORRUPT;
    status = sq_route_letter(routes, &f->history, last, headers, &f->targets, call);
    free((void *)headers.data);
    return status;
}

/* Before its first death that is only the way by which it came. The default exchange is not stored.
 */
static sq_history history_so_far(forwarder *f)
{
    sq_dead_letter *letter = &f->letter;
    sq_history history;
    if (letter->message.history &&
        sq_history_parse(sq_payload_bytes(letter->message.history), &history))
        return history;
    letter->damaged |= letter->message.history != NULL;
    history = (sq_history){.key = f->source->route->queue};
    sq_bytes route = field_of(letter, SQ_ENVELOPE_ROUTE);
    const uint8_t *bytes = route.data;
    if (route.size > 0 && bytes[0] < route.size) {
        history.exchange = (sq_bytes){bytes + 1, bytes[0]};
        history.key =
            (sq_bytes){bytes + 1 + bytes[0], sq_min(route.size - 1 - bytes[0], SQ_MAX_NAME)};
    }
    return history;
}

static sq_status find_targets(sq_engine *engine, forwarder *f, sq_call *call)
{
    const sq_letter_route *route = f->source->route;
    sq_history before = history_so_far(f);
    sq_new_death death = {route->queue, f->letter.reason,
                          sq_now(engine) - sq_clock_skew(&engine->clock), SQ_NEVER};
    sq_bytes ttl = field_of(&f->letter, SQ_ENVELOPE_TTL);
    if (ttl.size == sizeof death.ttl &&
        !f->letter.message.history) /* its first death clears that */
        memcpy(&death.ttl, ttl.data, sizeof death.ttl);
    sq_history_write(&f->history_bytes, &before, &death, route->exchange,
                     route->has_key ? route->key : before.key);
    if (f->history_bytes.failed)
        return SQ_FAIL_MEMORY(call);
    bool parsed =
        sq_history_parse((sq_bytes){f->history_bytes.data, f->history_bytes.size}, &f->history);
    SQ_ASSERT(parsed);
    const sq_death last = {route->queue, sq_reason_name(death.reason), before.exchange};
    SQ_TRY(route_by_headers(route->routes ? route->routes : engine->routes, f, &last, call));
    f->letter.damaged |= f->targets.has_bad_headers;
    return sq_buffer_reserve(&f->verdicts, f->targets.queues.count + 1) ? SQ_OK
                                                                        : SQ_FAIL_MEMORY(call);
}

static bool has_no_route(const forwarder *f)
{
    return f->targets.loss == SQ_LOST_NO_EXCHANGE || f->targets.loss == SQ_LOST_UNROUTABLE;
}

static bool awaits_exchange(const sq_engine *engine, const forwarder *f)
{
    const sq_letter_route *route = f->source->route;
    int64_t now = SQ_CLOCK_UNREAD;
    return route && route->wait_until > 0 && !sq_has_passed(engine, route->wait_until, &now) &&
           (route->all_wait || has_no_route(f));
}

/* No resident list has a dying message, so the memory budget would not see its body. */
static sq_status spill_waiting(sq_engine *engine, sq_queue *source, sq_call *call)
{
    SQ_TRY(sq_hold(engine->lock, &source->state, call));
    sq_status status = sq_spill_marked(engine->journal, &source->state, SQ_MARK_DYING, call);
    return status == SQ_DISK_FULL ? SQ_OK : status;
}

static sq_status send_letter(sq_engine *engine, forwarder *f, sq_call *call)
{
    const sq_queue_list *targets = &f->targets.queues;
    f->history = (sq_history){0};
    f->targets.loss = SQ_LOST_WITHOUT_ROUTE;
    sq_buffer_reset(&f->history_bytes);
    if (f->source->route)
        SQ_TRY(find_targets(engine, f, call));
    if (f->source->policy.keeps_letters && has_no_route(f)) {
        f->obstacle = SQ_AWAITS_EXCHANGE;
        return SQ_OK;
    }
    if (awaits_exchange(engine, f)) {
        if (f->targets.loss == SQ_LOST_NO_EXCHANGE && f->source->obstacle != SQ_AWAITS_EXCHANGE)
            note_letter(engine, f, SQ_LETTERS_AWAIT_EXCHANGE, call);
        f->obstacle = SQ_AWAITS_EXCHANGE;
        return SQ_OK;
    }
    sq_letter_move move = {&f->letter,
                           targets->items,
                           targets->count,
                           {f->history_bytes.data, f->history_bytes.size},
                           .verdicts = f->verdicts.data};
    sq_status status = sq_move_letter(engine, &move, call);
    if (status == SQ_REFUSED) {
        move.blocker->blocks_letters = true;
        f->source->route->blocked_by = move.blocker->state.id;
        f->obstacle = SQ_AWAITS_ROOM;
        return SQ_OK;
    }
    if (f->letter.moved && f->letter.damaged)
        note_letter(engine, f, SQ_LETTER_IS_DAMAGED, call);
    if (f->letter.moved && !move.is_stored)
        note_loss(engine, f, call);
    return status;
}

static sq_status forward_next(sq_engine *engine, void *arguments, sq_call *call)
{
    forwarder *f = arguments;
    sq_item *entry;
    f->letter = (sq_dead_letter){0};
    f->number = SQ_NO_LETTER;
    f->obstacle = SQ_NO_OBSTACLE;
    SQ_TRY(sq_hold(engine->lock, &f->source->state, call));
    if (!f->source->state.deleted)
        SQ_TRY(sq_find_letter(engine, f->source, &f->number, &entry, call));
    if (f->number >= sq_operation_of(call)->letters_before || sq_is_overtaking(call, f->number) ||
        !engine->routes)
        return SQ_OK;
    SQ_TRY(sq_read_letter(engine, f->source, *entry, &f->letter, call));
    sq_status status = send_letter(engine, f, call);
    sq_delivery_release(&f->letter.message);
    sq_destinations_clear(&f->targets);
    SQ_TRY(status);
    return f->obstacle == SQ_NO_OBSTACLE ? SQ_OK : spill_waiting(engine, f->source, call);
}

/* ---- Turns ---- */

static void wait_after_error(sq_engine *engine, sq_queue *source, sq_status status, sq_call *call)
{
    bool is_new = status != SQ_WOULD_BLOCK && source->obstacle != SQ_AWAITS_REPAIR;
    call->task->awaits_queue = false;
    if (status == SQ_FAILED)
        sq_fail_store(engine->lock, call);
    sq_notice *notice = is_new && !engine->lock->failed
                            ? sq_add_notice(engine, SQ_LETTERS_CANNOT_MOVE, source, call)
                            : NULL;
    if (notice)
        (void)snprintf(notice->error, sizeof notice->error, "%s", call->message);
    call->unfinished |= status == SQ_WOULD_BLOCK;
    sq_letters_wait(engine, source, status == SQ_WOULD_BLOCK ? SQ_AWAITS_TURN : SQ_AWAITS_REPAIR);
}

/* Letters that are left belong to later calls, unless one of those has met an obstacle. */
static void end_turn(sq_engine *engine, const forwarder *f, sq_call *call)
{
    if (f->obstacle != SQ_NO_OBSTACLE)
        sq_letters_wait(engine, f->source, f->obstacle);
    else if (f->number == SQ_NO_LETTER)
        f->source->obstacle = SQ_NO_OBSTACLE;
    else if (f->number < sq_operation_of(call)->letters_before && engine->routes)
        sq_adopt_again(engine, f->source, call);
    else if (f->source->obstacle != SQ_NO_OBSTACLE)
        sq_letters_wait(engine, f->source, SQ_AWAITS_TURN);
}

static uint64_t take_turn(sq_engine *engine, forwarder *f, sq_call *call)
{
    for (uint64_t moved = 0; moved < LETTERS_TO_A_TURN; moved++) {
        sq_let_go(engine->lock, call);
        sq_count_work(call, WORK_OF_A_MOVE);
        sq_status status = sq_check_healthy(engine->lock, call);
        if (status == SQ_OK)
            status = sq_attempt(engine, forward_next, f, call);
        if (status != SQ_OK)
            wait_after_error(engine, f->source, status, call);
        else if (!f->letter.moved)
            end_turn(engine, f, call);
        if (status != SQ_OK || !f->letter.moved)
            return moved;
    }
    sq_adopt_again(engine, f->source, call);
    return LETTERS_TO_A_TURN;
}

uint64_t sq_forward_letters(sq_engine *engine, sq_call *call)
{
    forwarder f = {0};
    uint64_t moved = 0;
    while ((f.source = sq_next_adopted(call))) {
        bool had_too_many = sq_has_too_many_letters(f.source);
        if ((sq_is_short(call) && moved >= MOST_IN_A_SHORT_CALL) ||
            engine->lock->phase != SQ_PHASE_OPEN)
            wait_after_error(engine, f.source, SQ_WOULD_BLOCK, call);
        else
            moved += take_turn(engine, &f, call);
        if (f.source->watches) /* it may take messages again */
            sq_check_watches(f.source);
        if (had_too_many && !sq_has_too_many_letters(f.source) && f.source->blocks_letters &&
            engine->lock->phase == SQ_PHASE_OPEN)
            sq_adopt_blocked(engine, f.source, call);
        sq_queue_release(f.source);
    }
    call->moved_letters |= moved > 0;
    sq_resume_sweeps(engine);
    sq_buffer_free(&f.history_bytes);
    sq_buffer_free(&f.verdicts);
    free((void *)f.targets.queues.items);
    return moved;
}

sq_status sq_hold_after_letters(sq_engine *engine, sq_queue *queue, sq_call *call)
{
    for (bool advances = engine->routes != NULL;;) {
        SQ_TRY(sq_hold_queue(engine, queue, call));
        if (!advances || queue->state.counts.dying == 0)
            return sq_check_healthy(engine->lock, call);
        uint64_t moved = queue->dead_lettered + queue->unroutable;
        sq_adopt_letters(engine, queue, call);
        (void)sq_forward_letters(engine, call);
        advances = queue->dead_lettered + queue->unroutable > moved;
    }
}
