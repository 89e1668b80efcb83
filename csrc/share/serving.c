#include "share/serving.h"

#include "store/sharing.h"

/* This is what keeps a call that an owner's death interrupted from having its effect twice. */
static sq_status recall_answer(sq_serving *s, bool *is_answered)
{
    sq_payload *note;
    sq_answer answer;
    SQ_TRY(sq_store_get_note(s->catalog->store, (sq_map_key){s->peer->client, SQ_ANSWERS + s->slot},
                             &note, &s->call));
    if (!note)
        return SQ_OK;
    sq_parser parser = sq_parse(note->bytes, note->size);
    SQ_GET_VALUE(&parser, &answer);
    *is_answered = answer.call == s->request.call;
    if (*is_answered) {
        s->reply.numbers[0] = answer.value;
        sq_put_bytes(s->out, parser.at, (size_t)(parser.end - parser.at));
    }
    sq_payload_release(note);
    return SQ_OK;
}

static sq_status run(sq_serving *s, const sq_handler *v)
{
    bool is_answered = false;
    if ((v->traits & SQ_ANSWERED) && (s->request.flags & SQ_SENT_BEFORE))
        SQ_TRY(recall_answer(s, &is_answered));
    if (v->traits & SQ_ON_QUEUE)
        SQ_TRY(sq_queue_find(s->catalog->store, s->request.queue, &s->queue, &s->call));
    if (!is_answered)
        SQ_TRY(v->run(s));
    return v->finish ? v->finish(s) : SQ_OK;
}

/* The change has been made, so a commit that fails leaves its fate unknown. But a close commits. */
static sq_status confirm(sq_serving *s)
{
    sq_status status = sq_store_sync(s->catalog->store, &s->call);
    return status == SQ_OK || status == SQ_CLOSED ? status : SQ_FAILED;
}

static sq_status check_and_run(sq_serving *s)
{
    if (s->request.verb >= SQ_VERBS || s->request.call == 0)
        return sq_fail_as_malformed(&s->call);
    const sq_handler *v = &SQ_HANDLERS[s->request.verb];
    uint32_t flags = s->request.flags;
    if ((v->traits & SQ_HOLDS) && (s->peer->client & SQ_GUEST))
        SQ_TRY(sq_census_share(s->census, s->peer, &s->call));
    /* A call that may have had its effect cannot be given up. */
    s->call.non_blocking = (v->traits & SQ_MAY_NOT_BLOCK) &&
                           (flags & (SQ_NON_BLOCKING | SQ_SENT_BEFORE)) == SQ_NON_BLOCKING;
    if (v->traits & SQ_CATALOG)
        pthread_mutex_lock(&s->catalog->mutex);
    sq_status status = run(s, v);
    if (v->traits & SQ_CATALOG)
        pthread_mutex_unlock(&s->catalog->mutex);
    sq_queue_release(s->queue);
    bool confirms = (v->traits & SQ_CHANGES) && (flags & SQ_SYNC_ALWAYS) && !s->call.non_blocking;
    return status == SQ_OK && confirms ? confirm(s) : status;
}

void sq_serve(sq_serving *s, sq_request_head request, sq_bytes data, sq_buffer *out)
{
    sq_call *call = &s->call;
    s->request = request;
    s->in = sq_parse(data.data, data.size);
    s->queue = NULL;
    s->reply = (sq_reply_head){0};
    s->out = out;
    s->caller = (sq_caller){s->peer->client, request.call, s->slot, .notes = s->caller.notes};
    s->has_fetched = false;
    sq_buffer_reset(&s->scratch);
    memset(call, 0, offsetof(sq_call, os_error));
    call->context = &s->caller;
    call->has_caller = true;
    out->size = sizeof s->reply;
    out->failed = false;
    sq_status status = check_and_run(s);
    if (out->failed || (status != SQ_OK && !sq_buffer_reserve(out, SQ_ERROR_SIZE))) {
        sq_serving_take_back(s);
        out->size = sizeof s->reply;
        status = SQ_FAIL_MEMORY(call);
    }
    if (status != SQ_OK)
        sq_put_bytes(out, (const char *)call + offsetof(sq_call, os_error), SQ_ERROR_SIZE);
    s->reply.status = status;
    s->reply.flags = (call->unfinished ? SQ_UNFINISHED : 0) |
                     (call->has_notices ? SQ_HAS_NEW_NOTICES : 0) |
                     (call->moved_letters ? SQ_MOVED_LETTERS : 0);
    s->reply.retry_after = call->retry_after;
    s->reply.size = out->size - sizeof s->reply;
    memcpy(out->data, &s->reply, sizeof s->reply);
}

void sq_serving_take_back(sq_serving *s)
{
    sq_call call = {.context = &s->caller, .has_caller = true};
    sq_queue *queue;
    if (!s->has_fetched || s->scratch.failed ||
        sq_queue_find(s->catalog->store, s->request.queue, &queue, &call) != SQ_OK)
        return;
    s->has_fetched = false;
    (void)sq_settle(queue, SQ_TAKE_BACK, (sq_receipt *)s->scratch.data,
                    s->scratch.size / sizeof(sq_receipt), &call);
    sq_queue_release(queue);
}

void sq_serving_free(sq_serving *s)
{
    sq_buffer_free(&s->caller.notes);
    sq_buffer_free(&s->parsed.memory);
    sq_buffer_free(&s->scratch);
}
